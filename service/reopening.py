"""Giving joins that timed out or failed their next attempt, from their results and late events.

Nothing notes what has been reopened. An attempt's number makes its `open` safe to repeat, and its
branches are duplicates the second time, so a run that was interrupted is simply run again.
"""

from contextlib import closing
from typing import NamedTuple, get_args

from ..engine.joins.arrivals import Arrival
from ..engine.joins.attempts import late_arrivals, next_attempt, source_topic
from ..engine.nodes.catalog import Catalog
from ..engine.records import Record, header
from ..schemas.errors import Conflict, Invalid, NotFound
from ..schemas.events import Event
from ..schemas.history import LetterFilter, ResultFilter
from ..schemas.jsontext import dumps
from ..schemas.repair import EndedPick, Reopenable, Repaired
from ..schemas.results import RESULT, Ended, Waiting, lacks
from ..schemas.times import format_time, parse_time
from .decoding import Decoder
from .history import (
    CLOCK_SKEW_MS,
    Latest,
    latest_results,
    letter_search,
    pages,
    result_in,
    result_search,
)
from .interface import DirectService, Published
from .lookups import look_up
from .sending import Batcher
from .spool import Spool, Ticket


class _Candidate(NamedTuple):
    result: Ticket
    ended: Latest
    published_ms: int
    late: list[Ticket]


