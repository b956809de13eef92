"""Joins that their data shapes: on users' topics, in order of time, and on the short cut.

Their results, warnings and rejections must all be those that `fanin run` gives.
"""

import asyncio
import json

from fanin.engine.records import home
from fanin.schemas.jsontext import dumps
from tests.support import TOPICS, chained, event, node

from .clock import EPOCH_MS, true_ms
from .ordered import GRACE_MS, GRID_MS, ORDERS, PAYMENTS, STOCK, VETOES, OrderedTraffic, read_from

_LATE = {"graceSeconds": GRACE_MS / 1000}
_TERMS = {f"{name}From": f"value.{name}" for name in ("expectedBranches", "deadline", "attempt")}
_COUNT = {"expectedBranchCountFrom": "value.expectedBranchCount"}
_PICKED = {"payloadFrom": "value.payload"}
_REPORT = {
    "nodeIdFrom": "value.nodeId",
    "statusFrom": "value.status",
    "statuses": {status: status for status in ("success", "failure", "pending")},
}
_WARNING = {"warnAt": [0.1, "50%", "90%"]}
NODES = [
    node(
        "bound",
        "",
        requireOpen=True,
        openOn=[
            read_from(ORDERS, "order", timeFrom="timestamp", **_LATE, **_TERMS, **_PICKED),
            read_from(ORDERS, "total", timeFrom="timestamp", **_LATE, **_COUNT),
            read_from(PAYMENTS, "both"),
        ],
        branchesOn=[
            read_from(PAYMENTS, "reply", **_REPORT, **_PICKED),
            read_from(PAYMENTS, "both", **_REPORT, **_COUNT),
            read_from(STOCK, "stock", timeFrom="value.at", **_LATE, **_REPORT),
        ],
        cancelOn=[read_from(VETOES, "veto", **_PICKED), {"topic": VETOES, "tombstones": True}],
        **_WARNING,
    ),
    node("pages", "", expectedBranchCount=None, timeoutFrom="last_event", **_WARNING),
    node("book", [chained("pages"), "A"], requireOpen=True, **_WARNING),
    node("quick", "", expectedBranchCount=2, requireOpen=True, **_WARNING),
    node("quick-parent", [chained("quick"), "A"], timeoutFrom="last_event", **_WARNING),
    node("keyed", "AB", ordering="time"),
]
# For each type of event, the ways in which `bound` may get it: a topic, and what its `where` looks for.
WAYS = {
    "open": [(ORDERS, "order"), (ORDERS, "order"), (ORDERS, "total")],
    "branch": [(PAYMENTS, "reply"), (PAYMENTS, "reply"), (PAYMENTS, "both"), (STOCK, "stock")],
    "cancel": [(VETOES, "veto"), (VETOES, None)],
}
# The nodes to which each kind of execution's events go.
KINDS = [["bound"], ["pages"] * 3 + ["book"], ["quick"] * 3 + ["quick-parent"]]
# With these, a list is stored in several parts.
LONG_NAMES = [f"{number:0>200}" for number in range(8)]


class ShapedTraffic(OrderedTraffic):
    FIRST_NODES, LATER_NODES = NODES, ()

    def _prepare(self):
        kafka = self._world.kafka
        kafka.create(TOPICS.events, max(kafka.counts[TOPICS.events], self._world.shards))
        super()._prepare()

    async def run(self, seconds):
        rng = self._rng
        for number in range(20):
            began_ms = 200 + rng.randrange(seconds * 1000 // GRID_MS) * GRID_MS
            targets, names = rng.choice(KINDS), rng.sample("ABC", rng.randint(1, 3))
            for _ in range(rng.randint(2, 10)):
                at_ms = began_ms + rng.choice([0, 0, 1, 2, 2, 3, 6, 9, 12, 13, 16]) * GRID_MS
                target = rng.choice(targets)
                fields = self._fields(at_ms, names if target == targets[0] else None)
                self._carry(at_ms, event(None, f"e{number}", target, **fields))
        await asyncio.sleep(seconds + 1.7)

    def _fields(self, at_ms, names):
        """`names` are the branches of a join on an open node."""
        rng = self._rng
        self._serial += 1
        kind = rng.choices(["branch", "open", "cancel"], [20, 10, 1])[0]
        pad = "x" * rng.choice([0, 0, 0, 5000])
        fields = {"type": kind, "payload": {"serial": self._serial, "pad": pad}}
        if names and rng.random() < 0.1:
            fields["expectedBranchCount"] = len(names)
        if kind == "branch":
            fields["nodeId"] = rng.choice("ABC" if names else "A")
            fields["status"] = rng.choices(["success", "pending", "failure"], [8, 3, 1])[0]
        if kind == "open":
            terms = {
                "deadline": EPOCH_MS + at_ms + rng.choice([-2, 1, 2, 6, 14]) * GRID_MS,
                "attempt": rng.randint(1, 3),
            }
            if names:
                terms["expectedBranches"] = names + rng.choice([[], [], [], LONG_NAMES])
            fields |= {name: value for name, value in terms.items() if rng.random() < 0.5}
        return fields

    def _carry(self, at_ms, value):
        target, key = value["mergeNodeId"], value["executionId"].encode()
        if target.startswith("quick"):
            self._deliver(at_ms, TOPICS.events, key, dumps(value), home(key, self._world.shards))
        elif target != "bound":
            self._deliver(at_ms, TOPICS.events, None, dumps(value))
        else:
            topic, to = self._rng.choice(WAYS[value["type"]])
            own = {"id": value["executionId"], "to": to, "at": EPOCH_MS + at_ms}
            self._deliver(at_ms, topic, key, to and dumps(own | value))

    def _append(self, log, key, value, timestamp=None):
        """The short cut keeps Kafka's order, so a new leader's clock must not step back under it."""
        is_in_place = key and log.partition.topic == TOPICS.events
        if is_in_place and any(e.record.at > true_ms() + log.skew_ms for e in log.entries):
            self._world.later(0.01, self._append, log, key, value)
        else:
            super()._append(log, key, value, timestamp)

    def check(self):
        super().check()
        ordering = self._world.members[0].context.nodes.catalog.subscriptions().ordering
        assert "quick" in ordering.on_short_cut, "events that were in place ended the short cut"
        for line in self._published():
            value = json.loads(line.value) or {}
            if line.reason is None and "attempt" in value:
                self._world.note("a join had another attempt")
            if (
                line.reason == "unknown_branch"
                and value.get("mergeNodeId") == "bound"
                and "to" not in value
            ):
                self._world.note("a list turned an early branch away")
