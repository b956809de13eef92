"""Which of a shard's queued inputs and timers have reached their turn, and the jobs that take them."""

from collections.abc import AsyncIterator
from functools import partial

from ..backends.ports import WorkingCopy
from ..engine.accumulator.hops import ORDERED_APART_MS
from ..engine.queues import Dequeuing, is_queue
from ..engine.records import Record
from ..engine.state import index_of, last_due_at
from ..engine.step import SLICE_RECORDS, DueEntry, Loads, Rules, Step
from ..engine.timekeeper import Timekeeper
from .transaction import Job, Room

MOST_RUNS = 1000


def limits(keeper: Timekeeper, rules: Rules, *, of_queues: bool) -> dict[bytes, int]:
    """The indexes that have something due, each with the last due that may be handled."""
    # All wait for fanin's own topic, so most indexes need no closer look.
    furthest = last_due_at(keeper.own_ms() + ORDERED_APART_MS)
    return {
        index: limit
        for index, due in keeper.dues.items()
        if due <= furthest
        and is_queue(index) == of_queues
        and due <= (limit := last_due_at(rules.limit_ms(index)))
    }


async def dequeue(
    copy: WorkingCopy, keeper: Timekeeper, rules: Rules, most_bytes: int, room: Room
) -> AsyncIterator[Job]:
    """Merge runs of about so many bytes, take what there is room for, and store the rest again."""
    if not (own := limits(keeper, rules, of_queues=True)):
        return
    runs = await copy.due(own, MOST_RUNS)
    all_due = len(runs) < MOST_RUNS
    # Redis does not have the runs that this very transaction has made.
    runs += [run for run in keeper.unstored_runs if run[0] <= own.get(index_of(run[1]), 0)]
    runs.sort(key=_merge_order)
    merge = Dequeuing(
        keeper, runs if all_due else runs[:MOST_RUNS], own, most_bytes, all_due=all_due
    )

    def take(records: list[Record], step: Step) -> Loads:
        yield from rules.take(step, records)
        merge.consume(step.taken)

    yield partial(merge.load, rules.settle_ties)
    while records := merge.next_slice(min(room(), SLICE_RECORDS)):
        yield partial(take, records)
    yield merge.put_back


def _merge_order(run: DueEntry) -> bytes:
    """What follows the index's name starts with the run's time."""
    return run[1].partition(b"\0")[2]
