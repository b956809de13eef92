"""Users' own topics as inputs."""

import pytest

from tests.support import Joins, event, node

PAYMENT = {
    "nodeId": "A",
    "topic": "payments",
    "executionIdFrom": "value.order.id",
    "where": {"headers.ce_type": ["settled", "refunded"], "headers.version": 2},
    "statusFrom": "value.state",
    "statuses": {"CAPTURED": "Success", "DECLINED": "failure", "402": "failure"},
}
HEADERS = [("ce_type", b"settled"), ("version", b"2")]


def pay(joins, value, headers=HEADERS):
    return joins.send(value, topic="payments", headers=headers)


@pytest.mark.parametrize(
    ("state", "outcome"), [("CAPTURED", "merged"), ("DECLINED", "failed"), (402, "failed")]
)
def test_a_record_is_a_branch_and_its_value_the_payload(state, outcome):
    value = {"order": {"id": 17}, "state": state}
    (result,) = pay(Joins(node(inputs=[PAYMENT])), value).results
    assert (result["executionId"], result["outcome"], result["branches"][0]["payload"]) == (
        "17",
        outcome,
        value,
    )


@pytest.mark.parametrize(
    "value",
    [
        b"not json",
        b"",
        {"state": "CAPTURED"},
        {"order": {"id": [1]}},
        {"order": {"id": 1}, "state": "PENDING"},
        {"order": {"id": 1}},
    ],
    ids=str,
)
def test_a_record_that_does_not_fit_is_a_dead_letter(value):
    joins = pay(Joins(node(inputs=[PAYMENT])), value)
    assert (joins.reasons, joins.store.entries) == (["invalid_event"], {})


@pytest.mark.parametrize("text", [b'{"a": 1.50}', b"[ ]", b'" a "', b"7", b"null"])
@pytest.mark.parametrize(("before", "after"), [(b"", b""), (b"\xef\xbb\xbf \t", b"\r\n")])
def test_a_payload_is_the_value_without_what_surrounds_it(text, before, after):
    joins = Joins(node(inputs=[{"nodeId": "A", "topic": "payments"}]))
    (result,) = joins.send(before + text + after, topic="payments", key=b"17").outputs
    assert b'"payload":%b,' % text in result.value


def test_tombstones_and_records_that_differ_are_passed_over():
    joins = Joins(node(inputs=[PAYMENT]))
    pay(joins, None)
    pay(joins, b"\x00avro", [("ce_type", b"other")])
    assert pay(joins, {"order": {"id": 1}, "state": "CAPTURED"}, []).outputs == []


def test_open_on_and_cancel_on_share_a_topic():
    triggers = {
        "openOn": {"topic": "orders", "where": {"value.type": "created"}},
        "cancelOn": {"topic": "orders", "where": {"value.type": "withdrawn"}},
    }
    joins = Joins(node(**triggers)).send(
        {"type": "created"}, {"type": "withdrawn"}, topic="orders", key=b"o-1"
    )
    (result,) = joins.results
    assert (result["executionId"], result["outcome"], result["context"]) == (
        "o-1",
        "cancelled",
        {"type": "created"},
    )


def test_a_join_reads_its_topic_as_its_own_version_did():
    def reading(path):
        return node(inputs=[{"nodeId": "A", "topic": "t", "executionIdFrom": path}, "B"])

    joins = (
        Joins(reading("value.id"))
        .send(event("B", "old"))
        .change(reading("value.order"))
        .send(event("B", "new"))
    )
    joins.send(
        {"id": "old", "order": "old"},
        {"id": "new", "order": "new"},
        {"id": "x", "order": "y"},
        topic="t",
    ).advance()
    assert [(r["executionId"], r["outcome"]) for r in joins.results] == [
        ("old", "merged"),
        ("new", "merged"),
        ("y", "timed_out"),
    ]
    assert joins.reasons == []


def test_a_removed_topic_feeds_the_joins_that_wait_and_opens_none():
    joins = (
        Joins(node(inputs=[{"nodeId": "A", "topic": "t"}, "B"]))
        .send(event("B", "old"))
        .change(node(inputs="BC"))
    )
    for key, value in ((b"old", 1), (b"new", 1), (b"new", b"junk")):
        joins.send(value, topic="t", key=key)
    assert (joins.advance().outcomes, joins.reasons) == (["merged"], [])
