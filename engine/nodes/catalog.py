"""All versions of all nodes, built by applying writes in order.

Every reader applies the same writes by the same rule, so all agree on which one lost a race.
"""

from collections import Counter
from copy import copy
from typing import Literal

from msgspec import Struct

from ...schemas.canvas import CanvasNode, default_position
from ...schemas.errors import Conflict, NotFound, Stale
from ...schemas.nodes import Node, Position
from ...schemas.topics import Topics
from .bindings import Binding, InputKey
from .graph import chain_depths, check_feedback, reachable
from .plan import Plan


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
    # Each newly read topic's first and next offsets, by partition, when the write was made.
    earliest: dict[str, list[int]] = {}
    now: dict[str, list[int]] = {}
    # Where nodes stand on the console's canvas.
    positions: dict[str, Position] = {}
    format: Literal[1] = 1


class Subscription(Struct, frozen=True):
    """One node's reading of a user's topic, in each way that its versions have read it."""

    node_id: str
    input: InputKey
    revision: int
    starts: list[int]
    bindings: list[Binding]

    @property
    def name(self) -> str:
        return f"{self.node_id}/{self.input.type}/{self.input.branch or ''}"


class Catalog:
    def __init__(self, topics: Topics) -> None:
        self.topics = topics
        self.revision = 0
        self.current: dict[str, Plan] = {}
        self.depths: dict[str, int] = {}
        self.positions: dict[str, Position] = {}
        self.subscriptions: dict[str, dict[tuple[str, InputKey], Subscription]] = {}
        # For each node, the versions that were written with applyToPending.
        self.migrations: dict[str, list[Plan]] = {}
        # Chains, for the nodes in one. Old versions count, since joins may still wait on them.
        # `below` is one link down, `above` all the way up, `families` all that an event can touch.
        self.below: dict[str, list[str]] = {}
        self.above: dict[str, list[str]] = {}
        self.families: dict[str, list[str]] = {}
        self._plans: dict[tuple[str, int], Plan] = {}
        self._latest: dict[str, int] = {}
        self._chain_inputs: dict[str, list[str]] = {}
        self._topics: dict[str, set[str]] = {}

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

    def plan(self, node_id: str, version: int) -> Plan:
        return self._plans[node_id, version]

    def next_version(self, node_id: str) -> int:
        return self._latest.get(node_id, 0) + 1

    def migrated(self, plan: Plan) -> Plan:
        """The version that a join which waits on this one has been migrated to."""
        for newer in self.migrations.get(plan.id, ()):
            if newer.version > plan.version and newer.extends(plan):
                plan = newer
        return plan

    def result_topics(self) -> set[str]:
        named = {topic for plan in self._plans.values() for topic in plan.result_topics.values()}
        return named | {self.topics.merged, self.topics.timeouts, self.topics.failed}

    def topics_read(self) -> list[str]:
        """The users' topics that the nodes read as they are now."""
        return [
            topic
            for topic, readers in self.subscriptions.items()
            if any(
                name in self.current and key in self.current[name].definitions
                for name, key in readers
            )
        ]

    def canvas(self) -> dict[str, CanvasNode]:
        rows: Counter[int] = Counter()
        placed = {}
        for name, plan in self.current.items():
            depth = self.depths.get(name, 0)
            position = self.positions.get(name) or default_position(depth, rows[depth])
            placed[name] = CanvasNode.of(plan.node, position)
            rows[depth] += 1
        return placed

    def topic_revision(self, topic: str) -> int:
        """The last revision that added a reader to this topic."""
        return max((s.revision for s in self.subscriptions.get(topic, {}).values()), default=0)

    def sources(self, node_id: str) -> set[str]:
        """The topics whose records can reach this node's joins, directly or through chains."""
        names = [node_id, *self.above.get(node_id, ())]
        return {self.topics.events}.union(*(self._topics.get(name, ()) for name in names))

    def check(self, edits: list[Edit]) -> tuple[dict[str, Plan], dict[str, int]]:
        """The plans and depths that these edits would leave. Raises if they are refused."""
        plans = dict(self.current)
        for edit in edits:
            if edit.version != self.next_version(edit.id):
                raise Stale(f"node {edit.id} was changed by someone else")
            if edit.node is not None:
                plans[edit.id] = Plan(edit.node, self.topics)
                continue
            if users := [plan.id for plan in plans.values() if edit.id in plan.upstream]:
                raise Conflict(f"node {edit.id} is in the inputNodes of {', '.join(users)}")
            plans.pop(edit.id, None)
        depths = chain_depths(plans)
        check_feedback(plans)
        return plans, depths

    def after(self, write: Write) -> "Catalog":
        """The catalog with this write. This one stays as it is, as a step may be using it."""
        new = copy(self)
        new.current, new.depths = self.check(write.edits)
        new.revision += 1
        new.positions = self.positions | write.positions
        plans = [new.current[edit.id] for edit in write.edits if edit.node is not None]
        new._latest = self._latest | {edit.id: edit.version for edit in write.edits}
        new._plans = self._plans | {(plan.id, plan.version): plan for plan in plans}
        new.migrations = self.migrations | {
            edit.id: [*self.migrations.get(edit.id, ()), new.current[edit.id]]
            for edit in write.edits
            if edit.moves_pending
        }
        if any(plan.upstream for plan in plans):
            new._link(plans)
        if any(plan.bindings for plan in plans):
            new.subscriptions = {topic: dict(found) for topic, found in self.subscriptions.items()}
            new._topics = dict(self._topics)
            for plan in plans:
                for binding in plan.bindings:
                    new._subscribe(plan.id, binding, self.current.get(plan.id), write)
        return new

    def _link(self, plans: list[Plan]) -> None:
        inputs = self._chain_inputs = self._chain_inputs | {
            plan.id: sorted({*self._chain_inputs.get(plan.id, ()), *plan.upstream})
            for plan in plans
            if plan.upstream
        }
        self.below = {}
        for name, upstream in inputs.items():
            for above in upstream:
                self.below.setdefault(above, []).append(name)
        self.above = {name: reachable([name], inputs)[1:] for name in inputs}
        self.families = {
            name: reachable(reachable([name], self.below), inputs) for name in inputs | self.below
        }

    def _subscribe(self, node_id: str, binding: Binding, before: Plan | None, write: Write) -> None:
        key, topic = binding.input, binding.input.topic or ""
        self._topics[node_id] = self._topics.get(node_id, set()) | {topic}
        readers = self.subscriptions.setdefault(topic, {})
        known = readers.get((node_id, key))
        bindings = (
            [b for b in known.bindings if b.definition != binding.definition] if known else []
        )
        # One that comes back has been read all along, for the joins that wait, and must not skip ahead.
        if known and (not binding.from_earliest or (before and key in before.definitions)):
            revision, starts = known.revision, known.starts
        else:
            offsets = write.earliest if binding.from_earliest else write.now
            revision, starts = self.revision, offsets.get(topic, [])
        readers[node_id, key] = Subscription(node_id, key, revision, starts, [*bindings, binding])
