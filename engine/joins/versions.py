"""Which version of its node an arrival is for, when the node has changed since it was read.

An arrival is judged as of its reading. It ends in one of four ways, and has no other exit: a join
uses it, it is held, it is rejected, or it is an offer that no join takes, which a metric counts.
"""

from typing import Final

from ...schemas.errors import Invalid
from ..nodes.budget import Budget
from ..nodes.catalog import Catalog
from ..nodes.plan import Plan
from .admission import Refusal, check_deadline
from .arrivals import Arrival
from .bound import read_again
from .markers import Marker


class Unclaimed:
    """The exit of an offer: the node as it was read does not want the record, and no old join does."""


UNCLAIMED: Final = Unclaimed()

# What takes an arrival's place: the events of its record by another reading, or its exit.
Instead = Arrival | Refusal | Unclaimed


def for_waiting(
    catalog: Catalog, plan: Plan, arrived: Arrival, budget: Budget
) -> list[Instead] | None:
    """None if a join on this version takes the arrival as it was read."""
    key = arrived.input
    if key is None or (plan.version == arrived.version and not arrived.is_offer):
        return None
    definition = plan.definitions.get(key)
    if definition is None:
        # This version has no say on the topic, so the record counts as any event from elsewhere.
        return [UNCLAIMED] if _is_offer(catalog, arrived) else None
    if arrived.definition is not None:
        return None if arrived.definition == definition else [UNCLAIMED]
    if key.topic is None or (
        not arrived.is_offer
        and definition == catalog.plan(plan.id, arrived.version).definitions[key]
    ):
        return None
    if again := read_again(catalog, plan, arrived, budget):
        return [
            Refusal("invalid_event", str(own)) if isinstance(own, Invalid) else own for own in again
        ]
    if arrived.is_offer:
        return [UNCLAIMED]
    if plan.version > arrived.version:
        return None
    problem = (
        f"the join waits on version {plan.version} of its node, which does not read this record"
    )
    return [Refusal("old_version", problem)]


def with_siblings(catalog: Catalog, arrived: Arrival, budget: Budget) -> list[Instead]:
    """All the events that it stands for. Those that could not be made are dead letters already."""
    again = read_again(catalog, catalog.plan(arrived.node_id, arrived.version), arrived, budget)
    return [own for own in again if isinstance(own, Arrival)]


def for_opening(
    catalog: Catalog, arrived: Arrival, ended: Marker | None, budget: Budget
) -> Plan | Refusal | Unclaimed:
    """The version on which it opens a join, where none waits."""
    node, is_offer = arrived.slot.node, arrived.input is not None and _is_offer(catalog, arrived)
    if arrived.terms is not None and (refusal := check_deadline(arrived)):
        return refusal
    plan = node.current
    if arrived.version and (plan is None or plan.version != arrived.version):
        plan = catalog.migrated(catalog.plan(node.id, arrived.version))
    if plan is None:
        return UNCLAIMED if is_offer else Refusal("unknown_node", f"there is no node {node.id!r}")
    attempt = 1 if arrived.terms is None else arrived.terms.attempt
    if ended is not None and attempt <= ended.attempt:
        then = catalog.plan(node.id, ended.version)
        # With nothing to remember, its marker is only for lookups.
        if then.remember_ms:
            if for_waiting(catalog, then, arrived, budget) == [UNCLAIMED]:
                return UNCLAIMED
            return Refusal("late", f"the join had already ended: {ended.outcome}", ended.outcome)
    if is_offer:
        return UNCLAIMED
    if not plan.is_active:
        return Refusal("inactive_node", "the node is switched off")
    if arrived.type == "release":
        return Refusal("not_waiting", "there is no waiting join to release")
    return plan


def _is_offer(catalog: Catalog, arrived: Arrival) -> bool:
    if arrived.definition is None or arrived.input is None:
        return arrived.is_offer
    current = catalog.current.get(arrived.node_id)
    return current is None or current.definitions.get(arrived.input) != arrived.definition
