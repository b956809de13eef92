"""Reading committed records at positions that the caller keeps."""

import asyncio
import logging
import random
import struct
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest
from aiokafka.record.default_records import DefaultRecordBatch

from ...engine.records import Record
from ...schemas.errors import Unavailable
from ...schemas.limits import MIB
from ..ports import Fetched, Partition
from .cluster import Address, Channel, Cluster, by_partition, by_topic
from .lenient import read_leniently

log = logging.getLogger(__name__)

EARLIEST, LATEST = -2, -1
FETCH_BYTES = MIB
LONG_POLL_MS = 2000
RETRY_S = 0.25

# A fetch of compressed records can unpack to any size; what is past this is fetched again.
_UNPACKED_BYTES = 2 * MIB
_RECORD_OVERHEAD_BYTES = 200
_READ_COMMITTED = 1
_INSPECTOR = -2  # Kafka's replica id for a client that may look past the high watermark
_LOG_APPEND_TIME = 1
_ABORT_MARKER = b"\0\0\0\0"
_BATCH_PREFIX = struct.Struct(">qi")


async def list_offsets(
    cluster: Cluster, partitions: Collection[Partition], time_ms: int, *, committed: bool = False
) -> dict[Partition, int]:
    """The first offsets at this time, `EARLIEST` or `LATEST`; -1 where nothing is that late."""
    answers = await cluster.ask_leaders(
        cluster.control,
        dict.fromkeys(partitions, (time_ms,)),
        lambda topics: OffsetRequest(-1, int(committed), topics),
    )
    for partition, answer in answers.items():
        cluster.check(partition, answer[0])
    return {partition: answer[2] for partition, answer in answers.items()}


async def appended_ends(
    cluster: Cluster, partitions: Collection[Partition]
) -> dict[Partition, int]:
    """What each leader has in its own log; -1 where it will not say."""
    rows = dict.fromkeys(partitions, (LATEST,))
    answers = await cluster.ask_leaders(
        cluster.control, rows, lambda t: OffsetRequest(_INSPECTOR, 0, t)
    )
    return {partition: -1 if code else offset for partition, (code, _, offset) in answers.items()}


async def read(cluster: Cluster, partition: Partition, offset: int) -> Fetched:
    rows = {partition: (offset, FETCH_BYTES)}
    answers = await cluster.ask_leaders(cluster.control, rows, lambda topics: _request(topics, 0))
    return await _fetched(cluster, partition, offset, answers[partition])


