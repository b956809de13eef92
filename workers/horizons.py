"""For each source, the time up to which a shard has seen all that the brokers had."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ..engine.nodes.catalog import Catalog

MAX_PROMISES = 64


class Horizon(NamedTuple):
    time_ms: int
    # The topic's newest subscription at the time. A newer one may have it read again from the start.
    revision: int


class Horizons:
    def __init__(self) -> None:
        self._reached: dict[str, Horizon] = {}
        self._promised: deque[tuple[int, dict[str, Horizon]]] = deque()
        self.furthest_ms = -1

    def promise(self, inbox_end: int, horizons: dict[str, Horizon]) -> None:
        """These hold once the inbox has been read up to this offset."""
        if len(self._promised) >= MAX_PROMISES:
            horizons = self._promised.pop()[1] | horizons
        self._promised.append((inbox_end, horizons))

    def reach(self, inbox_position: int) -> bool:
        """Whether any horizon has moved."""
        moved = False
        while self._promised and self._promised[0][0] <= inbox_position:
            self._reached |= self._promised.popleft()[1]
            self.furthest_ms = max(horizon.time_ms for horizon in self._reached.values())
            moved = True
        return moved

    def of(self, topics: Iterable[str], catalog: Catalog) -> int:
        """The time up to which all of these have been seen; -1 if none is known."""
        known = [(topic, self._reached.get(topic)) for topic in topics]
        return min(
            horizon.time_ms if horizon and horizon.revision == catalog.topic_revision(topic) else -1
            for topic, horizon in known
        )
