"""Finding the joins that a change with applyToPending cannot move, so that its author hears of them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from ..backends.views import Views, entries_of
from ..engine.joins.stored import decode_join, parts_of, waiting_index
from ..schemas.errors import Misconfigured, Unavailable
from ..schemas.nodes import LeftBehind, NodeChange
from .interface import SEARCH_S

MOST_LISTED = 20


async def note_left_behind(
    views: Callable[[], Awaitable[Views]], unmovable: Sequence[tuple[NodeChange, list[int]]]
) -> None:
    """Each change comes with the versions that it cannot move. All share one search's time."""
    stop_at = asyncio.get_running_loop().time() + SEARCH_S
    for change, versions in unmovable:
        if not versions:
            continue
        left = LeftBehind([], 0, False, [])
        # The change has been made, and an error here would say that it had not.
        with suppress(TimeoutError, Unavailable, Misconfigured):
            async with asyncio.timeout_at(stop_at):
                await _count(await views(), change.node.id, set(versions), left)
        left.versions = sorted(left.versions) if left.complete else versions
        if left.versions:
            change.left_behind = left
            change.notes = [*(change.notes or ()), _note(change, left)]


async def _count(views: Views, node_id: str, versions: set[int], left: LeftBehind) -> None:
    # A join whose deadline moves meanwhile is listed twice.
    seen: set[bytes] = set()
    for view in views:
        async for key, slot in entries_of(view, waiting_index(node_id)):
            if (join := decode_join(slot)) and join.version in versions and key not in seen:
                seen.add(key)
                left.count += 1
                if join.version not in left.versions:
                    left.versions.append(join.version)
                if left.count <= MOST_LISTED:
                    left.execution_ids.append(parts_of(key)[1].decode())
    left.complete = True


def _note(change: NodeChange, left: LeftBehind) -> str:
    versions = f"version{'s' * (len(left.versions) > 1)} {', '.join(map(str, left.versions))}"
    why = "the node was deleted" if change.action == "create" else "its inputs have changed"
    joins = (
        f"{'' if left.complete else 'at least '}{left.count:,} waiting join{'s' * (left.count > 1)}"
    )
    said = f"{joins if left.count else 'joins that wait'} on {versions} cannot be moved, as {why} since"
    if not left.count:
        return f"{said}; they could not be counted (node {change.node.id})"
    others = ", and others" if left.count > len(left.execution_ids) else ""
    return f"{said}: {', '.join(left.execution_ids)}{others} (node {change.node.id})"
