"""What the times of a shard's records show: how far each partition has got, and whether to trust them.

Both are kept in the checkpoint, where the rounds of all workers find them.
"""

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from statistics import median_high

from ..backends.checkpoint import TIMESTAMPS, UNMEASURED, Checkpoint, Passed
from ..backends.ports import Partition
from ..engine.records import BY_BROKER, BY_READER, Record
from ..engine.timekeeper import Timekeeper
from ..engine.watermarks import JUMP_MS, UNKNOWN, is_astray
from ..schemas.topics import Topics

# Workers keep up with a topic if they have read all that it had this long ago: two quiet rounds.
KEEPING_UP_MS = 4500
# A partition's drift is the median of so many records, so that one straggler changes nothing.
LATEST_RECORDS = 5
_QUARTER = 4

# For loops over every record, which then run outside the interpreter.
_ORIGIN, _TIME, _TIMED_BY = attrgetter("origin"), attrgetter("at"), attrgetter("timed_by")


class PartitionTimes:
    def __init__(self, topics: Topics, checkpoint: Checkpoint, keeper: Timekeeper) -> None:
        self._topics = topics
        self._checkpoint = checkpoint
        self._keeper = keeper
        # Those that are read, but for the inbox, by the origin that their records have.
        self.partitions: dict[str, Partition] = {}
        self._latest_drifts: dict[Partition, deque[int]] = {}

    def assign(self, partitions: list[Partition]) -> None:
        self.partitions = {str(partition): partition for partition in partitions}
        self._keeper.drifts = {str(p): drift for p, drift in self._checkpoint.drifts.items()}

    def before_taking(self, records: list[Record], now_ms: int) -> None:
        """For a slice at the head."""
        for partition, own in self._by_partition(records):
            is_exact = set(map(_TIMED_BY, own)) == {BY_BROKER}
            if partition.topic not in (self._topics.events, self._topics.commands):
                self._set_drift(
                    partition, None if is_exact else self._drift(partition, own, now_ms)
                )
                continue
            if not is_exact:
                # Someone has changed the topic's settings, and no binding says what to make of that.
                for record in (record for record in own if record.timed_by != BY_BROKER):
                    record.at, record.timed_by = now_ms, BY_READER
            if partition.topic == self._topics.commands:
                self._keep_in_order(partition, own)

    def after_taking(self, records: list[Record], now_ms: int, *, is_reread: bool) -> None:
        times = self._checkpoint.reread_times if is_reread else self._checkpoint.times
        found: dict[tuple[str, str], list[int]] = {}
        for partition, own in self._by_partition(records):
            last = own[-1]
            if last.timed_by == BY_BROKER:
                times[partition] = times.get(partition, {}) | {TIMESTAMPS: Passed(last.at, last.at)}
            elif last.timed_by != BY_READER:
                found[last.origin, TIMESTAMPS] = list(map(_TIME, own))
        found |= self._keeper.path_times
        self._keeper.path_times.clear()
        for (origin, name), stamps in found.items():
            known = times.get(partition := self.partitions[origin], {})
            times[partition] = known | {name: _passed(known.get(name), stamps, now_ms)}

    def forget_unmeasured(self, now_ms: int) -> bool:
        """Once workers have caught up with what 0.1 had left. True if there was any."""
        caught_up = [
            partition
            for partition, drift in self._checkpoint.drifts.items()
            if drift == UNMEASURED and now_ms - self._arrived_ms(partition.topic) <= KEEPING_UP_MS
        ]
        for partition in caught_up:
            self._set_drift(partition, None)
        return bool(caught_up)

    def _by_partition(self, records: list[Record]) -> Iterator[tuple[Partition, list[Record]]]:
        is_one = bool(records) and records[0].origin == records[-1].origin
        for origin, own in [(records[0].origin, records)] if is_one else groupby(records, _ORIGIN):
            if partition := self.partitions.get(origin):
                yield partition, list(own)

    def _arrived_ms(self, topic: str) -> int:
        """All that is unread at the topic's head reached Kafka after this time."""
        watermark = self._keeper.watermarks.get(topic)
        began_ms = self._keeper.subscriptions.began_ms.get(topic) or UNKNOWN
        return max(UNKNOWN if watermark is None else watermark.arrived_ms, began_ms)

    def _drift(self, partition: Partition, records: list[Record], now_ms: int) -> int | None:
        arrived_ms, known = (
            self._arrived_ms(partition.topic),
            self._checkpoint.drifts.get(partition),
        )
        keeps_up = now_ms - arrived_ms <= KEEPING_UP_MS
        if not keeps_up and known is not None:
            return known
        if arrived_ms == UNKNOWN and partition.topic in self._keeper.subscriptions.undated:
            return UNMEASURED
        # The least that each can be, as it arrived between then and now.
        drifts = [
            max(arrived_ms - record.at, 0) + max(min(now_ms - record.at, 0), -UNMEASURED)
            for record in (records[-LATEST_RECORDS:] if keeps_up else records)
            if record.at >= 0
        ]
        if not drifts:
            return known
        if not keeps_up:
            # In a backlog they can be shown to be astray, but never to be right.
            drift = median_high(drifts)
            return drift if is_astray(drift, 0) else None
        if known is None or partition not in self._latest_drifts:
            earlier = [] if known is None or known == UNMEASURED else [known] * 2
            self._latest_drifts[partition] = deque(earlier, LATEST_RECORDS)
        (latest := self._latest_drifts[partition]).extend(drifts)
        return median_high(latest)

    def _set_drift(self, partition: Partition, drift: int | None) -> None:
        if drift is None:
            self._checkpoint.drifts.pop(partition, None)
            self._keeper.drifts.pop(str(partition), None)
        else:
            self._checkpoint.drifts[partition] = self._keeper.drifts[str(partition)] = drift

    def _keep_in_order(self, partition: Partition, records: list[Record]) -> None:
        """A new leader's clock may be behind the old one's, and a partition's commands keep their order."""
        passed = self._checkpoint.times.get(partition, {}).get(TIMESTAMPS)
        times = [passed.latest_ms if passed else 0, *map(_TIME, records)]
        if times != sorted(times):
            before_ms = times[0]
            for record in records:
                if 0 < before_ms - record.at <= JUMP_MS:
                    record.at = before_ms
                before_ms = record.at


def _passed(before: Passed | None, times: list[int], now_ms: int) -> Passed:
    """From producers' times, of which a few may be far too early or too late.

    The greatest would let one record from the future make all others late, and the least would let one
    from the past hold the watermark for ever. So this takes the lower quartile, of two slices running.
    """
    before = before or Passed(UNKNOWN, UNKNOWN)
    times.sort()
    if (latest_ms := max(times[len(times) // _QUARTER], UNKNOWN)) > now_ms:
        return before
    is_first = before.latest_ms == UNKNOWN and len(times) >= _QUARTER
    return Passed(latest_ms if is_first else min(before.latest_ms, latest_ms), latest_ms)
