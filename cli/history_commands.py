"""The commands that look back and repair, and their flags."""

from typing import TYPE_CHECKING, Any, get_args

import click

from ..backends.settings import Settings, wall_clock_ms
from ..schemas.errors import Invalid
from ..schemas.events import DISCARD_REASONS, Reason
from ..schemas.history import LetterFilter, ResultFilter, Span
from ..schemas.limits import MAX_ATTEMPT
from ..schemas.nodes import Outcome
from ..schemas.repair import EndedPick, EndingEvent, LetterPick, Reopenable, WaitingPick
from ..schemas.shorthand import UNITS, seconds_in
from ..schemas.times import parse_when
from .options import with_service, with_settings

if TYPE_CHECKING:
    from ..service.interface import Service


def _time(_context: Any, _option: Any, given: str | None) -> str | None:
    try:
        if given is not None:
            parse_when(given, wall_clock_ms(), "")
    except Invalid as problem:
        raise click.BadParameter(str(problem)) from None
    return given


def _age(_context: Any, _option: Any, given: str | None) -> str | None:
    if given is not None and seconds_in(given) is None:
        raise click.BadParameter(f"must be a span {UNITS}")
    return given


def _check(pick: WaitingPick | EndedPick, flags: str) -> None:
    try:
        pick.check()
    except Invalid:
        raise click.UsageError(f"either name EXECUTIONS, or pick them with {flags}") from None


_TIME: dict[str, Any] = {"metavar": "T", "callback": _time}
_since = click.option("--since", help="A time, or a span back from now such as 7d.", **_TIME)
_until = click.option("--until", help="Like --since.", **_TIME)
_node = click.option("--node", help="Only this node's.")
_missing = click.option("--missing", metavar="BRANCH", help="Only those that lack this branch.")
_dry_run = click.option("--dry-run", is_flag=True, help="List them, and send nothing.")


@click.command()
@click.argument("nodes", nargs=-1, required=True)
@click.option("--since", required=True, help="A time, or a span back from now such as 7d.", **_TIME)
@_until
@click.option("--compare", is_flag=True, help="Print only the joins that would end differently.")
@with_settings("kafka", "kafka_config", "schema_registry", "prefix")
def replay(
    settings: Settings, nodes: tuple[str, ...], since: str, until: str | None, compare: bool
) -> None:
    """Run the nodes in these files over past traffic on Kafka. It only reads."""
    import asyncio

    from .replay import replay

    span = Span(since=since, until=until)
    raise SystemExit(asyncio.run(replay(settings, nodes, span, compare=compare)))


@click.command()
@_node
@click.option(
    "--outcome", multiple=True, type=click.Choice(get_args(Outcome), case_sensitive=False)
)
@_since
@_until
@_missing
@click.option("--execution", "execution_id", metavar="ID", help="Only this execution's.")
@click.option("--summary", is_flag=True, help="Count them by outcome and by missing branch.")
@with_service
async def history(
    service: "Service", outcome: tuple[Outcome, ...], summary: bool, **fields: Any
) -> None:
    """Print past results, newest first."""
    from .history import print_history, print_summary

    wanted = ResultFilter(outcome=list(outcome), **fields)
    await (print_summary if summary else print_history)(service, wanted)


def _ending(event: EndingEvent, help: str) -> click.Command:
    @click.command(event, help=help)
    @click.argument("node")
    @click.argument("executions", nargs=-1)
    @click.option(
        "--older-than", metavar="SPAN", callback=_age, help="Those that have waited so long."
    )
    @_missing
    @click.option("--all", is_flag=True, help="All that wait.")
    @_dry_run
    @with_service
    async def end(
        service: "Service", node: str, executions: tuple[str, ...], dry_run: bool, **fields: Any
    ) -> int:
        from .repair import report

        pick = WaitingPick(execution_ids=[*executions] or None, **fields)
        _check(pick, "--older-than, --missing or --all")
        return report(event, await service.end_joins(node, event, pick, dry_run=dry_run), dry_run)

    return end


@click.command()
@click.argument("node")
@click.argument("executions", nargs=-1)
@_since
@_until
@click.option(
    "--outcome",
    type=click.Choice(get_args(Reopenable), case_sensitive=False),
    help="Only those that ended so.",
)
@_missing
@click.option(
    "--attempt",
    type=click.IntRange(1, MAX_ATTEMPT - 1),
    help="Only those whose latest attempt is this.  [default: 1, or any for EXECUTIONS]",
)
@_dry_run
@with_service
async def reopen(
    service: "Service", node: str, executions: tuple[str, ...], dry_run: bool, **fields: Any
) -> int:
    """Give joins that timed out or failed a next attempt, with the branches that they had."""
    from .repair import report

    pick = EndedPick(execution_ids=[*executions] or None, **fields)
    _check(pick, "--since, --until, --outcome, --missing or --attempt")
    return report("reopen", await service.reopen(node, pick, dry_run=dry_run), dry_run)


@click.command()
@click.option(
    "--reason",
    multiple=True,
    type=click.Choice(
        [r for r in get_args(Reason) if r not in DISCARD_REASONS], case_sensitive=False
    ),
)
@_node
@_since
@_until
@click.option(
    "--print", "printing", is_flag=True, help="Print their values as lines, and send nothing."
)
@click.option("--dry-run", is_flag=True, help="Count them, and send nothing.")
@with_service
async def redrive(
    service: "Service", reason: tuple[Reason, ...], printing: bool, dry_run: bool, **fields: Any
) -> int:
    """Send dead letters in again, oldest first."""
    from .redrive import print_letters, redrive

    if printing:
        return await print_letters(service, LetterFilter(reason=list(reason), **fields))
    return await redrive(service, LetterPick(reason=list(reason), **fields), dry_run=dry_run)


COMMANDS = [
    replay,
    history,
    _ending("cancel", "Cancel these joins, or the waiting ones that are picked."),
    _ending(
        "release", "Merge these joins with what they have, or the waiting ones that are picked."
    ),
    reopen,
    redrive,
]
