"""A binding gives each field of an event by a path."""

import pytest

from fanin.engine.joins.bound import read_bound
from fanin.engine.joins.packed import pack, unpack
from fanin.engine.nodes.catalog import Catalog, Write
from fanin.engine.nodes.changes import define
from fanin.engine.records import header
from fanin.schemas.errors import Invalid
from fanin.schemas.nodes import parse_node
from tests.support import START_MS, TOPICS, Joins, catalog_of, event, node, record

OPENING = {
    "topic": "t",
    "expectedBranchesFrom": "value.lines[].at",
    "expectedBranchCountFrom": "value.count",
    "deadlineFrom": "value.by",
    "attemptFrom": "headers.try",
}
BY_POSITION = {"topic": "t", "branchIndexFrom": "value.page", "firstIndex": 1}


def produce(joins, *values, key=b"e", **options):
    return joins.send(*values, topic="t", key=key, **options)


def made(fields, value, headers=()):
    catalog = catalog_of(node(inputs="", **fields))
    readers = catalog.subscriptions().by_topic["t"]
    return read_bound(catalog, record(value, topic="t", key=b"e", headers=headers), readers)


def test_an_open_has_its_terms_also_when_it_is_forwarded():
    value = {"lines": [{"at": 7}, {"at": "ams"}, {"at": "7"}], "count": "2", "by": "1746100900"}
    (arrived,) = made({"openOn": OPENING | {"payloadFrom": "value.count"}}, value, [("try", b"03")])
    for own in (arrived, unpack(pack(arrived))):
        assert (own.terms, own.count, own.payload) == (
            (["7", "ams"], START_MS + 100_000, 3),
            2,
            b'"2"',
        )


def test_null_gives_no_terms():
    (arrived,) = made({"openOn": OPENING}, {})
    assert (arrived.terms, arrived.count) == ((None, None, 1), None)


@pytest.mark.parametrize(
    ("fields", "value", "words"),
    [
        ({"openOn": OPENING}, {"lines": [{"to": "ams"}]}, "but the record has an empty list"),
        ({"openOn": OPENING}, {"lines": [{"at": True}]}, "a list with true or false"),
        ({"openOn": OPENING}, {"count": -1}, "a whole number from 0 to 50,000 at value.count"),
        ({"openOn": OPENING}, {"count": 1.5}, "a number with a decimal point"),
        (
            {"openOn": {"topic": "t", "executionIdFrom": "lower(value.order)"}},
            {},
            "lower() needs text, but got null or nothing, in lower(value.order)",
        ),
        (
            {"openOn": {"topic": "t", "where": {"value.n > `50`": True}}},
            {"n": "60"},
            "text cannot be compared with a number: use to_number()",
        ),
        ({"openOn": OPENING}, {"by": "Friday"}, "openOn.deadlineFrom: "),
        (
            {"branchesOn": BY_POSITION},
            {"page": 0},
            "50,000 at value.page, but the record has a smaller one",
        ),
        (
            {"branchesOn": [BY_POSITION]},
            {},
            "branchesOn[0].branchIndexFrom: needs a whole number at",
        ),
        ({"branchesOn": {"topic": "t", "nodeIdFrom": "value.w"}}, {"w": ""}, "1 to 256 characters"),
        (
            {"cancelOn": {"topic": "t", "executionIdFrom": "value.order"}},
            {"order": {"id": "secret"}},
            "needs text or a whole number at value.order, but the record has an object",
        ),
        (
            {"openOn": {"topic": "t", "payloadFrom": "[value, value]"}},
            "x" * 600_000,
            "payloadFrom: its value is larger",
        ),
    ],
    ids=lambda own: str(own)[:40],
)
def test_a_record_that_does_not_fit_says_what_is_where(fields, value, words):
    (letter,) = made(fields, value)
    assert words in header(letter.headers, "fanin.message").decode()


def test_only_what_is_picked_is_kept_with_its_digits():
    picking = BY_POSITION | {"payloadFrom": "value.row", "expectedBranchCountFrom": "value.of"}
    joins = Joins(node(inputs="", branchesOn=picking))
    produce(
        joins, b'{"page": "2", "of": null, "row": [1.50, 12345678901234567890123], "x": "rest"}'
    )
    assert not any(b"rest" in value for value in joins.store.entries.values())
    produce(joins, {"page": 1, "of": 2})
    (result,) = joins.outputs
    assert b'"payload":null,' in result.value
    assert b'"payload":[1.50,12345678901234567890123],' in result.value


def test_a_path_of_value_keeps_the_bytes():
    value = b'{"page": 1, "a": "\\u00e9"}'
    assert made({"branchesOn": BY_POSITION | {"payloadFrom": " value"}}, value)[0].payload == value


def test_bindings_on_one_topic_each_make_an_event():
    sides = [{"topic": "t", "nodeIdFrom": f"value.{side}"} for side in ("payer", "payee")]
    opening = {"topic": "t", "expectedBranchesFrom": "[value.payee, value.payer]"}
    joins = produce(
        Joins(node(inputs="", branchesOn=sides, openOn=[opening])), {"payer": 1, "payee": 2}
    )
    assert [branch["webhookId"] for branch in joins.results[0]["branches"]] == ["2", "1"]


def test_tombstones_are_read_only_by_a_binding_that_asks_for_them():
    vetoes = [{"topic": "t", "tombstones": True}, {"topic": "t", "where": {"value.veto": True}}]
    joins = Joins(node(cancelOn=vetoes))
    produce(joins, b"null", {"veto": False})
    produce(joins, None, key=b"gone")
    produce(joins, {"veto": True}, key=b"vetoed")
    produce(joins, None, key=None)
    assert [(r["executionId"], r.get("cancellation")) for r in joins.results] == [
        ("gone", None),
        ("vetoed", {"veto": True}),
    ]
    assert joins.reasons == ["invalid_event"]


