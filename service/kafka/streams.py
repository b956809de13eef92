"""Following several topics from a cursor that holds the next offset in each partition."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from contextlib import closing
from typing import Annotated

from msgspec import Meta, Struct

from ...backends.kafka.broker import KafkaBroker
from ...backends.ports import Partition
from ...engine.records import Record
from ..cursors import read_cursor, write_cursor
from ..interface import Published

LOOK_AGAIN_S = 1.0
_RESULT_START = b'{"mergeNodeId":'

_Natural = Annotated[int, Meta(ge=0, lt=2**62)]


class StreamOffsets(Struct, array_like=True):
    """The next offset in each partition. One that is not listed is read from `since_ms`."""

    since_ms: _Natural
    offsets: dict[str, list[_Natural]]


def offsets_by_topic(offsets: dict[Partition, int]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for partition, offset in sorted(offsets.items()):
        topics.setdefault(partition.topic, []).append(offset)
    return topics


def published(record: Record, cursor: str = "") -> Published:
    return Published(record.topic, record.key, record.value, record.headers, record.at, cursor)


async def cursor_at(broker: KafkaBroker, topics: Collection[str], *, from_start: bool) -> str:
    if from_start:
        return write_cursor(StreamOffsets(0, {}))
    offsets = await broker.stable_offsets(await broker.all_partitions(topics))
    return write_cursor(StreamOffsets(broker.now_ms() - 1000, offsets_by_topic(offsets)))


async def follow(
    broker: KafkaBroker, topics: Callable[[], Awaitable[Collection[str]]], cursor: str
) -> AsyncGenerator[list[Published], None]:
    """`topics` is asked again now and then, as nodes may name new ones."""
    reached, loop = read_cursor(cursor, StreamOffsets), asyncio.get_running_loop()
    rejections = broker.topics.discarded, broker.topics.dead_letters
    partitions: list[Partition] = []
    look_again_at = 0.0
    with closing(broker.reader()) as reader:
        while True:
            if loop.time() >= look_again_at:
                partitions = await broker.all_partitions(await topics())
                await _widen(broker, reached, partitions)
                look_again_at = loop.time() + LOOK_AGAIN_S
                yield []
            positions = {p: reached.offsets[p.topic][p.number] for p in partitions}
            for fetched in await reader.fetch(positions, LOOK_AGAIN_S, None):
                topic, number = fetched.partition
                batch = []
                for record in fetched.records:
                    # A node's result topic may hold other services' records too.
                    if topic in rejections or (record.value or b"").startswith(_RESULT_START):
                        reached.offsets[topic][number] = record.offset + 1
                        batch.append(published(record, write_cursor(reached)))
                reached.offsets[topic][number] = fetched.resume_at
                if batch:
                    yield batch


async def _widen(broker: KafkaBroker, reached: StreamOffsets, partitions: list[Partition]) -> None:
    if fresh := [p for p in partitions if p.number >= len(reached.offsets.get(p.topic, ()))]:
        for topic, offsets in offsets_by_topic(
            await broker.offsets_at(fresh, reached.since_ms)
        ).items():
            reached.offsets.setdefault(topic, []).extend(offsets)
