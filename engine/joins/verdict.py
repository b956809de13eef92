"""When a join ends. All modes share this one table."""

from ...schemas.nodes import Outcome
from ..nodes.plan import Plan
from .join import Join, Report


def count_report(plan: Plan, join: Join, report: Report) -> None:
    hits = plan.hits.get(plan.inputs[report.index]) if plan.inputs else plan.open_hits
    if hits is None:
        return
    join.heard += 1
    status = report.status
    if status in hits:
        join.hits += 1
    if status == "skipped":
        join.skips += 1
        join.skip_hits += status in hits
    elif status == "failure":
        join.failures += 1


def awaits_open(plan: Plan, join: Join) -> bool:
    return plan.requires_open and not join.has_open


def verdict(plan: Plan, join: Join) -> Outcome | None:
    """The first line that holds gives the outcome; None is to go on waiting."""
    if awaits_open(plan, join):
        return None
    count = plan.count(join.announced)
    need = plan.need or count
    hits = _hits(plan, join, count)
    all_heard = count is not None and join.heard >= count

    if need is not None and hits - join.skip_hits >= need:
        return "merged"
    if 0 < join.heard == join.skips and plan.mode != "conditions":
        return "skipped" if all_heard else None
    if all_heard:
        return "merged" if need is not None and hits >= need else "failed"
    if hits < join.heard and plan.node.fail_fast and _beyond_reach(plan, join.heard - hits, count):
        return "failed"
    return None


def hits_needed(plan: Plan, join: Join) -> int | None:
    """The fewest further hits with which `verdict` would merge it, if that is known."""
    count = plan.count(join.announced)
    need = plan.need or count
    if need is None:
        return None
    lacking = need - _hits(plan, join, count)
    at_once = lacking + join.skip_hits
    # Skips count only once all have been heard.
    return at_once if count is None else min(at_once, max(lacking, count - join.heard))


def _hits(plan: Plan, join: Join, count: int | None) -> int:
    return join.hits + plan.tolerated(join.failures, count) if join.failures else join.hits


def _beyond_reach(plan: Plan, misses: int, count: int | None) -> bool:
    if plan.need is None:
        return True
    return count is not None and count - misses < plan.need
