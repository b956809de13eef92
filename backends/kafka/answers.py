"""What brokers answer about one partition. aiokafka gives rows, whose length varies by version."""

from collections.abc import Sequence
from typing import Any, NamedTuple

Row = Sequence[Any]


class Produced(NamedTuple):
    code: int
    offset: int
    # -1 unless the topic stamps records with the broker's time.
    appended_ms: int
    # The numbers of the batch's records that it was refused for, if the broker says.
    culprits: list[int]


class ListedOffset(NamedTuple):
    code: int
    time_ms: int
    offset: int


def produced(row: Row) -> Produced:
    return Produced(*row)


def listed_offset(row: Row) -> ListedOffset:
    return ListedOffset(*row[:3])


def error_code(row: Row) -> int:
    """For OffsetCommit and AddPartitionsToTxn. Rows are read from their start, as tags may follow."""
    return int(row[0])


def deletion_code(row: Row) -> int:
    """For DeleteRecords, whose code follows the log's new start."""
    return int(row[1])
