"""Marks, packed a few to a field of the shard's hash.

A field for each would take twice the memory, and small hashes would take a command for each mark.
A *bucket* is a field whose name is a number, and whose value is a row of records: a mark's digest,
the length of its value, and the value. Of a longer value it has only the start, and the whole is
stored under the mark's own key. Buckets are split one at a time as marks are added (linear hashing),
so they stay small however many marks there are.
"""

from typing import Final, final

from librt.strings import BytesWriter, read_u32_be

from ...engine.state import FORGET_BYTES, Changes
from .commands import Command

MARKS_PER_BUCKET: Final = 6

_DIGEST_BYTES: Final = 16
_VALUE_BYTES: Final = 15
_VALUE_AT: Final = _DIGEST_BYTES + 1
_RECORD_BYTES: Final = _VALUE_AT + _VALUE_BYTES
_LONG: Final = _VALUE_BYTES + 1


def find(bucket: bytes, key: bytes) -> tuple[bytes | None, bool]:
    """A mark's value, and whether that is all of it."""
    start = _place(bucket, key)
    if start < 0:
        return None, True
    length = bucket[start + _DIGEST_BYTES]
    return bucket[start + _VALUE_AT : start + _VALUE_AT + length], length != _LONG


def forgettable(buckets: list[bytes | None], before_ms: int) -> list[bytes]:
    """The keys of the marks that could be forgotten before this time."""
    before = max(before_ms, 0).to_bytes(FORGET_BYTES, "big")
    return [
        b"m" + bucket[start : start + _DIGEST_BYTES]
        for bucket in buckets
        if bucket is not None
        for start in range(0, len(bucket), _RECORD_BYTES)
        if bucket[start + _VALUE_AT : start + _VALUE_AT + FORGET_BYTES] < before
    ]


@final
class Table:
    """How many buckets and marks a shard has, and so where each mark is."""

    def __init__(self, buckets: int = 1, marks: int = 0) -> None:
        self.buckets = buckets
        self.marks = marks
        # The buckets below `buckets - _round` have been split in this round.
        self._round = _highest_bit(buckets)

    def bucket_of(self, key: bytes) -> int:
        number = _hash(key, 1) & (2 * self._round - 1)
        return number if number < self.buckets else number - self._round


@final
class Rewrite:
    """Changes to marks, and the splits that make room for them. `table` is as it will be."""

    def __init__(self, before: Table, changes: list[tuple[bytes, bytes | None]]) -> None:
        added = sum(value is not None for _, value in changes)
        buckets = max(before.buckets, (before.marks + added) // MARKS_PER_BUCKET)
        self.table = Table(buckets, before.marks)
        self._changes = changes
        self._first_new = before.buckets
        touched = {self.table.bucket_of(key) for key, _ in changes}
        for number in range(before.buckets, buckets):
            touched.add(number - _highest_bit(number))
        self._old = [number for number in touched if number < before.buckets]

    def ask(self, command: Command) -> None:
        """Add to an `HMGET` the buckets that `apply` needs."""
        for number in self._old:
            command.add_number(number)

    def apply(self, old: list[bytes | None]) -> tuple[dict[int, bytes], Changes]:
        """The buckets to write, and the changes to marks that are too long for them."""
        buckets = {number: old[place] or b"" for place, number in enumerate(self._old)}
        for number in range(self._first_new, self.table.buckets):
            bit = _highest_bit(number)
            buckets[number - bit], buckets[number] = _split(buckets[number - bit], bit)
        long_marks: Changes = {}
        for key, value in self._changes:
            number = self.table.bucket_of(key)
            bucket = buckets[number]
            if (start := _place(bucket, key)) >= 0:
                if bucket[start + _DIGEST_BYTES] == _LONG:
                    long_marks[key] = None
                bucket = bucket[:start] + bucket[start + _RECORD_BYTES :]
                self.table.marks -= 1
            if value is not None:
                if len(value) >= _LONG:
                    long_marks[key] = value
                bucket = _with_record(bucket, key, value)
                self.table.marks += 1
            buckets[number] = bucket
        return buckets, long_marks


def _highest_bit(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _hash(data: bytes, digest_at: int) -> int:
    return int(read_u32_be(data, digest_at))


def _place(bucket: bytes, key: bytes) -> int:
    """Where the mark's record starts, or -1."""
    wanted = _hash(key, 1)
    for start in range(0, len(bucket), _RECORD_BYTES):
        if _hash(bucket, start) == wanted and bucket[start : start + _DIGEST_BYTES] == key[1:]:
            return start
    return -1


def _with_record(bucket: bytes, key: bytes, value: bytes) -> bytes:
    out = BytesWriter()
    out.write(bucket)
    out.write(key[1:])
    out.append(min(len(value), _LONG))
    out.write(value[:_VALUE_BYTES])
    for _ in range(len(value), _VALUE_BYTES):
        out.append(0)
    return out.getvalue()


def _split(bucket: bytes, bit: int) -> tuple[bytes, bytes]:
    staying, moving = BytesWriter(), BytesWriter()
    for start in range(0, len(bucket), _RECORD_BYTES):
        (moving if _hash(bucket, start) & bit else staying).write(
            bucket[start : start + _RECORD_BYTES]
        )
    return staying.getvalue(), moving.getvalue()
