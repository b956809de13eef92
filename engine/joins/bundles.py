"""Bundles: the branches' payloads zipped, appended or reshaped."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec
from msgspec import Raw

from ...schemas.jsontext import dumps, loads
from ..nodes.expressions import ExpressionFailed
from ..nodes.functions import Outgrown
from ..nodes.plan import Plan
from .join import Report

_split_array = msgspec.json.Decoder(list[Raw]).decode

Row = dict[str, Any]


def build_bundles(plan: Plan, reports: list[Report], positional: bool, room: int) -> list[Raw]:
    """Raises `Outgrown` as soon as they take more than `room` bytes, or `ExpressionFailed`."""
    payloads: dict[str, bytes | None] = dict.fromkeys(plan.inputs)
    for report in reports:
        name = str(report.index) if positional else report.name or ""
        payloads[name] = report.payload if report.status == "success" else None
    bundles = []
    for pieces in _rendered(plan, payloads):
        kept = []
        for piece in pieces:
            room -= len(piece)
            if room < 0:
                raise Outgrown
            kept.append(piece)
        room -= len(b",")
        bundles.append(Raw(b"".join(kept)))
    return bundles


def _rendered(plan: Plan, payloads: dict[str, bytes | None]) -> Iterator[Iterable[bytes]]:
    combine, mapping = plan.node.combine, plan.mapping
    # Only a mapping looks inside the items; otherwise they stay as they came.
    read: Callable[[bytes], Any] = _decoded if mapping else Raw
    if combine is None:
        rows: Iterable[Row] = [{n: read(p) if p else None for n, p in payloads.items()}]
    else:
        columns = {name: _items(payload, read) for name, payload in payloads.items()}
        rows = _zipped(columns) if combine == "zip" else _appended(columns)
    for row in rows:
        if mapping:
            yield mapping.render(row)
        else:
            yield [dumps(next(iter(row.values())) if combine == "append" else row)]


def _decoded(text: bytes) -> Any:
    try:
        return loads(text)
    except msgspec.DecodeError:
        raise ExpressionFailed("fieldMapping: a payload has a number too long to read") from None


def _items(payload: bytes | None, read: Callable[[bytes], Any]) -> list[Any]:
    if payload is None or payload == b"null":
        return []
    if payload.startswith(b"["):
        return [read(bytes(item)) for item in _split_array(payload)]
    return [read(payload)]


def _appended(columns: dict[str, list[Any]]) -> Iterator[Row]:
    return ({name: item} for name, items in columns.items() for item in items)


def _zipped(columns: dict[str, list[Any]]) -> Iterator[Row]:
    # One row, changed in place: one long branch among many short ones costs only its own length.
    row: Row = dict.fromkeys(columns)
    running = list(columns)
    for position in range(max(map(len, columns.values()), default=0)):
        for name in running:
            row[name] = columns[name][position] if position < len(columns[name]) else None
        running = [name for name in running if position < len(columns[name])]
        yield row
