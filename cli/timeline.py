"""`fanin run`'s records in order of time. They wait on disk, so any number fit in memory."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice, pairwise
from tempfile import TemporaryFile

from msgspec import msgpack

from ..engine.records import Record
from ..engine.step import FULL_STEP_BYTES, SLICE_RECORDS

_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(tuple[bytes | None, bytes | None, list[tuple[str, bytes | None]]]).decode

# What the records of a stretch share: a topic, a file, and whether each is stored as its bare value.
_Run = tuple[str, str, bool]


class Timeline:
    """Records of one time come out by their topic's name, and then in the order of adding."""

    def __init__(self) -> None:
        self._spool = TemporaryFile()  # noqa: SIM115
        self._times, self._lines, self._ends = array("q"), array("q"), array("q", [0])
        self._runs: list[_Run] = []
        self._firsts = array("q")

    def __len__(self) -> int:
        return len(self._times)

    def close(self) -> None:
        self._spool.close()

    def add(self, record: Record) -> None:
        packed = _pack((record.key, record.value, record.headers))
        self._add((record.topic, record.origin, False), [(record.offset, record.at, packed)])

    def add_values(self, topic: str, origin: str, values: list[tuple[int, int, bytes]]) -> None:
        """The quick way for records with no key or headers. Each is a line, a time and a value."""
        if values:
            self._add((topic, origin, True), values)

    def retime(self, first: int, at: int) -> None:
        """Give this time to all that were added after the first so many."""
        self._times[first:] = array("q", [at]) * (len(self) - first)

    def batches(self) -> Iterator[list[Record]]:
        times, ends, spool, numbers = self._times, self._ends, self._spool, self._in_order()
        while True:
            batch, size = [], 0
            for number in islice(numbers, SLICE_RECORDS):
                spool.seek(ends[number])
                stored = spool.read(ends[number + 1] - ends[number])
                topic, origin, is_bare = self._runs[bisect_right(self._firsts, number) - 1]
                record = Record(topic, origin, self._lines[number], times[number], None, stored)
                if not is_bare:
                    record.key, record.value, record.headers = _unpack(stored)
                batch.append(record)
                if (size := size + len(stored)) > FULL_STEP_BYTES:
                    break
            if not batch:
                return
            yield batch

    def _add(self, run: _Run, items: list[tuple[int, int, bytes]]) -> None:
        if not self._runs or run != self._runs[-1]:
            self._runs.append(run)
            self._firsts.append(len(self))
        lines, times, stored = zip(*items, strict=True)
        self._lines.extend(lines)
        self._times.extend(times)
        self._ends.extend(accumulate(map(len, stored), initial=self._ends.pop()))
        self._spool.write(b"".join(stored))

    def _in_order(self) -> Iterator[int]:
        firsts, time_of = [*self._firsts, len(self)], self._times.__getitem__
        runs = sorted(range(len(self._runs)), key=lambda run: self._runs[run][0])

        def by_topic() -> Iterable[int]:
            return chain.from_iterable(range(firsts[run], firsts[run + 1]) for run in runs)

        if any(earlier > later for earlier, later in pairwise(map(time_of, by_topic()))):
            return iter(array("q", sorted(by_topic(), key=time_of)))
        return iter(by_topic())
