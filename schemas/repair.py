"""Repair in bulk: which joins and dead letters are meant, and what was done about them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .errors import Invalid
from .history import LetterFilter, When
from .limits import MAX_ATTEMPT, MAX_ID_BYTES

EndingEvent = Literal["cancel", "release"]
Reopenable = Literal["timed_out", "failed"]
_Ids = list[Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES)] | int]


class _Pick(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    execution_ids: _Ids | None = None

    def ids(self) -> list[str]:
        return list(dict.fromkeys(map(str, self.execution_ids or ())))

    def _check(self, has_filter: bool, filters: str) -> None:
        """Neither must never mean all, as a script's list of ids may happen to be empty."""
        if (self.execution_ids is not None) == has_filter:
            both = ", but not both" if has_filter else ""
            raise Invalid(f"name the executions, or pick them by {filters}{both}")


class WaitingPick(_Pick, kw_only=True):
    """These executions; or the joins that have waited so long and lack that branch, or all."""

    older_than: When = None
    missing: str | None = None
    all: bool = False

    def check(self) -> None:
        has_filter = self.all or (self.older_than, self.missing) != (None, None)
        self._check(has_filter, "olderThan, missing or all")


class EndedPick(_Pick, kw_only=True):
    """These executions; or those that ended then and so, lack that branch and are at that attempt."""

    since: When = None
    until: When = None
    outcome: Reopenable | None = None
    missing: str | None = None
    # Where joins are picked, it is 1 by default. Executions that are named may be at any.
    attempt: Annotated[int, Meta(ge=1, lt=MAX_ATTEMPT)] | None = None

    def check(self) -> None:
        by_attempt = self.attempt is not None and self.execution_ids is None
        filters = self.since, self.until, self.outcome, self.missing
        has_filter = by_attempt or any(own is not None for own in filters)
        self._check(has_filter, "since, until, outcome, missing or attempt")


class LetterPick(LetterFilter, kw_only=True):
    """The dead letters that pass the filter, and with `ids` only those."""

    ids: list[str] | None = None


class Repaired(Struct, rename="camel"):
    """By `executionId`: the joins that events were sent for, and why others were left alone."""

    sent: list[str] = []
    # Nothing was left to do for these, as after an earlier run.
    done: dict[str, str] = {}
    refused: dict[str, str] = {}


class Redriven(Struct, rename="camel"):
    """How many dead letters were sent, by reason, and how many were not."""

    sent: dict[str, int] = {}
    # By the outcome of their joins, which have ended.
    ended: dict[str, int] = {}
    # They equal one that was sent, for a node that would not know them as duplicates.
    repeated: int = 0
    # Their values are no valid events.
    invalid: int = 0
    # They were on their way out of a join.
    outgoing: int = 0
    # Among the invalid, those that are binary, by the `forms` of their values.
    undecoded: dict[str, int] = {}
