"""A worker process: it connects, takes its share of the shards, and leaves cleanly."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type, wait_exponential

from ..backends.kafka.broker import KafkaBroker
from ..backends.kafka.deployment import open_deployment
from ..backends.kafka.group import stay_in_group
from ..backends.kafka.rolling import keep_rolling
from ..backends.ports import Partition
from ..backends.redis.server import RedisServer
from ..backends.redis.shards import RedisCopy, RedisView
from ..backends.registry import open_registry
from ..backends.settings import Settings
from ..backends.views import count_waiting
from ..engine import is_compiled
from ..engine.accumulator.rules import AccumulatorRules
from ..engine.joins.rules import JoinRules
from ..engine.watermarks import UNKNOWN
from ..schemas.errors import Unavailable
from ..schemas.topics import WorkerKind
from .chores import DISCOVER_S, discover, every, trim_inboxes, watch_memory
from .context import Context
from .metrics import Metrics
from .probes import Probes
from .rounds import Rounds
from .schemas import Schemas
from .supervisor import ShardSupervisor

log = logging.getLogger(__name__)

BEAT_S = 0.1
PROGRESS_S = 0.5
COUNT_S = 5.0
HOLDS_S = 2.0
MEMORY_S = 10.0
TRIM_S = 30.0

T = TypeVar("T")


class Worker:
    def __init__(self, kind: WorkerKind, settings: Settings) -> None:
        self._kind = kind
        self._settings = settings
        self._metrics = Metrics()
        self.probes = Probes(self._metrics.registry)
        self._broker = KafkaBroker(settings)
        self._redis = RedisServer(settings.redis)
        self._registry = open_registry(settings) if kind == "join" else None
        self._schemas = Schemas(self._registry) if self._registry else None
        self._supervisor: ShardSupervisor | None = None
        self._shown: dict[Partition, int] = {}
        self._began_ms = 0

    async def run(self, stop: asyncio.Event) -> None:
        """Work until `stop` is set. Raises `Misconfigured` for a set-up that is not safe."""
        try:
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(self._beat()), tasks.create_task(self._work())]
                await stop.wait()
                if self._supervisor:
                    # The shards commit before the group is left, so that their next owner finds them idle.
                    await self._supervisor.stop()
                for task in running:
                    task.cancel()
        except ExceptionGroup as failures:
            raise _first(failures) from None
        finally:
            self._broker.close()
            await self._redis.close()
            if self._registry and self._schemas:
                self._schemas.close()
                await self._registry.close()

    async def _work(self) -> None:
        context = await self._connect()
        supervisor = self._supervisor = ShardSupervisor(context)
        rounds = Rounds(context, lambda: supervisor.running)
        self._metrics.shards.set_function(lambda: len(supervisor.running))
        owners, inbox = f"{context.group}.owners", context.topics.inbox(self._kind)
        log.info(
            "%s worker started: %d shards, prefix %s",
            self._kind,
            context.shards,
            self._settings.prefix,
        )
        if not is_compiled():
            log.info("this install is editable or could not be compiled, and so is much slower")
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(rounds.run())
            tasks.create_task(every(DISCOVER_S, partial(self._discover, context)))
            tasks.create_task(every(PROGRESS_S, partial(self._show_progress, context, supervisor)))
            tasks.create_task(
                every(PROGRESS_S, partial(self._show_waits, context, supervisor, rounds))
            )
            if self._kind == "join":
                tasks.create_task(every(COUNT_S, partial(self._count_waiting, context, supervisor)))
            tasks.create_task(every(MEMORY_S, partial(watch_memory, context, self._redis.memory)))
            tasks.create_task(every(HOLDS_S, rounds.log_holds))
            tasks.create_task(every(TRIM_S, partial(self._trim, context, supervisor)))
            tasks.create_task(
                keep_rolling(
                    self._broker.cluster,
                    context.topics,
                    self._kind,
                    lambda: any(shard.number == 0 for shard in supervisor.running),
                )
            )
            await _until_reached(
                partial(stay_in_group, self._broker.cluster, owners, inbox, supervisor.deal)
            )

    async def _connect(self) -> Context:
        settings, broker, kind = self._settings, self._broker, self._kind
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_until_reached(self._connect_redis))
            nodes, deployment = await _until_reached(partial(open_deployment, broker, settings))
            await _until_reached(partial(broker.prepare, kind))
        where = self._redis, settings.prefix, kind
        context = Context(
            kind,
            settings.topics,
            deployment.shards,
            broker,
            nodes,
            JoinRules
            if kind == "join"
            else lambda _, keeper, __: AccumulatorRules(settings.topics, keeper),
            lambda shard: RedisCopy(*where, shard, deployment.id),
            lambda shard: RedisView(*where, shard, deployment.id),
            self._metrics,
            self._schemas,
        )
        self._began_ms = await _until_reached(broker.tick)
        return context

    async def _connect_redis(self) -> None:
        await self._redis.connect()
        await self._redis.check_eviction()

    async def _beat(self) -> None:
        while True:
            self.probes.beat(ready=self._supervisor is not None and self._supervisor.ready)
            await asyncio.sleep(BEAT_S)

    async def _discover(self, context: Context) -> None:
        await discover(context)
        # For the partitions that have been added to the topics that results go to.
        await self._broker.partitions(self._broker.cluster.directory.topics())

    async def _show_progress(self, context: Context, supervisor: ShardSupervisor) -> None:
        positions: dict[Partition, int] = {}
        lags = {}
        for shard in supervisor.running:
            positions |= (own := shard.progress)
            ends = shard.reader.ends
            if shard.saved.is_out_of_room:
                # It makes no fetches, which would tell it.
                ends = await self._broker.high_watermarks(own)
            lags[shard.number] = sum(max(0, ends.get(p, 0) - offset) for p, offset in own.items())
        self._metrics.lag.clear()
        for number, lag in lags.items():
            self._metrics.lag.labels(number).set(lag)
        if positions and positions != self._shown:
            await self._broker.show_progress(context.group, positions)
            self._shown = positions

    async def _show_waits(
        self, context: Context, supervisor: ShardSupervisor, rounds: Rounds
    ) -> None:
        self._metrics.held.set(max([0, *rounds.overdue_ms().values()]) / 1000)
        self._metrics.registry_down.set(bool(self._schemas and self._schemas.is_down))
        now_ms, lags = context.broker.now_ms(), dict[str, float]()
        for shard in supervisor.running:
            for topic, reached_ms in shard.keeper.seen_ms().items():
                # Until a first round has got anywhere, only the time since this worker began is known.
                since_ms = self._began_ms if reached_ms == UNKNOWN else reached_ms
                lags[topic] = max(lags.get(topic, 0), (now_ms - since_ms) / 1000)
        self._metrics.show_watermark_lags(lags)
        self._metrics.show_parked(
            sum((own.parking.counts for own in supervisor.running), Counter())
        )
        for pool in self._broker.cluster.pools.values():
            for quota, seconds in pool.throttles.take_seconds().items():
                self._metrics.throttled.labels(quota).inc(seconds)

    async def _count_waiting(self, context: Context, supervisor: ShardSupervisor) -> None:
        views = [context.view(shard.number) for shard in supervisor.running]
        self._metrics.show_waiting(await count_waiting(views, context.nodes.catalog))

    async def _trim(self, context: Context, supervisor: ShardSupervisor) -> None:
        self._shown = {}  # a group's offsets expire unless they are committed now and then
        await trim_inboxes(context, supervisor.running)


async def _until_reached(attempt: Callable[[], Awaitable[T]]) -> T:
    def report(state: RetryCallState) -> None:
        log.warning("%s; still trying", state.outcome and state.outcome.exception())

    retrying = AsyncRetrying(
        retry=retry_if_exception_type(Unavailable),
        wait=wait_exponential(multiplier=0.1, max=2),
        before_sleep=report,
    )

    async def run() -> T:
        return await attempt()

    return await retrying(run)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
