"""Records of the past become inputs in turn, in the order that workers give them. No time is moved.

A record is parsed as late as it can be, so that the rules find its arrivals in the processor's cache.
"""

from typing import Final, final

from librt.strings import BytesWriter, write_i64_be, write_u32_be

from ...schemas.errors import Invalid
from ..nodes.catalog import Catalog
from ..nodes.inputs import RANKS
from ..queues import IN_TURN
from ..records import Output, Record, header
from .arrivals import Arrival, invalid_event, read_arrival
from .bound import read_bound
from .packed import arrival_in
from .ties import order_tied, partition_key, tie_of

# What a record takes in memory besides its bytes.
_RECORD_BYTES: Final = 300


@final
class Past:
    """For the events from `first_ms` to `last_ms`."""

    def __init__(self, catalog: Catalog, first_ms: int, last_ms: int) -> None:
        self._catalog = catalog
        self._first_ms = first_ms
        self._last_ms = last_ms
        self._readers = catalog.subscriptions().by_topic
        self._paths = catalog.subscriptions().paths
        self._versions = {node_id: plan.version for node_id, plan in catalog.current.items()}
        self._partition_keys: dict[str, bytes] = {}
        self._scratch = BytesWriter()
        # For the caller to take away.
        self.dead_letters: list[Output] = []
        # How many records were in the span, and how many of those were not for these nodes.
        self.records = self.untaken = 0

    def timed(self, records: list[Record]) -> list[Record]:
        """Of one topic's: those in the span, or where a path gives the time, their events that are."""
        if records and records[0].topic in self._paths:
            return [_carrying(own) for record in records for own in self.arrivals(record)]
        return [record for record in records if self._first_ms <= record.at <= self._last_ms]

    def in_turn(self, records: list[Record]) -> list[Record]:
        """For the rules to take. These must be all that `timed` has given for their milliseconds."""
        # Records of one batch are neighbours in this order, so there is little left to sort.
        records.sort(key=self._place)
        turns: list[Record] = []
        tied: list[Arrival] = []
        for record in records:
            if tied and tied[0].record.at != record.at:
                self._settle(tied, turns)
                tied = []
            tied += self.arrivals(record)
        self._settle(tied, turns)
        return turns

    def _place(self, record: Record) -> bytes:
        out, last = self._scratch, 0
        if record.topic == IN_TURN:
            arrived = record.carried = arrival_in(record)
            record, last = arrived.record, RANKS[arrived.type] << 24 | arrived.ordinal
        if (partition := self._partition_keys.get(record.origin)) is None:
            partition = self._partition_keys[record.origin] = partition_key(record.origin)
        out.truncate(0)
        write_i64_be(out, record.at)
        out.write(partition)
        write_i64_be(out, record.offset)
        write_u32_be(out, last)
        return out.getvalue()

    def _settle(self, tied: list[Arrival], turns: list[Record]) -> None:
        if any(own.type != tied[0].type for own in tied):
            order = order_tied([tie_of(self._catalog.chains, own) for own in tied])
            tied = [tied[number] for number in order]
        turns += [_carrying(own) for own in tied]

    def arrivals(self, record: Record) -> list[Arrival]:
        """Those in the span. A record is counted when it is given here, so that is done once."""
        if record.topic == IN_TURN:
            return [arrival_in(record)]
        readers = self._readers.get(record.topic)
        made = read_bound(self._catalog, record, readers) if readers else self._event(record)
        is_in_span = self._first_ms <= record.at <= self._last_ms
        arrivals, has_letter = [], False
        for own in made:
            if isinstance(own, Output):
                if is_in_span:
                    self.dead_letters.append(own)
                    has_letter = True
            elif self._first_ms <= own.record.at <= self._last_ms:
                own.version, own.revision = self._versions[own.node_id], self._catalog.revision
                arrivals.append(own)
        if is_in_span and not made:
            self.untaken += 1
        if arrivals or has_letter or (is_in_span and not made):
            self.records += 1
        return arrivals

    def _event(self, record: Record) -> list[Arrival | Output]:
        """Events for other nodes are none of this replay's business."""
        try:
            arrived = read_arrival(record, self._catalog.topics.limits.record_bytes)
        except Invalid as problem:
            letter = invalid_event(self._catalog, record, problem)
            node_id = header(letter.headers, "fanin.mergeNodeId")
            return [letter] if node_id is None or node_id.decode() in self._versions else []
        return [arrived] if arrived.node_id in self._versions else []


def size_of(records: list[Record]) -> int:
    """About what they take in memory."""
    size = 0
    for record in records:
        if isinstance(record.carried, Arrival):
            size += 2 * _RECORD_BYTES + len(record.carried.payload)
            record = record.carried.record
        size += _RECORD_BYTES + len(record.value or b"") + record.decoded_bytes
    return size


def _carrying(arrived: Arrival) -> Record:
    record = Record(IN_TURN, "", 0, arrived.record.at, None, None)
    record.carried = arrived
    return record
