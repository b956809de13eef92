"""Sending events and commands, each to the partition that is its home."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError, KafkaTimeoutError
from aiokafka.protocol.produce import ProduceRequest

from ...engine.records import Output, header, home
from ...schemas.commands import CORRELATION_HEADER
from ...schemas.errors import TooLarge, Unavailable
from ...schemas.limits import FULL_CAP_BYTES, MAX_RECORD_BYTES
from ..ports import Partition
from ..settings import wall_clock_ms
from . import provision, reading
from .cluster import Cluster
from .connections import REQUEST_TIMEOUT_MS
from .packing import BATCH_BYTES

# aiokafka retries for ever, so every wait brings its own deadline.
SEND_TIMEOUT_S = 15
_STOP_TIMEOUT_S = 1
# The most that a batch adds to its one record.
_FRAME_BYTES = 100
_APPEND_TIME = 1


class Sender:
    def __init__(self, cluster: Cluster, shards: int) -> None:
        self._cluster = cluster
        self._shards = shards
        self._producer: Any = None
        self._starting = asyncio.Lock()
        self._deadlines: set[asyncio.Timeout] = set()
        self._caps: dict[str, int] = {}
        self._batch_bytes = BATCH_BYTES

    async def send(self, outputs: Sequence[Output]) -> int:
        """Returns a time no later than the earliest of their timestamps, or 0 if there are none."""
        if not outputs:
            return 0
        began_ms = wall_clock_ms()
        acks = await self._deliver(outputs)
        first = acks[0]
        if first.timestamp_type != _APPEND_TIME and header(outputs[0].headers, CORRELATION_HEADER):
            # Replies are looked for from this time on, and Redpanda may not say how it stamped a record.
            with suppress(Unavailable):
                at = Partition(first.topic, first.partition)
                if records := (await reading.read(self._cluster, at, first.offset, b"")).records:
                    return records[0].at - (wall_clock_ms() - began_ms)
        return min(int(ack.timestamp) for ack in acks)

    async def send_one(self, output: Output) -> tuple[int, int]:
        """Returns its partition and its offset."""
        (ack,) = await self._deliver([output])
        return ack.partition, ack.offset

    async def _deliver(self, outputs: Sequence[Output]) -> list[Any]:
        """Returns their acknowledgements."""
        topics, producer = {output.topic for output in outputs}, None
        await self._check_sizes(topics, outputs)
        try:
            async with self._deadline():
                producer = await self._started()
                counts = {topic: len(await producer.partitions_for(topic)) for topic in topics}
                sent = [await self._queue(producer, own, counts[own.topic]) for own in outputs]
                return await asyncio.gather(*sent)
        except (KafkaError, TimeoutError) as error:
            # After a failure the producer's sequence numbers are in doubt.
            if producer in (None, self._producer):
                await self.close()
                self._caps = {}
            cause = str(error) or "no answer"
            raise Unavailable(f"Kafka at {self._cluster.servers}: {cause}") from None

    async def _queue(self, producer: Any, output: Output, partitions: int) -> Any:
        """Returns the future of its acknowledgement."""
        key, headers = output.key or b"", list(output.headers)
        # Shard n reads partition n, so this spares a hop whatever the topic's size.
        partition = home(key, min(partitions, self._shards))
        while True:
            # This says only that earlier batches still wait, as they do behind a throttle.
            with suppress(KafkaTimeoutError):
                return await producer.send(
                    output.topic, output.value, key, partition, None, headers
                )

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[None]:
        async with asyncio.timeout(SEND_TIMEOUT_S + self._cluster.throttled_s("writes")) as own:
            self._deadlines.add(own)
            try:
                yield
            finally:
                self._deadlines.remove(own)

    def _heed_throttles(self, client: Any) -> None:
        """aiokafka's producer ignores them, and would take the broker's silence for a failure."""
        send = client.send

        async def heeding(node_id: int, request: Any, **options: Any) -> Any:
            broker = client.cluster.broker_metadata(node_id)
            if broker is None or not isinstance(request, ProduceRequest):
                return await send(node_id, request, **options)
            throttles = self._cluster.pool((broker.host, broker.port)).throttles
            await throttles.wait("writes")
            response = await send(node_id, request, **options)
            if response.throttle_time_ms:
                throttles.note("writes", response.throttle_time_ms / 1000)
                resumes_at = asyncio.get_running_loop().time() + self._cluster.throttled_s("writes")
                for deadline in (own for own in self._deadlines if not own.expired()):
                    deadline.reschedule(resumes_at + SEND_TIMEOUT_S)
            return response

        client.send = heeding

    async def _check_sizes(self, topics: set[str], outputs: Sequence[Output]) -> None:
        """Before any is sent, so that a batch is not refused half way."""
        caps = self._caps
        if unknown := topics - caps.keys():
            configs = await provision.describe_allowed(self._cluster, unknown)
            caps |= {topic: provision.cap_of(configs.get(topic, {})) for topic in unknown}
        for output in outputs:
            if (size := output.size) + _FRAME_BYTES > (cap := caps[output.topic]):
                # By the next try, it may have been raised.
                self._caps = {}
                fix = provision.alter_command(
                    output.topic, provision.MAX_BYTES, str(FULL_CAP_BYTES)
                )
                raise TooLarge(
                    f"{output.topic} takes {cap:,} bytes at once, too few for a record of {size:,}: {fix}"
                )

    async def _started(self) -> Any:
        async with self._starting:
            if (batch_bytes := min([BATCH_BYTES, *self._caps.values()])) < self._batch_bytes:
                await self.close()
            if self._producer is None:
                self._batch_bytes = batch_bytes
                self._producer = AIOKafkaProducer(
                    enable_idempotence=True,
                    max_batch_size=batch_bytes,
                    max_request_size=MAX_RECORD_BYTES,
                    request_timeout_ms=REQUEST_TIMEOUT_MS,
                    **self._cluster.client_options,
                )
                self._heed_throttles(self._producer.client)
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
