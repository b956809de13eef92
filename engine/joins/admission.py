"""Whether a join can use an event, and what using it changes."""

from typing import NamedTuple, cast

from ...schemas.events import Reason
from ...schemas.jsontext import dumps
from ...schemas.limits import MAX_BRANCHES
from ...schemas.results import Outcome
from ..nodes.plan import Plan
from ..records import trace_headers
from .arrivals import Arrival
from .join import CONTEXT, Join, Report
from .results import BRANCH_BYTES
from .verdict import count_report


class Refusal(NamedTuple):
    reason: Reason
    message: str
    # How its join had ended, if it came late.
    outcome: Outcome | None = None


def check_count(plan: Plan, join: Join, count: int) -> Refusal | None:
    if plan.inputs:
        problem = "the node lists its inputs, so an event cannot give expectedBranchCount"
    elif join.announced not in (None, count):
        problem = f"expectedBranchCount is {count}, but an earlier event said {join.announced}"
    elif join.highest_index >= count:
        problem = f"expectedBranchCount is {count}, but branch {join.highest_index} has reported"
    else:
        return None
    return Refusal("count_conflict", problem)


def identify(plan: Plan, join: Join, arrived: Arrival) -> int | str | Refusal:
    """What tells this branch from the others: its position, or on an open node maybe its name."""
    name, index = arrived.name, arrived.index
    if not plan.inputs:
        if join.positional not in (None, index is not None):
            problem = "the events of one join must all have a branchIndex, or all lack it"
            return Refusal("unknown_branch", problem)
        return cast(str, name) if index is None else index
    if name is None:
        if index is not None and index < len(plan.inputs):
            return index
        return Refusal("unknown_branch", f"the node has no input at branchIndex {index}")
    position = plan.positions.get(name)
    if position is None:
        return Refusal("unknown_branch", f"the node has no input {name!r}")
    if index is not None and index != position:
        return Refusal("unknown_branch", f"{name!r} is at branchIndex {position}, not {index}")
    return position


def identity(plan: Plan, join: Join, report: Report) -> int | str | None:
    return report.index if plan.inputs or join.positional else report.name


def check_room(plan: Plan, join: Join, arrived: Arrival) -> Refusal | None:
    """Whether an open node's join has room for a branch that has not yet reported."""
    announced = arrived.count
    positional = arrived.index is not None
    count = plan.count(join.announced if announced is None else announced, positional)
    index = join.reported if arrived.index is None else arrived.index
    if count is not None and index >= count:
        return Refusal("unknown_branch", f"the join has {count} branches, counted from 0")
    if index >= MAX_BRANCHES:
        return Refusal("too_large", f"a join may have {MAX_BRANCHES:,} branches at most")
    return None


def repeat(first: str, arrived: Arrival) -> Refusal:
    if first == arrived.status:
        return Refusal("duplicate", "this branch has already reported")
    return Refusal("status_conflict", f"this branch has reported {first}, and that stands")


def add_branch(plan: Plan, join: Join, arrived: Arrival, branch: int | str) -> None:
    if isinstance(branch, int) and plan.inputs:
        index = branch
        name: str | None = plan.inputs[index]
        size = BRANCH_BYTES + len(plan.inputs[index])
    else:
        join.positional = isinstance(branch, int)
        index, name = branch if isinstance(branch, int) else join.reported, arrived.name
        join.highest_index = max(join.highest_index, index)
        size = BRANCH_BYTES + len(dumps(name)) - len('""')
    record, payload = arrived.record, arrived.payload or b"null"
    report = Report(index, name, arrived.status, record.at, payload, record.origin, record.offset)
    if record.headers and (trace := trace_headers(record.headers)):
        report.traceparent = trace[0][1]
        join.trace = join.trace or []
    join.reports.append(report)
    join.reported += 1
    size += len(payload)
    join.size += size
    join.unpaged_size += size
    count_report(plan, join, report)
    if record.at > join.restarted_at:
        join.restarted_at = record.at
        if plan.restarts_timeout:
            join.deadline = plan.deadline(record.at)


def add_context(join: Join, arrived: Arrival) -> bool:
    record, payload = arrived.record, arrived.payload or b"null"
    if join.has_context or payload == b"null":
        return False
    report = Report(CONTEXT, None, "success", record.at, payload, record.origin, record.offset)
    join.reports.append(report)
    join.has_context = True
    join.size += len(payload)
    join.unpaged_size += len(payload)
    return True


def migrate(join: Join, plan: Plan) -> None:
    """Put a join, with all its reports at hand, on another version of its node."""
    join.version = plan.version
    join.deadline = plan.deadline(join.restarted_at if plan.restarts_timeout else join.opened_at)
    count = plan.count(join.announced, join.positional)
    if join.positional and count is not None and count <= join.highest_index:
        # A position that has reported stays within the join, or it would stand in for a missing one.
        join.announced = join.highest_index + 1
    join.heard = join.hits = join.skips = join.skip_hits = join.failures = 0
    for report in join.reports:
        if report.index != CONTEXT:
            count_report(plan, join, report)
