"""What brokers answer about one partition. aiokafka gives rows, whose length varies by version."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Row = Sequence[Any]


class Produced(NamedTuple):
    code: int
    offset: int
    # -1 unless the topic stamps records with the broker's time.
    appended_ms: int


class ListedOffset(NamedTuple):
    code: int
    time_ms: int
    offset: int


class FetchedBytes(NamedTuple):
    code: int
    high_watermark: int
    stable_offset: int
    # The producer and the first offset of each aborted transaction among the batches.
    aborted: list[tuple[int, int]]
    batches: bytes


def produced(row: Row) -> Produced:
    return Produced(*row[:3])


def listed_offset(row: Row) -> ListedOffset:
    return ListedOffset(*row[:3])


def fetched_bytes(row: Row) -> FetchedBytes:
    code, high_watermark, stable_offset, _log_start, aborted, *_, batches = row
    return FetchedBytes(code, high_watermark, stable_offset, aborted or [], batches or b"")


def error_code(row: Row) -> int:
    """For DeleteRecords, OffsetCommit and AddPartitionsToTxn, whose rows end with their code."""
    return int(row[-1])
