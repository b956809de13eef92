"""TTL entries, packed a few to a field of the shard's hash.

A field for each would take twice the memory, and small hashes would take a command for each.
A *bucket* is a field whose name is a number, and whose value is a row of records: an entry's digest,
the length of its value, and the value. Of a longer value it has only the start, and the whole is
stored under the entry's own key. Buckets are split one at a time as entries are added (linear hashing),
so they stay small however many there are. The field `.marks` counts the entries.
"""

from typing import Final, final

from librt.strings import BytesWriter, read_i64_be, read_u32_be

from ...engine.state import EXPIRY_BYTES
from .commands import Command, Edit

ENTRIES_PER_BUCKET: Final = 4

_DIGEST_BYTES: Final = 16
_VALUE_BYTES: Final = 15
_VALUE_AT: Final = _DIGEST_BYTES + 1
_RECORD_BYTES: Final = _VALUE_AT + _VALUE_BYTES
_LONG: Final = _VALUE_BYTES + 1


def find(bucket: bytes, key: bytes) -> tuple[bytes | None, bool]:
    """A TTL entry's value, and whether that is all of it."""
    start = _start_of(bucket, key, 1)
    if start < 0:
        return None, True
    length = bucket[start + _DIGEST_BYTES]
    return bucket[start + _VALUE_AT : start + _VALUE_AT + length], length != _LONG


def expired_keys(buckets: list[bytes | None], before_ms: int) -> list[bytes]:
    """The keys of the entries that had expired before this time."""
    before = max(before_ms, 0).to_bytes(EXPIRY_BYTES, "big")
    return [
        _key(bucket, start)
        for bucket in buckets
        if bucket is not None
        for start in range(0, len(bucket), _RECORD_BYTES)
        if bucket[start + _VALUE_AT : start + _VALUE_AT + EXPIRY_BYTES] < before
    ]


@final
class Table:
    """How many buckets and entries a shard has, and so where each TTL entry is."""

    def __init__(self, buckets: int = 1, entries: int = 0) -> None:
        self.buckets = buckets
        self.entries = entries
        # The buckets below `buckets - _round` have been split in this round.
        self._round = _highest_bit(buckets)

    def bucket_of(self, key: bytes) -> int:
        number = _hash(key, 1) & (2 * self._round - 1)
        return number if number < self.buckets else number - self._round


@final
class Rewrite:
    """Changes to entries, and the splits that make room for them. `table` is as it will be."""

    def __init__(self, before: Table, expected: int, edit: Edit) -> None:
        buckets = max(before.buckets, (before.entries + expected) // ENTRIES_PER_BUCKET)
        self.table = Table(buckets, before.entries)
        self._edit = edit
        self._first_new = before.buckets
        # For each bucket that changes, the records that do. One of no length deletes its TTL entry.
        self._changes: dict[int, bytes] = {}
        for number in range(before.buckets, buckets):
            self._changes[number - _highest_bit(number)] = self._changes[number] = b""

    def change(self, key: bytes, value: bytes | None) -> None:
        number = self.table.bucket_of(key)
        self._changes[number] = self._changes.get(number, b"") + _record(key, value or b"")
        if value is not None and len(value) >= _LONG:
            self._edit.set(key, value)

    def ask(self, command: Command) -> None:
        """Add to an `HMGET` the buckets that `apply` needs."""
        for number in self._changes:
            if number < self._first_new:
                command.add_number(number)

    def apply(self, old: list[bytes | None]) -> None:
        buckets: dict[int, bytes] = {}
        for number in self._changes:
            if number < self._first_new:
                buckets[number] = old[len(buckets)] or b""
        for number in range(self._first_new, self.table.buckets):
            bit = _highest_bit(number)
            buckets[number - bit], buckets[number] = _split(buckets[number - bit], bit)
        for number, records in self._changes.items():
            if bucket := self._changed(buckets[number], records):
                self._edit.adding.add_number(number)
                self._edit.adding.add(bucket)
            else:
                self._edit.removing.add_number(number)

    def _changed(self, bucket: bytes, records: bytes) -> bytes:
        for start in range(0, len(records), _RECORD_BYTES):
            if (found := _start_of(bucket, records, start)) >= 0:
                if bucket[found + _DIGEST_BYTES] == _LONG:
                    # Removals come first, so this does no harm where a long value replaces it.
                    self._edit.set(_key(bucket, found), None)
                bucket = bucket[:found] + bucket[found + _RECORD_BYTES :]
                self.table.entries -= 1
            if records[start + _DIGEST_BYTES]:
                bucket += records[start : start + _RECORD_BYTES]
                self.table.entries += 1
        return bucket


def _highest_bit(number: int) -> int:
    return 1 << (number.bit_length() - 1)


def _hash(data: bytes, digest_at: int) -> int:
    return int(read_u32_be(data, digest_at))


def _key(bucket: bytes, start: int) -> bytes:
    return b"m" + bucket[start : start + _DIGEST_BYTES]


def _start_of(bucket: bytes, data: bytes, digest_at: int) -> int:
    """Where the record with this digest starts, or -1."""
    first, second = read_i64_be(data, digest_at), read_i64_be(data, digest_at + 8)
    for start in range(0, len(bucket), _RECORD_BYTES):
        if read_i64_be(bucket, start) == first and read_i64_be(bucket, start + 8) == second:
            return start
    return -1


def _record(key: bytes, value: bytes) -> bytes:
    out = BytesWriter()
    out.write(key[1:])
    out.append(min(len(value), _LONG))
    out.write(value)
    for _ in range(len(value), _VALUE_BYTES):
        out.append(0)
    out.truncate(_RECORD_BYTES)
    return out.getvalue()


def _split(bucket: bytes, bit: int) -> tuple[bytes, bytes]:
    staying, moving = BytesWriter(), BytesWriter()
    for start in range(0, len(bucket), _RECORD_BYTES):
        (moving if _hash(bucket, start) & bit else staying).write(
            bucket[start : start + _RECORD_BYTES]
        )
    return staying.getvalue(), moving.getvalue()
