"""The log of node writes, which each process follows once. Its first record names the deployment."""

import logging
from typing import Literal

import msgspec
from msgspec import Struct

from ..engine.nodes.catalog import Catalog, Write
from ..engine.nodes.plan import Plan
from ..schemas.errors import Conflict, Invalid, Misconfigured
from ..schemas.jsontext import Number, dumps
from ..schemas.topics import Topics
from .ports import Broker, Partition
from .shared_call import SharedCall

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
        # For the writes that this process is making, whether each has been accepted.
        self._own_writes: dict[str, bool] = {}
        self._broker = broker
        self._position = 0
        self._read_to_end = SharedCall(self._read_all)

    async def catch_up(self) -> Catalog:
        """The catalog with every write that was acknowledged before this call."""
        await self._read_to_end()
        return self.catalog

    async def append(self, write: Write) -> bool:
        """False if another write came first, so that every reader drops this one."""
        self._own_writes[write.id] = False
        try:
            await self._broker.append(self.partition, None, dumps(write))
            await self.catch_up()
            return self._own_writes[write.id]
        finally:
            del self._own_writes[write.id]

    async def _read_all(self) -> None:
        end = (await self._broker.high_watermarks([self.partition]))[self.partition]
        while self._position < end:
            await self._read_on()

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
            if entry.id in self._own_writes:
                self._own_writes[entry.id] = True

    def _check_readable(self, write: Write) -> None:
        """Its writer took each node. Dropping one here would quietly part this process from the rest."""
        for node in (edit.node for edit in write.edits if edit.node):
            try:
                Plan(node, self.catalog.topics)
            except Invalid as problem:
                fix = "upgrade fanin, tzdata and holidays here"
                raise Misconfigured(f"cannot run node {node.id} ({problem}): {fix}") from None
