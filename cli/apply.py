"""`fanin apply`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from ..engine.nodes.graph import subject_of
from ..schemas.errors import Conflict, Invalid, Misconfigured, Stale
from ..schemas.jsontext import dumps, loads
from ..schemas.nodes import Node, NodeChange
from ..service.interface import Service
from ..service.node_files import read_with_files
from .output import counted, note, print_text

_DONE = {"create": "created", "update": "updated", "delete": "deleted", "unchanged": "unchanged"}


async def apply(
    service: Service,
    paths: Sequence[str],
    *,
    apply_to_pending: bool,
    dry_run: bool,
    prune: bool,
    allow_quorum: bool,
) -> bool:
    """Whether anything has changed, or would."""
    notes: list[str] = []
    found = read_with_files(paths, notes.append)
    nodes = [node for node, _ in found.values()]
    change = partial(
        service.apply,
        nodes,
        apply_to_pending=apply_to_pending,
        prune=prune,
        allow_quorum=allow_quorum,
    )
    try:
        if prune and not dry_run:
            _announce_deletions(await change(dry_run=True))
        changes = await change(dry_run=dry_run)
    except Invalid as problem:
        name = subject_of(problem)
        raise Invalid(
            f"{found[name][1] if name in found else ', '.join(paths)}: {problem}"
        ) from None
    except Stale:
        raise
    except Conflict as conflict:
        raise Conflict(f"--prune cannot delete a node that is still needed: {conflict}") from None
    for own in changes:
        _show(own, dry_run=dry_run)
        notes += own.notes or ()
    for text in dict.fromkeys(notes):
        note(text)
    if not apply_to_pending and any(own.action == "update" for own in changes):
        note(
            "joins that already wait keep their version, and so do events that wait for their "
            "turn; --apply-to-pending moves them"
        )
    return any(own.action != "unchanged" for own in changes)


async def require_owner(service: Service, owner_id: str) -> None:
    """A server writes and prunes as its own owner, which a dry run of a new node shows."""
    (change,) = await service.apply([Node()], dry_run=True)
    if change.node.owner_id != owner_id:
        raise Misconfigured(
            f"this server writes nodes as the owner {change.node.owner_id!r}, not {owner_id!r}: "
            "leave out --owner-id and FANIN_OWNER_ID, or use that owner's server, --kafka or --data"
        )


def _announce_deletions(changes: Sequence[NodeChange]) -> None:
    if nodes := [change.node for change in changes if change.action == "delete"]:
        names = ", ".join(node.id for node in nodes)
        note(f"pruning {counted(len(nodes), 'node')} of the owner {nodes[0].owner_id}: {names}")


def _show(change: NodeChange, *, dry_run: bool) -> None:
    would = "would be " if dry_run and change.action != "unchanged" else ""
    print_text(f"{change.node.id}: {would}{_DONE[change.action]}, version {change.node.version}")
    for field, old, new in _differences(change):
        before, after = dumps(old).decode(), dumps(new).decode()
        if before == after:
            is_stated = field in loads(dumps(change.node))
            before, after = ("unstated", after) if is_stated else (before, "unstated")
        print_text(f"  {field}: {before} -> {after}")


def _differences(change: NodeChange) -> Iterator[tuple[str, Any, Any]]:
    for field, (old, new) in change.fields.items():
        if field == "publish" and old and new and len(old) == len(new):
            # Its entries are long, and most changes are to one.
            pairs = enumerate(zip(old, new, strict=True))
            yield from ((f"{field}[{n}]", a, b) for n, (a, b) in pairs if dumps(a) != dumps(b))
        else:
            yield field, old, new
