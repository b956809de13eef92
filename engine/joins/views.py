"""What a lookup shows of a join that waits."""

from typing import cast

from msgspec import UNSET, Raw, UnsetType

from ...schemas.events import Status
from ...schemas.results import Branch, PendingBranch, Waiting, WaitingSummary
from ...schemas.times import format_time
from ..nodes.plan import Plan
from .admission import check_room
from .join import UNPLACED, Join, Report, identity
from .results import in_order, missing_of
from .verdict import awaits_open, hits_needed

MOST_MISSING_NAMED = 5
# Past any of these, a list of joins does not say what one lacks.
_SMALL_BRANCHES = 1000
_SMALL_BYTES = 64 * 1024
_SMALL_OUTER_ENTRIES = 16


def waiting_view(plan: Plan, execution: str, join: Join) -> Waiting:
    """The join must have been gathered."""
    context, reports = in_order(join)
    return Waiting(
        plan.id,
        execution,
        plan.version,
        format_time(join.opened_at),
        _deadline(join),
        [_branch(report) for report in reports],
        missing_of(plan, join, reports),
        UNSET if context is None else Raw(context),
        join.attempt,
        _pending(plan, join, reports),
        awaits_open(plan, join),
        _needs(plan, join),
        bool(join.positional),
    )


def is_small(plan: Plan, join: Join) -> bool:
    """Whether it is cheap to gather, and to list its missing branches."""
    outer_entries = join.pages + join.list_parts
    return (plan.count(join.announced) or 0) <= _SMALL_BRANCHES and (
        not outer_entries or (outer_entries <= _SMALL_OUTER_ENTRIES and join.size <= _SMALL_BYTES)
    )


def waiting_summary(plan: Plan, execution: str, join: Join, *, is_gathered: bool) -> WaitingSummary:
    names = None
    if is_gathered:
        missing = missing_of(plan, join, in_order(join)[1])[:MOST_MISSING_NAMED]
        names = [own.webhook_id or f"#{own.branch_index}" for own in missing]
    return WaitingSummary(
        execution,
        format_time(join.opened_at),
        _deadline(join),
        join.heard,
        plan.count(join.announced),
        plan.id,
        plan.version,
        names,
        _needs(plan, join),
    )


def _deadline(join: Join) -> str | None:
    return None if join.deadline is None else format_time(join.deadline)


def _needs(plan: Plan, join: Join) -> int | UnsetType:
    """Only where the missing branches do not say it."""
    needed, count = hits_needed(plan, join) or 0, plan.count(join.announced)
    return UNSET if needed < 1 or count == join.heard + needed else needed


def _branch(report: Report) -> Branch:
    status, at = cast(Status, report.status), format_time(report.at)
    return Branch(report.index, report.name, status, Raw(report.payload), at)


def _pending(plan: Plan, join: Join, reports: list[Report]) -> list[PendingBranch]:
    """Those that said so, and may still report. A later event can show that the join has no such branch."""
    seen, pending = {identity(plan, join, report) for report in reports}, []
    for note in join.reports:
        if note.status != "pending" or identity(plan, join, note) in seen:
            continue
        seen.add(identity(plan, join, note))
        index = None if note.index == UNPLACED else note.index
        is_listed = plan.inputs or join.list_parts
        is_alike = join.positional in (None, index is not None)
        if is_listed or (is_alike and check_room(plan, join, index, None) is None):
            pending.append(PendingBranch(index, note.name, format_time(note.at)))
    return pending
