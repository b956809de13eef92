"""Records, packed into Kafka's batches as they are made."""

import struct
from typing import Final, final

from google_crc32c import value as crc32c
from librt.strings import BytesWriter

from ...engine.records import Headers, Output, home
from ...engine.state import Changes
from ...engine.varints import (
    size_of_bytes,
    size_of_number,
    write_bytes,
    write_headers,
    write_number,
)
from ..ports import Partition
from .compressing import Codec
from .unpacking import TRANSACTIONAL, Packed

BATCH_BYTES: Final = 900_000

# Offset, length, leader's epoch, version and checksum.
_PREFIX: Final = struct.Struct(">qiibI")
# Attributes, last offset, first and last time, producer's id and epoch, sequence, and count.
_HEAD: Final = struct.Struct(">hiqqqhii")
_NO_HEADERS: Final = b"\0"
_ANY: Final = 2**31


@final
class Batch:
    def __init__(self, most_bytes: int = BATCH_BYTES) -> None:
        self._out = BytesWriter()
        self._out.write(bytes(_HEAD.size))
        self._most_bytes = most_bytes
        self.count = 0

    @property
    def size(self) -> int:
        return len(self._out)

    def add(self, key: bytes | None, value: bytes | None, headers: Headers = ()) -> bool:
        """False if it does not fit. The first always does."""
        out, packed_headers = self._out, _packed(headers) if headers else _NO_HEADERS
        size = 2 + size_of_number(self.count) + size_of_bytes(key) + size_of_bytes(value)
        size += len(packed_headers)
        if self.count and len(out) + size + size_of_number(size) > self._most_bytes:
            return False
        write_number(out, size)
        out.append(0)  # no attributes
        out.append(0)  # the batch's own time
        write_number(out, self.count)
        write_bytes(out, key)
        write_bytes(out, value)
        out.write(packed_headers)
        self.count += 1
        return True

    def seal(
        self,
        now_ms: int,
        producer_id: int = -1,
        epoch: int = -1,
        sequence: int = -1,
        codec: Codec | None = None,
    ) -> tuple[bytes, bytes]:
        """The batch in two parts. With a producer, it belongs to that one's transaction."""
        attributes, count = TRANSACTIONAL if producer_id >= 0 else 0, self.count
        if codec is not None:
            attributes |= codec.number
        head = _HEAD.pack(
            attributes, count - 1, now_ms, now_ms, producer_id, epoch, sequence, count
        )
        for at, byte in enumerate(head):
            self._out[at] = byte
        body = self._out.getvalue()
        if codec is not None:
            body = b"".join([head, codec.compress(body[_HEAD.size :])])
        # The length counts from its own end.
        return _PREFIX.pack(0, _PREFIX.size - 12 + len(body), -1, 2, crc32c(body)), body

    def outputs(self, topic: str) -> list[Output]:
        records = Packed(0, self.seal(0)[1]).records()
        return [Output(topic, record.key, record.value, record.headers) for record in records]


@final
class Outbox:
    """For each partition, the batches that are still to be written, in order.

    A topic's limit on a batch is learnt from its refusals, as a user who may write to a topic need not be
    allowed to read its settings. So a few refusals settle any number of records.
    """

    def __init__(self) -> None:
        self._queues: dict[tuple[str, int], list[Batch]] = {}
        self._batch_bytes: dict[str, int] = {}
        # By topic, the smallest record that it has refused as too large in this transaction, and how.
        self._too_large: dict[str, tuple[int, str]] = {}
        self._refused: list[tuple[Output, str]] = []

    def partitions(self) -> set[Partition]:
        return {Partition(topic, number) for topic, number in self._queues}

    def add_outputs(self, outputs: list[Output], partition_counts: dict[str, int]) -> None:
        for output in outputs:
            number = partition_of(output, partition_counts[output.topic])
            _add(self._queue(output.topic, number), output.key, output.value, output.headers)

    def add_changes(self, partition: Partition, changes: Changes) -> None:
        queue = self._queue(partition.topic, partition.number)
        for key, value in changes.items():
            _add(queue, key, value, ())

    def take_next(self) -> dict[Partition, Batch]:
        """Each partition's next batch that its topic is not known to refuse."""
        batches = {partition: self._next_of(partition) for partition in self.partitions()}
        self._queues = {partition: queue for partition, queue in self._queues.items() if queue}
        return {partition: batch for partition, batch in batches.items() if batch is not None}

    def take_refused(self) -> list[tuple[Output, str]]:
        """The records that their topics will not take, each with the reason."""
        refused, self._refused = self._refused, []
        return refused

    def refuse_all(self, partition: Partition, why: str) -> None:
        for batch in self._queues.pop(partition):
            self._refused += [(output, why) for output in batch.outputs(partition.topic)]

    def refuse_size(self, partition: Partition, batch: Batch, why: str) -> None:
        topic = partition.topic
        if batch.count == 1:
            self._too_large[topic] = min((batch.size, why), self._too_large.get(topic, (_ANY, why)))
        fewer = batch.size - 1 if batch.count == 1 else batch.size // 2
        self._batch_bytes[topic] = min(fewer, self._batch_bytes.get(topic, BATCH_BYTES))
        self._put_back(partition, [batch])

    def refuse_records(
        self, partition: Partition, batch: Batch, culprits: list[int], why: str
    ) -> None:
        """If the broker has not said which they are, they are found by halving."""
        outputs = batch.outputs(partition.topic)
        guilty = {0} if batch.count == 1 else set(culprits) & set(range(batch.count))
        self._refused += [(outputs[number], why) for number in sorted(guilty)]
        others = [output for number, output in enumerate(outputs) if number not in guilty]
        self._put_back(partition, _batched(others, batch.size if guilty else batch.size // 2))

    def begin_again(self) -> None:
        """For the next transaction. Its topics' limits may have been raised."""
        assert not self._queues and not self._refused, "a transaction ended with records unsent"
        self._too_large = {}

    def _next_of(self, partition: Partition) -> Batch | None:
        topic, queue = partition.topic, self._queues[partition]
        most_bytes = self._batch_bytes.get(topic, BATCH_BYTES)
        too_large, why = self._too_large.get(topic, (_ANY, ""))
        while queue:
            batch = queue.pop(0)
            if batch.count > 1 and batch.size > most_bytes:
                queue[:0] = _batched(batch.outputs(topic), most_bytes)
            elif batch.size >= too_large:
                self._refused.append((batch.outputs(topic)[0], why))
            else:
                return batch
        return None

    def _put_back(self, partition: Partition, batches: list[Batch]) -> None:
        if queue := batches + self._queues.get(partition, []):
            self._queues[partition] = queue

    def _queue(self, topic: str, number: int) -> list[Batch]:
        queue = self._queues.get((topic, number))
        if queue is None:
            queue = self._queues[topic, number] = [Batch()]
        return queue


def partition_of(output: Output, partitions: int) -> int:
    by = (output.key or b"") if output.partition_by is None else output.partition_by
    return by if isinstance(by, int) else home(by, partitions)


def _add(queue: list[Batch], key: bytes | None, value: bytes | None, headers: Headers) -> None:
    while not queue[-1].add(key, value, headers):
        queue.append(Batch())


def _batched(outputs: list[Output], most_bytes: int) -> list[Batch]:
    batches: list[Batch] = []
    for output in outputs:
        while not (batches and batches[-1].add(output.key, output.value, output.headers)):
            batches.append(Batch(most_bytes))
    return batches


def _packed(headers: Headers) -> bytes:
    out = BytesWriter()
    write_headers(out, headers)
    return out.getvalue()
