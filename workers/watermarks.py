"""For each source, the time up to which a shard has seen all that the brokers had."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ..backends.targets import Watermark
from ..engine.nodes.subscriptions import Subscription

MAX_PENDING = 64


class Advance(NamedTuple):
    """What a round found in all checkpoints. It holds for a shard once that has read its inbox so far."""

    inbox_end: int
    watermarks: dict[str, Watermark]
    # No shard will read a record with older nodes than those of this revision.
    revision: int


class Watermarks:
    def __init__(self, own_topic: str) -> None:
        self._own_topic = own_topic
        self._reached: dict[str, Watermark] = {}
        self._pending: deque[Advance] = deque()
        self.revision = 0

    @property
    def own_ms(self) -> int:
        """Every entry waits for fanin's own topic, so none is due that is later than this."""
        watermark = self._reached.get(self._own_topic)
        return watermark.time_ms if watermark else -1

    def expect(self, advance: Advance) -> None:
        pending = self._pending
        # An end above the present one is that of an inbox which has since been lost.
        while len(pending) >= MAX_PENDING or (
            pending and pending[-1].inbox_end > advance.inbox_end
        ):
            earlier = pending.pop().watermarks
            advance = advance._replace(watermarks=earlier | advance.watermarks)
        pending.append(advance)

    def reach(self, inbox_position: int) -> bool:
        """Whether anything has advanced."""
        advanced = False
        while self._pending and self._pending[0].inbox_end <= inbox_position:
            _, watermarks, revision = self._pending.popleft()
            self._reached |= watermarks
            self.revision, advanced = max(self.revision, revision), True
        return advanced

    def of(self, subscriptions: Iterable[Subscription]) -> int:
        """The time up to which these and fanin's own topic have been seen; -1 if none is known."""
        time_ms = self.own_ms
        for subscription in subscriptions:
            watermark = self._reached.get(subscription.topic)
            if watermark is None or not watermark.covers(subscription):
                return -1
            time_ms = min(time_ms, watermark.time_ms)
        return time_ms
