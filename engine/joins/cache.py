"""The joins that one step touches: decoded once, written back once, and paged when they grow."""

from typing import Final, final

from ..nodes.catalog import Catalog
from ..nodes.plan import Plan
from ..state import NEVER, UNINDEXED, due_at
from ..step import Loads, Step
from .admission import identity
from .arrivals import Arrival
from .join import CONTEXT, Join
from .slots import NodeView, Slot
from .stored import (
    branch_key,
    decode_page,
    decode_slot,
    encode_page,
    encode_slot,
    page_key,
    page_keys,
)

# An event rewrites its join's slot, so a slot is kept below this, however large the join is.
PAGE_BYTES: Final = 4096


@final
class JoinCache:
    def __init__(self, step: Step, catalog: Catalog) -> None:
        self._step = step
        self._catalog = catalog
        self._nodes: dict[str, NodeView] = {}
        self._latest: NodeView | None = None
        self._slots: dict[bytes, Slot] = {}
        # The keys of all slots so far, and of their markers.
        self.keys: list[bytes] = []

    def node(self, node_id: str) -> NodeView:
        # Each event brings a new string, which takes longer to hash than to compare.
        if self._latest is not None and self._latest.id == node_id:
            return self._latest
        node = self._nodes.get(node_id)
        if node is None:
            node = self._nodes[node_id] = NodeView(node_id, self._catalog)
        self._latest = node
        return node

    def slot(self, node_id: str, execution: bytes) -> Slot:
        """A slot that is yet to be read. Those that chains link it to are noted with it."""
        slot = self._slot(node_id, execution)
        for name in slot.node.linked:
            self._slot(name, execution)
        return slot

    def family_keys(self, slot: Slot) -> list[bytes]:
        """The keys that must be loaded before this slot is touched."""
        family = [self._slot(name, slot.execution) for name in slot.node.linked] or [slot]
        return [key for member in family for key in (member.key, member.marker_key)]

    def read(self, slot: Slot) -> Slot:
        if not slot.is_read:
            slot.is_read = True
            if (value := self._step.loaded[slot.key]) is not None:
                slot.was_stored = True
                slot.join, slot.held = decode_slot(value)
                if slot.join is not None:
                    slot.was_paged, slot.stored_version = slot.join.pages > 0, slot.join.version
        return slot

    def relative(self, slot: Slot, node_id: str) -> Slot:
        """What another node in its chain has of the same execution."""
        return self.read(self._slot(node_id, slot.execution))

    def earlier_status(self, slot: Slot, join: Join, branch: int | str) -> str | None:
        for report in join.reports:
            if report.index == branch if isinstance(branch, int) else report.name == branch:
                return report.status
        if not join.pages:
            return None
        key = branch_key(slot.marker_key, branch)
        stored = self._step.changes.get(key, self._step.loaded.get(key))
        return stored.decode() if stored else None

    def turn_page(self, slot: Slot, plan: Plan, join: Join) -> None:
        """Move the reports out of the slot."""
        changes = self._step.changes
        changes[page_key(slot.marker_key, join.pages)] = encode_page(join.reports)
        for report in join.reports:
            if report.index != CONTEXT:
                key = branch_key(slot.marker_key, identity(plan, join, report))
                changes[key] = report.status.encode()
        join.reports, join.unpaged_size = [], 0
        join.pages += 1

    def read_pages(self, slot: Slot, join: Join) -> Loads:
        """Put all of the join's reports in `join.reports`."""
        keys = page_keys(slot.marker_key, join)
        yield from self._step.need(keys)
        older = [r for page in keys for r in decode_page(self._step.require(page))]
        join.reports = older + join.reports
        self._step.size += join.size

    def drop_pages(self, slot: Slot, plan: Plan, join: Join) -> None:
        changes = self._step.changes
        changes.update(dict.fromkeys(page_keys(slot.marker_key, join)))
        for report in join.reports:
            if report.index != CONTEXT:
                changes[branch_key(slot.marker_key, identity(plan, join, report))] = None

    def count_event(self, arrived: Arrival, change: int) -> None:
        """One that waits keeps its node's version in force, and those that its result would reach."""
        node = self.node(arrived.node_id)
        self._count(node, arrived.version, change)
        if node.below:
            if arrived.revision not in node.below_at:
                node.below_at[arrived.revision] = self._catalog.below_at(node.id, arrived.revision)
            for plan in node.below_at[arrived.revision]:
                self._step.count_waiting(plan.id, plan.version, change)

    def write_back(self) -> None:
        changes = self._step.changes
        for slot in self._slots.values():
            if not slot.has_changed:
                continue
            if slot.node.is_counted:
                self._count_join(slot.node, slot.stored_version, -1)
                self._count_join(slot.node, 0 if slot.join is None else slot.join.version, 1)
            if slot.join is not None or slot.held is not None:
                changes[slot.key] = encode_slot(
                    self._step.scratch(), self._due(slot), slot.join, slot.held
                )
            elif slot.was_stored:
                changes[slot.key] = None
        for node in self._nodes.values():
            if node.waiting:
                self._step.count_waiting(node.id, node.version, node.waiting)

    def _count_join(self, node: NodeView, version: int, change: int) -> None:
        if not version:
            return
        plan = node.current if version == node.version else self._catalog.plan(node.id, version)
        if plan is not None and plan.is_counted:
            self._count(node, version, change)

    def _count(self, node: NodeView, version: int, change: int) -> None:
        if version == node.version:
            node.waiting += change
        else:
            self._step.count_waiting(node.id, version, change)

    def _due(self, slot: Slot) -> int:
        if slot.join is None:
            return UNINDEXED
        if slot.join.deadline is None:
            return NEVER
        # Held events have rank 0. Of equal deadlines, the upstream one comes first.
        return due_at(slot.join.deadline, 1 + slot.node.depth)

    def _slot(self, node_id: str, execution: bytes) -> Slot:
        node = self.node(node_id)
        key = node.key_start + execution
        slot = self._slots.get(key)
        if slot is None:
            slot = self._slots[key] = Slot(node, execution, key)
            self.keys.append(key)
            self.keys.append(slot.marker_key)
        return slot