class KafkaReader:
    """Long polls, one at a time for each broker. A partition in trouble holds up no other."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._channel: Channel = cluster.channel()
        self._polls: dict[Address | None, asyncio.Task[list[Fetched]]] = {}
        self._polled: dict[Address | None, dict[Partition, int]] = {}
        self._troubled: set[Partition] = set()

    async def fetch(
        self, positions: Mapping[Partition, int], wait_s: float, wake: asyncio.Future[None] | None
    ) -> list[Fetched]:
        self._start_polls(positions)
        if wait_s and not any(poll.done() for poll in self._polls.values()):
            waits: list[asyncio.Future[Any]] = [*self._polls.values(), *([wake] if wake else [])]
            await asyncio.wait(waits, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        done = [leader for leader, poll in self._polls.items() if poll.done()]
        fetched = {
            item.partition: item
            for leader in done
            for item in self._polls.pop(leader).result()
            if positions.get(item.partition) == item.start
        }
        return list(fetched.values())

    def close(self) -> None:
        for poll in self._polls.values():
            poll.cancel()
        self._channel.close()

    def _start_polls(self, positions: Mapping[Partition, int]) -> None:
        grouped: dict[Address | None, dict[Partition, int]] = defaultdict(dict)
        # A broker fills its answer in the order asked, so no partition may always be last.
        for partition in random.sample(list(positions), len(positions)):
            leader = None if partition in self._troubled else self._cluster.known_leader(partition)
            grouped[leader][partition] = positions[partition]
        for leader, own in grouped.items():
            poll = self._polls.get(leader)
            if poll is not None and leader and not poll.done() and own != self._polled[leader]:
                # The poll under way would keep the new partitions waiting behind it.
                poll.cancel()
                self._channel.drop(leader)
                poll = None
            if poll is None:
                work = self._poll(leader, own) if leader else self._find_leaders(own)
                self._polls[leader], self._polled[leader] = asyncio.create_task(work), own

    async def _find_leaders(self, partitions: Collection[Partition]) -> list[Fetched]:
        topics = {partition.topic for partition in partitions}
        await asyncio.sleep(RETRY_S if self._troubled else 0)
        with suppress(Unavailable):
            await self._cluster.refresh(topics)
        self._troubled = {p for p in partitions if self._cluster.known_leader(p) is None}
        return []

    async def _poll(self, leader: Address, positions: dict[Partition, int]) -> list[Fetched]:
        rows = {partition: (offset, FETCH_BYTES) for partition, offset in positions.items()}
        try:
            response = await self._channel.send(leader, _request(by_topic(rows), LONG_POLL_MS))
        except Unavailable as error:
            log.warning("cannot read: %s", error)
            self._troubled.update(positions)
            return []
        fetched = []
        for partition, answer in by_partition(response.topics):
            try:
                fetched.append(
                    await _fetched(self._cluster, partition, positions[partition], answer)
                )
            except Unavailable as error:
                log.warning("cannot read: %s", error)
                self._troubled.add(partition)
        return fetched


def _request(topics: Any, wait_ms: int) -> Any:
    return FetchRequest(wait_ms, 1, FETCH_BYTES, _READ_COMMITTED, topics)


async def _fetched(cluster: Cluster, partition: Partition, start: int, answer: Any) -> Fetched:
    code, high_watermark, stable, _, aborted, *_, data = answer
    if code == errors.OffsetOutOfRangeError.errno:
        first = (await list_offsets(cluster, [partition], EARLIEST))[partition]
        last = (await list_offsets(cluster, [partition], LATEST))[partition]
        if not first <= start <= last:
            return Fetched(partition, start, first, [], last, last, lost=True)
    cluster.check(partition, code)
    records, end = _unpack(partition, start, data or b"", aborted or [])
    return Fetched(partition, start, end, records, high_watermark, stable)


def _unpack(
    partition: Partition, start: int, data: bytes, aborted: list[tuple[int, int]]
) -> tuple[list[Record], int]:
    topic, origin = partition.topic, str(partition)
    aborts = sorted(aborted, key=lambda abort: abort[1], reverse=True)
    aborting: set[int] = set()
    records: list[Record] = []
    end, size = start, 0
    for raw in _batches(data):
        batch = DefaultRecordBatch(raw)
        if not batch.validate_crc():
            raise Unavailable(f"Kafka sent a damaged batch for {origin} at offset {end}")
        while aborts and aborts[-1][1] < batch.next_offset:
            aborting.add(aborts.pop()[0])
        if batch.is_control_batch:
            # Compaction leaves a marker's batch in place but empty.
            if any(marker.key == _ABORT_MARKER for marker in batch):
                aborting.discard(batch.producer_id)
        elif not (batch.is_transactional and batch.producer_id in aborting):
            exact = batch.timestamp_type == _LOG_APPEND_TIME
            at = batch.max_timestamp
            try:
                fresh = [
                    Record(topic, origin, r.offset, at, r.key, r.value, r.headers, exact)
                    for r in batch
                ]
            except UnicodeDecodeError:
                fresh = [
                    Record(topic, origin, o, at, *row, exact) for o, row in read_leniently(raw)
                ]
            records += fresh if batch.base_offset >= end else [r for r in fresh if r.offset >= end]
            if batch.compression_type:
                size += sum(len(record.value or b"") + _RECORD_OVERHEAD_BYTES for record in fresh)
        end = max(end, batch.next_offset)
        if size > _UNPACKED_BYTES:
            break
    return records, end


def _batches(data: bytes) -> Iterator[bytes]:
    """The whole batches: a broker may cut the last one off."""
    start = 0
    while start + _BATCH_PREFIX.size <= len(data):
        end = start + _BATCH_PREFIX.size + _BATCH_PREFIX.unpack_from(data, start)[1]
        if end > len(data):
            return
        yield data[start:end]
        start = end
