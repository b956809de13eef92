"""The nodes and traffic of `fanin serve --demo`: a small shop."""

import asyncio
import random
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from ..client.messages import as_node, branch_event, open_event
from ..schemas.events import Event, Status
from ..schemas.jsontext import dumps
from ..schemas.nodes import Position
from ..service.interface import DirectService

ROUND_S = 1.5
# Three hours' worth, so that a demo that was forgotten does not fill the disk.
MAX_ROUNDS = 7200

# An event or a command, and how many rounds from now it is sent.
Planned = tuple[int, Event | dict[str, Any]]


def _inputs(*names: str) -> list[dict[str, str]]:
    return [{"nodeId": name} for name in names]


NODES: list[dict[str, Any]] = [
    {
        "_id": "checkout",
        "name": "Payment + inventory",
        "inputNodes": _inputs("payment", "inventory"),
        "timeoutSeconds": 20,
        "fieldMapping": {"total": "{{ payment.amount }}", "sku": "{{ inventory.sku }}"},
    },
    {
        "_id": "screening",
        "name": "Risk screening",
        "mode": "conditions",
        "conditionRelation": "and",
        "inputNodes": _inputs("fraud-check", "manual-review"),
        "conditions": [
            {"nodeId": "fraud-check", "statuses": ["success"]},
            {"nodeId": "manual-review", "statuses": ["success", "skipped"]},
        ],
        "timeoutSeconds": 120,
    },
    {
        "_id": "shipping",
        "name": "Ready to ship",
        "inputNodes": [{"nodeType": "merge-node", "nodeId": n} for n in ("checkout", "screening")],
        "timeoutSeconds": 180,
        "outputTopic": "orders.ready",
    },
    {
        "_id": "quotes",
        "name": "Fastest carrier quote",
        "mode": "first",
        "inputNodes": _inputs("air", "rail", "road"),
        "timeoutSeconds": 10,
    },
    {
        "_id": "thumbnails",
        "name": "Gather thumbnails",
        "combine": "append",
        "maxFailures": "25%",
        "timeoutSeconds": 60,
    },
]
_PLACES = {
    "checkout": Position(300, 100),
    "screening": Position(300, 310),
    "shipping": Position(740, 205),
    "quotes": Position(300, 500),
    "thumbnails": Position(300, 660),
}


async def set_up(service: DirectService) -> None:
    await service.apply([as_node(fields) for fields in NODES])
    for node_id, position in _PLACES.items():
        await service.set_position(node_id, position)


async def make_traffic(service: DirectService) -> None:
    chance = random.Random(17)
    due: dict[int, list[Event | dict[str, Any]]] = {}
    for now in range(MAX_ROUNDS):
        for delay, message in (*_order(now, chance), *_album(now, chance)):
            due.setdefault(now + delay, []).append(message)
        for message in due.pop(now, ()):
            send = service.send if isinstance(message, Event) else service.submit
            await send([dumps(message)])
        await asyncio.sleep(ROUND_S)


def _order(number: int, chance: random.Random) -> Iterator[Planned]:
    """Most orders go well. The first few show each way in which one does not."""
    order = f"order-{1001 + number}"
    amount = Decimal(chance.randrange(50, 2000) * 10).scaleb(-2)
    sku = chance.choice(("KETTLE-01", "LAMP-22", "MUG-07"))

    yield 0, branch_event("checkout", order, "payment", {"amount": amount, "currency": "EUR"})
    if number % 40 == 0:
        yield (
            0,
            branch_event("checkout", order, "inventroy", {"sku": sku}),
        )  # misspelt: it times out
    else:
        stock = {"sku": sku, "warehouse": chance.choice(("Leipzig", "Lyon"))}
        yield chance.randint(1, 4), branch_event("checkout", order, "inventory", stock)

    risky, reviewed = number % 13 == 4, number % 5 == 1
    verdict: Status = "failure" if risky else "success"
    score = {"score": chance.randint(90, 99) if risky else chance.randint(1, 40)}
    yield 0, branch_event("screening", order, "fraud-check", score, status=verdict)
    if reviewed:
        yield 30, branch_event("screening", order, "manual-review", {"approved": True})
    else:
        yield 2, branch_event("screening", order, "manual-review", status="skipped")

    if number % 2 == 0:
        for delay, carrier in enumerate(chance.sample(("air", "rail", "road"), 2)):
            yield delay, branch_event("quotes", order, carrier, {"days": chance.randint(1, 6)})

    yield 0, _apply("sales", "revenue", "increment", amount)
    yield 0, _apply("sales", f"units/{sku}", "increment", 1)
    yield 0, _apply("shop", "latest-order", "json", {"id": order, "amount": amount, "sku": sku})


def _album(number: int, chance: random.Random) -> Iterator[Planned]:
    """Scatter and gather: the `open` says how many parts there will be."""
    if number % 6:
        return
    album, size = f"album-{number // 6 + 1}", chance.randint(4, 8)
    yield 0, open_event("thumbnails", album, count=size, context={"photos": size})
    for index in range(size):
        thumbnail = {"file": f"{album}/{index}.webp"}
        yield chance.randint(0, 9), branch_event("thumbnails", album, index, thumbnail)


def _apply(database: str, key: str, operation: str, value: object) -> dict[str, Any]:
    return {
        "op": "apply",
        "databaseId": database,
        "key": key,
        "operationType": operation,
        "values": [value],
    }
