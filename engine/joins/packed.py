"""An arrival as bytes: in an inbox on its way to its home, or queued or held there.

Each ordered event is packed once and unpacked twice. Most of its fields are those of thousands of others,
so they are packed together as its *route*, which a reader decodes once. A row of varints has the rest.
That takes a third of the time of the msgpack in `forwards.py`, which is for an arrival with more to it.
"""

from typing import Final, final

from librt.strings import BytesWriter
from msgspec.structs import astuple

from ...schemas.events import EventStatus
from ..nodes.inputs import InputKey
from ..records import Record
from ..varints import Reader, write_bytes, write_headers, write_number
from .arrivals import Arrival
from .forwards import Forward, decode_forward, decode_route, encode_forward, from_format_1

# No msgpack array starts with this.
_ROW: Final = 2
_NONE: Final = -1
_MOST_ROUTES: Final = 4096


@final
class _Route:
    """A `forwards.Route`, whose fields compiled code would look up by their names."""

    def __init__(self, packed: bytes) -> None:
        route = decode_route(packed)
        self.topic = route.topic
        self.origin = route.origin
        self.node_id = route.node_id
        self.type = route.type
        self.name = route.name
        self.status: EventStatus = route.status
        self.version = route.version
        self.revision = route.revision
        self.input: InputKey | None = route.input
        self.ordinal = route.ordinal


_ROUTES: Final[dict[bytes, _Route]] = {}


def pack(arrived: Arrival, out: BytesWriter | None = None) -> bytes:
    """`out` is an empty buffer to use."""
    a, r = arrived, arrived.record
    if a.packed:
        return a.packed
    # On a user's topic the payload is the whole value, and elsewhere most producers write it last.
    text = r.text
    start = 0 if a.payload is text or a.is_picked else text.rindex(a.payload)
    is_plain = a.terms is None and a.definition is None and r.key_json is None
    if not is_plain or a.is_offer or a.has_siblings:
        return _pack_forward(a, start)
    out = BytesWriter() if out is None else out
    out.append(_ROW)
    # As a tuple, which is made faster than a `Route` and packed alike.
    # fmt: off
    route = (
        r.topic, r.origin, a.node_id, a.type, a.name, a.status, a.version, a.revision, a.input,
        a.ordinal,
    )
    # fmt: on
    write_bytes(out, encode_forward(route))
    write_number(out, r.offset)
    write_number(out, r.at)
    write_bytes(out, r.key)
    write_bytes(out, r.value)
    write_headers(out, r.headers)
    write_number(out, r.timed_by)
    write_bytes(out, r.value_json if isinstance(r.value_json, bytes) else None)
    write_bytes(out, a.execution)
    write_number(out, _NONE if a.index is None else a.index)
    write_number(out, _NONE if a.count is None else a.count)
    write_bytes(out, a.payload if a.is_picked else None)
    write_number(out, start)
    write_number(out, len(a.payload))
    return out.getvalue()


def unpack(message: bytes) -> Arrival:
    arrived = _unpack_row(message) if message and message[0] == _ROW else _unpack_forward(message)
    arrived.packed = message
    return arrived


def arrival_in(record: Record) -> Arrival:
    """For one from an inbox, or in turn."""
    return record.carried if isinstance(record.carried, Arrival) else unpack(record.value or b"")


def _unpack_row(message: bytes) -> Arrival:
    reader = Reader(message, 1)
    route = _route_in(reader.read_bytes() or b"")
    record = Record(
        route.topic,
        route.origin,
        reader.read_number(),
        reader.read_number(),
        reader.read_bytes(),
        reader.read_bytes(),
        reader.read_headers(),
        reader.read_number(),
    )
    record.value_json = reader.read_bytes()
    execution, index, count = reader.read_bytes() or b"", reader.read_number(), reader.read_number()
    picked, start, length = reader.read_bytes(), reader.read_number(), reader.read_number()
    arrived = Arrival(
        record,
        route.node_id,
        execution,
        route.type,
        route.name,
        None if index == _NONE else int(index),
        route.status,
        None if count == _NONE else int(count),
        picked or _span(record.text, start, length),
        route.input,
    )
    arrived.version, arrived.revision = route.version, route.revision
    arrived.ordinal, arrived.is_picked = route.ordinal, picked is not None
    return arrived


def _route_in(packed: bytes) -> _Route:
    route = _ROUTES.get(packed)
    if route is None:
        if len(_ROUTES) == _MOST_ROUTES:
            _ROUTES.clear()
        route = _ROUTES[packed] = _Route(packed)
    return route


def _span(text: bytes, start: int, length: int) -> bytes:
    """Compiled, a slice copies even the whole."""
    return text if length == len(text) else text[start : start + length]


def _pack_forward(a: Arrival, start: int) -> bytes:
    r = a.record
    forward = Forward(
        (r.topic, r.origin, r.offset, r.at, r.key, r.value, r.headers, r.timed_by),
        a.node_id,
        a.execution.decode(),
        a.type,
        a.name,
        a.index,
        a.status,
        a.count,
        start,
        start + len(a.payload),
        a.version,
        a.input,
        a.is_offer,
        a.definition,
        a.ordinal,
        a.revision,
        a.terms,
        a.payload if a.is_picked else None,
        a.has_siblings,
        r.key_json if isinstance(r.key_json, bytes) else None,
        r.value_json if isinstance(r.value_json, bytes) else None,
    )
    return encode_forward(forward)


def _unpack_forward(message: bytes) -> Arrival:
    found = decode_forward(message)
    fields = astuple(found if isinstance(found, Forward) else from_format_1(found))
    row, node_id, execution, kind, name, index, status, count, start, end = fields[:10]
    topic, origin, offset, at, key, value, headers, timed_by = row
    record = Record(topic, origin, offset, at, key, value, headers, int(timed_by))
    record.key_json, record.value_json = fields[19], fields[20]
    picked: bytes | None = fields[17]
    payload = picked or record.text[start:end]
    arrived = Arrival(
        record, node_id, execution.encode(), kind, name, index, status, count, payload, None
    )
    arrived.version, arrived.input, arrived.is_offer, arrived.definition = fields[10:14]
    arrived.ordinal, arrived.revision = fields[14], fields[15]
    arrived.terms, arrived.is_picked = fields[16], picked is not None
    arrived.has_siblings = fields[18]
    return arrived
