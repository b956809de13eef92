"""Kafka's record batches: unpacking those that were fetched, and filling those to be written."""

import struct
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Final

from aiokafka.record.default_records import (
    DefaultRecord,
    DefaultRecordBatch,
    DefaultRecordBatchBuilder,
)

from ...engine.records import Record
from ...schemas.errors import Unavailable
from ...schemas.limits import MIB
from ..ports import Partition
from .lenient import read_leniently

BATCH_BYTES: Final = 900_000
# A fetch of compressed records can unpack to any size.
SLICE_BYTES: Final = 2 * MIB

_LOG_APPEND_TIME: Final = 1
_ABORT_MARKER: Final = b"\0\0\0\0"
_BATCH_PREFIX: Final = struct.Struct(">qi")

Row = tuple[bytes | None, bytes | None, list[tuple[str, bytes | None]]]


class Committed:
    """What a fetch brought of one partition, less markers and aborted batches, and still packed."""

    def __init__(
        self, partition: Partition, start: int, data: bytes, aborted: list[tuple[int, int]]
    ) -> None:
        self._partition = partition
        self._start = self._end = start
        self._batches: list[memoryview] = []
        aborts = sorted(aborted, key=lambda abort: abort[1], reverse=True)
        aborting: set[int] = set()
        for raw in _whole_batches(memoryview(data)):
            batch = DefaultRecordBatch(raw)
            if not batch.validate_crc():
                raise Unavailable(f"Kafka sent a damaged batch for {partition} at {self._end}")
            while aborts and aborts[-1][1] < batch.next_offset:
                aborting.add(aborts.pop()[0])
            if batch.is_control_batch:
                # Compaction leaves a marker's batch in place but empty.
                if any(marker.key == _ABORT_MARKER for marker in batch):
                    aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                self._batches.append(raw)
            self._end = max(self._end, batch.next_offset)

    def slices(self, most: int) -> Iterator[tuple[int, int, list[Record]]]:
        """Start, end and records. There is always one, and only that one can be empty."""
        topic, origin = self._partition.topic, str(self._partition)
        start, size = self._start, 0
        records: list[Record] = []
        for raw in self._batches:
            batch = DefaultRecordBatch(raw)
            at, exact = batch.max_timestamp, batch.timestamp_type == _LOG_APPEND_TIME
            for stored in _records(batch, raw):
                offset, value = stored.offset, stored.value
                if offset < start:
                    continue
                if len(records) == most or size > SLICE_BYTES:
                    yield start, offset, records
                    start, size, records = offset, 0, []
                headers = stored.headers or ()
                records.append(Record(topic, origin, offset, at, stored.key, value, headers, exact))
                if value:
                    size += len(value)
        yield start, self._end, records


def _records(batch: DefaultRecordBatch, raw: memoryview) -> Iterator[DefaultRecord]:
    given = 0
    try:
        for record in batch:
            yield record
            given += 1
    except UnicodeDecodeError:
        yield from read_leniently(bytes(raw))[given:]


def _whole_batches(data: memoryview) -> Iterator[memoryview]:
    """A broker may cut the last one off."""
    start = 0
    while start + _BATCH_PREFIX.size <= len(data):
        end = start + _BATCH_PREFIX.size + _BATCH_PREFIX.unpack_from(data, start)[1]
        if end > len(data):
            return
        yield data[start:end]
        start = end


class Batch:
    """Records on their way to one partition, packed as they are added."""

    def __init__(self, *, transactional: bool = True) -> None:
        self._builder = DefaultRecordBatchBuilder(2, 0, transactional, -1, -1, -1, BATCH_BYTES)
        self._sealed = bytearray()
        self.count = 0

    def fill(self, rows: Iterable[Row], now_ms: int) -> Row | None:
        """Add rows until one does not fit, and return that one. The first always fits."""
        append, count, left = self._builder.append, self.count, None
        for key, value, headers in rows:
            if append(count, now_ms, key, value, headers) is None:
                left = key, value, headers
                break
            count += 1
        self.count = count
        return left

    def seal(self, producer_id: int = -1, epoch: int = -1, sequence: int = -1) -> bytearray:
        self._builder.set_producer_state(producer_id, epoch, sequence)
        self._sealed = self._builder.build()
        return self._sealed

    def rows(self) -> list[Row]:
        packed = DefaultRecordBatch(self._sealed or self.seal())
        return [(record.key, record.value, record.headers) for record in packed]


class Lane:
    """What is still to be written to one partition."""

    def __init__(self) -> None:
        self.batches: deque[Batch] = deque()
        self._open: Batch | None = None

    def add(self, rows: Iterable[Row], now_ms: int) -> None:
        rows = iter(rows)
        if self._open is None:
            self._open = Batch()
            self.batches.append(self._open)
        while left := self._open.fill(rows, now_ms):
            self._open = Batch()
            self._open.fill([left], now_ms)
            self.batches.append(self._open)

    def next_batch(self) -> Batch:
        if len(self.batches) == 1:
            self._open = None
        return self.batches.popleft()

    def put_back_in_halves(self, batch: Batch, now_ms: int) -> None:
        rows = batch.rows()
        for half in rows[len(rows) // 2 :], rows[: len(rows) // 2]:
            self.batches.appendleft(Batch())
            self.batches[0].fill(half, now_ms)
