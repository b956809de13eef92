"""Records become arrivals: events that are valid, and know where they came from."""

from typing import Final, final

from msgspec import UNSET
from msgspec.structs import astuple
from mypy_extensions import mypyc_attr

from ...schemas.errors import Invalid, TooLarge
from ...schemas.events import Event, EventStatus, Reason, Terms, salvage_ids
from ...schemas.limits import MAX_EVENT_BYTES, MAX_RECORD_BYTES
from ...schemas.parsing import parse_event
from ...schemas.times import parse_moment
from ..nodes.catalog import Catalog
from ..nodes.inputs import InputKey
from ..records import BY_PRODUCER, MOVED, NO_REGISTRY, Output, Record, rejection
from ..serdes.framing import VALUE_HEADER, unframe
from .slots import NodeView, Slot

_NAME_FRAME_BYTES: Final = 3


@final
@mypyc_attr(acyclic=True)
class Arrival:
    """`node_id` is the merge node's. `name` and `index` are the branch's, and `count` its join's."""

    # Given when it is routed, the slot only if its join takes it now.
    node: NodeView
    slot: Slot

    def __init__(
        self,
        record: Record,
        node_id: str,
        execution: bytes,
        type: str | None,
        name: str | None,
        index: int | None,
        status: EventStatus,
        count: int | None,
        payload: bytes,
        key: InputKey | None,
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
        # Whether a path picked the payload, which is otherwise a part of the record's bytes.
        self.is_picked = False
        self.terms: Terms | None = None
        # The input that made it, if it came from a user's topic or a chain.
        self.input = key
        # The node's version when the record was read; 0 if there was none, or that is not known.
        self.version = 0
        # And the catalog's revision then, for the nodes further down its chain.
        self.revision = 0
        # Only an older version wants it, so it is for a join that waits on that, and opens none.
        self.is_offer = False
        # Other bindings of its input make events for the same join, and it stands for them all.
        self.has_siblings = False
        # From format 1 alone, which sent one arrival for each definition: the one that made this.
        self.definition: bytes | None = None
        # Its subscription's, which orders the events of one record.
        self.ordinal = 0
        # The rest is not stored: the path at which its time was found, whether that time was moved
        # from the "past" or the "future", and the message that it was unpacked from.
        self.time_path = ""
        self.moved_from = ""
        self.packed = b""
        # Given when it is routed: whence it came, its home, and whether its join takes it now.
        self.came_by = 0
        self.shard = 0
        self.is_at_once = False


def arrival(record: Record, event: Event, key: InputKey | None = None) -> Arrival:
    """The event has been through `parse_event`."""
    # One call, where compiled code would look each field up by its name.
    node_id, execution, kind, name, index, status, raw, count, _, names, deadline, attempt = (
        astuple(event)
    )
    payload = b"" if raw is UNSET else bytes(raw)
    arrived = Arrival(
        record, node_id, str(execution).encode(), kind, name, index, status, count, payload, key
    )
    if names is not None or deadline is not None or attempt is not None:
        deadline_ms = None if deadline is None else parse_moment(deadline, "deadline")
        arrived.terms = Terms(names, deadline_ms, attempt or 1)
    return arrived


def move(arrived: Arrival, to_ms: int) -> None:
    """Count it from another time than its producer gave it."""
    record = arrived.record
    if record.timed_by == BY_PRODUCER:
        arrived.moved_from = "past" if record.at < to_ms else "future"
    record.at, record.timed_by, arrived.packed = to_ms, MOVED, b""


def read_event(record: Record, most_bytes: int = MAX_RECORD_BYTES) -> Event:
    check_readable(record, most_bytes)
    try:
        return parse_event(record.text)
    except Invalid as problem:
        raise why_unreadable(record, problem) from None


def read_arrival(record: Record, most_bytes: int) -> Arrival:
    """For a record on the events topic. Raises `Invalid` if it is to be a dead letter."""
    arrived = arrival(record, read_event(record, most_bytes))
    if arrived.terms is not None:
        check_carried(arrived, most_bytes)
    return arrived


def why_unreadable(record: Record, problem: Invalid) -> Invalid:
    """For a record whose text has been refused, perhaps only since that was never meant to be JSON."""
    if isinstance(problem, TooLarge) or record.value_json is not None:
        return problem
    is_framed = unframe(record.value or b"", record.headers, VALUE_HEADER) is not None
    return Invalid(NO_REGISTRY) if is_framed else problem


def invalid_event(catalog: Catalog, record: Record, problem: Invalid) -> Output:
    return refusal(catalog, record, problem, *salvage_ids(record.text))


def check_readable(record: Record, most_bytes: int) -> None:
    """It may have to be forwarded or stored whole. The parser checks the value's own limit."""
    if isinstance(record.value_json, Invalid):
        raise type(record.value_json)(str(record.value_json))
    if (envelope_bytes := record.envelope_bytes) > MAX_EVENT_BYTES:
        raise TooLarge(f"its key and headers take more than {MAX_EVENT_BYTES:,} bytes")
    envelope_bytes += record.decoded_bytes
    if most_bytes - envelope_bytes < len(record.value or b"") <= MAX_EVENT_BYTES:
        raise TooLarge(f"with its key and headers, larger than the limit of {most_bytes:,} bytes")


def check_carried(arrived: Arrival, most_bytes: int) -> None:
    """A list of branches and a picked payload are forwarded beside their record."""
    record, names = arrived.record, arrived.terms.branches if arrived.terms else None
    size = record.envelope_bytes + len(record.value or b"") + record.decoded_bytes
    size += sum(len(name.encode()) + _NAME_FRAME_BYTES for name in names or [])
    if size + (len(arrived.payload) if arrived.is_picked else 0) > most_bytes:
        raise TooLarge(f"with what is read from it, larger than the limit of {most_bytes:,} bytes")


def refusal(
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
