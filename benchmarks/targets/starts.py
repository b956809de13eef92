"""What a long node log costs each process when it starts."""

import time

from fanin.engine.nodes.catalog import Catalog
from fanin.engine.nodes.changes import define
from fanin.schemas.jsontext import dumps
from fanin.schemas.nodes import parse_node
from fanin.schemas.topics import Topics

from ..bench import NODE, fill


def writes(deployment, count):
    """Half of them add a node, and half edit the binding of one."""
    catalog = Catalog(Topics(deployment.prefix))
    for number in range(count):
        given = {"nodeId": "A", "topic": "orders", "where": {"value.kind": number}}
        fields = {"_id": f"n{number}" if number % 2 else "edited", "inputNodes": [given]}
        catalog.apply(write := define(catalog, [parse_node(fields)], 0))
        yield None, dumps(write)


def seconds_to_start(bench, count):
    with bench.deployment() as deployment:
        fill(deployment, writes(deployment, count), "internal.nodes")
        began = time.monotonic()
        assert "unchanged" in deployment.apply(NODE, flags=["--dry-run"])
        return time.monotonic() - began


def starts(bench):
    none, few, many = (seconds_to_start(bench, count) for count in (0, 8000, 40_000))
    return {
        "seconds that 8,000 writes of nodes add to a start": few - none,
        "time for each write, 40,000 writes over 8,000": (many - none) / (few - none) / 5,
    }
