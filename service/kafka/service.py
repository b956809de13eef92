"""The service on Kafka and Redis. It holds no state of its own, so any number can run."""

import asyncio
import logging
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Self, get_args

from ...backends.kafka.broker import KafkaBroker
from ...backends.kafka.cluster import Denied
from ...backends.kafka.deployment import open_deployment
from ...backends.kafka.sending import Sender
from ...backends.node_log import Deployment, NodeLog
from ...backends.ports import Partition
from ...backends.redis.server import RedisServer
from ...backends.redis.shards import RedisView
from ...backends.settings import Settings
from ...backends.views import load_checkpoint
from ...engine.nodes.catalog import Catalog, Write
from ...engine.records import Headers, Output, home
from ...engine.sources import Answer
from ...schemas.commands import CORRELATION_HEADER, REPLY, Reply
from ...schemas.errors import Invalid, Unavailable
from ...schemas.nodes import Node, NodeChange, Position
from ...schemas.previews import Unread
from ...schemas.queues import SEARCH_BYTES, ExecutionQueue, Queue, QueueCount
from ...schemas.status import ShardStatus
from ...schemas.times import format_time
from ...schemas.topics import WorkerKind
from .. import history
from ..base import MOST_REJECTIONS, BaseService, Keyed, keyed_commands
from ..cursors import read_cursor, write_cursor
from ..fates import EventReceipt, Progress
from ..interface import Published, Search, Stream
from . import backwards, fates, queues, receipts, searching, streams
from .canvas import Canvas
from .causes import Causes
from .compaction import find_compacted
from .own_round import load_checkpoints
from .replies import Replies
from .shared_reader import SharedReader

log = logging.getLogger(__name__)


