"""Records that have been read, and wait for their time. If they are many, the latest wait on disk."""

import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import chain
from operator import attrgetter

from ...engine.joins.packed import pack
from ...engine.joins.past import Past, size_of
from ...engine.queues import IN_TURN
from ...engine.records import Record
from ...engine.step import SLICE_RECORDS
from ...schemas.limits import MIB

MOST_BYTES = 64 * MIB
_MOST_RUNS = 1000
_TIME = attrgetter("at")


class Sorter:
    def __init__(
        self, database: sqlite3.Connection, past: Past, most_bytes: int = MOST_BYTES
    ) -> None:
        self._database = database
        self._past = past
        self._most_bytes = most_bytes
        # Each is in order, so only what is taken has to be merged.
        self._runs: list[list[Record]] = []
        self._bytes = 0
        database.execute("CREATE TABLE inputs (at INTEGER, message BLOB)")
        database.execute("CREATE INDEX inputs_in_order ON inputs (at)")

    def add(self, records: list[Record]) -> None:
        self._runs.append(sorted(records, key=_TIME))
        self._bytes += size_of(records)
        if self._bytes > self._most_bytes or len(self._runs) > _MOST_RUNS:
            self._runs = [whole := sorted(chain.from_iterable(self._runs), key=_TIME)]
            while self._bytes > self._most_bytes * 3 // 4:
                later = whole[len(whole) * 7 // 8 :]
                rows = ((r.at, pack(own)) for r in later for own in self._past.arrivals(r))
                self._database.executemany("INSERT INTO inputs VALUES (?, ?)", rows)
                del whole[-len(later) :]
                self._bytes -= size_of(later)

    def take(self, before_ms: int) -> Iterator[list[Record]]:
        """A slice at a time, in order. Those of one millisecond come together."""
        bound_ms = None
        while bound_ms != before_ms:
            loaded, bound_ms = self._load_some(before_ms)
            ready: list[Record] = []
            for run in self._runs:
                ready += run[: (count := bisect_left(run, bound_ms, key=_TIME))]
                del run[:count]
            self._runs = [run for run in self._runs if run]
            self._bytes -= size_of(ready)
            ready += loaded
            ready.sort(key=_TIME)
            while ready:
                last_ms = ready[min(SLICE_RECORDS, len(ready)) - 1].at
                yield ready[: (count := bisect_right(ready, last_ms, key=_TIME))]
                del ready[:count]

    def _load_some(self, before_ms: int) -> tuple[list[Record], int]:
        """And a time before which none is left on disk."""
        query = "SELECT at, message FROM inputs WHERE at < ? ORDER BY at"
        rows, size = self._database.execute(query, (before_ms,)), 0
        loaded: list[Record] = []
        for at, message in rows:
            if size > self._most_bytes // 32 and at > loaded[-1].at:
                before_ms = at
                break
            loaded.append(Record(IN_TURN, "", 0, at, None, message))
            size += len(message)
        rows.close()
        self._database.execute("DELETE FROM inputs WHERE at < ?", (before_ms,))
        return loaded, before_ms
