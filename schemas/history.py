"""Looking back: which results and dead letters are wanted, and what was found."""

from msgspec import UNSET, Struct, UnsetType

from .errors import Invalid
from .events import Reason
from .nodes import Outcome
from .results import Result
from .times import format_time, parse_when

# Names that joins give their own branches can be any number.
MOST_MISSING_COUNTED = 1000
MAX_STEPS = 1000
_END_MS = 2**47

When = str | int | float | None


class Span(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    """Each is a time, or a span back from now such as `7d`. Both ends belong to it."""

    since: When = None
    until: When = None

    def times(self, now_ms: int) -> range:
        first = 0 if self.since is None else parse_when(str(self.since), now_ms, "since")
        last = _END_MS if self.until is None else parse_when(str(self.until), now_ms, "until")
        if last < first:
            raise Invalid(f"is before the span's start, {format_time(first)}", "until")
        return range(first, last + 1)


class ResultFilter(Span, kw_only=True):
    """A result passes if it fits every field that is given. Its time is its `completedAt`."""

    node: str | None = None
    outcome: list[Outcome] = []
    missing: str | None = None
    execution_id: str | None = None


class LetterFilter(Span, kw_only=True):
    """A dead letter passes if it fits every field that is given."""

    node: str | None = None
    reason: list[Reason] = []
    execution_id: str | None = None


class HistoryPage(Struct, rename="camel"):
    """Newest first. A page may be short, or empty, and still have a `next`.

    `openedAt` says for each of the items when its join opened, or is null where that is not known.
    """

    items: list[Result]
    next: str | None
    opened_at: list[str | None]


class Counts(Struct):
    """One node's results, by outcome and by the branches that they lack."""

    outcomes: dict[str, int] = {}
    missing: dict[str, int] = {}

    def add_outcome(self, outcome: str, count: int = 1) -> None:
        self.outcomes[outcome] = self.outcomes.get(outcome, 0) + count

    def add_missing(self, name: str, count: int = 1) -> None:
        self.missing[name] = self.missing.get(name, 0) + count
        if len(self.missing) > 10 * MOST_MISSING_COUNTED:
            self.missing = dict(self.most_missing(MOST_MISSING_COUNTED))

    def add(self, other: "Counts") -> None:
        for outcome, count in other.outcomes.items():
            self.add_outcome(outcome, count)
        for name, count in other.missing.items():
            self.add_missing(name, count)

    def most_missing(self, most: int) -> list[tuple[str, int]]:
        return sorted(self.missing.items(), key=lambda own: (-own[1], own[0]))[:most]


class StepCounts(Counts, kw_only=True, rename="camel"):
    """One node's results in one step of time. `waits` counts them by milliseconds, to two digits."""

    start: str
    merge_node_id: str
    waits: dict[int, int] = {}

    def add_wait(self, wait_ms: int) -> None:
        rounded = round(wait_ms, 2 - len(str(wait_ms)))
        self.waits[rounded] = self.waits.get(rounded, 0) + 1


class SummaryPage(Struct):
    """The counts for a part of the history, by node. Add up the pages until one has no `next`.

    The first page has `reached`, and a later count `after` that has only what is new.
    """

    nodes: dict[str, Counts]
    next: str | None
    reached: str | None
    steps: list[StepCounts] | UnsetType = UNSET


class LetterSummaryPage(Struct):
    """The dead letters by reason, in pages like those of the history's summary."""

    reasons: dict[str, int]
    next: str | None
    reached: str | None
