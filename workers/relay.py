"""The accumulator's watermarks, one for each hop, from that of its source.

    1 every shard has read the commands up to a time
    2 every shard has read its inbox as it then was, so each `end` has been sent to all of them
        the watermark of the merges is that time, for a shard that has read its inbox again
    3 every shard has read its inbox again, and has nothing due before that time
        so each stopped merge is on its way, and the same goes for the watermark of the values

Several times are under way at once, each at its own stage. No shard has to commit to show that it has
nothing to do, so an idle deployment passes all three in one round.
"""

from collections import deque
from collections.abc import Sequence
from operator import lt
from typing import NamedTuple

from ..backends.ports import Partition
from ..backends.targets import Standing
from ..engine.accumulator.hops import stopped_until_ms
from ..engine.watermarks import JUMP_MS, UNKNOWN, Watermark

MOST_UNDER_WAY = 32


class _UnderWay(NamedTuple):
    time_ms: int
    inbox_ends: Sequence[int]


class Relay:
    def __init__(self, inbox: str) -> None:
        self._inbox = inbox
        self._stages: tuple[deque[_UnderWay], deque[_UnderWay]] = deque(), deque()
        # The latest time to have entered each stage, and to have left the last.
        self._times_ms = [UNKNOWN] * 3
        self._values_ms = UNKNOWN
        self._serials: list[int] = []

    @property
    def is_busy(self) -> bool:
        return self._values_ms < self._times_ms[0]

    def pass_on(
        self, read: Watermark | None, standings: Sequence[Standing], inbox_ends: Sequence[int]
    ) -> dict[str, Watermark]:
        """The inboxes' ends must have been noted after the standings."""
        serials = [own.checkpoint.serial for own in standings]
        # A Redis that has gone back would not show what a shard has queued since.
        if read is None or any(map(lt, serials, self._serials)):
            return {}
        self._serials = serials
        if read.as_of_ms + JUMP_MS < self._times_ms[0]:
            self._stages, self._times_ms = (deque(), deque()), [UNKNOWN] * 3
        positions = [
            own.checkpoint.positions.get(Partition(self._inbox, shard), 0)
            for shard, own in enumerate(standings)
        ]
        time_ms = read.own_ms
        for number, stage in enumerate(self._stages):
            if time_ms > self._times_ms[number]:
                self._times_ms[number] = time_ms
                if len(stage) == MOST_UNDER_WAY:
                    stage.pop()
                stage.append(_UnderWay(time_ms, inbox_ends))
            time_ms = self._times_ms[number + 1]
            # An end above the present one is that of an inbox which has since been lost.
            while stage and all(
                at >= min(ends)
                for at, *ends in zip(positions, stage[0].inbox_ends, inbox_ends, strict=True)
            ):
                time_ms = stage.popleft().time_ms
        self._times_ms[2] = time_ms
        self._values_ms = min(time_ms, *(stopped_until_ms(own.dues) for own in standings))
        return {
            "merges": Watermark.at(self._times_ms[1], read.as_of_ms),
            "values": Watermark.at(self._values_ms, read.as_of_ms),
        }
