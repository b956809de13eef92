"""What one shard does next: take records, fire what is due, migrate joins, or sweep.

Each of these makes jobs for `transaction.py`, which has the six steps that carry them out.
"""

import asyncio
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from ..backends.checkpoint import Checkpoint, Format1Checkpoint, MigrationPass
from ..backends.ports import CATCH_UP_BYTES, Partition
from ..engine.nodes.catalog import Catalog
from ..engine.nodes.subscriptions import Subscriptions
from ..engine.records import Record
from ..engine.state import last_due_at, time_of
from ..engine.step import DueEntry, Loads, Migration, Rules, Step
from .batch_sizer import BatchSizer
from .census import Census
from .context import Context
from .reader import ShardReader
from .recovery import restore
from .transaction import Job, Transactor
from .upgrade import upgrade
from .watermarks import Advance, Watermarks

CATCH_UP_TRANSACTION_BYTES = 2 * CATCH_UP_BYTES
# A shard starts no transaction later than this in its turn at catching up, as others may be waiting.
CATCH_UP_S = 2.0
# Entries that are due, or to be migrated, are loaded all at once.
MOST_ENTRIES = 1000
# An idle shard looks at Redis this often, to notice that it was emptied or taken.
POLL_S = 1.0


class Shard:
    """One run of a shard, from its recovery to its first error."""

    def __init__(self, context: Context, number: int, sizer: BatchSizer) -> None:
        self.number = number
        self.copy = context.working_copy(number)
        self._context = context
        self._sizer = sizer
        self._watermarks = Watermarks(context.sources.own_topic)
        self._census = Census()
        self._wake = asyncio.get_running_loop().create_future()
        self._busy = False
        # Nothing can have fallen due until a watermark moves or a transaction commits.
        self._none_due_at: int | None = None
        self._sweep_cursor = 0
        self._sweep_at = 0.0
        self.is_running = False
        self.reader: ShardReader
        self._transactor: Transactor
        # For lag. The reader's own positions move before their commit, which may fail.
        self.progress: dict[Partition, int] = {}

    @property
    def saved(self) -> Checkpoint:
        return self._transactor.saved

    @property
    def commits(self) -> int:
        return self._transactor.commits if self.is_running else 0

    def advance(self, advance: Advance) -> None:
        self._watermarks.expect(advance)
        if not self._wake.done():
            self._wake.set_result(None)

    async def run(self) -> None:
        context, number, copy = self._context, self.number, self.copy
        with closing(await context.broker.fence(f"{context.group}.{number}")) as producer:
            changelog = Partition(context.topics.changelog(context.kind), number)
            checkpoint = await restore(context, changelog, copy)
            # The state may name versions of nodes that this process has not seen yet.
            catalog = await context.sources.latest_catalog()
            context.sources.narrow(checkpoint.usage)
            await self._census.load(copy)
            if is_old := isinstance(checkpoint, Format1Checkpoint):
                checkpoint = await upgrade(checkpoint, copy, catalog, self._census)
            with closing(ShardReader(context, number, checkpoint)) as self.reader:
                self.reader.is_unsaved = is_old
                self._transactor = Transactor(
                    context, number, producer, copy, self._sizer, self.reader, self._census
                )
                await self.reader.follow(catalog)
                self.is_running = True
                while True:
                    await self._turn()

    async def _turn(self) -> None:
        context, reader, loop = self._context, self.reader, asyncio.get_running_loop()
        if self._wake.done():
            self._wake = loop.create_future()
        commits = self.commits
        # A shard whose commits are slow would only keep the others from their turns.
        catches_up = reader.is_behind and not self._sizer.is_slow
        catalog, rules = await (self._catch_up() if catches_up else self._keep_up())
        self.progress = reader.progress()
        if self._watermarks.reach(reader.checkpoint.positions.get(reader.inbox, 0)):
            self._none_due_at = None
            self._note_usage(catalog, rules)
        # A watermark vouches only for nodes as new as those that its round saw.
        self._busy = catalog is not context.sources.catalog
        if not self._busy:
            subscriptions = context.sources.subscriptions(catalog)
            self._busy = await self._fire(rules, subscriptions) | await self._migrate(rules)
            if loop.time() >= self._sweep_at:
                await self._sweep(subscriptions)
        if self.commits == commits or self._busy or reader.is_behind:
            await asyncio.sleep(0)
        else:
            await context.pace.after_commit()

    async def _keep_up(self) -> tuple[Catalog, Rules]:
        """Wait for records, and take some in one small transaction."""
        wait_s = max(self._sweep_at - asyncio.get_running_loop().time(), 0.001)
        catalog, rules = await self._fetch(0 if self._busy else wait_s, large=False)
        if self.reader.has_work:
            await self._transactor.transact(self._slices(rules))
        return catalog, rules

    async def _catch_up(self) -> tuple[Catalog, Rules]:
        """Large transactions, as a join that opens and ends within one is never stored."""
        reader, loop = self.reader, asyncio.get_running_loop()
        async with self._context.catching_up:
            catalog, rules = await self._fetch(POLL_S, large=True)
            ends_at = loop.time() + CATCH_UP_S
            while reader.has_work and loop.time() <= ends_at:
                await self._transactor.transact(self._slices(rules), CATCH_UP_TRANSACTION_BYTES)
            # Only a shard whose turn it is may hold so much.
            reader.put_back()
        return catalog, rules

    async def _fetch(self, wait_s: float, *, large: bool) -> tuple[Catalog, Rules]:
        context, reader = self._context, self.reader
        # Asked after the fetch, so that a record sees every change acknowledged before it was sent.
        brought_records = await reader.fetch(wait_s, self._wake, large=large)
        catalog = (
            await context.sources.latest_catalog() if brought_records else context.sources.catalog
        )
        await reader.follow(catalog)
        return catalog, context.rules(catalog, reader.readers_of)

    def _slices(self, rules: Rules) -> Iterator[Job]:
        while records := self.reader.next_slice(self._sizer.batch):
            yield partial(self._take, rules, records)

    def _take(self, rules: Rules, records: list[Record], step: Step) -> Loads:
        yield from rules.take(step, records)
        step.stats.counts["records",] += self.reader.consume(step.taken)

    def _note_usage(self, catalog: Catalog, rules: Rules) -> None:
        """Tell the other shards, through the checkpoint, which old versions are waited on here."""
        if self._next_pass(rules):
            # Joins are still on their way to versions that none waits on yet.
            return
        checkpoint = self.reader.checkpoint
        # Later revisions changed no binding, so noting them would only cost commits.
        settled = min(self._watermarks.revision, catalog.bindings_revision)
        usage = self._census.usage(catalog, max(settled, checkpoint.own_usage.settled))
        if usage != checkpoint.own_usage:
            checkpoint.own_usage, self.reader.is_unsaved = usage, True

    async def _fire(self, rules: Rules, subscriptions: Subscriptions) -> bool:
        """Handle some of what is due behind the watermarks. True if there was any."""
        furthest = last_due_at(self._watermarks.own_ms)
        if self._none_due_at == self.commits or self.copy.next_due > furthest:
            return False
        untils = {
            index: last_due_at(
                self._watermarks.of(subscriptions.of_nodes(rules.nodes_feeding(index)))
            )
            for index in await self.copy.overdue(furthest)
        }
        if due := await self.copy.due(untils, min(self._sizer.batch, MOST_ENTRIES)):
            await self._transactor.transact([partial(rules.fire, due=due)])
        else:
            self._none_due_at = self.commits
        return bool(due)

    def _next_pass(self, rules: Rules) -> tuple[Migration, MigrationPass] | None:
        for migration in rules.migrations():
            progress = self.reader.checkpoint.migrations.get(migration.entries)
            if progress is None or progress.version != migration.version:
                progress = MigrationPass(migration.version)
            if not progress.done:
                return migration, progress
        return None

    async def _migrate(self, rules: Rules) -> bool:
        """Go on with a pass that a change of nodes asks for. True if there was one."""
        if (unfinished := self._next_pass(rules)) is None:
            return False
        migration, progress = unfinished
        most = min(self._sizer.batch, MOST_ENTRIES)
        page = await self.copy.page(migration.entries, progress.after, most)
        await self._transactor.transact([partial(self._migrate_page, migration, page)])
        return True

    def _migrate_page(self, migration: Migration, page: list[DueEntry], step: Step) -> Loads:
        yield from migration.run(step, [key for _, key in page])
        self.reader.checkpoint.migrations[migration.entries] = MigrationPass(
            migration.version, page[step.taken - 1] if page else None, done=not page
        )

    async def _sweep(self, subscriptions: Subscriptions) -> None:
        """Delete TTL entries that no event can meet any more: none that is unread, none that is held."""
        before_ms = min(self._watermarks.of(subscriptions.all()), time_of(self.copy.next_due))
        found = await self.copy.expired(self._sweep_cursor, before_ms)
        self._sweep_cursor = found.cursor
        self._sweep_at = asyncio.get_running_loop().time() + (0 if found.plenty else POLL_S)
        if found.keys:
            await self._transactor.transact([partial(_delete, found.keys)])


def _delete(keys: list[bytes], step: Step) -> Loads:
    step.changes.update(dict.fromkeys(keys))
    yield from ()
