"""Routes for past results and dead letters, and for repairs in bulk."""

from typing import Annotated

import msgspec

from ..schemas.events import Event, Reason
from ..schemas.history import (
    HistoryPage,
    LetterFilter,
    LetterSummaryPage,
    ResultFilter,
    SummaryPage,
)
from ..schemas.records import RejectionPage
from ..schemas.repair import EndedPick, EndingEvent, LetterPick, Redriven, Repaired, WaitingPick
from .joins import OF_JOIN, PAGING, RESULT_FILTER, SPAN, check_role, filter_of
from .nodes import NODE
from .routes import Answer, Call, Parameter, Route, answer
from .tokens import Role

_LETTER_FILTER = {
    **SPAN,
    **OF_JOIN,
    "reason": Parameter(list[Reason], (), "Only those with one of these reasons."),
}
_COUNTING = {
    "cursor": PAGING["cursor"],
    "after": Parameter(
        str, None, "The `reached` of an earlier count with these filters: count only what is new."
    ),
}
_STEP = {
    "step": Parameter(
        Annotated[int, msgspec.Meta(ge=1, le=10**10)],
        None,
        "Also count in steps of so many seconds. It needs `since`.",
    )
}
_DRY_RUN = {"dryRun": Parameter(bool, False, "Say what would be done, and send nothing.")}
_WAITING_PICK = msgspec.json.Decoder(WaitingPick)
_ENDED_PICK = msgspec.json.Decoder(EndedPick)
_LETTER_PICK = msgspec.json.Decoder(LetterPick)


@Route("GET", "/api/history", Role.READ, {200: HistoryPage}, (404,), query=RESULT_FILTER | PAGING)
async def list_history(call: Call) -> Answer:
    """Past results, newest first. After a second's search it answers with what it has."""
    wanted = filter_of(call, ResultFilter)
    return answer(await call.service.history(wanted, call.query("cursor"), call.query("limit")))


@Route(
    "GET",
    "/api/history/summary",
    Role.READ,
    {200: SummaryPage},
    (404,),
    query=RESULT_FILTER | _COUNTING | _STEP,
)
async def count_history(call: Call) -> Answer:
    """Past results, counted by node, outcome and missing branch, for a second at a time."""
    wanted, before = filter_of(call, ResultFilter), call.query("cursor")
    after, step_s = call.query("after"), call.query("step")
    return answer(await call.service.summary(wanted, before, after=after, step_s=step_s))


@Route("GET", "/api/dead-letters", Role.READ, {200: RejectionPage}, query=_LETTER_FILTER | PAGING)
async def list_dead_letters(call: Call) -> Answer:
    """The dead letters, newest first. After a second's search it answers with what it has."""
    wanted, before = filter_of(call, LetterFilter), call.query("cursor")
    return answer(await call.service.dead_letters(wanted, before, call.query("limit")))


@Route(
    "GET",
    "/api/dead-letters/summary",
    Role.READ,
    {200: LetterSummaryPage},
    query=_LETTER_FILTER | _COUNTING,
)
async def count_dead_letters(call: Call) -> Answer:
    """The dead letters, counted by reason, for a second at a time."""
    wanted, before = filter_of(call, LetterFilter), call.query("cursor")
    return answer(await call.service.letter_summary(wanted, before, call.query("after")))


def _repair(path: str, role: Role, body: type, answers: type, *errors: int) -> Route:
    return Route(
        "POST", path, role, {200: answers}, errors, body, query=_DRY_RUN, dry_run_role=Role.READ
    )


@_repair("/api/dead-letters/redrive", Role.WRITE, LetterPick, Redriven, 404)
async def redrive_dead_letters(call: Call) -> Answer:
    """Send dead letters in again, oldest first. A `release` among them needs the role admin."""
    dry_run, pick = call.query("dryRun"), await call.json(_LETTER_PICK)

    def check(event: Event) -> None:
        if not dry_run:
            check_role(call, event)

    return answer(await call.service.redrive(pick, dry_run=dry_run, check=check))


@_repair(NODE + "/cancel", Role.WRITE, WaitingPick, Repaired, 404)
async def cancel_joins(call: Call) -> Answer:
    """Cancel joins that wait."""
    return await _end_joins(call, "cancel")


@_repair(NODE + "/release", Role.ADMIN, WaitingPick, Repaired, 404)
async def release_joins(call: Call) -> Answer:
    """Merge joins that wait, with what they have."""
    return await _end_joins(call, "release")


async def _end_joins(call: Call, event: EndingEvent) -> Answer:
    dry_run, pick = call.query("dryRun"), await call.json(_WAITING_PICK)
    return answer(await call.service.end_joins(call.path("id"), event, pick, dry_run=dry_run))


@_repair(NODE + "/reopen", Role.WRITE, EndedPick, Repaired, 404, 409)
async def reopen_joins(call: Call) -> Answer:
    """Give joins that timed out or failed a next attempt, with the branches that they had."""
    dry_run, pick = call.query("dryRun"), await call.json(_ENDED_PICK)
    return answer(await call.service.reopen(call.path("id"), pick, dry_run=dry_run))
