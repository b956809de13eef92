"""What the times of a shard's records show: how far each partition has got, and whether to trust them.

Both are kept in the checkpoint, where the rounds of all workers find them.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from statistics import median_high, median_low

from ..backends.checkpoint import TIMESTAMPS, UNMEASURED, Checkpoint, Passed
from ..backends.ports import Partition
from ..engine.nodes.subscriptions import Subscription
from ..engine.nodes.timing import is_astray
from ..engine.records import BY_BROKER, BY_READER, Record, are_timed_by_brokers
from ..engine.timekeeper import Timekeeper
from ..engine.watermarks import JUMP_MS, UNKNOWN
from ..schemas.topics import Topics

# Workers keep up with a topic if they have read all that it had this long ago: two quiet rounds.
KEEPING_UP_MS = 4500
# A partition's drift is the median of so many records, so that one straggler changes nothing.
LATEST_RECORDS = 5
_QUARTER = 4
_NONE = Passed(UNKNOWN, UNKNOWN)

# For loops over every record, which then run outside the interpreter.
_ORIGIN, _TIME = attrgetter("origin"), attrgetter("at")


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
            is_exact = are_timed_by_brokers(own)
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
        for partition, own in self._by_partition(records):
            before, last = times.get(partition, {}), own[-1]
            readers = self._readers(partition, is_reread=is_reread)
            # Producers' times that are earlier than this have been moved up to it.
            began_ms = min((reader.began_ms + 1 for reader in readers), default=0)
            after = dict(before)
            if last.timed_by == BY_BROKER:
                after[TIMESTAMPS] = Passed(last.at, last.at)
            elif last.timed_by != BY_READER and (stamp := _quartile(map(_TIME, own))) <= now_ms:
                after[TIMESTAMPS] = _passed(before.get(TIMESTAMPS), max(stamp, began_ms), len(own))
            if paths := self._keeper.subscriptions.paths.get(partition.topic):
                found = {p: self._keeper.path_times.get((last.origin, p), []) for p in paths}
                guess = self._guess(partition, found, before, after, judges_history=began_ms <= 1)
                for path, stamps in found.items():
                    latest_ms = _quartile(stamps) if stamps else guess(path)
                    after[path] = _passed(
                        before.get(path), max(latest_ms, began_ms), len(stamps or own)
                    )
            times[partition] = after
        self._keeper.path_times.clear()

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
        for own in [records] if is_one else (list(own) for _, own in groupby(records, _ORIGIN)):
            if partition := self.partitions.get(own[0].origin):
                yield partition, own

    def _readers(self, partition: Partition, *, is_reread: bool) -> list[Subscription]:
        rereads = self._checkpoint.rereads.get(partition, {})
        readers = self._keeper.subscriptions.by_topic.get(partition.topic, [])
        return [reader for reader in readers if (reader.name in rereads) == is_reread]

    def _guess(
        self,
        partition: Partition,
        found: dict[str, list[int]],
        before: dict[str, Passed],
        after: dict[str, Passed],
        *,
        judges_history: bool,
    ) -> Callable[[str], int]:
        """How far a path has got that no record of this slice had, so that it holds no watermark.

        The timestamps bound it, as they bound the arrival of all that follows. But history may have been
        copied in with new timestamps, so it goes no further than other paths, or than they have moved.
        """
        stamps, stamps_before = after.get(TIMESTAMPS, _NONE), before.get(TIMESTAMPS, _NONE)
        bound_ms = stamps.latest_ms - self._checkpoint.ahead_ms(partition)
        others_ms = min((_quartile(own) for own in found.values() if own), default=None)

        def guess(path: str) -> int:
            known_ms = before.get(path, _NONE).latest_ms
            if others_ms is not None:
                return max(known_ms, min(bound_ms, others_ms))
            if known_ms <= 1 or stamps_before is _NONE:
                return known_ms if judges_history else bound_ms
            return max(
                known_ms, min(bound_ms, known_ms + stamps.latest_ms - stamps_before.latest_ms)
            )

        return guess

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

        def least_drift(at: int) -> int:
            """The record arrived between then and now."""
            return max(arrived_ms - at, 0) + max(min(now_ms - at, 0), -UNMEASURED)

        # Below 0, a record has no timestamp.
        stamps = [
            at for at in map(_TIME, records[-LATEST_RECORDS:] if keeps_up else records) if at >= 0
        ]
        if not stamps:
            return known
        if not keeps_up:
            # In a backlog they can be shown to be astray, but never to be right.
            drift = least_drift(median_low(stamps))
            return drift if is_astray(drift, 0) else None
        if known is None or partition not in self._latest_drifts:
            earlier = [] if known is None or known == UNMEASURED else [known] * 2
            self._latest_drifts[partition] = deque(earlier, LATEST_RECORDS)
        (latest := self._latest_drifts[partition]).extend(map(least_drift, stamps))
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


def _quartile(times: Iterable[int]) -> int:
    """Of producers' times, a few of which may be far too early or too late.

    The greatest would let one record from the future make all others late, and the least would let one
    from the past hold the watermark for ever.
    """
    in_order = sorted(times)
    return max(in_order[len(in_order) // _QUARTER], UNKNOWN)


def _passed(before: Passed | None, latest_ms: int, count: int) -> Passed:
    """A slice may be of one record, so a time counts once two slices running have shown it."""
    if before is None:
        return Passed(latest_ms if count >= _QUARTER else UNKNOWN, latest_ms)
    return Passed(min(before.latest_ms, latest_ms), latest_ms)
