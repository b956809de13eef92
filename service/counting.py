"""Counting past results and dead letters, so that a count can be kept up to date.

A count starts from where its topics end, and says where that was. The next goes back only so far.
"""

from collections import Counter
from collections.abc import Callable
from typing import cast

from ..engine.joins.opening import opening_ms
from ..engine.records import header
from ..schemas.errors import Invalid
from ..schemas.history import (
    MAX_STEPS,
    Counts,
    LetterFilter,
    LetterSummaryPage,
    ResultFilter,
    StepCounts,
    SummaryPage,
)
from ..schemas.results import MissingBranch, head_of
from ..schemas.times import format_time, parse_time
from .history import letter_search, missing_in, result_in, result_search
from .interface import DirectService, Published, Search


async def count_results(
    service: DirectService,
    wanted: ResultFilter,
    before: str | None,
    after: str | None,
    step_s: int | None,
) -> SummaryPage:
    nodes: dict[str, Counts] = {}
    steps = None if step_s is None else _Steps(wanted, step_s * 1000, service.now_ms())

    def take(record: Published) -> bool:
        node_id, _, outcome, completed_at = cast(tuple[bytes, ...], head_of(record.value))
        if (counts := nodes.get(name := node_id.decode(errors="replace"))) is None:
            counts = nodes[name] = Counts()
        _add(counts, outcome.decode(), missing := missing_in(record.value))
        if steps is not None:
            _add(steps.add_wait(name, completed_at.decode(), record), outcome.decode(), missing)
        return True

    search = result_search(await service.catalog(), wanted, service.now_ms())
    page = SummaryPage(nodes, *await _count(service, search._replace(after=after), before, take))
    if steps is not None:
        page.steps = steps.in_order()
    return page


async def count_letters(
    service: DirectService, topic: str, wanted: LetterFilter, before: str | None, after: str | None
) -> LetterSummaryPage:
    reasons: Counter[str] = Counter()

    def take(record: Published) -> bool:
        reasons[(header(record.headers, "fanin.reason") or b"").decode(errors="replace")] += 1
        return True

    search = letter_search(topic, wanted, service.now_ms())._replace(after=after)
    more, reached = await _count(service, search, before, take)
    return LetterSummaryPage(dict(reasons), more, reached)


async def _count(
    service: DirectService, search: Search, before: str | None, take: Callable[[Published], bool]
) -> tuple[str | None, str | None]:
    """A page's `next` and `reached`."""
    if before is not None:
        return await service.search(search, before, take), None
    end = await service.end_of(search.topics)
    return None if end == search.after else await service.search(search, end, take), end


def _add(counts: Counts, outcome: str, missing: list[MissingBranch]) -> None:
    counts.add_outcome(outcome)
    for branch in missing:
        counts.add_missing(branch.name)


class _Steps:
    def __init__(self, wanted: ResultFilter, step_ms: int, now_ms: int) -> None:
        if wanted.since is None:
            raise Invalid("is required with step", "since")
        times = wanted.times(now_ms)
        if (now_ms if wanted.until is None else times[-1]) - times[0] > MAX_STEPS * step_ms:
            raise Invalid(f"is too short: a span may have {MAX_STEPS:,} steps at most", "step")
        self._step_ms = step_ms
        self._counts: dict[tuple[int, str], StepCounts] = {}

    def add_wait(self, node_id: str, completed_at: str, record: Published) -> StepCounts:
        """Returns the counts of the result's step."""
        completed_ms = parse_time(completed_at, "")
        key = completed_ms - completed_ms % self._step_ms, node_id
        if (counts := self._counts.get(key)) is None:
            counts = StepCounts(start=format_time(key[0]), merge_node_id=node_id)
            self._counts[key] = counts
        result = result_in(record.value)
        if result and (opened_ms := opening_ms(result, record.headers)) is not None:
            counts.add_wait(max(completed_ms - opened_ms, 0))
        return counts

    def in_order(self) -> list[StepCounts]:
        return [self._counts[key] for key in sorted(self._counts)]
