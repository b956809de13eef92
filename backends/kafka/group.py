"""The consumer group that deals out the shards. It reads and commits nothing.

Safety does not rest on it: a new owner fences the old one, whatever either believes.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor
from aiokafka.errors import KafkaError

from ...schemas.errors import Unavailable
from ..ports import HEARTBEAT_S
from .cluster import Cluster

SESSION_MS = 6000
_LEAVE_S = 3


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: Any, dealt: Callable[[set[int] | None], None]) -> None:
        self._consumer = consumer
        self._dealt = dealt

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._dealt(None)

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._consumer.pause(*assigned)
        self._dealt({partition.partition for partition in assigned})


async def stay_in_group(
    cluster: Cluster, group: str, inbox: str, dealt: Callable[[set[int] | None], None]
) -> None:
    """Until cancelled, report each deal of shards, and None while one is under way."""
    consumer = AIOKafkaConsumer(
        group_id=group,
        enable_auto_commit=False,
        session_timeout_ms=SESSION_MS,
        rebalance_timeout_ms=SESSION_MS,
        heartbeat_interval_ms=int(HEARTBEAT_S * 1000),
        request_timeout_ms=2 * SESSION_MS,
        consumer_timeout_ms=5000,
        partition_assignment_strategy=[StickyPartitionAssignor],
        **cluster.client_options,
    )
    consumer.subscribe([inbox], listener=_Listener(consumer, dealt))
    try:
        await consumer.start()
        while True:
            # A member that does not poll leaves its group, even with every partition paused.
            await consumer.getmany(timeout_ms=5000)
    except KafkaError as error:
        raise Unavailable(f"Kafka at {cluster.servers}, group {group}: {error}") from None
    finally:
        dealt(None)
        with suppress(TimeoutError, KafkaError):
            await asyncio.wait_for(consumer.stop(), _LEAVE_S)
