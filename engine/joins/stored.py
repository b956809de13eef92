"""What is stored for a join.

| key                                | holds                                                     |
|------------------------------------|-----------------------------------------------------------|
| `J` node NUL execution             | the `Slot`: counts and the newest reports; due: deadline  |
| `p` digest number                  | a page of older reports, read only when the join ends     |
| `b` digest branch                  | the status of a branch whose report is on a page          |
| `H` node NUL offset digest serial  | an event that is held back; due: its own time             |
| `m` digest                         | the `Marker` of an ended join                             |

Slots and pages are MessagePack arrays, which start with their version.
"""

import struct
from typing import Final, Literal, NamedTuple, get_args

from msgspec import msgpack

from ...schemas.events import Status
from ...schemas.results import Outcome
from ..state import DUE_BYTES, mark
from .join import Join, Queue, Report, Slot, Trace

_Report = tuple[int, str | None, Status, int, bytes, str, int, bytes | None]
_Join = tuple[
    int, int, int, int, int | None, list[_Report], int | None, bool | None, int, int,
    bool, int, int, int, int, int, int, int, int, Trace | None,
]  # fmt: skip
_Slot = tuple[Literal[1], _Join | None, tuple[int, int, int] | None]
_Page = tuple[Literal[1], list[_Report]]


class Marker(NamedTuple):
    """An ended join: enough to turn events away, and to find its result."""

    outcome: Outcome
    version: int
    published_s: int


encode: Final = msgpack.Encoder().encode
_decode_page: Final = msgpack.Decoder(_Page).decode
_decode_slot: Final = msgpack.Decoder(_Slot).decode

_MARKER: Final = struct.Struct(">BII")
_MARKER_FORMAT: Final = 0x10
_OUTCOMES: Final[tuple[Outcome, ...]] = get_args(Outcome)
_MARKER_CODES: Final = {outcome: _MARKER_FORMAT + code for code, outcome in enumerate(_OUTCOMES)}


def encode_slot(slot: Slot) -> bytes:
    join, queue = slot.join, slot.queue
    queue_row = None if queue is None else (queue.since, queue.length, queue.serial)
    return encode((1, None if join is None else _join_row(join), queue_row))


def decode_slot(value: bytes | None) -> Slot:
    if value is None:
        return Slot()
    _, join, queue = _decode_slot(value[DUE_BYTES:])
    return Slot(None if join is None else _join(join), None if queue is None else Queue(*queue))


def encode_page(reports: list[Report]) -> bytes:
    return encode((1, [_report_row(report) for report in reports]))


def decode_page(value: bytes) -> list[Report]:
    return [_report(row) for row in _decode_page(value)[1]]


def _join_row(j: Join) -> _Join:
    reports = [_report_row(report) for report in j.reports]
    return (
        j.version, j.opened_at, j.latest_at, j.restarted_at, j.deadline, reports, j.announced,
        j.positional, j.highest_index, j.reported, j.has_context, j.pages, j.size, j.unpaged_size,
        j.heard, j.hits, j.skips, j.skip_hits, j.failures, j.trace,
    )  # fmt: skip


def _join(row: _Join) -> Join:
    j = Join(0, 0, None, [])
    (
        j.version, j.opened_at, j.latest_at, j.restarted_at, j.deadline, reports, j.announced,
        j.positional, j.highest_index, j.reported, j.has_context, j.pages, j.size, j.unpaged_size,
        j.heard, j.hits, j.skips, j.skip_hits, j.failures, j.trace,
    ) = row  # fmt: skip
    for report in reports:
        j.reports.append(_report(report))
    return j


def _report_row(r: Report) -> _Report:
    return r.index, r.name, r.status, r.at, r.payload, r.origin, r.offset, r.traceparent


def _report(row: _Report) -> Report:
    index, name, status, at, payload, origin, offset, traceparent = row
    return Report(index, name, status, at, payload, origin, offset, traceparent)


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
