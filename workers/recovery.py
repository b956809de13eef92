"""The one way in which a shard starts: after a deal, a crash, an error, a doubt or a loss in Redis."""

import asyncio
import logging

from ..backends.checkpoint import CHECKPOINT_KEY, Checkpoint, decode_checkpoint
from ..backends.ports import Broker, Partition, WorkingCopy
from ..engine.state import Changes
from ..schemas.errors import Unavailable

log = logging.getLogger(__name__)

# How long to wait for a commit's marker to make its records readable.
_MARKER_WAIT_S = 0.02


async def restore(broker: Broker, changelog: Partition, copy: WorkingCopy) -> Checkpoint:
    """Bring Redis level with the changelog. The shard's earlier producers must have been fenced."""
    claim = await copy.claim()
    # Not the last stable offset, which can still be below a commit that has returned.
    end = (await broker.high_watermarks([changelog]))[changelog]
    retention_ms = await broker.tombstone_retention_ms(changelog.topic)

    def may_miss_tombstones(complete_at_ms: int) -> bool:
        return broker.now_ms() - complete_at_ms > retention_ms // 2

    changes: Changes = {}
    position = copy.position
    usable = claim.of_this_deployment and position <= end
    if usable:
        changes, position = await _next_changes(broker, changelog, position, end)
    complete_at_ms = claim.complete_at_ms
    if not usable or ((changes or claim.restoring) and may_miss_tombstones(complete_at_ms)):
        complete_at_ms = broker.now_ms()
        await copy.wipe(complete_at_ms)
        changes, position = await _next_changes(broker, changelog, 0, end)
        if changes:
            log.info("rebuilding %s in Redis, up to offset %d", changelog, end)

    while position < end:
        await copy.store(changes, position, None)
        changes, position = await _next_changes(broker, changelog, position, end)
    if changes and broker.now_ms() - complete_at_ms > retention_ms:
        raise Unavailable(
            f"copying {changelog} took longer than its delete.retention.ms: raise that"
        )
    await copy.store(changes, position, broker.now_ms())
    return decode_checkpoint((await copy.load([CHECKPOINT_KEY]))[CHECKPOINT_KEY])


async def _next_changes(
    broker: Broker, changelog: Partition, position: int, end: int
) -> tuple[Changes, int]:
    changes: Changes = {}
    while position < end and not changes:
        fetched = await broker.read(changelog, position)
        if fetched.lost:
            raise Unavailable(f"{changelog} has lost the records from offset {position}")
        if fetched.end == position:
            await asyncio.sleep(_MARKER_WAIT_S)
        changes = {record.key: record.value for record in fetched.records if record.key}
        position = fetched.end
    return changes, position
