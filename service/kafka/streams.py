"""Following several topics from a cursor that holds the next offset in each partition."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from typing import Annotated

from msgspec import Meta, Struct

from ...backends.kafka.broker import KafkaBroker
from ...backends.ports import Partition
from ...engine.records import Record
from ...schemas.results import is_result, is_warning
from ..cursors import read_cursor, write_cursor
from ..interface import Published, Stream
from .shared_reader import SharedReader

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


def _streamed(record: Record, cursor: str) -> Published:
    return Published(record.topic, record.key, record.value, record.headers, record.at, cursor)


async def cursor_at(broker: KafkaBroker, topics: Collection[str], *, from_start: bool) -> str:
    if from_start:
        return write_cursor(StreamOffsets(0, {}))
    offsets = await broker.stable_offsets(await broker.all_partitions(topics))
    return write_cursor(StreamOffsets(broker.now_ms() - 1000, offsets_by_topic(offsets)))


async def follow(
    broker: KafkaBroker, reader: SharedReader, stream: Stream, cursor: str
) -> AsyncGenerator[list[Published], None]:
    reached = read_cursor(cursor, StreamOffsets)
    rejections = broker.topics.discarded, broker.topics.dead_letters

    def is_shown(value: bytes) -> bool:
        return is_result(value) or (stream == "all" and is_warning(value))

    async def starts(partitions: list[Partition]) -> dict[Partition, int]:
        await _widen(broker, reached, partitions)
        return {p: reached.offsets[p.topic][p.number] for p in partitions}

    async with aclosing(reader.follow(starts)) as pieces:
        async for piece in pieces:
            if piece is None:
                yield []
                continue
            topic, number = piece.partition
            batch = []
            for record in piece.records:
                if topic in rejections or is_shown(record.value or b""):
                    reached.offsets[topic][number] = record.offset + 1
                    batch.append(_streamed(record, write_cursor(reached)))
            reached.offsets[topic][number] = piece.resume_at
            if batch:
                yield batch


async def _widen(broker: KafkaBroker, reached: StreamOffsets, partitions: list[Partition]) -> None:
    if fresh := [p for p in partitions if p.number >= len(reached.offsets.get(p.topic, ()))]:
        for topic, offsets in offsets_by_topic(
            await broker.offsets_at(fresh, reached.since_ms)
        ).items():
            reached.offsets.setdefault(topic, []).extend(offsets)
