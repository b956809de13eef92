"""A file's bytes as numbered lines."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from itertools import chain

from ..schemas.limits import MAX_RECORD_BYTES

# A line's number, and its text without the line break.
Line = tuple[int, bytes]


def split_lines(chunks: Iterable[bytes]) -> Iterator[list[Line]]:
    """The lines that are not blank, in batches, each as soon as it can be read."""
    number, rest = 1, b""
    for chunk in chain(chunks, [b""]):
        lines = (rest + chunk).splitlines(keepends=True)
        rest = lines.pop() if chunk and not lines[-1].endswith(b"\n") else b""
        if len(rest) > MAX_RECORD_BYTES:
            # Far past the limit for an event: its start is enough to refuse it by.
            rest = rest[:MAX_RECORD_BYTES] + rest[-1:]
        yield [
            (line_number, text)
            for line_number, line in enumerate(lines, number)
            if (text := line.removeprefix(BOM_UTF8).rstrip(b"\r\n")) and not text.isspace()
        ]
        number += len(lines)


def layout_hint(text: bytes | None) -> str:
    """For a line that looks like part of an array."""
    bare = (text or b"").strip()
    if bare in (b"[", b"]") or bare.startswith(b"[{") or bare.endswith(b"},"):
        return "; a file is either one whole array, or objects with no commas between them"
    return ""
