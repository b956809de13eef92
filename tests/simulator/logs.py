"""One partition's log: transactions, late control records, slow replicas, cuts and compaction."""

from bisect import bisect_left
from dataclasses import dataclass, field
from math import inf

from fanin.backends.ports import Fetched
from fanin.engine.records import BY_PRODUCER, Record

from .clock import true_ms

TOMBSTONE_RETENTION_MS = 6000


@dataclass(eq=False)
class Transaction:
    outcome: str | None = None
    logs: dict = field(default_factory=dict)


@dataclass
class Entry:
    record: Record
    transaction: Transaction | None
    true_ms: int
    delete_at_ms: float = inf

    @property
    def committed(self):
        return self.transaction is None or self.transaction.outcome == "committed"


class Log:
    def __init__(self, partition, skew_ms):
        self.partition, self.skew_ms = partition, skew_ms
        self.entries, self.start, self.end = [], 0, 0
        self.leader, self.epoch = 0, 0
        self.open = {}
        # Offsets that were acknowledged to an acks=1 producer, and that only the leader has.
        self.unreplicated = set()
        self.waiters = []

    @property
    def high_watermark(self):
        return min(self.unreplicated, default=self.end)

    @property
    def stable(self):
        return min([*self.open.values(), self.high_watermark])

    def append(self, key, value, headers=(), transaction=None, timestamp=None):
        at, topic, origin = true_ms(), self.partition.topic, str(self.partition)
        record = Record(topic, origin, self.end, at + self.skew_ms, key, value, headers)
        if timestamp is not None:
            record = record.timed(timestamp, BY_PRODUCER)
        self.entries.append(Entry(record, transaction, at))
        if transaction:
            self.open.setdefault(transaction, self.end)
            transaction.logs[self] = None
        self.end += 1
        self.wake()
        return record.offset

    def replicate(self, offset):
        self.unreplicated.discard(offset)
        self.wake()

    def write_control_record(self, transaction):
        if self.open.pop(transaction, None) is not None:
            self.end += 1
            self.wake()

    def wake(self):
        while self.waiters:
            if not (waiter := self.waiters.pop()).done():
                waiter.set_result(None)

    def read(self, start, most):
        stable, first = self.stable, bisect_left(self.entries, start, key=lambda e: e.record.offset)
        entries = [e for e in self.entries[first : first + most] if e.record.offset < stable]
        end = entries[-1].record.offset + 1 if len(entries) == most else max(stable, start)
        # Copies, as a reader may change a record's time.
        records = [e.record.timed(e.record.at, e.record.timed_by) for e in entries if e.committed]
        return Fetched(self.partition, start, end, records, self.high_watermark, stable)

    def committed(self):
        return [entry for entry in self.entries if entry.committed]

    def keep(self, start, end):
        """Cut it down to these offsets, and return what is removed."""
        removed = [e for e in self.entries if not start <= e.record.offset < end]
        self.entries = [e for e in self.entries if start <= e.record.offset < end]
        self.start, self.end = start, end
        self.wake()
        return removed

    def frozen(self):
        """As a leader that is cut off now will go on seeing it."""
        old = Log(self.partition, self.skew_ms)
        old.entries, old.open = list(self.entries), dict(self.open)
        old.start, old.end, old.unreplicated = self.start, self.end, set(self.unreplicated)
        old.leader, old.epoch = self.leader, self.epoch
        return old

    def compact(self):
        """Below the stable offset, only each key's last record stays.

        As in Kafka, a tombstone's time runs from the pass that removed the records before it.
        """
        stable, now_ms = self.stable, true_ms()
        last = {e.record.key: e for e in self.committed() if e.record.offset < stable}
        for entry in last.values():
            if entry.record.value is None:
                entry.delete_at_ms = min(entry.delete_at_ms, now_ms + TOMBSTONE_RETENTION_MS)
        self.entries = [
            e
            for e in self.entries
            if e.record.offset >= stable
            or (last.get(e.record.key) is e and e.delete_at_ms > now_ms)
        ]
