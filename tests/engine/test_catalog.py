"""A write is checked only against the nodes around it, and must fare as it would against them all."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from fanin.engine.nodes.catalog import Catalog, Edit, Write
from fanin.engine.nodes.graph import chain_depths, check_feedback
from fanin.engine.nodes.plan import Plan
from fanin.schemas.errors import Conflict, Invalid
from fanin.schemas.nodes import parse_node
from tests.support import TOPICS, catalog_of, chained, node

names, topics = st.sampled_from("abcde"), st.sampled_from("tuv")
shapes = st.tuples(st.sets(names, max_size=1), st.sets(topics, max_size=1), topics)
writes = st.lists(st.dictionaries(names, st.none() | shapes, min_size=1, max_size=2), max_size=30)


def as_node(name, version, upstream, read, written):
    inputs = [*map(chained, upstream), *({"nodeId": topic, "topic": topic} for topic in read)]
    return structs.replace(parse_node(node(name, inputs, outputTopic=written)), version=version)


def fits_all_nodes(catalog, edits):
    plans = dict(catalog.current)
    for edit in edits:
        if edit.node:
            plans[edit.id] = Plan(edit.node, TOPICS)
        elif any(edit.id in plan.upstream for plan in plans.values()):
            return False
        else:
            plans.pop(edit.id, None)
    try:
        chain_depths(plans)
        check_feedback(plans)
    except Invalid:
        return False
    return True


def is_accepted(catalog, edits):
    try:
        catalog.apply(Write("", edits))
    except (Conflict, Invalid):
        return False
    return True


@settings(max_examples=500)
@given(writes)
def test_a_write_fares_as_it_would_against_all_nodes(writes):
    catalog = Catalog(TOPICS)
    for wanted in writes:
        versions = {name: catalog.next_version(name) for name in wanted}
        edits = [
            Edit(name, versions[name], shape and as_node(name, versions[name], *shape))
            for name, shape in wanted.items()
        ]
        assert fits_all_nodes(catalog, edits) == is_accepted(catalog, edits)


def test_a_write_at_the_top_of_a_chain_is_refused_for_the_depth_at_its_foot():
    chain = [node("n0"), *(node(f"n{n}", [chained(f"n{n - 1}")]) for n in range(1, 16))]
    catalog = catalog_of(node("top"), *chain)
    assert not is_accepted(catalog, [Edit("n0", 2, as_node("n0", 2, ["top"], [], "t"))])


def test_a_copy_takes_writes_that_its_original_does_not_see():
    original = catalog_of(node("a"))
    assert original.chains.below == {}
    copy = original.after(Write("", [Edit("b", 1, as_node("b", 1, ["a"], ["t"], "u"))]))
    assert (copy.chains.below, list(copy.subscriptions().by_topic)) == ({"a": ["b"]}, ["t"])
    assert (original.chains.below, original.subscriptions().by_topic) == ({}, {})
    assert is_accepted(original, [Edit("a", 2, None)])
