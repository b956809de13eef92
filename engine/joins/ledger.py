"""The joins that one step touches: decoded once, written back once, and paged when they grow."""

from typing import Final, final

from ..nodes.catalog import Catalog
from ..nodes.plan import Plan
from ..state import NEVER, UNINDEXED, due_at, mark_key, timed
from ..step import Loads, Step
from .admission import identity
from .join import CONTEXT, Join, Slot
from .stored import (
    branch_key,
    decode_page,
    decode_slot,
    encode_page,
    encode_slot,
    names_in,
    page_key,
    page_keys,
)

# An event rewrites its join's slot, so a slot is kept below this, however large the join is.
PAGE_BYTES: Final = 4096


@final
class Ledger:
    def __init__(self, step: Step, catalog: Catalog) -> None:
        self._step = step
        self._catalog = catalog
        self.slots: dict[bytes, Slot] = {}
        # The node of each slot that has changed.
        self.changed: dict[bytes, str] = {}
        # Slots that came from the store with pages, and so may have branches that are not loaded.
        self.paged: set[bytes] = set()

    def slot(self, key: bytes) -> Slot:
        slot = self.slots.get(key)
        if slot is None:
            slot = self.slots[key] = decode_slot(self._step.loaded[key])
            if slot.join is not None and slot.join.pages:
                self.paged.add(key)
        return slot

    def earlier_status(self, join: Join, marker_key: bytes, branch: int | str) -> str | None:
        by_name = isinstance(branch, str)
        for report in join.reports:
            if (report.name if by_name else report.index) == branch:
                return report.status
        if not join.pages:
            return None
        key = branch_key(marker_key, branch)
        stored = self._step.changes.get(key, self._step.loaded.get(key))
        return stored.decode() if stored else None

    def turn_page(self, plan: Plan, join: Join, marker_key: bytes) -> None:
        """Move the reports out of the slot."""
        changes = self._step.changes
        changes[page_key(marker_key, join.pages)] = encode_page(join.reports)
        for report in join.reports:
            if report.index != CONTEXT:
                key = branch_key(marker_key, identity(plan, join, report))
                changes[key] = report.status.encode()
        join.reports, join.unpaged_size = [], 0
        join.pages += 1

    def read_pages(self, key: bytes, join: Join) -> Loads:
        """Put all of the join's reports in `join.reports`."""
        keys = page_keys(mark_key(key), join)
        yield from self._step.need(keys)
        older = [r for page in keys for r in decode_page(self._step.get(page) or b"")]
        join.reports = older + join.reports
        self._step.size += join.size

    def drop_pages(self, plan: Plan, join: Join, marker_key: bytes) -> None:
        changes = self._step.changes
        changes.update(dict.fromkeys(page_keys(marker_key, join)))
        for report in join.reports:
            if report.index != CONTEXT:
                changes[branch_key(marker_key, identity(plan, join, report))] = None

    def due(self, node_id: str, join: Join) -> int:
        if join.deadline is None:
            return NEVER
        # Held events have rank 0. Of equal deadlines, the upstream one comes first.
        return due_at(join.deadline, 1 + self._catalog.depths.get(node_id, 0))

    def plan_of(self, key: bytes, join: Join) -> Plan:
        return self._catalog.plan(names_in(key)[0], join.version)

    def write_back(self) -> None:
        changes, loaded = self._step.changes, self._step.loaded
        for key, node_id in self.changed.items():
            slot = self.slots[key]
            if slot.join is not None:
                changes[key] = timed(self.due(node_id, slot.join), encode_slot(slot))
            elif slot.queue is not None:
                changes[key] = timed(UNINDEXED, encode_slot(slot))
            elif loaded[key] is not None:
                changes[key] = None
