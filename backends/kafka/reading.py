"""Reading committed records at positions that the caller keeps."""

import asyncio
import logging
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from aiokafka import errors

from ...engine.sources import Answer
from ...engine.step import SLICE_RECORDS
from ...schemas.errors import Unavailable
from ..ports import CATCH_UP_BYTES, FETCH_BYTES, NO_ALLOWANCES, Fetched, Partition
from .cluster import UNKNOWN_TOPIC_ID, Channel, Cluster, Denied, error_name
from .fetching import FetchedBytes, FetchRequest
from .metadata import Address, Metadata, MetadataRequest
from .offsets import EARLIEST, list_offsets, log_ends
from .unpacking import Committed

log = logging.getLogger(__name__)

LONG_POLL_MS = 2000
# While a partition is paused. To cut a poll short when it resumes would cost a new connection.
BRIEF_POLL_MS = 50
RETRY_S = 0.25

_RECORDS_A_READ = 10_000


class _Answer(NamedTuple):
    partition: Partition
    topic_id: bytes
    start: int
    slices: Iterator[Fetched]


class _Poll(NamedTuple):
    task: asyncio.Task[list[_Answer]]
    positions: dict[Partition, int]
    is_large: bool
    is_brief: bool


async def read(
    cluster: Cluster,
    partition: Partition,
    offset: int,
    topic_id: bytes,
    most_bytes: int = FETCH_BYTES,
) -> Fetched:
    (leader,) = await cluster.by_leader({partition: offset})
    answer = None
    try:
        while answer is None:
            request = FetchRequest({partition: offset}, {partition.topic: topic_id}, 0, most_bytes)
            answer = (await _fetch(cluster, cluster.control, leader, request)).get(partition)
            if answer is None and not request.throttle_time_ms:
                raise Unavailable(f"Kafka left {partition} out of its answer")
    except Unavailable:
        cluster.directory.forget(partition.topic)
        raise
    if answer.code == errors.TopicAuthorizationFailedError.errno:
        raise Denied(f"Kafka answered {error_name(answer.code)} for {partition}")
    return next(await _slices(cluster, partition, topic_id, offset, answer, _RECORDS_A_READ))


