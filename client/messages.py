"""Python values as events and commands."""

from collections.abc import Mapping
from typing import Any

from msgspec import UNSET, Raw

from ..schemas.events import Event, Status
from ..schemas.jsontext import dumps, loads
from ..schemas.nodes import Node, parse_node

ExecutionId = str | int


def branch_event(
    node_id: str,
    execution_id: ExecutionId,
    branch: str | int,
    payload: Any = None,
    *,
    status: Status = "success",
    count: int | None = None,
) -> Event:
    """`branch` is a `nodeId`, or a position counted from 0. `count` is an open node's size."""
    name, index = (None, branch) if isinstance(branch, int) else (branch, None)
    return Event(node_id, execution_id, None, name, index, status, _payload(payload), count)


def open_event(
    node_id: str, execution_id: ExecutionId, *, count: int | None = None, context: Any = None
) -> Event:
    return Event(
        node_id, execution_id, "open", payload=_payload(context), expected_branch_count=count
    )


def as_node(node: Node | Mapping[str, Any]) -> Node:
    """Checked in the same way, whether it is typed or as it would stand in a file."""
    return parse_node(loads(dumps(node if isinstance(node, Node) else dict(node))))


def _payload(value: Any) -> Any:
    return UNSET if value is None else Raw(dumps(value))
