"""What Kafka and the embedded store do alike, over the few things that they do differently."""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Sequence

from ..backends.ports import StateView
from ..backends.settings import Settings
from ..backends.views import count_waiting
from ..engine.joins.markers import Marker, decode_marker
from ..engine.joins.opening import opening_ms
from ..engine.joins.stored import decode_join, slot_key
from ..engine.joins.views import waiting_view
from ..engine.nodes.catalog import Catalog
from ..engine.records import Headers, home, trace_headers
from ..engine.state import ttl_key
from ..schemas.commands import Reply, ValuePage, parse_command, refusal
from ..schemas.errors import Invalid, Unavailable
from ..schemas.events import Event
from ..schemas.history import (
    HistoryPage,
    LetterFilter,
    LetterSummaryPage,
    ResultFilter,
    SummaryPage,
)
from ..schemas.jsontext import dumps
from ..schemas.parsing import parse_each, parse_event
from ..schemas.previews import BindingTrial, Preview, Unread
from ..schemas.records import Fate, RecordView, Rejection, RejectionPage
from ..schemas.repair import EndedPick, EndingEvent, LetterPick, Redriven, Repaired, WaitingPick
from ..schemas.results import RESULT, Ended, NodeJoin, Waiting, WaitingPage, is_result
from ..schemas.status import ShardStatus
from ..schemas.times import format_time
from ..schemas.topics import WorkerKind
from . import counting, history, lookups
from .cursors import read_cursor, write_cursor
from .decoding import Decoder
from .editing import NodeEditing
from .ending import end_joins
from .fates import EventReceipt, Progress, forgotten
from .interface import DirectService, Published, Search, Stream
from .previews import Previewing
from .redriving import redrive
from .reopening import Reopening
from .showing import Viewer
from .waits import LONGEST_REST_S, SHORTEST_REST_S, Waits

MOST_REJECTIONS = 50

# A valid event or command: the key that takes it to its home, and its text.
Keyed = tuple[bytes, bytes]


def keyed_commands(texts: Sequence[bytes]) -> list[Keyed]:
    return [(command.home_key, text) for command, text in parse_each(texts, parse_command)]


