"""All versions of all nodes, built by applying writes in order.

Every reader applies the same writes by the same rule, so all agree on which one lost a race. A write
costs only as much as the nodes that it is linked to: what takes all nodes to work out is left until
it is asked for.
"""

from collections import ChainMap, Counter
from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Literal, cast

from msgspec import Struct

from ...schemas.canvas import CanvasNode, default_position
from ...schemas.errors import Conflict, NotFound, Stale
from ...schemas.nodes import Node, Position
from ...schemas.topics import Topics
from .bindings import Binding
from .graph import Chains, Links, chain_depths, check_feedback
from .ordering import Ordering
from .plan import Plan
from .subscriptions import OldVersion, Reading, Start, Subscriptions, Usage

_NOTHING_RETIRED = Usage()


class Edit(Struct):
    """A node's next version, or with no `node` its deletion."""

    id: str
    version: int
    node: Node | None
    moves_pending: bool = False


class Write(Struct, tag_field="type", tag="write"):
    """Edits that take effect together or not at all."""

    id: str
    edits: list[Edit]
    # For each topic that the nodes read: its first and next offsets, by partition, and its id.
    earliest: dict[str, list[int]] = {}
    now: dict[str, list[int]] = {}
    topic_ids: dict[str, bytes] = {}
    # For a topic that the writer was not allowed to describe, a broker's time instead.
    hidden_at_ms: dict[str, int] = {}
    # A broker's time at the write, if the nodes read any topic.
    at_ms: int = 0
    # From a worker, with no edits: these nodes have met an event that is not in place.
    out_of_place: list[str] = []
    # Where nodes stand on the console's canvas. Only 0.1 kept that here.
    positions: dict[str, Position] = {}
    format: Literal[1] = 1


