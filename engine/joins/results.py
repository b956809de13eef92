"""A join's reports made into its result, or into a warning."""

from operator import attrgetter
from typing import Final, Literal, final

from librt.strings import BytesWriter
from msgspec import Raw
from mypy_extensions import mypyc_attr

from ...schemas.jsontext import dumps
from ...schemas.limits import HEADROOM_BYTES
from ...schemas.nodes import Outcome
from ...schemas.results import Branch, MissingBranch
from ...schemas.times import format_time
from ..nodes.budget import Budget, Outgrown
from ..nodes.expressions import ExpressionFailed
from ..nodes.plan import Plan
from ..step import Step
from ..varints import write_decimal
from .bundles import build_bundles
from .join import Join, Report

# The least that a branch adds to a result, besides its name and payload.
BRANCH_BYTES: Final = len(dumps(Branch(0, "", "success", Raw(), format_time(0))))

# How the `error` of a result starts that has lost its payloads.
OUTGROWN: Final = "the result would be larger than"

# How the times of recent hours start. `lru_cache` would be a call out of compiled code.
_HOURS: Final[dict[int, bytes]] = {}
_MOST_HOURS: Final = 4096
_SECONDS: Final = [b"%02d:%02d." % divmod(second, 60) for second in range(3600)]
_INDEX: Final = attrgetter("index")


@final
@mypyc_attr(acyclic=True)
class Ending:
    """How and when a join ends, or that it is still waiting.

    Building its result fills in the rest, and may make it a failure.
    """

    def __init__(
        self, outcome: Outcome | Literal["waiting"], at: int, *, released: bool = False
    ) -> None:
        self.outcome = outcome
        self.at = at
        self.released = released
        self.cancellation: bytes | None = None
        self.missing: list[MissingBranch] | None = None
        self.bundles: list[Raw] | None = None
        self.error: str | None = None
        # Then the result has no payloads, and `error` says why.
        self.has_outgrown = False


def build_result(
    step: Step, plan: Plan, execution: bytes, join: Join, ending: Ending, most_bytes: int
) -> bytes:
    """A `Result` as JSON, or a `JoinWarning`. The join must have been gathered."""
    context, reports = in_order(join)
    if ending.released or ending.outcome not in ("merged", "skipped"):
        ending.missing = missing_of(plan, join, reports)
    try:
        if join.size > most_bytes:
            raise Outgrown
        if plan.has_bundles and ending.outcome in ("merged", "timed_out"):
            _add_bundles(ending, plan, join, reports, most_bytes, step.budget)
        text = _json(step.scratch(), plan, execution, join, ending, reports, context)
        if len(text) > most_bytes:
            raise Outgrown
    except Outgrown:
        ending.has_outgrown, ending.bundles, ending.cancellation = True, None, None
        if ending.outcome != "waiting":
            ending.outcome = "failed"
        ending.error = f"{OUTGROWN} {most_bytes:,} bytes"
        ending.missing = missing_of(plan, join, reports)
        emptied = [Report(r.index, r.name, r.status, r.at, b"null", "", 0) for r in reports]
        text = _json(step.scratch(), plan, execution, join, ending, emptied, None)
        if len(text) > most_bytes + HEADROOM_BYTES // 2:
            # The mere lists of many branches are too long for a chain to store.
            ending.missing = []
            text = _json(step.scratch(), plan, execution, join, ending, [], None)
    return text


