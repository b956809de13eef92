"""`fanin apply`."""

from ..backends.interface import Backend
from ..backends.node_files import read_nodes
from ..schemas.errors import Invalid
from ..schemas.jsontext import dumps
from .output import note, print_text

_DONE = {"create": "created", "update": "updated", "unchanged": "unchanged"}
_PLANNED = {"create": "would be created", "update": "would be updated", "unchanged": "unchanged"}


async def apply(backend: Backend, path: str, *, move_pending: bool, dry_run: bool) -> None:
    nodes = read_nodes(path)
    try:
        changes = await backend.apply(nodes, move_pending=move_pending, dry_run=dry_run)
    except Invalid as problem:
        raise Invalid(f"{path}: {problem}") from None
    for change in changes:
        action = (_PLANNED if dry_run else _DONE)[change.action]
        print_text(f"{change.node.id}: {action}, version {change.node.version}")
        for field, (old, new) in change.fields.items():
            print_text(f"  {field}: {dumps(old).decode()} -> {dumps(new).decode()}")
    if not move_pending and any(change.action == "update" for change in changes):
        note("joins that already wait keep their version; --apply-to-pending moves them")
