"""For each source, the time up to which a shard has seen all that the brokers had."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ..engine.nodes.catalog import Catalog

MAX_PENDING = 64


class Watermark(NamedTuple):
    time_ms: int
    # The topic's newest subscription at the time. A newer one may have it read again from the start.
    revision: int


class Watermarks:
    def __init__(self) -> None:
        self._reached: dict[str, Watermark] = {}
        self._pending: deque[tuple[int, dict[str, Watermark]]] = deque()
        self.furthest_ms = -1

    def advance(self, inbox_end: int, watermarks: dict[str, Watermark]) -> None:
        """These hold once the inbox has been read up to this offset."""
        if len(self._pending) >= MAX_PENDING:
            watermarks = self._pending.pop()[1] | watermarks
        self._pending.append((inbox_end, watermarks))

    def reach(self, inbox_position: int) -> bool:
        """Whether any watermark has moved."""
        moved = False
        while self._pending and self._pending[0][0] <= inbox_position:
            self._reached |= self._pending.popleft()[1]
            self.furthest_ms = max(watermark.time_ms for watermark in self._reached.values())
            moved = True
        return moved

    def of(self, topics: Iterable[str], catalog: Catalog) -> int:
        """The time up to which all of these have been seen; -1 if none is known."""
        known = [(topic, self._reached.get(topic)) for topic in topics]
        return min(
            watermark.time_ms
            if watermark and watermark.revision == catalog.topic_revision(topic)
            else -1
            for topic, watermark in known
        )
