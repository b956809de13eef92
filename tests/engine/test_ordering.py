"""Which nodes are ordered, the order within a millisecond, and the sort that queues do."""

import random
from collections import defaultdict

import pytest

from fanin.engine.joins.ties import order_tied
from fanin.engine.local import MemoryStore, run_step
from fanin.engine.nodes.catalog import Write
from fanin.engine.queues import Dequeuing, begin_key, count_in, enqueue, moment_in, time_in
from fanin.engine.state import NEVER, index_of, last_due_at
from fanin.engine.step import Step
from fanin.engine.timekeeper import Timekeeper
from fanin.engine.watermarks import Reach, Watermark
from fanin.engine.write_buffer import WriteBuffer
from fanin.schemas.errors import Invalid
from tests.support import TOPICS, catalog_of, chained, node

BOUND = {"nodeId": "A", "topic": "t"}


@pytest.mark.parametrize(
    ("nodes", "ordered", "on_short_cut"),
    [
        ([node()], "", "n"),
        ([node(ordering="TIME")], "n", ""),
        ([node(ordering="arrival")], "", ""),
        ([node(inputs=[BOUND])], "n", ""),
        ([node(inputs=[BOUND], ordering="arrival")], "", ""),
        (
            [node("a"), node("b", [BOUND]), node("c", [chained("a"), chained("b")]), node()],
            "abc",
            "n",
        ),
        ([node("a", ordering="arrival"), node("b", [chained("a")], ordering="time")], "ab", ""),
    ],
)
def test_a_chain_is_ordered_as_a_whole(nodes, ordered, on_short_cut):
    ordering = catalog_of(*nodes).subscriptions().ordering
    assert (ordering.ordered, ordering.on_short_cut) == (set(ordered), set(on_short_cut))


def test_an_event_out_of_place_orders_its_chain_for_good():
    catalog = catalog_of(node("a"), node("b", [chained("a")]), node())
    ordering = catalog.after(Write("", [], out_of_place=["b"])).subscriptions().ordering
    assert (ordering.ordered, ordering.on_short_cut) == ({"a", "b"}, {"n"})
    assert not catalog.subscriptions().ordering.ordered


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"timeFrom": "createdAt"},
            "timeFrom: must be auto, timestamp, read or a path.*value.createdAt",
        ),
        ({"timeFrom": ""}, "timeFrom: must be auto"),
        ({"graceSeconds": -1}, "graceSeconds"),
    ],
)
def test_a_bad_timing_is_refused(fields, message):
    with pytest.raises(Invalid, match=message):
        catalog_of(node(inputs=[BOUND | fields]))


@pytest.mark.parametrize("seed", range(200))
def test_ties_go_as_a_merge_of_each_partitions_next_event(seed):
    rng = random.Random(seed)
    ties = [
        (rng.choice("xy"), rng.choice([b"1", b"2"]), partition, rng.randrange(4))
        for partition in "pqr"
        for _ in range(rng.randrange(8))
    ]
    order = order_tied(ties)
    assert [ties[place][:2] for place in order] == [tie[:2] for tie in ties]
    for execution in {tie[:2] for tie in ties}:
        waiting, merged = defaultdict(list), []
        for place, tie in enumerate(ties):
            if tie[:2] == execution:
                waiting[tie[2]].append(place)
        while heads := [(ties[own[0]][3], name) for name, own in waiting.items() if own]:
            merged.append(waiting[min(heads)[1]].pop(0))
        assert [place for place in order if ties[place][:2] == execution] == merged


@pytest.mark.parametrize("seed", range(30))
def test_queues_give_every_input_once_in_order_and_split_no_moment(seed):
    rng, store, catalog = random.Random(seed), MemoryStore(), catalog_of(node())
    keeper, queued = Timekeeper(TOPICS.events, catalog, catalog.subscriptions(), {}), []
    for _ in range(20):
        step, own = Step(0), []
        for number in range(len(queued), len(queued) + rng.randrange(1, 30)):
            begin_key(out := step.scratch(), rng.randrange(50), rng.choice([b"a", b"ab", b"b"]))
            own.append((out.getvalue() + number.to_bytes(2), bytes(rng.choice([1, 9000]))))
        queued += own
        enqueue(step, keeper, rng.choice([b"Qa", b"Qbb"]), own)
        store.store(step.changes)
    assert sum(map(count_in, store.entries)) == len(queued)

    taken = []
    for until_ms in (10, 11, 30, 49):
        limits = dict.fromkeys([b"Qa", b"Qbb"], last_due_at(until_ms))
        while runs := store.due(last_due_at(until_ms), NEVER):
            runs.sort(key=lambda run: run[1].partition(b"\0")[2])
            merge = Dequeuing(keeper, runs, limits, rng.choice([1, 50_000]), all_due=True)
            run_step(store, step := Step(0), merge.load(lambda _: None, step))
            ready = [record.key for record in merge.next_slice(len(queued))]
            moments = set(map(moment_in, ready))
            merge.consume(count := rng.randint(1, len(ready)))
            left = {key for key, _ in queued} - {*taken, *ready}
            assert moments.isdisjoint(map(moment_in, left))
            taken += ready[:count]
            run_step(store, step := Step(0), merge.put_back(step))
        assert taken == sorted(key for key, _ in queued if time_in(key) <= until_ms)
    assert not store.entries


def test_a_run_that_is_taken_before_it_is_stored_still_changes_its_index():
    """Only a change makes the store correct the due that the run gave the timekeeper."""
    store, buffer, catalog = MemoryStore(), WriteBuffer(), catalog_of(node())
    keeper = Timekeeper(TOPICS.events, catalog, catalog.subscriptions(), {})
    begin_key(out := (step := Step(0)).scratch(), 1, b"a")
    enqueue(step, keeper, b"Qa", [(out.getvalue(), b"")])
    buffer.add(step)
    store.store(step.changes)
    merge = Dequeuing(keeper, keeper.unstored_runs, keeper.dues, 1, all_due=True)
    run_step(store, step := Step(0), merge.load(lambda _: None, step))
    buffer.add(step)
    assert [*map(index_of, buffer.changes)] == [*keeper.dues] == [b"Qa"]


def test_an_old_checkpoint_does_not_bring_a_subscription_that_was_left_behind_to_the_head():
    (subscription,) = catalog_of(node(inputs=[BOUND])).subscriptions().all()

    def found(head_ms, left_at=None):
        shared = {subscription.timings[0].key: Reach(head_ms, head_ms)}
        own = {subscription.name: Reach(left_at, left_at)} if left_at else {}
        return Watermark(1000, head_ms, 1, shared, own)

    from_an_old_copy = found(100).after(found(900, left_at=200))
    assert from_an_old_copy.of(subscription) == (100, 100)
    assert found(950).after(from_an_old_copy).of(subscription) == (950, 950)
