"""Which nodes read which of the users' topics, and with which definitions.

A definition is in force while it is current, and after that for as long as a join or an event may
wait on a version that has it. Then it retires, and so does a topic that nothing else reads.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from ...schemas.jsontext import ANY_VALUE
from .bindings import Binding
from .inputs import RANKS, InputKey
from .ordering import Ordering
from .skimming import skimmer_for
from .timing import Timing


class OldVersion(NamedTuple):
    """A version of a node, named by the revision that replaced or deleted it."""

    replaced_at: int
    node_id: str


class Usage(Struct, array_like=True, frozen=True):
    """Of the versions that were replaced up to revision `settled`, those that are still waited on.

    One that is left out can never come back, so an old `Usage` stays true and only says less.
    """

    settled: int = 0
    in_use: tuple[OldVersion, ...] = ()

    def includes(self, version: OldVersion) -> bool:
        return version.replaced_at > self.settled or version in self.in_use

    def narrowed(self, other: "Usage") -> "Usage":
        """What the two know between them."""
        kept = (v for v in {*self.in_use, *other.in_use} if self.includes(v) and other.includes(v))
        return Usage(max(self.settled, other.settled), tuple(sorted(kept)))


def joint_usage(shards: list[Usage]) -> Usage:
    settled = min(own.settled for own in shards)
    in_use = {version for own in shards for version in own.in_use if version.replaced_at <= settled}
    return Usage(settled, tuple(sorted(in_use)))


class Start(NamedTuple):
    """Where a topic stood when a write added an input on it. A missing topic has no offsets."""

    revision: int
    from_earliest: bool
    topic_id: bytes
    earliest: list[int]
    now: list[int]
    # The time of the write, if the topic was hidden from its writer, who so could note no offsets.
    hidden_at_ms: int | None
    # A broker's time at the write; 0 if that was not noted.
    written_ms: int
    # The node is new and reads the topic from its start, so it starts in the past.
    judges_history: bool


class Reading(NamedTuple):
    """One version's bindings for one input. It has a `start` if the version before lacked that."""

    node_id: str
    version: int
    bindings: list[Binding]
    start: Start | None


class Subscription:
    """One input of one node on a user's topic, through all the node's versions."""

    def __init__(self, node_id: str, key: InputKey, ordinal: int) -> None:
        self.node_id = node_id
        # How many were made before it.
        self.ordinal = ordinal
        self.input = key
        self.topic = key.topic or ""
        # Stored in checkpoints.
        self.name = f"{node_id}/{key.type}/{key.branch or ''}"
        # Each time that it was added, since it last had no definition in force.
        self.starts: list[Start] = []
        self.current: list[Binding] = []
        # The other definitions in force, for joins on old versions.
        self.old: list[Binding] = []
        self.timings: list[Timing] = []
        self.grace_ms = 0
        # False if its records count from when they are read.
        self.takes_turns = True
        # Its node was no further back than this when the input was added.
        self.began_ms = 0
        # Decodes as much of a value as any definition in force on its topic looks at.
        self.skimmer = ANY_VALUE

    def put_in_force(self, old: list[Binding]) -> None:
        current = {binding.definition for binding in self.current}
        self.old = [binding for binding in old if binding.definition not in current]
        self.timings = list(dict.fromkeys(binding.timing for binding in self.current + self.old))
        self.grace_ms = max(timing.grace_ms for timing in self.timings)
        self.takes_turns = any(timing.time_from != "read" for timing in self.timings)
        self.began_ms = min(0 if s.judges_history else s.written_ms for s in self.starts)

    @property
    def revision(self) -> int:
        """The last one that added this input. It may have the topic read again from its start."""
        return self.starts[-1].revision


class Subscriptions:
    """Those in force."""

    def __init__(
        self,
        readings: Iterable[Reading],
        replaced: dict[tuple[str, int], OldVersion],
        usage: Usage,
        ordering: Ordering,
    ) -> None:
        self.usage = usage
        self.ordering = ordering
        known: dict[tuple[str, InputKey], Subscription] = {}
        old: dict[Subscription, dict[bytes, Binding]] = {}
        for node_id, version, bindings, start in readings:
            key = bindings[0].input
            if (subscription := known.get((node_id, key))) is None:
                subscription = known[node_id, key] = Subscription(node_id, key, len(known))
            if start:
                # One that comes back after it has retired begins anew.
                if subscription not in old:
                    subscription.starts.clear()
                subscription.starts.append(start)
            if (node_id, version) not in replaced:
                subscription.current = bindings
                old.setdefault(subscription, {})
            elif usage.includes(replaced[node_id, version]):
                old.setdefault(subscription, {}).update({b.definition: b for b in bindings})
        self.by_topic: dict[str, list[Subscription]] = {}
        self._by_node: dict[str, list[Subscription]] = {}
        # A record's events come in this order, which retiring a subscription does not change.
        for subscription in sorted(old, key=lambda own: (RANKS[own.input.type], own.ordinal)):
            subscription.put_in_force(list(old[subscription].values()))
            self.by_topic.setdefault(subscription.topic, []).append(subscription)
            self._by_node.setdefault(subscription.node_id, []).append(subscription)
        for readers in self.by_topic.values():
            bindings = [binding for own in readers for binding in own.current + own.old]
            skimmer = skimmer_for(own for binding in bindings for own in binding.fields_read())
            for subscription in readers:
                subscription.skimmer = skimmer
        # For each topic, the last revision that added a reader to it.
        self.revisions = {t: max(s.revision for s in own) for t, own in self.by_topic.items()}
        # For each topic, when the first of its readers began; and those with one that 0.1 wrote.
        self.began_ms = {t: min(s.began_ms for s in own) for t, own in self.by_topic.items()}
        self.undated = {s.topic for s in self.all() if not s.starts[0].written_ms}
        # For each topic that has any, the paths at which its records' times are found.
        self.paths = {
            topic: paths
            for topic, own in self.by_topic.items()
            if (paths := sorted({t.path for s in own for t in s.timings if t.path}))
        }
        # The topics whose keys a definition in force reads through the schema registry.
        self.keyed_topics = {
            own.topic
            for own in self.all()
            if any(binding.key_format == "registry" for binding in own.current + own.old)
        }
        # The topics that existed when one of these was written.
        self.seen = {
            topic
            for topic, own in self.by_topic.items()
            if any(start.now for subscription in own for start in subscription.starts)
        }

    def of_nodes(self, node_ids: Iterable[str]) -> list[Subscription]:
        return [own for node_id in node_ids for own in self._by_node.get(node_id, ())]

    def waited_for_by(self, node_id: str) -> list[Subscription]:
        return self.of_nodes(self.ordering.waits_for(node_id))

    def all(self) -> list[Subscription]:
        return self.of_nodes(self._by_node)