class Reopening:
    def __init__(
        self, service: DirectService, catalog: Catalog, node_id: str, decoder: Decoder
    ) -> None:
        self._service = service
        self._catalog = catalog
        if catalog.has_known(node_id) and node_id not in catalog.current:
            raise NotFound(f"node {node_id} has been deleted, so no join can open on it")
        self._plan = catalog.require(node_id)
        if not self._plan.is_active:
            raise Conflict(f"node {node_id} is switched off, so no join can open on it")
        self._decoder = decoder
        self._spool = Spool(Published)
        self._candidates: dict[str, _Candidate] = {}
        self._repaired = Repaired()

    async def run(self, pick: EndedPick, *, dry_run: bool) -> Repaired:
        pick.check()
        with closing(self._spool):
            await self._find(pick)
            await self._drop_superseded()
            await self._add_late()
            await self._explain_the_others(pick)
            await self._send(pick, dry_run=dry_run)
        return self._repaired

    async def _find(self, pick: EndedPick) -> None:
        """Each execution's last result that timed out or failed, if the pick wants that."""
        named, seen = set(pick.ids()), set()
        attempt = pick.attempt or (1 if pick.execution_ids is None else None)
        wanted = ResultFilter(
            node=self._plan.id, outcome=[*get_args(Reopenable)], since=pick.since, until=pick.until
        )
        search = result_search(self._catalog, wanted, self._service.now_ms())
        async for found in pages(self._service, search):
            for record in found:
                if (result := result_in(record.value)) is None:
                    continue
                own = result.execution_id
                if own in seen or (pick.execution_ids is not None and own not in named):
                    continue
                seen.add(own)
                if attempt not in (None, result.attempt):
                    if own in named:
                        self._repaired.done[own] = f"is at attempt {result.attempt}"
                elif pick.outcome in (None, result.outcome) and (
                    pick.missing is None or lacks(result.missing_branches, pick.missing)
                ):
                    stored = self._spool.put(record)
                    self._candidates[own] = _Candidate(stored, Latest.of(result), record.at, [])
            if pick.execution_ids is not None and seen == named:
                return

    async def _drop_superseded(self) -> None:
        """Those that have had a later result. A marker tells at once, and otherwise the history does."""
        node_id, later, unmarked = self._plan.id, {}, {}
        async for execution, found in look_up(self._service, node_id, list(self._candidates)):
            ended = self._candidates[execution].ended
            if not isinstance(found, Ended):
                unmarked[execution] = ended.completed_ms
            elif (found.attempt, found.outcome) != (ended.attempt, ended.outcome):
                later[execution] = found.outcome
        since_ms = min(unmarked.values(), default=0)
        for execution, last in (
            await latest_results(self._service, node_id, unmarked, since_ms)
        ).items():
            if last > self._candidates[execution].ended:
                later[execution] = last.outcome
        for execution, outcome in later.items():
            del self._candidates[execution]
            self._repaired.done[execution] = f"has ended since: {outcome}"

    async def _add_late(self) -> None:
        if not self._candidates:
            return
        since_ms = min(own.published_ms for own in self._candidates.values()) - CLOCK_SKEW_MS
        wanted = LetterFilter(
            node=self._plan.id, reason=["late"], since=format_time(max(since_ms, 0))
        )
        search = letter_search(self._catalog.topics.discarded, wanted, self._service.now_ms())
        async for found in pages(self._service, search):
            for record in found:
                name = (header(record.headers, "fanin.executionId") or b"").decode(errors="replace")
                own = self._candidates.get(name)
                if own and record.at >= own.published_ms - CLOCK_SKEW_MS:
                    own.late.append(self._spool.put(record))

    async def _explain_the_others(self, pick: EndedPick) -> None:
        others = [
            o for o in pick.ids() if o not in self._candidates and o not in self._repaired.done
        ]
        async for own, found in look_up(self._service, self._plan.id, others):
            why = "has no result that timed out or failed"
            if found:
                why = "still waits" if isinstance(found, Waiting) else f"has ended: {found.outcome}"
            self._repaired.refused[own] = why

    async def _send(self, pick: EndedPick, *, dry_run: bool) -> None:
        batcher, repaired = Batcher(self._service, dry_run=dry_run), self._repaired
        is_named, oldest_first = pick.execution_ids is not None, list(reversed(self._candidates))
        async for own, found in look_up(self._service, self._plan.id, oldest_first):
            candidate = self._candidates[own]
            if isinstance(found, Ended) and found.attempt > candidate.ended.attempt:
                repaired.done[own] = f"has ended since: {found.outcome}"
                continue
            try:
                events = await self._events(candidate, is_named=is_named)
                if isinstance(found, Waiting) and not is_named:
                    _check_is_its_own(found, candidate.ended)
            except Invalid as problem:
                repaired.refused[own] = str(problem)
                continue
            if isinstance(found, Waiting) and not _lacks_some(found, events):
                repaired.done[own] = f"waits already, at attempt {found.attempt}"
            else:
                await batcher.add([dumps(event) for event in events])
                repaired.sent.append(own)
        await batcher.flush()

    async def _events(self, candidate: _Candidate, *, is_named: bool) -> list[Event]:
        stored = self._spool.get(candidate.result)
        result = RESULT.decode(stored.value or b"")
        late: list[Arrival] = []
        for discard in map(self._spool.get, reversed(candidate.late)):
            topic = source_topic(discard.headers)
            record = Record(
                topic, topic, 0, discard.at, discard.key, discard.value, discard.headers
            )
            await self._decoder.decode([record])
            try:
                late += late_arrivals(self._catalog, result, record)
            except Invalid as problem:
                raise Invalid(f"an event that came late cannot be read: {problem}") from None
        if not is_named and any(own.type == "cancel" for own in late):
            raise Invalid("a cancel came after it had ended; name it to reopen it all the same")
        return next_attempt(result, stored.headers, late, self._plan.inputs)


def _check_is_its_own(waiting: Waiting, ended: Latest) -> None:
    """Once its id is forgotten, a straggler opens a new join, and so does whoever uses the id again."""
    if waiting.attempt <= ended.attempt and parse_time(waiting.opened_at, "") > ended.completed_ms:
        raise Invalid("a new join waits under its id; name it to give that the old branches")


def _lacks_some(waiting: Waiting, events: list[Event]) -> bool:
    """An attempt beyond the next is somebody else's, and gets nothing."""
    opening, *branches = events
    if waiting.attempt != opening.attempt:
        return waiting.attempt < (opening.attempt or 1)
    names = {own.webhook_id for own in waiting.branches}
    positions = {own.branch_index for own in waiting.branches}
    return any(
        own.node_id not in names if own.branch_index is None else own.branch_index not in positions
        for own in branches
    )
