"""Keeps a shard's checkpoint in step with the nodes, and with what becomes of its sources.

What to do is decided by the tables of `engine/sources.py`, and done to the checkpoint by
`positions.py`. Each loss of records, known or possible, gets a dead letter that commits with the move.
"""

import logging
from collections.abc import Sequence

from ..backends.checkpoint import Checkpoint
from ..backends.ports import Fetched, Partition
from ..engine.nodes.catalog import Catalog
from ..engine.nodes.subscriptions import Start, Subscription, Subscriptions
from ..engine.records import Output, Record, rejection
from ..engine.sources import Move, State, move_for, move_past_the_end
from ..schemas.errors import Unavailable
from ..schemas.jsontext import dumps
from .context import Context
from .positions import Positions, start_of

log = logging.getLogger(__name__)


class Follower:
    def __init__(self, context: Context, shard: int, checkpoint: Checkpoint) -> None:
        self._context = context
        self._sources = context.sources
        self._checkpoint = checkpoint
        self.positions = Positions(checkpoint, shard, context.shards)
        self._own_topics = self._sources.own_topic, self._sources.inbox
        self.subscriptions: Subscriptions | None = None
        self._changes_seen = -1
        self._cut_back: list[Fetched] = []
        # Since the last commit: the dead letters, and the topics whose positions were set back.
        self.gaps: list[Output] = []
        self.rewound: set[str] = set()
        if checkpoint.node_log_id != (node_log_id := context.nodes.source.topic_id):
            # The whole deployment was copied here, and new ids do not mean new records.
            for topic in checkpoint.topics_seen():
                self.positions.note(topic, topic_id=b"")
            checkpoint.node_log_id = node_log_id

    def is_current(self, catalog: Catalog) -> bool:
        return (
            self.subscriptions is self._sources.subscriptions(catalog)
            and self._changes_seen == self._sources.changes
            and not self._cut_back
        )

    async def follow(self, catalog: Catalog) -> None:
        checkpoint, sources = self._checkpoint, self._sources
        assert catalog.revision >= checkpoint.revision, "the nodes are older than the state"
        subscriptions = sources.subscriptions(catalog)
        if max(subscriptions.revisions.values(), default=0) > checkpoint.revision:
            # A new input's offsets may be in a newer topic than this process has heard of.
            await sources.survey()
        self.subscriptions, self._changes_seen = subscriptions, sources.changes
        while self._cut_back:
            self._go_back(self._cut_back.pop())
        self.positions.retire(self._own_topics, subscriptions)
        for topic in (*self._own_topics, *subscriptions.by_topic):
            readers = subscriptions.by_topic.get(topic, [])
            if topic not in checkpoint.topics:
                self.rewound.add(topic)
                self.positions.take_up(topic, readers)
            self._check_identity(topic)
            if self._lacks_starts(topic) and sources[topic].state is State.PRESENT:
                await self._subscribe(topic, readers)
        checkpoint.revision, checkpoint.usage = catalog.revision, subscriptions.usage

    def topics_to_read(self) -> dict[str, bytes]:
        """With their ids."""
        return {
            topic: source.topic_id
            for topic, followed in self._checkpoint.topics.items()
            if (source := self._sources[topic]).effects.is_read
            and source.partitions
            and followed.topic_id == source.topic_id
            and not followed.given_up
            and not self._lacks_starts(topic)
        }

    def note_loss(self, fetched: Fetched) -> None:
        partition, start, end = fetched.partition, fetched.start, fetched.end
        if end > start:
            what = (
                f"offsets {start} to {end - 1} of {partition} were removed before fanin read them"
            )
            self._report(partition, start, end, what)
        else:
            self._cut_back.append(fetched)

    def _go_back(self, fetched: Fetched) -> None:
        partition, topic = fetched.partition, fetched.partition.topic
        if self._checkpoint.positions.get(partition, 0) <= fetched.end:
            return
        topic_id = self._checkpoint.topics[topic].topic_id
        if move_past_the_end(topic_id, is_own=topic in self._own_topics) is Move.GO_TO_END:
            what = f"{partition} was cut back: fanin was at {fetched.start}, and goes on from {fetched.end}"
            self._report(partition, fetched.start, fetched.end, what)
            self.positions.rewind(partition, fetched.end)
        else:
            # Only this partition is known to be new. The others may have been read anew already.
            what = f"{partition} was made again: fanin was at {fetched.start}, and starts again"
            self._report(partition, fetched.start, 0, what)
            self.positions.rewind(partition, 0)
        self.rewound.add(topic)

    def _check_identity(self, topic: str) -> None:
        source, followed = self._sources[topic], self._checkpoint.topics[topic]
        is_own = topic in self._own_topics
        match move_for(source, followed.topic_id, given_up=followed.given_up, is_own=is_own):
            case Move.GIVE_UP:
                self._report_all(topic, "has been deleted")
                self.positions.note(topic, given_up=True)
            case Move.START_AGAIN:
                if not followed.given_up:
                    self._report_all(topic, "was deleted and made again")
                self.positions.clear(topic)
                self.positions.note(topic, topic_id=source.topic_id, given_up=False)
                self.rewound.add(topic)
            case Move.ADOPT:
                self.positions.note(topic, topic_id=source.topic_id, given_up=False)
        self.positions.note(topic, state=source.state)
        if source.state is State.PRESENT:
            self.positions.extend(topic, source.partitions)

    def _lacks_starts(self, topic: str) -> bool:
        assert self.subscriptions is not None
        return self._checkpoint.topics[topic].revision < self.subscriptions.revisions.get(topic, 0)

    async def _subscribe(self, topic: str, readers: Sequence[Subscription]) -> None:
        after, partitions = self._checkpoint.topics[topic].revision, self.positions.known(topic)
        try:
            offsets = {
                reader.name: await self._offsets(topic, start, partitions)
                for reader in readers
                if (start := start_of(reader, after))
            }
        except Unavailable as error:
            log.warning("cannot find where to start reading %s: %s", topic, error)
            self._changes_seen = -1
            return
        for partition in partitions:
            starts = {name: own[partition] for name, own in offsets.items()}
            self.positions.subscribe(partition, readers, starts)
        self.positions.note(topic, revision=max(reader.revision for reader in readers))

    async def _offsets(
        self, topic: str, start: Start, partitions: list[Partition]
    ) -> dict[Partition, int]:
        if start.hidden_at_ms is not None:
            time_ms = 0 if start.from_earliest else start.hidden_at_ms
            return await self._context.broker.offsets_at(partitions, time_ms)
        noted = start.earliest if start.from_earliest else start.now
        topic_id = self._checkpoint.topics[topic].topic_id
        if start.topic_id and topic_id and start.topic_id != topic_id:
            noted = []
        # A partition, or a topic, that was made after the write has nothing from before it.
        return {p: noted[p.number] if p.number < len(noted) else 0 for p in partitions}

    def _report_all(self, topic: str, how: str) -> None:
        progress = self._checkpoint.progress()
        for partition in self.positions.known(topic):
            offset = progress[partition]
            what = f"{topic} {how}: any records that {partition} had from offset {offset} are lost"
            self._report(partition, offset, None, what)

    def _report(self, partition: Partition, start: int, end: int | None, what: str) -> None:
        gap = {"topic": partition.topic, "partition": partition.number, "from": start, "to": end}
        record = Record(partition.topic, str(partition), start, 0, None, dumps(gap))
        self.gaps.append(rejection(self._context.topics, record, "gap", what))
