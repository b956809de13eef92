"""Steps that commit together. Each sees the changes of those before it.

A step is small, and its objects are freed before the next begins, so the rules work within the
processor's cache. Only the changes stay as objects, since a later step may replace them.
"""

import asyncio
from collections.abc import Iterable

from ..backends.checkpoint import CHECKPOINT_KEY
from ..backends.ports import Partition, Producer, WorkingCopy
from ..engine.records import Output, unpublishable
from ..engine.step import Step, Tally
from ..engine.unstored import Unstored
from .context import Context


class Transaction:
    def __init__(self, context: Context, shard: int, producer: Producer, copy: WorkingCopy) -> None:
        self._context = context
        self._shard = shard
        self._producer = producer
        self._copy = copy
        self.unstored = Unstored()
        self.tally = Tally()

    def step(self) -> Step:
        context = self._context
        return Step(context.broker.now_ms(), self._shard, context.shards, tally=self.tally)

    async def run(self, step: Step, loads: Iterable[list[bytes]] = ()) -> None:
        """Give the rules what they ask for, and add what they make."""
        for keys in loads:
            if unknown := self.unstored.recall(step, keys):
                step.supply(await self._copy.load(unknown))
        self.unstored.add(step)
        self.tally.counts["forwards",] += len(step.forwards)
        inbox = self._context.topics.inbox(self._context.kind)
        forwards = [Output(inbox, None, message, (), shard) for shard, message in step.forwards]
        await self._producer.add(step.outputs + forwards, self._refused)

    async def commit(self, checkpoint: bytes) -> None:
        context = self._context
        changelog = Partition(context.topics.changelog(context.kind), self._shard)
        changes = self.unstored.changes
        changes[CHECKPOINT_KEY] = checkpoint
        loop = asyncio.get_running_loop()
        began = loop.time()
        position = await self._producer.commit(changelog, changes, self._refused)
        context.metrics.committed(self.tally, loop.time() - began)
        await self._copy.store(changes, position, context.broker.now_ms())

    def _refused(self, output: Output, why: str) -> Output:
        self.tally.counts["rejected", "unpublishable"] += 1
        return unpublishable(self._context.topics, output, why)
