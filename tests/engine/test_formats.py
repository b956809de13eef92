"""Keys in each format, and values in a registry's wire format, as the rules meet them."""

import json

import pytest

from fanin.client.testing import Driver
from fanin.engine.joins.bound import read_bound
from fanin.engine.joins.packed import pack, unpack
from fanin.engine.serdes.decoding import decode_records
from fanin.engine.step import FULL_STEP_BYTES
from fanin.schemas.errors import Invalid
from fanin.schemas.limits import MIB
from tests.support import TOPICS, Joins, catalog_of, event, node, record

PREFIX = b"\0\0\0\0\1"


def reading(**fields):
    return node(inputs=[{"nodeId": "A", "topic": "t", **fields}])


class Repeating:
    """Its body is JSON, or a count of letters."""

    def decode(self, body):
        return b'"%b"' % (b"x" * int(body)) if body.isdigit() else body


def decoded(*records, keyed=(), serde=Repeating()):  # noqa: B008
    return decode_records(list(records), "inbox", keyed, lambda *_: serde)


@pytest.mark.parametrize(
    ("key_format", "key", "path", "execution"),
    [
        ("long", (2**63 - 1).to_bytes(8), "key", str(2**63 - 1)),
        ("long", b"\xff" * 8, "key", "-1"),
        ("LONG", b"12345678", "key", str(int.from_bytes(b"12345678"))),
        ("int", b"\0\0\1\0", "key", "256"),
        ("json", b'"a"', "key", "a"),
        ("json", b'{"payload": {"id": 17}}', "key.payload.id", "17"),
        ("text", b'"a"', "key", '"a"'),
    ],
)
def test_a_key_is_read_in_its_format(key_format, key, path, execution):
    joins = Joins(reading(keyFormat=key_format, executionIdFrom=path))
    assert joins.send({}, topic="t", key=key).results[0]["executionId"] == execution


@pytest.mark.parametrize(
    ("key_format", "key", "words"),
    [
        ("long", b"17", "key: as long: it must have 8 bytes, and has 2"),
        ("int", bytes(8), "key: as int: it must have 4 bytes, and has 8"),
        ("json", b"a", "key: as json: not JSON"),
        ("registry", b"a", "is not in a schema registry's wire format"),
        ("registry", PREFIX + b"\2a", "FANIN_SCHEMA_REGISTRY"),
        ("long", None, "the record has null"),
    ],
)
def test_a_key_that_does_not_fit_is_a_dead_letter_unless_where_rules_it_out(key_format, key, words):
    where = {"value.wanted": True, "type(key)": ["null", "number"]}
    joins = Joins(reading(keyFormat=key_format, where=where))
    (letter,) = joins.send({"wanted": False}, {"wanted": True}, topic="t", key=key).outputs
    assert (letter.topic, letter.key) == (TOPICS.dead_letters, key)
    assert words in dict(letter.headers)["fanin.message"].decode()


def test_two_nodes_read_one_key_each_in_its_own_way():
    joins = Joins(reading(keyFormat="int"), reading() | {"_id": "plain"})
    results = joins.send({}, topic="t", key=b"abcd").results
    assert [own["executionId"] for own in results] == [str(0x61626364), "abcd"]


@pytest.mark.parametrize(
    ("key_format", "key", "path"),
    [
        ("long", 12345678, "key"),
        ("long", "12345678", "key"),
        ("long", (12345678).to_bytes(8), "key"),
        ("registry", {"id": 12345678}, "key.id"),
        ("registry", "a12345678", "replace(key, 'a', '')"),
    ],
)
def test_a_test_gives_a_key_as_it_would_be_decoded(key_format, key, path):
    driver = Driver(reading(keyFormat=key_format, executionIdFrom=path))
    assert driver.produce("t", {}, key=key)[0].execution_id == "12345678"


@pytest.mark.parametrize("topic", ["t", TOPICS.events])
def test_with_no_registry_the_dead_letter_names_the_variable(topic):
    (letter,) = Joins(reading()).send(PREFIX + b"{}", topic=topic, key=b"k").outputs
    assert b"FANIN_SCHEMA_REGISTRY" in dict(letter.headers)["fanin.message"]
    assert letter.value == PREFIX + b"{}"


def test_a_decoded_record_reaches_its_home_with_its_bytes_and_its_json():
    catalog = catalog_of(reading(keyFormat="registry", executionIdFrom="key.id"))
    given = record(PREFIX + b" [1.50] ", topic="t", key=PREFIX + b'{"id":7}')
    assert decoded(given, keyed={"t"}) == 1
    (made,) = read_bound(catalog, given, catalog.subscriptions().by_topic["t"])
    arrived = unpack(pack(made))
    assert (arrived.execution, arrived.payload) == (b"7", b"[1.50]")
    assert (arrived.record.value, arrived.record.key_json) == (given.value, b'{"id":7}')


def test_an_event_may_be_in_the_wire_format_too():
    given = record(PREFIX + json.dumps(event("A", payload=[1])).encode())
    decoded(given)
    joins = Joins(node(inputs="A"))
    assert joins._keep(joins._runner.take([given])).results[0]["branches"][0]["payload"] == [1]


@pytest.mark.parametrize(
    ("body", "words"), [(b"%d" % MIB, "larger than"), (b"[" * 300 + b"]" * 300, "nested")]
)
def test_the_limits_hold_for_what_is_decoded(body, words):
    catalog, given = catalog_of(reading()), record(PREFIX + body, topic="t", key=b"k")
    decoded(given)
    (letter,) = read_bound(catalog, given, catalog.subscriptions().by_topic["t"])
    assert words in dict(letter.headers)["fanin.message"].decode()


def test_small_records_that_decode_to_large_ones_end_the_slice():
    records = [record(PREFIX + b"%d" % (MIB // 2), topic="t") for _ in range(256)]
    assert decoded(*records) == FULL_STEP_BYTES // (MIB // 2)
    assert records[20].value_json is None


def test_a_key_needs_a_schema_only_where_a_binding_says_so():
    records = [record({}, topic=topic, key=bytes(8)) for topic in ("longs", "t")]
    assert decoded(*records, keyed={"t"}, serde=None) == 1


def test_a_library_that_raises_costs_only_its_record():
    class Faulty:
        def decode(self, body):
            raise KeyError(body)

    assert decoded(given := record(PREFIX + b"secret"), serde=Faulty()) == 1
    assert isinstance(given.value_json, Invalid)
    assert "KeyError" in str(given.value_json) and "secret" not in str(given.value_json)
