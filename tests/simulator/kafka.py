"""Kafka as the loop relies on it: logs, transactions, fencing, late markers and compaction."""

import asyncio
from bisect import bisect_left
from dataclasses import dataclass, field

from fanin.backends.ports import Fenced, Fetched, Partition
from fanin.engine.records import Record, home
from fanin.schemas.errors import Unavailable

from .clock import true_ms

TRANSACTION_TIMEOUT_S = 10
TOMBSTONE_RETENTION_MS = 8000
# Two brokers' clocks then differ by less than the round allows for.
BROKER_SKEW_MS = 45


@dataclass(eq=False)
class Transaction:
    outcome: str | None = None
    logs: dict = field(default_factory=dict)


@dataclass
class Entry:
    record: Record
    transaction: Transaction | None
    true_ms: int

    @property
    def committed(self):
        return self.transaction is None or self.transaction.outcome == "committed"


class Log:
    def __init__(self, partition, skew_ms):
        self.partition, self.skew_ms = partition, skew_ms
        self.entries, self.end = [], 0
        self.open = {}
        self.waiters = []

    @property
    def stable(self):
        return min(self.open.values(), default=self.end)

    def append(self, key, value, headers=(), transaction=None):
        at = true_ms()
        record = Record(
            self.partition.topic,
            str(self.partition),
            self.end,
            at + self.skew_ms,
            key,
            value,
            headers,
        )
        self.entries.append(Entry(record, transaction, at))
        if transaction:
            self.open.setdefault(transaction, self.end)
            transaction.logs[self] = None
        self.end += 1
        self.wake()
        return self.entries[-1]

    def mark(self, transaction):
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
        return Fetched(
            self.partition, start, end, [e.record for e in entries if e.committed], self.end, stable
        )

    def committed(self):
        return [entry for entry in self.entries if entry.committed]

    def compact(self):
        """Below the stable offset, only each key's last record stays, and an old tombstone goes."""
        stable, oldest_ms = self.stable, true_ms() - TOMBSTONE_RETENTION_MS
        last = {e.record.key: e for e in self.committed() if e.record.offset < stable}
        self.entries = [
            e
            for e in self.entries
            if e.record.offset >= stable
            or (
                last.get(e.record.key) is e
                and (e.record.value is not None or e.true_ms > oldest_ms)
            )
        ]


class Cluster:
    def __init__(self, rng):
        self.rng = rng
        self.logs, self.counts = {}, {}
        self.producers = {}

    def create(self, topic, partitions):
        self.counts[topic] = partitions
        for number in range(partitions):
            partition = Partition(topic, number)
            self.logs.setdefault(partition, Log(partition, self.skew()))

    def skew(self):
        return self.rng.randint(-BROKER_SKEW_MS, BROKER_SKEW_MS)

    def committed(self, *topics):
        return [e for p, log in self.logs.items() if p.topic in topics for e in log.committed()]

    def end(self, transaction, outcome):
        """The outcome is settled now; each partition's marker comes a little later."""
        if transaction.outcome is None:
            transaction.outcome = outcome
            for log in transaction.logs:
                late_s = self.rng.choice([0.001, 0.001, 0.005, 0.15])
                asyncio.get_running_loop().call_later(late_s, log.mark, transaction)

    def fence(self, name, producer):
        if earlier := self.producers.get(name):
            earlier.fenced = True
            if transaction := earlier.transaction:
                self.end(transaction, "aborted")
        self.producers[name] = producer


class Producer:
    def __init__(self, cluster, link):
        self._cluster, self._link = cluster, link
        self.fenced, self.transaction, self._outputs = False, None, []

    async def add(self, outputs, _refused):
        self._outputs += outputs

    async def commit(self, changelog, changes, _refused):
        outputs, self._outputs = self._outputs, []
        cluster, transaction = self._cluster, Transaction()
        rows = {changelog: [(key, value) for key, value in changes.items()]}
        for output in outputs:
            by = (output.key or b"") if output.partition_by is None else output.partition_by
            number = by if isinstance(by, int) else home(by, cluster.counts[output.topic])
            rows.setdefault(Partition(output.topic, number), []).append(
                (output.key, output.value, output.headers)
            )

        def check():
            if self.fenced or transaction.outcome:
                self._link.world.note("a zombie was fenced")
                raise Fenced("fenced")

        def write(partitions):
            check()
            self.transaction = transaction
            for partition in partitions:
                for row in rows[partition]:
                    cluster.logs[partition].append(*row, transaction=transaction)
            return cluster.logs[changelog].end

        def finish():
            check()
            cluster.end(transaction, "committed")

        timer = asyncio.get_running_loop().call_later(
            TRANSACTION_TIMEOUT_S, cluster.end, transaction, "aborted"
        )
        position = await self._link.call(write, [changelog])
        await self._link.call(write, [partition for partition in rows if partition != changelog])
        try:
            await self._link.call(finish)
        except Unavailable:
            if transaction.outcome == "committed":
                self._link.world.note("a commit in doubt had happened")
            elif not self.fenced and cluster.rng.random() < 0.5:
                # The request is still on its way.
                asyncio.get_running_loop().call_later(
                    cluster.rng.random(), cluster.end, transaction, "committed"
                )
            raise
        timer.cancel()
        return position

    def close(self):
        pass


class Reader:
    def __init__(self, cluster, link):
        self._cluster, self._link = cluster, link

    async def fetch(self, positions, wait_s, wake, _behind=()):
        logs, rng = self._cluster.logs, self._cluster.rng
        if wait_s and not any(logs[p].stable > offset for p, offset in positions.items()):
            grown = asyncio.get_running_loop().create_future()
            for partition in positions:
                logs[partition].waiters.append(grown)
            await asyncio.wait(
                [grown, wake or grown], timeout=wait_s, return_when=asyncio.FIRST_COMPLETED
            )
        await self._link.travel()
        ready = [p for p, offset in positions.items() if logs[p].stable > offset]
        # Partitions are on different brokers, and one may be slow to answer.
        slices = []
        for partition in (p for p in ready if not self._link.is_slow(p)):
            slices.append(logs[partition].read(positions[partition], rng.choice([2, 3, 50])))
            while rng.random() < 0.7 and (more := logs[partition].read(slices[-1].end, 5)).records:
                if not slices[-1].records:
                    break
                slices.append(more)
        return iter(slices)

    def close(self):
        pass


class Broker:
    """One process's view of the cluster."""

    def __init__(self, cluster, link, clock_skew_ms):
        self._cluster, self._link, self._skew_ms = cluster, link, clock_skew_ms

    def now_ms(self):
        return true_ms() + self._skew_ms

    async def tick(self):
        at = await self._link.call(lambda: true_ms() + self._cluster.skew())
        self._skew_ms = at - true_ms()
        return at

    async def partitions(self, topics):
        return await self._link.call(
            lambda: {topic: self._cluster.counts.get(topic, 0) for topic in topics}
        )

    async def high_watermarks(self, partitions):
        return await self._link.call(lambda: {p: self._cluster.logs[p].end for p in partitions})

    log_ends = high_watermarks

    async def read(self, partition, offset):
        return await self._link.call(
            self._cluster.logs[partition].read, offset, self._cluster.rng.choice([7, 500])
        )

    def reader(self):
        return Reader(self._cluster, self._link)

    async def fence(self, name):
        producer = Producer(self._cluster, self._link)
        await self._link.call(self._cluster.fence, name, producer)
        return producer

    async def tombstone_retention_ms(self, _topic):
        return TOMBSTONE_RETENTION_MS
