"""What a shard knows of time: how far each node may go, and when each of its indexes is next due.

The loop keeps this up to date and the rules consult it. They also leave here what they have learnt
from the records that they took, which the loop then collects.
"""

from typing import Final, NamedTuple, final

from .nodes.catalog import Catalog
from .nodes.subscriptions import Subscription, Subscriptions
from .state import NEVER, time_of
from .step import DueEntry
from .watermarks import NOWHERE, UNKNOWN, Reach, Watermark

# Stands for all the nodes that read only fanin's own topic, and for the accumulator.
UNBOUND: Final = ""


class Wait(NamedTuple):
    """What one node waits for, and how far that has got."""

    # The same for all nodes that wait for the same sources: one of them, or `UNBOUND`.
    group: str
    subscriptions: list[Subscription]
    grace_ms: int
    reach: Reach

    @property
    def turns_ms(self) -> int:
        return self.reach.turns_ms - self.grace_ms

    @property
    def timeouts_ms(self) -> int:
        return self.reach.timeouts_ms - self.grace_ms


@final
class Timekeeper:
    def __init__(
        self,
        own_topic: str,
        catalog: Catalog,
        subscriptions: Subscriptions,
        dues: dict[bytes, int],
        first_serial: int = 0,
    ) -> None:
        self._own_topic = own_topic
        self.catalog = catalog
        self.subscriptions = subscriptions
        # By source. The accumulator also has one for each of its hops.
        self.watermarks: dict[str, Watermark] = {}
        self._waits: dict[str, Wait] = {}
        # Each index's earliest due: as stored, or earlier if the open transaction has added to it.
        self.dues = dues
        self.unstored_runs: list[DueEntry] = []
        # By origin, how long after their timestamps a partition's records arrive.
        self.drifts: dict[str, int] = {}
        self._serial = first_serial
        # Left by the rules: the nodes on the short cut that met an event which is not in place,
        self.out_of_place: set[str] = set()
        # the times that records had at paths, by origin and path,
        self.path_times: dict[tuple[str, str], list[int]] = {}
        # and the bytes that will have to wait for their turn, by origin and group.
        self.queued_bytes: dict[tuple[str, str], int] = {}

    def follow(self, catalog: Catalog, subscriptions: Subscriptions) -> None:
        if subscriptions is not self.subscriptions or catalog is not self.catalog:
            self.catalog, self.subscriptions, self._waits = catalog, subscriptions, {}

    def advance(self, watermarks: dict[str, Watermark]) -> None:
        self.watermarks, self._waits = watermarks, {}

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def earliest_ms(self, index: bytes) -> int:
        return time_of(self.dues.get(index, NEVER))

    def note_due(self, index: bytes, due: int) -> None:
        if due < self.dues.get(index, NEVER):
            self.dues[index] = due

    def note_queued(self, origin: str, group: str, size: int) -> None:
        self.queued_bytes[origin, group] = self.queued_bytes.get((origin, group), 0) + size

    def own_ms(self, name: str = "") -> int:
        """How far fanin's own topic has been read, or this hop after it been made."""
        watermark = self.watermarks.get(name or self._own_topic)
        return UNKNOWN if watermark is None else watermark.own_ms

    def seen_ms(self) -> dict[str, int]:
        """For each source, how far it has been seen. Readers that stand apart count if all do."""
        reached = {self._own_topic: self.own_ms()}
        for topic, subscriptions in self.subscriptions.by_topic.items():
            watermark = self.watermarks.get(topic)
            if watermark is None:
                reached[topic] = UNKNOWN
                continue
            at_head = [own for own in subscriptions if own.name not in watermark.apart]
            reached[topic] = min(watermark.of(own).timeouts_ms for own in at_head or subscriptions)
        return reached

    def wait_of(self, node_id: str) -> Wait:
        wait = self._waits.get(node_id)
        if wait is None:
            nodes = self.subscriptions.ordering.waits_for(node_id)
            wait = self._waits[node_id] = self.wait_for(
                nodes[0], self.subscriptions.of_nodes(nodes)
            )
        return wait

    def wait_for(self, group: str, subscriptions: list[Subscription]) -> Wait:
        reach, grace_ms = Reach(self.own_ms(), self.own_ms()), 0
        for subscription in subscriptions:
            watermark = self.watermarks.get(subscription.topic)
            own = NOWHERE if watermark is None else watermark.of(subscription)
            if not subscription.takes_turns:
                own = Reach(reach.turns_ms, own.timeouts_ms)
            reach, grace_ms = reach.least(own), max(grace_ms, subscription.grace_ms)
        return Wait(group if subscriptions else UNBOUND, subscriptions, grace_ms, reach)
