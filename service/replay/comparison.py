"""Holding a replay's results against those that were published."""

import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import NamedTuple

from ...backends.kafka.broker import KafkaBroker
from ...backends.kafka.cluster import Denied
from ...backends.node_log import NodeLog
from ...engine.nodes.catalog import Catalog
from ...engine.nodes.plan import Plan
from ...engine.records import Output, Record
from ...schemas.jsontext import dumps
from ...schemas.results import RESULT, Result, head_of
from ...schemas.times import format_time
from ..kafka.searching import read_some, refuse_hidden
from .doubts import EARLIER, NEAR_START, Doubts, are_alike
from .extents import Note, count_offsets, extents_since, find_cuts, present
from .published import Entry, PublishedIndex
from .replay import Progress

# A node's id and an execution's, as they stand in a result's JSON.
_Join = tuple[bytes, bytes]


class Difference(NamedTuple):
    published: Result | None
    replayed: Result | None


class _Excuses:
    """Why joins are left out. That goes for their ids' later joins too, and for those down their chains."""

    def __init__(self, database: sqlite3.Connection, catalog: Catalog) -> None:
        self._database = database
        self._reached = {
            name.encode(): [
                name.encode(),
                *(p.id.encode() for p in catalog.below_at(name, catalog.revision)),
            ]
            for name in catalog.current
        }
        self._loaded: dict[int, str] = {}
        database.execute("CREATE TABLE excuses (id INTEGER PRIMARY KEY, why)")

    def add(self, joins: list[_Join], why: str) -> None:
        rows = {hash((below, own)): why for node, own in joins for below in self._reached[node]}
        self._database.executemany("INSERT OR IGNORE INTO excuses VALUES (?, ?)", rows.items())
        if why != EARLIER:  # Those come before any is loaded, and are many.
            self._loaded |= rows

    def load(self, joins: list[_Join]) -> None:
        query = "SELECT excuses.id, why FROM json_each(?) JOIN excuses ON excuses.id = value"
        self._loaded = dict(self._database.execute(query, (dumps([*map(hash, joins)]).decode(),)))

    def of(self, join: _Join) -> str | None:
        """For one of those that were last loaded."""
        return self._loaded.get(hash(join))


class Comparison:
    def __init__(self, index: PublishedIndex, excuses: _Excuses, doubts: Doubts) -> None:
        self._index = index
        self._excuses = excuses
        self._doubts = doubts
        # By node, and by node and reason.
        self.compared: Counter[bytes] = Counter()
        self.left_out: Counter[tuple[bytes, str]] = Counter()

    async def differences(self, outputs: list[Output]) -> AsyncIterator[Difference]:
        """Among these results of the replay, which follow those that it has been given before."""
        texts = [output.value or b"" for output in outputs]
        self._excuses.load(joins := list(map(_join_of, texts)))
        for join, output, is_equal in zip(
            joins, outputs, self._index.take_equal(texts), strict=True
        ):
            assert output.opened_ms is not None, "only results are compared"
            pair = None
            if not is_equal:
                replayed = RESULT.decode(output.value or b"")
                published = await self._index.take_counterpart(
                    hash(join), replayed, output.opened_ms
                )
                pair = Difference(published, replayed)
            if difference := self._count(join, output.opened_ms, pair):
                yield difference

    async def unmatched(
        self, until_ms: int, waiting: Mapping[tuple[str, str], int]
    ) -> AsyncIterator[Difference]:
        """What was published within the span, and not replayed. `waiting` says when joins opened."""
        async for published, opened_ms in self._index.untaken(until_ms):
            node_id, execution = published.merge_node_id, published.execution_id
            self._excuses.load([join := (node_id.encode(), dumps(execution))])
            opened_ms = waiting.get((node_id, execution)) or opened_ms
            if difference := self._count(join, opened_ms, Difference(published, None)):
                yield difference

    def _count(self, join: _Join, opened_ms: int, pair: Difference | None) -> Difference | None:
        """As compared or as left out. Returns the pair if it is to be reported."""
        node = join[0]
        if pair and are_alike(*pair):
            pair = None
        if (why := self._excuses.of(join)) is None:
            is_near = self._doubts.is_near_start(node.decode(), opened_ms)
            if why := NEAR_START if is_near else pair and self._doubts.about(*pair):
                self._excuses.add([join], why)
        if why:
            self.left_out[node, why] += 1
            return None
        self.compared[node] += 1
        return pair


async def read_published(
    broker: KafkaBroker,
    database: sqlite3.Connection,
    catalog: Catalog,
    since_ms: int,
    source_cuts: Mapping[str, int],
    note: Note,
    progress: Progress,
) -> Comparison:
    plans = await _deployed(broker, catalog, note)
    partitions, hidden = await present(
        broker, {t for plan in plans for t in plan.result_topics.values()}
    )
    refuse_hidden(hidden)
    # A result from before the span still turned events away during it.
    remember_ms = max(plan.remember_ms for plan in (*plans, *catalog.current.values()))
    now_ms = broker.now_ms()
    extents = await extents_since(broker, partitions, since_ms - remember_ms, note)
    cuts = {**source_cuts, **await find_cuts(broker, extents, since_ms, note)}
    index, excuses = PublishedIndex(broker, database, partitions), _Excuses(database, catalog)
    nodes, since = {name.encode() for name in catalog.current}, format_time(since_ms).encode()

    def add(partition: int, records: list[Record]) -> None:
        entries, earlier = [], []
        for record in records:
            node, execution, _, completed_at = head_of(record.value) or (b"",) * 4
            if node in nodes and completed_at < since:
                earlier.append((node, execution))
            elif node in nodes:
                hashes = hash((node, execution)), hash(record.value)
                entries.append(Entry(*hashes, completed_at, partition, record.offset))
        index.add(entries)
        excuses.add(earlier, EARLIER)

    with progress("reading results", count_offsets(extents)) as passed:
        for number, (partition, start, end) in enumerate(extents):
            while start < end:
                fetched = await read_some(broker, partition, start, end)
                add(number, fetched.records)
                passed(fetched.end - start)
                start = fetched.end
    doubts = Doubts(catalog, {plan.id: plan for plan in plans}, since_ms, cuts, now_ms)
    return Comparison(index, excuses, doubts)


async def _deployed(broker: KafkaBroker, catalog: Catalog, note: Note) -> list[Plan]:
    """The nodes' versions. They know where results went, though the files may name other topics by now."""
    topics, nodes = catalog.topics, catalog.current
    try:
        partitions, hidden = await present(broker, [topics.nodes])
        refuse_hidden(hidden)
        known = await NodeLog(broker, topics).latest_catalog() if partitions else None
    except Denied:
        note(
            f"this Kafka user may not read {topics.nodes}, so results are looked for only in the "
            "topics that these files name"
        )
        return list(nodes.values())
    if known is None:
        note(f"there is no deployment with the prefix {topics.prefix}")
        return list(nodes.values())
    for node_id in nodes:
        if not known.has_known(node_id):
            note(f"node {node_id} has not been applied, so it has published nothing")
    return [plan for plan in known.versions() if plan.id in nodes]


def _join_of(text: bytes) -> _Join:
    head = head_of(text)
    assert head is not None, "the rules have written a result that does not start as one"
    return head[0], head[1]
