"""A transactional producer that never sends a request twice unless the broker said "not now"."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from aiokafka import errors
from aiokafka.protocol.produce import ProduceRequest
from aiokafka.protocol.transaction import (
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from ...engine.records import Output, home
from ...engine.state import Changes
from ...schemas.errors import Unavailable
from ...schemas.topics import Topics
from ..ports import Fenced, OnRefused, Partition
from .cluster import REQUEST_TIMEOUT_MS, Address, Cluster, Denied, by_partition, error_name

# How long a crashed worker's open transaction can block readers, if no new owner ends it first.
TRANSACTION_TIMEOUT_MS = 10_000
BATCH_BYTES = 900_000

_ALL_REPLICAS = -1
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

Row = tuple[bytes | None, bytes | None, list[tuple[str, bytes | None]]]
_NO_HEADERS: list[tuple[str, bytes | None]] = []


def build_batch(
    rows: Iterable[Row], now_ms: int, producer: tuple[int, int, int] | None = None
) -> tuple[bytearray, int]:
    """As many rows as fit, and how many that is. `producer` is id, epoch and sequence."""
    builder = DefaultRecordBatchBuilder(
        2, 0, bool(producer), *producer or (-1, -1, -1), BATCH_BYTES
    )
    append, count = builder.append, 0
    for key, value, headers in rows:
        if append(count, now_ms, key, value, headers) is None:
            break
        count += 1
    return builder.build(), count


def produce_request(transactional_id: str | None) -> Callable[[Any], Any]:
    return lambda topics: ProduceRequest(
        transactional_id, _ALL_REPLICAS, REQUEST_TIMEOUT_MS, topics
    )


class _Lane:
    """What is still to be written to one partition."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.most: int | None = None
        self.in_flight = 0
        self.end_offset = 0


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
        self._sequences: dict[Partition, int] = {}

    async def fence(self) -> None:
        self._coordinator = await self._cluster.coordinator(self._name, of_transaction=True)
        response = await self._coordinate(InitProducerIdRequest(self._name, TRANSACTION_TIMEOUT_MS))
        self._id, self._epoch = response.producer_id, response.producer_epoch

    async def commit(
        self, outputs: Iterable[Output], changelog: Partition, changes: Changes, refused: OnRefused
    ) -> int:
        lanes = {changelog: _Lane()}
        lanes[changelog].rows = [(key, value, _NO_HEADERS) for key, value in changes.items()]
        added: set[Partition] = set()
        unplaced = list(outputs)
        aborted_at = time.monotonic() + TRANSACTION_TIMEOUT_MS / 1000
        while unplaced or any(lane.rows for lane in lanes.values()):
            if time.monotonic() > aborted_at:
                raise Unavailable(
                    f"a transaction of {self._name} took too long, and will be smaller"
                )
            unplaced = await self._place(unplaced, lanes, refused)
            unplaced += await self._add(lanes, added, refused)
            unplaced += await self._produce({p: lanes[p] for p in added if lanes[p].rows}, refused)
        await self._coordinate(EndTxnRequest(self._name, self._id, self._epoch, True))
        return lanes[changelog].end_offset

    def close(self) -> None:
        self._channel.close()

    async def _place(
        self, outputs: list[Output], lanes: dict[Partition, _Lane], refused: OnRefused
    ) -> list[Output]:
        """Put outputs in their lanes. Like the next two, it returns the dead letters that it makes."""
        counts, denials = {}, {}
        for topic in {output.topic for output in outputs}:
            if not self._cluster.known_partitions(topic):
                try:
                    await self._create(topic)
                except Denied as denial:
                    self._check_refusable(topic, str(denial))
                    denials[topic] = str(denial)
                    continue
            counts[topic] = self._cluster.known_partitions(topic)
            if not counts[topic]:
                raise Unavailable(f"Kafka has no leader for {topic}")
        rows: dict[tuple[str, int], list[Row]] = {}
        for output in outputs:
            if (count := counts.get(output.topic)) is not None:
                place = (output.key or b"") if output.place is None else output.place
                number = place if isinstance(place, int) else home(place, count)
                headers = list(output.headers) if output.headers else _NO_HEADERS
                rows.setdefault((output.topic, number), []).append(
                    (output.key, output.value, headers)
                )
        for partition, own in rows.items():
            lanes.setdefault(Partition(*partition), _Lane()).rows += own
        return (
            [refused(o, denials[o.topic]) for o in outputs if o.topic in denials] if denials else []
        )

    async def _add(
        self, lanes: dict[Partition, _Lane], added: set[Partition], refused: OnRefused
    ) -> list[Output]:
        fresh = [p for p, lane in lanes.items() if lane.rows and p not in added]
        if not fresh:
            return []
        topics: dict[str, list[int]] = {}
        for partition in fresh:
            topics.setdefault(partition.topic, []).append(partition.number)
        request = AddPartitionsToTxnRequest(self._name, self._id, self._epoch, list(topics.items()))
        codes = {p: row[0] for p, row in by_partition((await self._coordinate(request)).errors)}
        if forbidden := [p for p, code in codes.items() if code == _UNAUTHORIZED]:
            return [
                letter
                for p in forbidden
                for letter in self._give_up(p, lanes[p], len(lanes[p].rows), _UNAUTHORIZED, refused)
            ]
        for partition, code in codes.items():
            if code != errors.OperationNotAttempted.errno:
                self._check(partition, code)
        added.update(partition for partition, code in codes.items() if not code)
        return []

    async def _produce(self, lanes: dict[Partition, _Lane], refused: OnRefused) -> list[Output]:
        batches = {}
        for partition, lane in lanes.items():
            producer = self._id, self._epoch, self._sequences.get(partition, 0)
            rows = lane.rows[: lane.most] if lane.most else lane.rows
            batch, lane.in_flight = build_batch(rows, self._cluster.now_ms(), producer)
            batches[partition] = (batch,)
        answers = await self._cluster.ask_leaders(
            self._channel, batches, produce_request(self._name)
        )
        letters = []
        for partition, (code, offset, *_) in answers.items():
            lane = lanes[partition]
            if code in _REFUSED and lane.in_flight > 1:
                lane.most = lane.in_flight // 2
            elif code in _REFUSED:
                letters += self._give_up(partition, lane, 1, code, refused)
            else:
                self._check(partition, code)
                sent = self._sequences.get(partition, 0) + lane.in_flight
                self._sequences[partition] = sent % _SEQUENCES
                lane.end_offset = offset + lane.in_flight
                lane.most = lane.most and lane.most + 1
                del lane.rows[: lane.in_flight]
        return letters

    def _give_up(
        self, partition: Partition, lane: _Lane, count: int, code: int, refused: OnRefused
    ) -> list[Output]:
        why = f"{partition.topic} refused it: {error_name(code)}"
        self._check_refusable(partition.topic, why)
        rows, lane.rows = lane.rows[:count], lane.rows[count:]
        return [refused(Output(partition.topic, *row), why) for row in rows]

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
                {row[0] for _, row in by_partition(response.errors)} if whole is None else {whole}
            )
            if codes & _FENCED:
                raise Fenced(f"{self._name} was fenced")
            if not codes & _BUSY:
                if whole:
                    raise Unavailable(f"Kafka answered {error_name(whole)} for {self._name}")
                return response
            await asyncio.sleep(wait_s)
        raise Unavailable(f"Kafka's coordinator for {self._name} stays busy")
