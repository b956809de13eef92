"""What Kafka and the embedded store do alike: changing nodes, and looking at joins."""

import asyncio
import heapq
import secrets
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncGenerator, Callable, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec import Meta
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random

from ..engine.accumulator.stored import VALUES_INDEX, name_in, value_key
from ..engine.joins.results import waiting_summary, waiting_view
from ..engine.joins.stored import (
    Marker,
    decode_marker,
    decode_page,
    decode_slot,
    names_in,
    page_keys,
    slot_key,
    waiting_index,
)
from ..engine.nodes.catalog import Catalog, Edit, Write
from ..engine.nodes.changes import editable_fields, propose
from ..engine.records import Headers, header, home, trace_headers
from ..engine.state import DUE_BYTES, NEVER, Changes, mark_key, remembered, time_of
from ..engine.step import FULL_STEP_BYTES, DueEntry
from ..schemas.commands import Command, Reply, StoredValue, ValuePage, parse_command, refusal
from ..schemas.errors import Conflict, Invalid, Stale, TooLarge
from ..schemas.events import Event, parse_event
from ..schemas.jsontext import dumps
from ..schemas.limits import MAX_NODES_BYTES
from ..schemas.nodes import Node, NodeChange, Position, parse_node
from ..schemas.records import Rejection, RejectionPage
from ..schemas.results import RESULT, Ended, Waiting, WaitingPage
from ..schemas.status import ShardStatus
from ..schemas.topics import WorkerKind
from .cursors import read_cursor, write_cursor
from .interface import Published, Stream
from .ports import StateView
from .settings import Settings

T = TypeVar("T")

WAIT_POLL_S = 0.05
MOST_REJECTIONS = 50


class _PagePlace(NamedTuple):
    due: Annotated[int, Meta(ge=0, le=NEVER)]
    key: bytes


class _LostRace(Stale):
    pass


_again_if_outrun = retry(
    retry=retry_if_exception_type(_LostRace),
    stop=stop_after_attempt(50),
    wait=wait_random(0, 0.05),
    reraise=True,
)


