"""The round, which moves the watermarks: it shows that all the brokers had at some time was seen.

    1 take a time from a broker's clock, less an allowance for skew between brokers
    2 survey the sources, and note the ends of their logs
    3 see how far every shard's checkpoint has got, so that all forwards until then have been committed
    4 note the high watermark of each inbox; a shard's watermarks move when it has read that far

A shard that is down holds timeouts and ordered events back, instead of making wrong results. The
checkpoints also tell the round which old definitions have retired.
"""

import asyncio
import logging
from collections.abc import Callable

from ..backends.ports import Partition
from ..backends.targets import (
    Checkpoints,
    Standing,
    Target,
    explain_holds,
    load_standing,
    set_targets,
)
from ..backends.views import Overdue, overdue_nodes
from ..engine.nodes.subscriptions import joint_usage
from ..engine.state import END_OF_TIME_MS
from ..engine.watermarks import ALLOWANCE_MS, Watermark
from ..schemas.errors import Unavailable
from .context import Context
from .relay import Relay
from .shard import Shard
from .watermarks import Advance, find_watermark

log = logging.getLogger(__name__)

ROUND_S = 0.05
# With nothing due, a round still sets the clock, and lets markers be swept and definitions retire.
# A command goes at once only while the watermarks are within a second of it.
QUIET_ROUND_S = {"join": 2.0, "accumulator": 0.4}
RETRY_S = 0.25
MAX_OPEN_ROUNDS = 32
# A timeout that is this late is worth a line in the log.
HELD_MS = 5000


class Rounds:
    def __init__(self, context: Context, running: Callable[[], list[Shard]]) -> None:
        self._context = context
        self._running = running
        # For each source, the last target that was reached and those since; and the last one set.
        self._open: dict[str, list[Target]] = {}
        self._latest: dict[str, Target] = {}
        self._quiet_until = 0.0
        self._relay = Relay(context.sources.inbox) if context.kind == "accumulator" else None
        self._is_unfinished = False

    def overdue_ms(self) -> dict[str, int]:
        """For how long each node of this process has had something due."""
        sources, now_ms = self._context.sources, self._context.broker.now_ms()
        if self._relay:
            return {"merges": max([0, *(now_ms - own.next_due_ms for own in self._running())])}
        dues = [shard.copy.dues for shard in self._running()]
        return overdue_nodes(dues, sources.catalog, sources.subscriptions(sources.catalog), now_ms)

    async def run(self) -> None:
        loop, context = asyncio.get_running_loop(), self._context
        while True:
            try:
                now_ms = context.broker.now_ms()
                is_wanted = any(shard.wants_round(now_ms) for shard in self._running())
                if is_wanted or loop.time() >= self._quiet_until:
                    await self._begin()
                    self._quiet_until = loop.time() + QUIET_ROUND_S[context.kind]
                    await self._finish()
                elif self._is_unfinished:
                    await self._finish()
                await asyncio.sleep(ROUND_S / 2)
                if is_wanted:
                    # Shards reach a round's targets a commit later, and what is due need not wait longer.
                    await self._finish()
            except Unavailable as error:
                log.warning("timeouts and ordered events are held: %s", error)
                await asyncio.sleep(RETRY_S)
            await asyncio.sleep(ROUND_S / 2)

    async def log_holds(self) -> None:
        """Name the topics that hold timeouts and events, and the nodes whose they hold."""
        overdue = [name for name, late_ms in self.overdue_ms().items() if late_ms >= HELD_MS]
        if not overdue:
            return
        sources, now_ms = self._context.sources, self._context.broker.now_ms()
        catalog, old_ms = sources.catalog, now_ms - HELD_MS // 2
        subscriptions = sources.subscriptions(catalog)
        dues = [shard.copy.dues for shard in self._running()]
        late = None if self._relay else Overdue(dues, catalog, subscriptions, now_ms, HELD_MS)
        checkpoints = _checkpoints(await self._standings())
        nodes = {name: subscriptions.waited_for_by(name) for name in overdue}
        # A topic that is being read has a target or two open too, but no old one.
        targets = {}
        for topic, own in self._open.items():
            unmet = next((target for target in own if target.obstacle(checkpoints)), None)
            if unmet and unmet.time_ms < old_ms:
                targets[topic] = unmet
        targets |= {
            topic: latest
            for topic, latest in self._latest.items()
            if latest.trouble or not latest.obstacle(checkpoints)
        }
        holds = explain_holds(nodes, sources.own_topic, targets, checkpoints)
        for (topic, why), held in holds.items():
            what = f"{late.what_of(held)} of {', '.join(held)}" if late else "commands and merges"
            log.warning("%s are held: %s %s", what, topic, why)

    async def _begin(self) -> None:
        context, sources = self._context, self._context.sources
        time_ms = await context.broker.tick() - ALLOWANCE_MS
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
        sources, standings = self._context.sources, await self._standings()
        checkpoints, found = _checkpoints(standings), [own for own in standings if own]
        sources.remember({topic for own in found for topic in own.checkpoint.topics_seen()})
        revision = 0
        if is_whole := len(found) == len(standings):
            revision = min(own.checkpoint.revision for own in found)
            sources.narrow(joint_usage([own.checkpoint.own_usage for own in found]))
        watermarks = self._watermarks(checkpoints)
        if not (shards := self._running()):
            return
        ends = await self._inbox_ends()
        if self._relay and is_whole:
            read = watermarks.get(sources.own_topic)
            watermarks |= self._relay.pass_on(read, found, ends)
            is_read = read is not None and read.own_ms == read.as_of_ms
            self._is_unfinished = self._relay.is_busy or not is_read
        for shard in shards:
            shard.advance(Advance(ends[shard.number], watermarks, revision))

    async def _inbox_ends(self) -> list[int]:
        inboxes = [Partition(self._context.sources.inbox, n) for n in range(self._context.shards)]
        ends = await self._context.broker.high_watermarks(inboxes)
        return [ends[inbox] for inbox in inboxes]

    def _watermarks(self, checkpoints: Checkpoints) -> dict[str, Watermark]:
        sources, watermarks = self._context.sources, {}
        readers = sources.subscriptions(sources.catalog).by_topic
        for topic, targets in self._open.items():
            if targets and (found := find_watermark(targets, checkpoints, readers.get(topic, []))):
                watermarks[topic] = found
                while len(targets) > 1 and targets[1].time_ms <= found.arrived_ms:
                    del targets[0]
        return watermarks

    async def _standings(self) -> list[Standing | None]:
        context = self._context
        # Only the relay asks what other shards have due.
        until_ms = END_OF_TIME_MS if self._relay else 0
        others = sorted({*range(context.shards)} - {shard.number for shard in self._running()})
        loaded = await asyncio.gather(*(load_standing(context.view(n), until_ms) for n in others))
        found = dict(zip(others, loaded, strict=True))
        found |= {own.number: Standing(own.saved, dict(own.copy.dues)) for own in self._running()}
        return [found.get(number) for number in range(context.shards)]


def _checkpoints(standings: list[Standing | None]) -> Checkpoints:
    return [own and own.checkpoint for own in standings]
