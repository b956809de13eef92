"""Reading a batch in which a header's name is not UTF-8: brokers take that, and aiokafka does not."""

from aiokafka.record.default_records import DefaultRecord, _DefaultRecordBatchPy
from aiokafka.record.util import decode_varint


def read_leniently(raw: bytes) -> list[DefaultRecord]:
    batch = _DefaultRecordBatchPy(raw)
    batch._maybe_uncompress()
    buffer, position = bytearray(batch._buffer), batch._pos

    def number() -> int:
        nonlocal position
        value, position = decode_varint(buffer, position)
        return int(value)

    def field() -> bytes | None:
        nonlocal position
        if (length := number()) < 0:
            return None
        position += length
        return bytes(buffer[position - length : position])

    records = []
    while position < len(buffer):
        _length, _attributes, _time, offset_delta = number(), number(), number(), number()
        key, value = field(), field()
        headers = [((field() or b"").decode(errors="replace"), field()) for _ in range(number())]
        records.append(DefaultRecord(batch.base_offset + offset_delta, 0, 0, key, value, headers))
    return records
