"""Connections to the brokers, and requests to whichever of them can answer."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeVar

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, collect_hosts
from aiokafka.protocol.coordination import FindCoordinatorRequest

from ...schemas.errors import Misconfigured, Unavailable
from ..ports import Partition
from ..settings import Settings, wall_clock_ms
from .answers import Row
from .directory import Directory
from .metadata import Address, Metadata, MetadataRequest
from .security import security_options

REQUEST_TIMEOUT_MS = 8000
CONNECT_TIMEOUT_S = 4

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
    """A connection to each broker. A broker answers them in turn, so slow requests get their own."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._connections: dict[Address, Any] = {}
        self._connecting: dict[Address, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, address: Address, request: Any) -> Any:
        """Sends the request once. After an error, nobody knows whether the broker acted on it."""
        connection = self._connections.get(address)
        try:
            if connection is None or not connection.connected():
                connection = await self._connect(address)
            return await connection.send(request)
        except (OSError, EOFError, errors.KafkaError) as error:
            if connection is not None:
                connection.close()
            cause = str(error) or type(error).__name__
            raise Unavailable(f"Kafka at {address[0]}:{address[1]}: {cause}") from None

    async def _connect(self, address: Address) -> Any:
        async with asyncio.timeout(CONNECT_TIMEOUT_S), self._connecting[address]:
            if (connection := self._connections.get(address)) is not None:
                if connection.connected():
                    return connection
                connection.close()
            connection = AIOKafkaConnection(
                *address, client_id="fanin", request_timeout_ms=REQUEST_TIMEOUT_MS, **self._options
            )
            try:
                await connection.connect()
            except BaseException:
                connection.close()
                raise
            self._connections[address] = connection
            return connection

    def drop(self, address: Address) -> None:
        if (connection := self._connections.pop(address, None)) is not None:
            connection.close()

    def close(self) -> None:
        for address in list(self._connections):
            self.drop(address)


class Cluster:
    def __init__(self, settings: Settings) -> None:
        if not settings.kafka:
            raise Misconfigured("set FANIN_KAFKA or --kafka to the brokers, such as localhost:9092")
        self.servers = settings.kafka
        self.options = security_options(settings.kafka_config)
        try:
            hosts = [host.strip().rpartition("://")[2] for host in self.servers.split(",")]
            self.seeds: list[Address] = [(host, port) for host, port, _ in collect_hosts(hosts)]
        except ValueError:
            raise Misconfigured(f"FANIN_KAFKA must be host:port,...: {self.servers}") from None
        self.client_options = self.options | {"bootstrap_servers": hosts, "client_id": "fanin"}
        self.directory = Directory(self._metadata)
        self.clock_offset_ms = 0
        self.control = self.channel()
        self._answering: Address | None = None

    def now_ms(self) -> int:
        return wall_clock_ms() + self.clock_offset_ms

    def channel(self) -> Channel:
        return Channel(self.options)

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
        self.control.close()
