"""A deployment's Kafka."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from typing import TypeVar, TypeVarTuple

from aiokafka import errors
from aiokafka.protocol.admin import DeleteRecordsRequest, DescribeGroupsRequest
from aiokafka.protocol.commit import OffsetCommitRequest

from ...engine.records import BY_BROKER
from ...engine.sources import Answer, Observation
from ...schemas.errors import Misconfigured, TooLarge, Unavailable
from ...schemas.limits import DAY_MS, FULL_CAP_BYTES, LEAST_CAP_BYTES, Limits
from ...schemas.topics import WorkerKind
from ..ports import FETCH_BYTES, Fetched, Partition, corrected_offset
from ..settings import DEFAULT_SHARDS, Settings, wall_clock_ms
from ..shared_call import SharedCall
from . import coordinating, offsets, provision, reading
from .answers import Produced, deletion_code, error_code, produced
from .cluster import MOST_QUICK_REQUESTS, Cluster, Denied, by_partition, by_topic, error_name
from .connections import REQUEST_TIMEOUT_MS
from .destinations import Destinations
from .offsets import EARLIEST, LATEST, list_offsets
from .packing import Batch
from .patience import once_led, once_settled
from .producing import produce_request
from .reading import KafkaReader
from .transactions import KafkaProducer

_TOO_LARGE = (errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno)

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class KafkaBroker:
    def __init__(self, settings: Settings) -> None:
        self.topics = settings.topics
        self.cluster = Cluster(settings)
        self.shards = settings.shards or DEFAULT_SHARDS
        self._appending = self.cluster.channel(MOST_QUICK_REQUESTS)
        self._tending = self.cluster.channel()
        self._destinations = Destinations(self.cluster, self.create_output)
        # The topics that must take whatever a shard writes to them.
        self._vital: set[str] = set()
        self._read_limits = SharedCall(self._describe_limits)

    def close(self) -> None:
        self._destinations.close()
        self.cluster.close()

    def now_ms(self) -> int:
        return self.cluster.now_ms()

    async def tick(self) -> int:
        return await self._patiently([ticks := Partition(self.topics.ticks, 0)], self._tick, ticks)

    async def _tick(self, ticks: Partition) -> int:
        asked_ms = wall_clock_ms()
        _, offset, appended_ms, _ = await self._produce(ticks, None, b"")
        answered_ms = wall_clock_ms()
        if appended_ms < 0:
            # Redpanda has stamped the record, but may not say how.
            if not (records := (await reading.read(self.cluster, ticks, offset, b"")).records):
                raise Unavailable(f"Kafka does not yet show what was written to {ticks}")
            if records[0].timed_by != BY_BROKER:
                raise Denied(f"{ticks.topic} needs message.timestamp.type=LogAppendTime")
            appended_ms = records[0].at
        self.cluster.clock_offset_ms = corrected_offset(
            self.cluster.clock_offset_ms, asked_ms, appended_ms, answered_ms
        )
        return appended_ms

    async def append(self, partition: Partition, key: bytes | None, value: bytes | None) -> int:
        return (await self._patiently([partition], self._produce, partition, key, value)).offset

    async def _patiently(
        self, partitions: Collection[Partition], request: Callable[[*Ts], Awaitable[T]], *given: *Ts
    ) -> T:
        """Waits out an election in the topics that every command needs. Shards have their own ways.

        A write may then be there twice, and each of these topics gives a repeat no effect.
        """
        topics = self.topics
        if any(p.topic not in (topics.nodes, topics.ticks, topics.canvas) for p in partitions):
            return await request(*given)
        return await self._once_led(partitions, partial(request, *given))

    async def _once_led(
        self, partitions: Collection[Partition], request: Callable[[], Awaitable[T]]
    ) -> T:
        async def attempt() -> T:
            try:
                return await request()
            except Unavailable as error:
                seen = await self.survey({partition.topic for partition in partitions})
                if any(own.answer in (Answer.ABSENT, Answer.DENIED) for own in seen.values()):
                    raise Denied(str(error)) from None
                raise

        return await once_led(self.cluster, attempt)

    async def _produce(
        self, partition: Partition, key: bytes | None, value: bytes | None
    ) -> Produced:
        batch = Batch()
        batch.add(key, value)
        rows = {partition: batch.seal(self.now_ms())}
        request = produce_request(None)
        answer = (await self.cluster.ask_leaders(self._appending, rows, request, produced))[
            partition
        ]
        if answer.code in _TOO_LARGE:
            fix = provision.alter_command(partition.topic, provision.MAX_BYTES, str(FULL_CAP_BYTES))
            raise TooLarge(
                f"{partition.topic} does not take {len(value or b''):,} bytes at once: "
                f"make smaller changes, or {fix}"
            )
        if answer.code == errors.TopicAuthorizationFailedError.errno:
            raise Denied(f"Kafka answered {error_name(answer.code)} for {partition}")
        self.cluster.check(partition, answer.code)
        return answer

    async def partitions(self, topics: Collection[str]) -> dict[str, int]:
        """As one broker has them: 0 for a topic that is missing, and no count for one that is hidden."""
        return await self.cluster.directory.refresh(topics)

    async def all_partitions(self, topics: Collection[str]) -> list[Partition]:
        counts = await self.partitions(topics)
        return [Partition(topic, n) for topic in sorted(counts) for n in range(counts[topic])]

    async def survey(self, topics: Collection[str]) -> dict[str, Observation]:
        return await self.cluster.directory.survey(topics)

    async def high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return await self._patiently(partitions, self._high_watermarks, partitions)

    async def _high_watermarks(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        await self.cluster.directory.confirm(partitions)
        return await list_offsets(self.cluster, partitions, LATEST)

    async def log_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return await offsets.log_ends(self.cluster, partitions)

    async def stable_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return await list_offsets(self.cluster, partitions, LATEST, committed=True)

    async def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Only commands ask this, and often of a topic that has only just been made."""
        request = partial(list_offsets, self.cluster, partitions, EARLIEST)
        return await self._once_led(partitions, request)

    async def offsets_at(
        self, partitions: Collection[Partition], time_ms: int, *, or_else_stable: bool = True
    ) -> dict[Partition, int]:
        """The first offsets at this time, or else the ends."""
        # The ends first: a record that comes between the two requests must not be passed over.
        ends = await list_offsets(self.cluster, partitions, LATEST, committed=or_else_stable)
        found = await list_offsets(self.cluster, partitions, max(time_ms, 0))
        return {p: offset if offset >= 0 else ends[p] for p, offset in found.items()}

    async def read(
        self,
        partition: Partition,
        offset: int,
        topic_id: bytes = b"",
        most_bytes: int = FETCH_BYTES,
    ) -> Fetched:
        return await self._patiently(
            [partition], reading.read, self.cluster, partition, offset, topic_id, most_bytes
        )

    def reader(self) -> KafkaReader:
        return KafkaReader(self.cluster)

    async def fence(self, transactional_id: str) -> KafkaProducer:
        # A cap that was lowered makes a commit fail, and the shard then comes here.
        await self._read_limits()
        own = await coordinating.fence(self.cluster, transactional_id)
        return KafkaProducer(self.cluster, self.topics, transactional_id, own, self._destinations)

    async def tombstone_retention_ms(self, topic: str) -> int:
        config = (await provision.describe(self.cluster, [topic]))[topic]
        # Redpanda has no such setting, or -1, where it keeps them for ever. A day is Kafka's default.
        retention_ms = int(config.get("delete.retention.ms", -1))
        return DAY_MS if retention_ms < 0 else retention_ms

    def specs(self, *kinds: WorkerKind) -> dict[str, provision.Spec]:
        wanted = {self.topics.nodes: provision.nodes_spec()}
        for kind in kinds:
            wanted |= provision.specs(self.topics, self.shards, kind)
        return wanted

    async def prepare(self, *kinds: WorkerKind) -> None:
        """Make the topics that are missing, and refuse those that are unsafe."""
        wanted = self.specs(*kinds)
        try:
            await provision.create_missing(self.cluster, wanted)
        except Denied as denial:
            raise Misconfigured(str(denial)) from None
        if problems := await once_settled(partial(provision.unsafe_settings, self.cluster, wanted)):
            raise Misconfigured("\n".join(problems))
        self._vital |= {topic for topic, spec in wanted.items() if spec.least_cap}
        await self._read_limits()

    async def _describe_limits(self) -> None:
        if self._vital and (configs := await provision.describe_allowed(self.cluster, self._vital)):
            cap = min(map(provision.cap_of, configs.values()))
            self.topics.limits = Limits(max(cap, LEAST_CAP_BYTES))

    async def create_output(self, topic: str) -> None:
        """Make sure of a topic that is about to be written to."""
        if topic.startswith(self.topics.internal):
            # Making one of these again would hide that what it held is lost.
            await self.cluster.directory.refresh([topic])
            return
        spec = self.specs("join", "accumulator").get(topic, provision.result_spec(self.shards))
        await provision.create_missing(self.cluster, {topic: spec})

    async def show_progress(self, group: str, positions: Mapping[Partition, int]) -> None:
        """Commit offsets for lag tools to see. fanin itself never reads them."""
        rows = {partition: (offset, "") for partition, offset in positions.items()}
        coordinator = await self.cluster.coordinator(group, of_transaction=False)
        request = OffsetCommitRequest(group, -1, "", -1, by_topic(rows))
        response = await self._tending.send(coordinator, request)
        for partition, code in by_partition(response.topics, error_code).items():
            self.cluster.check(partition, code)

    async def group_size(self, group: str) -> int:
        coordinator = await self.cluster.coordinator(group, of_transaction=False)
        response = await self._tending.send(coordinator, DescribeGroupsRequest([group]))
        ((_code, _group, _state, _kind, _protocol, members, *_),) = response.groups
        return len(members)

    async def trim(self, positions: Mapping[Partition, int]) -> None:
        rows = {partition: (offset,) for partition, offset in positions.items()}
        answers = await self.cluster.ask_leaders(
            self._tending,
            rows,
            lambda topics: DeleteRecordsRequest(topics, REQUEST_TIMEOUT_MS // 2),
            deletion_code,
        )
        for partition, code in answers.items():
            self.cluster.check(partition, code)
