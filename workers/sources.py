"""What one process knows of its sources: which are in force, and the state of each."""

import asyncio
import logging
import secrets

from ..backends.node_log import NodeLog
from ..backends.ports import Broker
from ..backends.shared_call import SharedCall
from ..engine.nodes.catalog import Catalog, Write
from ..engine.nodes.subscriptions import Subscriptions, Usage
from ..engine.sources import Source, State
from ..schemas.topics import Topics, WorkerKind

log = logging.getLogger(__name__)


class Sources:
    def __init__(self, kind: WorkerKind, topics: Topics, broker: Broker, nodes: NodeLog) -> None:
        self._broker = broker
        self._nodes = nodes
        # The accumulator has no use for the nodes.
        self._no_nodes = None if kind == "join" else Catalog(topics)
        self.own_topic, self.inbox = topics.source(kind), topics.inbox(kind)
        self.usage = Usage()
        self._known: dict[str, Source] = {}
        # Grows whenever a source has changed in a way that a shard's reader acts on.
        self.changes = 0
        self._ordering = asyncio.Lock()
        self.survey = SharedCall(self._survey)

    def __getitem__(self, topic: str) -> Source:
        return self._known.get(topic, Source())

    @property
    def catalog(self) -> Catalog:
        return self._no_nodes or self._nodes.catalog

    async def latest_catalog(self) -> Catalog:
        """The nodes, with every change acknowledged so far."""
        return self._no_nodes or await self._nodes.latest_catalog()

    async def order(self, node_ids: set[str]) -> None:
        """Tell every worker, through the node log, that these nodes are ordered from now on."""
        async with self._ordering:
            if new := sorted(node_ids & self.subscriptions(self.catalog).ordering.on_short_cut):
                await self._nodes.append(Write(secrets.token_hex(8), [], out_of_place=new))
                log.info(
                    "%s met an event that is not in place, so its events go in order of time",
                    ", ".join(new),
                )

    def subscriptions(self, catalog: Catalog) -> Subscriptions:
        return catalog.subscriptions(self.usage)

    def narrow(self, usage: Usage) -> None:
        self.usage = self.usage.narrowed(usage)

    def remember(self, topics: set[str]) -> None:
        """These have been seen to exist, if not by this process."""
        for topic in topics & self._known.keys():
            self._known[topic] = self._known[topic].remembered()

    async def _survey(self) -> None:
        subscriptions, node_log = self.subscriptions(self.catalog), self._nodes.partition.topic
        topics = [self.own_topic, self.inbox, *subscriptions.by_topic]
        seen = await self._broker.survey([node_log, *topics])
        # This comes first, so that a new deployment's topics are not taken for remade ones of this.
        self._nodes.observe(seen[node_log])
        now_s, known = asyncio.get_running_loop().time(), {}
        for topic in topics:
            before = self[topic]
            if topic in subscriptions.seen or topic not in subscriptions.by_topic:
                before = before.remembered()
            after = known[topic] = before.after(seen[topic], now_s)
            self.changes += after.sight != before.sight
            if after.state is not before.state and after.state in (State.GONE, State.DENIED):
                log.warning("%s %s", topic, after.effects.words)
        self._known = known
