"""Looking back through a partition for records that were published."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

from ...engine.records import Record
from ...schemas.errors import Unavailable
from ...schemas.limits import MIB
from ..ports import Partition
from .broker import KafkaBroker

OPEN_TRANSACTION_WAIT_S = 15
_ROOM_BYTES = 2 * MIB


async def between(
    broker: KafkaBroker, partition: Partition, start: int, end: int
) -> AsyncIterator[Record]:
    loop = asyncio.get_running_loop()
    give_up_at = loop.time() + OPEN_TRANSACTION_WAIT_S
    while start < end:
        fetched = await broker.read(partition, start)
        for record in fetched.records:
            if record.offset < end:
                yield record
        if fetched.end == start:
            if loop.time() > give_up_at:
                raise Unavailable(f"an open transaction keeps {partition} from being read")
            await asyncio.sleep(0.02)
        start = fetched.end


async def newest(
    broker: KafkaBroker, spans: dict[Partition, range], count: int
) -> list[tuple[Partition, Record]]:
    """Up to `count` of the last records at these offsets, newest first; fewer if they are large."""
    tails = {p: await _tail(broker, p, span, count) for p, span in spans.items()}
    found: list[tuple[Partition, Record]] = []
    size = 0
    while len(found) < count and size < _ROOM_BYTES and any(tails.values()):
        partition = max((p for p in tails if tails[p]), key=lambda p: tails[p][-1].at)
        found.append((partition, tails[partition].pop()))
        size += _size(found[-1][1])
    return found


async def _tail(
    broker: KafkaBroker, partition: Partition, span: range, count: int
) -> deque[Record]:
    # Markers and aborted records take offsets too, so the first guess may hold too few.
    window = 2 * count
    while True:
        start = max(span.start, span.stop - window)
        kept: deque[Record] = deque()
        size, full = 0, False
        async for record in between(broker, partition, start, span.stop):
            kept.append(record)
            size += _size(record)
            while len(kept) > count or size - _size(kept[0]) >= _ROOM_BYTES:
                size, full = size - _size(kept.popleft()), True
        if full or len(kept) == count or start == span.start:
            return kept
        window *= 4


def _size(record: Record) -> int:
    return len(record.value or b"")
