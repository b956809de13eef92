"""Sending events and commands, each to the partition that is its home."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError

from ...engine.records import Output, home
from ...schemas.errors import Unavailable
from ...schemas.limits import MAX_RECORD_BYTES
from .cluster import REQUEST_TIMEOUT_MS, Cluster
from .packing import BATCH_BYTES

# aiokafka retries for ever, so every wait brings its own deadline.
SEND_TIMEOUT_S = 15
_STOP_TIMEOUT_S = 1


class Sender:
    def __init__(self, cluster: Cluster, shards: int) -> None:
        self._cluster = cluster
        self._shards = shards
        self._producer: Any = None
        self._starting = asyncio.Lock()

    async def send(self, outputs: Sequence[Output]) -> int:
        """Returns the earliest of their timestamps, or 0 if there are none."""
        producer = None
        try:
            async with asyncio.timeout(SEND_TIMEOUT_S):
                producer = await self._started()
                counts = {
                    t: len(await producer.partitions_for(t)) for t in {o.topic for o in outputs}
                }
                sent = []
                for output in outputs:
                    key, count = output.key or b"", counts[output.topic]
                    # Shard n reads partition n, so this spares a hop whatever the topic's size.
                    partition = home(key, min(count, self._shards))
                    headers = list(output.headers)
                    sent.append(
                        await producer.send(
                            output.topic, output.value, key, partition, None, headers
                        )
                    )
                return min((int(ack.timestamp) for ack in await asyncio.gather(*sent)), default=0)
        except (KafkaError, TimeoutError) as error:
            # After a failure the producer's sequence numbers are in doubt.
            if producer in (None, self._producer):
                await self.close()
            cause = str(error) or "no answer"
            raise Unavailable(f"Kafka at {self._cluster.servers}: {cause}") from None

    async def _started(self) -> Any:
        async with self._starting:
            if self._producer is None:
                self._producer = AIOKafkaProducer(
                    enable_idempotence=True,
                    max_batch_size=BATCH_BYTES,
                    max_request_size=MAX_RECORD_BYTES,
                    request_timeout_ms=REQUEST_TIMEOUT_MS,
                    **self._cluster.client_options,
                )
                try:
                    await self._producer.start()
                except BaseException:
                    await self.close()
                    raise
            return self._producer

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is None:
            return
        with suppress(TimeoutError, KafkaError):
            await asyncio.wait_for(producer.stop(), _STOP_TIMEOUT_S)
        # If the brokers are gone, `stop` leaves its sender retrying; that must not deliver later.
        if (sender := producer._sender.sender_task) and not sender.done():
            sender.cancel()
            await asyncio.sleep(0)
            sender.cancel()
        await producer.client.close()
