"""Finding past results and dead letters, in what the result topics and the dead letters still hold."""

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import NamedTuple, get_args

import msgspec

from ..engine.joins.opening import opening_ms
from ..engine.nodes.catalog import Catalog
from ..engine.records import Record, header
from ..schemas.errors import Invalid
from ..schemas.events import salvage_ids
from ..schemas.history import HistoryPage, LetterFilter, ResultFilter
from ..schemas.jsontext import dumps
from ..schemas.limits import MIB
from ..schemas.nodes import Outcome
from ..schemas.results import RESULT, MissingBranch, Result, head_of, is_result, lacks
from ..schemas.times import format_time, parse_time
from .interface import DirectService, Published, Search

PAGE_BYTES = 4 * MIB
# A record may be stamped by another clock than the times in it were.
CLOCK_SKEW_MS = 2000

_OUTCOMES: list[Outcome] = list(get_args(Outcome))


def result_in(value: bytes | None) -> Result | None:
    """Others may write to a result topic too, and what they write need only start like a result."""
    try:
        return RESULT.decode(value or b"")
    except (msgspec.DecodeError, RecursionError):
        return None


def result_with_missing(value: bytes | None) -> Result | None:
    """Most results lack no branch, and need not be parsed."""
    return result_in(value) if b'"missingBranches"' in (value or b"") else None


def missing_in(value: bytes | None) -> list[MissingBranch]:
    result = result_with_missing(value)
    return (result and result.missing_branches) or []


def result_times(wanted: ResultFilter, now_ms: int) -> Callable[[Record | Published], int | None]:
    """For each record, its `completedAt` if it is a result that passes the filter."""
    times, missing = wanted.times(now_ms), wanted.missing
    start = b"{" if wanted.node is None else b'{"mergeNodeId":"%b",' % wanted.node.encode()
    outcomes = {own.encode() for own in wanted.outcome or _OUTCOMES}
    execution = None if wanted.execution_id is None else dumps(wanted.execution_id)

    def time_of(record: Record | Published) -> int | None:
        value = record.value
        if not (value and value.startswith(start) and (head := head_of(value))):
            return None
        if execution is not None and head[1] != execution:
            return None
        try:
            if head[2] not in outcomes or (at := parse_time(head[3].decode(), "")) not in times:
                return None
        except (Invalid, ValueError):
            return None
        return at if missing is None or lacks(missing_in(value), missing) else None

    return time_of


def result_search(catalog: Catalog, wanted: ResultFilter, now_ms: int) -> Search:
    plans, outcomes = catalog.versions(wanted.node), wanted.outcome or _OUTCOMES
    if wanted.node is not None and not plans:
        catalog.require(wanted.node)
    topics = {plan.result_topics[outcome] for plan in plans for outcome in outcomes}
    return Search(topics, wanted.times(now_ms).start - CLOCK_SKEW_MS, result_times(wanted, now_ms))


def letter_search(topic: str, wanted: LetterFilter, now_ms: int) -> Search:
    """For dead letters, or for discards."""
    times = wanted.times(now_ms)
    given: dict[str, Sequence[str | None]] = {
        "fanin.mergeNodeId": [wanted.node],
        "fanin.executionId": [wanted.execution_id],
        "fanin.reason": wanted.reason,
    }
    allowed = {
        name: {own.encode() for own in texts if own is not None} for name, texts in given.items()
    }
    tests = [(name, texts) for name, texts in allowed.items() if texts]

    def time_of(record: Record | Published) -> int | None:
        passes = all(header(record.headers, name) in texts for name, texts in tests)
        return record.at if passes and record.at in times else None

    return Search([topic], times.start, time_of)


def stream_filter(wanted: ResultFilter, now_ms: int) -> Callable[[Published], bool]:
    """What is no result has no outcome and lacks no branch, and goes by the time of its record."""
    if wanted == ResultFilter():
        return lambda _: True
    time_of, times = result_times(wanted, now_ms), wanted.times(now_ms)

    def passes(record: Published) -> bool:
        if wanted.outcome or wanted.missing is not None or is_result(record.value):
            return time_of(record) is not None
        return (
            record.at in times
            and (wanted.node is None or wanted.node == node_of(record))
            and (wanted.execution_id is None or wanted.execution_id == execution_of(record))
        )

    return passes


def node_of(record: Published) -> str | None:
    """Of a result, a warning, a discard or a dead letter."""
    named = header(record.headers, "fanin.mergeNodeId")
    return named.decode() if named else salvage_ids(record.value or b"")[0]


def execution_of(record: Published) -> str | None:
    named = header(record.headers, "fanin.executionId")
    return named.decode() if named else salvage_ids(record.value or b"")[1]


async def page(
    service: DirectService, search: Search, before: str | None, limit: int
) -> tuple[list[Published], str | None]:
    found: list[Published] = []
    size = 0

    def take(record: Published) -> bool:
        nonlocal size
        if has_room := len(found) < limit and size < PAGE_BYTES:
            found.append(record)
            size += len(record.value or b"")
        return has_room

    return found, await service.search(search, before, take)


async def pages(service: DirectService, search: Search) -> AsyncIterator[list[Published]]:
    """All that is wanted, newest first."""
    before = None
    while True:
        found, before = await page(service, search, before, 10_000)
        yield found
        if before is None:
            return


class Latest(NamedTuple):
    completed_ms: int
    attempt: int
    outcome: Outcome

    @classmethod
    def of(cls, result: Result) -> "Latest":
        return cls(parse_time(result.completed_at, ""), result.attempt, result.outcome)


async def latest_results(
    service: DirectService, node_id: str, executions: Collection[str], since_ms: int
) -> dict[str, Latest]:
    """For those of these executions that have had a result since then."""
    latest: dict[str, Latest] = {}
    if not executions:
        return latest
    wanted = ResultFilter(node=node_id, since=format_time(max(since_ms, 0)))
    search = result_search(await service.catalog(), wanted, service.now_ms())
    as_json = set(map(dumps, executions))

    def time_of(record: Record | Published) -> int | None:
        head = head_of(record.value)
        return search.time_of(record) if head and head[1] in as_json else None

    async for found in pages(service, search._replace(time_of=time_of)):
        for result in filter(None, (result_in(record.value) for record in found)):
            own = Latest.of(result)
            latest[result.execution_id] = max(latest.get(result.execution_id, own), own)
    return latest


async def history(
    service: DirectService, wanted: ResultFilter, before: str | None, limit: int
) -> HistoryPage:
    search = result_search(await service.catalog(), wanted, service.now_ms())
    found, more = await page(service, search, before, limit)
    pairs = [(result, record.headers) for record in found if (result := result_in(record.value))]
    # A timeout is published a little after its time, and so after results that are later.
    pairs.sort(key=lambda pair: pair[0].completed_at, reverse=True)
    openings = [None if (ms := opening_ms(*pair)) is None else format_time(ms) for pair in pairs]
    return HistoryPage([result for result, _ in pairs], more, openings)
