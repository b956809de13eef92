"""Trying a binding before it is in a node."""

from typing import Any, Literal

from msgspec import UNSET, Raw, Struct, UnsetType

from .events import EventStatus
from .records import RecordView

# Why no topic was read.
Unread = Literal["no_topic", "no_kafka"]


class Sample(Struct, forbid_unknown_fields=True):
    """A record. A `value` of null makes a tombstone."""

    value: Raw
    key: str | None = None
    headers: dict[str, str | None] = {}


class BindingTrial(Struct, forbid_unknown_fields=True):
    """`binding` is written as in a node. With no `sample`, its topic is read."""

    kind: Literal["input", "openOn", "cancelOn", "branchesOn"]
    binding: dict[str, Any]
    sample: Sample | None = None


class PreviewedEvent(Struct, rename="camel", omit_defaults=True, kw_only=True):
    type: str
    execution_id: str
    node_id: str | None = None
    branch_index: int | None = None
    status: EventStatus | None = None
    expected_branch_count: int | None = None
    expected_branches: list[str] | None = None
    deadline: str | None = None
    attempt: int = 1
    received_at: str
    payload: Raw | UnsetType = UNSET


class PreviewedRecord(Struct):
    """With a `problem` it would be a dead letter. With no `event` either, it is passed over."""

    at: str
    record: RecordView
    event: PreviewedEvent | UnsetType = UNSET
    problem: str | UnsetType = UNSET


class Preview(Struct):
    """Newest first."""

    source: Literal["topic", "sample", Unread]
    records: list[PreviewedRecord]
