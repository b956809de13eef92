"""The checks that a set of nodes must pass together."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from ...schemas.errors import Invalid
from ...schemas.limits import MAX_CHAIN_NODES
from .plan import Plan


def about(node_id: str, problem: Invalid) -> Invalid:
    """The same problem, saying which node has it."""
    return type(problem)(f"{problem.message} (node {node_id})", problem.field)


def chain_depths(plans: Mapping[str, Plan]) -> dict[str, int]:
    """For each node in a chain, how many stand before it at most."""
    links = {name: plan.upstream for name, plan in plans.items() if plan.upstream}
    for node_id, upstream in links.items():
        for name in upstream:
            if name not in plans:
                raise about(node_id, Invalid(f"there is no merge node {name!r}", "inputNodes"))
    depths: dict[str, int] = {}
    try:
        for name in TopologicalSorter(links).static_order():
            depths[name] = max((depths[up] + 1 for up in plans[name].upstream), default=0)
            if depths[name] >= MAX_CHAIN_NODES:
                problem = f"a chain may have {MAX_CHAIN_NODES} nodes at most"
                raise about(name, Invalid(problem, "inputNodes"))
    except CycleError as error:
        loop = " -> ".join(error.args[1])
        raise Invalid(f"a node would wait for itself: {loop}", "inputNodes") from None
    return depths


def check_feedback(plans: Mapping[str, Plan]) -> None:
    """Refuse any way, through topics and chains, from a node's results back to its inputs."""
    fed_by: dict[str, set[str]] = defaultdict(set)
    for name, plan in plans.items():
        if not (plan.upstream or plan.bindings):
            continue
        fed_by[name].update(plan.upstream, (f"topic {b.input.topic}" for b in plan.bindings))
        for topic in plan.result_topics.values():
            fed_by[f"topic {topic}"].add(name)
    try:
        TopologicalSorter(fed_by).prepare()
    except CycleError as error:
        loop: list[str] = error.args[1]
        fields = [
            field
            for before, after in pairwise(loop)
            for field in _fields_between(plans, before, after)
        ]
        problem = f"would feed a node its own results: {' -> '.join(loop)} ({', '.join(fields)})"
        raise Invalid(problem, fields[0]) from None


def _fields_between(plans: Mapping[str, Plan], before: str, after: str) -> list[str]:
    if after in plans:
        return [
            f"{b.field}.topic" for b in plans[after].bindings if f"topic {b.input.topic}" == before
        ]
    named = plans[before].named_topics
    return [field for field, topic in named.items() if f"topic {topic}" == after]


def reachable(starts: Iterable[str], links: Mapping[str, Iterable[str]]) -> list[str]:
    """The starts and all that can be reached from them."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for name in found:
        fresh = [other for other in links.get(name, ()) if other not in seen]
        seen.update(fresh)
        found += fresh
    return found
