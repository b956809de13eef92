"""The round, which makes a timeout true: it shows that all the brokers had at some time was seen.

    1 take a time from a broker's clock, less an allowance for skew between brokers
    2 note the ends of the sources' logs
    3 wait until every shard's checkpoint has passed them, so that all forwards have been committed
    4 note the high watermark of each own inbox; the shard's watermark moves when it has read that far

A shard that is down holds timeouts back, instead of making false ones.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

from ..backends.checkpoint import CHECKPOINT_KEY, Checkpoint, decode_checkpoint
from ..backends.ports import Partition
from ..engine.state import time_of
from ..schemas.errors import FaninError, Unavailable
from .context import Context
from .shard import Shard
from .watermarks import Watermark

log = logging.getLogger(__name__)

SKEW_ALLOWANCE_MS = 100
ROUND_S = 0.05
# With nothing due, a round still sets the clock, finds new partitions and lets markers be swept.
QUIET_ROUND_S = 2.0
RETRY_S = 0.25
MAX_OPEN_ROUNDS = 32


class _Target(NamedTuple):
    """One source's part of a round."""

    watermark: Watermark
    ends: dict[Partition, int]

    def passed_by(self, checkpoints: list[Checkpoint | None]) -> bool:
        return all(
            (checkpoint := checkpoints[partition.number % len(checkpoints)]) is not None
            and checkpoint.revision >= self.watermark.revision
            and checkpoint.positions.get(partition, 0) >= end
            for partition, end in self.ends.items()
            if end
        )


class Rounds:
    def __init__(self, context: Context, running: Callable[[], list[Shard]]) -> None:
        self._context = context
        self._running = running
        self._open: dict[str, list[_Target]] = {}
        self._quiet_until = 0.0

    def overdue_ms(self) -> int:
        """For how long the earliest entry of this process has been due."""
        now_ms = self._context.broker.now_ms()
        return max([0, *(now_ms - time_of(shard.copy.next_due) for shard in self._running())])

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                if self.overdue_ms() > SKEW_ALLOWANCE_MS or loop.time() >= self._quiet_until:
                    await self._begin()
                    self._quiet_until = loop.time() + QUIET_ROUND_S
                    await self._finish()
            except FaninError as error:
                log.warning("timeouts are held: %s", error)
                await asyncio.sleep(RETRY_S)
            await asyncio.sleep(ROUND_S)

    async def _begin(self) -> None:
        context = self._context
        time_ms = await context.broker.tick() - SKEW_ALLOWANCE_MS
        catalog = await context.catalog()
        counts = await context.find_partitions(catalog)
        topics = {
            topic: [Partition(topic, n) for n in range(count)] for topic, count in counts.items()
        }
        # An open transaction holds the last stable offset below events that were on time, and a slow
        # replica holds the high watermark below those that were acknowledged to an acks=1 producer.
        for topic, ends in (await self._log_ends(topics)).items():
            rounds = self._open.setdefault(topic, [])
            # The oldest are kept, as they will be passed first.
            rounds[MAX_OPEN_ROUNDS - 1 :] = [
                _Target(Watermark(time_ms, catalog.topic_revision(topic)), ends)
            ]

    async def _log_ends(
        self, topics: dict[str, list[Partition]]
    ) -> dict[str, dict[Partition, int]]:
        try:
            ends = await self._context.broker.log_ends([p for own in topics.values() for p in own])
        except Unavailable:
            if len(topics) == 1:
                raise
            # One topic in trouble holds back only the nodes that read it.
            found: dict[str, dict[Partition, int]] = {}
            for topic, own in topics.items():
                try:
                    found |= await self._log_ends({topic: own})
                except Unavailable as error:
                    log.warning("timeouts are held: %s", error)
            return found
        return {topic: {p: ends[p] for p in own} for topic, own in topics.items()}

    async def _finish(self) -> None:
        watermarks = await self._passed()
        shards = self._running()
        if watermarks and shards:
            ends = await self._inbox_ends(shards)
            for shard in shards:
                shard.advance(ends[shard.reader.inbox], watermarks)

    async def _inbox_ends(self, shards: list[Shard]) -> dict[Partition, int]:
        return await self._context.broker.high_watermarks([shard.reader.inbox for shard in shards])

    async def _passed(self) -> dict[str, Watermark]:
        """For each source, the latest open round that all its readers' checkpoints have passed."""
        checkpoints = await self._checkpoints()

        watermarks = {}
        for topic, rounds in self._open.items():
            for number in reversed(range(len(rounds))):
                if rounds[number].passed_by(checkpoints):
                    watermarks[topic] = rounds[number].watermark
                    del rounds[: number + 1]
                    break
        return watermarks

    async def _checkpoints(self) -> list[Checkpoint | None]:
        own: dict[int, Checkpoint | None] = {shard.number: shard.saved for shard in self._running()}

        async def read(number: int) -> Checkpoint | None:
            try:
                found = await self._context.view(number).load([CHECKPOINT_KEY])
            except Unavailable:
                return None
            return decode_checkpoint(found[CHECKPOINT_KEY])

        others = [number for number in range(self._context.shards) if number not in own]
        own |= zip(others, await asyncio.gather(*map(read, others)), strict=True)
        return [own[number] for number in range(self._context.shards)]
