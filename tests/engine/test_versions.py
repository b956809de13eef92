"""Records that are read under one version of a node, and arrive under another."""

import json
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from fanin.engine.joins.rules import JoinRules
from fanin.engine.nodes.catalog import Edit, Write
from fanin.engine.records import home
from fanin.engine.step import Step
from tests.support import TOPICS, Joins, event, node, record

INBOX = TOPICS.inbox("join")


def taking(*kinds, others="B", **fields):
    given = {"nodeId": "A", "topic": "t", "where": {"value.kind": list(kinds)}, **fields}
    return node(inputs=[given, *others])


def read_elsewhere(joins, value, topic="t", key=b"e"):
    """What a shard that is not the record's home sends there."""
    step = Step(0, shard=1 - home(key, 2), shards=2)
    assert not list(JoinRules(joins.catalog).take(step, [record(value, topic=topic, key=key)]))
    return [message for _, message in step.forwards]


def delete(joins):
    joins.use(joins.catalog.after(Write("", [Edit("n", joins.catalog.next_version("n"), None)])))


def test_a_record_opens_its_join_on_the_version_that_read_it():
    for change in (lambda j: j.change(taking("x", "y", others="BC")), delete):
        joins = Joins(taking("x"))
        forwards = read_elsewhere(joins, {"kind": "x"})
        change(joins)
        assert joins.send(*forwards, topic=INBOX).send(event("B")).outcomes == ["merged"]


def test_an_event_is_judged_as_of_its_reading_too():
    joins = Joins(node(inputs="A"))
    forwards = read_elsewhere(joins, event("A"), TOPICS.events)
    joins.change(node(inputs="Z", isActive=False))
    assert joins.send(*forwards, topic=INBOX).outcomes == ["merged"]


def test_it_follows_an_apply_to_pending_that_it_has_missed():
    joins = Joins(taking("x"))
    forwards = read_elsewhere(joins, {"kind": "x"})
    joins.change(taking("x") | {"mode": "first"}, apply_to_pending=True)
    assert joins.send(*forwards, topic=INBOX).outcomes == ["merged"]


def test_a_join_on_a_newer_version_takes_what_was_read_for_it_before():
    joins = Joins(taking("x"))
    forwards = read_elsewhere(joins, {"kind": "x"})
    joins.change(taking("y")).send(event("B"))
    assert joins.send(*forwards, topic=INBOX).outcomes == ["merged"]


def test_a_record_that_only_the_new_version_reads_is_discarded_by_a_join_on_the_old():
    joins = Joins(taking("x")).send(event("B")).change(taking("x", "y"))
    joins.send({"kind": "y"}, topic="t", key=b"e")
    assert (joins.reasons, joins.outputs[0].topic) == (["old_version"], TOPICS.discarded)


def test_an_old_join_reads_the_status_as_its_own_version_does():
    def meaning(**statuses):
        return taking("x", statusFrom="value.state", statuses=statuses)

    joins = Joins(meaning(DONE="success")).send(event("B"), event("B", "other"))
    joins.change(meaning(DONE="failure", NEW="success"))
    joins.send({"kind": "x", "state": "DONE"}, topic="t", key=b"e")
    joins.send({"kind": "x", "state": "NEW"}, topic="t", key=b"other")
    assert (joins.outcomes, joins.reasons) == (["merged"], ["invalid_event"])


def test_many_definitions_make_one_forward():
    joins = Joins(taking("x"))
    for number in range(20):
        joins.change(taking("x", str(number)))
    assert len(read_elsewhere(joins, {"kind": "x"})) == 1
    assert len(read_elsewhere(joins.change(taking("y")), {"kind": "x"})) == 1


kinds = st.sampled_from("xyz")
moves = st.lists(
    st.one_of(
        st.tuples(st.just("edit"), st.sets(kinds, min_size=1), st.booleans()),
        st.tuples(st.just("read"), kinds, st.sampled_from([b"e", b"f"])),
        st.tuples(st.just("open"), st.sampled_from("ef"), st.none()),
        st.tuples(st.sampled_from(["deliver", "delete"]), st.none(), st.none()),
    ),
    min_size=5,
    max_size=25,
)


@given(moves)
def test_a_record_that_the_node_wanted_when_it_was_read_has_exactly_one_exit(moves):
    joins, wanted, on_their_way, must_show = Joins(taking("x")), {"x"}, [], set()
    for serial, (move, first, second) in enumerate([*moves, ("deliver", None, None)]):
        if move == "edit":
            wanted = first
            joins.change(taking(*sorted(wanted)), apply_to_pending=second)
        elif move == "delete" and wanted:
            wanted = set()
            delete(joins)
        elif move == "read":
            on_their_way += read_elsewhere(joins, {"kind": first, "serial": serial}, key=second)
            must_show |= {serial} if first in wanted else set()
        elif move == "open":
            joins.send(event(None, first, type="open"))
        elif move == "deliver":
            joins.send(*on_their_way, topic=INBOX)
            on_their_way = []
    values = [json.loads(output.value) for output in joins.advance().outputs]
    values += [branch["payload"] for value in values for branch in value.get("branches", ())]
    shown = Counter(value["serial"] for value in values if "serial" in value)
    assert must_show <= shown.keys()
    assert set(shown.values()) <= {1}
