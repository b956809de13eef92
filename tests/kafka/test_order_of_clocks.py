"""Timestamps that are far from the truth. Downtime must make no timeout that keeping up would not."""

from pathlib import Path

from fanin.schemas.times import parse_time
from tests.formats import dumps
from tests.servers.processes import until
from tests.support import event, node

from .timing import (
    HOUR_MS,
    MINUTE_MS,
    RESULTS,
    leave_a_gap,
    now_ms,
    outage,
    wait_for_results,
)

TIMEOUT_S = 1


def received_ms(record):
    return parse_time(record.value["branches"][0]["receivedAt"], "receivedAt")


def test_timestamps_that_run_behind_or_ahead_time_nothing_out_after_an_outage(deployment):
    errors_ms = {"behind": -10 * MINUTE_MS, "ahead": 10 * MINUTE_MS}
    for topic in errors_ms:
        deployment.create_topic(topic, 2)
    # Each has a twin that is told to trust the timestamps, and so shows what they would do.
    nodes = {
        f"{topic}-{trust}": [deployment.reading(topic, timeFrom=trust), "B"]
        for topic in errors_ms
        for trust in ("auto", "timestamp")
    }
    deployment.apply(*(node(*own, timeoutSeconds=TIMEOUT_S) for own in nodes.items()))
    workers, results = deployment.workers(1), deployment.follow(*RESULTS)

    def send_a(ids):
        for topic, error_ms in errors_ms.items():
            deployment.produce(
                ids, topic, str, lambda own: int(own) % 2, timestamp=now_ms() + error_ms
            )

    def send_b(ids):
        deployment.produce([event("B", execution, to) for to in nodes for execution in ids])

    before, a_first, b_first = ([str(n) for n in range(k, k + 20)] for k in (0, 20, 40))
    send_a(before)
    wait_for_results(results, *((to, execution) for to in nodes for execution in before))
    with outage(workers):
        leave_a_gap(TIMEOUT_S + 0.2)
        send_b(b_first)
        send_a(a_first + b_first)
        send_b(a_first)
        leave_a_gap(TIMEOUT_S + 0.2)

    wanted = {
        (to, execution): "merged" if to.endswith("auto") else "timed_out"
        for to in nodes
        for execution in a_first + b_first
    }
    found = wait_for_results(results, *wanted)
    assert {join: found[join] for join in wanted} == wanted


def test_the_upgrade_from_0_1_times_nothing_out_and_then_goes_by_timestamps(deployment):
    dump = dumps.load(Path(dumps.__file__).with_name("version-1-kafka.json.xz"), deployment.prefix)
    deployment.shards, deployment.env["FANIN_SHARDS"] = 2, "2"
    dumps.restore_topics(deployment, dump["topics"])
    dumps.restore_redis(deployment, dump["redis"])
    # 0.1 was reading this topic, whose producers set its timestamps, for a node with no timeout.
    inputs = [deployment.reading("rekeyed", executionIdFrom="value.new"), "B"]
    deployment.apply(node("rekeyed", inputs, timeoutSeconds=MINUTE_MS / 1000))
    results = deployment.follow(*RESULTS)

    def send(ids, at):
        values = [{"new": own} for own in ids]
        deployment.produce(values, "rekeyed", partition=lambda v: int(v["new"]) % 3, timestamp=at)
        deployment.produce([event("B", own, "rekeyed") for own in ids])
        return [("rekeyed", own) for own in ids]

    joins = send([str(n) for n in range(60)], now_ms() - 10 * MINUTE_MS)
    deployment.workers(1)
    found = wait_for_results(results, *joins)
    assert {found[join] for join in joins} == {"merged"}

    numbers = iter(range(60, 10**6, 3))

    def counts_from_its_timestamp():
        # Punctual unless the machine is slow just now, and too early to be the time of its reading.
        at, execution = now_ms() - 40, str(next(numbers))
        wait_for_results(results, *send([execution], at))
        return [received_ms(r) for r in results.seen if r.key == execution.encode()] == [at]

    until(counts_from_its_timestamp, "a punctual record to keep its time")


def test_times_that_are_moved_are_counted_and_no_record_is_dropped(deployment):
    deployment.create_topic("producers")
    deployment.create_topic("brokers", message_timestamp_type="LogAppendTime")
    began_ms = now_ms()
    deployment.apply(
        *(node(t, [deployment.reading(t, timeFrom="timestamp")]) for t in ("producers", "brokers"))
    )
    (worker,) = deployment.workers(1)
    for topic in ("producers", "brokers"):
        deployment.produce(["p1", "p2", "p3"], topic, key=str, timestamp=now_ms() - HOUR_MS)
        deployment.produce(["f1", "f2"], topic, key=str, timestamp=now_ms() + HOUR_MS)

    for record in deployment.follow("merged").wait_for(10):
        assert began_ms - 1000 < received_ms(record) < now_ms() + 1000
    until(lambda: worker.metric("fanin_results_total") == 10, "the results to be counted")
    assert worker.metric("fanin_moved_total") == 5
    assert worker.metric('fanin_moved_total{from="past",node="producers"}') == 3
    assert worker.metric('fanin_moved_total{from="future",node="producers"}') == 2