class LocalBackend(ABC):
    """A `Backend` that reaches the stores itself, and not through another fanin's API."""

    shards: int

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topics = settings.topics

    @abstractmethod
    def now_ms(self) -> int: ...

    @abstractmethod
    async def catalog(self) -> Catalog:
        """The nodes, with every change acknowledged so far."""

    @abstractmethod
    async def _append(self, write: Write) -> bool:
        """False if another write came first."""

    @abstractmethod
    async def _send(self, events: Sequence[tuple[Event, bytes]], headers: Headers) -> None: ...

    @abstractmethod
    async def _submit(self, commands: Sequence[tuple[Command, bytes]]) -> None: ...

    @abstractmethod
    async def _ask(self, command: Command, text: bytes) -> Reply: ...

    @abstractmethod
    async def _passed_on(self, execution: bytes) -> list[Published]:
        """Some of the latest discards and dead letters, among them this execution's."""

    @abstractmethod
    async def _dead_letters(self, before: str | None, limit: int) -> list[Published]:
        """Newest first. Going on from one's `cursor` gives those before it."""

    @abstractmethod
    async def check(self) -> None:
        """Raises `Unavailable` unless every store answers."""

    @abstractmethod
    async def _view(self, kind: WorkerKind, shard: int) -> StateView: ...

    @abstractmethod
    async def _find_result(
        self, topic: str, key: bytes, start: bytes, published_s: int
    ) -> bytes | None:
        """The last value that begins with `start`, of those published around that second."""

    @abstractmethod
    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str: ...

    @abstractmethod
    def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]: ...

    @abstractmethod
    async def close(self) -> None: ...

    async def nodes(self) -> list[Node]:
        return [plan.node for plan in (await self.catalog()).current.values()]

    async def apply(
        self, nodes: Sequence[Node], *, move_pending: bool = False, dry_run: bool = False
    ) -> list[NodeChange]:
        return await self._change(lambda _: nodes, move_pending=move_pending, dry_run=dry_run)

    async def create_node(self, node: Node) -> Node:
        def new(catalog: Catalog) -> list[Node]:
            if node.id in catalog.current:
                raise Conflict(f"there is already a node with the _id {node.id!r}", "_id")
            return [node]

        return (await self._change(new))[0].node

    async def patch_node(
        self,
        node_id: str,
        fields: dict[str, Any],
        *,
        move_pending: bool = False,
        versions: Sequence[int] | None = None,
    ) -> Node:
        """Replace these fields; with `versions`, only if the node is at one of them."""

        def patched(catalog: Catalog) -> list[Node]:
            old = _at_version(catalog, node_id, versions)
            if fields.get("_id", node_id) != node_id:
                raise Invalid("cannot be changed", "_id")
            return [parse_node(editable_fields(old) | fields)]

        return (await self._change(patched, move_pending=move_pending))[0].node

    @_again_if_outrun
    async def delete_node(self, node_id: str, versions: Sequence[int] | None = None) -> None:
        catalog = await self.catalog()
        _at_version(catalog, node_id, versions)
        edits = [Edit(node_id, catalog.next_version(node_id), None)]
        catalog.check(edits)
        await self._write(edits)

    @_again_if_outrun
    async def _change(
        self,
        wanted: Callable[[Catalog], Sequence[Node]],
        *,
        move_pending: bool = False,
        dry_run: bool = False,
    ) -> list[NodeChange]:
        catalog, owner = await self.catalog(), self.settings.owner_id
        edits, changes = propose(
            catalog, wanted(catalog), self.now_ms(), owner, move_pending=move_pending
        )
        if edits and not dry_run:
            await self._write(edits)
        return changes

    async def _write(self, edits: list[Edit]) -> None:
        if len(dumps(edits)) > MAX_NODES_BYTES:
            raise TooLarge(f"one change of nodes may take {MAX_NODES_BYTES:,} bytes at most")
        if not await self._append(Write(secrets.token_hex(8), edits)):
            raise _LostRace("other changes of nodes keep coming first")

    async def send(self, events: Sequence[bytes], headers: Headers = ()) -> None:
        await self._send(parse_each(events, parse_event), trace_headers(headers))

    async def submit(self, commands: Sequence[bytes]) -> None:
        await self._submit(parse_each(commands, parse_command))

    async def command(self, text: bytes) -> Reply:
        try:
            command = parse_command(text)
        except Invalid as problem:
            return refusal(text, problem)
        return await self._ask(command, text)

    async def place(self, node_id: str, position: Position) -> None:
        (await self.catalog()).require(node_id)
        await self._append(Write(secrets.token_hex(8), [], positions={node_id: position}))

    async def waiting_counts(self) -> dict[str, int]:
        return await count_waiting(await self._views("join"), await self.catalog())

    async def earliest_deadline_ms(self) -> int:
        earliest = NEVER
        for view in await self._views("join"):
            for index in await view.sizes():
                earliest = min([earliest, *(due for due, _ in await view.page(index, None, 1))])
        return time_of(earliest)

    async def waiting(
        self, node_id: str, after: str | None = None, limit: int = 100
    ) -> WaitingPage:
        await self._require_known(node_id)
        place = read_cursor(after, _PagePlace) if after else None
        slots, more = await _page(await self._views("join"), waiting_index(node_id), place, limit)
        catalog = await self.catalog()
        items = [
            waiting_summary(catalog.plan(node_id, join.version), names_in(key)[1], join)
            for key, slot in slots.items()
            if (join := decode_slot(slot).join)
        ]
        return WaitingPage(items, more and write_cursor(more))

    async def values(
        self, prefix: str = "", after: str | None = None, limit: int = 100
    ) -> ValuePage:
        """Stored values in order of `databaseId/key`, from those that start with `prefix`."""
        first = value_key(prefix)
        # Just before the first name that could match, for no UTF-8 holds the byte 255.
        start = _PagePlace(NEVER, first[:-1] + bytes([first[-1] - 1, 255]) if first[-1] else b"")
        place = read_cursor(after, _PagePlace) if after else start
        found, more = await _page(await self._views("accumulator"), VALUES_INDEX, place, limit)
        items = []
        for key, value in found.items():
            if value and key.startswith(first):
                database, _, name = name_in(key).partition("/")
                items.append(StoredValue(database, name, msgspec.Raw(value[DUE_BYTES:])))
        return ValuePage(items, write_cursor(more) if more and more[1].startswith(first) else None)

    async def rejected(self, execution_id: str) -> list[Rejection]:
        wanted = execution_id.encode()
        found = [
            r
            for r in await self._passed_on(wanted)
            if header(r.headers, "fanin.executionId") == wanted
        ]
        found.sort(key=lambda record: record.at, reverse=True)
        return [record.rejection() for record in found[:MOST_REJECTIONS]]

    async def dead_letters(self, before: str | None = None, limit: int = 100) -> RejectionPage:
        found = await self._dead_letters(before, limit)
        more = found and await self._dead_letters(found[-1].cursor, 1)
        return RejectionPage(
            [record.rejection() for record in found], found[-1].cursor if more else None
        )

    async def shard_of(self, execution_id: str) -> ShardStatus:
        return ShardStatus(0, 0)

    async def _views(self, kind: WorkerKind) -> list[StateView]:
        return [await self._view(kind, shard) for shard in range(self.shards)]

    async def execution(
        self, node_id: str, execution_id: str, wait_s: float = 0
    ) -> Waiting | Ended | None:
        await self._require_known(node_id)
        view = await self._view("join", home(execution_id.encode(), self.shards))
        key = slot_key(node_id, execution_id)
        marker_key, loop = mark_key(key), asyncio.get_running_loop()
        give_up_at = loop.time() + wait_s
        while True:
            found = await load_all(view, [key, marker_key])
            join = decode_slot(found[key]).join
            if join is None and (body := remembered(found[marker_key], self.now_ms() - 1000)):
                return await self._ended(node_id, execution_id, decode_marker(body))
            if loop.time() < give_up_at:
                await asyncio.sleep(WAIT_POLL_S)
                continue
            if join is None:
                return None
            pages = list((await load_all(view, page_keys(marker_key, join))).values())
            # A page is gone if the join has just ended.
            if all(pages):
                join.reports += [
                    report for page in pages for report in decode_page(page or b"").reports
                ]
                plan = (await self.catalog()).plan(node_id, join.version)
                return waiting_view(plan, execution_id, join)

    async def _ended(self, node_id: str, execution_id: str, marker: Marker) -> Ended:
        topic = (await self.catalog()).plan(node_id, marker.version).result_topics[marker.outcome]
        start = b'{"mergeNodeId":%b,' % dumps(node_id)
        text = await self._find_result(topic, execution_id.encode(), start, marker.published_s)
        return Ended(marker.outcome, marker.version, RESULT.decode(text) if text else None)

    async def _require_known(self, node_id: str) -> None:
        """A deleted node will do, as its joins may still wait."""
        catalog = await self.catalog()
        if not catalog.has_known(node_id):
            catalog.require(node_id)

    def _stream_topics(self, stream: Stream, catalog: Catalog) -> set[str]:
        passed_on = {self.topics.discarded, self.topics.dead_letters} if stream == "all" else set()
        return catalog.result_topics() | passed_on


