"""The six steps of the loop. Kafka is the truth, and Redis the working copy.

Everything that a shard does passes through `Transactor.transact`: records, queued inputs, due entries,
migrations, parked records and the sweep. A crash before step 5 leaves nothing. A crash after it leaves
Redis behind, and `recovery.py` copies the rest from the changelog.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable

from ..backends.checkpoint import CHECKPOINT_KEY, Checkpoint, encode_checkpoint
from ..backends.ports import FETCH_BYTES, Fenced, Partition, Producer, WorkingCopy
from ..engine.records import Output, header, unpublishable
from ..engine.step import Loads, Stats, Step
from ..engine.write_buffer import WriteBuffer
from ..schemas.topics import Topics
from .batch_sizer import BatchSizer
from .census import Census
from .context import Context
from .parking import Parking
from .reader import ShardReader

log = logging.getLogger(__name__)

# A transaction is closed once it has made so much: about twice what a fetch brings.
TRANSACTION_BYTES = 2 * FETCH_BYTES

# The rules, given one slice of their input. A slice is small, and its objects are freed before the
# next is read, so that the rules work within the processor's cache.
Job = Callable[[Step], Loads]
# How many more inputs the transaction may take: 0 once it is full.
Room = Callable[[], int]
# Each job is asked for when the one before it has run.
Jobs = Callable[[Room], AsyncIterator[Job]]


class Transactor:
    def __init__(
        self,
        context: Context,
        shard: int,
        producer: Producer,
        copy: WorkingCopy,
        sizer: BatchSizer,
        reader: ShardReader,
        census: Census,
        parking: Parking,
    ) -> None:
        self._context = context
        self._shard = shard
        self._producer = producer
        self._copy = copy
        self._sizer = sizer
        self._reader = reader
        self._census = census
        self._parking = parking
        self._changelog = Partition(context.topics.changelog(context.kind), shard)
        # As last committed and stored.
        self.saved: Checkpoint = reader.checkpoint.snapshot()
        self.commits = 0

    async def transact_one(self, job: Job) -> None:
        async def only(_room: Room) -> AsyncIterator[Job]:
            yield job

        await self.transact(only)

    async def transact(self, jobs: Jobs, most_bytes: int = TRANSACTION_BYTES) -> None:
        """Run the jobs, and commit what they made."""
        context, copy, producer = self._context, self._copy, self._producer
        buffer, stats, taken = WriteBuffer(), Stats(), 0
        refused = _Refusals(context.topics, stats)
        if throttle_s := producer.throttled_s():
            await asyncio.sleep(throttle_s)

        def room() -> int:
            is_full = taken and buffer.size > most_bytes
            return 0 if is_full else max(self._sizer.batch - taken, 0)

        async def keep(step: Step) -> None:
            refused.note(outputs := await self._parking.outputs_of(step))
            await producer.add(outputs + self._forwards(step), refused)
            buffer.add(step)
            self._census.add(step.waiting)
            stats.add(step.stats)

        # 1 Read: the next slice of what was fetched, of what is queued, or of what is due.
        async for job in jobs(room):
            step = Step(context.broker.now_ms(), self._shard, context.shards)
            rules = job(step)
            # 2 Route: the rules find each record's home, and stop to ask for the state of those here.
            keys = next(rules, None)
            while keys is not None:
                # 3 Load: from this transaction's earlier changes, or else from Redis.
                if unchanged := buffer.recall(step, keys):
                    step.supply(await copy.load(unchanged))
                # 4 Step: the rules run to the end of the slice, or until they need more state.
                keys = next(rules, None)
            await keep(step)
            taken += step.taken

        checkpoint, gaps, rewound = self._reader.close_batch()
        assert checkpoint.topics_behind(self.saved) <= rewound, "records would be read twice"
        if gaps:
            step = Step(context.broker.now_ms())
            for gap in gaps:
                step.reject(gap)
            await keep(step)
        buffer.changes |= self._census.take_changes()
        # Recovery takes a changelog that ends with a checkpoint to end with a whole transaction.
        assert CHECKPOINT_KEY not in buffer.changes, "the checkpoint must be the last change"
        buffer.changes[CHECKPOINT_KEY] = encode_checkpoint(checkpoint)
        async with self._sizer.commit():
            # 5 Commit: outputs, forwards, changes and the checkpoint, in one Kafka transaction.
            began = asyncio.get_running_loop().time()
            offsets = await producer.write(self._changelog, buffer.changes, refused)
            is_sole_writer = await self._follows_on(offsets.start)
            await producer.end(commit=is_sole_writer)
            if not is_sole_writer:
                raise Fenced(f"{self._changelog} has another writer")
            context.metrics.committed(stats, asyncio.get_running_loop().time() - began)
            # 6 Store: the same changes in Redis, if that is still where this shard left it.
            await copy.store(buffer.changes, offsets.stop, context.broker.now_ms())
        if throttle_s := producer.throttled_s():
            self._sizer.throttled(throttle_s, taken, buffer.size)
        for gap in gaps:
            log.warning("%s", (header(gap.headers, "fanin.message") or b"").decode())
        self.saved = checkpoint
        self.commits += 1

    async def _follows_on(self, first: int) -> bool:
        """Whether nobody else has written to the changelog between Redis's position and this offset.

        A new owner fences the old one, but cannot while a transactional id is stuck. It always writes to
        the changelog before it reads it, though, so the old one finds out here.
        """
        position = self._copy.position
        assert position <= first, "Redis is ahead of the changelog"
        # As a rule, there is only the control record of this producer's last transaction.
        if first == position + min(self.commits, 1):
            return True
        while position < first:
            fetched = await self._context.broker.read(self._changelog, position)
            if fetched.records or fetched.lost or fetched.end == position:
                return False
            position = fetched.end
        return True

    def _forwards(self, step: Step) -> list[Output]:
        step.stats.counts["forwards",] += len(step.forwards)
        return step.forwarded_to(self._context.topics.inbox(self._context.kind))


class _Refusals:
    """Makes the dead letters for the records of one transaction that their topics refuse."""

    def __init__(self, topics: Topics, stats: Stats) -> None:
        self._topics = topics
        self._stats = stats
        # A refused record comes back as bytes, and one in the user's own shape need not name its join.
        self._published: list[Output] = []
        self._by_content: dict[tuple[str, bytes | None, bytes | None], list[Output]] = {}

    def note(self, outputs: list[Output]) -> None:
        self._published += [own for own in outputs if own.of_join]

    def __call__(self, output: Output, why: str) -> Output:
        while self._published:
            own = self._published.pop()
            self._by_content.setdefault((own.topic, own.key, own.value), []).append(own)
        if same := self._by_content.get((output.topic, output.key, output.value)):
            output.of_join = same.pop().of_join
        self._stats.counts["rejected", "unpublishable"] += 1
        return unpublishable(self._topics, output, why)
