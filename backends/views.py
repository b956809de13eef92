"""Questions about the shards' state that both the workers and the service ask."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from ..engine.joins.stored import node_of, waiting_index
from ..engine.nodes.catalog import Catalog
from ..engine.state import Changes, last_due_at
from .ports import ShardView, StateView, WorkingCopy

Views = Sequence[StateView]

_PAGE_ENTRIES = 1000


async def load_all(view: StateView | WorkingCopy, keys: Sequence[bytes]) -> Changes:
    found: Changes = {}
    while missing := [key for key in keys if key not in found]:
        found |= await view.load(missing)
    return found


async def entries_of(
    view: StateView | WorkingCopy, index: bytes
) -> AsyncIterator[tuple[bytes, bytes]]:
    """The keys and values of a whole index."""
    after = None
    while page := await view.page(index, after, _PAGE_ENTRIES):
        for key, value in (await load_all(view, [key for _, key in page])).items():
            if value is not None:
                yield key, value
        after = page[-1]


async def count_waiting(views: Views, catalog: Catalog) -> dict[str, int]:
    sizes: Counter[bytes] = Counter()
    for own in await asyncio.gather(*(view.sizes() for view in views)):
        sizes.update(own)
    return {name: sizes[waiting_index(name)] for name in catalog.current}


async def overdue_nodes(views: Sequence[ShardView], before_ms: int) -> list[str]:
    """Those with a timeout, or a held event, that was due by then."""
    found = await asyncio.gather(*(view.overdue(last_due_at(before_ms)) for view in views))
    return sorted({node_of(index) for indexes in found for index in indexes})
