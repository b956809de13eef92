"""Users' topics that are compacted. fanin cannot see what compaction took, so it says so beforehand."""

from collections.abc import Collection
from typing import NamedTuple

from ...backends.kafka import provision
from ...backends.kafka.broker import KafkaBroker
from ...schemas.errors import Unavailable
from ...schemas.limits import DAY_MS

_LAG = "min.compaction.lag.ms"


class Risk(NamedTuple):
    """The words follow the topic's name."""

    words: str
    fix: str


async def find_compacted(broker: KafkaBroker, topics: Collection[str]) -> dict[str, Risk]:
    """This is only advice, so it is silent on a topic whose settings cannot be had."""
    try:
        configs = await provision.describe_allowed(broker.cluster, topics) if topics else {}
    except Unavailable:
        return {}
    return {
        topic: _risk(topic, int(config.get(_LAG) or 0))
        for topic, config in configs.items()
        if "compact" in (config.get("cleanup.policy") or "")
    }


def _risk(topic: str, lag_ms: int) -> Risk:
    words = "is compacted, so Kafka can drop a record before fanin has read it"
    if lag_ms:
        return Risk(
            f"{words}, once that is {lag_ms / 1000:,.12g} s old",
            f"keep its {_LAG} above the workers' longest outage",
        )
    command = provision.alter_command(topic, _LAG, str(7 * DAY_MS))
    return Risk(words, f"keep records for longer than any outage, as with {command}")
