"""Records become arrivals: events that are valid, and know where they came from."""

from collections.abc import Callable
from typing import Any, Final, Literal, cast, final

from msgspec import UNSET, msgpack
from mypy_extensions import mypyc_attr

from ...schemas.errors import Invalid, TooLarge
from ...schemas.events import Event, EventType, Reason, Status, salvage_ids
from ...schemas.jsontext import ANY_VALUE, RAW_VALUE
from ...schemas.limits import MAX_EVENT_BYTES
from ...schemas.parsing import parse, parse_event
from ..nodes.bindings import Binding, ReadAs
from ..nodes.catalog import Catalog, Subscription
from ..records import Output, Record, rejection
from .slots import Slot

# Whether a record on a user's topic is new to a subscription.
Unseen = Callable[[Subscription, Record], bool]


@final
@mypyc_attr(acyclic=True)
class Arrival:
    """`node_id` is the merge node's. `name` and `index` are the branch's, and `count` its join's."""

    # Given at its home.
    slot: Slot

    def __init__(
        self,
        record: Record,
        node_id: str,
        execution: bytes,
        type: str | None,
        name: str | None,
        index: int | None,
        status: Status,
        count: int | None,
        payload: bytes,
        read_as: ReadAs | None,
    ) -> None:
        self.record = record
        self.node_id = node_id
        self.execution = execution
        self.type = type
        self.name = name
        self.index = index
        self.status = status
        self.count = count
        self.payload = payload
        self.read_as = read_as


def arrival(record: Record, event: Event, read_as: ReadAs | None = None) -> Arrival:
    payload = event.payload
    return Arrival(
        record,
        event.merge_node_id,
        str(event.execution_id).encode(),
        event.type,
        event.node_id,
        event.branch_index,
        cast(Status, event.status),
        event.expected_branch_count,
        b"" if payload is UNSET else bytes(payload),
        read_as,
    )


# An arrival on its way to its home, or held back. A stored format, which starts with its version.
_Record = tuple[
    str, str, int, int, bytes | None, bytes | None, list[tuple[str, bytes | None]], bool
]
_Packed = tuple[
    Literal[1], _Record, str, str, str | None, str | None, int | None, Status, int | None,
    int, int, ReadAs | None,
]  # fmt: skip
_pack: Final = msgpack.Encoder().encode
_unpack: Final = msgpack.Decoder(_Packed).decode


def pack(arrived: Arrival) -> bytes:
    a, r = arrived, arrived.record
    # Its span in the record's value stands for the payload, so that it is not carried twice.
    start = (r.value or b"").index(a.payload)
    end = start + len(a.payload)
    record = r.topic, r.origin, r.offset, r.at, r.key, r.value, r.headers, r.exact_time
    return _pack(
        (
            1,
            record,
            a.node_id,
            a.execution.decode(),
            a.type,
            a.name,
            a.index,
            a.status,
            a.count,
            start,
            end,
            a.read_as,
        )
    )


def unpack(message: bytes) -> Arrival:
    _, row, node_id, execution, kind, name, index, status, count, start, end, read_as = _unpack(
        message
    )
    topic, origin, offset, at, key, value, headers, exact_time = row
    record = Record(topic, origin, offset, at, key, value, headers, exact_time)
    payload = (value or b"")[start:end]
    return Arrival(
        record, node_id, execution.encode(), kind, name, index, status, count, payload, read_as
    )


def read_event(record: Record) -> Event:
    if record.headers or (record.key is not None and len(record.key) > MAX_EVENT_BYTES):
        _check_envelope(record)
    return parse_event(record.value or b"")


def invalid_event(catalog: Catalog, record: Record, problem: Invalid) -> Output:
    return _refusal(catalog, record, problem, *salvage_ids(record.value or b""))


def read_bound(catalog: Catalog, record: Record, unseen: Unseen) -> list[Arrival | Output]:
    """The events and dead letters that a record on a user's topic makes: none, one or several."""
    if record.value is None:
        return []
    document, unreadable = _document(record)
    made: list[Arrival | Output] = []
    for subscription in catalog.subscriptions.get(record.topic, {}).values():
        if not unseen(subscription, record):
            continue
        node_id, key = subscription.node_id, subscription.input
        for binding in subscription.bindings:
            execution = None
            try:
                if not binding.wants(document):
                    continue
                if unreadable:
                    raise unreadable
                execution = binding.execution(document)
                event = _event(node_id, execution, key.type, binding, document, record.value)
                made.append(arrival(record, event, ReadAs(key, binding.definition)))
            except Invalid as problem:
                # Only joins that still wait listen to an old definition; its misfits are no news.
                current = catalog.current.get(node_id)
                if current and current.definitions.get(key) == binding.definition:
                    made.append(_refusal(catalog, record, problem, node_id, execution, key.branch))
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
    return Event(node_id, execution, type, binding.input.branch, None, status, payload)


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
    return rejection(catalog.topics, record, reason, str(problem), **known)
