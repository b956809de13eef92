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
from .unpacking import TRANSACTIONAL, Packed

BATCH_BYTES: Final = 900_000

# Offset, length, leader's epoch, version and checksum.
_PREFIX: Final = struct.Struct(">qiibI")
# Attributes, last offset, first and last time, producer's id and epoch, sequence, and count.
_HEAD: Final = struct.Struct(">hiqqqhii")
_NO_HEADERS: Final = b"\0"


@final
class Batch:
    def __init__(self) -> None:
        self._out = BytesWriter()
        self._out.write(bytes(_HEAD.size))
        self.count = 0

    def add(self, key: bytes | None, value: bytes | None, headers: Headers = ()) -> bool:
        """False if it does not fit. The first always does."""
        out, packed_headers = self._out, _packed(headers) if headers else _NO_HEADERS
        size = 2 + size_of_number(self.count) + size_of_bytes(key) + size_of_bytes(value)
        size += len(packed_headers)
        if self.count and len(out) + size > BATCH_BYTES:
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
        self, now_ms: int, producer_id: int = -1, epoch: int = -1, sequence: int = -1
    ) -> tuple[bytes, bytes]:
        """The batch in two parts. With a producer, it belongs to that one's transaction."""
        attributes, count = TRANSACTIONAL if producer_id >= 0 else 0, self.count
        head = _HEAD.pack(
            attributes, count - 1, now_ms, now_ms, producer_id, epoch, sequence, count
        )
        for at, byte in enumerate(head):
            self._out[at] = byte
        body = self._out.getvalue()
        # The length counts from its own end.
        return _PREFIX.pack(0, _PREFIX.size - 12 + len(body), -1, 2, crc32c(body)), body

    def outputs(self, topic: str) -> list[Output]:
        records = Packed(0, self.seal(0)[1]).records()
        return [Output(topic, record.key, record.value, record.headers) for record in records]


@final
class Outbox:
    """For each partition, the batches that are still to be written, in order."""

    def __init__(self) -> None:
        self._queues: dict[tuple[str, int], list[Batch]] = {}

    def partitions(self) -> set[Partition]:
        return {Partition(topic, number) for topic, number in self._queues}

    def add_outputs(self, outputs: list[Output], partition_counts: dict[str, int]) -> None:
        for output in outputs:
            by = (output.key or b"") if output.partition_by is None else output.partition_by
            number = by if isinstance(by, int) else home(by, partition_counts[output.topic])
            _add(self._queue(output.topic, number), output.key, output.value, output.headers)

    def add_changes(self, partition: Partition, changes: Changes) -> None:
        queue = self._queue(partition.topic, partition.number)
        for key, value in changes.items():
            _add(queue, key, value, ())

    def take_next(self, partition: Partition) -> Batch:
        queue = self._queues[partition]
        if len(queue) == 1:
            del self._queues[partition]
        return queue.pop(0)

    def take_all(self, partition: Partition) -> list[Batch]:
        return self._queues.pop(partition)

    def put_back_in_halves(self, partition: Partition, batch: Batch) -> None:
        halves = [Batch(), Batch()]
        for number, output in enumerate(batch.outputs(partition.topic)):
            halves[2 * number // batch.count].add(output.key, output.value, output.headers)
        self._queues[partition] = halves + self._queues.get(partition, [])

    def _queue(self, topic: str, number: int) -> list[Batch]:
        queue = self._queues.get((topic, number))
        if queue is None:
            queue = self._queues[topic, number] = [Batch()]
        return queue


def _add(queue: list[Batch], key: bytes | None, value: bytes | None, headers: Headers) -> None:
    while not queue[-1].add(key, value, headers):
        queue.append(Batch())


def _packed(headers: Headers) -> bytes:
    out = BytesWriter()
    write_headers(out, headers)
    return out.getvalue()
