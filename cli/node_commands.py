"""The commands that work on nodes, and their flags."""

from typing import TYPE_CHECKING

import click

from ..backends.settings import Settings
from .options import with_service, with_settings

if TYPE_CHECKING:
    from ..service.interface import Service


@click.command()
@click.argument("nodes", nargs=-1, required=True)
@with_settings("prefix")
def check(settings: Settings, nodes: tuple[str, ...]) -> None:
    """List every problem in files and folders of nodes, with no server."""
    from .check import check

    raise SystemExit(check(nodes, settings.topics))


@click.command()
@click.argument("nodes", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--exit-code", is_flag=True, help="With --dry-run, exit 1 if anything would change.")
@click.option("--prune", is_flag=True, help="Delete this owner's nodes that the files lack.")
@click.option(
    "--apply-to-pending", is_flag=True, help="Move waiting joins to the new versions too."
)
@click.option(
    "--allow-quorum", is_flag=True, help="Add inputs though the count then becomes a quorum."
)
@with_service
async def apply(
    service: "Service",
    nodes: tuple[str, ...],
    dry_run: bool,
    exit_code: bool,
    prune: bool,
    apply_to_pending: bool,
    allow_quorum: bool,
) -> int:
    """Create or update the nodes in YAML or JSON files, and in folders of them."""
    from .apply import apply, require_owner

    if exit_code and not dry_run:
        raise click.UsageError("--exit-code needs --dry-run")
    if (owner_id := click.get_current_context().params["owner_id"]) is not None:
        await require_owner(service, owner_id)
    differs = await apply(
        service,
        nodes,
        apply_to_pending=apply_to_pending,
        dry_run=dry_run,
        prune=prune,
        allow_quorum=allow_quorum,
    )
    return int(exit_code and differs)


@click.command()
@click.argument("node")
@with_service
async def delete(service: "Service", node: str) -> None:
    """Delete a node, and say how many joins still wait on it."""
    from .delete import delete

    await delete(service, node)


COMMANDS = [check, apply, delete]