def parse_each(texts: Sequence[bytes], parse: Callable[[bytes], T]) -> list[tuple[T, bytes]]:
    """Where there are several, an error's field starts with the place of the one that has it."""
    parsed = []
    for place, text in enumerate(texts):
        try:
            parsed.append((parse(text), text))
        except Invalid as problem:
            raise problem if len(texts) == 1 else problem.at(place) from None
    return parsed


async def count_waiting(views: Sequence[StateView], catalog: Catalog) -> dict[str, int]:
    sizes: Counter[bytes] = Counter()
    for own in await asyncio.gather(*(view.sizes() for view in views)):
        sizes.update(own)
    return {name: sizes[waiting_index(name)] for name in catalog.current}


async def load_all(view: StateView, keys: Sequence[bytes]) -> Changes:
    found: Changes = {}
    while missing := [key for key in keys if key not in found]:
        found |= await view.load(missing)
    return found


async def _page(
    views: list[StateView], index: bytes, after: DueEntry | None, limit: int
) -> tuple[Changes, DueEntry | None]:
    """The next entries of an index that all shards have a part of, and the last if there are more."""
    pages = await asyncio.gather(*(view.page(index, after, limit + 1) for view in views))
    holders = {key: view for view, page in zip(views, pages, strict=True) for _, key in page}
    entries = list(islice(heapq.merge(*pages), limit + 1))
    found: Changes = {}
    size = 0
    for place, (_, key) in enumerate(entries):
        if place == limit or size > FULL_STEP_BYTES:
            return found, entries[place - 1]
        found |= await holders[key].load([key])
        size += len(found[key] or b"")
    return found, None


def _at_version(catalog: Catalog, node_id: str, versions: Sequence[int] | None) -> Node:
    plan = catalog.require(node_id)
    if versions is not None and plan.version not in versions:
        raise Stale(f"node {node_id} is now at version {plan.version}")
    return plan.node
