"""The items of a file: JSON Lines, objects over several lines each, or one JSON array.

An item is given as a `Line`, with the number of the line on which it starts. A JSON parser cannot
find the items, because it would take the lines after a broken one for the rest of it.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise

from ..engine.step import SLICE_RECORDS
from ..schemas.errors import Invalid
from ..schemas.limits import MAX_EVENT_BYTES, MAX_RECORD_BYTES
from ..schemas.parsing import split_batch
from .lines import Line, split_lines

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
# No line of JSON Lines starts with a field's name, a comma or a closing bracket.
_INNER_LINE = re.compile(rb'\s*(?:"[^"\\]*+(?:\\.[^"\\]*+)*+"\s*:|[,\]}])')
_TEXT_LINE = re.compile(rb"\S[^\r\n]*")
_LINES_TO_TELL = 3


def read_items(path: str, chunks: Iterator[bytes]) -> Iterator[list[Line]]:
    """An array is read and checked at once. Other items come in batches, as they can be read."""
    start = bytearray()
    if _starts_array(start, chunks):
        for chunk in chunks:
            start += chunk
        text = bytes(start).removeprefix(BOM_UTF8)
        try:
            items = _numbered(text, split_batch(text) or [])
            return iter(lambda: list(islice(items, SLICE_RECORDS)), [])
        except Invalid as problem:
            # If it is this short, it may as well be JSON Lines with a bad first line.
            if len(text) > MAX_EVENT_BYTES or len(_first_lines(text)) == _LINES_TO_TELL:
                raise _bad_array(path, text, problem) from None
    return _joined(split_lines(chain([bytes(start)], chunks)))


def _starts_array(start: bytearray, chunks: Iterator[bytes]) -> bool:
    """Reads into `start` until it can tell an array from lines of which the first has a bracket."""
    for chunk in chunks:
        start += chunk
        if len(start) > len(chunk) + MAX_EVENT_BYTES and b"\n" not in chunk and b"\r" not in chunk:
            continue  # a long line is not searched again for each of its chunks
        lines = _first_lines(bytes(start).removeprefix(BOM_UTF8))
        if lines and not (lines[0].startswith(b"[") and all(map(_runs_on, pairwise(lines)))):
            return False
        if len(lines) == _LINES_TO_TELL:
            break
    return start.removeprefix(BOM_UTF8).lstrip().startswith(b"[")


def _first_lines(text: bytes) -> list[bytes]:
    return [line[0].rstrip() for line in islice(_TEXT_LINE.finditer(text), _LINES_TO_TELL)]


def _runs_on(lines: tuple[bytes, bytes]) -> bool:
    """Whether two lines can be parts of one JSON value."""
    return lines[0][-1] in b"[{,:" or lines[1][0] in b"]},:"


def _numbered(text: bytes, items: list[bytes]) -> Iterator[Line]:
    if len(_first_lines(text)) == 1:
        yield from enumerate(items, 1)  # "line 1" would not help to find one
        return
    line_end = b"\n" if b"\n" in text else b"\r"
    number, counted_to, end = 1, 0, text.index(b"[") + 1
    for item in items:
        start = text.index(item, end)
        number += text.count(line_end, counted_to, start)
        counted_to, end = start, start + len(item)
        yield number, item


def _bad_array(path: str, text: bytes, problem: Invalid) -> Invalid:
    if found := re.search(r"\(byte (\d+)\)", str(problem)):
        at = len(text) - len(text.lstrip()) + int(found[1])
        path += f":{len(text[: at + 1].splitlines())}"
    return Invalid(f"{path}: the file starts as an array, but is {problem}")


def _joined(batches: Iterable[list[Line]]) -> Iterator[list[Line]]:
    spread: _Spread | None = None
    for lines in batches:
        if spread is None and all(text[-1] == 0x7D for _, text in lines):  # "}": JSON Lines
            if lines:
                yield lines
            continue
        items: list[Line] = []
        for line in lines:
            if spread is not None and not spread.takes(line[1]):
                items += spread.items()
                spread = None
            if spread is not None:
                spread.add(line)
                if spread.depth <= 0:
                    items += spread.items()
                    spread = None
            elif _opens_object(line[1]):
                spread = _Spread(line)
            else:
                items.append(line)
        if items:
            yield items
    if spread is not None:
        yield spread.items()


class _Spread:
    """An object that its first line leaves open: it goes on, or that line was cut short."""

    def __init__(self, first: Line) -> None:
        self._lines = [first]
        self._indent = _indent(first[1])
        self._size = len(first[1])
        self.depth = _depth(first[1])
        self._surely_goes_on = False

    def takes(self, text: bytes) -> bool:
        if _INNER_LINE.match(text):
            return True
        has_room = self._surely_goes_on or self._size <= MAX_EVENT_BYTES
        return has_room and _indent(text) > self._indent

    def add(self, line: Line) -> None:
        text = line[1]
        if len(self._lines) == 1:
            self._surely_goes_on = bool(_INNER_LINE.match(text))
        # Far past the limit for an event, its start is enough to refuse it by.
        if self._size <= MAX_RECORD_BYTES:
            self._lines.append(line)
        self._size += len(text) + 1
        self.depth += _depth(text)

    def items(self) -> list[Line]:
        if self.depth > 0 and not self._surely_goes_on:
            return self._lines
        return [(self._lines[0][0], b"\n".join(text for _, text in self._lines))]


def _opens_object(text: bytes) -> bool:
    bare = text.strip()
    return bare.startswith(b"{") and not bare.endswith(b"}") and _depth(bare) > 0


def _indent(text: bytes) -> int:
    return len(text) - len(text.lstrip())


def _depth(text: bytes) -> int:
    bare = _STRING.sub(b"", text)
    return bare.count(b"{") + bare.count(b"[") - bare.count(b"}") - bare.count(b"]")
