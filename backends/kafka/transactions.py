"""A transactional producer that never sends a request twice unless the broker said "not now"."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from aiokafka import errors
from aiokafka.protocol.transaction import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)

from ...engine.records import Output
from ...engine.state import Changes
from ...schemas.errors import Unavailable
from ...schemas.topics import Topics
from ..ports import Fenced, OnRefused, Partition
from .answers import error_code, produced
from .cluster import Cluster, Denied, by_partition, error_name
from .metadata import Address
from .packing import Batch, Outbox
from .producing import produce_request

# How long a crashed worker's open transaction can block readers, if no new owner ends it first.
TRANSACTION_TIMEOUT_MS = 10_000

_SEQUENCES = 2**31
_BUSY_WAITS_S = [0.001, 0.002, 0.004, 0.008, 0.016, 0.032, *[0.05] * 100]
_BUSY = {errors.ConcurrentTransactions.errno, errors.CoordinatorLoadInProgressError.errno}
_FENCED = {errors.InvalidProducerEpoch.errno, 90}  # 90 is PRODUCER_FENCED
_UNAUTHORIZED = errors.TopicAuthorizationFailedError.errno
# With these, the broker has written nothing of the batch, and the transaction can go on.
_REFUSED = {
    errors.MessageSizeTooLargeError.errno,
    errors.RecordListTooLargeError.errno,
    errors.InvalidTimestampError.errno,
    87,  # INVALID_RECORD
}


class KafkaProducer:
    def __init__(
        self, cluster: Cluster, topics: Topics, name: str, create: Callable[[str], Awaitable[None]]
    ) -> None:
        self._cluster = cluster
        self._topics = topics
        self._name = name
        self._create = create
        self._channel = cluster.channel()
        self._coordinator: Address = ("", 0)
        self._id = self._epoch = -1
        self._sequences: dict[Partition, int] = defaultdict(int)
        self._outbox = Outbox()

    async def fence(self) -> None:
        self._coordinator = await self._cluster.coordinator(self._name, of_transaction=True)
        response = await self._coordinate(InitProducerIdRequest(self._name, TRANSACTION_TIMEOUT_MS))
        self._id, self._epoch = response.producer_id, response.producer_epoch

    async def add(self, outputs: list[Output], refused: OnRefused) -> None:
        counts, denials = {}, {}
        for topic in {output.topic for output in outputs}:
            try:
                counts[topic] = await self._partitions(topic)
            except Denied as denial:
                self._check_refusable(topic, str(denial))
                denials[topic] = str(denial)
        if denials:
            letters = [refused(o, denials[o.topic]) for o in outputs if o.topic in denials]
            await self.add([o for o in outputs if o.topic not in denials] + letters, refused)
        else:
            self._outbox.add_outputs(outputs, counts)

    async def commit(self, changelog: Partition, changes: Changes, refused: OnRefused) -> int:
        self._outbox.add_changes(changelog, changes)
        enlisted: set[Partition] = set()
        ends: dict[Partition, int] = {}
        aborted_at = time.monotonic() + TRANSACTION_TIMEOUT_MS / 1000
        while pending := self._outbox.partitions():
            if time.monotonic() > aborted_at:
                raise Unavailable(
                    f"a transaction of {self._name} took too long, and will be smaller"
                )
            if pending - enlisted:
                enlisted |= await self._enlist(pending - enlisted, refused)
            else:
                ends |= await self._produce(pending, refused)
        await self._coordinate(EndTxnRequest(self._name, self._id, self._epoch, True))
        return ends[changelog]

    def close(self) -> None:
        self._channel.close()

    async def _partitions(self, topic: str) -> int:
        if not self._cluster.directory.partitions(topic):
            await self._create(topic)
        if count := self._cluster.directory.partitions(topic):
            return count
        raise Unavailable(f"Kafka has no leader for {topic}")

    async def _enlist(self, partitions: set[Partition], refused: OnRefused) -> set[Partition]:
        """Add partitions to the transaction, and return those that are in it now."""
        topics: dict[str, list[int]] = defaultdict(list)
        for partition in partitions:
            topics[partition.topic].append(partition.number)
        request = AddPartitionsToTxnRequest(self._name, self._id, self._epoch, list(topics.items()))
        codes = by_partition((await self._coordinate(request)).errors, error_code)
        for partition, code in codes.items():
            if code == _UNAUTHORIZED:
                await self._give_up(partition, self._outbox.take_all(partition), code, refused)
            elif code != errors.OperationNotAttempted.errno:
                self._check(partition, code)
        return {partition for partition, code in codes.items() if not code}

    async def _produce(
        self, partitions: set[Partition], refused: OnRefused
    ) -> dict[Partition, int]:
        """Send each partition's next batch, and return the offsets after those that were taken."""
        batches = {partition: self._outbox.take_next(partition) for partition in partitions}
        now_ms = self._cluster.now_ms()
        sealed = {
            partition: batch.seal(now_ms, self._id, self._epoch, self._sequences[partition])
            for partition, batch in batches.items()
        }
        answers = await self._cluster.ask_leaders(
            self._channel, sealed, produce_request(self._name), produced
        )
        ends = {}
        for partition, (code, offset, _) in answers.items():
            batch = batches[partition]
            if code in _REFUSED and batch.count > 1:
                self._outbox.put_back_in_halves(partition, batch)
            elif code in _REFUSED:
                await self._give_up(partition, [batch], code, refused)
            else:
                self._check(partition, code)
                self._sequences[partition] = (self._sequences[partition] + batch.count) % _SEQUENCES
                ends[partition] = offset + batch.count
        return ends

    async def _give_up(
        self, partition: Partition, batches: Iterable[Batch], code: int, refused: OnRefused
    ) -> None:
        why = f"{partition.topic} refused it: {error_name(code)}"
        self._check_refusable(partition.topic, why)
        outputs = [output for batch in batches for output in batch.outputs(partition.topic)]
        await self.add([refused(output, why) for output in outputs], refused)

    def _check_refusable(self, topic: str, why: str) -> None:
        if topic == self._topics.dead_letters or topic.startswith(self._topics.internal):
            raise Unavailable(f"fanin cannot work without {topic}, but {why}")

    def _check(self, partition: Partition, code: int) -> None:
        if code in _FENCED:
            raise Fenced(f"{self._name} was fenced")
        self._cluster.check(partition, code)

    async def _coordinate(self, request: Any) -> Any:
        for wait_s in _BUSY_WAITS_S:
            response = await self._channel.send(self._coordinator, request)
            whole = getattr(response, "error_code", None)
            codes = (
                {*by_partition(response.errors, error_code).values()} if whole is None else {whole}
            )
            if codes & _FENCED:
                raise Fenced(f"{self._name} was fenced")
            if not codes & _BUSY:
                if whole:
                    raise Unavailable(f"Kafka answered {error_name(whole)} for {self._name}")
                return response
            await asyncio.sleep(wait_s)
        raise Unavailable(f"Kafka's coordinator for {self._name} stays busy")
