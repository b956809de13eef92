"""Counting and finding the events that wait for their turn, while workers go on taking them."""

import asyncio
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from msgspec import Raw

from ...backends.ports import StateView
from ...backends.views import Views, load_all
from ...engine.joins.packed import unpack
from ...engine.joins.stored import decode_slot, held_index, slot_key
from ...engine.queues import count_in, decode_run, queue_index, size_in, subject_in
from ...engine.state import DUE_BYTES, due_at, time_of, ttl_key
from ...schemas.queues import QueueCount, QueuedEvent
from ...schemas.times import format_time

# For one answer, over all shards and nodes. Full runs of small events hold about 150 each.
MOST_RUNS_COUNTED = 5000
MOST_EVENTS_LISTED = 100
# A worker that takes part of a run stores the rest under a new key, which takes another pass to find.
MOST_PASSES = 3
_PAGE_ENTRIES = 1000
# What a search is charged for each key, or a queue of tiny runs would cost more than its bytes say.
_KEY_BYTES = 256


class Oldest(NamedTuple):
    at_ms: int
    shard: int
    is_held: bool


class Found(NamedTuple):
    counted: QueueCount
    oldest: Oldest | None
    events: list[QueuedEvent]


async def count_queued(views: Views, node_ids: Collection[str]) -> dict[str, QueueCount]:
    """From the indexes alone: a run's key has its count."""
    sizes = await asyncio.gather(*(view.sizes() for view in views))
    counts: Counter[str] = Counter()
    queues = []
    for view, own in zip(views, sizes, strict=True):
        for node_id in node_ids:
            counts[node_id] += own.get(held_index(node_id), 0)
            if runs := own.get(queue_index(node_id), 0):
                queues.append((runs, node_id, view))
    # The short ones first, so that what they leave goes to the long ones.
    queues.sort(key=lambda queue: queue[0])
    left, cut_short = MOST_RUNS_COUNTED, set()
    for number, (runs, node_id, view) in enumerate(queues):
        share = max(left // (len(queues) - number), 1)
        page = await view.page(queue_index(node_id), None, share)
        counts[node_id] += sum(count_in(key) for _, key in page)
        left -= len(page)
        if len(page) == share < runs:
            counts[node_id] += runs - share
            cut_short.add(node_id)
    return {name: QueueCount(counts[name], name not in cut_short) for name in node_ids}


async def oldest_in(view: StateView, shard: int, node_id: str) -> Oldest | None:
    firsts = [
        Oldest(time_of(due), shard, is_held)
        for index, is_held in ((queue_index(node_id), False), (held_index(node_id), True))
        for due, _ in await view.page(index, None, 1)
    ]
    return min(firsts, default=None)


class Search:
    """For one execution's events at its home. Runs are in order of time, so any may have some."""

    def __init__(self, view: StateView, node_id: str, execution: bytes, most_bytes: int) -> None:
        self._view = view
        self._node_id = node_id
        self._execution = execution
        self._left = most_bytes
        # As they are stored, each with whether it is held.
        self._messages: dict[bytes, bool] = {}
        self._searched: set[bytes] = set()

    async def run(self, shard: int) -> Found:
        # In the order in which an event moves, so that none slips through between the two.
        has_all_queued = await self._find_queued()
        has_all_held = await self._find_held()
        found = [(unpack(message), is_held) for message, is_held in self._messages.items()]
        found.sort(key=lambda pair: pair[0].record.at)
        events = [
            QueuedEvent(
                a.type or "branch",
                a.name,
                a.index,
                # An offer's status is found only when a join on an old version takes it.
                a.status if a.type == "branch" and not a.is_offer else None,
                format_time(a.record.at),
                a.record.source,
                Raw(a.payload or b"null"),
                is_held,
            )
            for a, is_held in found[:MOST_EVENTS_LISTED]
        ]
        oldest = Oldest(found[0][0].record.at, shard, found[0][1]) if found else None
        return Found(QueueCount(len(found), has_all_queued and has_all_held), oldest, events)

    async def _find_queued(self) -> bool:
        for _ in range(MOST_PASSES):
            after, is_whole = None, True
            while page := await self._view.page(queue_index(self._node_id), after, _PAGE_ENTRIES):
                keys = [key for _, key in page if key not in self._searched]
                affordable = [key for key in keys if self._spend(size_in(key) + _KEY_BYTES)]
                is_whole &= await self._search_runs(affordable)
                if len(affordable) < len(keys):
                    return False
                if len(page) < _PAGE_ENTRIES:
                    break
                after = page[-1]
            if is_whole:
                return True
        return False

    async def _search_runs(self, keys: list[bytes]) -> bool:
        """False if one has gone."""
        runs = (await load_all(self._view, keys)).values()
        self._searched.update(keys)
        for run in runs:
            if run and self._execution in run:
                for sort_key, message in decode_run(run):
                    if subject_in(sort_key) == self._execution:
                        self._messages[message] = False
        return all(runs)

    async def _find_held(self) -> bool:
        key = slot_key(self._node_id, self._execution)
        slot = (await load_all(self._view, [key]))[key]
        if slot is None or (held := decode_slot(slot)[1]) is None:
            return True
        digest, wanted, after = ttl_key(key)[1:], held.length, (due_at(held.since), b"")
        while page := await self._view.page(held_index(self._node_id), after, _PAGE_ENTRIES):
            # One at a time, as a held event's key does not tell its size.
            for own in (own for _, own in page if own.endswith(digest)):
                if value := (await load_all(self._view, [own]))[own]:
                    self._messages[value[DUE_BYTES:]] = True
                if not (wanted := wanted - 1):
                    return True
                if not self._spend(len(value or b"")):
                    return False
            if not self._spend(len(page) * _KEY_BYTES):
                return False
            after = page[-1]
        return True

    def _spend(self, size: int) -> bool:
        """Whether anything was left. So the last may overrun, and the first is never refused."""
        had_any = self._left > 0
        self._left -= size
        return had_any
