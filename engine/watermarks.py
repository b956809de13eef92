"""How far in time a source has been read, and how that follows from the times of its records.

A record is *punctual* if a broker set its time, or if it reached Kafka no earlier than its time and
within the skew plus its binding's grace. So one punctual record shows that all later ones in its
partition reached Kafka after its time, and watermarks can move through a backlog.
"""

from collections.abc import Mapping
from typing import Final, NamedTuple

from msgspec import Struct, structs

from .nodes.subscriptions import Subscription
from .nodes.timing import Timing

# So far may brokers' clocks differ, and a punctual record's time precede its arrival.
SKEW_MS: Final = 100
# A watermark is this much before the time that it rests on, as the skew itself is still punctual.
ALLOWANCE_MS: Final = SKEW_MS + 1
# A time that is further ahead of the brokers' clock is from before that clock was set back.
JUMP_MS: Final = 60_000
UNKNOWN: Final = -1
# fanin's own topics have brokers' times.
OWN_TIMING: Final = Timing("timestamp", 0)
_OWN_KEY: Final = OWN_TIMING.key


class Reach(NamedTuple):
    """The times up to which events may take their turns, and timeouts may fire, before any grace."""

    turns_ms: int
    timeouts_ms: int

    def least(self, other: "Reach") -> "Reach":
        return Reach(min(self.turns_ms, other.turns_ms), min(self.timeouts_ms, other.timeouts_ms))


NOWHERE: Final = Reach(UNKNOWN, UNKNOWN)


class Watermark(Struct, array_like=True, forbid_unknown_fields=True, frozen=True):
    """What a round found of one source. It is stored in checkpoints."""

    # The round's own time, and the latest at which all that the brokers then had has been read.
    as_of_ms: int
    arrived_ms: int
    # It says nothing of inputs that were added after this revision.
    revision: int
    # By a timing's key. A subscription that stands apart from the others is here by its name.
    shared: dict[str, Reach]
    apart: dict[str, Reach] = {}

    @classmethod
    def at(cls, time_ms: int, as_of_ms: int) -> "Watermark":
        return cls(as_of_ms, time_ms, 0, {_OWN_KEY: Reach(time_ms, time_ms)})

    @property
    def own_ms(self) -> int:
        """Only for one of fanin's own topics."""
        return self.shared[_OWN_KEY].timeouts_ms

    def of(self, subscription: Subscription) -> Reach:
        if subscription.revision > self.revision:
            return NOWHERE
        if (reach := self.apart.get(subscription.name)) is not None:
            return reach
        reach = Reach(self.as_of_ms, self.as_of_ms)
        for timing in subscription.timings:
            reach = reach.least(self.shared.get(timing.key, NOWHERE))
        return reach

    def after(self, earlier: "Watermark | None") -> "Watermark":
        """What an earlier round found still holds, though this one may have had less to go by."""
        if earlier is None or earlier.as_of_ms > self.as_of_ms + JUMP_MS:
            return self
        arrived_ms = min(max(self.arrived_ms, earlier.arrived_ms), self.as_of_ms)
        if earlier.apart.keys() - self.apart.keys() or earlier.revision != self.revision:
            # What it said of the others was not true of those that stood apart then.
            shared = self.shared if earlier.apart else self._furthest(self.shared, earlier.shared)
            return structs.replace(self, arrived_ms=arrived_ms, shared=shared)
        return structs.replace(
            self,
            arrived_ms=arrived_ms,
            shared=self._furthest(self.shared, earlier.shared),
            apart=self._furthest(self.apart, earlier.apart),
        )

    def _furthest(self, own: Mapping[str, Reach], old: Mapping[str, Reach]) -> dict[str, Reach]:
        present = Reach(self.as_of_ms, self.as_of_ms)
        return {
            key: Reach(*map(max, reach, old.get(key, NOWHERE))).least(present)
            for key, reach in own.items()
        }
