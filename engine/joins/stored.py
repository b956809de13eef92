"""What is stored for a join.

| key                                | holds                                                     |
|------------------------------------|-----------------------------------------------------------|
| `J` node NUL execution             | the `Slot`: counts and the newest reports; due: deadline  |
| `p` digest number                  | a page of older reports, read only when the join ends     |
| `b` digest branch                  | the status of a branch whose report is on a page          |
| `H` node NUL offset digest serial  | an event that is held back; due: its own time             |
| `m` digest                         | the `Marker` of an ended join                             |

Field order is the stored format, and each tag is its version.
"""

import struct
from typing import NamedTuple, get_args

from msgspec import Struct, msgpack

from ...schemas.events import Status
from ...schemas.results import Outcome
from ..state import DUE_BYTES, mark

# The index of the report that holds an `open` event's payload.
CONTEXT = -1


class Report(Struct, array_like=True, omit_defaults=True, gc=False):
    index: int
    name: str | None
    status: Status
    at: int
    payload: bytes
    origin: str
    offset: int
    traceparent: bytes | None = None


class Join(Struct, array_like=True, omit_defaults=True, gc=False):
    version: int
    opened_at: int
    # The latest time among the events used, and among those that start the timeout again.
    latest_at: int
    restarted_at: int
    deadline: int | None
    reports: list[Report]
    announced: int | None = None
    positional: bool | None = None
    highest_index: int = -1
    reported: int = 0
    has_context: bool = False
    pages: int = 0
    # The least that the reports will take in the result: all of them, and those not yet on a page.
    size: int = 0
    unpaged_size: int = 0
    # Of the branches that matter: how many reported, and what.
    heard: int = 0
    hits: int = 0
    skips: int = 0
    skip_hits: int = 0
    failures: int = 0
    # The trace headers of the event that opened it, if any event has been traced.
    trace: list[tuple[str, bytes | None]] | None = None


class Queue(Struct, array_like=True, gc=False):
    """Events of this join are held back, and later ones must not overtake them."""

    since: int
    length: int = 0
    serial: int = 0


class Slot(Struct, array_like=True, tag=1, gc=False):
    join: Join | None = None
    queue: Queue | None = None


class Page(Struct, array_like=True, tag=1):
    reports: list[Report]


class Marker(NamedTuple):
    """An ended join: enough to turn events away, and to find its result."""

    outcome: Outcome
    version: int
    published_s: int


encode = msgpack.Encoder().encode
decode_page = msgpack.Decoder(Page).decode
_decode_slot = msgpack.Decoder(Slot).decode

_MARKER = struct.Struct(">BII")
_MARKER_FORMAT = 0x10
_OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
_MARKER_CODES = {outcome: _MARKER_FORMAT + code for code, outcome in enumerate(_OUTCOMES)}


def decode_slot(value: bytes | None) -> Slot:
    return _decode_slot(value[DUE_BYTES:]) if value else Slot()


def encode_marker(forget_after_ms: int, outcome: Outcome, version: int, now_ms: int) -> bytes:
    published_s = now_ms // 1000 & 0xFFFFFFFF
    return mark(forget_after_ms, _MARKER.pack(_MARKER_CODES[outcome], version, published_s))


def decode_marker(body: bytes) -> Marker:
    code, version, published_s = _MARKER.unpack(body)
    return Marker(_OUTCOMES[code - _MARKER_FORMAT], version, published_s)


def waiting_index(node_id: str) -> bytes:
    return b"J" + node_id.encode()


def slot_key(node_id: str, execution: str) -> bytes:
    # No node has a NUL in its id, but an event may name one that does, and must reach no other's slot.
    node_id = node_id.replace("\0", "\1")
    return f"J{node_id}\0{execution}".encode()


def is_slot_key(key: bytes) -> bool:
    return key.startswith(b"J")


def names_in(key: bytes) -> tuple[str, str]:
    """The node and the execution of a slot's key."""
    node_id, _, execution = key[1:].decode().partition("\0")
    return node_id, execution


def page_key(marker_key: bytes, number: int) -> bytes:
    return b"p%b%d" % (marker_key[1:], number)


def page_keys(marker_key: bytes, join: Join) -> list[bytes]:
    return [page_key(marker_key, number) for number in range(join.pages)]


def branch_key(marker_key: bytes, branch: int | str | None) -> bytes:
    return b"b%b%b" % (marker_key[1:], str(branch).encode())


def held_key(node_id: str, offset: int, marker_key: bytes, serial: int) -> bytes:
    # The offset comes first, so that events of one millisecond keep their partition's order.
    return b"H%b\0%b%b%b" % (
        node_id.encode(),
        offset.to_bytes(8),
        marker_key[1:],
        serial.to_bytes(8),
    )
