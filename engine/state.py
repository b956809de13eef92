"""State is a map from key to bytes. A key's first byte tells a store how to keep the entry.

| key                       | kind  | its value starts with                   |
|---------------------------|-------|-----------------------------------------|
| a capital, name, NUL, ... | timed | when it is due, in 8 bytes; 0 for never |
| `m` and a 16-byte digest  | TTL   | when it expires, in 6 bytes             |
| any other                 | plain | anything                                |

The part of a timed key before the NUL names its *index*, in which a store keeps it by due time.
"""

from hashlib import blake2b
from typing import Final

from librt.strings import BytesWriter, read_i64_be, write_u16_be, write_u32_be
from mypy_extensions import i64

Changes = dict[bytes, bytes | None]

TTL_KIND: Final = ord("m")
LAST_TIMED: Final = ord("Z")
# A store may load any number of these at once. They take a few kilobytes at most; or, as a queue's
# runs do, they have their sizes in their keys, and whoever asks for them keeps count.
BOUNDED_KINDS: Final = b"AJbfcQ"
DUE_BYTES: Final = 8
EXPIRY_BYTES: Final = 6

# A due is a time and a rank in one number: the rank orders what falls due in one millisecond.
RANKS: Final = 32
UNINDEXED: Final = 0
# In an index, but never due. The largest that Redis's doubles hold exactly.
NEVER: Final = 2**53
# Later than any time in a file.
END_OF_TIME_MS: Final = NEVER // RANKS - 1

# A copy of a blank one is made faster than a new one.
_new_hasher: Final = blake2b(digest_size=16).copy


def due_at(time_ms: i64, rank: i64 = 0) -> int:
    return time_ms * RANKS + rank + 1


def last_due_at(time_ms: int) -> int:
    return time_ms * RANKS + RANKS - 1


def time_of(due: int) -> int:
    return due // RANKS


def is_timed(key: bytes) -> bool:
    return key[0] <= LAST_TIMED


def index_of(key: bytes) -> bytes:
    end = 1
    while key[end]:
        end += 1
    return key[:end]


def timed(due: int, body: bytes) -> bytes:
    return due.to_bytes(DUE_BYTES, "big") + body


def due_of(value: bytes) -> int:
    return read_i64_be(value, 0)


def ttl_key(name: bytes) -> bytes:
    hasher = _new_hasher()
    hasher.update(name)
    return b"m" + hasher.digest()


def write_expiry(out: BytesWriter, expiry_ms: int) -> None:
    capped: i64 = min(expiry_ms, END_OF_TIME_MS)
    write_u16_be(out, int(capped >> 32))
    write_u32_be(out, int(capped & 0xFFFFFFFF))


def with_ttl(expiry_ms: int, body: bytes) -> bytes:
    write_expiry(out := BytesWriter(), expiry_ms)
    out.write(body)
    return out.getvalue()


def expiry_of(value: bytes) -> int:
    return int.from_bytes(value[:EXPIRY_BYTES])


def unexpired(value: bytes | None, at_ms: int) -> bytes | None:
    """A TTL entry's body, unless an input of this time comes too late to see it."""
    return value[EXPIRY_BYTES:] if value and at_ms <= expiry_of(value) else None
