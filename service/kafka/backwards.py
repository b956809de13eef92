"""Reading topics from their newest records to their oldest.

Kafka reads only forwards, so each partition is read in windows, each just before the last. The
partition that may have the newest record that is wanted always goes next.
"""

import asyncio
import heapq
from collections import deque
from collections.abc import Callable, Collection
from math import inf

from ...backends.kafka.broker import KafkaBroker
from ...backends.ports import FETCH_BYTES, Partition
from ...engine.records import Record
from ...engine.watermarks import SKEW_MS
from ..cursors import beyond_the_end, read_cursor, write_cursor
from ..interface import RECORD_OVERHEAD_BYTES, SEARCH_S, Published, Search
from .searching import published, read_some, refuse_hidden
from .streams import StreamOffsets, offsets_by_topic

_FIRST_WINDOW = 16
_FIRST_FETCH_BYTES = 32 * 1024
# Of all partitions' windows together.
_ROOM_BYTES = 32 * FETCH_BYTES


class _Tail:
    """A partition, from its last offset that has not been handed over, back to `first`."""

    def __init__(self, partition: Partition, first: int, end: int, room_bytes: int) -> None:
        self.partition = partition
        self._first = first
        self._room_bytes = room_bytes
        # All from this offset on has been looked at, and nothing before it is later than that time.
        self._read_from, self._read_to_ms = end, inf
        self._window, self._fetch_bytes = _FIRST_WINDOW, _FIRST_FETCH_BYTES
        # What is wanted of that, oldest first, each with its time.
        self.found: deque[tuple[int, Record]] = deque()

    @property
    def is_done(self) -> bool:
        return not self.found and self._read_from <= self._first

    @property
    def newest_ms(self) -> float:
        return self.found[-1][0] if self.found else self._read_to_ms

    @property
    def end(self) -> int:
        """Where a later search is to go on."""
        if self.found:
            return self.found[-1][1].offset + 1
        return 0 if self.is_done else self._read_from

    async def read_window(self, broker: KafkaBroker, search: Search) -> None:
        end, found = self._read_from, self.found
        self._read_from = start = max(self._first, end - self._window)
        read_bytes, kept_bytes, oldest = 1, 0, None
        while start < end:
            fetched = await read_some(broker, self.partition, start, end, self._fetch_bytes)
            start = fetched.end
            oldest = oldest or next(iter(fetched.records), None)
            for record in fetched.records:
                read_bytes += (size := _size(record))
                if (at := search.time_of(record)) is not None:
                    found.append((at, record))
                    kept_bytes += size
            while found and kept_bytes - _size(found[0][1]) > 2 * self._room_bytes:
                # These are larger than those before. The next window finds the oldest again.
                _, oldest = found.popleft()
                kept_bytes -= _size(oldest)
                self._read_from = oldest.offset + 1
        self._read_to_ms = oldest.at + SKEW_MS if oldest else self._read_to_ms
        # Control records and aborted ones take offsets too, so a window's size is learnt by trying.
        growth = min(self._room_bytes / read_bytes, 8)
        self._window = max(int(self._window * growth), 1)
        self._fetch_bytes = max(int(read_bytes * growth), _FIRST_FETCH_BYTES)


def _size(record: Record) -> int:
    return len(record.value or b"") + RECORD_OVERHEAD_BYTES


async def search(
    broker: KafkaBroker, search: Search, before: str | None, take: Callable[[Published], bool]
) -> str | None:
    loop = asyncio.get_running_loop()
    stop_at = loop.time() + SEARCH_S
    tails = await _tails(broker, search, before)
    # However slow that is, so that every call gets somewhere.
    await asyncio.gather(*(tail.read_window(broker, search) for tail in tails if not tail.is_done))
    heap = [(-tail.newest_ms, number) for number, tail in enumerate(tails) if not tail.is_done]
    heapq.heapify(heap)
    while heap:
        tail = tails[number := heap[0][1]]
        if tail.found:
            if not take(published(tail.found[-1][1])):
                break
            tail.found.pop()
        elif loop.time() < stop_at:
            await tail.read_window(broker, search)
        else:
            break
        if tail.is_done:
            heapq.heappop(heap)
        else:
            heapq.heapreplace(heap, (-tail.newest_ms, number))
    return _as_cursor({tail.partition: tail.end for tail in tails}) if heap else None


async def end_of(broker: KafkaBroker, topics: Collection[str]) -> str:
    return _as_cursor(await broker.stable_offsets(await _partitions(broker, topics)))


def offsets_in(cursor: str, field: str) -> dict[Partition, int]:
    """A partition that is left out had nothing."""
    given = read_cursor(cursor, StreamOffsets, field).offsets
    return {Partition(t, n): offset for t, own in given.items() for n, offset in enumerate(own)}


def _as_cursor(offsets: dict[Partition, int]) -> str:
    by_topic = offsets_by_topic(offsets)
    return write_cursor(StreamOffsets(0, {t: own for t, own in by_topic.items() if any(own)}))


async def _partitions(broker: KafkaBroker, topics: Collection[str]) -> list[Partition]:
    counts = await broker.partitions(topics)
    refuse_hidden(set(topics) - counts.keys())
    return [Partition(topic, n) for topic in sorted(counts) for n in range(counts[topic])]


async def _tails(broker: KafkaBroker, search: Search, before: str | None) -> list[_Tail]:
    reached = None if before is None else offsets_in(before, "cursor")
    counted = {} if search.after is None else offsets_in(search.after, "after")
    partitions = await _partitions(broker, search.topics)
    if search.since_ms > 0:
        firsts = await broker.offsets_at(partitions, search.since_ms)
    else:
        firsts = await broker.first_offsets(partitions)
    ends = await broker.stable_offsets(partitions)
    if any(offset > ends.get(partition, 0) for partition, offset in counted.items()):
        raise beyond_the_end("after")
    firsts = {own: max(first, counted.get(own, 0)) for own, first in firsts.items()}
    if reached is not None:
        ends = {partition: min(end, reached.get(partition, 0)) for partition, end in ends.items()}
    unread = sum(firsts[partition] < end for partition, end in ends.items())
    room_bytes = min(_ROOM_BYTES // max(unread, 1), FETCH_BYTES)
    return [_Tail(own, firsts[own], ends[own], room_bytes) for own in partitions]
