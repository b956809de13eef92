"""Finding one execution's records among those that were published."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Collection

from ...backends.kafka.broker import KafkaBroker
from ...backends.kafka.cluster import Denied
from ...backends.ports import FETCH_BYTES, Fetched, Partition
from ...engine.records import Record, header, home
from ...schemas.errors import Unavailable
from ..interface import Published

OPEN_TRANSACTION_WAIT_S = 15
# A result's record is stamped when its transaction is written, a little after its marker was made.
PUBLISH_LAG_MS = 15_000
# How far back the two partitions that hold an execution's rejections are searched.
REJECTIONS_SEARCHED = 20_000


def published(record: Record) -> Published:
    place = f"{record.origin.rpartition(':')[2]}:{record.offset}"
    return Published(record.topic, record.key, record.value, record.headers, record.at, "", place)


def refuse_hidden(topics: Collection[str]) -> None:
    if topics:
        raise Denied(f"this Kafka user may not read {', '.join(sorted(topics))}")


async def read_some(
    broker: KafkaBroker, partition: Partition, start: int, end: int, most_bytes: int = FETCH_BYTES
) -> Fetched:
    """The next records before `end`, once any transaction that is open there has ended."""
    loop = asyncio.get_running_loop()
    give_up_at = loop.time() + OPEN_TRANSACTION_WAIT_S
    while (fetched := await broker.read(partition, start, b"", most_bytes)).end == start:
        if loop.time() > give_up_at:
            raise Unavailable(f"an open transaction keeps {partition} from being read")
        await asyncio.sleep(0.02)
    if start < fetched.end <= end:
        return fetched
    # A log that has become shorter has no more to give either.
    return fetched._replace(end=end, records=[own for own in fetched.records if own.offset < end])


async def between(
    broker: KafkaBroker, partition: Partition, start: int, end: int
) -> AsyncGenerator[Record, None]:
    while start < end:
        fetched = await read_some(broker, partition, start, end)
        for record in fetched.records:
            yield record
        start = fetched.end


async def find_result(
    broker: KafkaBroker, topic: str, key: bytes, is_wanted: Callable[[bytes], bool], since_ms: int
) -> Published | None:
    count = (await broker.partitions([topic])).get(topic, 0)
    # Its home first; then where that was, in case the topic has had partitions added since.
    for number in dict.fromkeys(home(key, earlier) for earlier in range(count, 0, -1)):
        partition, found = Partition(topic, number), None
        for first, end in await _spans_around(broker, partition, since_ms):
            async for record in between(broker, partition, first, end):
                if record.key == key and is_wanted(record.value or b""):
                    found = record
            if found:
                return published(found)
    return None


async def _spans_around(
    broker: KafkaBroker, partition: Partition, time_ms: int
) -> list[tuple[int, int]]:
    """What can be read at once, and then what an open transaction would make a reader wait for."""
    # A second earlier, for a topic that keeps the broker's time and not the worker's.
    first = (await broker.offsets_at([partition], time_ms - 1000))[partition]
    last_ms = time_ms + PUBLISH_LAG_MS
    end = (await broker.offsets_at([partition], last_ms, or_else_stable=False))[partition]
    stable = (await broker.stable_offsets([partition]))[partition]
    return [(first, min(end, stable)), (max(first, stable), end)]


async def find_rejections(broker: KafkaBroker, execution: bytes, most: int) -> list[Published]:
    counts = await broker.partitions([broker.topics.discarded, broker.topics.dead_letters])
    own = [Partition(topic, home(execution, count)) for topic, count in counts.items() if count]
    firsts, ends = await broker.first_offsets(own), await broker.stable_offsets(own)
    found: list[Published] = []
    for partition, end in ends.items():
        latest: deque[Record] = deque(maxlen=most)
        first = max(firsts[partition], end - REJECTIONS_SEARCHED)
        async for record in between(broker, partition, first, end):
            if header(record.headers, "fanin.executionId") == execution:
                latest.appendleft(record)
        found += map(published, latest)
    return found
