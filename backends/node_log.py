"""The log of node writes, which each process follows once. Its first record names the deployment."""

import asyncio
import logging
import secrets
from typing import Literal

import msgspec
from msgspec import Struct

from ..engine.nodes.catalog import Catalog, Write
from ..engine.nodes.plan import Plan
from ..schemas.errors import Conflict, Invalid, Misconfigured
from ..schemas.jsontext import Number, dumps
from ..schemas.topics import Topics
from .kafka.broker import KafkaBroker
from .ports import Broker, Partition
from .settings import DEFAULT_SHARDS, Settings

log = logging.getLogger(__name__)


class Deployment(Struct, tag_field="type", tag="deployment"):
    id: str
    shards: int
    format: Literal[1] = 1


_ENTRY: msgspec.json.Decoder[Deployment | Write] = msgspec.json.Decoder(
    Deployment | Write, float_hook=Number
)


class NodeLog:
    def __init__(self, broker: Broker, topics: Topics) -> None:
        self.partition = Partition(topics.nodes, 0)
        self.catalog = Catalog(topics)
        self.deployment: Deployment | None = None
        self.accepted: set[str] = set()
        self._broker = broker
        self._position = 0
        self._reading = asyncio.Lock()
        self._reads_begun = self._reads_done = 0

    async def catch_up(self) -> Catalog:
        """The catalog with every write that was acknowledged before this call."""
        wanted = self._reads_begun + 1
        async with self._reading:
            # Callers that waited together share one read.
            if self._reads_done < wanted:
                self._reads_begun += 1
                end = (await self._broker.high_watermarks([self.partition]))[self.partition]
                while self._position < end:
                    await self._read_on()
                self._reads_done = self._reads_begun
        return self.catalog

    async def _read_on(self) -> None:
        fetched = await self._broker.read(self.partition, self._position)
        if fetched.lost:
            raise Misconfigured(f"{self.partition.topic} has lost records: restore it")
        for record in fetched.records:
            try:
                self._apply(_ENTRY.decode(record.value or b""))
            except msgspec.DecodeError as error:
                problem = f"{record.source} is not in a format that this release reads: {error}"
                raise Misconfigured(problem) from None
            self._position = record.offset + 1
        self._position = fetched.end

    def _apply(self, entry: Deployment | Write) -> None:
        if isinstance(entry, Deployment):
            self.deployment = self.deployment or entry
            return
        try:
            self.catalog = self.catalog.after(entry)
        except (Conflict, Invalid) as refusal:
            self._check_readable(entry)
            log.debug("node write %s lost a race: %s", entry.id, refusal)
        else:
            self.accepted.add(entry.id)

    def _check_readable(self, write: Write) -> None:
        """Its writer took each node. Dropping one here would quietly part this process from the rest."""
        for node in (edit.node for edit in write.edits if edit.node):
            try:
                Plan(node, self.catalog.topics)
            except Invalid as problem:
                fix = "upgrade fanin, tzdata and holidays here"
                raise Misconfigured(f"cannot run node {node.id} ({problem}): {fix}") from None


async def open_deployment(broker: KafkaBroker, settings: Settings) -> tuple[NodeLog, Deployment]:
    """Find the deployment under this prefix, or start it. Of two that start at once, one wins."""
    await broker.prepare()
    nodes = NodeLog(broker, settings.topics)
    await nodes.catch_up()
    while nodes.deployment is None:
        proposed = Deployment(secrets.token_hex(8), settings.shards or DEFAULT_SHARDS)
        await broker.append(nodes.partition, dumps(proposed))
        await nodes.catch_up()
    broker.shards = nodes.deployment.shards
    check_shards(settings, nodes.deployment)
    return nodes, nodes.deployment


def check_shards(settings: Settings, deployment: Deployment) -> None:
    if settings.shards not in (None, shards := deployment.shards):
        raise Misconfigured(
            f"FANIN_SHARDS is {settings.shards}, but deployment {settings.prefix} was started with "
            f"{shards} shards: set it to {shards}, or start anew under another FANIN_PREFIX"
        )
