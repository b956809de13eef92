"""Where a shard stands in each partition, for each subscription. These are edits of its checkpoint.

A partition has one position, at its *head*, that nearly all its subscriptions share. One that starts
later has a *floor*. One that starts earlier is *reread* from an offset of its own, so that the others
go on meanwhile, and joins them when it has caught up.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import structs

from ..backends.checkpoint import Checkpoint, Followed
from ..backends.ports import Partition
from ..engine.nodes.subscriptions import Start, Subscription, Subscriptions
from ..engine.sources import State


class Positions:
    def __init__(self, checkpoint: Checkpoint, shard: int, shards: int) -> None:
        self._checkpoint = checkpoint
        self._shard = shard
        self._shards = shards

    def own(self, topic: str, count: int) -> list[Partition]:
        return [Partition(topic, number) for number in range(self._shard, count, self._shards)]

    def known(self, topic: str) -> list[Partition]:
        return [partition for partition in self._checkpoint.positions if partition.topic == topic]

    def note(self, topic: str, **changes: bytes | int | State) -> None:
        topics = self._checkpoint.topics
        topics[topic] = structs.replace(topics[topic], **changes)

    def take_up(self, topic: str, subscriptions: Sequence[Subscription]) -> None:
        """Its head is where the topic stood when the first of the new inputs was added."""
        checkpoint = self._checkpoint
        new = [s for own in subscriptions for s in own.starts if s.revision > checkpoint.revision]
        first = min(new, key=lambda start: start.revision, default=None)
        if first is None or not first.now:
            checkpoint.topics[topic] = Followed(None, checkpoint.revision)
            return
        checkpoint.topics[topic] = Followed(first.topic_id, checkpoint.revision)
        for partition in self.own(topic, len(first.now)):
            checkpoint.positions[partition] = first.now[partition.number]

    def extend(self, topic: str, count: int) -> None:
        """All that is in a partition which was added has come since every subscription began."""
        for partition in self.own(topic, count):
            self._checkpoint.positions.setdefault(partition, 0)

    def clear(self, topic: str) -> None:
        checkpoint = self._checkpoint
        for partition in self.known(topic):
            del checkpoint.positions[partition]
            checkpoint.floors.pop(partition, None)
            checkpoint.rereads.pop(partition, None)
            for known in (checkpoint.times, checkpoint.reread_times, checkpoint.drifts):
                known.pop(partition, None)

    def retire(self, own_topics: Iterable[str], subscriptions: Subscriptions) -> None:
        """Forget the topics and the subscriptions that are no longer in force."""
        checkpoint = self._checkpoint
        for topic in sorted(checkpoint.topics.keys() - {*own_topics, *subscriptions.by_topic}):
            self.clear(topic)
            del checkpoint.topics[topic]
        for offsets in (checkpoint.floors, checkpoint.rereads):
            for partition, own in offsets.items():
                names = {reader.name for reader in subscriptions.by_topic[partition.topic]}
                offsets[partition] = {name: at for name, at in own.items() if name in names}
        self._tidy()

    def subscribe(
        self,
        partition: Partition,
        subscriptions: Sequence[Subscription],
        starts: Mapping[str, int],
    ) -> None:
        """`starts` has the offsets of the subscriptions that are new, by name."""
        checkpoint = self._checkpoint
        head = checkpoint.positions[partition]
        earlier = checkpoint.floors.get(partition, {}) | checkpoint.rereads.get(partition, {})
        offsets = {s.name: starts.get(s.name, earlier.get(s.name, head)) for s in subscriptions}
        # A node is reread whole, so that it gets the partition's records in their order.
        behind = {s.node_id for s in subscriptions if offsets[s.name] < head}
        rereads = {s.name: offsets.pop(s.name) for s in subscriptions if s.node_id in behind}
        if starts.keys() & rereads.keys():
            checkpoint.reread_times.pop(partition, None)
        checkpoint.rereads[partition], checkpoint.floors[partition] = rereads, offsets
        checkpoint.positions[partition] = min(offsets.values(), default=head)
        self._tidy()

    def leave_behind(self, partition: Partition, names: Iterable[str], offset: int) -> None:
        """The head goes on from this offset without these subscriptions."""
        checkpoint = self._checkpoint
        floors, rereads = (
            checkpoint.floors.get(partition, {}),
            checkpoint.rereads.get(partition, {}),
        )
        if not rereads:
            checkpoint.reread_times[partition] = checkpoint.times.get(partition, {})
        left = {name: max(offset, floors.pop(name, offset)) for name in names}
        checkpoint.rereads[partition] = left | rereads

    def rewind(self, partition: Partition, offset: int) -> None:
        """The partition's log now ends there."""
        checkpoint = self._checkpoint
        checkpoint.positions[partition] = offset
        checkpoint.floors.pop(partition, None)
        if own := checkpoint.rereads.get(partition):
            checkpoint.rereads[partition] = {name: min(at, offset) for name, at in own.items()}
        self._tidy()

    def advance(self, heads: Mapping[Partition, int], rereads: Mapping[Partition, int]) -> None:
        checkpoint = self._checkpoint
        checkpoint.positions.update(heads)
        for partition, offset in rereads.items():
            own = checkpoint.rereads[partition]
            checkpoint.rereads[partition] = {name: max(at, offset) for name, at in own.items()}
        self._tidy()

    def _tidy(self) -> None:
        """A reread that has caught up joins the head, and a floor that has been reached goes."""
        checkpoint = self._checkpoint
        positions, floors = checkpoint.positions, checkpoint.floors
        for partition, own in list(checkpoint.rereads.items()):
            if all(offset >= positions[partition] for offset in own.values()):
                floors[partition] = floors.get(partition, {}) | checkpoint.rereads.pop(partition)
                checkpoint.reread_times.pop(partition, None)
        for partition, own in list(floors.items()):
            floors[partition] = {name: at for name, at in own.items() if at > positions[partition]}
            if not floors[partition]:
                del floors[partition]


def start_of(subscription: Subscription, after_revision: int) -> Start | None:
    """Where it is to start, if a write since that revision has moved it."""
    new = [start for start in subscription.starts if start.revision > after_revision]
    from_earliest = [start for start in new if start.from_earliest]
    if from_earliest:
        return from_earliest[-1]
    # One that has come back before it could retire may have joins waiting, and must not skip ahead.
    return new[0] if len(new) == len(subscription.starts) else None
