"""Where partitions begin and end, as their leaders have it."""

from collections.abc import Collection

from aiokafka.protocol.offset import OffsetRequest

from ..ports import Partition
from .answers import listed_offset
from .cluster import Cluster

EARLIEST, LATEST = -2, -1

_INSPECTOR = -2  # Kafka's replica id for a client that may look past the high watermark


async def list_offsets(
    cluster: Cluster, partitions: Collection[Partition], time_ms: int, *, committed: bool = False
) -> dict[Partition, int]:
    """The first offsets at this time, `EARLIEST` or `LATEST`; -1 where nothing is that late."""
    answers = await cluster.ask_leaders(
        cluster.control,
        dict.fromkeys(partitions, (time_ms,)),
        lambda topics: OffsetRequest(-1, int(committed), topics),
        listed_offset,
    )
    for partition, answer in answers.items():
        cluster.check(partition, answer.code)
    return {partition: answer.offset for partition, answer in answers.items()}


async def log_ends(cluster: Cluster, partitions: Collection[Partition]) -> dict[Partition, int]:
    """Past the high watermarks, where the leaders will say what they have in their own logs."""
    appended = await cluster.ask_leaders(
        cluster.control,
        dict.fromkeys(partitions, (LATEST,)),
        lambda topics: OffsetRequest(_INSPECTOR, 0, topics),
        listed_offset,
    )
    # A follower would answer the first too, so only this shows that the broker takes itself to lead.
    ends = await list_offsets(cluster, partitions, LATEST)
    return {p: end if appended[p].code else max(end, appended[p].offset) for p, end in ends.items()}
