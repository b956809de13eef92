"""A transactional producer that never sends a request twice unless the broker said "not now"."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection

from aiokafka import errors

from ...engine.records import Output
from ...engine.state import Changes
from ...schemas.errors import Unavailable
from ...schemas.topics import Topics
from ..ports import Fenced, OnRefused, Partition
from .answers import produced
from .cluster import Cluster, Denied, error_name
from .coordinating import FENCED, TRANSACTION_TIMEOUT_MS, TransactionalId, take_once_free
from .destinations import Destinations
from .packing import Outbox, partition_of
from .producing import produce_request

_SEQUENCES = 2**31
_UNAUTHORIZED = errors.TopicAuthorizationFailedError.errno
# With these, the broker has written nothing of the batch, and the transaction can go on.
_TOO_LARGE = {errors.MessageSizeTooLargeError.errno, errors.RecordListTooLargeError.errno}
_INVALID = {errors.InvalidTimestampError.errno, 87}  # 87 is INVALID_RECORD


class KafkaProducer:
    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        name: str,
        own: TransactionalId,
        destinations: Destinations,
    ) -> None:
        """`own` is the id of that name, or a spare."""
        self._cluster = cluster
        self._topics = topics
        self._id = own
        self._first_id = (
            None if own.name == name else asyncio.create_task(take_once_free(cluster, name))
        )
        self._destinations = destinations
        # A transaction that waited out a long throttle would be aborted, so it waits before it begins.
        self._channel = cluster.channel(urgent=True)
        self._sequences: dict[Partition, int] = defaultdict(int)
        self._outbox = Outbox()
        # Of the transaction that is being written, or else of the last one.
        self._enlisted: set[Partition] = set()

    def throttled_s(self) -> float:
        return self._cluster.throttled_s("writes")

    async def troubles(self, topics: Collection[str], outputs: list[Output]) -> dict[str, str]:
        troubles = {}
        for topic in topics:
            try:
                count, down = await self._destinations.find(topic)
            except Denied:
                continue
            if not count:
                troubles[topic] = f"{topic} is not yet to be found"
            elif down:
                wanted = {partition_of(own, count) for own in outputs if own.topic == topic}
                if (number := min(wanted & down.keys(), default=None)) is not None:
                    troubles[topic] = f"{Partition(topic, number)} {down[number]}"
        return troubles

    async def add(self, outputs: list[Output], refused: OnRefused) -> None:
        counts, denials = {}, {}
        for topic in {output.topic for output in outputs}:
            try:
                counts[topic] = await self._partitions(topic)
            except Denied as denial:
                denials[topic] = str(denial)
        if denials:
            denied = [(own, denials[own.topic]) for own in outputs if own.topic in denials]
            await self._add_dead_letters(denied, refused)
            outputs = [own for own in outputs if own.topic not in denials]
        self._outbox.add_outputs(outputs, counts)

    async def write(self, changelog: Partition, changes: Changes, refused: OnRefused) -> range:
        if self._first_id and self._first_id.done():
            self._id, self._first_id = self._first_id.result(), None
            self._sequences, self._enlisted = defaultdict(int), set()
        self._outbox.add_changes(changelog, changes)
        enlisted: set[Partition] = set()
        written: list[range] = []
        aborted_at = time.monotonic() + TRANSACTION_TIMEOUT_MS / 1000
        while pending := self._outbox.partitions():
            if time.monotonic() > aborted_at:
                raise Unavailable(
                    f"a transaction of {self._id.name} took too long, and will be smaller"
                )
            if pending - enlisted:
                enlisted |= await self._enlist(pending - enlisted)
            elif offsets := (await self._produce()).get(changelog):
                written.append(offsets)
            if unwanted := self._outbox.take_refused():
                await self._add_dead_letters(unwanted, refused)
        self._outbox.begin_again()
        self._enlisted = enlisted
        return range(written[0].start, written[-1].stop)

    async def end(self, *, commit: bool) -> None:
        await self._id.end(commit=commit)

    def close(self) -> None:
        if self._first_id:
            self._first_id.cancel()

    async def _partitions(self, topic: str) -> int:
        directory = self._cluster.directory
        count = directory.partitions(topic) or (await self._destinations.find(topic)).partitions
        if not count:
            raise Unavailable(f"Kafka has no leader for {topic}")
        return count

    async def _add_dead_letters(
        self, unwanted: list[tuple[Output, str]], refused: OnRefused
    ) -> None:
        for topic, why in {output.topic: why for output, why in unwanted}.items():
            if topic == self._topics.dead_letters or topic.startswith(self._topics.internal):
                raise Unavailable(f"fanin cannot work without {topic}, but {why}")
        letters = [refused(output, why) for output, why in unwanted]
        # It is too late to park them, as the transaction's changes are settled.
        for trouble in (await self.troubles([self._topics.dead_letters], letters)).values():
            raise Unavailable(
                f"records that their topic refuses must be dead letters, but {trouble}"
            )
        await self.add(letters, refused)

    async def _enlist(self, partitions: set[Partition]) -> set[Partition]:
        """Add partitions to the transaction, and return those that are in it now."""
        codes = await self._id.enlist(partitions, self._check_not_stuck)
        for partition, code in codes.items():
            if code == _UNAUTHORIZED:
                self._outbox.refuse_all(partition, _refusal(partition, code))
            elif code != errors.OperationNotAttempted.errno:
                self._check(partition, code)
        return {partition for partition, code in codes.items() if not code}

    async def _check_not_stuck(self) -> None:
        """The last transaction is slow to end. If one of its partitions is down, it will not."""
        results = sorted(p for p in self._enlisted if self._topics.may_be_parked(p.topic))
        for partition in results:
            self._destinations.doubt(partition)
        outputs = [Output(p.topic, None, None, (), p.number) for p in results]
        for trouble in (await self.troubles({p.topic for p in results}, outputs)).values():
            raise Unavailable(f"the last transaction of {self._id.name} cannot end: {trouble}")

    async def _produce(self) -> dict[Partition, range]:
        """Send each partition's next batch, and return the offsets of those that were taken."""
        own, batches, now_ms = self._id, self._outbox.take_next(), self._cluster.now_ms()
        sealed = {
            partition: batch.seal(
                now_ms, own.producer_id, own.epoch, self._sequences[partition], self._cluster.codec
            )
            for partition, batch in batches.items()
        }
        try:
            answers = await self._cluster.ask_leaders(
                self._channel, sealed, produce_request(own.name), produced
            )
        except Unavailable:
            for partition in batches:
                self._destinations.doubt(partition)
            raise
        taken = {}
        for partition, answer in answers.items():
            batch, code = batches[partition], answer.code
            if code in _TOO_LARGE:
                self._outbox.refuse_size(partition, batch, _refusal(partition, code))
            elif code in _INVALID:
                why = _refusal(partition, code)
                self._outbox.refuse_records(partition, batch, answer.culprits, why)
            else:
                self._check(partition, code)
                self._sequences[partition] = (self._sequences[partition] + batch.count) % _SEQUENCES
                taken[partition] = range(answer.offset, answer.offset + batch.count)
        return taken

    def _check(self, partition: Partition, code: int) -> None:
        if code in FENCED:
            raise Fenced(f"{self._id.name} was fenced")
        if code:
            self._destinations.doubt(partition, code)
        self._cluster.check(partition, code)


def _refusal(partition: Partition, code: int) -> str:
    return f"{partition.topic} refused it: {error_name(code)}"
