"""The log of node writes, which each process follows once. Its first record names the deployment."""

import asyncio
import logging
from typing import Literal

import msgspec
from msgspec import Struct

from ..engine.nodes.catalog import Catalog, Write
from ..engine.records import Record
from ..engine.sources import Move, Observation, Source, move_for
from ..schemas.errors import Conflict, Invalid, Misconfigured
from ..schemas.jsontext import Number, dumps
from ..schemas.topics import Topics
from .ports import Broker, Partition
from .shared_call import SharedCall

log = logging.getLogger(__name__)

# A log that was made again may be just as long, so its id is looked at this often in any case.
CHECK_ID_S = 1.0


class Deployment(Struct, tag_field="type", tag="deployment"):
    id: str
    shards: int
    format: Literal[1] = 1


_ENTRY: msgspec.json.Decoder[Deployment | Write] = msgspec.json.Decoder(
    Deployment | Write, float_hook=Number
)


class NodeLog:
    """Raises `Misconfigured` once the log is not the one that this process has been following."""

    def __init__(self, broker: Broker, topics: Topics) -> None:
        self.partition = Partition(topics.nodes, 0)
        self.catalog = Catalog(topics)
        self.deployment: Deployment | None = None
        self.source = Source()
        self._broker = broker
        self._topic_id: bytes | None = None
        self._position = 0
        self._read_to_end = SharedCall(self._read_all)
        # For the writes that this process is making, whether each has been accepted.
        self._own_writes: dict[str, bool] = {}

    async def latest_catalog(self) -> Catalog:
        """The catalog with every write that was acknowledged before this call."""
        await self._read_to_end()
        return self.catalog

    async def append(self, write: Write) -> bool:
        """False if another write came first, so that every reader drops this one."""
        await self._check_id()
        self._own_writes[write.id] = False
        try:
            await self._broker.append(self.partition, None, dumps(write))
            await self.latest_catalog()
            return self._own_writes[write.id]
        finally:
            del self._own_writes[write.id]

    def observe(self, seen: Observation) -> None:
        self.source = self.source.after(seen, asyncio.get_running_loop().time())
        match move_for(self.source, self._topic_id, given_up=False, is_own=True):
            case Move.ADOPT:
                self._topic_id = self.source.topic_id
            case Move.GIVE_UP:
                raise self._replaced("has been deleted")
            case Move.START_AGAIN:
                raise self._replaced("was deleted and made again")

    async def _check_id(self) -> None:
        topic = self.partition.topic
        self.observe((await self._broker.survey([topic]))[topic])

    async def _read_all(self) -> None:
        if asyncio.get_running_loop().time() > self.source.heard_s + CHECK_ID_S:
            await self._check_id()
        end = (await self._broker.high_watermarks([self.partition]))[self.partition]
        if end == self._position:
            return
        await self._check_id()
        if end < self._position:
            raise self._replaced("is shorter than it was")
        # Steps may be using the present catalog. One copy serves all these writes.
        catalog, position = self.catalog.copy(), self._position
        while position < end:
            fetched = await self._broker.read(self.partition, position, self._topic_id or b"")
            if fetched.lost:
                raise Misconfigured(f"{self.partition.topic} has lost records: restore it")
            for record in fetched.records:
                self._apply(catalog, _decoded(record))
            position = fetched.end
        self.catalog, self._position = catalog, position

    def _replaced(self, how: str) -> Misconfigured:
        return Misconfigured(
            f"{self.partition.topic} {how}, so the deployment that this process was following has "
            "ended: start the process again"
        )

    def _apply(self, catalog: Catalog, entry: Deployment | Write) -> None:
        if isinstance(entry, Deployment):
            self.deployment = self.deployment or entry
            return
        try:
            catalog.apply(entry)
        except (Conflict, Invalid) as refusal:
            _check_readable(catalog, entry)
            log.debug("node write %s lost a race: %s", entry.id, refusal)
        else:
            if entry.id in self._own_writes:
                self._own_writes[entry.id] = True


def _decoded(record: Record) -> Deployment | Write:
    try:
        return _ENTRY.decode(record.value or b"")
    except msgspec.DecodeError as error:
        problem = f"{record.source} is not in a format that this release reads ({error})"
        raise Misconfigured(f"{problem}: upgrade fanin here") from None


def _check_readable(catalog: Catalog, write: Write) -> None:
    """Its writer took each node. Dropping one here would quietly part this process from the rest."""
    for node in (edit.node for edit in write.edits if edit.node):
        try:
            catalog.compile(node)
        except Invalid as problem:
            fix = "upgrade fanin, tzdata and holidays here"
            raise Misconfigured(f"cannot run node {node.id} ({problem}): {fix}") from None
