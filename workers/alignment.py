"""Which partitions to read next, so that a backlog of ordered events does not end up in Redis.

An event is *ahead* until the watermark of its node has passed it. Once a shard has read more than its
budget of such events, it pauses the partitions that are furthest ahead. The budget is in bytes, as one
in time would cap how fast a sparse backlog drains. It never pauses the inbox, nor a partition that
holds a watermark back, so no grace can deadlock it.

A partition is not paused for nodes that are going nowhere, as behind a source that is stuck, unless no
other node reads it. On a user's topic, such nodes are *left behind* instead: they get a position of
their own in the other lane, which can be paused.
"""

import asyncio
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

from ..backends.checkpoint import Checkpoint
from ..backends.ports import Partition
from ..engine.nodes.timing import counts_from_reading
from ..engine.step import Rules
from ..engine.timekeeper import UNBOUND, Timekeeper
from ..engine.watermarks import OWN_TIMING, UNKNOWN
from ..schemas.limits import MIB

AHEAD_BYTES = 5 * MIB
# What the partitions of one fetch may bring between them while any event is ahead, and each at least.
FETCH_AHEAD_BYTES, LEAST_BYTES = 3 * MIB, 64 * 1024
# A group whose watermark has not moved for so long is stuck. It gets longer while shards have to wait
# to catch up, as the one that holds the watermark back may be among them.
STUCK_S, STUCK_IN_A_CROWD_S = 2.0, 10.0
_MOST_BATCHES = 64


@dataclass
class _Ahead:
    """What one partition has given one group: for each transaction, the time it reached and its bytes."""

    batches: deque[tuple[int, int]] = field(default_factory=deque)
    size: int = 0
    # It grew far past the budget while its group was stuck, and to wait for all that would take long.
    is_excess: bool = False

    def add(self, time_ms: int, size: int) -> None:
        self.size += size
        if len(self.batches) == _MOST_BATCHES:
            size += self.batches.pop()[1]
        self.batches.append((time_ms, size))

    def drop_until(self, reach_ms: float) -> None:
        while self.batches and self.batches[0][0] <= reach_ms:
            self.size -= self.batches.popleft()[1]


