"""Merge nodes: their fields, and how to read one."""

import secrets
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

from .days import DAY_NAMES, ONE_RANGE, office_week
from .errors import Invalid
from .events import BranchName, EventStatus, Status
from .jsontext import Number, dumps
from .limits import (
    MAX_BINDINGS,
    MAX_BRANCHES,
    MAX_CONDITIONS,
    MAX_ID_BYTES,
    MAX_NODES_BYTES,
    MAX_PUBLICATIONS,
    MAX_TIMEOUT_SECONDS,
    MAX_WARNINGS,
)
from .mismatches import shape_of, takes
from .parsing import parse
from .shorthand import DURATION, INTEGER_AS_NAME, UNITS, is_in_days, shorthand, spell_out

Mode = Literal["wait_all", "first", "wait_any", "conditions"]
Outcome = Literal["merged", "timed_out", "failed", "skipped", "cancelled"]
Relation = Literal["or", "and"]
TimeoutFrom = Literal["open", "last_event"]
Combine = Literal["zip", "append"]
KeyFormat = Literal["text", "json", "registry", "int", "long"]
StartFrom = Literal["now", "earliest"]
Ordering = Literal["auto", "time", "arrival"]
Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]

_CHARACTERS = "letters, digits, '.', '_' or '-'"
_TIME = f"a time above 0 and up to 400 days ({UNITS})"
_MAX_REMEMBER_SECONDS = 10**11

NodeId = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9._-]{1,128}$(?!\n)"), takes(f"text of 1 to 128 {_CHARACTERS}")
]
Topic = Annotated[
    str,
    Meta(pattern=r"^(?!\.\.?$)[A-Za-z0-9._-]{1,249}$(?!\n)"),
    takes(f"a topic's name of 1 to 249 {_CHARACTERS}"),
]
Share = Annotated[
    str, Meta(pattern=r"^[0-9]{1,3}(\.[0-9]{1,9})? ?%$(?!\n)"), takes('a share such as "25%"')
]
_Name = Annotated[
    BranchName, INTEGER_AS_NAME, takes(f"text of 1 to {MAX_ID_BYTES} characters or a whole number")
]
_Timeout = Annotated[
    Annotated[int, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)]
    | Annotated[float, Meta(gt=0, le=MAX_TIMEOUT_SECONDS)],
    DURATION,
    takes(_TIME),
]
_Grace = Annotated[
    Annotated[int, Meta(ge=0, le=MAX_TIMEOUT_SECONDS)]
    | Annotated[float, Meta(ge=0, le=MAX_TIMEOUT_SECONDS)],
    DURATION,
    takes(f"a time from 0 to 400 days ({UNITS})"),
]
_Remembered = Annotated[
    Annotated[int, Meta(ge=0, le=_MAX_REMEMBER_SECONDS)]
    | Annotated[float, Meta(ge=0, le=_MAX_REMEMBER_SECONDS)],
    DURATION,
    takes(f"a time from 0 to 3,000 years ({UNITS})"),
]
_Hours = Annotated[
    list[Annotated[str, takes("a range such as 09:00-17:00")]],
    ONE_RANGE,
    takes("a range such as 09:00-17:00, or a list of them, which is [] for a closed day"),
]
_BINDINGS = Meta(max_length=MAX_BINDINGS)

DEFAULT_TIMEOUT_SECONDS = 300
SET_BY_FANIN = ("ownerId", "createdAt", "updatedAt", "version")
# So that what the API has answered can be sent back.
_IGNORED = (*SET_BY_FANIN, "leftBehind")
NOT_AN_OBJECT = "a node must be an object with fields such as _id and inputNodes"


