"""The backend on Kafka and Redis. It holds no state of its own, so any number can run."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import closing
from typing import Annotated, Self

from msgspec import Meta, Struct

from ..engine.nodes.catalog import Catalog, Write
from ..engine.nodes.plan import Plan
from ..engine.records import Output, Record, home
from ..schemas.errors import Unavailable
from ..schemas.events import Event
from ..schemas.jsontext import dumps
from ..schemas.topics import WorkerKind
from .base import LocalBackend
from .cursors import read_cursor, write_cursor
from .interface import Published, Stream
from .kafka.broker import KafkaBroker
from .kafka.sending import Sender
from .node_log import Deployment, NodeLog, open_deployment
from .ports import Partition
from .redis.server import RedisServer
from .redis.shards import RedisView
from .settings import Settings

FOLLOW_POLL_S = 1.0
# A result's record is stamped when its transaction is written, a little after its marker was made.
PUBLISH_LAG_MS = 15_000
FIND_TIMEOUT_S = 15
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

    async def _view(self, shard: int, kind: WorkerKind = "join") -> RedisView:
        return RedisView(await self.redis(), self.settings.prefix, kind, shard, self._deployment)

    async def _append(self, write: Write) -> bool:
        await self._prepare("join")
        plans = [Plan(edit.node, self.topics) for edit in write.edits if edit.node]
        for topic in {topic for plan in plans for topic in plan.result_topics.values()}:
            await self.broker.create_output(topic)
        if read := {binding.feed.topic or "" for plan in plans for binding in plan.bindings}:
            partitions = await self.broker.all_partitions(read)
            write.earliest = _by_topic(await self.broker.first_offsets(partitions))
            write.now = _by_topic(await self.broker.stable_offsets(partitions))
        await self.broker.append(self._nodes.partition, dumps(write))
        await self._nodes.catch_up()
        return write.id in self._nodes.accepted

    async def _send(self, events: Sequence[tuple[Event, bytes]]) -> None:
        await self._prepare("join")
        topic = self.topics.events
        await self._sender.send(
            [Output(topic, str(e.execution_id).encode(), text) for e, text in events]
        )

    async def _find_result(
        self, topic: str, key: bytes, start: bytes, published_s: int
    ) -> bytes | None:
        count = (await self.broker.partitions([topic])).get(topic)
        if not count:
            return None
        partition, since_ms = Partition(topic, home(key, count)), published_s * 1000
        # A second earlier, for a topic that keeps the broker's time and not the worker's.
        position = (await self.broker.offsets_at([partition], since_ms - 1000))[partition]
        last_ms = since_ms + PUBLISH_LAG_MS
        end = (await self.broker.offsets_at([partition], last_ms, or_else_stable=False))[partition]
        found, loop = None, asyncio.get_running_loop()
        give_up_at = loop.time() + FIND_TIMEOUT_S
        while position < end:
            fetched = await self.broker.read(partition, position)
            for record in fetched.records:
                if record.key == key and (record.value or b"").startswith(start):
                    found = record.value
            if fetched.end == position:
                # Behind an open transaction, which is most likely a later one.
                if found:
                    break
                if loop.time() > give_up_at:
                    raise Unavailable(f"an open transaction keeps {partition} from being read")
                await asyncio.sleep(0.02)
            position = fetched.end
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
                            Published(topic, r.key, r.value, r.headers, write_cursor(place))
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
