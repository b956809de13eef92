"""Results, and what can be seen of a join before it has one."""

import re
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from .events import Status
from .jsontext import decode_value
from .nodes import Mode, Outcome


class Branch(Struct, rename="camel", gc=False):
    """A branch that has reported."""

    branch_index: int
    webhook_id: str | None
    status: Status
    payload: Raw
    received_at: str

    @property
    def name(self) -> str:
        return self.webhook_id or str(self.branch_index)


class MissingBranch(Struct, rename="camel", gc=False):
    """A branch that matters and has not reported."""

    branch_index: int
    webhook_id: str | None

    @property
    def name(self) -> str:
        return self.webhook_id or str(self.branch_index)


class PendingBranch(Struct, rename="camel", gc=False):
    """A branch that has said that it is alive, and has not reported. `since` is when it first did."""

    branch_index: int | None
    webhook_id: str | None
    since: str


class Result(Struct, rename="camel", omit_defaults=True, gc=False):
    """How a join ended."""

    merge_node_id: str
    execution_id: str
    mode: Mode
    outcome: Outcome
    completed_at: str
    branches: list[Branch]
    timed_out: bool = False
    released: bool = False
    context: Raw | UnsetType = UNSET
    missing_branches: list[MissingBranch] | None = None
    bundles: list[Raw] | None = None
    error: str | None = None
    attempt: int = 1
    cancellation: Raw | UnsetType = UNSET

    def payloads(self) -> dict[str, Any]:
        """The decoded payloads of the branches that succeeded, by `nodeId` or else by position."""
        return _payloads(self.branches)


class JoinWarning(Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    """A join still waits at one of its node's `warnAt` moments."""

    merge_node_id: str
    execution_id: str
    mode: Mode
    outcome: Literal["waiting"]
    warned_at: str
    branches: list[Branch]
    context: Raw | UnsetType = UNSET
    missing_branches: list[MissingBranch]
    deadline: str | None
    error: str | None = None
    attempt: int = 1

    def payloads(self) -> dict[str, Any]:
        """As a result's, of the branches so far."""
        return _payloads(self.branches)


def _payloads(branches: list[Branch]) -> dict[str, Any]:
    done = [branch for branch in branches if branch.status == "success"]
    named = len({branch.name for branch in branches}) == len(branches)
    return {b.name if named else str(b.branch_index): decode_value(b.payload) for b in done}


def lacks(missing: list[MissingBranch] | None, name: str) -> bool:
    """A branch goes by its `nodeId`, or if it has none by its position, as in `2` or `#2`."""
    return any(name in (own.name, f"#{own.branch_index}") for own in missing or ())


RESULT = msgspec.json.Decoder(Result)
WARNING = msgspec.json.Decoder(JoinWarning)
_START = rb'{"mergeNodeId":"([^"]*)","executionId":("(?:[^"\\]++|\\.)*+"),"mode":"\w+","outcome":'
_BRANCHES = rb'"([^"]*)","branches":\[(?:\]|{"branchIndex":)'
_START_OF_RESULT = re.compile(_START + rb'"(?!waiting)(\w+)","completedAt":' + _BRANCHES)
_START_OF_WARNING = re.compile(_START + rb'"waiting","warnedAt":' + _BRANCHES)


def is_result(value: bytes | None) -> bool:
    """A result topic may also hold warnings, what nodes publish, and other services' records."""
    return value is not None and _START_OF_RESULT.match(value) is not None


def head_of(value: bytes | None) -> tuple[bytes, ...] | None:
    """A result's node, its execution as JSON, its outcome and its time, without parsing the rest."""
    found = _START_OF_RESULT.match(value or b"")
    return found.groups() if found else None


def is_warning(value: bytes | None) -> bool:
    return value is not None and _START_OF_WARNING.match(value) is not None


class Waiting(Struct, rename="camel", tag_field="state", tag="waiting", omit_defaults=True):
    """A join that has not ended. `needs` is how many more hits, unless that is all that is missing."""

    merge_node_id: str
    execution_id: str
    node_version: int
    opened_at: str
    deadline: str | None
    branches: list[Branch]
    missing_branches: list[MissingBranch]
    context: Raw | UnsetType = UNSET
    attempt: int = 1
    pending_branches: list[PendingBranch] = []
    awaits_open: bool = False
    needs: int | UnsetType = UNSET
    # Its branches have given their positions, and so the rest must too.
    by_position: bool = False


class Ended(Struct, rename="camel", tag_field="state", tag="ended", omit_defaults=True):
    """A join that has ended. `result` is null once its topic no longer holds it."""

    outcome: Outcome
    node_version: int
    result: Result | None
    attempt: int = 1
    opened_at: str | UnsetType = UNSET


class NodeJoin(Struct, rename="camel"):
    merge_node_id: str
    join: Waiting | Ended


class WaitingSummary(Struct, rename="camel"):
    """`missing` has the first few missing branches, or is null if the join is too large to look."""

    execution_id: str
    opened_at: str
    deadline: str | None
    reported: int
    expected: int | None
    merge_node_id: str
    node_version: int
    missing: list[str] | None
    needs: int | UnsetType = UNSET


class WaitingPage(Struct):
    """Waiting joins, nearest deadline first. `next` is the cursor for the page after this."""

    items: list[WaitingSummary]
    next: str | None
