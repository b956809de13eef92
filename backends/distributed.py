"""The backend on Kafka and Redis. It holds no state of its own, so any number can run."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from functools import partial
from typing import Annotated, Self

from msgspec import Meta, Struct

from ..engine.nodes.catalog import Catalog, Write
from ..engine.nodes.plan import Plan
from ..engine.records import Headers, Output, Record, header, home
from ..schemas.commands import REPLY, Command, Reply
from ..schemas.errors import Invalid
from ..schemas.events import Event
from ..schemas.jsontext import dumps
from ..schemas.status import ShardStatus
from ..schemas.topics import WorkerKind
from .base import MOST_REJECTIONS, LocalBackend
from .checkpoint import CHECKPOINT_KEY, decode_checkpoint
from .cursors import read_cursor, write_cursor
from .interface import Published, Stream
from .kafka.broker import KafkaBroker
from .kafka.cluster import Denied
from .kafka.replies import Replies
from .kafka.searching import between, newest
from .kafka.sending import Sender
from .node_log import Deployment, NodeLog, open_deployment
from .ports import Partition
from .redis.server import RedisServer
from .redis.shards import RedisView
from .settings import Settings

FOLLOW_POLL_S = 1.0
# A result's record is stamped when its transaction is written, a little after its marker was made.
PUBLISH_LAG_MS = 15_000
# How far back the two partitions that hold an execution's rejections are searched.
REJECTIONS_SEARCHED = 20_000
_RESULT_START = b'{"mergeNodeId":'

_Natural = Annotated[int, Meta(ge=0, lt=2**62)]


class _Place(Struct, array_like=True):
    """The next offset in each partition. One that is not listed is read from `since_ms`."""

    since_ms: _Natural
    offsets: dict[str, list[_Natural]]


class DistributedBackend(LocalBackend):
    def __init__(
        self, settings: Settings, broker: KafkaBroker, nodes: NodeLog, deployment: Deployment
    ) -> None:
        super().__init__(settings)
        self.shards = deployment.shards
        self.broker = broker
        self._nodes = nodes
        self._deployment = deployment.id
        self._sender = Sender(broker.cluster, self.shards)
        self._replies = Replies(broker)
        self._prepared: set[WorkerKind] = set()
        self._redis: RedisServer | None = None
        self._connecting = asyncio.Lock()

    @classmethod
    async def open(cls, settings: Settings) -> Self:
        broker = KafkaBroker(settings)
        try:
            return cls(settings, broker, *await open_deployment(broker, settings))
        except BaseException:
            broker.close()
            raise

    async def close(self) -> None:
        self._replies.close()
        await self._sender.close()
        self.broker.close()
        if self._redis:
            await self._redis.close()

    def now_ms(self) -> int:
        return self.broker.now_ms()

    async def catalog(self) -> Catalog:
        return await self._nodes.catch_up()

    async def redis(self) -> RedisServer:
        """Connected on first use: sending and following need Kafka alone."""
        async with self._connecting:
            if self._redis is None:
                server = RedisServer(self.settings.redis)
                try:
                    await server.connect()
                except BaseException:
                    await server.close()
                    raise
                self._redis = server
        return self._redis

    async def _prepare(self, kind: WorkerKind) -> None:
        if kind not in self._prepared:
            await self.broker.prepare(kind)
            self._prepared.add(kind)

    async def _view(self, kind: WorkerKind, shard: int) -> RedisView:
        return RedisView(await self.redis(), self.settings.prefix, kind, shard, self._deployment)

    async def _append(self, write: Write) -> bool:
        await self._prepare("join")
        plans = [Plan(edit.node, self.topics) for edit in write.edits if edit.node]
        named = {t: field for plan in plans for field, t in plan.named_topics.items()}
        for topic, field in named.items():
            try:
                await self.broker.create_output(topic)
            except Denied as denial:
                raise Invalid(str(denial), field) from None
        if read := {binding.feed.topic or "" for plan in plans for binding in plan.bindings}:
            partitions = await self.broker.all_partitions(read)
            write.earliest = _by_topic(await self.broker.first_offsets(partitions))
            write.now = _by_topic(await self.broker.stable_offsets(partitions))
        await self.broker.append(self._nodes.partition, dumps(write))
        await self._nodes.catch_up()
        return write.id in self._nodes.accepted

    async def _send(self, events: Sequence[tuple[Event, bytes]], headers: Headers) -> None:
        await self._prepare("join")
        topic = self.topics.events
        await self._sender.send(
            [Output(topic, str(e.execution_id).encode(), text, headers) for e, text in events]
        )

    async def _find_result(
        self, topic: str, key: bytes, start: bytes, published_s: int
    ) -> bytes | None:
        count = (await self.broker.partitions([topic])).get(topic, 0)
        # Its home first; then where that was, in case the topic has had partitions added since.
        for number in dict.fromkeys(home(key, earlier) for earlier in range(count, 0, -1)):
            if found := await self._search(
                Partition(topic, number), key, start, published_s * 1000
            ):
                return found
        return None

    async def _search(
        self, partition: Partition, key: bytes, start: bytes, since_ms: int
    ) -> bytes | None:
        # A second earlier, for a topic that keeps the broker's time and not the worker's.
        position = (await self.broker.offsets_at([partition], since_ms - 1000))[partition]
        last_ms = since_ms + PUBLISH_LAG_MS
        end = (await self.broker.offsets_at([partition], last_ms, or_else_stable=False))[partition]
        stable = (await self.broker.stable_offsets([partition]))[partition]
        found = None
        # What lies behind an open transaction is waited for only if nothing was found before it.
        for first, last in ((position, min(end, stable)), (max(position, stable), end)):
            async for record in between(self.broker, partition, first, last):
                if record.key == key and (record.value or b"").startswith(start):
                    found = record.value
            if found:
                break
        return found

    async def _submit(
        self, commands: Sequence[tuple[Command, bytes]], headers: Headers = ()
    ) -> None:
        await self._prepare("accumulator")
        topic = self.topics.commands
        await self._sender.send([Output(topic, c.home_key, text, headers) for c, text in commands])

    async def _ask(self, command: Command, text: bytes) -> Reply:
        # Before the replies are followed, as their topic may not exist yet.
        await self._prepare("accumulator")
        return REPLY.decode(await self._replies.ask(partial(self._submit, [(command, text)])))

    async def check(self) -> None:
        await self.catalog()
        await (await self.redis()).connect()

    async def shard_of(self, execution_id: str) -> ShardStatus:
        return await self.shard_status("join", home(execution_id.encode(), self.shards))

    async def shard_status(self, kind: WorkerKind, shard: int) -> ShardStatus:
        view = await self._view(kind, shard)
        positions = decode_checkpoint((await view.load([CHECKPOINT_KEY]))[CHECKPOINT_KEY]).positions
        users = (await self.catalog()).subscriptions if kind == "join" else ()
        topics = [self.topics.source(kind), self.topics.inbox(kind), *users]
        own = [
            p for p in await self.broker.all_partitions(topics) if p.number % self.shards == shard
        ]
        lag = 0
        for partition, end in (await self.broker.high_watermarks(own)).items():
            position = positions.get(partition, 0)
            # The checkpoint does not move for the markers at the end of an inbox.
            if 0 < end - position <= 4 * self.shards:
                lag += len((await self.broker.read(partition, position)).records)
            else:
                lag += max(end - position, 0)
        return ShardStatus(shard, lag)

    async def _passed_on(self, execution: bytes) -> list[Published]:
        counts = await self.broker.partitions([self.topics.discarded, self.topics.dead_letters])
        own = [Partition(topic, home(execution, count)) for topic, count in counts.items() if count]
        firsts, ends = await self.broker.first_offsets(own), await self.broker.stable_offsets(own)
        found: list[Published] = []
        for p in own:
            latest: deque[Record] = deque(maxlen=MOST_REJECTIONS)
            async for r in between(
                self.broker, p, max(firsts[p], ends[p] - REJECTIONS_SEARCHED), ends[p]
            ):
                if header(r.headers, "fanin.executionId") == execution:
                    latest.appendleft(r)
            found += (Published(r.topic, r.key, r.value, r.headers, r.at, "") for r in latest)
        return found

    async def _dead_letters(self, before: str | None, limit: int) -> list[Published]:
        partitions = await self.broker.all_partitions([self.topics.dead_letters])
        firsts = await self.broker.first_offsets(partitions)
        stable = await self.broker.stable_offsets(partitions)
        ends = [stable[partition] for partition in partitions]
        if before is not None:
            given = read_cursor(before, _Place).offsets.get(self.topics.dead_letters, [])
            ends = [*map(min, given, ends), *[0] * (len(ends) - len(given))]
        found = []
        spans = {p: range(firsts[p], ends[p.number]) for p in partitions}
        for partition, r in await newest(self.broker, spans, limit):
            ends[partition.number] = r.offset
            cursor = write_cursor(_Place(0, {r.topic: ends}))
            found.append(Published(r.topic, r.key, r.value, r.headers, r.at, cursor))
        return found

    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str:
        await self._prepare("join")
        if from_start:
            return write_cursor(_Place(0, {}))
        partitions = await self.broker.all_partitions(
            self._stream_topics(stream, await self.catalog())
        )
        offsets = _by_topic(await self.broker.stable_offsets(partitions))
        return write_cursor(_Place(self.now_ms() - 1000, offsets))

    async def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]:
        place, loop = read_cursor(cursor, _Place), asyncio.get_running_loop()
        partitions: list[Partition] = []
        look_again_at = 0.0
        with closing(self.broker.reader()) as reader:
            while True:
                if loop.time() >= look_again_at:
                    partitions = await self._widen(stream, place)
                    look_again_at = loop.time() + FOLLOW_POLL_S
                    yield []
                positions = {p: place.offsets[p.topic][p.number] for p in partitions}
                for fetched in await reader.fetch(positions, FOLLOW_POLL_S, None):
                    topic, number = fetched.partition
                    batch = []
                    for r in filter(self._is_ours, fetched.records):
                        place.offsets[topic][number] = r.offset + 1
                        batch.append(
                            Published(topic, r.key, r.value, r.headers, r.at, write_cursor(place))
                        )
                    place.offsets[topic][number] = fetched.end
                    if batch:
                        yield batch

    async def _widen(self, stream: Stream, place: _Place) -> list[Partition]:
        """Add the topics and partitions that are new to a stream, and return all of them."""
        partitions = await self.broker.all_partitions(
            self._stream_topics(stream, await self.catalog())
        )
        fresh = [p for p in partitions if p.number >= len(place.offsets.get(p.topic, ()))]
        if fresh:
            for partition, offset in sorted(
                (await self.broker.offsets_at(fresh, place.since_ms)).items()
            ):
                place.offsets.setdefault(partition.topic, []).append(offset)
        return partitions

    def _is_ours(self, record: Record) -> bool:
        """A node's result topic may hold other services' records too."""
        passed_on = record.topic in (self.topics.discarded, self.topics.dead_letters)
        return passed_on or (record.value or b"").startswith(_RESULT_START)


def _by_topic(offsets: dict[Partition, int]) -> dict[str, list[int]]:
    topics: dict[str, list[int]] = {}
    for partition, offset in sorted(offsets.items()):
        topics.setdefault(partition.topic, []).append(offset)
    return topics
