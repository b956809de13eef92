"""The service on SQLite. It does the workers' job too."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple, ParamSpec, TypeVar

from cachetools import LRUCache

from ...backends.settings import Settings, wall_clock_ms
from ...backends.sqlite.database import SqliteStore
from ...engine.nodes.catalog import Catalog, Write
from ...engine.records import Headers, Output
from ...engine.state import Changes
from ...engine.step import DueEntry, Step
from ...schemas.commands import CORRELATION_HEADER, REPLY, Reply
from ...schemas.errors import Conflict, Invalid, Unavailable
from ...schemas.nodes import Position
from ...schemas.previews import Unread
from ...schemas.queues import SEARCH_BYTES, ExecutionQueue, Queue, QueueCount
from ...schemas.results import is_result
from ...schemas.topics import WorkerKind
from ..base import BaseService, Keyed
from ..cursors import beyond_the_end
from ..fates import EventReceipt, Progress, forgotten
from ..interface import (
    BATCH_BYTES,
    CACHED_BYTES,
    QUIET_S,
    RECORD_OVERHEAD_BYTES,
    SEARCH_S,
    Published,
    Search,
    Stream,
)
from .core import Core, Request
from .group_commit import GroupCommit

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

TICK_S = 0.05
SWEEP_S = 60
_END = 2**62
_SEARCHED_AT_ONCE = 5000


class _Batch(NamedTuple):
    records: list[Published]
    # The last row that was looked at.
    reached: int

    def size(self) -> int:
        own = sum(RECORD_OVERHEAD_BYTES + len(record.value or b"") for record in self.records)
        return min(RECORD_OVERHEAD_BYTES + own, CACHED_BYTES)


class EmbeddedService(BaseService):
    shards = 1
    reads_topics = False

    def __init__(
        self, settings: Settings, on_step: Callable[[Step], None] = lambda _: None
    ) -> None:
        super().__init__(settings)
        self.core = Core(settings.topics, settings.folder, wall_clock_ms)
        self.core.on_step = on_step
        # One thread does all of SQLite's work, so the event loop never waits for the disk.
        self._thread = ThreadPoolExecutor(1, "fanin-sqlite")
        self._commits = GroupCommit(lambda requests: self._changing(self.core.take_all, requests))
        self._last_published = self.core.last_published()
        self._published = asyncio.Event()
        # By stream and the row before. Followers that are at the same place share one query.
        self._batches: LRUCache[tuple[Stream, int], _Batch] = LRUCache(CACHED_BYTES, _Batch.size)
        self._querying = asyncio.Lock()
        self._ticking = asyncio.create_task(self._tick())

    async def close(self) -> None:
        await super().close()
        self._ticking.cancel()
        await self._commits.finish()
        await self.call(self.core.close)
        self._thread.shutdown()

    async def call(self, work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, partial(work, *arguments, **named))

    async def check(self, within_s: float | None = None) -> Catalog:
        if self._ticking.done():
            raise Unavailable("the clock that fires timeouts has stopped")
        return self.core.catalog

    def now_ms(self) -> int:
        return self.core.now_ms()

    async def catalog(self) -> Catalog:
        return self.core.catalog

    async def _tick(self) -> None:
        loop, sweep_at = asyncio.get_running_loop(), 0.0
        while True:
            try:
                if await self.call(self.core.next_due_ms) < self.now_ms():
                    await self._changing(self.core.advance)
                if loop.time() >= sweep_at and not await self.call(self.core.sweep):
                    sweep_at = loop.time() + SWEEP_S
            except Unavailable as error:
                log.warning("timeouts are held: %s", error)
            await asyncio.sleep(TICK_S)

    async def _changing(self, work: Callable[P, T], *arguments: P.args, **named: P.kwargs) -> T:
        loop = asyncio.get_running_loop()

        def change() -> T:
            # From the thread, which goes on with its work even if the caller is cancelled.
            try:
                return work(*arguments, **named)
            finally:
                loop.call_soon_threadsafe(self._wake_followers, self.core.last_published())

        return await self.call(change)

    def _wake_followers(self, last_published: int) -> None:
        if last_published != self._last_published:
            self._last_published = last_published
            self._published.set()
            self._published = asyncio.Event()

    async def _append(self, write: Write) -> bool:
        try:
            await self._changing(self.core.write_nodes, write)
        except (Conflict, Invalid):
            return False
        return True

    async def _positions(self) -> dict[str, Position]:
        return await self.call(self.core.positions)

    async def _set_position(self, node_id: str, position: Position) -> None:
        await self.call(self.core.set_position, node_id, position)

    async def _send(self, events: Sequence[Keyed], headers: Headers) -> None:
        given = [(key, text, headers) for key, text in events]
        await self._commits.take(Request(self.topics.events, given))

    async def _send_one(self, event: Keyed, headers: Headers) -> tuple[int, int]:
        return 0, await self._commits.take(Request(self.topics.events, [(*event, headers)]))

    async def _progress_of(self, receipt: EventReceipt) -> Progress:
        if not self.core.has_taken(receipt.offset):
            raise forgotten()
        return "taken"

    async def _find_rejection(self, receipt: EventReceipt) -> Published | None:
        topics = self.topics.discarded, self.topics.dead_letters
        first = _row_id(receipt.rejections_end, "receipt")
        own, after = partial(self.core.published, topics, execution=receipt.execution), first - 1
        while found := await self.call(own, after=after):
            for record in found:
                if receipt.is_rejected_by(self.topics.events, record.headers):
                    return record
            after = int(found[-1].cursor)
        # Rows are swept from the oldest.
        if first <= self._last_published and await self.call(self.core.published_at, first) < 0:
            raise forgotten()
        return None

    async def _submit(self, commands: Sequence[Keyed]) -> None:
        given = [(None, text, ()) for _, text in commands]
        await self._commits.take(Request(self.topics.commands, given))

    async def submit_for_receipt(self, commands: Sequence[bytes]) -> None:
        await self.submit(commands)

    async def replied(self, receipt: str, wait_s: float) -> bool:
        raise Invalid("is not one that fanin gave out for this", "receipt")

    async def _ask(self, key: bytes, text: bytes) -> Reply:
        given = None, text, [(CORRELATION_HEADER, b"mine")]
        replies: list[Output] = []
        await self._commits.take(Request(self.topics.commands, [given], replies.append))
        return REPLY.decode(next(reply.value or b"" for reply in replies if reply.headers))

    async def view(self, kind: WorkerKind, shard: int) -> "_View":
        return _View(self, self.core.joins if kind == "join" else self.core.accumulator)

    async def queue_counts(self) -> dict[str, QueueCount]:
        """Here each event is taken as it comes, so none ever waits for its turn."""
        return {name: QueueCount(0, True) for name in self.core.catalog.current}

    async def queue(self, node_id: str) -> Queue:
        await self._require_known(node_id)
        return Queue(0, True, None, [])

    async def execution_queue(
        self, node_id: str, execution_id: str, most_bytes: int = SEARCH_BYTES
    ) -> ExecutionQueue:
        await self._require_known(node_id)
        return ExecutionQueue(0, True, None, [], [])

    async def _find_result(
        self, topic: str, key: bytes, is_wanted: Callable[[bytes], bool], published_ms: int
    ) -> Published | None:
        before = _END
        while found := await self.call(self.core.published, [topic], before=before, execution=key):
            for record in found:
                if record.value and is_wanted(record.value):
                    return record
            before = int(found[-1].cursor)
        return None

    async def _rejections(self, execution: bytes) -> list[Published]:
        topics = [self.topics.discarded, self.topics.dead_letters]
        latest = partial(self.core.published, before=_END, execution=execution)
        return [record for topic in topics for record in await self.call(latest, [topic])]

    async def _latest_records(self, topic: str, count: int) -> Unread:
        return "no_kafka"

    async def end_of(self, topics: Collection[str]) -> str:
        # Not asked of SQLite, where there may by then be rows of a topic that a node has only just named.
        return str(self._last_published + 1)

    async def search(
        self, search: Search, before: str | None, take: Callable[[Published], bool]
    ) -> str | None:
        loop = asyncio.get_running_loop()
        stop_at = loop.time() + SEARCH_S
        end = min(_END if before is None else _row_id(before), self._last_published + 1)
        first = 1 if search.after is None else _row_id(search.after, "after")
        if first > self._last_published + 1:
            raise beyond_the_end("after")
        since_ms = max(search.since_ms, 0)
        while end > first and await self.call(self.core.published_at, end - 1) >= since_ms:
            if loop.time() > stop_at:
                return str(end)
            # A few rows at a time, as events wait for the same thread.
            start = max(end - _SEARCHED_AT_ONCE, first)
            rows = await self.call(self.core.published, search.topics, after=start - 1, before=end)
            for record in rows:
                if search.time_of(record) is not None and not take(record):
                    return str(int(record.cursor) + 1)
            end = int(rows[-1].cursor) if rows else start
        return None

    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str:
        return "0" if from_start else str(await self.call(self.core.last_published))

    async def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]:
        after, loop, speak_at = _row_id(cursor), asyncio.get_running_loop(), 0.0
        if after > self._last_published:
            raise beyond_the_end("cursor")
        while True:
            if loop.time() >= speak_at:
                yield []
                speak_at = loop.time() + QUIET_S
            if after < self._last_published:
                records, after = await self._batch(stream, after)
                if records:
                    yield list(records)
                # Nothing above has to wait while the batches are in the cache.
                await asyncio.sleep(0)
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(speak_at):
                        await self._published.wait()

    async def _stream_topics(self, stream: Stream) -> set[str]:
        """There is no other way to read what nodes publish here."""
        topics = await super()._stream_topics(stream)
        return topics | self.core.catalog.publish_topics() if stream == "all" else topics

    async def _batch(self, stream: Stream, after: int) -> _Batch:
        if batch := self._batches.get((stream, after)):
            return batch
        async with self._querying:
            if (batch := self._batches.get((stream, after))) is None:
                last, topics = self._last_published, await self._stream_topics(stream)
                found = await self.call(self.core.published, topics, after=after, room=BATCH_BYTES)
                # Among the rows after `last` may be some of a topic that a node has only just named.
                reached = min(int(found[-1].cursor), last) if found else last
                shown = [
                    record
                    for record in found
                    if int(record.cursor) <= reached
                    and (stream == "all" or is_result(record.value))
                ]
                batch = self._batches[stream, after] = _Batch(shown, reached)
            return batch


class _View:
    def __init__(self, service: EmbeddedService, store: SqliteStore) -> None:
        self._call = service.call
        self._store = store

    async def load(self, keys: list[bytes]) -> Changes:
        return await self._call(self._store.load, keys)

    async def page(self, index: bytes, after: DueEntry | None, limit: int) -> list[DueEntry]:
        return await self._call(self._store.page, index, after, limit)

    async def sizes(self) -> dict[bytes, int]:
        return await self._call(self._store.sizes)


def _row_id(cursor: str, field: str = "cursor") -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise Invalid("is not one that fanin gave out for this", field)
    return int(cursor)
