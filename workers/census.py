"""How many of a shard's joins and held events wait on each version of a node.

An old definition retires when none does in any shard. The counts are entries of their own, as in the
checkpoint all of them would be written with every transaction.
"""

from collections import Counter
from collections.abc import Mapping

from ..backends.ports import WorkingCopy
from ..backends.views import entries_of
from ..engine.joins.stored import CENSUS_INDEX, census_entry, decode_census_entry
from ..engine.nodes.catalog import Catalog
from ..engine.nodes.subscriptions import Usage
from ..engine.state import Changes

# A node's id, and the number of one of its versions.
Version = tuple[str, int]


class Census:
    def __init__(self) -> None:
        self._counts: Counter[Version] = Counter()
        self._changed: dict[Version, None] = {}

    async def load(self, copy: WorkingCopy) -> None:
        async for key, value in entries_of(copy, CENSUS_INDEX):
            node_id, version, count = decode_census_entry(key, value)
            self._counts[node_id, version] = count

    def add(self, changes: Mapping[Version, int]) -> None:
        for version, change in changes.items():
            if change:
                self._counts[version] += change
                self._changed[version] = None
                assert self._counts[version] >= 0, "more joins have ended than were counted"
                if not self._counts[version]:
                    del self._counts[version]

    def take_changes(self) -> Changes:
        changed, self._changed = self._changed, {}
        return dict(census_entry(*version, self._counts[version]) for version in changed)

    def usage(self, catalog: Catalog, settled: int) -> Usage:
        """No arrival that was read before revision `settled` may still be on its way here."""
        old = [version for version in self._counts if version in catalog.replaced]
        # A held event opens its join on the version that this one has been migrated to.
        old += [(name, catalog.migrated(catalog.plan(name, n)).version) for name, n in old]
        in_use = {catalog.replaced[version] for version in old if version in catalog.replaced}
        return Usage(settled, tuple(sorted(in_use)))