class KafkaService(BaseService):
    reads_topics = True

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
        self._receipts = SharedReader(broker, self._reply_topics)
        self._streams = {
            stream: SharedReader(broker, partial(self._stream_topics, stream))
            for stream in get_args(Stream)
        }
        self._canvas = Canvas(broker)
        self._causes = Causes(broker, f"{settings.prefix}.join.owners")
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
        await super().close()
        self._replies.close()
        for reader in (self._receipts, *self._streams.values()):
            reader.close()
        await self._sender.close()
        self.broker.close()
        if self._redis:
            await self._redis.close()

    def now_ms(self) -> int:
        return self.broker.now_ms()

    async def catalog(self) -> Catalog:
        return await self._nodes.latest_catalog()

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

    async def view(self, kind: WorkerKind, shard: int) -> RedisView:
        return RedisView(await self.redis(), self.settings.prefix, kind, shard, self._deployment)

    async def apply(
        self,
        nodes: Sequence[Node],
        *,
        apply_to_pending: bool = False,
        dry_run: bool = False,
        prune: bool = False,
        allow_quorum: bool = False,
    ) -> list[NodeChange]:
        changes = await super().apply(
            nodes,
            apply_to_pending=apply_to_pending,
            dry_run=dry_run,
            prune=prune,
            allow_quorum=allow_quorum,
        )
        read = [[] if c.action == "delete" else sorted(_topics_read(c.node)) for c in changes]
        risks = await find_compacted(self.broker, {topic for own in read for topic in own})
        for change, own in zip(changes, read, strict=True):
            if notes := [f"{t} {risks[t].words}: {risks[t].fix}" for t in own if t in risks]:
                change.notes = [*(change.notes or ()), *notes]
        return changes

    async def _append(self, write: Write) -> bool:
        await self._prepare("join")
        plans = [self._nodes.catalog.compile(edit.node) for edit in write.edits if edit.node]
        if any(plan.feeds_accumulator for plan in plans):
            await self._prepare("accumulator")
        named = {t: field for plan in plans for field, t in plan.named_topics.items()}
        for topic, field in named.items():
            try:
                await self.broker.create_output(topic)
            except Denied as denial:
                raise Invalid(str(denial), field) from None
        if read := {binding.input.topic or "" for plan in plans for binding in plan.bindings}:
            write.at_ms = await self.broker.tick()
            await self._note_starts(write, sorted(read))
        return await self._nodes.append(write)

    async def _note_starts(self, write: Write, topics: list[str]) -> None:
        partitions = []
        for topic, seen in (await self.broker.survey(topics)).items():
            if seen.partitions:
                write.topic_ids[topic] = seen.topic_id
                partitions += [Partition(topic, number) for number in range(seen.partitions)]
            elif seen.answer is Answer.DENIED:
                write.hidden_at_ms[topic] = write.at_ms
                log.warning(
                    "this Kafka user may not describe %s, so a new input there will start by the "
                    "records' timestamps, and pass over any that are stamped earlier than now",
                    topic,
                )
            elif seen.answer is Answer.UNSURE:
                raise Unavailable(f"Kafka's brokers do not agree on {topic}")
        write.earliest = streams.offsets_by_topic(await self.broker.first_offsets(partitions))
        write.now = streams.offsets_by_topic(await self.broker.stable_offsets(partitions))

    async def _positions(self) -> dict[str, Position]:
        return await self._canvas.positions()

    async def _set_position(self, node_id: str, position: Position) -> None:
        await self._canvas.set(node_id, position)

    async def _send(self, events: Sequence[Keyed], headers: Headers) -> None:
        await self._prepare("join")
        topic = self.topics.events
        await self._sender.send([Output(topic, key, text, headers) for key, text in events])

    async def _send_one(self, event: Keyed, headers: Headers) -> tuple[int, int]:
        await self._prepare("join")
        return await self._sender.send_one(Output(self.topics.events, *event, headers))

    async def _progress_of(self, receipt: EventReceipt) -> Progress:
        return await fates.progress_of(self.broker, await self._views("join"), receipt)

    async def _find_rejection(self, receipt: EventReceipt) -> Published | None:
        return await fates.find_rejection(self.broker, receipt)

    async def _find_result(
        self, topic: str, key: bytes, is_wanted: Callable[[bytes], bool], published_ms: int
    ) -> Published | None:
        return await searching.find_result(self.broker, topic, key, is_wanted, published_ms)

    async def _submit(self, commands: Sequence[Keyed], headers: Headers = ()) -> None:
        await self._append_commands(commands, headers)

    async def _append_commands(self, commands: Sequence[Keyed], headers: Headers) -> int:
        """Returns the broker's time for the first."""
        await self._prepare("accumulator")
        topic = self.topics.commands
        return await self._sender.send(
            [Output(topic, key, text, headers) for key, text in commands]
        )

    async def submit_for_receipt(self, commands: Sequence[bytes]) -> str:
        name = secrets.token_hex(8).encode()
        parsed = keyed_commands(commands)
        appended_ms = await self._append_commands(parsed, [(CORRELATION_HEADER, name)])
        return write_cursor(receipts.Receipt(name, len(parsed), appended_ms))

    async def replied(self, receipt: str, wait_s: float) -> bool:
        given = read_cursor(receipt, receipts.Receipt, "receipt")
        return await receipts.replied(self.broker, self._receipts, given, wait_s)

    async def _reply_topics(self) -> list[str]:
        return [self.topics.replies]

    async def _ask(self, key: bytes, text: bytes) -> Reply:
        # Before the replies are followed, as their topic may not exist yet.
        await self._prepare("accumulator")
        return REPLY.decode(await self._replies.ask(partial(self._submit, [(key, text)])))

    async def check(self, within_s: float | None = None) -> Catalog:
        troubles = await asyncio.gather(
            _trouble_with("Kafka", self.catalog(), within_s),
            _trouble_with("Redis", self._ping_redis(), within_s),
        )
        if any(troubles):
            raise Unavailable("; ".join(filter(None, troubles)))
        return self._nodes.catalog

    async def _ping_redis(self) -> None:
        await (await self.redis()).connect()

    async def shard_of(self, execution_id: str) -> ShardStatus:
        return await self.shard_status("join", home(execution_id.encode(), self.shards))

    async def shard_status(self, kind: WorkerKind, shard: int) -> ShardStatus:
        view = await self.view(kind, shard)
        checkpoint = await load_checkpoint(view)
        positions = checkpoint.progress()
        topics = [self.topics.source(kind), self.topics.inbox(kind)]
        if kind == "join":
            users = (await self.catalog()).subscriptions(checkpoint.usage).by_topic
            seen = await self.broker.survey(users)
            topics += [topic for topic in users if seen[topic].answer is Answer.PRESENT]
        own = [
            p for p in await self.broker.all_partitions(topics) if p.number % self.shards == shard
        ]
        lag = 0
        for partition, end in (await self.broker.high_watermarks(own)).items():
            position = positions.get(partition, 0)
            # The checkpoint does not move for the control records at the end of an inbox.
            if 0 < end - position <= 4 * self.shards:
                lag += len((await self.broker.read(partition, position)).records)
            else:
                lag += max(end - position, 0)
        return ShardStatus(shard, lag)

    async def queue_counts(self) -> dict[str, QueueCount]:
        return await queues.count_queued(await self._views("join"), (await self.catalog()).current)

    async def queue(self, node_id: str) -> Queue:
        await self._require_known(node_id)
        views = [await self.view("join", shard) for shard in range(self.shards)]
        # A shard that cannot be read is just what the others' events wait for, so go on without it.
        up = {n: views[n] for n, own in enumerate(await load_checkpoints(views)) if own}
        counted = (await queues.count_queued(list(up.values()) or views, [node_id]))[node_id]
        count, complete = counted.count, counted.complete and len(up) == len(views)
        firsts = [await queues.oldest_in(view, n, node_id) for n, view in up.items() if count]
        if (oldest := min(filter(None, firsts), default=None)) is None:
            return Queue(0, complete, None, [])
        causes = await self._causes.of(views, await self.catalog(), node_id, oldest)
        return Queue(count, complete, format_time(oldest.at_ms), causes)

    async def execution_queue(
        self, node_id: str, execution_id: str, most_bytes: int = SEARCH_BYTES
    ) -> ExecutionQueue:
        await self._require_known(node_id)
        views = [await self.view("join", shard) for shard in range(self.shards)]
        shard = home(execution := execution_id.encode(), self.shards)
        search = queues.Search(views[shard], node_id, execution, most_bytes)
        counted, oldest, events = await search.run(shard)
        if oldest is None:
            return ExecutionQueue(0, counted.complete, None, [], [])
        causes = await self._causes.of(views, await self.catalog(), node_id, oldest)
        return ExecutionQueue(counted.count, counted.complete, events[0].at, causes, events)

    async def _rejections(self, execution: bytes) -> list[Published]:
        return await searching.find_rejections(self.broker, execution, MOST_REJECTIONS)

    async def _latest_records(self, topic: str, count: int) -> list[Published] | Unread:
        try:
            if (await self.broker.partitions([topic])).get(topic) == 0:
                return "no_topic"
            search = Search([topic], 0, lambda record: record.at)
            return (await history.page(self, search, None, count))[0]
        except Denied:
            raise Invalid(f"this Kafka user may not read {topic}", "binding.topic") from None

    async def end_of(self, topics: Collection[str]) -> str:
        return await backwards.end_of(self.broker, topics)

    async def search(
        self, search: Search, before: str | None, take: Callable[[Published], bool]
    ) -> str | None:
        return await backwards.search(self.broker, search, before, take)

    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str:
        await self._prepare("join")
        return await streams.cursor_at(
            self.broker, await self._stream_topics(stream), from_start=from_start
        )

    def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]:
        return streams.follow(self.broker, self._streams[stream], stream, cursor)


async def _trouble_with(
    store: str, asking: Awaitable[object], within_s: float | None
) -> str | None:
    try:
        await asyncio.wait_for(asking, within_s)
    except TimeoutError:
        return f"{store}: no answer in time"
    except Unavailable as error:
        return str(error) if store in str(error) else f"{store}: {error}"
    return None


def _topics_read(node: Node) -> set[str]:
    return {reader.topic for reader in node.readers().values() if reader.topic}
