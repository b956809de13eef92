"""The small shop that `fanin serve --demo` plays: its nodes, and what happens in it."""

import random
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from ..client.messages import branch_event, cancel_event, open_event
from ..schemas.events import Event, Status
from ..schemas.limits import DAY_MS

# The first order that comes while someone may be looking.
FIRST_ORDER = 1001
# Over these orders the inventory was down, and answered only after they had timed out.
_OUTAGE = range(760, 820)

# How many seconds after its order an event is sent.
Planned = tuple[float, Event]


def _sale(key: str, value: object) -> dict[str, Any]:
    command = {"databaseId": "sales", "key": key, "operationType": "increment", "values": [value]}
    return {"accumulate": command}


NODES: list[dict[str, Any]] = [
    {
        "_id": "checkout",
        "name": "Payment + inventory",
        "inputNodes": ["payment", "inventory"],
        "timeoutSeconds": "20s",
        "fieldMapping": {"total": "{{ payment.amount }}", "sku": "{{ inventory.sku }}"},
        "publish": [
            _sale("revenue", "{{ payloads.payment.amount }}"),
            _sale("units/{{ payloads.inventory.sku }}", 1),
        ],
    },
    {
        "_id": "screening",
        "name": "Risk screening",
        "mode": "conditions",
        "conditionRelation": "and",
        "inputNodes": ["fraud-check", "manual-review"],
        "conditions": [
            {"nodeId": "fraud-check", "statuses": ["success"]},
            {"nodeId": "manual-review", "statuses": ["success", "skipped"]},
        ],
        "timeoutSeconds": "2m",
    },
    {
        "_id": "shipping",
        "name": "Ready to ship",
        "inputNodes": [{"nodeType": "merge-node", "nodeId": n} for n in ("checkout", "screening")],
        "timeoutSeconds": "3m",
        "publish": [{"topic": "orders.ready", "value": {"order": "{{ executionId }}"}}],
    },
    {
        "_id": "picking",
        "name": "Warehouse picking",
        "openOn": {
            "topic": "orders",
            "executionIdFrom": "value.id",
            "expectedBranchesFrom": "value.lines[].warehouse",
        },
        "branchesOn": {
            "topic": "warehouse.replies",
            "executionIdFrom": "value.order",
            "nodeIdFrom": "value.warehouse",
            "statusFrom": "value.state",
            "statuses": {"PICKED": "success", "PICKING": "pending", "EMPTY": "failure"},
        },
        "timeoutSeconds": "1m",
        "warnAt": ["80%"],
    },
    {
        "_id": "quotes",
        "name": "Fastest carrier quote",
        "mode": "first",
        "inputNodes": ["air", "rail", "road"],
        "timeoutSeconds": "10s",
    },
    {
        "_id": "refunds",
        "name": "Refund approval",
        "inputNodes": ["support", "finance", "manager"],
        "expectedBranchCount": 2,
        "timeoutSeconds": "8h",
        "businessHours": {"timezone": "Europe/Berlin", "country": "DE"},
        "warnAt": ["6h"],
    },
]


def order_events(number: int, now_ms: int, chance: random.Random) -> Iterator[Planned]:
    """Most orders go well, and some show each way in which one does not."""
    order = f"order-{number}"
    if number == FIRST_ORDER:
        # Its name is misspelt below, and its own deadline leaves a person the time to mend that.
        yield 0, open_event("checkout", order, deadline=now_ms + DAY_MS)
        yield 0, open_event("shipping", order, deadline=now_ms + 2 * DAY_MS)
    yield from _checkout(number, order, chance)
    yield from _screening(number, order, chance)
    if number % 3 == 0:
        yield from _picking(order, chance)
    if number % 2 == 0:
        yield from _quotes(order, chance)
    if number % 150 == 0:
        yield 0, open_event("refunds", order, context={"reason": "arrived broken"})
        yield 5, branch_event("refunds", order, "support", {"approved": True})
        if number % 300:
            yield 600, branch_event("refunds", order, "finance", {"approved": True})


def _checkout(number: int, order: str, chance: random.Random) -> Iterator[Planned]:
    amount = Decimal(chance.randrange(50, 2000) * 10).scaleb(-2)
    yield 0, branch_event("checkout", order, "payment", {"amount": amount, "currency": "EUR"})
    name = "inventroy" if number % 130 == FIRST_ORDER % 130 else "inventory"
    stock = {"sku": chance.choice(("KETTLE-01", "LAMP-22", "MUG-07")), "reserved": 1}
    delay_s = 300 if number in _OUTAGE else chance.uniform(0.5, 6)
    yield 0 if number == FIRST_ORDER else delay_s, branch_event("checkout", order, name, stock)


def _screening(number: int, order: str, chance: random.Random) -> Iterator[Planned]:
    is_risky = number % 29 == 4
    verdict: Status = "failure" if is_risky else "success"
    score = {"score": chance.randint(90, 99) if is_risky else chance.randint(1, 40)}
    yield 0, branch_event("screening", order, "fraud-check", score, status=verdict)
    if number % 25 == 3:
        yield 45, branch_event("screening", order, "manual-review", {"approved": True})
    else:
        yield (
            chance.uniform(1, 3),
            branch_event("screening", order, "manual-review", status="skipped"),
        )


def _picking(order: str, chance: random.Random) -> Iterator[Planned]:
    """The demo has no Kafka, so these are the events that its node's bindings would make."""
    warehouses = chance.sample(("leipzig", "lyon", "porto", "turin"), chance.randint(2, 3))
    yield 0, open_event("picking", order, branches=warehouses)
    if chance.random() < 0.04:
        yield 3, cancel_event("picking", order, {"by": "customer"})
    for warehouse in warehouses:
        yield 1, branch_event("picking", order, warehouse, status="pending")
        if warehouse != "porto" or chance.random() > 0.08:
            shelf = {"shelf": chance.randint(1, 99)}
            yield chance.uniform(4, 15), branch_event("picking", order, warehouse, shelf)


def _quotes(order: str, chance: random.Random) -> Iterator[Planned]:
    first, second = chance.sample(("air", "rail", "road"), 2)
    node_id = "qoutes" if chance.random() < 0.01 else "quotes"
    yield 0, branch_event(node_id, order, first, {"error": "no capacity"}, status="failure")
    yield (
        chance.uniform(0.2, 2),
        branch_event("quotes", order, second, {"days": chance.randint(1, 6)}),
    )
