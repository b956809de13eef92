"""Records become arrivals: events that are valid, and know where they came from."""

from collections.abc import Callable
from typing import Any

from msgspec import UNSET, Raw, Struct, msgpack

from ...schemas.errors import Invalid, TooLarge
from ...schemas.events import Event, EventType, Reason, parse_event, salvage_ids
from ...schemas.jsontext import ANY_VALUE, RAW_VALUE, parse
from ...schemas.limits import MAX_EVENT_BYTES
from ..nodes.bindings import Binding, Feed
from ..nodes.catalog import Catalog, Subscription
from ..records import Output, Record, passed_on
from ..state import mark_key
from .stored import encode, slot_key

# Whether a record on a user's topic is new to a subscription.
Unseen = Callable[[Subscription, Record], bool]


class Via(Struct, array_like=True, gc=False):
    """The feed that made an event, and the definition that it was read with."""

    feed: Feed
    definition: bytes


class Arrival(Struct, gc=False):
    record: Record
    event: Event
    execution: str
    key: bytes
    marker_key: bytes
    via: Via | None = None


class _Packed(Struct, array_like=True, tag=1, gc=False):
    """An arrival on its way to its home, or held back. A stored format."""

    record: Record
    merge_node_id: str
    execution: str
    event_type: str | None
    node_id: str | None
    branch_index: int | None
    status: str | None
    expected_branch_count: int | None
    # Where in the record's value the payload stands, so that it is not carried twice.
    payload_start: int
    payload_end: int
    via: Via | None


_unpack = msgpack.Decoder(_Packed).decode


def arrival(record: Record, event: Event, via: Via | None = None) -> Arrival:
    execution = str(event.execution_id)
    key = slot_key(event.merge_node_id, execution)
    return Arrival(record, event, execution, key, mark_key(key), via)


def pack(record: Record, event: Event, via: Via | None) -> bytes:
    start = end = 0
    if record.value and event.payload is not UNSET:
        start = record.value.index(event.payload)
        end = start + len(event.payload)
    return encode(
        _Packed(
            record,
            event.merge_node_id,
            str(event.execution_id),
            event.type,
            event.node_id,
            event.branch_index,
            event.status,
            event.expected_branch_count,
            start,
            end,
            via,
        )
    )


def unpack(message: bytes) -> Arrival:
    packed = _unpack(message)
    payload = (packed.record.value or b"")[packed.payload_start : packed.payload_end]
    event = Event(
        packed.merge_node_id,
        packed.execution,
        packed.event_type,
        packed.node_id,
        packed.branch_index,
        packed.status,
        Raw(payload) if payload else UNSET,
        packed.expected_branch_count,
    )
    return arrival(packed.record, event, packed.via)


def read_event(record: Record) -> Event:
    if record.headers or (record.key and len(record.key) > MAX_EVENT_BYTES):
        _check_envelope(record)
    return parse_event(record.value or b"")


def invalid_event(catalog: Catalog, record: Record, problem: Invalid) -> Output:
    return _refusal(catalog, record, problem, *salvage_ids(record.value or b""))


def read_bound(
    catalog: Catalog, record: Record, unseen: Unseen
) -> list[tuple[Event, Via] | Output]:
    """The events and dead letters that a record on a user's topic makes: none, one or several."""
    if record.value is None:
        return []
    document, unreadable = _document(record)
    made: list[tuple[Event, Via] | Output] = []
    for subscription in catalog.subscriptions.get(record.topic, {}).values():
        if not unseen(subscription, record):
            continue
        node_id, feed = subscription.node_id, subscription.feed
        for binding in subscription.bindings:
            execution = None
            try:
                if not binding.wants(document):
                    continue
                if unreadable:
                    raise unreadable
                execution = binding.execution(document)
                event = _event(node_id, execution, feed.type, binding, document, record.value)
                made.append((event, Via(feed, binding.definition)))
            except Invalid as problem:
                # Only joins that still wait listen to an old definition; its misfits are no news.
                current = catalog.current.get(node_id)
                if current and current.feeds.get(feed) == binding.definition:
                    made.append(_refusal(catalog, record, problem, node_id, execution, feed.branch))
    return made


def _event(
    node_id: str,
    execution: str,
    type: EventType,
    binding: Binding,
    document: dict[str, Any],
    value: bytes,
) -> Event:
    status, payload = binding.status(document), parse(value, RAW_VALUE)
    return Event(node_id, execution, type, binding.feed.branch, None, status, payload)


def _document(record: Record) -> tuple[dict[str, Any], Invalid | None]:
    def text(data: bytes | None) -> str | None:
        # Not "replace", which would make two different binary keys one execution.
        return None if data is None else data.decode(errors="backslashreplace")

    headers = {name: text(value) for name, value in record.headers}
    document: dict[str, Any] = {"key": text(record.key), "headers": headers}
    try:
        _check_envelope(record)
        document["value"] = parse(record.value or b"", ANY_VALUE)
    except Invalid as problem:
        return document, problem
    return document, None


def _check_envelope(record: Record) -> None:
    if record.envelope_bytes > MAX_EVENT_BYTES:
        raise TooLarge(f"its key and headers take more than {MAX_EVENT_BYTES:,} bytes")


def _refusal(
    catalog: Catalog,
    record: Record,
    problem: Invalid,
    node_id: str | None,
    execution: str | None,
    branch: str | None,
) -> Output:
    reason: Reason = "too_large" if isinstance(problem, TooLarge) else "invalid_event"
    known = {"mergeNodeId": node_id, "executionId": execution, "nodeId": branch}
    return passed_on(catalog.topics, record, reason, str(problem), **known)
