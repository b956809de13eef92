"""Questions about the shards' state that both the workers and the service ask."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from itertools import chain

from ..engine import parking
from ..engine.joins.stored import is_timer_key, node_of, waiting_index
from ..engine.nodes.catalog import Catalog
from ..engine.nodes.subscriptions import Subscriptions
from ..engine.state import Changes, time_of
from .checkpoint import CHECKPOINT_KEY, Checkpoint, decode_checkpoint
from .ports import StateView, WorkingCopy

Views = Sequence[StateView]

_PAGE_ENTRIES = 1000


async def load_all(view: StateView | WorkingCopy, keys: Sequence[bytes]) -> Changes:
    found: Changes = {}
    while missing := [key for key in keys if key not in found]:
        found |= await view.load(missing)
    return found


async def load_checkpoint(view: StateView | WorkingCopy) -> Checkpoint:
    return decode_checkpoint((await view.load([CHECKPOINT_KEY]))[CHECKPOINT_KEY])


async def entries_of(
    view: StateView | WorkingCopy, index: bytes
) -> AsyncIterator[tuple[bytes, bytes]]:
    """The keys and values of a whole index."""
    async for keys in _pages_of(view, index):
        for key, value in (await load_all(view, keys)).items():
            if value is not None:
                yield key, value


async def _pages_of(view: StateView | WorkingCopy, index: bytes) -> AsyncIterator[list[bytes]]:
    after = None
    while page := await view.page(index, after, _PAGE_ENTRIES):
        yield [key for _, key in page]
        after = page[-1]


async def count_waiting(views: Views, catalog: Catalog) -> dict[str, int]:
    """For each node, and for each deleted one on which joins still wait."""
    sizes: Counter[bytes] = Counter()
    for own in await asyncio.gather(*(view.sizes() for view in views)):
        sizes.update(own)
    deleted = sorted({name for name, _ in catalog.replaced} - catalog.current.keys())
    names = [*catalog.current, *(name for name in deleted if sizes[waiting_index(name)])]
    return {name: sizes[waiting_index(name)] for name in names}


async def count_parked(view: StateView | WorkingCopy, indexes: Iterable[bytes]) -> Counter[str]:
    """By topic, the records in those of these indexes that have parked ones."""
    counts: Counter[str] = Counter()
    for index in indexes:
        if topic := parking.parked_topic(index):
            async for keys in _pages_of(view, index):
                counts[topic] += sum(map(parking.count_in, keys))
    return counts


def overdue_nodes(
    dues: Iterable[Mapping[bytes, int]], catalog: Catalog, subscriptions: Subscriptions, now_ms: int
) -> dict[str, int]:
    """For how long each node has had a timeout or an event due, beyond its grace."""
    earliest: dict[str, int] = {}
    for index, due in chain.from_iterable(own.items() for own in dues):
        if time_of(due) < now_ms:
            earliest[node_of(index)] = min(due, earliest.get(node_of(index), due))
    overdue = {}
    for node_id, due in sorted(earliest.items()):
        read = subscriptions.waited_for_by(node_id)
        overdue[node_id] = now_ms - time_of(due) - max((s.grace_ms for s in read), default=0)
    return overdue


class Overdue:
    """The nodes that have had something due for at least so long, and what that is."""

    def __init__(
        self,
        dues: Sequence[Mapping[bytes, int]],
        catalog: Catalog,
        subscriptions: Subscriptions,
        now_ms: int,
        least_ms: int,
    ) -> None:
        self._late_ms: dict[str, dict[str, int]] = {}
        for what, of_joins in (("timeouts", True), ("events", False)):
            own = ({i: due for i, due in d.items() if is_timer_key(i) == of_joins} for d in dues)
            late = overdue_nodes(own, catalog, subscriptions, now_ms)
            self._late_ms[what] = {name: ms for name, ms in late.items() if ms >= least_ms}
        self.nodes = sorted({name for late in self._late_ms.values() for name in late})

    def what_of(self, names: Sequence[str]) -> str:
        """Such as "timeouts and events"."""
        return " and ".join(what for what, late in self._late_ms.items() if late.keys() & names)

    def longest_ms(self, names: Sequence[str]) -> int:
        return max(late.get(name, 0) for late in self._late_ms.values() for name in names)
