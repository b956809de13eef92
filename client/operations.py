"""The client's methods for looking back and for repairs. `Client` has them all."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from datetime import datetime, timedelta
from typing import Any, TypeVar

from msgspec.json import Decoder

from ..schemas.events import Reason
from ..schemas.history import Counts, LetterFilter, ResultFilter
from ..schemas.jsontext import dumps
from ..schemas.limits import MIB
from ..schemas.nodes import Outcome
from ..schemas.parsing import parse
from ..schemas.records import Rejection
from ..schemas.repair import EndedPick, LetterPick, Redriven, Reopenable, Repaired, WaitingPick
from ..schemas.results import Result
from ..schemas.times import format_time, parse_time
from ..service.interface import Service
from .messages import ExecutionId
from .paging import count_history, history_pages, letter_pages

T = TypeVar("T")
# A time, or a span back from now. As text, that is such as `2025-05-01T12:00:00Z` or `7d`.
When = datetime | timedelta | str | None


class Operations(ABC):
    @property
    @abstractmethod
    def _service(self) -> Service: ...

    async def history(
        self,
        node_id: str | None = None,
        *,
        outcome: Outcome | Iterable[Outcome] = (),
        since: When = None,
        until: When = None,
        missing: str | None = None,
    ) -> AsyncGenerator[Result, None]:
        """Past results, newest first."""
        wanted = _result_filter(node_id, outcome, since, until, missing)
        async with aclosing(history_pages(self._service, wanted)) as pages:
            async for page in pages:
                for result in page.items:
                    yield result

    async def summary(
        self,
        node_id: str | None = None,
        *,
        outcome: Outcome | Iterable[Outcome] = (),
        since: When = None,
        until: When = None,
        missing: str | None = None,
    ) -> dict[str, Counts]:
        """The same results, counted for each node."""
        wanted = _result_filter(node_id, outcome, since, until, missing)
        return await count_history(self._service, wanted)

    async def dead_letters(
        self,
        node_id: str | None = None,
        *,
        reason: Reason | Iterable[Reason] = (),
        since: When = None,
        until: When = None,
    ) -> AsyncGenerator[Rejection, None]:
        """Newest first."""
        wanted = _checked(
            LetterFilter, node=node_id, reason=_listed(reason), since=since, until=until
        )
        async with aclosing(letter_pages(self._service, wanted)) as pages:
            async for page in pages:
                for letter in page.items:
                    yield letter

    async def redrive(
        self,
        node_id: str | None = None,
        *,
        reason: Reason | Iterable[Reason] = (),
        since: When = None,
        until: When = None,
        ids: Iterable[str] | None = None,
        dry_run: bool = False,
    ) -> Redriven:
        """Send those dead letters in again, oldest first, unless their joins have ended."""
        pick = _checked(
            LetterPick,
            node=node_id,
            reason=_listed(reason),
            since=since,
            until=until,
            ids=_listed(ids),
        )
        return await self._service.redrive(pick, dry_run=dry_run)

    async def cancel_joins(
        self,
        node_id: str,
        execution_ids: Iterable[ExecutionId] | None = None,
        *,
        older_than: timedelta | str | None = None,
        missing: str | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> Repaired:
        """Cancel these joins, or the waiting ones that are picked."""
        pick = _waiting_pick(execution_ids, older_than, missing, all)
        return await self._service.end_joins(node_id, "cancel", pick, dry_run=dry_run)

    async def release_joins(
        self,
        node_id: str,
        execution_ids: Iterable[ExecutionId] | None = None,
        *,
        older_than: timedelta | str | None = None,
        missing: str | None = None,
        all: bool = False,
        dry_run: bool = False,
    ) -> Repaired:
        """Merge these joins with what they have, or the waiting ones that are picked."""
        pick = _waiting_pick(execution_ids, older_than, missing, all)
        return await self._service.end_joins(node_id, "release", pick, dry_run=dry_run)

    async def reopen(
        self,
        node_id: str,
        execution_ids: Iterable[ExecutionId] | None = None,
        *,
        since: When = None,
        until: When = None,
        outcome: Reopenable | None = None,
        missing: str | None = None,
        attempt: int | None = None,
        dry_run: bool = False,
    ) -> Repaired:
        """Give joins that timed out or failed a next attempt, with the branches that they had."""
        pick = _checked(
            EndedPick,
            execution_ids=_listed(execution_ids),
            since=since,
            until=until,
            outcome=outcome,
            missing=missing,
            attempt=attempt,
        )
        return await self._service.reopen(node_id, pick, dry_run=dry_run)


def _result_filter(
    node: str | None,
    outcome: Outcome | Iterable[Outcome],
    since: When,
    until: When,
    missing: str | None,
) -> ResultFilter:
    return _checked(
        ResultFilter, node=node, outcome=_listed(outcome), since=since, until=until, missing=missing
    )


def _waiting_pick(
    ids: Iterable[ExecutionId] | None, older_than: When, missing: str | None, all: bool
) -> WaitingPick:
    return _checked(
        WaitingPick, execution_ids=_listed(ids), older_than=older_than, missing=missing, all=all
    )


def _listed(given: Any) -> list[Any] | None:
    """One text is one item, and not its letters."""
    return None if given is None else [given] if isinstance(given, str | int) else list(given)


def _checked(shape: type[T], **fields: Any) -> T:
    """Refused as the API would refuse it, whichever service it is for."""
    for name, value in fields.items():
        if isinstance(value, timedelta):
            fields[name] = f"{value.total_seconds():.3f}s"
        elif isinstance(value, datetime):
            fields[name] = format_time(parse_time(value, name))
    return parse(dumps(shape(**fields)), Decoder(shape), 8 * MIB)
