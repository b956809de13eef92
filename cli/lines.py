"""Reading JSON Lines files."""

from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from io import BufferedReader

from ..schemas.errors import Invalid
from ..schemas.limits import MAX_RECORD_BYTES

CHUNK_BYTES = 256 * 1024

# A line's number, and its text without the line break.
Line = tuple[int, bytes]


def open_lines(path: str) -> BufferedReader:
    try:
        return open(0 if path == "-" else path, "rb", closefd=path != "-")
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}") from None


def read_lines(path: str, file: BufferedReader) -> Iterator[list[Line]]:
    """The lines that are not blank, in batches, each as soon as it can be read."""
    start = file.peek(2)[:2]
    if start in (BOM_UTF16_LE, BOM_UTF16_BE, b"{\0", b"\0{", b"\0\0"):
        raise Invalid(f"{path}: this is UTF-16 or UTF-32; save it as UTF-8")
    if start == b"\x1f\x8b":
        raise Invalid(f"{path}: this is compressed; pipe it through gunzip, and give - as the file")
    return _batches(file)


def _batches(file: BufferedReader) -> Iterator[list[Line]]:
    number, rest = 1, b""
    while (chunk := file.read1(CHUNK_BYTES)) or rest:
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
    """For a line that looks like part of an indented document or of an array."""
    bare = (text or b"").strip()
    if bare in (b"{", b"[") or bare.startswith(b"[{") or bare.endswith(b"},"):
        return "; each line must be one whole object, as jq -c writes them"
    return ""
