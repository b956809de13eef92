"""The one way in which a shard starts: after a deal, a crash, an error, a doubt or a loss in Redis."""

import asyncio
import logging
from dataclasses import dataclass

from ..backends.checkpoint import CHECKPOINT_KEY, Checkpoint
from ..backends.ports import Broker, Fenced, Partition, WorkingCopy
from ..backends.views import load_checkpoint
from ..engine.sources import State
from ..engine.state import Changes
from ..schemas.errors import Unavailable
from .context import Context

log = logging.getLogger(__name__)

# How long to wait for a commit's control record to make its records readable.
_COMMIT_WAIT_S = 0.02
# Of a tombstone that changes nothing, and is written to find the changelog's end.
_PROBE_KEY = b"recovery"


async def restore(context: Context, changelog: Partition, copy: WorkingCopy) -> Checkpoint:
    """Bring Redis level with the changelog. The shard's earlier producers must have been fenced."""
    broker = context.broker
    # The shard must act on no view of its topics that is older than its checkpoint.
    await context.sources.survey()
    if (node_log := context.nodes.source).state is not State.PRESENT:
        raise Unavailable(f"{context.topics.nodes} {node_log.effects.words}")
    claim = await copy.claim()
    # A leader that has been replaced would still tell where its log ends, but it can acknowledge no write.
    end = await broker.append(changelog, _PROBE_KEY, None) + 1
    # The copy's age must not rest on this machine's clock, which may have just been set.
    await context.set_clock()
    retention_ms = await broker.tombstone_retention_ms(changelog.topic)

    def may_miss_tombstones(complete_at_ms: int) -> bool:
        return broker.now_ms() - complete_at_ms > retention_ms // 2

    tail = _Tail(broker, changelog, copy.position, end)
    usable = claim.of_this_deployment and copy.position <= end
    changes = await tail.next_changes() if usable else {}
    complete_at_ms = claim.complete_at_ms
    if not usable or ((changes or claim.restoring) and may_miss_tombstones(complete_at_ms)):
        complete_at_ms = broker.now_ms()
        await copy.wipe(complete_at_ms)
        tail = _Tail(broker, changelog, 0, end)
        if changes := await tail.next_changes():
            log.info("rebuilding %s in Redis, up to offset %d", changelog, end)

    while tail.position < end:
        await copy.store(changes, tail.position, None)
        changes = await tail.next_changes()
    if tail.last_key not in (None, CHECKPOINT_KEY):
        # Half of a transaction, which only a newer owner can have written.
        raise Fenced(f"{changelog} has a newer writer")
    if tail.last_key and broker.now_ms() - complete_at_ms > retention_ms:
        raise Unavailable(
            f"copying {changelog} took longer than its delete.retention.ms: raise that"
        )
    await copy.store(changes, tail.position, broker.now_ms())
    return await load_checkpoint(copy)


@dataclass
class _Tail:
    """The part of a changelog that Redis lacks."""

    broker: Broker
    changelog: Partition
    position: int
    end: int
    last_key: bytes | None = None

    async def next_changes(self) -> Changes:
        while self.position < self.end:
            fetched = await self.broker.read(self.changelog, self.position)
            if fetched.lost:
                raise Unavailable(
                    f"{self.changelog} has lost the records from offset {self.position}"
                )
            if fetched.end == self.position:
                await asyncio.sleep(_COMMIT_WAIT_S)
            self.position = fetched.end
            if records := [record for record in fetched.records if record.key != _PROBE_KEY]:
                self.last_key = records[-1].key
                return {record.key: record.value for record in records if record.key}
        return {}