class Catalog:
    def __init__(self, topics: Topics) -> None:
        self.topics = topics
        self.revision = 0
        # Writes have random ids, so this tells one store's nodes from another's.
        self.first_write_id: str | None = None
        # The last revision that added or replaced a version which is counted.
        self.counted_revision = 0
        self.current: dict[str, Plan] = {}
        self.replaced: dict[tuple[str, int], OldVersion] = {}
        # The nodes of which any version is counted.
        self.counted: set[str] = set()
        self._out_of_place: set[str] = set()
        self._plans: dict[tuple[str, int], Plan] = {}
        self._written_at: dict[tuple[str, int], int] = {}
        self._latest: dict[str, int] = {}
        self._readings: list[Reading] = []
        self._applied_to_pending: list[Plan] = []
        self._positions: dict[str, Position] = {}
        self._links = Links()
        self._subscriptions: Subscriptions | None = None
        # A node is compiled when it is proposed, and then wanted again to check and to apply it.
        self._last_compiled: dict[str, tuple[Node, Plan]] = {}

    def require(self, node_id: str) -> Plan:
        if node_id not in self.current:
            raise NotFound(f"there is no merge node {node_id!r}")
        return self.current[node_id]

    def require_version(self, node_id: str, version: str) -> Plan:
        for (name, number), plan in self._plans.items():
            if (name, str(number)) == (node_id, version):
                return plan
        raise NotFound(f"there is no version {version!r} of a merge node {node_id!r}")

    def has_known(self, node_id: str) -> bool:
        return node_id in self._latest

    def known(self) -> list[str]:
        """The ids of all nodes, also those that have been deleted."""
        return list(self._latest)

    def plan(self, node_id: str, version: int) -> Plan:
        return self._plans[node_id, version]

    def versions(self, node_id: str | None = None) -> list[Plan]:
        """Of one node or of all, oldest first."""
        if node_id is None:
            return list(self._plans.values())
        keys = ((node_id, version) for version in range(1, self.next_version(node_id)))
        return [self._plans[key] for key in keys if key in self._plans]

    def least_remember_ms(self, node_id: str) -> int:
        return min(plan.remember_ms for plan in self.versions(node_id))

    def next_version(self, node_id: str) -> int:
        return self._latest.get(node_id, 0) + 1

    @cached_property
    def chains(self) -> Chains:
        return Chains(self._plans.values(), self.current)

    def plan_at(self, node_id: str, revision: int) -> Plan | None:
        """The version that was current then."""
        for version in range(self._latest.get(node_id, 0), 0, -1):
            if self._written_at.get((node_id, version), revision + 1) <= revision:
                old = self.replaced.get((node_id, version))
                return None if old and old.replaced_at <= revision else self.plan(node_id, version)
        return None

    def below_at(self, node_id: str, revision: int) -> list[Plan]:
        """The versions that its results could reach then, through chains."""
        names, found = [node_id], {}
        for name in names:
            for below in self.chains.below.get(name, ()):
                plan = self.plan_at(below, revision)
                if below not in found and plan and name in plan.upstream:
                    found[below] = plan
                    names.append(below)
        return list(found.values())

    @cached_property
    def migrations(self) -> dict[str, list[Plan]]:
        """For each node, the versions that were written with applyToPending."""
        found: dict[str, list[Plan]] = {}
        for plan in self._applied_to_pending:
            found.setdefault(plan.id, []).append(plan)
        return found

    def migrated(self, plan: Plan) -> Plan:
        """The version that a join which waits on this one has been migrated to."""
        for newer in self.migrations.get(plan.id, ()):
            if newer.version > plan.version and newer.extends(plan):
                plan = newer
        return plan

    def subscriptions(self, usage: Usage = _NOTHING_RETIRED) -> Subscriptions:
        if self._subscriptions is None or self._subscriptions.usage != usage:
            in_force = [
                plan
                for key, plan in self._plans.items()
                if key not in self.replaced or usage.includes(self.replaced[key])
            ]
            latest = {plan.id: plan for plan in self._plans.values()}
            ordering = Ordering(in_force, self.current, latest, self._out_of_place)
            self._subscriptions = Subscriptions(self._readings, self.replaced, usage, ordering)
        return self._subscriptions

    def result_topics(self) -> set[str]:
        named = {topic for plan in self._plans.values() for topic in plan.result_topics.values()}
        return named | {self.topics.merged, self.topics.timeouts, self.topics.failed}

    def warning_topics(self) -> set[str]:
        return {plan.warning_topic for plan in self._plans.values() if plan.warn_at}

    def publish_topics(self) -> set[str]:
        entries = (own for plan in self._plans.values() for own in plan.node.publish or ())
        return {own.topic for own in entries if own.topic}

    def placed(self, positions: Mapping[str, Position]) -> dict[str, Position]:
        """Where those of the current nodes stand that somebody has placed."""
        given = {**self._positions, **positions}
        return {name: given[name] for name in self.current if name in given}

    def canvas(self, positions: Mapping[str, Position]) -> dict[str, CanvasNode]:
        rows: Counter[int] = Counter()
        placed, found = self.placed(positions), {}
        for name, plan in self.current.items():
            depth = self.chains.depths.get(name, 0)
            position = placed.get(name) or default_position(depth, rows[depth])
            found[name] = CanvasNode.of(plan.node, position)
            rows[depth] += 1
        return found

    def compile(self, node: Node) -> Plan:
        last = self._last_compiled.get(node.id)
        if last is None or last[0] is not node:
            last = self._last_compiled[node.id] = node, Plan(node, self.topics)
        return last[1]

    def forget_proposed(self) -> None:
        """Nodes that were compiled and never written would otherwise stay in memory."""
        self._last_compiled.clear()

    def check(self, edits: list[Edit]) -> None:
        """Raises if these edits are refused."""
        edited: dict[str, Plan | None] = {}
        added = Links()
        plans = ChainMap(edited, cast(dict[str, Plan | None], self.current))
        for edit in edits:
            if edit.version != self.next_version(edit.id):
                raise Stale(f"node {edit.id} was changed by someone else")
            if edit.node is None:
                names = dict.fromkeys([*self._links.below(edit.id), *added.below(edit.id)])
                if users := [n for n in names if (plan := plans[n]) and edit.id in plan.upstream]:
                    raise Conflict(f"node {edit.id} is in the inputNodes of {', '.join(users)}")
            edited[edit.id] = new = None if edit.node is None else self.compile(edit.node)
            if new:
                added.add(new)
        affected = self._links.around(edited, plans)
        chain_depths(affected)
        check_feedback(affected)

    def after(self, write: Write) -> "Catalog":
        """The catalog with this write. This one stays as it is, as a step may be using it."""
        new = self.copy()
        new.apply(write)
        return new

    def copy(self) -> "Catalog":
        new = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | list | set | Links) and name != "_last_compiled":
                setattr(new, name, value.copy())
        return new

    def apply(self, write: Write) -> None:
        """Only for a catalog that nothing else has yet. Raises, and changes nothing, if it is refused."""
        self.check(write.edits)
        self.revision += 1
        self.first_write_id = self.first_write_id or write.id
        self._positions |= write.positions
        self._out_of_place.update(write.out_of_place)
        for edit in write.edits:
            self._edit(edit, write)
        self._subscriptions = None
        for derived in ("chains", "migrations"):
            vars(self).pop(derived, None)

    def _edit(self, edit: Edit, write: Write) -> None:
        self._latest[edit.id] = edit.version
        if old := self.current.get(edit.id):
            self._links.remove(old)
            self.replaced[old.id, old.version] = OldVersion(self.revision, old.id)
            if old.is_counted:
                self.counted_revision = self.revision
        if edit.node is None:
            self.current.pop(edit.id, None)
            return
        plan = self.current[edit.id] = self.compile(edit.node)
        self._plans[plan.id, plan.version] = plan
        self._written_at[plan.id, plan.version] = self.revision
        self._links.add(plan)
        if edit.moves_pending:
            self._applied_to_pending.append(plan)
        if plan.is_counted:
            self.counted.add(plan.id)
            self.counted_revision = self.revision
        for key, bindings in plan.bindings_by_input.items():
            is_added = old is None or key not in old.definitions
            start = self._start(write, bindings[0], is_new=old is None) if is_added else None
            self._readings.append(Reading(plan.id, plan.version, bindings, start))

    def _start(self, write: Write, binding: Binding, *, is_new: bool) -> Start:
        topic = binding.input.topic or ""
        return Start(
            self.revision,
            binding.from_earliest,
            write.topic_ids.get(topic, b""),
            write.earliest.get(topic, []),
            write.now.get(topic, []),
            write.hidden_at_ms.get(topic),
            write.at_ms,
            is_new and binding.from_earliest,
        )
