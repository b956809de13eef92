"""`fanin run`'s events in order of time. They wait on disk, so any number fit in memory."""

from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from itertools import accumulate, chain, groupby, islice, pairwise
from tempfile import TemporaryFile

from msgspec import msgpack

from ..engine.joins.arrivals import Arrival, arrival, read_event
from ..engine.joins.packed import pack, unpack
from ..engine.joins.ties import Tie, order_tied, tie_of
from ..engine.nodes.catalog import Catalog
from ..engine.queues import IN_TURN
from ..engine.records import Output, Record
from ..engine.step import FULL_STEP_BYTES, SLICE_RECORDS
from ..schemas.errors import Invalid

_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(tuple[bytes | None, bytes | None, list[tuple[str, bytes | None]]]).decode

# A topic and a file, which together stand for a partition.
_Partition = tuple[str, str]


class _Form(IntEnum):
    """How an entry is stored."""

    VALUE = 0
    RECORD = 1
    # What a binding made of a record: an event with the record's time or its own, or a dead letter.
    ARRIVAL = 2
    TIMED_ARRIVAL = 3
    DEAD_LETTER = 4


class Timeline:
    """Its records are those of the events topic, of `IN_TURN`, and dead letters to be passed on."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._spool = TemporaryFile()  # noqa: SIM115
        self._times, self._lines, self._ends = array("q"), array("q"), array("q", [0])
        self._forms = bytearray()
        # Each stretch of entries that share a partition, and its first entry.
        self._stretches: list[_Partition] = []
        self._firsts = array("q")

    def __len__(self) -> int:
        return len(self._times)

    def close(self) -> None:
        self._spool.close()

    def add(self, record: Record) -> None:
        packed = _pack((record.key, record.value, record.headers))
        self._add((record.topic, record.origin), _Form.RECORD, [(record.offset, record.at, packed)])

    def add_values(self, topic: str, origin: str, values: list[tuple[int, int, bytes]]) -> None:
        """The quick way for records with no key or headers. Each is a line, a time and a value."""
        if values:
            self._add((topic, origin), _Form.VALUE, values)

    def add_made(self, record: Record, made: Arrival | Output) -> None:
        if isinstance(made, Output):
            form, at, stored = (
                _Form.DEAD_LETTER,
                record.at,
                _pack((made.key, made.value, made.headers)),
            )
        else:
            form = _Form.TIMED_ARRIVAL if made.time_path else _Form.ARRIVAL
            made.version = self._catalog.current[made.node_id].version
            at, stored = made.record.at, pack(made)
        self._add((record.topic, record.origin), form, [(record.offset, at, stored)])

    def retime(self, first: int, at: int) -> None:
        """Give this time to all that were added after the first so many, and have none of their own."""
        for number in range(first, len(self)):
            if self._forms[number] != _Form.TIMED_ARRIVAL:
                self._times[number] = at

    def batches(self) -> Iterator[list[Record]]:
        numbers = self._by_time()
        if len(set(self._stretches)) > 1:
            tied = (array("q", own) for _, own in groupby(numbers, self._times.__getitem__))
            numbers = chain.from_iterable(map(self._settled, tied))
        while True:
            batch, size = [], 0
            for number in islice(numbers, SLICE_RECORDS):
                batch.append(self._record(number))
                if (size := size + self._ends[number + 1] - self._ends[number]) > FULL_STEP_BYTES:
                    break
            if not batch:
                return
            yield batch

    def _add(self, partition: _Partition, form: _Form, items: list[tuple[int, int, bytes]]) -> None:
        if not self._stretches or partition != self._stretches[-1]:
            self._stretches.append(partition)
            self._firsts.append(len(self))
        lines, times, stored = zip(*items, strict=True)
        self._lines.extend(lines)
        self._times.extend(times)
        self._forms += bytes([form]) * len(items)
        self._ends.extend(accumulate(map(len, stored), initial=self._ends.pop()))
        self._spool.write(b"".join(stored))

    def _partition(self, number: int) -> _Partition:
        return self._stretches[bisect_right(self._firsts, number) - 1]

    def _record(self, number: int) -> Record:
        self._spool.seek(start := self._ends[number])
        stored, form = self._spool.read(self._ends[number + 1] - start), self._forms[number]
        topic, origin = self._partition(number)
        record = Record(topic, origin, self._lines[number], self._times[number], None, stored)
        if not form:
            return record
        if form in (_Form.ARRIVAL, _Form.TIMED_ARRIVAL):
            record.topic = IN_TURN
        else:
            record.key, record.value, record.headers = _unpack(stored)
            if form == _Form.DEAD_LETTER:
                record.topic = self._catalog.topics.dead_letters
        return record

    def _by_time(self) -> Iterator[int]:
        """Entries of one time go by their topic's name, and then in the order of adding."""
        firsts, time_of = [*self._firsts, len(self)], self._times.__getitem__
        stretches = sorted(range(len(self._stretches)), key=lambda own: self._stretches[own][0])

        def by_topic() -> Iterable[int]:
            return chain.from_iterable(range(firsts[own], firsts[own + 1]) for own in stretches)

        if any(earlier > later for earlier, later in pairwise(map(time_of, by_topic()))):
            return iter(array("q", sorted(by_topic(), key=time_of)))
        return iter(by_topic())

    def _settled(self, tied: "array[int]") -> Iterable[int]:
        if len(tied) == 1 or self._partition(tied[0]) == self._partition(tied[-1]):
            return tied
        return array("q", (tied[place] for place in order_tied(map(self._tie, tied))))

    def _tie(self, number: int) -> Tie | None:
        record, chains = self._record(number), self._catalog.chains
        if record.topic == IN_TURN:
            return tie_of(chains, unpack(record.value or b""))
        if record.topic == self._catalog.topics.events:
            with suppress(Invalid):
                return tie_of(chains, arrival(record, read_event(record)))
        return None
