"""A source's watermark from the shards' checkpoints, and its way to each shard.

A partition has been read up to a time if its position has passed the end that a round noted then, or
if the records already taken from it are that late. The first moves an idle partition, and the second
a backlog.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..backends.checkpoint import Checkpoint
from ..backends.ports import Partition
from ..backends.targets import Checkpoints, Target
from ..engine.nodes.subscriptions import Subscription
from ..engine.nodes.timing import Timing, counts_from_reading
from ..engine.watermarks import NOWHERE, OWN_TIMING, UNKNOWN, Reach, Watermark

MAX_PENDING = 64


def find_watermark(
    targets: Sequence[Target], checkpoints: Checkpoints, subscriptions: Sequence[Subscription]
) -> Watermark | None:
    """The targets are one topic's, oldest first. None if a shard cannot say where it stands there."""
    latest = targets[-1]
    if not latest.source.was_seen and latest.obstacle(checkpoints):
        return None
    present = Reach(latest.time_ms, latest.time_ms)
    timings = dict.fromkeys(t for own in subscriptions for t in own.timings) or [OWN_TIMING]
    arrived_ms, heads = latest.time_ms, {}
    for partition in (partition for partition, end in latest.ends.items() if end):
        if (checkpoint := latest.reader_of(partition, checkpoints)) is None:
            return None
        head_ms = _arrived_ms(targets, partition, checkpoint.positions.get(partition, 0))
        arrived_ms, heads[partition] = min(arrived_ms, head_ms), (checkpoint, head_ms)

    def reach_of(timings: Sequence[Timing], name: str = "") -> Reach:
        reach = present
        for partition, (checkpoint, time_ms) in heads.items():
            if (offset := checkpoint.rereads.get(partition, {}).get(name)) is not None:
                time_ms = _arrived_ms(targets, partition, offset)
            for timing in timings:
                own = _reach(checkpoint, partition, timing, time_ms, present, offset is not None)
                reach = reach.least(own)
        return reach

    rereading = {name for p, (own, _) in heads.items() for name in own.rereads.get(p, ())}
    apart = {s.name: reach_of(s.timings, s.name) for s in subscriptions if s.name in rereading}
    return Watermark(
        latest.time_ms,
        # A topic that is held is not being read, though it has no ends to wait for.
        UNKNOWN if latest.held else arrived_ms,
        latest.revision,
        {timing.key: reach_of([timing]) for timing in timings},
        apart | dict.fromkeys(sorted(latest.held), NOWHERE),
    )


def _arrived_ms(targets: Sequence[Target], partition: Partition, offset: int) -> int:
    """The latest time at which all that the partition had was before this offset."""
    passed = (t.time_ms for t in reversed(targets) if t.ends.get(partition, 0) <= offset)
    return next(passed, UNKNOWN)


def _reach(
    checkpoint: Checkpoint,
    partition: Partition,
    timing: Timing,
    arrived_ms: int,
    present: Reach,
    is_reread: bool,
) -> Reach:
    if counts_from_reading(timing, checkpoint.drifts.get(partition, 0)):
        return Reach(present.turns_ms, arrived_ms)
    passed_ms = checkpoint.passed_ms(partition, timing, present.turns_ms, is_reread=is_reread)
    return Reach(max(arrived_ms, passed_ms), max(arrived_ms, passed_ms))


class Advance(NamedTuple):
    """What a round found in all checkpoints. It holds for a shard once that has read its inbox so far."""

    inbox_end: int
    watermarks: dict[str, Watermark]
    # No shard will read a record with older nodes than those of this revision.
    revision: int


class Advances:
    """Those that one shard has yet to reach."""

    def __init__(self) -> None:
        self._pending: deque[Advance] = deque()
        self.revision = 0

    @property
    def are_pending(self) -> bool:
        return bool(self._pending)

    def expect(self, advance: Advance) -> None:
        pending = self._pending
        # An end above the present one is that of an inbox which has since been lost.
        while len(pending) >= MAX_PENDING or (
            pending and pending[-1].inbox_end > advance.inbox_end
        ):
            advance = advance._replace(
                watermarks=_merged(pending.pop().watermarks, advance.watermarks)
            )
        pending.append(advance)

    def reach(
        self, inbox_position: int, watermarks: dict[str, Watermark]
    ) -> dict[str, Watermark] | None:
        """The watermarks from now on, if any have advanced."""
        before = watermarks
        while self._pending and self._pending[0].inbox_end <= inbox_position:
            advance = self._pending.popleft()
            watermarks = _merged(watermarks, advance.watermarks)
            self.revision = max(self.revision, advance.revision)
        return None if watermarks is before else watermarks


def _merged(earlier: dict[str, Watermark], later: Mapping[str, Watermark]) -> dict[str, Watermark]:
    return earlier | {name: own.after(earlier.get(name)) for name, own in later.items()}