def test_a_where_on_headers_passes_over_a_value_that_is_not_json():
    fields = {"openOn": {"topic": "t", "where": {"lower(headers.type)": "order"}}}
    assert made(fields, b"\0binary", [("type", b"Invoice")]) == []
    assert len(made(fields, b"\0binary", [("type", b"Order")])) == 1


def test_a_waiting_join_reads_by_its_own_versions_list():
    first, second = ({"topic": "t", "nodeIdFrom": f"value.{path}"} for path in "ab")
    joins = Joins(node(inputs="", branchesOn=[first, second]))
    joins.send(event(type="open", expectedBranchCount=2)).change(node(inputs="", branchesOn=second))
    produce(joins, {"a": "x", "b": "y"})
    assert (joins.outcomes, joins.reasons) == (["merged"], [])


def of_kinds(kinds, **fields):
    return [{"topic": "t", "where": {"value.kind": kind}, **fields} for kind in kinds]


@pytest.mark.parametrize("after", ["ba", "cab", "b", "bca", "ab"])
def test_an_edit_of_a_list_gives_a_waiting_join_no_record_twice(after):
    def listing(kinds, name_from):
        bindings = of_kinds(kinds, nodeIdFrom=name_from)
        return node(inputs="", expectedBranchCount=2, rememberSeconds=0, branchesOn=bindings)

    joins = Joins(listing("ab", "value.kind")).send(event(type="open"))
    joins.change(listing(after, "upper(value.kind)"))
    produce(joins, *({"kind": kind} for kind in "cab"))
    (result,) = joins.advance().results
    assert [branch["webhookId"] for branch in result["branches"]] == ["a", "b"]
    assert joins.reasons == ["old_version"] * ("c" in after)


def test_the_bindings_of_a_list_on_one_topic_keep_one_place_in_it():
    def write(catalog, kinds, offset):
        edits = define(catalog, [parse_node(node(openOn=of_kinds(kinds)))], START_MS).edits
        return catalog.after(Write("", edits, now={"t": [offset]}))

    (reader,) = write(write(Catalog(TOPICS), "a", 5), "ba", 9).subscriptions().by_topic["t"]
    assert [start.now for start in reader.starts] == [[5]]


def test_one_forward_stands_for_all_that_a_record_makes_for_a_join():
    sides = [{"topic": "t", "nodeIdFrom": f"value.{side}"} for side in ("a", "missing", "b")]
    arrived, letter = made({"branchesOn": sides}, {"a": 1, "b": 2})
    assert header(letter.headers, "fanin.reason") == b"invalid_event"
    arrived.version = 1
    joins = Joins(node(inputs="", expectedBranchCount=2, branchesOn=sides))
    joins.send(pack(arrived), topic=TOPICS.inbox("join"))
    assert (joins.outcomes, joins.reasons) == (["merged"], [])


def test_a_part_of_the_record_is_picked_however_many_bindings_share_the_budget():
    opens = of_kinds(range(200), payloadFrom="value.new || value.old")
    (arrived,) = made({"openOn": opens}, {"kind": 7, "old": [0.5] * 200_000})
    assert len(arrived.payload) == 800_001


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        (node(branchesOn=BY_POSITION), "branchesOn"),
        (node(openOn=[OPENING]), "openOn[0].expectedBranchesFrom"),
        (node(inputs="", branchesOn={"topic": "t"}), "branchesOn"),
        (
            node(openOn=[*of_kinds("a", startFrom="earliest"), *of_kinds("b")]),
            "openOn[1].startFrom",
        ),
        (
            node(inputs="", branchesOn={"topic": "t", "nodeIdFrom": "key", "firstIndex": 1}),
            "branchesOn.branchIndexFrom",
        ),
        (node(inputs="", branchesOn=BY_POSITION | {"statusFrom": "key"}), "branchesOn.statuses"),
        (node(inputs="", branchesOn=BY_POSITION | {"topic": TOPICS.events}), "branchesOn.topic"),
        (node(openOn={"topic": "t", "payloadFrom": "row"}), "openOn.payloadFrom"),
        (node(inputs=[{"nodeId": "A", "payloadFrom": "value"}]), "inputNodes[0].topic"),
    ],
)
def test_a_recipe_that_could_not_work_is_refused(fields, field):
    with pytest.raises(Invalid) as refusal:
        catalog_of(fields)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("value.id", 1),
        ('value."größe"', 2),
        ("value.inner.id", 3),
        ("not_null(value.none, value.inner).id", 3),
        ("value | id", 1),
        ("(value || key).id", 1),
        ("[value][0].id", 1),
        ("length(keys(value))", 4),
        ("length(value.*)", 4),
        ("*.id | [0]", 1),
        ("@.value.list[?id > `4`].id | [0]", 5),
    ],
)
def test_a_path_finds_its_field_though_only_some_are_decoded(path, found):
    value = '{"\\u0069d":1,"größe":2,"inner":{"id":3},"list":[{"id":4},{"id":5}]}'.encode()
    joins = Joins(node(inputs=[{"nodeId": "A", "topic": "t", "executionIdFrom": path}]))
    assert joins.send(value, topic="t").results[0]["executionId"] == str(found)
    assert joins.send(value.replace(b'"id":4', b'"id":04'), topic="t").reasons == ["invalid_event"]
