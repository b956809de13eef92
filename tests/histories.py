"""Seeded histories whose results depend on the order of their events, and nodes to take them.

Each execution has a few events for related nodes, some at once and some about a deadline apart.
Times are in *units*, so that one history can last a second and another a week.
"""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

from .offline import Line, run_offline
from .support import chained, event, node

TIMEOUT_UNITS = 10
_AFTER_UNITS = (0, 0, 1, 2, 3, 4, 10, 12, 14)
EVENTS = "events"
TOPICS = ("orders", "charges", "stock", "vetoes")
# For each kind of execution, its nodes; for each of those, its events and their topics.
_KINDS = [
    {"order": {"open": "orders", "A": "charges", "B": "stock", "C": EVENTS, "cancel": "vetoes"}},
    {
        "race": {"A": "charges", "B": "stock", "C": EVENTS, "cancel": EVENTS},
        "quorum": dict.fromkeys("ABC", EVENTS),
        "parent": dict.fromkeys(["open", "C", "cancel"], EVENTS),
    },
    {"plain": dict.fromkeys(["open", "A", "B", "cancel"], EVENTS)},
]
_SETTINGS = {"race": {"mode": "first"}, "quorum": {"expectedBranchCount": 2}}
_CHAINS = {"parent": ["race", "quorum"]}
# What a history must lead to, if it is to show anything: outcomes, and reasons for rejections.
VARIETY = {"merged", "timed_out", "failed", "cancelled", "late", "duplicate", "status_conflict"}


class Happening(NamedTuple):
    after_units: int
    topic: str
    value: dict


class Stored(NamedTuple):
    """A record as Kafka has it."""

    topic: str
    partition: int
    at: int
    key: bytes | None
    value: bytes


class History:
    """With `instead_of_events`, what would go to fanin's own topic goes to that one of the user's."""

    def __init__(self, prefix, instead_of_events=EVENTS):
        self._prefix = prefix
        self._topics = {name: name for name in TOPICS} | {EVENTS: instead_of_events}

    def nodes(self, unit_s, binding=lambda _topic: {}, suffix=""):
        """`binding` gives more fields for the bindings of a topic."""
        nodes = []
        for name, sources in (own for kind in _KINDS for own in kind.items()):
            inputs = [chained(upstream + suffix) for upstream in _CHAINS.get(name, ())]
            fields = {"timeoutSeconds": TIMEOUT_UNITS * unit_s, **_SETTINGS.get(name, {})}
            for what, source in sources.items():
                topic = self._topics[source]
                bound = {} if topic == EVENTS else self._binding(name, what, topic) | binding(topic)
                if _is_branch(what):
                    inputs.append({"nodeId": what, **bound})
                elif bound:
                    fields[f"{what}On"] = bound
            nodes.append(node(name + suffix, inputs, **fields))
        return nodes

    def _binding(self, name, what, topic):
        statuses = {status: status for status in ("success", "failure")}
        return {
            "topic": f"{self._prefix}.{topic}",
            "executionIdFrom": "value.executionId",
            "where": {"value.to": name, "value.what": what},
            **({"statusFrom": "value.status", "statuses": statuses} if _is_branch(what) else {}),
        }

    def execution(self, rng, execution_id):
        for name, sources in rng.choice(_KINDS).items():
            for what, source in sources.items():
                for _ in range(rng.choice([0, 1, 1, 1, 1, 2] if _is_branch(what) else [0, 0, 1])):
                    # The serial tells a repeat from what it repeats.
                    fields = {"payload": {"serial": rng.getrandbits(32)}}
                    if _is_branch(what):
                        fields["status"] = rng.choice(["success"] * 7 + ["failure"])
                    if (topic := self._topics[source]) != EVENTS:
                        value = {"executionId": execution_id, "to": name, "what": what, **fields}
                    elif _is_branch(what):
                        value = event(what, execution_id, name, **fields)
                    else:
                        value = event(None, execution_id, name, type=what, **fields)
                    yield Happening(rng.choice(_AFTER_UNITS), topic, value)

    def offline(self, nodes, records):
        """What `fanin run` gives. The records are `Stored`, and each partition's are in order."""
        partitions = defaultdict(list)
        for record in records:
            partitions[record.topic, record.partition].append(record)
        in_order = [partitions[place] for place in sorted(partitions)]
        return Counter(run_offline(nodes, in_order, self._prefix))


def _is_branch(what):
    return what not in ("open", "cancel")


def variety(lines: Counter[Line]):
    return {line.reason or json.loads(line.value)["outcome"] for line in lines}
