"""The lines of `fanin run`'s files in order of time. They wait on disk, so any number fit in memory."""

import os
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import islice, pairwise
from tempfile import TemporaryFile
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ..engine.records import Record
from ..engine.step import FULL_STEP_BYTES, SLICE_RECORDS
from ..schemas.errors import Invalid
from ..schemas.jsontext import NULL, as_text
from ..schemas.parsing import parse
from ..schemas.times import parse_time
from ..schemas.topics import Topics
from .lines import Line


class _Stamp(Struct, rename="camel", gc=False):
    received_at: Any = None


class _Envelope(Struct, forbid_unknown_fields=True):
    """A sample for a user's topic that needs a key or headers, in the form that `--all` prints."""

    topic: str
    value: Raw
    key: Any = None
    headers: dict[str, Any] = {}


_read_stamp = msgspec.json.Decoder(_Stamp).decode
_ENVELOPE = msgspec.json.Decoder(_Envelope)


class Timeline:
    def __init__(self, topics: Topics, now_ms: int) -> None:
        self._events = topics.events
        self._spool = TemporaryFile()  # noqa: SIM115
        self._times, self._lines, self._ends = array("q"), array("q"), array("q", [0])
        # Each file's first record, its name and its topic.
        self._firsts: list[int] = []
        self._files: list[tuple[str, str]] = []
        self._at = now_ms
        self._stamp: object = None

    def __len__(self) -> int:
        return len(self._times)

    def close(self) -> None:
        self._spool.close()

    def begin_file(self, path: str, topic: str) -> None:
        self._firsts.append(len(self))
        self._files.append((os.fsencode(path).decode(errors="replace"), topic))

    def add(self, lines: list[Line]) -> list[tuple[Record, Invalid]]:
        """Returns the lines whose time cannot be read, which are left out."""
        path, topic = self._files[-1]
        kept, refused, end = [], [], self._ends[-1]
        for number, text in lines:
            try:
                if topic == self._events:
                    self._read_time(text)
            except Invalid as problem:
                refused.append((Record(topic, path, number, self._at, None, text), problem))
                continue
            kept.append(text)
            self._times.append(self._at)
            self._lines.append(number)
            self._ends.append(end := end + len(text))
        self._spool.write(b"".join(kept))
        return refused

    def batches(self) -> Iterator[list[Record]]:
        times, ends, spool = self._times, self._ends, self._spool
        numbers: Iterator[int] = iter(range(len(self)))
        if any(earlier > later for earlier, later in pairwise(times)):
            numbers = iter(array("q", sorted(numbers, key=times.__getitem__)))
        while True:
            batch, size = [], 0
            for number in islice(numbers, SLICE_RECORDS):
                spool.seek(ends[number])
                text = spool.read(ends[number + 1] - ends[number])
                path, topic = self._files[bisect_right(self._firsts, number) - 1]
                record = Record(topic, path, self._lines[number], times[number], None, text)
                batch.append(record if topic == self._events else _unwrapped(record))
                if (size := size + len(text)) > FULL_STEP_BYTES:
                    break
            if not batch:
                return
            yield batch

    def _read_time(self, text: bytes) -> None:
        try:
            stamp = _read_stamp(text).received_at
        except (ValueError, RecursionError):
            return  # the rules will say what is wrong with it
        if stamp is not None and stamp != self._stamp:
            self._at, self._stamp = parse_time(stamp, "receivedAt"), stamp


def _unwrapped(record: Record) -> Record:
    try:
        envelope = parse(record.value or b"", _ENVELOPE)
    except Invalid:
        return record
    if envelope.topic == record.topic:
        record.key, record.value = (
            _encoded(envelope.key),
            None if envelope.value == NULL else bytes(envelope.value),
        )
        record.headers = [(name, _encoded(text)) for name, text in envelope.headers.items()]
    return record


def _encoded(given: object) -> bytes | None:
    return None if given is None else as_text(given).encode()