class _Strict(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class Trigger(_Strict):
    """A topic of the user's whose records are events. A path `xFrom` gives the event's field `x`."""

    topic: Topic
    execution_id_from: str = "key"
    where: dict[str, Any] = {}
    start_from: StartFrom = "now"
    time_from: str | UnsetType = UNSET
    grace_seconds: _Grace | UnsetType = UNSET
    payload_from: str | UnsetType = UNSET
    key_format: KeyFormat | UnsetType = UNSET


class OpenOn(Trigger):
    """A topic whose records open joins."""

    expected_branch_count_from: str | UnsetType = UNSET
    expected_branches_from: str | UnsetType = UNSET
    deadline_from: str | UnsetType = UNSET
    attempt_from: str | UnsetType = UNSET


class CancelOn(Trigger):
    """A topic whose records cancel joins."""

    tombstones: bool | UnsetType = UNSET


class BranchesOn(Trigger):
    """A topic whose records are an open node's branches."""

    node_id_from: str | UnsetType = UNSET
    branch_index_from: str | UnsetType = UNSET
    first_index: Annotated[int, Meta(ge=0, le=MAX_BRANCHES)] | UnsetType = UNSET
    status_from: str | UnsetType = UNSET
    statuses: dict[str, EventStatus] | UnsetType = UNSET
    expected_branch_count_from: str | UnsetType = UNSET


class Input(_Strict, kw_only=True):
    """One branch. With a `topic`, the records there are its events."""

    node_type: Annotated[str, Meta(max_length=MAX_ID_BYTES)] = "webhook"
    node_id: _Name
    topic: Topic | UnsetType = UNSET
    execution_id_from: str | UnsetType = UNSET
    where: dict[str, Any] | UnsetType = UNSET
    status_from: str | UnsetType = UNSET
    statuses: dict[str, EventStatus] | UnsetType = UNSET
    start_from: StartFrom | UnsetType = UNSET
    time_from: str | UnsetType = UNSET
    grace_seconds: _Grace | UnsetType = UNSET
    payload_from: str | UnsetType = UNSET
    key_format: KeyFormat | UnsetType = UNSET

    @property
    def is_chain(self) -> bool:
        return self.node_type.lower() == "merge-node"


_InputOrName = Annotated[
    Input,
    shorthand(
        lambda value, _: {"nodeId": value} if type(value) in (str, int) else value,
        {"type": ["string", "integer"], "minLength": 1, "maxLength": MAX_ID_BYTES},
    ),
    takes("a branch's name or an object with a nodeId"),
]


class Condition(_Strict):
    node_id: _Name
    statuses: Annotated[list[Status], Meta(min_length=1)] = field(
        default_factory=lambda: ["success", "skipped"]
    )


class BusinessHours(_Strict):
    timezone: str = "UTC"
    # As stored, each key is one of mon to sun, or a date such as 2026-12-24.
    days: Annotated[dict[str, _Hours], DAY_NAMES] = field(default_factory=office_week)
    holidays: list[date] = []
    country: str | None = None


class Accumulate(_Strict):
    """The fields of an `apply` command, as templates."""

    database_id: str | int
    key: str | int
    operation_type: str
    values: list[Any] | str
    min: Any = UNSET
    expire_seconds: int | float | str | UnsetType | None = UNSET
    command_id: str | int | UnsetType | None = UNSET

    def fields(self) -> dict[str, Any]:
        """Those that are given, by their names in a command."""
        pairs = zip(self.__struct_encode_fields__, structs.astuple(self), strict=True)
        return {name: value for name, value in pairs if value is not UNSET}


class Publish(_Strict):
    """One more record for each result: for a `topic` of the user's, or a command to `accumulate`."""

    topic: Topic | UnsetType = UNSET
    outcomes: Annotated[list[Literal[Outcome, "waiting"]], Meta(min_length=1)] = field(
        default_factory=lambda: ["merged"]
    )
    value: Any = UNSET
    key: Any = UNSET
    headers: dict[str, Any] | UnsetType | None = UNSET
    subject: Annotated[str, Meta(min_length=1, max_length=1000)] | UnsetType | None = UNSET
    accumulate: Accumulate | UnsetType = UNSET


class Node(_Strict):
    """Which branches to wait for, for how long, and where the result goes."""

    id: NodeId = field(name="_id", default_factory=lambda: secrets.token_hex(12))
    name: Annotated[str, Meta(max_length=1000)] | None = None
    mode: Mode = "wait_all"
    input_nodes: Annotated[list[_InputOrName], Meta(max_length=MAX_BRANCHES)] = []
    expected_branch_count: Annotated[int, Meta(ge=1, le=MAX_BRANCHES)] | UnsetType | None = UNSET
    selected_branches: list[_Name] = []
    conditions: Annotated[list[Condition], Meta(max_length=MAX_CONDITIONS)] = []
    condition_relation: Relation = "or"
    max_failures: Annotated[int, Meta(ge=0), takes("a count without quotes")] | Share = 0
    fail_fast: bool = True
    timeout_seconds: Annotated[_Timeout | None, takes(f"{_TIME}, or null for none")] = (
        DEFAULT_TIMEOUT_SECONDS
    )
    timeout_from: TimeoutFrom = "open"
    business_hours: BusinessHours | None = None
    combine: Combine | None = None
    field_mapping: dict[str, Any] | None = None
    remember_seconds: _Remembered = 604_800
    open_on: OpenOn | Annotated[list[OpenOn], _BINDINGS] | None = None
    cancel_on: CancelOn | Annotated[list[CancelOn], _BINDINGS] | None = None
    ordering: Ordering | UnsetType = UNSET
    output_topic: Topic | UnsetType | None = UNSET
    timeout_topic: Topic | UnsetType | None = UNSET
    failure_topic: Topic | UnsetType | None = UNSET
    is_active: bool = True
    owner_id: str | UnsetType = UNSET
    created_at: str | UnsetType = UNSET
    updated_at: str | UnsetType = UNSET
    version: int | UnsetType = UNSET
    branches_on: BranchesOn | Annotated[list[BranchesOn], _BINDINGS] | UnsetType | None = UNSET
    require_open: bool | UnsetType = UNSET
    warn_at: Annotated[list[_Timeout | Share], Meta(max_length=MAX_WARNINGS)] | UnsetType | None = (
        UNSET
    )
    warning_topic: Topic | UnsetType | None = UNSET
    publish: Annotated[list[Publish], Meta(max_length=MAX_PUBLICATIONS)] | UnsetType | None = UNSET

    def entries(self) -> dict[str, Publish]:
        """Those of `publish`, by their fields."""
        return {f"publish[{index}]": entry for index, entry in enumerate(self.publish or ())}

    def templates(self) -> dict[str, Any]:
        """All that may have `{{ }}` in it, by its field."""
        found: dict[str, Any] = {"fieldMapping": self.field_mapping}
        for name, entry in self.entries().items():
            command = entry.accumulate and entry.accumulate.fields()
            parts = {"value": entry.value, "key": entry.key, "headers": entry.headers}
            found |= {f"{name}.{n}": own for n, own in (parts | {"accumulate": command}).items()}
        return {name: template for name, template in found.items() if template}

    def readers(self) -> dict[str, Input | Trigger]:
        """All that reads a topic, by its field."""
        found: dict[str, Input | Trigger] = {
            f"inputNodes[{index}]": given
            for index, given in enumerate(self.input_nodes)
            if given.topic
        }
        fields = {
            "openOn": self.open_on,
            "cancelOn": self.cancel_on,
            "branchesOn": self.branches_on,
        }
        for name, given in fields.items():
            if isinstance(given, list):
                found |= {f"{name}[{index}]": one for index, one in enumerate(given)}
            elif given:
                found[name] = given
        return found


_NODE = msgspec.json.Decoder(Node, float_hook=Number)


def parse_node(fields: object) -> Node:
    """A node from decoded JSON or YAML. This checks each field alone; the engine checks the rest."""
    if not isinstance(fields, dict):
        raise Invalid(NOT_AN_OBJECT)
    given = {name: value for name, value in fields.items() if name not in _IGNORED}
    node = parse(dumps(spell_out(given, shape_of(Node))), _NODE, MAX_NODES_BYTES)
    if node.business_hours:
        _refuse_days(given)
    return node


def _refuse_days(given: dict[str, Any]) -> None:
    """In the fields that count business hours."""
    counted = {"timeoutSeconds": given.get("timeoutSeconds")}
    counted |= {f"warnAt[{n}]": moment for n, moment in enumerate(given.get("warnAt") or ())}
    for name, value in counted.items():
        if is_in_days(value):
            problem = (
                "cannot be in days beside businessHours, where a day could mean 24 open hours or "
                "one working day: give it in hours, as in 8h"
            )
            raise Invalid(problem, name)


class LeftBehind(Struct, rename="camel"):
    """The joins that applyToPending cannot move, with the first few ids.

    Unless it is `complete` there may be more, on any of the `versions`.
    """

    versions: list[int]
    count: int
    complete: bool
    execution_ids: list[str]


class PatchedNode(Node):
    left_behind: LeftBehind | UnsetType = UNSET


class NodeChange(Struct, rename="camel"):
    """What applying a node did, or would do. `fields` has each changed field's old and new value."""

    action: Literal["create", "update", "unchanged", "delete"]
    node: Node
    fields: dict[str, tuple[Any, Any]] = {}
    # What its author should know, such as that a topic which it reads is compacted.
    notes: list[str] | UnsetType = UNSET
    left_behind: LeftBehind | UnsetType = UNSET


_Coordinate = Annotated[float, Meta(ge=-1_000_000, le=1_000_000)]


class Position(_Strict):
    x: _Coordinate
    y: _Coordinate
