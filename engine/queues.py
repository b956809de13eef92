"""Where inputs wait for their turn: an external merge sort, in the shard's own state.

A step sorts the inputs that must wait, and stores them as *runs* of up to 32 KB. A run is one timed
entry, due at its first input's time. When a watermark has passed that, the earliest runs are loaded
and merged, and what cannot be taken yet is stored again. An entry for each input would take three
times as long, and a buffer in memory would need a recovery of its own.

An input's *sort key* starts with its time and its *subject*. Inputs of one millisecond and one
subject are taken together, so that the rules can settle their order among themselves.

    a run's key:  `Q` name NUL, its first sort key, a serial, its count, its size
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from typing import Final, final

from librt.strings import (
    BytesWriter,
    read_i64_be,
    read_u16_be,
    read_u32_be,
    write_i64_be,
    write_u16_be,
)
from msgspec import msgpack

from .records import Record
from .state import DUE_BYTES, due_at, index_of, timed
from .step import DueEntry, Loads, Queued, Step
from .timekeeper import Timekeeper

QUEUE_KIND: Final = ord("Q")
RUN_BYTES: Final = 32 * 1024
# Of one subject in one millisecond: twice the largest result. Any more go by their sort keys alone.
MOST_TIED_BYTES: Final = 16 * 1024 * 1024
# The topic of the records that carry inputs whose turn has come. No real one has this name.
IN_TURN: Final = "(in turn)"

_SUBJECT_AT: Final = 10
_TAIL_BYTES: Final = 20
_encode: Final = msgpack.Encoder().encode
_decode: Final = msgpack.Decoder(list[tuple[bytes, bytes]]).decode


def queue_index(name: str) -> bytes:
    return b"Q" + name.encode()


def is_queue(index: bytes) -> bool:
    return index[0] == QUEUE_KIND


def begin_key(out: BytesWriter, at: int, subject: bytes) -> None:
    write_i64_be(out, at)
    write_u16_be(out, len(subject))
    out.write(subject)


def time_in(sort_key: bytes) -> int:
    return read_i64_be(sort_key, 0)


def subject_in(sort_key: bytes) -> bytes:
    return moment_in(sort_key)[_SUBJECT_AT:]


def moment_in(sort_key: bytes) -> bytes:
    """Its time and its subject."""
    return sort_key[: _SUBJECT_AT + int(read_u16_be(sort_key, _SUBJECT_AT - 2))]


def count_in(run_key: bytes) -> int:
    return int(read_u32_be(run_key, len(run_key) - 8))


def size_in(run_key: bytes) -> int:
    return int(read_u32_be(run_key, len(run_key) - 4))


def decode_run(value: bytes) -> list[Queued]:
    inputs: list[Queued] = _decode(value[DUE_BYTES:])
    return inputs


def enqueue(step: Step, keeper: Timekeeper, index: bytes, inputs: list[Queued]) -> None:
    inputs.sort()
    start = size = 0
    for number, (sort_key, message) in enumerate(inputs):
        size += len(sort_key) + len(message)
        if size < RUN_BYTES and number + 1 < len(inputs):
            continue
        first, count = inputs[start][0], number + 1 - start
        tail = keeper.next_serial().to_bytes(12) + count.to_bytes(4) + size.to_bytes(4)
        due = due_at(time_in(first))
        key = index + b"\0" + first + tail
        # Not marked as new: even if this transaction takes it, the store must correct the index's due.
        step.changes[key] = timed(due, _encode(inputs[start : number + 1]))
        keeper.note_due(index, due)
        keeper.unstored_runs.append((due, key))
        start, size = number + 1, 0


@final
class Dequeuing:
    """One transaction's merge of the earliest runs.

    `runs` are in order, and `limits` has the last due that may be taken from each index. If they are
    `all_due`, no other run has an input within those limits.
    """

    def __init__(
        self,
        keeper: Timekeeper,
        runs: list[DueEntry],
        limits: Mapping[bytes, int],
        most_bytes: int,
        *,
        all_due: bool,
    ) -> None:
        assert all_due or len(runs) > 1, "without a second run, nothing is known to be first"
        self._keeper = keeper
        self._limits = limits
        self._keys: list[bytes] = []
        size = 0
        first = moment_in(_first_key_in(runs[0][1]))
        for _, key in runs if all_due else runs[:-1]:
            if size > (MOST_TIED_BYTES if _first_key_in(key).startswith(first) else most_bytes):
                break
            self._keys.append(key)
            size += size_in(key)
        # A run that is not loaded may have anything from its first key on.
        self._bound: bytes | None = None
        if len(self._keys) < len(runs):
            front = _first_key_in(runs[len(self._keys)][1])
            # Inputs of its own moment wait with it, unless then none could be taken.
            self._bound = front + b"\0" if front.startswith(first) else moment_in(front)
        # By index, what has been loaded and is not among those that are ready.
        self._left: dict[bytes, list[Queued]] = {}
        self._ready_by_index: dict[bytes, list[Queued]] = {}
        self._ready: list[Queued] = []
        self._taken = 0

    def load(self, settle_ties: Callable[[list[Queued]], None], step: Step) -> Loads:
        yield from step.need(self._keys)
        for key in self._keys:
            self._left.setdefault(index_of(key), []).extend(decode_run(step.require(key)))
            step.changes[key] = None
        ready: list[Queued] = []
        for index, inputs in self._left.items():
            inputs.sort()
            count = _count_before(inputs, self._limits[index], self._bound)
            self._ready_by_index[index] = inputs[:count]
            ready += inputs[:count]
            del inputs[:count]
        assert ready, "the earliest run starts after one that is later"
        ready.sort()
        settle_ties(ready)
        self._ready = ready

    def next_slice(self, most: int) -> list[Record]:
        return [
            Record(IN_TURN, "", 0, time_in(sort_key), sort_key, message)
            for sort_key, message in self._ready[self._taken : self._taken + most]
        ]

    def consume(self, count: int) -> None:
        self._taken += count

    def put_back(self, step: Step) -> Loads:
        """Store what has not been taken."""
        # By identity, as a topic that was made again can bring two that are equal.
        untaken = {id(sort_key) for sort_key, _ in self._ready[self._taken :]}
        for index, left in self._left.items():
            if untaken:
                left += [own for own in self._ready_by_index[index] if id(own[0]) in untaken]
            if left:
                enqueue(step, self._keeper, index, left)
        yield from ()


def _first_key_in(run_key: bytes) -> bytes:
    return run_key[len(index_of(run_key)) + 1 : -_TAIL_BYTES]


def _count_before(inputs: list[Queued], last_due: int, bound: bytes | None) -> int:
    """How many of these, which are in order, are due and sort before the bound."""
    count = bisect_right(inputs, last_due, key=_due_of)
    return count if bound is None else min(count, bisect_left(inputs, (bound, b"")))


def _due_of(queued: Queued) -> int:
    return due_at(time_in(queued[0]))
