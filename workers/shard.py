"""One shard's loop. Kafka is the truth, and Redis the working copy.

    1 read     a batch from the sources and the inbox
    2 route    what is not at home here is to go to its home's inbox
    3 load     the state that the batch touches
    4 step     run the rules
    5 commit   outputs, forwards, changes and the checkpoint, in one Kafka transaction
    6 store    the same changes in Redis, if that is still where it was

Steps 2 to 4 take a slice of the batch at a time, and `transaction.py` gathers what they make.
A crash before 5 leaves nothing. A crash after 5 leaves Redis behind, and recovery copies the rest.
Due entries, revisits and the sweep of old marks go through 3 to 6 in the same way.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from ..backends.checkpoint import Checkpoint, Revisit, encode_checkpoint
from ..backends.ports import CATCH_UP_BYTES, FETCH_BYTES, Partition, Producer
from ..engine.nodes.catalog import Catalog
from ..engine.records import Record
from ..engine.state import last_due_at, time_of
from ..engine.step import Rules
from .context import Context
from .horizons import Horizon, Horizons
from .intake import Intake
from .recovery import restore
from .transaction import Transaction

log = logging.getLogger(__name__)

LARGEST_BATCH = 32_000
# A transaction is closed once it has made so much: about twice what a fetch brings.
TRANSACTION_BYTES = 2 * FETCH_BYTES
CATCH_UP_TRANSACTION_BYTES = 2 * CATCH_UP_BYTES
# A shard starts no transaction later than this in its turn at catching up, as others may be waiting.
CATCH_UP_S = 2.0
# Entries that are due, or to be revisited, are loaded all at once.
MOST_ENTRIES = 1000
# Far below the time after which the broker aborts a transaction.
SLOW_COMMIT_S = 2.0
# An idle shard looks at Redis this often, to notice that it was emptied or taken.
POLL_S = 1.0


class Tenure:
    """What outlasts a shard's recoveries, for as long as this process owns it."""

    def __init__(self) -> None:
        self.committing = asyncio.Lock()
        self.batch = LARGEST_BATCH

    @property
    def is_slow(self) -> bool:
        return self.batch < LARGEST_BATCH

    @asynccontextmanager
    async def commit(self) -> AsyncIterator[None]:
        """A batch can be too slow to commit, as when a topic refuses its records one by one."""
        loop = asyncio.get_running_loop()
        async with self.committing:
            began = loop.time()
            try:
                yield
            finally:
                seconds = loop.time() - began
                scale = min(2, SLOW_COMMIT_S / max(seconds, 0.001))
                self.batch = min(max(int(self.batch * scale), 1), LARGEST_BATCH)


