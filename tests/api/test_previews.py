"""Trying a binding on a sample, and on a topic."""

import json
from unittest.mock import ANY

import pytest


def preview(api, kind, binding, **more):
    return api.post("/api/bindings/preview", json={"kind": kind, "binding": binding, **more})


@pytest.mark.parametrize(
    ("kind", "binding", "value", "made"),
    [
        (
            "input",
            {
                "nodeId": "A",
                "statusFrom": "headers.ok",
                "statuses": {"no": "failure"},
                "timeFrom": "value",
            },
            1746100800,
            {
                "type": "branch",
                "nodeId": "A",
                "status": "failure",
                "receivedAt": "2025-05-01T12:00:00.000Z",
            },
        ),
        (
            "openOn",
            {
                "expectedBranchesFrom": "value.of",
                "deadlineFrom": "value.by",
                "attemptFrom": "value.try",
            },
            {"of": ["x"], "by": 1746100800, "try": 2},
            {
                "type": "open",
                "expectedBranches": ["x"],
                "deadline": "2025-05-01T12:00:00.000Z",
                "attempt": 2,
            },
        ),
        (
            "branchesOn",
            {
                "branchIndexFrom": "value[0]",
                "expectedBranchCountFrom": "value[1]",
                "keyFormat": "long",
            },
            [0, 3],
            {"type": "branch", "branchIndex": 0, "status": "success", "expectedBranchCount": 3},
        ),
        ("cancelOn", {"tombstones": True}, None, {"type": "cancel"}),
    ],
)
def test_a_sample_becomes_an_event(api, kind, binding, value, made):
    sample = {"key": "17", "headers": {"ok": "no"}, "value": value}
    found = preview(api, kind, binding | {"topic": "t"}, sample=sample).json()
    payload = {} if value is None else {"payload": value}
    wanted = {"executionId": "17", "receivedAt": ANY} | made | payload
    record = {"at": ANY, "record": sample | {"topic": "t"}, "event": wanted}
    assert found == {"source": "sample", "records": [record]}


@pytest.mark.parametrize(
    ("kind", "binding", "field"),
    [
        (
            "input",
            {"nodeId": "A", "topic": "t", "executionIdFrom": "value.["},
            "binding.executionIdFrom",
        ),
        ("input", {"nodeId": "A"}, "binding.topic"),
        ("input", {"topic": "t"}, "binding.nodeId"),
        ("openOn", {"topic": "t", "executionIdFrom": "orderId"}, "binding.executionIdFrom"),
        ("openOn", {"topic": "__consumer_offsets"}, "binding.topic"),
        ("cancelOn", {"topic": "t", "statusFrom": "value"}, "binding.statusFrom"),
        ("cancelOn", {}, "binding.topic"),
        ("branchesOn", {"topic": "t"}, "binding"),
        ("other", {}, "kind"),
    ],
)
def test_a_bad_binding_is_refused_by_its_field(api, kind, binding, field):
    refused = preview(api, kind, binding)
    assert (refused.status_code, refused.json()["field"]) == (422, field), refused.text


def test_a_topics_latest_records_are_read(site, api, name):
    deployment = site.deployment
    topic = deployment.topic(name) if deployment else name
    binding = {
        "nodeId": "A",
        "topic": topic,
        "executionIdFrom": "value.id",
        "where": {"value.ok": True},
    }
    unread = preview(api, "input", binding).json()
    assert unread == {"source": "no_topic" if deployment else "no_kafka", "records": []}
    if not deployment:
        return
    assert topic not in deployment.admin.list_topics(timeout=30).topics
    deployment.create_topic(name, 3, message_timestamp_after_max_ms=2**62)
    deployment.ends_of(name)
    assert preview(api, "input", binding).json() == {"source": "topic", "records": []}
    values = [*({"id": n, "ok": True} for n in range(30)), {"ok": False}, {"ok": True}]
    producer = deployment.producer()
    for number, value in enumerate(values):
        producer.produce(
            topic, json.dumps(value), partition=number % 3, timestamp=10**12 + number * 1000
        )
    assert producer.flush(60) == 0
    nameless, passed_over, *used = preview(api, "input", binding).json()["records"]
    assert nameless["problem"].startswith("executionIdFrom: ") and "event" not in nameless
    assert passed_over.keys() == {"at", "record"}
    assert [own["event"]["executionId"] for own in used] == [str(n) for n in range(29, 21, -1)]

    # In microseconds by mistake, which is past any year that can be written.
    producer.produce(topic, json.dumps(values[0]), timestamp=10**15)
    assert producer.flush(60) == 0
    assert preview(api, "input", binding).json()["records"][0]["event"]["executionId"] == "0"