class KafkaReader:
    """Long polls, one at a time for each broker. A partition in trouble holds up no other."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._channel: Channel = cluster.channel()
        self.topic_ids: Mapping[str, bytes] = {}
        # By broker. Under None, a search for the leaders of the partitions that have none.
        self._polls: dict[Address | None, _Poll] = {}
        self._troubled: set[Partition] = set()

    @property
    def has_large_fetch(self) -> bool:
        return any(poll.is_large for poll in self._polls.values())

    async def fetch(
        self,
        positions: Mapping[Partition, int],
        wait_s: float,
        wake: asyncio.Future[None] | None,
        behind: Collection[Partition] = (),
        allowances: Mapping[Partition, int] = NO_ALLOWANCES,
    ) -> Iterator[Fetched]:
        positions = {p: offset for p, offset in positions.items() if allowances.get(p) != 0}
        ahead = {self._leader(partition) for partition in behind if partition in positions} - {None}
        self._start_polls(positions, ahead, allowances)
        if ahead:
            await asyncio.wait([self._polls[leader].task for leader in ahead], timeout=wait_s)
        elif wait_s and not any(poll.task.done() for poll in self._polls.values()):
            waits: list[asyncio.Future[Any]] = [poll.task for poll in self._polls.values()]
            waits += [wake] if wake else []
            await asyncio.wait(waits, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        done = [leader for leader, poll in self._polls.items() if poll.task.done()]
        slices = {
            answer.partition: answer.slices
            for leader in done
            for answer in self._polls.pop(leader).task.result()
            if positions.get(answer.partition) == answer.start
            and self.topic_ids.get(answer.partition.topic, b"") == answer.topic_id
        }
        return chain.from_iterable(slices.values())

    def close(self) -> None:
        for poll in self._polls.values():
            poll.task.cancel()

    def _leader(self, partition: Partition) -> Address | None:
        return None if partition in self._troubled else self._cluster.directory.leader(partition)

    def _start_polls(
        self,
        positions: Mapping[Partition, int],
        ahead: set[Address | None],
        allowances: Mapping[Partition, int],
    ) -> None:
        """The brokers that are `ahead` of this reader share a large fetch."""
        grouped: dict[Address | None, dict[Partition, int]] = defaultdict(dict)
        # A broker fills its answer in the order asked, so no partition may always be last.
        for partition in random.sample(list(positions), len(positions)):
            grouped[self._leader(partition)][partition] = positions[partition]
        for leader, own in grouped.items():
            poll = self._polls.get(leader)
            is_long = poll is not None and not poll.is_brief and not poll.task.done()
            if poll and leader and is_long and not own.items() <= poll.positions.items():
                # The poll under way would keep the new partitions waiting behind it.
                poll.task.cancel()
                poll = None
            if poll is None:
                share = max(CATCH_UP_BYTES // len(ahead) if leader in ahead else 0, FETCH_BYTES)
                is_brief = 0 in allowances.values()
                wait_ms = BRIEF_POLL_MS if is_brief else LONG_POLL_MS
                request = FetchRequest(own, self.topic_ids, wait_ms, share, allowances)
                work = self._poll(leader, request) if leader else self._find_leaders(own)
                self._polls[leader] = _Poll(
                    asyncio.create_task(work), own, leader in ahead, is_brief
                )

    async def _find_leaders(self, partitions: Collection[Partition]) -> list[_Answer]:
        topics = {partition.topic for partition in partitions}
        await asyncio.sleep(RETRY_S if self._troubled else 0)
        with suppress(Unavailable):
            await self._cluster.directory.refresh(topics)
        self._troubled = {p for p in partitions if self._cluster.directory.leader(p) is None}
        return []

    async def _poll(self, leader: Address, request: FetchRequest) -> list[_Answer]:
        positions, topic_ids = request.positions, request.topic_ids
        try:
            response = await _fetch(self._cluster, self._channel, leader, request)
        except Unavailable as error:
            log.warning("cannot read: %s", error)
            self._troubled.update(positions)
            return []
        answers = []
        for partition, answer in response.items():
            start, topic_id = positions[partition], topic_ids.get(partition.topic, b"")
            try:
                slices = await _slices(
                    self._cluster, partition, topic_id, start, answer, SLICE_RECORDS
                )
                answers.append(_Answer(partition, topic_id, start, slices))
            except Unavailable as error:
                log.warning("cannot read: %s", error)
                self._troubled.add(partition)
        return answers


async def _fetch(
    cluster: Cluster, channel: Channel, leader: Address, request: FetchRequest
) -> dict[Partition, FetchedBytes]:
    topic_ids, throttles = request.topic_ids, cluster.pool(leader).throttles
    request.most_bytes = throttles.fetch_bytes(request.most_bytes)
    answers: dict[Partition, FetchedBytes] = await channel.send(leader, request)
    if request.throttle_time_ms and not answers:
        throttles.note_refused_fetch(request.most_bytes)
    read = {p.topic for p, answer in answers.items() if answer.batches and topic_ids.get(p.topic)}
    if request.names_ids or not read:
        return answers
    # It had to ask by name. If the topic still has its id now, these records are that topic's.
    now: Metadata = await channel.send(leader, MetadataRequest(read))
    others = {topic for topic in read if now.topics[topic].topic_id != topic_ids[topic]}
    return answers | {p: FetchedBytes(UNKNOWN_TOPIC_ID) for p in answers if p.topic in others}


async def _slices(
    cluster: Cluster,
    partition: Partition,
    topic_id: bytes,
    start: int,
    answer: FetchedBytes,
    most: int,
) -> Iterator[Fetched]:
    if answer.code == errors.OffsetOutOfRangeError.errno:
        # A position moves on this, so neither a replaced leader nor a remade topic may have said it.
        seen = (await cluster.directory.survey([partition.topic]))[partition.topic]
        if seen.answer is Answer.PRESENT and topic_id in (b"", seen.topic_id):
            first = (await list_offsets(cluster, [partition], EARLIEST))[partition]
            end = (await log_ends(cluster, [partition]))[partition]
            if not first <= start <= end:
                nearest = first if start < first else end
                return iter([Fetched(partition, start, nearest, [], end, nearest, lost=True)])
    cluster.check(partition, answer.code)
    slices = Committed(partition, start, answer.batches, answer.aborted).slices(most)
    return (
        Fetched(partition, *part, answer.high_watermark, answer.stable_offset) for part in slices
    )