class Shard:
    """One run of a shard, from its recovery to its first error."""

    def __init__(self, context: Context, number: int, tenure: Tenure) -> None:
        self.number = number
        self.copy = context.working_copy(number)
        self._context = context
        self._tenure = tenure
        self._changelog = Partition(context.topics.changelog(context.kind), number)
        self._horizons = Horizons()
        self._wake = asyncio.get_running_loop().create_future()
        self.commits = 0
        self._busy = self._may_have_due = False
        self._sweep_cursor = 0
        self._sweep_at = 0.0
        self._producer: Producer
        self.intake: Intake
        # None until it has recovered; then as last committed.
        self.saved: Checkpoint | None = None
        # For lag. The intake's own positions move before their commit, which may fail.
        self.progress: dict[Partition, int] = {}

    @property
    def _most_entries(self) -> int:
        return min(self._tenure.batch, MOST_ENTRIES)

    def promise(self, inbox_end: int, horizons: dict[str, Horizon]) -> None:
        self._horizons.promise(inbox_end, horizons)
        self.wake()

    def wake(self) -> None:
        if not self._wake.done():
            self._wake.set_result(None)

    async def run(self) -> None:
        context = self._context
        self._producer = await context.broker.fence(f"{context.group}.{self.number}")
        with closing(self._producer):
            checkpoint = await restore(context.broker, self._changelog, self.copy)
            self.intake = Intake(context, self.number, checkpoint)
            with closing(self.intake):
                # The state may name versions of nodes that this process has not seen yet.
                catalog = await context.catalog()
                self.saved = checkpoint.snapshot()
                self.intake.follow(catalog)
                while True:
                    await self._turn()

    async def _turn(self) -> None:
        context, intake, loop = self._context, self.intake, asyncio.get_running_loop()
        if self._wake.done():
            self._wake = loop.create_future()
        commits = self.commits
        # A shard whose commits are slow would only keep the others from their turns.
        catches_up = intake.behind and not self._tenure.is_slow
        catalog, rules = await (self._catch_up() if catches_up else self._keep_up())
        self.progress = intake.progress()
        self._may_have_due |= self._horizons.reach(intake.checkpoint.positions[intake.inbox])
        # A horizon vouches only for nodes as new as those that its round saw.
        self._busy = catalog is not context.nodes.catalog
        if not self._busy:
            self._busy = await self._expire(rules, catalog) | await self._revisit(rules)
        if loop.time() >= self._sweep_at:
            await self._sweep(catalog)
        if self.commits == commits or self._busy or intake.behind:
            await asyncio.sleep(0)
        else:
            await context.pace.after_commit()

    async def _keep_up(self) -> tuple[Catalog, Rules]:
        """Wait for records, and take some in one small transaction."""
        intake, now = self.intake, asyncio.get_running_loop().time()
        await intake.fill(0 if self._busy else max(self._sweep_at - now, 0.001), self._wake)
        catalog, rules = await self._follow_nodes()
        if intake.has_work():
            await self._take(rules, TRANSACTION_BYTES)
        return catalog, rules

    async def _catch_up(self) -> tuple[Catalog, Rules]:
        """Large transactions, as a join that opens and ends within one is never stored."""
        intake, loop = self.intake, asyncio.get_running_loop()
        async with self._context.catching_up:
            await intake.catch_up(POLL_S)
            catalog, rules = await self._follow_nodes()
            ends_at = loop.time() + CATCH_UP_S
            while intake.has_work() and loop.time() <= ends_at:
                await self._take(rules, CATCH_UP_TRANSACTION_BYTES)
            # Only a shard whose turn it is may hold so much.
            intake.put_back()
        return catalog, rules

    async def _follow_nodes(self) -> tuple[Catalog, Rules]:
        context, intake = self._context, self.intake
        catalog = await context.catalog() if intake.backlog else context.nodes.catalog
        intake.follow(catalog)
        return catalog, context.rules(catalog, intake.unseen)

    async def _take(self, rules: Rules, most_bytes: int) -> None:
        intake, transaction, room = self.intake, self._begin(), self._tenure.batch
        while room and transaction.unstored.size <= most_bytes and intake.unpack():
            taken = await self._take_slice(transaction, rules, intake.backlog[:room])
            del intake.backlog[:taken]
            room -= taken
        await self._commit(transaction)

    async def _take_slice(
        self, transaction: Transaction, rules: Rules, records: list[Record]
    ) -> int:
        step = transaction.step()
        await transaction.run(step, rules.take(step, records))
        step.count_taken(records, self.intake.inbox.topic)
        return step.taken

    async def _expire(self, rules: Rules, catalog: Catalog) -> bool:
        """Handle some of what is due behind the horizons. True if there was any."""
        furthest = last_due_at(self._horizons.furthest_ms)
        if not self._may_have_due or self.copy.next_due > furthest:
            return False
        untils = {
            index: last_due_at(self._horizons.of(rules.sources(index), catalog))
            for index in await self.copy.overdue(furthest)
        }
        due = await self.copy.due(untils, self._most_entries)
        if not due:
            self._may_have_due = False
            return False
        transaction = self._begin()
        step = transaction.step()
        await transaction.run(step, rules.expire(step, due))
        await self._commit(transaction)
        return True

    async def _revisit(self, rules: Rules) -> bool:
        """Go on with a pass that a change of nodes asks for. True if there was one."""
        passes = self.intake.checkpoint.revisits
        for index, number in rules.revisits().items():
            progress = passes.get(index)
            if progress is None or progress.number != number:
                progress = Revisit(number)
            if progress.done:
                continue
            transaction = self._begin()
            step = transaction.step()
            if page := await self.copy.page(index, progress.after, self._most_entries):
                await transaction.run(step, rules.revisit(step, [key for _, key in page]))
            passes[index] = Revisit(number, page[step.taken - 1] if page else None, done=not page)
            await self._commit(transaction)
            return True
        return False

    async def _sweep(self, catalog: Catalog) -> None:
        """Delete marks that no event can meet any more: none that is unread, and none that is held."""
        # A topic that no node reads any more opens no join, and must not hold the sweep back.
        read = catalog.topics_read()
        seen_ms = self._horizons.of(
            [self._context.topics.source(self._context.kind), *read], catalog
        )
        before_ms = min(seen_ms, time_of(self.copy.next_due))
        found = await self.copy.forgotten(self._sweep_cursor, before_ms)
        self._sweep_cursor = found.cursor
        self._sweep_at = asyncio.get_running_loop().time() + (0 if found.plenty else POLL_S)
        if found.keys:
            transaction = self._begin()
            transaction.unstored.changes.update(dict.fromkeys(found.keys))
            await self._commit(transaction)

    def _begin(self) -> Transaction:
        return Transaction(self._context, self.number, self._producer, self.copy)

    async def _commit(self, transaction: Transaction) -> None:
        if gaps := self.intake.advance():
            step = transaction.step()
            for gap in gaps:
                step.reject(gap)
            await transaction.run(step)
        checkpoint = self.intake.checkpoint.snapshot()
        async with self._tenure.commit():
            await transaction.commit(encode_checkpoint(checkpoint))
        self.saved = checkpoint
        self.commits += 1
        self._may_have_due = True
