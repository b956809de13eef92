"""Marks, packed a few to a field of the shard's hash.

A field of its own would take twice the memory, and small hashes would take a command for each mark.
A *bucket* is a row of records: a mark's digest, the length of its value, and the value. Of a longer
value it has only the start, and the whole is stored under the mark's own key. Buckets are split one
at a time as marks are added (linear hashing), so they stay small however many there are.
"""

from typing import Final, final

from ...engine.state import FORGET_BYTES, Changes

MARKS_PER_BUCKET: Final = 6

_DIGEST_BYTES: Final = 16
_VALUE_BYTES: Final = 15
_VALUE_AT: Final = _DIGEST_BYTES + 1
_RECORD_BYTES: Final = _VALUE_AT + _VALUE_BYTES
_LONG: Final = _VALUE_BYTES + 1
_LENGTHS: Final = [bytes([length]) for length in range(_LONG + 1)]


def bucket_field(number: int) -> bytes:
    """It starts with a NUL, which no entry's key does."""
    return number.to_bytes(5, "big")


def find_all(keys: list[bytes], buckets: list[bytes | None], found: Changes) -> list[bytes]:
    """Look for each mark in its bucket. Returns those whose values are too long to be there."""
    long = []
    for key, bucket in zip(keys, buckets, strict=True):
        if bucket is None or (start := _place(bucket, key[1:])) < 0:
            found[key] = None
        elif (length := bucket[start + _DIGEST_BYTES]) == _LONG:
            long.append(key)
        else:
            found[key] = bucket[start + _VALUE_AT : start + _VALUE_AT + length]
    return long


def forgettable(buckets: list[bytes | None], before_ms: int) -> list[bytes]:
    """The keys of the marks that could be forgotten before this time."""
    before, keys = max(before_ms, 0).to_bytes(FORGET_BYTES, "big"), []
    for bucket in filter(None, buckets):
        for start in range(0, len(bucket), _RECORD_BYTES):
            if bucket[start + _VALUE_AT : start + _VALUE_AT + FORGET_BYTES] < before:
                keys.append(b"m" + bucket[start : start + _DIGEST_BYTES])
    return keys


@final
class Table:
    """How many buckets and marks a shard has, and so where each mark is."""

    def __init__(self, buckets: int = 1, marks: int = 0) -> None:
        self.buckets = buckets
        self.marks = marks
        # The buckets below `buckets - _round` have been split in this round.
        self._round = 1 << (buckets.bit_length() - 1)

    def bucket_of(self, key: bytes) -> int:
        number = _hash(key, 1) & (2 * self._round - 1)
        return number if number < self.buckets else number - self._round

    def fields(self, keys: list[bytes]) -> list[bytes]:
        return [bucket_field(self.bucket_of(key)) for key in keys]


@final
class Rewrite:
    """Changes to marks: read `fields`, and `apply` gives what to write in their place."""

    def __init__(self, before: Table, changes: Changes) -> None:
        added = len([value for value in changes.values() if value is not None])
        buckets = max(before.buckets, (before.marks + added) // MARKS_PER_BUCKET)
        self.table = Table(buckets, before.marks)
        self._changes = changes
        self._splits = range(before.buckets, buckets)
        touched = {self.table.bucket_of(key) for key in changes}
        touched.update([_split_from(number) for number in self._splits])
        self._numbers = [number for number in touched if number < before.buckets]
        self.fields = [bucket_field(number) for number in self._numbers]

    def apply(self, found: list[bytes | None]) -> Changes:
        buckets = {number: found[place] or b"" for place, number in enumerate(self._numbers)}
        for number in self._splits:
            source = _split_from(number)
            buckets[source], buckets[number] = _split(buckets[source], number - source)
        writes: Changes = {}
        for key, value in self._changes.items():
            number = self.table.bucket_of(key)
            buckets[number] = self._changed(buckets[number], key, value, writes)
        for number, bucket in buckets.items():
            writes[bucket_field(number)] = bucket or None
        return writes

    def _changed(self, bucket: bytes, key: bytes, value: bytes | None, writes: Changes) -> bytes:
        digest = key[1:]
        if (start := _place(bucket, digest)) >= 0:
            if bucket[start + _DIGEST_BYTES] == _LONG:
                writes[key] = None
            bucket = bucket[:start] + bucket[start + _RECORD_BYTES :]
            self.table.marks -= 1
        if value is None:
            return bucket
        length = min(len(value), _LONG)
        if length == _LONG:
            writes[key] = value
        if length != _VALUE_BYTES:
            value = value[:_VALUE_BYTES].ljust(_VALUE_BYTES)
        self.table.marks += 1
        return b"".join([bucket, digest, _LENGTHS[length], value])


def _hash(data: bytes, start: int) -> int:
    return data[start] << 24 | data[start + 1] << 16 | data[start + 2] << 8 | data[start + 3]


def _place(bucket: bytes, digest: bytes) -> int:
    if digest in bucket:
        for start in range(0, len(bucket), _RECORD_BYTES):
            if bucket[start : start + _DIGEST_BYTES] == digest:
                return start
    return -1


def _split_from(number: int) -> int:
    return number - (1 << (number.bit_length() - 1))


def _split(bucket: bytes, bit: int) -> tuple[bytes, bytes]:
    staying: list[bytes] = []
    moving: list[bytes] = []
    for start in range(0, len(bucket), _RECORD_BYTES):
        (moving if _hash(bucket, start) & bit else staying).append(
            bucket[start : start + _RECORD_BYTES]
        )
    return b"".join(staying), b"".join(moving)
