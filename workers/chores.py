"""What a worker does now and then, beside its shards' loops."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ..schemas.errors import Unavailable
from .context import Context
from .shard import Shard

log = logging.getLogger(__name__)

DISCOVER_S = 1.0


async def every(seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        try:
            await chore()
        except Unavailable as error:
            log.warning("%s", error)


async def discover(context: Context) -> None:
    """New nodes, and what has become of the sources. Raises `Misconfigured` if the deployment has gone."""
    # In this order, as reading the nodes fails while the node log is in doubt.
    await context.sources.survey()
    await context.sources.latest_catalog()


async def trim_inboxes(context: Context, shards: list[Shard]) -> None:
    """Up to the committed checkpoints, behind which no owner of the shard will read again."""
    saved = {shard.reader.inbox: shard.saved.positions.get(shard.reader.inbox) for shard in shards}
    await context.broker.trim({inbox: offset for inbox, offset in saved.items() if offset})
