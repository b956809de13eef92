"""Where an arrival goes: to another shard's inbox, into its node's queue, or to its join at once.

A whole slice is routed before any of it is taken, so that its state can be loaded together. Routing
therefore changes nothing outside the arrival. `dispatch` does, for those that the step gets to.
"""

from typing import Final, final

from ..queues import enqueue, queue_index
from ..records import BY_BROKER, BY_PRODUCER, BY_READER, home
from ..step import Step
from ..timekeeper import Timekeeper
from ..watermarks import ALLOWANCE_MS
from .arrivals import Arrival, move
from .bound import Present
from .cache import JoinCache
from .packed import pack
from .slots import NodeView
from .ties import partition_key, sort_key

_SOURCE: Final = 0
_INBOX: Final = 1
_QUEUE: Final = 2


@final
class Router:
    def __init__(
        self, step: Step, cache: JoinCache, events_topic: str, keeper: Timekeeper | None
    ) -> None:
        self._step = step
        self._cache = cache
        self._keeper = keeper
        self._home_partition = f"{events_topic}:{step.shard}"
        self.present = None if keeper is None else Present(step.now_ms, keeper.drifts)
        self.has_met_one_out_of_place = False
        self._nodes: list[NodeView] = []
        self._partition_keys: dict[str, bytes] = {}

    def from_source(self, arrived: Arrival) -> Arrival:
        step, record = self._step, arrived.record
        node = arrived.node = self._node(arrived.node_id)
        arrived.came_by, arrived.version = _SOURCE, node.version
        arrived.revision = node.revision
        arrived.shard = home(arrived.execution, step.shards)
        if node.is_on_short_cut and self._keeper is not None and not step.in_order:
            is_in_place = (
                arrived.shard == step.shard
                and record.key == arrived.execution
                and record.origin == self._home_partition
            )
            if not is_in_place:
                self._keeper.out_of_place.add(node.id)
                self.has_met_one_out_of_place = True
        return self._at_home(arrived) if arrived.shard == step.shard else arrived

    def from_inbox(self, arrived: Arrival) -> Arrival:
        arrived.node = self._node(arrived.node_id)
        arrived.came_by, arrived.shard = _INBOX, self._step.shard
        return self._at_home(arrived)

    def from_queue(self, arrived: Arrival, at: int) -> Arrival:
        if arrived.record.at != at:
            # A line of a file may learn its time from a later line.
            arrived.record.at, arrived.packed = at, b""
        arrived.node = self._cache.node(arrived.node_id)
        arrived.came_by, arrived.shard = _QUEUE, self._step.shard
        return self._to_join(arrived)

    def dispatch(self, arrived: Arrival) -> bool:
        """Forward it or queue it; or return True, for its join to take it."""
        step, size = self._step, 0
        if arrived.moved_from:
            step.stats.counts["moved", arrived.node_id, arrived.moved_from] += 1
        if arrived.is_offer and arrived.is_at_once and arrived.came_by != _QUEUE:
            # An offer opens no join, so it must not pass the event that is to open the one it is for.
            has_join = self._cache.read(arrived.slot).join is not None
            if arrived.node.is_ordered and not has_join:
                # That event's broker may be ahead of this worker's clock.
                arrived.record = arrived.record.timed(arrived.record.at + ALLOWANCE_MS, BY_READER)
                arrived.is_at_once, arrived.packed = False, b""
        if arrived.came_by == _QUEUE:
            self._cache.count_event(arrived, -1)
        elif not arrived.is_at_once:
            size = len(message := pack(arrived, step.scratch()))
            if arrived.shard == step.shard:
                self._queue(arrived, message)
            else:
                step.forward(arrived.shard, message)
        if arrived.came_by == _SOURCE and self._keeper is not None:
            _note_reading(self._keeper, arrived, size)
        return arrived.is_at_once

    def write_back(self) -> None:
        if (keeper := self._keeper) is None:
            return
        for node in self._nodes:
            if node.queued:
                enqueue(self._step, keeper, queue_index(node.id), node.queued)
            for origin, size in node.queued_bytes.items():
                keeper.note_queued(origin, keeper.wait_of(node.id).group, size)

    def _node(self, node_id: str) -> NodeView:
        node, keeper = self._cache.node(node_id), self._keeper
        if not node.is_routed and keeper is not None:
            ordering = keeper.subscriptions.ordering
            node.is_routed, node.is_ordered = True, node_id in ordering.ordered
            node.is_on_short_cut = node_id in ordering.on_short_cut
            node.has_queue = any(
                queue_index(n) in keeper.dues for n in ordering.chains.whole(node_id)
            )
            if node.is_ordered:
                node.turns_ms = keeper.wait_of(node_id).turns_ms
            self._nodes.append(node)
        return node

    def _at_home(self, arrived: Arrival) -> Arrival:
        keeper, record, node = self._keeper, arrived.record, arrived.node
        if keeper is None or record.timed_by == BY_READER:
            return self._to_join(arrived)
        if record.timed_by != BY_BROKER:
            earliest_ms = node.turns_ms if node.is_ordered else keeper.wait_of(node.id).timeouts_ms
            if record.at < earliest_ms:
                move(arrived, earliest_ms)
        # A node that has just stopped being ordered first takes what it had queued.
        return arrived if node.is_ordered or node.has_queue else self._to_join(arrived)

    def _to_join(self, arrived: Arrival) -> Arrival:
        arrived.slot = self._cache.slot(arrived.node_id, arrived.execution)
        arrived.is_at_once = True
        return arrived

    def _queue(self, arrived: Arrival, message: bytes) -> None:
        step, origin = self._step, arrived.record.origin
        partition = self._partition_keys.get(origin)
        if partition is None:
            partition = self._partition_keys[origin] = partition_key(origin)
        arrived.node.queued.append((sort_key(step.scratch(), arrived, partition), message))
        self._cache.count_event(arrived, 1)


def _note_reading(keeper: Timekeeper, arrived: Arrival, size: int) -> None:
    record = arrived.record
    if arrived.time_path and record.timed_by == BY_PRODUCER:
        keeper.path_times.setdefault((record.origin, arrived.time_path), []).append(record.at)
    if arrived.node.is_ordered and record.timed_by != BY_READER:
        sizes = arrived.node.queued_bytes
        sizes[record.origin] = sizes.get(record.origin, 0) + size