class BaseService(NodeEditing, DirectService):
    shards: int

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._waits = Waits()
        self._viewer = Viewer(self.registry)

    @abstractmethod
    async def _send(self, events: Sequence[Keyed], headers: Headers) -> None: ...

    @abstractmethod
    async def _send_one(self, event: Keyed, headers: Headers) -> tuple[int, int]:
        """Returns its partition and its offset."""

    @abstractmethod
    async def _progress_of(self, receipt: EventReceipt) -> Progress: ...

    @abstractmethod
    async def _find_rejection(self, receipt: EventReceipt) -> Published | None:
        """Of an event that has been taken. Raises `NotFound` if that can no longer be told."""

    @abstractmethod
    async def _submit(self, commands: Sequence[Keyed]) -> None: ...

    @abstractmethod
    async def _ask(self, key: bytes, text: bytes) -> Reply: ...

    @abstractmethod
    async def _rejections(self, execution: bytes) -> list[Published]:
        """This execution's latest discards and dead letters."""

    @abstractmethod
    async def _latest_records(self, topic: str, count: int) -> list[Published] | Unread:
        """Of a user's topic, newest first."""

    @abstractmethod
    async def end_of(self, topics: Collection[str]) -> str: ...

    @abstractmethod
    async def search(
        self, search: Search, before: str | None, take: Callable[[Published], bool]
    ) -> str | None: ...

    @abstractmethod
    async def check(self, within_s: float | None = None) -> Catalog: ...

    @abstractmethod
    async def view(self, kind: WorkerKind, shard: int) -> StateView: ...

    @abstractmethod
    async def _find_result(
        self, topic: str, key: bytes, is_wanted: Callable[[bytes], bool], published_ms: int
    ) -> Published | None:
        """The last record with this key whose value is wanted, of those published around that time."""

    @abstractmethod
    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str: ...

    @abstractmethod
    def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]: ...

    async def close(self) -> None:
        self._waits.close()
        if self.registry:
            await self.registry.close()

    async def send(self, events: Sequence[bytes], headers: Headers = ()) -> None:
        await self.send_parsed(parse_each(events, parse_event), headers)

    async def send_parsed(self, events: Iterable[tuple[Event, bytes]], headers: Headers) -> None:
        keyed = [(str(event.execution_id).encode(), text) for event, text in events]
        await self._send(keyed, trace_headers(headers))

    async def send_for_receipt(self, event: Event, text: bytes, headers: Headers) -> str:
        store, key = (await self.catalog()).first_write_id, str(event.execution_id).encode()
        end = await self.end_of([self.topics.discarded, self.topics.dead_letters])
        place = await self._send_one((key, text), trace_headers(headers))
        return write_cursor(EventReceipt(event.merge_node_id, key, *place, store, end))

    async def fate(self, receipt: str, wait_s: float = 0) -> Fate:
        given, loop = read_cursor(receipt, EventReceipt, "receipt"), asyncio.get_running_loop()
        began_at = loop.time()
        if given.store not in (None, (await self.catalog()).first_write_id):
            raise forgotten()
        while (progress := await self._progress_of(given)) != "taken":
            if (waited_s := loop.time() - began_at) >= wait_s:
                return Fate(progress)
            # Most are taken at once, and one that is not may wait for long.
            rest_s = min(max(waited_s / 4, SHORTEST_REST_S), LONGEST_REST_S)
            await asyncio.sleep(min(rest_s, wait_s - waited_s))
        if record := await self._find_rejection(given):
            return Fate("rejected", *await self._as_rejections([record]))
        return Fate("used")

    async def submit(self, commands: Sequence[bytes]) -> None:
        await self._submit(keyed_commands(commands))

    async def command(self, text: bytes) -> Reply:
        try:
            key = parse_command(text).home_key
        except Invalid as problem:
            return refusal(text, problem)
        return await self._ask(key, text)

    async def waiting_counts(self) -> dict[str, int]:
        return await count_waiting(await self._views("join"), await self.catalog())

    async def waiting(
        self, node_id: str | None, after: str | None = None, limit: int = 100
    ) -> WaitingPage:
        if node_id is not None:
            await self._require_known(node_id)
        return await lookups.waiting_page(self, await self._views("join"), node_id, after, limit)

    async def values(
        self, prefix: str = "", after: str | None = None, limit: int = 100
    ) -> ValuePage:
        """Stored values in order of `databaseId/key`, from those that start with `prefix`."""
        views = await self._views("accumulator")
        return await lookups.stored_values(views, prefix, after, limit, self.now_ms())

    async def rejected(self, execution_id: str) -> list[Rejection]:
        found = await self._rejections(execution_id.encode())
        # Discards are normal and may be many, so they must not crowd out a dead letter.
        found.sort(key=lambda record: (record.topic == self.topics.discarded, -record.at))
        kept = sorted(found[:MOST_REJECTIONS], key=lambda record: -record.at)
        return await self._as_rejections(kept)

    async def dead_letters(
        self, wanted: LetterFilter, before: str | None = None, limit: int = 100
    ) -> RejectionPage:
        search = history.letter_search(self.topics.dead_letters, wanted, self.now_ms())
        found, more = await history.page(self, search, before, limit)
        return RejectionPage(await self._as_rejections(found), more)

    async def history(
        self, wanted: ResultFilter, before: str | None = None, limit: int = 100
    ) -> HistoryPage:
        return await history.history(self, wanted, before, limit)

    async def summary(
        self,
        wanted: ResultFilter,
        before: str | None = None,
        *,
        after: str | None = None,
        step_s: int | None = None,
    ) -> SummaryPage:
        return await counting.count_results(self, wanted, before, after, step_s)

    async def letter_summary(
        self, wanted: LetterFilter, before: str | None, after: str | None
    ) -> LetterSummaryPage:
        return await counting.count_letters(self, self.topics.dead_letters, wanted, before, after)

    async def end_joins(
        self, node_id: str, event: EndingEvent, pick: WaitingPick, *, dry_run: bool = False
    ) -> Repaired:
        await self._require_known(node_id)
        return await end_joins(self, node_id, event, pick, dry_run=dry_run)

    async def reopen(self, node_id: str, pick: EndedPick, *, dry_run: bool = False) -> Repaired:
        catalog = await self.catalog()
        decoder = Decoder(self.registry, catalog.subscriptions().keyed_topics)
        return await Reopening(self, catalog, node_id, decoder).run(pick, dry_run=dry_run)

    async def redrive(
        self,
        pick: LetterPick,
        *,
        dry_run: bool = False,
        check: Callable[[Event], None] = lambda _: None,
    ) -> Redriven:
        return await redrive(self, pick, check, dry_run=dry_run)

    async def preview(self, trial: BindingTrial) -> Preview:
        return await Previewing(self, self.topics, trial).run(self._latest_records, self.registry)

    async def show(self, records: Sequence[Published]) -> list[RecordView]:
        return await self._viewer.views(records)

    async def _as_rejections(self, records: Sequence[Published]) -> list[Rejection]:
        views = await self.show(records)
        return [
            Rejection.of(own.at, view, own.place) for own, view in zip(records, views, strict=True)
        ]

    async def shard_of(self, execution_id: str) -> ShardStatus:
        return ShardStatus(0, 0)

    async def _views(self, kind: WorkerKind) -> list[StateView]:
        return [await self.view(kind, shard) for shard in range(self.shards)]

    async def execution(
        self, node_id: str, execution_id: str, wait_s: float = 0, attempt: int = 1
    ) -> Waiting | Ended | None:
        await self._require_known(node_id)
        found = await self._look(node_id, execution_id, wait_s, attempt)
        if not isinstance(found, Marker):
            return found
        if found.is_parked:
            raise Unavailable(
                f"the join has ended ({found.outcome}), but its result is parked until its "
                "topic can be written"
            )
        return await self._ended(node_id, execution_id, found)

    async def joins_of(self, execution_id: str) -> list[NodeJoin]:
        names = (await self.catalog()).known()
        # All at once, so that they share one read.
        looks = await asyncio.gather(*(self._look(name, execution_id, 0, 1) for name in names))
        joins = []
        for name, found in zip(names, looks, strict=True):
            if isinstance(found, Marker):
                joins.append(NodeJoin(name, await self._ended(name, execution_id, found)))
            elif found:
                joins.append(NodeJoin(name, found))
        return joins

    async def standing(self, node_id: str, execution_id: str) -> Waiting | Ended | None:
        found = await self._look(node_id, execution_id, 0, 1)
        return _without_result(found) if isinstance(found, Marker) else found

    async def _look(
        self, node_id: str, execution_id: str, wait_s: float, attempt: int
    ) -> Waiting | Marker | None:
        shard = home(execution_id.encode(), self.shards)
        view = await self.view("join", shard)
        key = slot_key(node_id, execution_id.encode())
        marker_key, loop = ttl_key(key), asyncio.get_running_loop()
        give_up_at = loop.time() + wait_s
        earlier = None
        while True:
            found = await self._waits.load(shard, view, [key, marker_key])
            join = decode_join(found[key])
            # A marker beside a join may be the join's own, from a moment later. Only one that was
            # there a read earlier is surely that of an earlier join, and so is no change.
            seen = found[marker_key] if join is None else earlier
            earlier, left_s = found[marker_key], give_up_at - loop.time()
            if join is None and seen:
                marker = decode_marker(seen)
                is_awaited = marker.attempt >= attempt and not marker.is_parked
                if self.now_ms() - 1000 <= marker.kept_until_ms and (is_awaited or left_s <= 0):
                    return marker
            if left_s > 0:
                await self._waits.for_change(shard, view, marker_key, seen, left_s)
                continue
            if join is None:
                return None
            if await lookups.gather_join(view, join, key):
                plan = (await self.catalog()).plan(node_id, join.version)
                return waiting_view(plan, execution_id, join)

    async def _ended(self, node_id: str, execution_id: str, marker: Marker) -> Ended:
        ended = _without_result(marker)
        if marker.is_parked:
            return ended
        plan = (await self.catalog()).plan(node_id, marker.version)
        topic, published_ms = (
            plan.result_topics[marker.outcome],
            marker.published_ms(plan.remember_ms),
        )
        start = b'{"mergeNodeId":%b,' % dumps(node_id)

        def is_its_result(text: bytes) -> bool:
            is_of_node = text.startswith(start) and is_result(text)
            return is_of_node and RESULT.decode(text).attempt == marker.attempt

        key = execution_id.encode()
        if record := await self._find_result(topic, key, is_its_result, published_ms):
            ended.result = RESULT.decode(record.value or b"")
            if (opened_ms := opening_ms(ended.result, record.headers)) is not None:
                ended.opened_at = format_time(opened_ms)
        return ended

    async def _require_known(self, node_id: str) -> None:
        """A deleted node will do, as its joins may still wait."""
        catalog = await self.catalog()
        if not catalog.has_known(node_id):
            catalog.require(node_id)

    async def _stream_topics(self, stream: Stream) -> set[str]:
        catalog = await self.catalog()
        if stream == "results":
            return catalog.result_topics()
        rejections = {self.topics.discarded, self.topics.dead_letters}
        return catalog.result_topics() | catalog.warning_topics() | rejections


def _without_result(marker: Marker) -> Ended:
    return Ended(marker.outcome, marker.version, None, marker.attempt)