class Alignment:
    """For one lane."""

    def __init__(self, checkpoint: Checkpoint, keeper: Timekeeper, *, is_reread: bool) -> None:
        self._checkpoint = checkpoint
        self._keeper = keeper
        self._is_reread = is_reread
        self._ahead: dict[Partition, dict[str, _Ahead]] = {}
        # For each group, its watermark as last seen, and when that was first seen.
        self._moved: dict[str, tuple[int, float]] = {}
        self._now_ms = 0
        self._crowded_s = 0.0
        # The groups to leave behind when their partition is next taken from.
        self.to_leave: dict[Partition, list[str]] = {}

    @property
    def size(self) -> int:
        return sum(ahead.size for own in self._ahead.values() for ahead in own.values())

    def add(self, partition: Partition, group: str, size: int, now_ms: int) -> None:
        self._now_ms = now_ms
        own = self._ahead.setdefault(partition, {})
        own.setdefault(group, _Ahead()).add(self._furthest_ms(partition, group), size)

    def allowances(
        self,
        rules: Rules,
        partitions: Collection[Partition],
        behind: Collection[Partition],
        *,
        is_crowded: bool,
    ) -> dict[Partition, int]:
        """For the next fetch of these partitions, of which some have a backlog."""
        if is_crowded:
            self._crowded_s = asyncio.get_running_loop().time()
        self.to_leave = {}
        if not self._ahead:
            return {}
        share = max(FETCH_AHEAD_BYTES // max(len(behind), 1), LEAST_BYTES)
        allowances = dict.fromkeys(partitions, share) if behind else {}
        if behind or self.size > AHEAD_BYTES:
            self._catch_up_with(rules, partitions)
        if self.size <= AHEAD_BYTES:
            return allowances
        total = 0
        # The oldest has the whole budget, and each of the others what those before it have left.
        for partition in sorted(self._ahead, key=self._oldest_ms):
            total += (size := self._counted(rules, partition, is_behind=partition in behind))
            if size and total > AHEAD_BYTES:
                allowances[partition] = 0
        if not self._is_reread:
            self._find_groups_to_leave(allowances)
        return allowances

    def hand_over(self, partition: Partition, other: "Alignment") -> list[str]:
        """Leave the groups behind, and return their subscriptions there."""
        names = []
        for group in self.to_leave.pop(partition):
            other._ahead.setdefault(partition, {})[group] = self._ahead[partition].pop(group)
            other._moved[group], other._now_ms = self._moved[group], self._now_ms
            read = self._keeper.wait_of(group).subscriptions
            names += [own.name for own in read if own.topic == partition.topic]
        return names

    def _find_groups_to_leave(self, allowances: dict[Partition, int]) -> None:
        stuck = {
            partition: [group for group in own if not self._is_moving(group)]
            for partition, own in self._ahead.items()
            if allowances.get(partition) != 0
            and partition.topic in self._keeper.subscriptions.by_topic
        }
        if sum(self._ahead[p][group].size for p in stuck for group in stuck[p]) > AHEAD_BYTES:
            self.to_leave = {partition: groups for partition, groups in stuck.items() if groups}

    def _catch_up_with(self, rules: Rules, partitions: Collection[Partition]) -> None:
        now_s, moved = asyncio.get_running_loop().time(), {}
        for partition, own in list(self._ahead.items()):
            for group, ahead in list(own.items()):
                reach_ms = rules.reach_ms(group)
                ahead.drop_until(reach_ms)
                if not ahead.size or self._furthest_ms(partition, group) <= reach_ms:
                    del own[group]
                before = self._moved.get(group)
                moved[group] = before if before and before[0] == reach_ms else (reach_ms, now_s)
            if not own or partition not in partitions:
                del self._ahead[partition]
        self._moved = moved
        for own in self._ahead.values():
            for group, ahead in own.items():
                if ahead.size <= AHEAD_BYTES:
                    ahead.is_excess = False
                elif ahead.size > 2 * AHEAD_BYTES and not self._is_moving(group):
                    ahead.is_excess = True

    def _counted(self, rules: Rules, partition: Partition, *, is_behind: bool) -> int:
        """The bytes for which the partition may be made to wait."""
        own = self._ahead[partition]
        moving = sum(
            ahead.size
            for group, ahead in own.items()
            if self._is_moving(group) and not ahead.is_excess
        )
        whole = sum(ahead.size for ahead in own.values())
        if is_behind and moving == whole:
            return whole
        if self._is_ahead_for_all(rules, partition):
            return whole
        return moving if is_behind else 0

    def _is_moving(self, group: str) -> bool:
        """A group that is still reading history may be hours from what is at the head."""
        now_s, moved_s = asyncio.get_running_loop().time(), self._moved[group][1]
        if now_s > min(max(moved_s, self._crowded_s) + STUCK_S, moved_s + STUCK_IN_A_CROWD_S):
            return False
        watermarks = self._keeper.watermarks
        return self._is_reread or not any(
            (watermark := watermarks.get(own.topic)) and own.name in watermark.apart
            for own in self._keeper.wait_of(group).subscriptions
        )

    def _is_ahead_for_all(self, rules: Rules, partition: Partition) -> bool:
        """Whether every node that reads the partition would only queue what it has."""
        keeper = self._keeper
        readers = keeper.subscriptions.by_topic.get(partition.topic)
        if readers is None:
            # Any node may be sent an event, and with none this is the accumulator.
            nodes = list(keeper.catalog.current)
        else:
            rereads = self._checkpoint.rereads.get(partition, {})
            nodes = [own.node_id for own in readers if (own.name in rereads) == self._is_reread]
        if not keeper.subscriptions.ordering.ordered.issuperset(nodes):
            return False
        groups = {keeper.wait_of(name).group for name in nodes} or {UNBOUND}
        return all(self._furthest_ms(partition, g) > rules.reach_ms(g) for g in groups)

    def _oldest_ms(self, partition: Partition) -> int:
        return min(self._furthest_ms(partition, group) for group in self._ahead[partition])

    def _furthest_ms(self, partition: Partition, group: str) -> int:
        """The furthest that the group's watermark can get while the partition stays where it is."""
        checkpoint, drift_ms = self._checkpoint, self._checkpoint.drifts.get(partition, 0)
        timings = [OWN_TIMING]
        if partition.topic in self._keeper.subscriptions.by_topic:
            read = self._keeper.wait_of(group).subscriptions
            timings = [t for own in read if own.topic == partition.topic for t in own.timings]
        return min(
            (
                UNKNOWN
                if counts_from_reading(timing, drift_ms)
                else checkpoint.passed_ms(
                    partition, timing, self._now_ms, is_reread=self._is_reread
                )
                for timing in timings
            ),
            default=UNKNOWN,
        )