def _json(
    out: BytesWriter,
    plan: Plan,
    execution: bytes,
    join: Join,
    ending: Ending,
    reports: list[Report],
    context: bytes | None,
) -> bytes:
    """What `dumps` would make of the `Result` or the `JoinWarning`, without its objects."""
    is_warning = ending.outcome == "waiting"
    # No character of a node's id needs an escape.
    out.write(b'{"mergeNodeId":"')
    out.write(plan.id.encode())
    out.write(b'","executionId":')
    _write_string(out, execution)
    out.write(b',"mode":"')
    out.write(plan.mode.encode())
    out.write(b'","outcome":"')
    out.write(ending.outcome.encode())
    out.write(b'","warnedAt":' if is_warning else b'","completedAt":')
    _write_time(out, ending.at)
    out.write(b',"branches":[')
    for number, report in enumerate(reports):
        out.write(b',{"branchIndex":' if number else b'{"branchIndex":')
        write_decimal(out, report.index)
        out.write(b',"webhookId":')
        _write_string(out, None if report.name is None else report.name.encode())
        out.write(b',"status":"')
        out.write(report.status.encode())
        out.write(b'","payload":')
        out.write(report.payload)
        out.write(b',"receivedAt":')
        _write_time(out, report.at)
        out.write(b"}")
    out.write(b"]")
    if ending.outcome == "timed_out":
        out.write(b',"timedOut":true')
    if ending.released:
        out.write(b',"released":true')
    if context is not None:
        out.write(b',"context":' + context)
    if ending.missing is not None:
        out.write(b',"missingBranches":' + dumps(ending.missing))
    if is_warning:
        out.write(b',"deadline":')
        out.write(dumps(None if join.deadline is None else format_time(join.deadline)))
    if ending.bundles is not None:
        out.write(b',"bundles":' + dumps(ending.bundles))
    if ending.error is not None:
        out.write(b',"error":' + dumps(ending.error))
    if join.attempt > 1:
        out.write(b',"attempt":%d' % join.attempt)
    if ending.cancellation is not None:
        out.write(b',"cancellation":' + ending.cancellation)
    out.write(b"}")
    return out.getvalue()


def _write_string(out: BytesWriter, text: bytes | None) -> None:
    if text is not None and _is_plain(text):
        out.append(ord('"'))
        out.write(text)
        out.append(ord('"'))
    else:
        out.write(dumps(None if text is None else text.decode()))


def _is_plain(text: bytes) -> bool:
    return all(byte >= ord(" ") and byte != ord('"') and byte != ord("\\") for byte in text)


def _write_time(out: BytesWriter, time_ms: int) -> None:
    hour = time_ms // 3_600_000
    start = _HOURS.get(hour)
    if start is None:
        if len(_HOURS) == _MOST_HOURS:
            _HOURS.clear()
        start = _HOURS[hour] = b'"' + format_time(time_ms).encode().partition(b":")[0] + b":"
    out.write(start)
    out.write(_SECONDS[time_ms // 1000 % 3600])
    write_decimal(out, time_ms // 100 % 10)
    write_decimal(out, time_ms // 10 % 10)
    write_decimal(out, time_ms % 10)
    out.write(b'Z"')


def in_order(join: Join) -> tuple[bytes | None, list[Report]]:
    """The context, and the branches' reports by index."""
    reports = [r for r in join.reports if r.status != "pending"] if join.pending else join.reports
    if any(reports[number - 1].index > reports[number].index for number in range(1, len(reports))):
        reports = sorted(reports, key=_INDEX)
    return (reports[0].payload, reports[1:]) if join.has_context else (None, reports)


def tells_opening(join: Join, ending: Ending) -> bool:
    """Whether its result's earliest branch came just when it opened."""
    is_told = False
    for report in join.reports:
        if report.at <= join.opened_at and report.index >= 0 and report.status != "pending":
            if report.at < join.opened_at:
                return False
            is_told = True
    # One that has outgrown its limit may list no branches.
    return is_told and not ending.has_outgrown


def missing_of(plan: Plan, join: Join, reports: list[Report]) -> list[MissingBranch]:
    reported = {report.index for report in reports}
    if plan.inputs:
        mattering = sorted(plan.positions[name] for name in plan.hits)
        return [MissingBranch(i, plan.inputs[i]) for i in mattering if i not in reported]
    names, count = join.listed, plan.count(join.announced) or 0
    return [
        MissingBranch(i, names[i] if names else None) for i in range(count) if i not in reported
    ]


def _add_bundles(
    ending: Ending, plan: Plan, join: Join, reports: list[Report], most_bytes: int, budget: Budget
) -> None:
    try:
        ending.bundles = build_bundles(plan, join, reports, most_bytes - join.size, budget)
    except ExpressionFailed as error:
        ending.error = str(error)
        if ending.outcome == "merged":
            ending.outcome = "failed"
            ending.missing = missing_of(plan, join, reports)
