"""Questions about the shards' state that both the workers and the service ask."""

import asyncio
from collections import Counter
from collections.abc import Sequence

from ..engine.joins.stored import waiting_index
from ..engine.nodes.catalog import Catalog
from ..engine.state import Changes
from .ports import StateView

Views = Sequence[StateView]


async def load_all(view: StateView, keys: Sequence[bytes]) -> Changes:
    found: Changes = {}
    while missing := [key for key in keys if key not in found]:
        found |= await view.load(missing)
    return found


async def count_waiting(views: Views, catalog: Catalog) -> dict[str, int]:
    sizes: Counter[bytes] = Counter()
    for own in await asyncio.gather(*(view.sizes() for view in views)):
        sizes.update(own)
    return {name: sizes[waiting_index(name)] for name in catalog.current}
