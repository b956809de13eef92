"""Counts that a page keeps up to date."""

import pytest
from confluent_kafka.admin import NewPartitions

from fanin.schemas.history import StepCounts
from fanin.schemas.jsontext import dumps
from fanin.schemas.times import parse_time
from fanin.service.cursors import write_cursor
from fanin.service.kafka.streams import StreamOffsets
from tests.servers.processes import until
from tests.support import event, node, time_is_up

from .test_history import every_item

RESULTS, LETTERS = "/api/history/summary", "/api/dead-letters/summary"


def count(api, path, **query):
    page = api.get(path, params=query).raise_for_status().json()
    assert page["next"] is None
    return page


def publish(api, name, events, total):
    api.post("/api/events", json=events).raise_for_status()
    until(lambda: len(every_item(api, "/api/history", node=name)) == total)


def merges(name, executions):
    return [event(branch, own, name) for own in executions for branch in "AB"]


def test_a_count_goes_on_from_where_the_last_one_reached(site, api, name):
    prefix = site.deployment.topic(name) if site.deployment else name
    api.post("/api/merge-nodes", json=node(name, outputTopic=f"{prefix}.one")).raise_for_status()
    reached = count(api, RESULTS, node=name)["reached"]

    def news():
        nonlocal reached
        page = count(api, RESULTS, node=name, after=reached)
        reached = page["reached"]
        return page["nodes"].get(name, {}).get("outcomes", {})

    publish(api, name, [*merges(name, range(3)), time_is_up("x", name)], 4)
    assert (news(), news()) == ({"merged": 3, "timed_out": 1}, {})
    if site.deployment:
        wider = NewPartitions(f"{prefix}.one", 9)
        site.deployment.admin.create_partitions([wider])[wider.topic].result()
        until(lambda: len(site.deployment.ends_of(f"{name}.one")) == 9)
        # The workers may not have seen the new partition yet.
        (result,) = every_item(api, "/api/history", node=name, executionId="0")
        producer = site.deployment.producer()
        producer.produce(wider.topic, dumps(result), partition=8)
        assert producer.flush(60) == 0
    else:
        publish(api, name, merges(name, "y"), 5)
    api.patch(f"/api/merge-nodes/{name}", json={"outputTopic": f"{prefix}.two"}).raise_for_status()
    publish(api, name, merges(name, range(3, 5)), 7)
    assert (news(), news()) == ({"merged": 3}, {})


def test_steps_count_outcomes_missing_branches_and_waits(api, name):
    api.post("/api/merge-nodes", json=node(name, timeoutSeconds=0.123)).raise_for_status()
    publish(api, name, [event("A", "x", name), event(None, "y", name, type="open")], 2)
    assert "steps" not in count(api, RESULTS, node=name)
    (step,) = count(api, RESULTS, node=name, since="1h", step=10**9)["steps"]
    assert parse_time(step.pop("start"), "") % 10**12 == 0
    assert step == {
        "mergeNodeId": name,
        "outcomes": {"timed_out": 2},
        "missing": {"A": 1, "B": 2},
        "waits": {"120": 2},
    }
    publish(api, name, merges(name, "z"), 3)
    steps = count(api, RESULTS, node=name, since="1000s", step=1)["steps"]
    seconds = {own["completedAt"][:19] for own in every_item(api, "/api/history", node=name)}
    assert [own["start"] for own in steps] == [f"{own}.000Z" for own in sorted(seconds)]


def test_waits_are_rounded_to_two_digits():
    step = StepCounts(start="", merge_node_id="")
    for wait_ms in (0, 7, 99, 104, 996, 1049, 3_649_999):
        step.add_wait(wait_ms)
    assert step.waits == {0: 1, 7: 1, 99: 1, 100: 1, 1000: 2, 3_600_000: 1}


def test_dead_letters_are_counted_by_reason(api, name):
    api.post("/api/merge-nodes", json=node(name)).raise_for_status()

    def send(*events, total):
        api.post("/api/events", json=events).raise_for_status()
        until(lambda: len(every_item(api, "/api/dead-letters", node=name)) == total)

    send(
        event("Z", "x", name),
        event("Z", "y", name),
        event(None, "z", name, type="release"),
        total=3,
    )
    first = count(api, LETTERS, node=name)
    assert first["reasons"] == {"unknown_branch": 2, "not_waiting": 1}
    assert count(api, LETTERS, node=name, executionId="x")["reasons"] == {"unknown_branch": 1}
    send(event("Z", "x", name), total=4)
    second = count(api, LETTERS, node=name, after=first["reached"])
    assert second["reasons"] == {"unknown_branch": 1}
    assert count(api, LETTERS, node=name, after=second["reached"])["reasons"] == {}
    # A following page goes back from its cursor, and no further than `after`.
    between = count(api, LETTERS, node=name, after=first["reached"], cursor=second["reached"])
    assert between == {"reasons": {"unknown_branch": 1}, "next": None, "reached": None}


def test_a_count_that_reached_past_the_end_is_from_another_store(site, api):
    for path, topic in ((RESULTS, "merged"), (LETTERS, "dead-letters")):
        after = "999999999"
        if site.deployment:
            after = write_cursor(StreamOffsets(0, {site.deployment.topic(topic): [10**9]}))
        refused = api.get(path, params={"after": after})
        assert (refused.status_code, "after: is past the end" in refused.text) == (422, True)


@pytest.mark.parametrize(
    ("query", "field"),
    [
        ("step=60", "since"),
        ("step=1&since=1001s", "step"),
        ("step=0.5&since=1s", "step"),
        ("after=x", "after"),
    ],
)
def test_a_wrong_count_is_refused(api, query, field):
    refused = api.get(f"{RESULTS}?{query}")
    assert (refused.status_code, refused.json()["field"]) == (422, field)
