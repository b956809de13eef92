"""Which events wait for their turn, and what for. An open transaction keeps a source from being read."""

from fanin.schemas.times import parse_time
from tests.servers.processes import until
from tests.support import event, node

from .timing import (
    REJECTS,
    RESULTS,
    by_id,
    id_at_home_in,
    keyed,
    leave_a_gap,
    now_ms,
    open_transaction,
    outage,
    outcomes,
    wait_for_results,
)

BY_ID = {"executionIdFrom": "value.id"}


def test_keyed_events_go_at_once_until_one_is_out_of_place(deployment, own_redis):
    names = ["auto", "time", "arrival"]
    deployment.apply(node("auto"), *(node(name, ordering=name) for name in names[1:]))
    workers = deployment.workers(1)
    results, sent = deployment.follow(*RESULTS, *REJECTS), []

    def merged_at_once(name, **placing):
        """The nodes that did. `arrival` is sent its events last, so no other is still to come."""
        sent.append(execution := id_at_home_in(deployment, 1, name))
        deployment.produce([event(b, execution, to) for to in names for b in "AB"], **placing)
        found = wait_for_results(results, ("arrival", execution))
        return {to for to in names if (to, execution) in found}

    with open_transaction(deployment, "events"):
        assert merged_at_once("in-place", key=keyed) == {"auto", "arrival"}
        assert merged_at_once("elsewhere", key=keyed, partition=lambda _: 2) == {"arrival"}
        assert merged_at_once("in-place-again", key=keyed) == {"arrival"}
        with outage(workers), deployment.redis() as client:
            client.flushall()
        assert merged_at_once("after-a-restart", key=keyed) == {"arrival"}

    joins = [(to, execution) for to in names for execution in sent]
    assert wait_for_results(results, *joins) == dict.fromkeys(joins, "merged")
    assert len(results.seen) == len(joins)


def test_a_record_that_counts_from_its_reading_takes_no_turn_and_is_never_late(deployment):
    deployment.create_topic("t", 2, message_timestamp_type="LogAppendTime")
    deployment.apply(
        *(
            node(name, [deployment.reading("t", timeFrom=name), "B"], timeoutSeconds=0.2)
            for name in ("read", "timestamp")
        )
    )
    results = deployment.follow(*RESULTS)
    deployment.produce([event("B", e, to) for e in ("e", "lone") for to in ("read", "timestamp")])
    leave_a_gap(0.3)

    with open_transaction(deployment, "t"):
        deployment.produce(["e"], "t", key=str, partition=lambda _: 1)
        began_ms = now_ms() + 1
        deployment.workers(1)
        # The topic holds back the timeout of `lone`, but not the turns of events.
        assert wait_for_results(results, ("read", "e")) == {("read", "e"): "merged"}
        assert parse_time(results.seen[0].value["branches"][0]["receivedAt"], "") > began_ms

    others = [("read", "lone"), ("timestamp", "e"), ("timestamp", "lone")]
    found = wait_for_results(results, *others)
    assert found == {("read", "e"): "merged"} | dict.fromkeys(others, "timed_out")


def flood(deployment, topic):
    """Far more than a shard reads ahead of a watermark. Returns the ids."""
    values = [{"id": str(n), "pad": "x" * 5000} for n in range(3000)]
    deployment.produce(values, topic)
    return list(map(by_id, values))


def test_a_stuck_source_holds_only_the_nodes_that_read_it(deployment):
    for topic in ("shared", "vetoes"):
        deployment.create_topic(topic, message_timestamp_type="LogAppendTime")
    inputs = [deployment.reading("shared", **BY_ID)]
    deployment.apply(
        node("held", inputs, cancelOn={"topic": deployment.topic("vetoes"), **BY_ID}),
        node("free", inputs),
        node("lone", [*inputs, "B"], timeoutSeconds=0.2),
    )
    (worker,) = deployment.workers(1)
    results = deployment.follow(*RESULTS)

    def lag_s(topic):
        return worker.metric(f'fanin_watermark_lag_seconds{{topic="{deployment.topic(topic)}"}}')

    with open_transaction(deployment, "vetoes", {"id": "7"}):
        until(
            lambda: all(0 < lag_s(own) < 3 < lag_s("vetoes") for own in ("shared", "events")),
            "the metric to name the source",
        )
        ids = flood(deployment, "shared")
        wanted = {("free", e): "merged" for e in ids} | {("lone", e): "timed_out" for e in ids}
        assert wait_for_results(results, *wanted) == wanted

    wanted |= {("held", e): "cancelled" if e == "7" else "merged" for e in ids}
    assert wait_for_results(results, *wanted) == wanted
    until(lambda: 0 < lag_s("vetoes") < 3, "the watermark to catch up")


def test_a_long_grace_stalls_no_other_node(deployment):
    deployment.create_topic("shared", message_timestamp_type="LogAppendTime")
    deployment.apply(
        node("patient", [deployment.reading("shared", graceSeconds=60, **BY_ID)]),
        node("prompt", [deployment.reading("shared", **BY_ID)]),
        node("plain", timeoutSeconds=0.2),
    )
    deployment.workers(1)
    wanted = {("prompt", e): "merged" for e in flood(deployment, "shared")}
    deployment.produce([event("A", to="plain")])
    wanted["plain", "e"] = "timed_out"
    assert wait_for_results(deployment.follow(*RESULTS), *wanted) == wanted


def test_an_event_that_waits_keeps_its_version_through_a_change_and_a_deletion(deployment):
    deployment.create_topic("old", message_timestamp_type="LogAppendTime")
    deployment.create_topic("new", message_timestamp_type="LogAppendTime")
    deployment.apply(node(inputs=[deployment.reading("old"), "B"]))
    (worker,) = deployment.workers(1)
    everything, sent = deployment.follow(*RESULTS, *REJECTS), []

    def send_and_have_read(value, topic="events"):
        if topic == "events":
            deployment.produce([value], partition=lambda _: 1)
        else:
            deployment.produce([value], topic, key=str)
        sent.append(value)
        until(lambda: worker.metric("fanin_events_total") == len(sent), f"{value} to be read")

    with open_transaction(deployment, "events"), deployment.client() as client:
        send_and_have_read(event("B", "first"))
        client.define(node(inputs=[deployment.reading("new"), "B", "C"]))
        for branch in "BC":
            send_and_have_read(event(branch, "second"))
        client.delete_node("n")
        send_and_have_read(event("B", "third"))
        # Only the events that wait keep these topics from being given up.
        leave_a_gap(5)
        send_and_have_read("first", "old")
        send_and_have_read("second", "new")
        assert outcomes(everything.to_the_end()) == {}

    wait_for_results(everything, ("n", "first"), ("n", "second"))
    deployment.drain()
    assert {
        record.headers.get("fanin.executionId") or record.value["executionId"]: (
            record.reason
            or (record.value["outcome"], [b["webhookId"] for b in record.value["branches"]])
        )
        for record in everything.to_the_end()
    } == {
        "first": ("merged", ["A", "B"]),
        "second": ("merged", ["A", "B", "C"]),
        "third": "unknown_node",
    }
