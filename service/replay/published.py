"""The results that were published, indexed on disk by a hash of their bytes and by their joins."""

import sqlite3
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

from cachetools import LRUCache

from ...backends.kafka.broker import KafkaBroker
from ...backends.ports import Partition
from ...engine.joins.opening import opening_ms
from ...engine.records import Record
from ...schemas.errors import Unavailable
from ...schemas.jsontext import dumps
from ...schemas.limits import MIB
from ...schemas.results import Result
from ...schemas.times import format_time, parse_time
from ..history import result_in
from ..interface import RECORD_OVERHEAD_BYTES
from ..kafka.searching import read_some

_FETCH_BYTES = 64 * 1024
_CACHED_BYTES = 32 * MIB
# Of one id's results, so many are looked at for a counterpart.
_NEAREST = 4


class Entry(NamedTuple):
    """`id` is a hash of its node and its execution, and `partition` a place in the index's list."""

    id: int
    hash: int
    completed_at: bytes
    partition: int
    offset: int


class Opened(NamedTuple):
    result: Result
    opened_ms: int


class PublishedIndex:
    """Each result can be taken once."""

    def __init__(
        self, broker: KafkaBroker, database: sqlite3.Connection, partitions: list[Partition]
    ) -> None:
        self._broker = broker
        self._database = database
        self._partitions = partitions
        # By row, which counts from 1.
        self._is_taken = bytearray(1)
        # What was last fetched of each partition. Differences come in about the order of publishing.
        self._fetched = LRUCache[int, dict[int, Record]](_CACHED_BYTES, _cached_bytes)
        database.execute(f"CREATE TABLE published ({', '.join(Entry._fields)})")

    def add(self, entries: list[Entry]) -> None:
        self._database.executemany("INSERT INTO published VALUES (?, ?, ?, ?, ?)", entries)
        self._is_taken += bytes(len(entries))

    def take_equal(self, texts: Iterable[bytes]) -> list[bool]:
        """For each, whether one with the very same bytes was there. Nearly all are, so none is parsed."""
        self._database.execute("CREATE INDEX IF NOT EXISTS by_hash ON published (hash)")
        query = "SELECT given.key, published.rowid FROM json_each(?) AS given JOIN published ON hash = value"
        found = [False] * len(hashes := list(map(hash, texts)))
        for number, row in self._database.execute(query, (dumps(hashes).decode(),)):
            if not (found[number] or self._is_taken[row]):
                found[number] = self._is_taken[row] = True
        return found

    async def take_counterpart(
        self, join_id: int, replayed: Result, opened_ms: int
    ) -> Result | None:
        """An id may be used again and again, so this is the first to end after the replayed one opened."""
        self._database.execute("CREATE INDEX IF NOT EXISTS by_id ON published (id, completed_at)")
        query = "SELECT rowid, partition, offset FROM published WHERE id = ? AND completed_at "
        given = join_id, format_time(opened_ms).encode()
        later = self._database.execute(
            f"{query} >= ? ORDER BY completed_at LIMIT {_NEAREST}", given
        )
        # If there is none, the workers may have moved its times back from the future.
        earlier = self._database.execute(f"{query} < ? ORDER BY completed_at DESC LIMIT 1", given)
        is_first = True
        for row, partition, offset in later.fetchall() or earlier.fetchall():
            published = await self._fetch(partition, offset)
            if published is None or published.result.attempt != replayed.attempt:
                continue
            overlaps = published.opened_ms <= parse_time(replayed.completed_at, "")
            if not self._is_taken[row] and (is_first or overlaps):
                self._is_taken[row] = True
                return published.result
            is_first = False
        return None

    async def untaken(self, until_ms: int) -> AsyncIterator[Opened]:
        query = (
            "SELECT rowid, partition, offset FROM published WHERE +completed_at <= ? ORDER BY rowid"
        )
        for row, partition, offset in self._database.execute(
            query, (format_time(until_ms).encode(),)
        ):
            if not self._is_taken[row] and (published := await self._fetch(partition, offset)):
                yield published

    async def _fetch(self, number: int, offset: int) -> Opened | None:
        if offset not in (records := self._fetched.get(number, {})):
            partition = self._partitions[number]
            fetched = await read_some(self._broker, partition, offset, 2**62, _FETCH_BYTES)
            records = self._fetched[number] = {own.offset: own for own in fetched.records}
            if offset not in records:
                raise Unavailable(f"{partition} deleted offset {offset} during the replay")
        if (result := result_in(records[offset].value)) is None:
            return None
        opened_ms = opening_ms(result, records[offset].headers)
        return Opened(result, opened_ms or parse_time(result.completed_at, ""))


def _cached_bytes(records: dict[int, Record]) -> int:
    sizes = (len(own.value or b"") + RECORD_OVERHEAD_BYTES for own in records.values())
    return min(sum(sizes), _CACHED_BYTES)
