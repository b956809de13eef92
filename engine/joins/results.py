"""A join's reports made into its result, or into a view of it while it waits."""

from operator import attrgetter
from typing import Final

from msgspec import UNSET, Raw, UnsetType

from ...schemas.events import Event
from ...schemas.jsontext import NULL, dumps
from ...schemas.limits import MAX_RESULT_BYTES
from ...schemas.results import Branch, MissingBranch, Outcome, Result, Waiting, WaitingSummary
from ...schemas.times import format_time
from ..nodes.expressions import ExpressionFailed, Outgrown
from ..nodes.plan import Plan
from .bundles import build_bundles
from .join import CONTEXT, Join, Report

OUTGROWN: Final = f"the result would be larger than {MAX_RESULT_BYTES:,} bytes"
# The least that a branch adds to a result, besides its name and payload.
BRANCH_BYTES: Final = len(dumps(Branch(0, "", "success", Raw(), format_time(0))))

_INDEX: Final = attrgetter("index")


def build_result(
    plan: Plan, execution: str, join: Join, outcome: Outcome, completed_at: int, *, released: bool
) -> tuple[Result, bytes]:
    """The result and its JSON. All of the join's reports must be in `join.reports`."""
    context, reports = _sorted(join)
    result = Result(
        plan.id, execution, plan.node.mode, outcome, format_time(completed_at), _branches(reports)
    )
    result.timed_out, result.released, result.context = outcome == "timed_out", released, context
    if released or outcome not in ("merged", "skipped"):
        result.missing_branches = _missing(plan, join, reports)
    try:
        if join.size > MAX_RESULT_BYTES:
            raise Outgrown
        if plan.has_bundles and outcome in ("merged", "timed_out"):
            _add_bundles(result, plan, join, reports)
        text = dumps(result)
        if len(text) > MAX_RESULT_BYTES:
            raise Outgrown
    except Outgrown:
        for branch in result.branches:
            branch.payload = NULL
        result.outcome, result.timed_out, result.error = "failed", False, OUTGROWN
        result.context, result.bundles = UNSET, None
        result.missing_branches = _missing(plan, join, reports)
        text = dumps(result)
    return result, text


def as_event(plan: Plan, execution: str, join: Join, report: Report) -> bytes:
    """A report as an event that could be sent again."""
    event = Event(plan.id, execution, payload=Raw(report.payload))
    if report.index == CONTEXT:
        event.type = "open"
    else:
        event.node_id, event.status = report.name, report.status
        event.branch_index = report.index if join.positional else None
    event.expected_branch_count = join.announced
    return dumps(event)


def waiting_view(plan: Plan, execution: str, join: Join) -> Waiting:
    context, reports = _sorted(join)
    summary = waiting_summary(plan, execution, join)
    return Waiting(
        plan.id,
        execution,
        plan.version,
        summary.opened_at,
        summary.deadline,
        _branches(reports),
        _missing(plan, join, reports),
        context,
    )


def waiting_summary(plan: Plan, execution: str, join: Join) -> WaitingSummary:
    deadline = None if join.deadline is None else format_time(join.deadline)
    count = plan.count(join.announced, join.positional)
    return WaitingSummary(execution, format_time(join.opened_at), deadline, join.heard, count)


def _sorted(join: Join) -> tuple[Raw | UnsetType, list[Report]]:
    reports = sorted(join.reports, key=_INDEX)
    return (Raw(reports[0].payload), reports[1:]) if join.has_context else (UNSET, reports)


def _branches(reports: list[Report]) -> list[Branch]:
    return [Branch(r.index, r.name, r.status, Raw(r.payload), format_time(r.at)) for r in reports]


def _missing(plan: Plan, join: Join, reports: list[Report]) -> list[MissingBranch]:
    reported = {report.index for report in reports}
    if plan.inputs:
        mattering = sorted(plan.positions[name] for name in plan.hits)
        return [MissingBranch(i, plan.inputs[i]) for i in mattering if i not in reported]
    count = plan.count(join.announced, join.positional) or 0
    return [MissingBranch(index, None) for index in range(count) if index not in reported]


def _add_bundles(result: Result, plan: Plan, join: Join, reports: list[Report]) -> None:
    try:
        room = MAX_RESULT_BYTES - join.size
        result.bundles = build_bundles(plan, reports, bool(join.positional), room)
    except ExpressionFailed as error:
        result.error = str(error)
        if result.outcome == "merged":
            result.outcome = "failed"
            result.missing_branches = _missing(plan, join, reports)
