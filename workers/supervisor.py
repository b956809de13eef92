"""Keeps the shards that were dealt to this process running."""

import asyncio
import logging
from contextlib import suppress

from ..backends.ports import HEARTBEAT_S, Fenced
from ..schemas.errors import FaninError, Unavailable
from .batch_sizer import BatchSizer
from .context import Context
from .shard import Shard

log = logging.getLogger(__name__)

FIRST_RETRY_S = 0.05
LONGEST_RETRY_S = 1.0
# A new owner puts its token into Redis within this time of its fence.
CLAIM_S = 0.1
BROKEN_RETRY_S = 10.0
LAST_COMMIT_S = 5.0


class ShardSupervisor:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._tasks: dict[int, tuple[asyncio.Task[None], BatchSizer]] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._shards: dict[int, Shard] = {}
        self._stopped = False

    @property
    def running(self) -> list[Shard]:
        """The shards that have recovered. The thread that serves metrics asks too, hence the copy."""
        return [shard for shard in list(self._shards.values()) if shard.is_running]

    @property
    def ready(self) -> bool:
        return self._context.dealt.is_set() and len(self.running) == len(self._tasks)

    def deal(self, numbers: set[int] | None) -> None:
        """None while a rebalance is under way. A shard that is dealt back keeps running."""
        if numbers is None or self._stopped:
            self._context.dealt.clear()
            return
        if numbers != self._tasks.keys():
            log.info("shards of this worker: %s", sorted(numbers))
        for number in self._tasks.keys() - numbers:
            stopping = asyncio.create_task(_stop(*self._tasks.pop(number)))
            self._stopping.add(stopping)
            stopping.add_done_callback(self._stopping.discard)
        for number in sorted(numbers - self._tasks.keys()):
            sizer = BatchSizer()
            self._tasks[number] = asyncio.create_task(self._keep(number, sizer)), sizer
        self._context.dealt.set()

    async def stop(self) -> None:
        self.deal(set())
        self._stopped = True
        self._context.dealt.clear()
        await asyncio.gather(*self._stopping)

    async def _keep(self, number: int, sizer: BatchSizer) -> None:
        context, retry_s = self._context, FIRST_RETRY_S
        while True:
            await context.dealt.wait()
            if self._tasks.get(number, (None,))[0] is not asyncio.current_task():
                return
            shard = self._shards[number] = Shard(context, number, sizer)
            try:
                await shard.run()
            except Fenced as error:
                log.info("shard %d: %s", number, error)
                # If the shard has a new owner, the group will say so; recovering now would fence it.
                wait_s = 2 * HEARTBEAT_S if await _was_claimed(shard) else 0
            except FaninError as error:
                wait_s = retry_s = (
                    FIRST_RETRY_S if shard.commits else min(2 * retry_s, LONGEST_RETRY_S)
                )
                log.warning("shard %d will recover: %s", number, error)
            except Exception:
                wait_s = BROKEN_RETRY_S
                log.exception("shard %d stopped on a fault in fanin", number)
            finally:
                if self._shards.get(number) is shard:
                    del self._shards[number]
            context.metrics.recoveries.inc()
            await asyncio.sleep(wait_s)


async def _was_claimed(shard: Shard) -> bool:
    """A zombie that fenced the shard long ago, and then learnt better, has left no token."""
    await asyncio.sleep(CLAIM_S)
    try:
        await shard.copy.load([])
    except Unavailable:
        return True
    return False


async def _stop(task: asyncio.Task[None], sizer: BatchSizer) -> None:
    """Let a commit finish first: cut short, it would leave readers waiting for its transaction."""
    with suppress(TimeoutError):
        async with asyncio.timeout(LAST_COMMIT_S), sizer.committing:
            task.cancel()
    # A library can swallow a cancellation that comes just as its own wait ends.
    while not task.done():
        task.cancel()
        await asyncio.wait([task], timeout=0.1)
