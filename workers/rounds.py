"""The round, which makes a timeout true: it shows that all the brokers had at some time was seen.

    1 take a time from a broker's clock, less an allowance for skew between brokers
    2 survey the sources, and note the ends of their logs
    3 wait until every shard's checkpoint has passed them, so that all forwards have been committed
    4 note the high watermark of each own inbox; the shard's watermark moves when it has read that far

A shard that is down holds timeouts back, instead of making false ones. The checkpoints also tell the
round which old definitions have retired.
"""

import asyncio
import logging
from collections.abc import Callable

from ..backends.targets import (
    Checkpoints,
    Target,
    Watermark,
    explain_holds,
    load_checkpoint,
    set_targets,
)
from ..backends.views import overdue_nodes
from ..engine.nodes.subscriptions import joint_usage
from ..engine.state import time_of
from ..schemas.errors import Unavailable
from .context import Context
from .shard import Shard
from .watermarks import Advance

log = logging.getLogger(__name__)

SKEW_ALLOWANCE_MS = 100
ROUND_S = 0.05
# With nothing due, a round still sets the clock, and lets markers be swept and definitions retire.
QUIET_ROUND_S = 2.0
RETRY_S = 0.25
MAX_OPEN_ROUNDS = 32
# A timeout that is this late is worth a line in the log.
HELD_MS = 5000


class Rounds:
    def __init__(self, context: Context, running: Callable[[], list[Shard]]) -> None:
        self._context = context
        self._running = running
        # For each source, the targets that have not been reached, oldest first, and the last one set.
        self._open: dict[str, list[Target]] = {}
        self._latest: dict[str, Target] = {}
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
            except Unavailable as error:
                log.warning("timeouts are held: %s", error)
                await asyncio.sleep(RETRY_S)
            await asyncio.sleep(ROUND_S)

    async def log_holds(self) -> None:
        """Name the topics that hold timeouts, and the nodes whose timeouts they hold."""
        if self.overdue_ms() < HELD_MS:
            return
        context, sources = self._context, self._context.sources
        before_ms = context.broker.now_ms() - HELD_MS
        overdue = await overdue_nodes([context.view(s.number) for s in self._running()], before_ms)
        catalog, checkpoints = sources.catalog, await self._checkpoints()
        subscriptions = sources.subscriptions(catalog)
        nodes = {name: subscriptions.of_nodes(catalog.chains.feeding(name)) for name in overdue}
        # A topic that is being read has a target or two open too, but no old one.
        targets = {
            topic: own[0]
            for topic, own in self._open.items()
            if own and own[0].watermark.time_ms < before_ms + HELD_MS // 2
        }
        targets |= {
            topic: t for topic, t in self._latest.items() if t.trouble or not self._open[topic]
        }
        for (topic, why), held in explain_holds(
            nodes, sources.own_topic, targets, checkpoints
        ).items():
            log.warning("timeouts of %s are held: %s %s", ", ".join(held) or "merges", topic, why)

    async def _begin(self) -> None:
        context, sources = self._context, self._context.sources
        time_ms = await context.broker.tick() - SKEW_ALLOWANCE_MS
        subscriptions = sources.subscriptions(await sources.latest_catalog())
        await sources.survey()
        surveyed = {topic: sources[topic] for topic in (sources.own_topic, *subscriptions.by_topic)}
        targets = await set_targets(context.broker, time_ms, surveyed, subscriptions)
        self._latest = {target.topic: target for target in targets}
        self._open = {topic: self._open.get(topic, []) for topic in self._latest}
        for target in (target for target in targets if not target.trouble):
            earlier = self._open[target.topic]
            # Each leads to the next, so the last speaks for them all.
            if earlier and not earlier[-1].leads_to(target):
                earlier.clear()
            # The oldest are kept, as they will be reached first.
            earlier[MAX_OPEN_ROUNDS - 1 :] = [target]

    async def _finish(self) -> None:
        sources, checkpoints = self._context.sources, await self._checkpoints()
        found = [checkpoint for checkpoint in checkpoints if checkpoint is not None]
        sources.remember({topic for checkpoint in found for topic in checkpoint.topics_seen()})
        revision = 0
        if len(found) == len(checkpoints):
            revision = min(checkpoint.revision for checkpoint in found)
            sources.narrow(joint_usage([checkpoint.own_usage for checkpoint in found]))
        watermarks = self._reached(checkpoints)
        if shards := self._running():
            ends = await self._inbox_ends(shards)
            for shard, end in zip(shards, ends, strict=True):
                shard.advance(Advance(end, watermarks, revision))

    async def _inbox_ends(self, shards: list[Shard]) -> list[int]:
        inboxes = [shard.reader.inbox for shard in shards]
        ends = await self._context.broker.high_watermarks(inboxes)
        return [ends[inbox] for inbox in inboxes]

    def _reached(self, checkpoints: Checkpoints) -> dict[str, Watermark]:
        """For each source, the latest target that all its readers' checkpoints have passed."""
        watermarks = {}
        for topic, targets in self._open.items():
            for number in reversed(range(len(targets))):
                if targets[number].obstacle(checkpoints) is None:
                    watermarks[topic] = targets[number].reached(checkpoints)
                    del targets[: number + 1]
                    break
        return watermarks

    async def _checkpoints(self) -> Checkpoints:
        context, own = self._context, {shard.number: shard.saved for shard in self._running()}
        others = [number for number in range(context.shards) if number not in own]
        loaded = await asyncio.gather(*(load_checkpoint(context.view(number)) for number in others))
        found = {**own, **dict(zip(others, loaded, strict=True))}
        return [found[number] for number in range(context.shards)]
