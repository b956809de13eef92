"""Looking at the state that the shards hold between them, without changing it."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Sequence
from itertools import islice
from typing import Annotated, NamedTuple

from msgspec import Meta, Raw

from ..backends.ports import StateView
from ..backends.views import Views, load_all
from ..engine.accumulator.stored import VALUES_INDEX, decode_value, has_expired, name_in, value_key
from ..engine.joins.join import Join
from ..engine.joins.stored import (
    decode_join,
    gather,
    is_slot_key,
    outer_keys,
    parts_of,
    waiting_index,
)
from ..engine.joins.views import is_small, waiting_summary
from ..engine.records import home
from ..engine.state import NEVER, Changes, ttl_key
from ..engine.step import FULL_STEP_BYTES, DueEntry
from ..schemas.commands import StoredValue, ValuePage
from ..schemas.results import Ended, Waiting, WaitingPage
from .cursors import read_cursor, write_cursor
from .interface import DirectService

# Lookups that are under way together share their reads.
AT_ONCE = 100

# What one shard has of an index.
_Part = tuple[StateView, bytes]


class _LastEntry(NamedTuple):
    due: Annotated[int, Meta(ge=0, le=NEVER)]
    key: bytes


async def look_up(
    service: DirectService, node_id: str, ids: Sequence[str]
) -> AsyncIterator[tuple[str, Waiting | Ended | None]]:
    """Many joins as they stand, but an ended one without its result."""
    for start in range(0, len(ids), AT_ONCE):
        some = ids[start : start + AT_ONCE]
        found = await asyncio.gather(*(service.standing(node_id, own) for own in some))
        for pair in zip(some, found, strict=True):
            yield pair


async def gather_join(view: StateView, join: Join, key: bytes) -> bool:
    """False if its pages or its list cannot be had, because the join in this slot has just changed."""
    if not (keys := outer_keys(ttl_key(key), join)):
        gather(join, [])
        return True
    found = await load_all(view, keys)
    values = [value for own in keys if (value := found[own])]
    # A later join under the same id has the same keys, so the slot must still be this one's.
    now = decode_join((await view.load([key]))[key])
    is_same = now is not None and (now.opened_at, now.attempt) == (join.opened_at, join.attempt)
    if is_whole := is_same and len(values) == len(keys):
        gather(join, values)
    return is_whole


async def waiting_page(
    service: DirectService, views: Views, node_id: str | None, after: str | None, limit: int
) -> WaitingPage:
    """Of one node or of all, nearest deadline first."""
    start = read_cursor(after, _LastEntry) if after else None
    slots, last = await _page(await _waiting_parts(views, node_id), start, limit)
    # Read afterwards, so that it has every version that those joins name.
    catalog, items = await service.catalog(), []
    for key, slot in slots.items():
        if join := decode_join(slot):
            name, execution = parts_of(key)
            plan, view = catalog.plan(name, join.version), views[home(execution, len(views))]
            is_gathered = is_small(plan, join) and await gather_join(view, join, key)
            items.append(waiting_summary(plan, execution.decode(), join, is_gathered=is_gathered))
    return WaitingPage(items, last and write_cursor(last))


async def _waiting_parts(views: Views, node_id: str | None) -> list[_Part]:
    if node_id is not None:
        return [(view, waiting_index(node_id)) for view in views]
    sizes = await asyncio.gather(*(view.sizes() for view in views))
    return [
        (view, index)
        for view, own in zip(views, sizes, strict=True)
        for index, size in own.items()
        if size and is_slot_key(index)
    ]


async def stored_values(
    views: Views, prefix: str, after: str | None, limit: int, now_ms: int
) -> ValuePage:
    """A value that has expired is left out even before it has been deleted."""
    first = value_key(prefix)
    # Just before the first name that could match, for no UTF-8 holds the byte 255.
    start = _LastEntry(NEVER, first[:-1] + bytes([first[-1] - 1, 255]) if first[-1] else b"")
    parts = [(view, VALUES_INDEX) for view in views]
    found, last = await _page(parts, read_cursor(after, _LastEntry) if after else start, limit)
    items = []
    for key, entry in found.items():
        if entry and key.startswith(first):
            value, expires_ms = decode_value(entry)
            if not has_expired(expires_ms, now_ms):
                database, _, name = name_in(key).partition("/")
                items.append(StoredValue(database, name, Raw(value)))
    return ValuePage(items, write_cursor(last) if last and last[1].startswith(first) else None)


async def _page(
    parts: Sequence[_Part], after: DueEntry | None, limit: int
) -> tuple[Changes, DueEntry | None]:
    """The next entries of these parts together, and the last if there are more."""
    pages: list[list[DueEntry]] = []
    for start in range(0, len(parts), AT_ONCE):
        some = parts[start : start + AT_ONCE]
        pages += await asyncio.gather(*(view.page(index, after, limit + 1) for view, index in some))
    holders = {key: view for (view, _), page in zip(parts, pages, strict=True) for _, key in page}
    entries = list(islice(heapq.merge(*pages), limit + 1))
    found: Changes = {}
    size = 0
    for number, (_, key) in enumerate(entries):
        if number == limit or size > FULL_STEP_BYTES:
            return found, entries[number - 1]
        found |= await holders[key].load([key])
        size += len(found[key] or b"")
    return found, None
