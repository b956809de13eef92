"""Step 1 of the loop: which partitions a shard reads, and how far it has got in each."""

import asyncio
from collections.abc import Iterator

from ..backends.checkpoint import Checkpoint
from ..backends.ports import Fetched, Partition
from ..engine.nodes.catalog import Catalog, Subscription
from ..engine.records import Output, Record, rejection
from ..engine.step import SLICE_RECORDS
from ..schemas.jsontext import dumps
from .context import Context


class ShardReader:
    def __init__(self, context: Context, shard: int, checkpoint: Checkpoint) -> None:
        self._context = context
        self._shard = shard
        self.checkpoint = checkpoint
        self.inbox = Partition(context.topics.inbox(context.kind), shard)
        checkpoint.positions.setdefault(self.inbox, 0)
        # Records that were fetched and not yet taken, and the positions after them.
        self.backlog: list[Record] = []
        self._fetched_to: dict[Partition, int] = {}
        # What was fetched beyond those, and is still packed.
        self._slices: Iterator[Fetched] = iter(())
        # The partitions in which the last fetch left more to be read.
        self._behind: set[Partition] = set()
        self._counts: dict[str, int] | None = None
        self._gaps: list[Output] = []
        self.ends: dict[Partition, int] = {}
        # Whether the checkpoint has moved in a way that others wait to see.
        self._unsaved = False
        self._reader = context.broker.reader()

    def close(self) -> None:
        self._reader.close()

    def follow(self, catalog: Catalog) -> None:
        """Take on the topics that nodes have added, and the partitions that topics have added."""
        checkpoint, counts = self.checkpoint, self._context.partitions
        changed = counts is not self._counts
        if checkpoint.revision < catalog.revision:
            for topic, readers in catalog.subscriptions.items():
                if catalog.topic_revision(topic) > checkpoint.revision:
                    self._subscribe(topic, list(readers.values()))
                    changed = self._unsaved = True
            checkpoint.revision = catalog.revision
        if changed:
            self._counts, self.backlog, self._slices, self._behind = counts, [], iter(()), set()
            self._forget_deleted(counts)
            own = [
                partition
                for topic in self._context.sources(catalog)
                for partition in self._own(topic, counts.get(topic, 0))
            ]
            self._fetched_to = {
                p: checkpoint.positions.setdefault(p, 0) for p in [*own, self.inbox]
            }

    @property
    def is_behind(self) -> bool:
        return bool(self._behind)

    async def fetch(self, wait_s: float, wake: asyncio.Future[None], *, large: bool) -> bool:
        """Fetch, if all of the last fetch has been taken. True if that brought records."""
        if self.has_work():
            return False
        behind = sorted(self._behind) if large else []
        self._slices = await self._reader.fetch(self._fetched_to, wait_s, wake, behind)
        self._behind = set()
        self._unpack()
        return bool(self.backlog)

    def next_slice(self, most: int) -> list[Record]:
        return self.backlog[:most]

    def consume(self, count: int) -> int:
        """Returns how many came from a source. The inbox's were counted where they were first read."""
        from_sources = sum(record.topic != self.inbox.topic for record in self.backlog[:count])
        del self.backlog[:count]
        self._unpack()
        return from_sources

    def take_gaps(self) -> list[Output]:
        gaps, self._gaps = self._gaps, []
        return gaps

    def put_back(self) -> None:
        """Drop what was fetched and not taken. It will be fetched again."""
        self._fetched_to = self._taken_to()
        self.backlog, self._slices = [], iter(())

    def has_work(self) -> bool:
        return bool(self.backlog or self._gaps) or self._unsaved

    def _unpack(self) -> bool:
        """If the backlog is empty, put the next of what was fetched in it. False if it stays empty."""
        if self.backlog:
            return True
        for fetched in self._slices:
            partition = fetched.partition
            if partition != self.inbox and not all(record.exact_time for record in fetched.records):
                self._stamp(fetched.records)
            self.backlog += fetched.records
            self._fetched_to[partition] = fetched.end
            self.ends[partition] = fetched.high_watermark
            (self._behind.add if fetched.end < fetched.readable else self._behind.discard)(
                partition
            )
            if fetched.lost:
                self._note_gap(partition, fetched.start, fetched.end)
            if not fetched.records and fetched.end != fetched.start:
                # Only control records. The round of another shard may be waiting for a source.
                self.checkpoint.positions[partition] = fetched.end
                self._unsaved |= partition != self.inbox
            # Only small remainders are gathered: a partition's next slice may be of large records.
            if self.backlog and (
                fetched.end < fetched.readable or len(self.backlog) >= SLICE_RECORDS
            ):
                break
        return bool(self.backlog)

    def next_checkpoint(self) -> Checkpoint:
        """With the positions moved up to the backlog."""
        positions, floors = self.checkpoint.positions, self.checkpoint.floors
        positions.update(self._taken_to())
        for partition in [p for p in floors if max(floors[p].values()) <= positions[p]]:
            del floors[partition]
        self._unsaved = False
        return self.checkpoint.snapshot()

    def unseen(self, subscription: Subscription, record: Record) -> bool:
        if not self.checkpoint.floors:
            return True
        partition = Partition(record.topic, int(record.origin.rpartition(":")[2]))
        return record.offset >= self.checkpoint.floors.get(partition, {}).get(subscription.name, 0)

    def progress(self) -> dict[Partition, int]:
        return {partition: self.checkpoint.positions[partition] for partition in self._fetched_to}

    def _taken_to(self) -> dict[Partition, int]:
        waiting = {record.origin: record.offset for record in reversed(self.backlog)}
        return {p: waiting.get(str(p), end) for p, end in self._fetched_to.items()}

    def _forget_deleted(self, counts: dict[str, int]) -> None:
        """If such a topic is made again, its offsets start again."""
        for partition, position in self.checkpoint.positions.items():
            if position and counts.get(partition.topic) == 0:
                if (end := self.ends.pop(partition, 0)) > position:
                    self._note_gap(partition, position, end)
                self.checkpoint.positions[partition] = 0
                self.checkpoint.floors.pop(partition, None)
                self._unsaved = True

    def _stamp(self, records: list[Record]) -> None:
        """A producer's clock is not to be trusted, so such records count from when they are read."""
        now_ms = self._context.broker.now_ms()
        for record in records:
            if not record.exact_time:
                record.at = now_ms

    def _own(self, topic: str, count: int) -> list[Partition]:
        return [Partition(topic, n) for n in range(self._shard, count, self._context.shards)]

    def _subscribe(self, topic: str, readers: list[Subscription]) -> None:
        """Go back to where the new readers start, and note where the others have got to."""
        checkpoint = self.checkpoint
        known = [p for p in checkpoint.positions if p.topic == topic]
        written = self._own(topic, max(len(reader.starts) for reader in readers))
        for partition in sorted({*known, *written}):
            position = checkpoint.positions.get(partition, 0)
            floors = checkpoint.floors.pop(partition, {})
            for reader in readers:
                if reader.revision <= checkpoint.revision:
                    floors[reader.name] = max(floors.get(reader.name, 0), position)
                else:
                    floors[reader.name] = next(iter(reader.starts[partition.number :]), 0)
            position = checkpoint.positions[partition] = min(floors.values())
            if ahead := {name: floor for name, floor in floors.items() if floor > position}:
                checkpoint.floors[partition] = ahead

    def _note_gap(self, partition: Partition, start: int, end: int) -> None:
        if end > start:
            message = (
                f"offsets {start} to {end - 1} of {partition} were removed before fanin read them"
            )
        else:
            message = (
                f"{partition} was cut back or made anew: fanin was at {start}, and is at {end}"
            )
            self.checkpoint.floors.pop(partition, None)
        gap = {"topic": partition.topic, "partition": partition.number, "from": start, "to": end}
        record = Record(partition.topic, str(partition), start, 0, None, dumps(gap))
        self._gaps.append(rejection(self._context.topics, record, "gap", message))
