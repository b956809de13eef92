"""Step 1 of the loop: a shard's records, a slice at a time, and the checkpoint that follows them.

It reads in two lanes: the head of every partition, and those that a node reads again from their start.
They take turns, but a backlog at the head comes first. `follower.py` says which partitions those are.
"""

import asyncio
from collections.abc import Sequence
from operator import attrgetter, countOf
from typing import NamedTuple

from ..backends.checkpoint import Checkpoint
from ..backends.ports import Fetched, Partition
from ..engine.nodes.catalog import Catalog
from ..engine.nodes.subscriptions import Subscription
from ..engine.records import Output, Record
from .context import Context
from .follower import Follower
from .lane import Lane

# While a topic is read again, the head is waited for no longer than this before the other's turn.
REREAD_POLL_S = 0.01

# For loops over every record, which then run outside the interpreter.
_TOPIC, _EXACT_TIME = attrgetter("topic"), attrgetter("exact_time")


class Closing(NamedTuple):
    checkpoint: Checkpoint
    # Dead letters for records that are lost, and the topics whose positions may have gone back.
    gaps: list[Output]
    rewound: set[str]


class ShardReader:
    def __init__(self, context: Context, shard: int, checkpoint: Checkpoint) -> None:
        self._context = context
        self.checkpoint = checkpoint
        self.inbox = Partition(context.sources.inbox, shard)
        self._follower = Follower(context, shard, checkpoint)
        self._head = self._lane = Lane(context.broker.reader(), self._unpacked)
        self._reread = Lane(context.broker.reader(), self._unpacked)
        # The partitions that have floors or rereads, by the origin that their records have.
        self._uneven: dict[str, Partition] = {}
        self.ends: dict[Partition, int] = {}
        # Whether the checkpoint has moved in a way that other shards wait to see.
        self.is_unsaved = False

    def close(self) -> None:
        self._head.close()
        self._reread.close()

    @property
    def is_behind(self) -> bool:
        return self._head.is_behind

    @property
    def has_work(self) -> bool:
        return bool(self._lane.records or self._follower.gaps) or self.is_unsaved

    async def fetch(self, wait_s: float, wake: asyncio.Future[None], *, large: bool) -> bool:
        """Turn to the next lane, and fetch unless it has records left. True if that brought any."""
        if self._reread.partitions and self._lane is self._head and not large:
            self._lane, wait_s = self._reread, 0
        else:
            self._lane = self._head
            if self._reread.partitions and not large:
                wait_s = 0 if self._reread.records else min(wait_s, REREAD_POLL_S)
        if self._lane.records:
            return False
        await self._lane.fetch(0 if self.has_work else wait_s, wake, large=large)
        self._note_taken()
        return bool(self._lane.records)

    async def follow(self, catalog: Catalog) -> None:
        """Take on what has changed in the nodes and the sources."""
        if self._follower.is_current(catalog):
            return
        checkpoint, before = self.checkpoint, self.checkpoint.snapshot()
        await self._follower.follow(catalog)
        self.is_unsaved |= (
            before.topics != checkpoint.topics
            or before.positions != checkpoint.positions
            or before.revision < catalog.bindings_revision
        )
        topic_ids = self._follower.topics_to_read()
        heads = {p: offset for p, offset in checkpoint.positions.items() if p.topic in topic_ids}
        self._head.assign(heads, topic_ids)
        self._assign_rereads()

    def next_slice(self, most: int) -> list[Record]:
        return self._lane.records[:most]

    def readers_of(self, record: Record) -> Sequence[Subscription]:
        """The subscriptions that are to get this record of the present lane."""
        assert self._follower.subscriptions is not None
        everyone = self._follower.subscriptions.by_topic[record.topic]
        if (partition := self._uneven.get(record.origin)) is None:
            return everyone
        rereads, at = self.checkpoint.rereads.get(partition, {}), record.offset
        if self._lane is self._reread:
            return [s for s in everyone if s.name in rereads and at >= rereads[s.name]]
        floors = self.checkpoint.floors.get(partition, {})
        return [s for s in everyone if s.name not in rereads and at >= floors.get(s.name, 0)]

    def consume(self, count: int) -> int:
        """Returns how many came from a source. The inbox's were counted where they were first read."""
        forwarded = countOf(map(_TOPIC, self._lane.records[:count]), self.inbox.topic)
        self._lane.consume(count)
        return count - forwarded

    def put_back(self) -> None:
        """Drop what was fetched at the head and not taken. It will be fetched again."""
        self._head.put_back()

    def progress(self) -> dict[Partition, int]:
        """In the partitions that are being read."""
        reached = self.checkpoint.progress()
        return {partition: reached[partition] for partition in self._head.partitions}

    def close_batch(self) -> Closing:
        """What is to be committed with the records that have been taken."""
        self._note_taken()
        follower = self._follower
        batch = Closing(self.checkpoint.snapshot(), follower.gaps, follower.rewound)
        follower.gaps, follower.rewound, self.is_unsaved = [], set(), False
        return batch

    def _note_taken(self) -> None:
        """Between transactions, this passes only over offsets that hold nothing to take."""
        rereading = len(self.checkpoint.rereads)
        self._follower.positions.advance(self._head.taken_to(), self._reread.taken_to())
        if len(self.checkpoint.rereads) != rereading:
            self._assign_rereads()

    def _assign_rereads(self) -> None:
        checkpoint, topic_ids = self.checkpoint, self._follower.topics_to_read()
        starts = {p: min(own.values()) for p, own in checkpoint.rereads.items()}
        self._reread.assign({p: at for p, at in starts.items() if p.topic in topic_ids}, topic_ids)
        self._uneven = {str(p): p for p in (*checkpoint.floors, *checkpoint.rereads)}

    def _unpacked(self, fetched: Fetched) -> None:
        self.ends[fetched.partition] = fetched.high_watermark
        if fetched.lost:
            self._follower.note_loss(fetched)
        if fetched.partition == self.inbox:
            return
        # If it had only control records, the round of another shard may still be waiting for those.
        self.is_unsaved |= not fetched.records and fetched.end > fetched.start
        if not all(map(_EXACT_TIME, fetched.records)):
            # A producer's clock is not to be trusted, so such records count from when they are read.
            now_ms = self._context.broker.now_ms()
            for record in fetched.records:
                if not record.exact_time:
                    record.at = now_ms
