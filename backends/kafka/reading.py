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
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.offset import OffsetRequest

from ...engine.step import SLICE_RECORDS
from ...schemas.errors import Unavailable
from ..ports import CATCH_UP_BYTES, FETCH_BYTES, Fetched, Partition
from .answers import FetchedBytes, fetched_bytes, listed_offset
from .cluster import Address, Channel, Cluster, by_partition, by_topic
from .unpacking import Committed

log = logging.getLogger(__name__)

EARLIEST, LATEST = -2, -1
LONG_POLL_MS = 2000
RETRY_S = 0.25

_RECORDS_A_READ = 10_000
_READ_COMMITTED = 1
_INSPECTOR = -2  # Kafka's replica id for a client that may look past the high watermark


class _Answer(NamedTuple):
    partition: Partition
    start: int
    slices: Iterator[Fetched]


async def list_offsets(
    cluster: Cluster, partitions: Collection[Partition], time_ms: int, *, committed: bool = False
) -> dict[Partition, int]:
    """The first offsets at this time, `EARLIEST` or `LATEST`; -1 where nothing is that late."""
    answers = await cluster.ask_leaders(
        cluster.control,
        dict.fromkeys(partitions, (time_ms,)),
        lambda topics: OffsetRequest(-1, int(committed), topics),
        listed_offset,
    )
    for partition, answer in answers.items():
        cluster.check(partition, answer.code)
    return {partition: answer.offset for partition, answer in answers.items()}


async def appended_ends(
    cluster: Cluster, partitions: Collection[Partition]
) -> dict[Partition, int]:
    """What each leader has in its own log; -1 where it will not say."""
    rows = dict.fromkeys(partitions, (LATEST,))
    answers = await cluster.ask_leaders(
        cluster.control, rows, lambda t: OffsetRequest(_INSPECTOR, 0, t), listed_offset
    )
    return {
        partition: -1 if answer.code else answer.offset for partition, answer in answers.items()
    }


async def read(cluster: Cluster, partition: Partition, offset: int) -> Fetched:
    rows = {partition: (offset, FETCH_BYTES)}
    answers = await cluster.ask_leaders(
        cluster.control, rows, lambda topics: _request(topics, 0), fetched_bytes
    )
    return next(await _slices(cluster, partition, offset, answers[partition], _RECORDS_A_READ))


class KafkaReader:
    """Long polls, one at a time for each broker. A partition in trouble holds up no other."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._channel: Channel = cluster.channel()
        self._polls: dict[Address | None, asyncio.Task[list[_Answer]]] = {}
        self._polled: dict[Address | None, dict[Partition, int]] = {}
        self._troubled: set[Partition] = set()

    async def fetch(
        self,
        positions: Mapping[Partition, int],
        wait_s: float,
        wake: asyncio.Future[None] | None,
        behind: Collection[Partition] = (),
    ) -> Iterator[Fetched]:
        ahead = {self._leader(partition) for partition in behind} - {None}
        self._start_polls(positions, ahead)
        if ahead:
            await asyncio.wait([self._polls[leader] for leader in ahead], timeout=wait_s)
        elif wait_s and not any(poll.done() for poll in self._polls.values()):
            waits: list[asyncio.Future[Any]] = [*self._polls.values(), *([wake] if wake else [])]
            await asyncio.wait(waits, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        done = [leader for leader, poll in self._polls.items() if poll.done()]
        slices = {
            answer.partition: answer.slices
            for leader in done
            for answer in self._polls.pop(leader).result()
            if positions.get(answer.partition) == answer.start
        }
        return chain.from_iterable(slices.values())

    def close(self) -> None:
        for poll in self._polls.values():
            poll.cancel()
        self._channel.close()

    def _leader(self, partition: Partition) -> Address | None:
        return None if partition in self._troubled else self._cluster.known_leader(partition)

    def _start_polls(self, positions: Mapping[Partition, int], ahead: set[Address | None]) -> None:
        """The brokers that are `ahead` of this reader share a large fetch."""
        grouped: dict[Address | None, dict[Partition, int]] = defaultdict(dict)
        # A broker fills its answer in the order asked, so no partition may always be last.
        for partition in random.sample(list(positions), len(positions)):
            grouped[self._leader(partition)][partition] = positions[partition]
        for leader, own in grouped.items():
            poll = self._polls.get(leader)
            if poll is not None and leader and not poll.done() and own != self._polled[leader]:
                # The poll under way would keep the new partitions waiting behind it.
                poll.cancel()
                self._channel.drop(leader)
                poll = None
            if poll is None:
                share = max(CATCH_UP_BYTES // len(ahead) if leader in ahead else 0, FETCH_BYTES)
                work = self._poll(leader, own, share) if leader else self._find_leaders(own)
                self._polls[leader], self._polled[leader] = asyncio.create_task(work), own

    async def _find_leaders(self, partitions: Collection[Partition]) -> list[_Answer]:
        topics = {partition.topic for partition in partitions}
        await asyncio.sleep(RETRY_S if self._troubled else 0)
        with suppress(Unavailable):
            await self._cluster.refresh(topics)
        self._troubled = {p for p in partitions if self._cluster.known_leader(p) is None}
        return []

    async def _poll(
        self, leader: Address, positions: dict[Partition, int], most_bytes: int
    ) -> list[_Answer]:
        rows = {partition: (offset, most_bytes) for partition, offset in positions.items()}
        try:
            response = await self._channel.send(
                leader, _request(by_topic(rows), LONG_POLL_MS, most_bytes)
            )
        except Unavailable as error:
            log.warning("cannot read: %s", error)
            self._troubled.update(positions)
            return []
        answers = []
        for partition, answer in by_partition(response.topics, fetched_bytes).items():
            start = positions[partition]
            try:
                slices = await _slices(self._cluster, partition, start, answer, SLICE_RECORDS)
                answers.append(_Answer(partition, start, slices))
            except Unavailable as error:
                log.warning("cannot read: %s", error)
                self._troubled.add(partition)
        return answers


def _request(topics: Any, wait_ms: int, most_bytes: int = FETCH_BYTES) -> Any:
    return FetchRequest(wait_ms, 1, most_bytes, _READ_COMMITTED, topics)


async def _slices(
    cluster: Cluster, partition: Partition, start: int, answer: FetchedBytes, most: int
) -> Iterator[Fetched]:
    if answer.code == errors.OffsetOutOfRangeError.errno:
        first = (await list_offsets(cluster, [partition], EARLIEST))[partition]
        last = (await list_offsets(cluster, [partition], LATEST))[partition]
        if not first <= start <= last:
            return iter([Fetched(partition, start, first, [], last, last, lost=True)])
    cluster.check(partition, answer.code)
    slices = Committed(partition, start, answer.batches, answer.aborted).slices(most)
    return (
        Fetched(partition, *part, answer.high_watermark, answer.stable_offset) for part in slices
    )
