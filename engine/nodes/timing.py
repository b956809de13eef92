"""Which time a binding gives a record."""

from typing import Final, NamedTuple

TIME_WORDS: Final = ("auto", "timestamp", "read")
# Timestamps that are further than this from their arrival are not to be gone by.
ASTRAY_MS: Final = 5000


class Timing(NamedTuple):
    """Where a binding finds a record's time, and how long after that the record may reach Kafka."""

    time_from: str
    grace_ms: int

    @property
    def path(self) -> str:
        """Empty unless the time is at one."""
        return "" if self.time_from in TIME_WORDS else self.time_from

    @property
    def key(self) -> str:
        return f"{self.grace_ms} {self.time_from}"


def is_astray(drift_ms: int, grace_ms: int) -> bool:
    """The drift is how long after their timestamps a partition's records arrive.

    A grace is no help to timestamps that run ahead, so it does not count for those.
    """
    return not -ASTRAY_MS <= drift_ms <= ASTRAY_MS + grace_ms


def counts_from_reading(timing: Timing, drift_ms: int) -> bool:
    return timing.time_from == "read" or (
        timing.time_from == "auto" and is_astray(drift_ms, timing.grace_ms)
    )
