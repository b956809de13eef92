"""Kafka's record batches, made into records. aiokafka's codec makes several more objects for each."""

from collections.abc import Callable, Iterator
from typing import Any, Final, final

from aiokafka import codec
from google_crc32c import value as crc32c
from librt.strings import read_i16_be, read_i32_be, read_i64_be, read_u32_be
from mypy_extensions import mypyc_attr

from ...engine.records import BY_BROKER, BY_PRODUCER, Record
from ...engine.varints import Reader
from ...schemas.errors import Unavailable
from ...schemas.limits import MIB
from ..ports import Partition

# A fetch of compressed records can unpack to any size.
SLICE_BYTES: Final = 2 * MIB

# Where a batch's fields start. The checksum covers all that follows it.
_LENGTH: Final = 8
_MAGIC: Final = 16
_CHECKSUM: Final = 17
_CHECKED: Final = 21

_COMPRESSION: Final = 0x07
_LOG_APPEND_TIME: Final = 0x08
TRANSACTIONAL: Final = 0x10
_CONTROL: Final = 0x20
_ABORT_KEY: Final = b"\0\0\0\0"
_DECOMPRESS: Final[dict[int, Callable[[bytes], Any]]] = {
    1: codec.gzip_decode,
    2: codec.snappy_decode,
    3: codec.lz4_decode,
    4: codec.zstd_decode,
}


@final
@mypyc_attr(acyclic=True)
class Packed:
    """One batch. `body` is the part that the checksum covers."""

    def __init__(self, first_offset: int, body: bytes) -> None:
        self.first_offset = first_offset
        self.attributes = int(read_i16_be(body, 0))
        self.next_offset = first_offset + int(read_i32_be(body, 2)) + 1
        self._first_at = int(read_i64_be(body, 6))
        self._appended_at = int(read_i64_be(body, 14))
        self.producer_id = int(read_i64_be(body, 22))
        self.count = int(read_i32_be(body, 36))
        self._body = body

    def open(self) -> Reader:
        """Ready for `count` calls of `read`."""
        if compression := self.attributes & _COMPRESSION:
            return Reader(bytes(_DECOMPRESS[compression](self._body[40:])))
        return Reader(self._body, 40)

    def read(self, reader: Reader, topic: str, origin: str) -> Record:
        length = reader.read_number()
        end = reader.at + length
        reader.at += 1  # its attributes
        delay_ms = int(reader.read_number())
        offset = self.first_offset + int(reader.read_number())
        key, value, headers = reader.read_bytes(), reader.read_bytes(), reader.read_headers()
        reader.at = end
        if self.attributes & _LOG_APPEND_TIME:
            return Record(topic, origin, offset, self._appended_at, key, value, headers, BY_BROKER)
        at = self._first_at + delay_ms
        return Record(topic, origin, offset, at, key, value, headers, BY_PRODUCER)

    def records(self) -> list[Record]:
        reader = self.open()
        return [self.read(reader, "", "") for _ in range(self.count)]


@final
class Committed:
    """What a fetch brought of one partition, less control records and aborted batches, and still packed."""

    def __init__(
        self, partition: Partition, start: int, data: bytes, aborted: list[tuple[int, int]]
    ) -> None:
        self._partition = partition
        self._start = self._end = start
        self._batches: list[Packed] = []
        aborts = sorted([(first_offset, producer) for producer, first_offset in aborted])[::-1]
        aborting: set[int] = set()
        for batch in _whole_batches(partition, data):
            while aborts and aborts[-1][0] < batch.next_offset:
                aborting.add(aborts.pop()[1])
            if batch.attributes & _CONTROL:
                # Compaction leaves a control record's batch in place but empty.
                if any(control.key == _ABORT_KEY for control in batch.records()):
                    aborting.discard(batch.producer_id)
            elif not (batch.attributes & TRANSACTIONAL and batch.producer_id in aborting):
                self._batches.append(batch)
            self._end = max(self._end, batch.next_offset)

    def slices(self, most: int) -> Iterator[tuple[int, int, list[Record]]]:
        """Start, end and records. There is always one, and only that one can be empty."""
        topic, origin = self._partition.topic, str(self._partition)
        start, size = self._start, 0
        records: list[Record] = []
        self._batches.reverse()
        while self._batches:
            batch = self._batches.pop()
            reader = batch.open()
            for _ in range(batch.count):
                before = reader.at
                record = batch.read(reader, topic, origin)
                if record.offset < start:
                    continue
                if len(records) == most or size > SLICE_BYTES:
                    yield start, record.offset, records
                    start, size, records = record.offset, 0, []
                records.append(record)
                size += int(reader.at - before)
        yield start, self._end, records


def _whole_batches(partition: Partition, data: bytes) -> list[Packed]:
    """A broker may cut the last one off."""
    batches, start = [], 0
    while start + _CHECKED <= len(data):
        end = start + _LENGTH + 4 + int(read_i32_be(data, start + _LENGTH))
        if end > len(data):
            break
        offset, body = int(read_i64_be(data, start)), data[start + _CHECKED : end]
        if data[start + _MAGIC] != 2:
            raise Unavailable(f"{partition} has records from before Kafka 0.11 at {offset}")
        if crc32c(body) != int(read_u32_be(data, start + _CHECKSUM)):
            raise Unavailable(f"Kafka sent a damaged batch for {partition} at {offset}")
        batches.append(Packed(offset, body))
        start = end
    return batches
