"""The rules over SQLite: an input, its changes and its outputs are one transaction, synced to disk."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import accumulate, chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import msgpack

from ...backends.sqlite.database import SqliteStore, open_database, transaction
from ...engine.accumulator.rules import AccumulatorRules
from ...engine.accumulator.stored import MERGES_INDEX, decode_merge
from ...engine.clocked import ClockedRunner
from ...engine.joins.rules import JoinRules
from ...engine.local import LocalRunner
from ...engine.nodes.catalog import Catalog, Write
from ...engine.nodes.changes import define
from ...engine.nodes.keys import take_key_as_decoded
from ...engine.records import BY_PRODUCER, Headers, Output, Record
from ...engine.state import due_at, time_of
from ...engine.step import FULL_STEP_BYTES, SLICE_RECORDS, Step
from ...engine.watermarks import JUMP_MS
from ...schemas.jsontext import Number, dumps
from ...schemas.limits import DAY_MS
from ...schemas.nodes import Node, Position
from ...schemas.topics import Topics
from ..interface import Published

KEEP_PUBLISHED_MS = 7 * DAY_MS
_SWEPT_AT_ONCE = 10_000
_PART_BYTES = 256 * 1024
_WRITE = msgspec.json.Decoder(Write, float_hook=Number)
_HEADERS = msgpack.Decoder(list[tuple[str, bytes | None]])

# An input's key, value and headers.
Given = tuple[bytes | None, bytes | None, Headers]


# Called before the transaction commits: a reply counts only once the method has returned.
OnReply = Callable[[Output], None]


def _ignore(_reply: Output) -> None:
    pass


class Request(NamedTuple):
    """The records that one caller hands in."""

    topic: str
    inputs: Sequence[Given]
    replied: OnReply = _ignore


def _parts(inputs: Iterable[Given]) -> Iterator[list[Given]]:
    """The rules parse all that they are given at once, which may take thirty times its size."""
    part: list[Given] = []
    size = 0
    for given in inputs:
        part.append(given)
        if (size := size + len(given[1] or b"")) >= _PART_BYTES:
            yield part
            part, size = [], 0
    yield part


class Core:
    """Not thread-safe. Its time goes back, even across restarts, only if it is far ahead of the clock."""

    def __init__(
        self,
        topics: Topics,
        folder: Path | None,
        clock: Callable[[], int],
        *,
        reads_topics: bool = False,
    ) -> None:
        self._topics = topics
        # The server reads none of the users' topics, so it has no grace to wait out.
        self._reads_topics = reads_topics
        self._is_clocked = False
        self._clock = clock
        self._database = database = open_database(folder)
        self.joins = SqliteStore(database, "join")
        self.accumulator = SqliteStore(database, "accumulator")
        self.catalog = Catalog(topics)
        for (write,) in database.execute("SELECT write FROM node_writes ORDER BY id"):
            self.catalog.apply(_WRITE.decode(write))
        self._at, self._inputs = database.execute("SELECT at, inputs FROM clock").fetchone()
        self.on_step: Callable[[Step], None] = lambda _: None

    def close(self) -> None:
        self._database.close()

    def save_to(self, folder: Path) -> None:
        """Replaces the store in that folder with a copy of this one."""
        with closing(open_database(folder)) as copy:
            self._database.backup(copy)

    def now_ms(self) -> int:
        at, clock = int(self._at), self._clock()
        return at if clock < at <= clock + JUMP_MS else clock

    def define(
        self, nodes: Sequence[Node], *, apply_to_pending: bool, allow_quorum: bool = False
    ) -> None:
        self.write_nodes(
            define(
                self.catalog,
                nodes,
                self.now_ms(),
                apply_to_pending=apply_to_pending,
                allow_quorum=allow_quorum,
            )
        )

    def write_nodes(self, write: Write) -> None:
        catalog = self.catalog.after(write)
        with self._transaction() as now_ms:
            self._publish(self._joins().advance(now_ms - 1))
            self._database.execute("INSERT INTO node_writes (write) VALUES (?)", (dumps(write),))
            runner = LocalRunner(JoinRules(catalog), self.joins, now_ms)
            made = {(m.entries, m.version) for m in JoinRules(self.catalog).migrations()}
            for migration in runner.rules.migrations():
                if (migration.entries, migration.version) in made:
                    continue
                after = None
                while page := self.joins.page(migration.entries, after, SLICE_RECORDS):
                    self._publish(runner.migrate(migration, [key for _, key in page], now_ms))
                    after = page[-1]
        self.catalog = catalog
        timings = (t for own in catalog.subscriptions().all() for t in own.timings)
        self._is_clocked |= self._reads_topics and any(t.grace_ms or t.path for t in timings)

    def positions(self) -> dict[str, Position]:
        rows = self._database.execute("SELECT node, x, y FROM canvas")
        return {node_id: Position(x, y) for node_id, x, y in rows}

    def set_position(self, node_id: str, position: Position) -> None:
        with transaction(self._database):
            row = node_id, position.x, position.y
            self._database.execute("INSERT OR REPLACE INTO canvas VALUES (?, ?, ?)", row)

    def take(
        self,
        topic: str,
        inputs: Iterable[Given],
        replied: OnReply = _ignore,
        timestamp_ms: int | None = None,
    ) -> None:
        """Records for the events topic, the commands topic or a user's, which may have a timestamp."""
        with self._transaction():
            self._is_clocked |= timestamp_ms is not None
            self._take(topic, inputs, replied, timestamp_ms)

    def take_all(self, requests: list[Request]) -> list[int]:
        """In one transaction. Returns the offset of each request's first record."""
        offsets: list[int] = []
        with self._transaction():
            # Those that are alike take one run of the rules.
            for (topic, replied), group in groupby(requests, attrgetter("topic", "replied")):
                alike = [request.inputs for request in group]
                offsets += accumulate(map(len, alike[:-1]), initial=self._inputs)
                self._take(topic, chain.from_iterable(alike), replied)
        return offsets

    def has_taken(self, offset: int) -> bool:
        return bool(offset < self._inputs)

    def _take(
        self, topic: str, inputs: Iterable[Given], replied: OnReply, timestamp_ms: int | None = None
    ) -> None:
        runner = self._merges() if topic == self._topics.commands else self._joins()
        for part in _parts(inputs):
            records = [
                Record(topic, f"{topic}:0", offset, self._at, *given)
                for offset, given in enumerate(part, self._inputs)
            ]
            if timestamp_ms is not None:
                records = [record.timed(timestamp_ms, BY_PRODUCER) for record in records]
            if topic not in (self._topics.events, self._topics.commands):
                for record in records:
                    take_key_as_decoded(record)
            self._inputs += len(records)
            self._publish(runner.take(records), replied)

    def next_due_ms(self) -> int:
        return time_of(min(self.joins.next_due(), self.accumulator.next_due()))

    def advance(self, *, including_now: bool = False) -> None:
        """Handle what has fallen due. As a rule, an input may still come in this millisecond."""
        with self._transaction() as now_ms:
            until_ms = now_ms if including_now else now_ms - 1
            self._publish(self._joins().advance(until_ms))
            self._publish(self._merges().advance(until_ms))

    def stop_all_merges(self, replied: OnReply) -> None:
        """In the order in which they started."""
        with self._transaction() as now_ms:
            started = []
            for _, key in self.accumulator.page(MERGES_INDEX, None, -1):
                merge = decode_merge(self.accumulator.load([key])[key] or b"")
                started.append((merge.started_at, merge.offset, key))
            due = [(due_at(now_ms), key) for *_, key in sorted(started)]
            self._publish(self._merges().fire(due), replied)

    def sweep(self) -> bool:
        """Delete some of what need not be kept. True if there may be more."""
        with self._transaction() as now_ms:
            expired = self._database.execute(
                "DELETE FROM state WHERE rowid IN (SELECT rowid FROM state WHERE forget < ? LIMIT ?)",
                (min(now_ms, self.next_due_ms()), _SWEPT_AT_ONCE),
            ).rowcount
            old = self._database.execute(
                "DELETE FROM published WHERE at < ? AND id < (SELECT min(id) FROM published) + ?",
                (now_ms - KEEP_PUBLISHED_MS, _SWEPT_AT_ONCE),
            ).rowcount
        return _SWEPT_AT_ONCE in (expired, old)

    def last_published(self) -> int:
        query = "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = 'published'"
        return int(self._database.execute(query).fetchone()[0])

    def published_at(self, row_id: int) -> int:
        """When the last row up to this one was published, or -1 if there is none."""
        query = "SELECT at FROM published WHERE id <= ? ORDER BY id DESC LIMIT 1"
        return next((at for (at,) in self._database.execute(query, (row_id,))), -1)

    def published(
        self,
        topics: Collection[str],
        *,
        after: int = 0,
        before: int | None = None,
        execution: bytes | None = None,
        limit: int = 1000,
        room: int = FULL_STEP_BYTES,
    ) -> list[Published]:
        """Oldest first; or with `before`, newest first. It stops once it has `room` bytes."""
        # Only a short list of topics is worth its index; "+" makes SQLite go by id instead.
        topic = "topic" if len(topics) == 1 and execution is None else "+topic"
        query = f"""SELECT topic, key, value, headers, at, id FROM published
            WHERE {topic} IN (SELECT value FROM json_each(:topics)) AND id > :after AND id < :before
            {"" if execution is None else "AND execution = :execution"}
            ORDER BY id {"" if before is None else "DESC"} LIMIT :limit"""
        given = {"after": after, "before": 2**62 if before is None else before, "limit": limit}
        rows = self._database.execute(
            query, given | {"topics": dumps(list(topics)).decode(), "execution": execution}
        )
        found, size = [], 0
        for name, key, value, headers, at, row_id in rows:
            place = str(row_id)
            found.append(Published(name, key, value, _HEADERS.decode(headers), at, place, place))
            if (size := size + len(value or b"")) > room:
                break
        rows.close()
        return found

    def _joins(self) -> LocalRunner | ClockedRunner:
        if self._is_clocked:
            return ClockedRunner(
                self.catalog, self.joins, self._at, self._database.total_changes << 32
            )
        return LocalRunner(JoinRules(self.catalog), self.joins, self._at)

    def _merges(self) -> LocalRunner:
        return LocalRunner(AccumulatorRules(self._topics), self.accumulator)

    @contextmanager
    def _transaction(self) -> Iterator[int]:
        if (now_ms := self.now_ms()) < self._at:
            self._set_back(now_ms)
        self._at, changes = now_ms, self._database.total_changes
        with transaction(self._database):
            yield self._at
            if self._database.total_changes > changes:
                self._database.execute(
                    "UPDATE clock SET at = ?, inputs = ?", (self._at, self._inputs)
                )

    def _set_back(self, now_ms: int) -> None:
        with transaction(self._database):
            self._database.execute("UPDATE clock SET at = ?", (now_ms,))
            # The sweep goes from the oldest row, and would wait at one that is dated in the future.
            self._database.execute("UPDATE published SET at = :at WHERE at > :at", {"at": now_ms})

    def _publish(self, steps: Iterable[Step], replied: OnReply = _ignore) -> None:
        topics = self._topics
        rejections = topics.discarded, topics.dead_letters
        for step in steps:
            self.on_step(step)
            for output in step.outputs:
                if output.topic == topics.replies:
                    replied(output)
            self._database.executemany(
                "INSERT INTO published VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                [
                    (
                        self._at,
                        o.topic,
                        o.partition_by if o.topic in rejections else o.key,
                        o.key,
                        o.value,
                        msgpack.encode(o.headers),
                    )
                    for o in step.outputs
                    if o.topic not in (topics.replies, topics.values, topics.commands)
                ],
            )
            fed = [(o.key, o.value, o.headers) for o in step.outputs if o.topic == topics.commands]
            if fed:
                self._take(topics.commands, fed, replied)
