"""From the nodes that a user wants to the edits that get there."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from ...schemas.errors import Invalid
from ...schemas.jsontext import dumps, loads
from ...schemas.nodes import SET_BY_FANIN, Node, NodeChange
from ...schemas.times import format_time
from .catalog import Catalog, Edit, Write
from .fed_commands import check_fed_commands
from .first_names import check_first_names
from .graph import about
from .limits import check_limits
from .plan import Plan, with_defaults


def propose(
    catalog: Catalog,
    nodes: Sequence[Node],
    now_ms: int,
    owner_id: str,
    *,
    apply_to_pending: bool,
    prune: bool = False,
    allow_quorum: bool = False,
) -> tuple[list[Edit], list[NodeChange]]:
    """Raises `Invalid` if any of the nodes is refused. The changes list deletions first."""
    for name, times in Counter(node.id for node in nodes).items():
        if times > 1:
            raise Invalid(f"two nodes are called {name!r}", "_id")
    edits, changes = [], []
    for given in nodes:
        old = catalog.current.get(given.id)
        node = structs.replace(
            with_defaults(given, catalog.topics),
            owner_id=old.node.owner_id if old else owner_id,
            created_at=old.node.created_at if old else format_time(now_ms),
            updated_at=format_time(now_ms),
            version=catalog.next_version(given.id),
        )
        try:
            plan = check_node(catalog, node, now_ms)
            if old and not allow_quorum:
                _check_no_new_quorum(old, plan)
            if old and apply_to_pending:
                _check_extends(old, plan)
        except Invalid as problem:
            raise about(node.id, problem) from None
        fields = _differences(old.node, node) if old else {}
        if old and not fields and not (apply_to_pending and _has_unmigrated_joins(catalog, old)):
            changes.append(NodeChange("unchanged", old.node))
            continue
        changes.append(NodeChange("update" if old else "create", node, fields))
        edits.append(Edit(node.id, plan.version, node, apply_to_pending and old is not None))
    pruned = _to_prune(catalog, nodes, owner_id) if prune else []
    # Last, when the other edits have taken these out of their chains.
    edits += (Edit(node.id, catalog.next_version(node.id), None) for node in pruned)
    catalog.check(edits)
    return edits, [*(NodeChange("delete", node) for node in pruned), *changes]


def check_node(catalog: Catalog, node: Node, now_ms: int) -> Plan:
    """The checks that need no other node. What its stored version has is not refused again."""
    old = catalog.current.get(node.id)
    check_limits(node, old.node if old else None)
    _check_new_names(node, old)
    check_first_names(node, old.node if old else None)
    check_fed_commands(node)
    plan = catalog.compile(node)
    # Hours that are only dates run out, and an unchanged node must still apply then.
    if not old or (old.timeout_ms, old.node.business_hours) != (
        plan.timeout_ms,
        node.business_hours,
    ):
        plan.check_deadline(now_ms)
    return plan


def _to_prune(catalog: Catalog, kept: Sequence[Node], owner_id: str) -> list[Node]:
    """Each comes before those that are its inputs."""
    if not kept:
        raise Invalid("needs at least one node to keep, or it would delete them all", "prune")
    names, depths = {node.id for node in kept}, catalog.chains.depths
    others = (plan.node for name, plan in catalog.current.items() if name not in names)
    owned = (node for node in others if node.owner_id == owner_id)
    return sorted(owned, key=lambda node: (-depths.get(node.id, 0), node.id))


def define(
    catalog: Catalog,
    nodes: Sequence[Node],
    now_ms: int,
    *,
    apply_to_pending: bool = False,
    allow_quorum: bool = False,
) -> Write:
    """The write that creates or updates these nodes, where nobody else writes to the catalog."""
    edits, _ = propose(
        catalog,
        nodes,
        now_ms,
        "default",
        apply_to_pending=apply_to_pending,
        allow_quorum=allow_quorum,
    )
    return Write("", edits)


def unmovable_versions(catalog: Catalog, change: NodeChange) -> list[int]:
    """The versions whose joins stay where they are when this change is made with applyToPending."""
    older = catalog.versions(change.node.id)
    if change.action == "create" or not older:
        # A node of this id may have been deleted, and the new one takes on none of its joins.
        return [plan.version for plan in older]
    new = catalog.compile(change.node)
    return [plan.version for plan in older if not new.extends(catalog.migrated(plan))]


def editable_fields(node: Node) -> dict[str, Any]:
    return {name: value for name, value in loads(dumps(node)).items() if name not in SET_BY_FANIN}


def _has_unmigrated_joins(catalog: Catalog, plan: Plan) -> bool:
    return plan.version > 1 and plan not in catalog.migrations.get(plan.id, ())


def _check_new_names(node: Node, old: Plan | None) -> None:
    for index, given in enumerate(node.input_nodes):
        name = given.node_id
        if name != name.strip() and not (old and name in old.positions):
            problem = f"{name!r} starts or ends with space, which each event would have to repeat"
            raise Invalid(problem, f"inputNodes[{index}].nodeId")


def _check_no_new_quorum(old: Plan, new: Plan) -> None:
    count = old.node.expected_branch_count
    if count == len(old.inputs) < len(new.inputs) and count == new.node.expected_branch_count:
        problem = (
            f"{count} was all the inputNodes and would become a quorum: change it too, or "
            "confirm that with allowQuorum (--allow-quorum)"
        )
        raise Invalid(problem, "expectedBranchCount")


def _check_extends(old: Plan, new: Plan) -> None:
    if not new.extends(old):
        problem = "applyToPending can add inputs after the last, but not remove or reorder them"
        raise Invalid(
            problem if old.inputs else "waiting joins of an open node stay open", "inputNodes"
        )


def _differences(old: Node, new: Node) -> dict[str, tuple[Any, Any]]:
    before, after = editable_fields(old), editable_fields(new)
    return {
        name: (before.get(name), after.get(name))
        for name in before | after
        if (name in before, dumps(before.get(name))) != (name in after, dumps(after.get(name)))
    }
