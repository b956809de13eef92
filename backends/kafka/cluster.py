"""Requests to whichever of the brokers can answer."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.conn import collect_hosts
from aiokafka.protocol.coordination import FindCoordinatorRequest

from ...schemas.errors import Misconfigured, Unavailable
from ..ports import Partition
from ..settings import Settings, wall_clock_ms
from .answers import Row
from .compressing import chosen_codec
from .connections import Pool
from .directory import Directory
from .metadata import Address, Metadata, MetadataRequest
from .quotas import Quota
from .security import security_options

# Of those that any broker answers at once, such as for metadata and offsets.
MOST_QUICK_REQUESTS = 4

UNKNOWN_TOPIC_ID = 100
_NEWER_ERRORS = {UNKNOWN_TOPIC_ID: "UNKNOWN_TOPIC_ID", 103: "INCONSISTENT_TOPIC_ID"}

T = TypeVar("T")


class Denied(Unavailable):
    """The broker understood a request about a topic, and will not do it."""


def error_name(code: int) -> str:
    if code in errors.kafka_errors:
        return str(errors.for_code(code).message)
    return _NEWER_ERRORS.get(code, f"error {code}")


def by_topic(rows: Mapping[Partition, tuple[Any, ...]]) -> list[tuple[str, list[tuple[Any, ...]]]]:
    """The nesting that Kafka's requests use."""
    topics: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for partition, row in rows.items():
        topics[partition.topic].append((partition.number, *row))
    return list(topics.items())


def by_partition(topics: Iterable[Row], answer: Callable[[Row], T]) -> dict[Partition, T]:
    return {Partition(topic, row[0]): answer(row[1:]) for topic, rows, *_ in topics for row in rows}


class Channel:
    """A share of the connections: so many requests at a time to each broker, and the rest in turn.

    Its requests wait for the broker's throttles. One that is `urgent` waits only for brief ones.
    """

    def __init__(self, pool: Callable[[Address], Pool], most: int, *, urgent: bool) -> None:
        self._pool = pool
        self._urgent = urgent
        self._turns: dict[Address, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(most))

    async def send(self, address: Address, request: Any) -> Any:
        """Sends the request once. After an error, nobody knows whether the broker acted on it."""
        pool = self._pool(address)
        quota: Quota = getattr(request, "QUOTA", "requests")
        await pool.throttles.wait("requests" if self._urgent else quota)
        earlier_failure = pool.failure
        async with self._turns[address]:
            if pool.failure is not earlier_failure:
                raise Unavailable(str(pool.failure))
            return await pool.send(request, quota)


class Cluster:
    def __init__(self, settings: Settings) -> None:
        if not settings.kafka:
            raise Misconfigured("set FANIN_KAFKA or --kafka to the brokers, such as localhost:9092")
        self.servers = settings.kafka
        self.options = security_options(settings.kafka_config)
        self.codec = chosen_codec(settings.kafka_config)
        try:
            hosts = [host.strip().rpartition("://")[2] for host in self.servers.split(",")]
            self.seeds: list[Address] = [(host, port) for host, port, _ in collect_hosts(hosts)]
        except ValueError:
            raise Misconfigured(f"FANIN_KAFKA must be host:port,...: {self.servers}") from None
        self.client_options = self.options | {"bootstrap_servers": hosts, "client_id": "fanin"}
        self.directory = Directory(self._metadata)
        self.clock_offset_ms = 0
        self.pools: dict[Address, Pool] = {}
        self.control = self.channel(MOST_QUICK_REQUESTS)
        self._answering: Address | None = None

    def now_ms(self) -> int:
        return wall_clock_ms() + self.clock_offset_ms

    def channel(self, most: int = 1, *, urgent: bool = False) -> Channel:
        return Channel(self.pool, most, urgent=urgent)

    def pool(self, address: Address) -> Pool:
        if address not in self.pools:
            self.pools[address] = Pool(address, self.options)
        return self.pools[address]

    def throttled_s(self, quota: Quota) -> float:
        """For how much longer some broker wants no more of this kind."""
        return max((pool.throttles.remaining_s(quota) for pool in self.pools.values()), default=0)

    async def ask_any(self, request: Any) -> Any:
        """For requests that are safe to repeat, and that every broker can answer."""
        # One that the others no longer list may be cut off, and so comes last even if it is a seed.
        listed = list(self.directory.brokers.values())
        addresses = random.sample(listed, len(listed)) + random.sample(self.seeds, len(self.seeds))
        if self._answering in listed:
            addresses.insert(0, self._answering)
        failure = Unavailable()
        for address in dict.fromkeys(addresses):
            try:
                response = await self.control.send(address, request)
            except Unavailable as error:
                failure, self._answering = error, None
            else:
                self._answering = address
                return response
        raise failure

    async def _metadata(self, address: Address | None, topics: Collection[str]) -> Metadata:
        request = MetadataRequest(topics)
        answer: Metadata = await (
            self.control.send(address, request) if address else self.ask_any(request)
        )
        return answer

    async def by_leader(self, rows: Mapping[Partition, T]) -> dict[Address, dict[Partition, T]]:
        if unknown := {p.topic for p in rows if self.directory.leader(p) is None}:
            await self.directory.refresh(unknown)
        grouped: dict[Address, dict[Partition, T]] = defaultdict(dict)
        for partition, row in rows.items():
            if (leader := self.directory.leader(partition)) is None:
                raise Unavailable(f"Kafka has no leader for {partition}")
            grouped[leader][partition] = row
        return grouped

    async def ask_leaders(
        self,
        channel: Channel,
        rows: Mapping[Partition, tuple[Any, ...]],
        request: Callable[[Any], Any],
        answer: Callable[[Row], T],
    ) -> dict[Partition, T]:
        """Each partition's answer from its leader. `request` builds one for a broker's rows."""
        grouped = await self.by_leader(rows)
        sends = [channel.send(leader, request(by_topic(own))) for leader, own in grouped.items()]
        try:
            responses = [await sends[0]] if len(sends) == 1 else await asyncio.gather(*sends)
        except Unavailable:
            for partition in rows:
                self.directory.forget(partition.topic)
            raise
        return by_partition((topic for response in responses for topic in response.topics), answer)

    def check(self, partition: Partition, code: int) -> None:
        if code:
            self.directory.forget(partition.topic)
            raise Unavailable(f"Kafka answered {error_name(code)} for {partition}")

    async def coordinator(self, key: str, *, of_transaction: bool) -> Address:
        found = await self.ask_any(FindCoordinatorRequest(key, int(of_transaction)))
        if found.error_code:
            raise Unavailable(f"Kafka has no coordinator for {key}: {error_name(found.error_code)}")
        return found.host, found.port

    def close(self) -> None:
        self.directory.close()
        for pool in self.pools.values():
            pool.close()
