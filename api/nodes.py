"""Routes for merge nodes."""

import re
from typing import Any, TypeVar

import msgspec

from ..schemas.canvas import CanvasNode
from ..schemas.errors import Invalid, NotFound, TooLarge
from ..schemas.jsontext import ANY_VALUE, Number
from ..schemas.limits import MAX_NODES_BYTES
from ..schemas.nodes import Node, NodeChange, PatchedNode, Position, parse_node
from ..schemas.outline import count_values, has_more_items
from ..schemas.previews import BindingTrial, Preview
from .routes import Answer, Call, Parameter, Route, answer
from .tokens import Role

T = TypeVar("T")

NODES = "/api/merge-nodes"
NODE = NODES + "/{id:str}"

_CHANGING = {
    "applyToPending": Parameter(bool, False, "Move waiting joins to the new version too."),
    "allowQuorum": Parameter(bool, False, "Add inputs though the count then becomes a quorum."),
}
_DRY_RUN = {"dryRun": Parameter(bool, False, "Say what would change, and change nothing.")}
_PRUNE = {"prune": Parameter(bool, False, "Delete the other nodes of the server's owner.")}
_IF_MATCH = {"If-Match": "The node's ETag, which is its version. 412 if it has changed since."}
_FIELDS = msgspec.json.Decoder(dict[str, Any], float_hook=Number)
_LIST = msgspec.json.Decoder(list[Any], float_hook=Number)
_TRIAL = msgspec.json.Decoder(BindingTrial, float_hook=Number)
_POSITION = msgspec.json.Decoder(Position)
# Only a `fieldMapping` or a `where` can have more within 8 MiB.
MAX_NODES_VALUES = 1_000_000
# With its defaults, a node takes more than 400 bytes.
_MOST_NEW_NODES = MAX_NODES_BYTES // 400
_GROWTH = 256


async def _decoded(call: Call, decoder: msgspec.json.Decoder[T]) -> T:
    if count_values(await call.body()) > MAX_NODES_VALUES:
        raise TooLarge(f"one change of nodes may have {MAX_NODES_VALUES:,} JSON values at most")
    return await call.json(decoder)


def _parse_nodes(listed: list[Any]) -> list[Node]:
    nodes = []
    for number, fields in enumerate(listed):
        try:
            nodes.append(parse_node(fields))
        except Invalid as problem:
            raise problem.at(number) from None
    return nodes


def _node(node: Node, status: int = 200) -> Answer:
    located = {"Location": f"{NODES}/{node.id}"} if status == 201 else {}
    return answer(node, status, {"ETag": f'"{node.version}"', **located})


def _versions(call: Call) -> list[int] | None:
    given = call.request.headers.get("If-Match", "*").strip()
    tags = (re.fullmatch(r'(?:W/)?"?([0-9]{1,18})"?', tag.strip()) for tag in given.split(","))
    return None if given == "*" else [int(tag[1]) for tag in tags if tag]


@Route("GET", NODES, Role.READ, {200: list[Node]})
async def list_nodes(call: Call) -> Answer:
    """All nodes."""
    return answer(await call.service.nodes())


@Route("POST", NODES, Role.ADMIN, {201: Node}, (409,), body=Node, growth=_GROWTH)
async def create_node(call: Call) -> Answer:
    """Create a node. The answer has its defaults filled in."""
    return _node(await call.service.create_node(parse_node(await _decoded(call, ANY_VALUE))), 201)


@Route(
    "PUT",
    NODES,
    Role.ADMIN,
    {200: list[NodeChange]},
    (409,),
    body=list[Node],
    query=_CHANGING | _DRY_RUN | _PRUNE,
    growth=_GROWTH,
    dry_run_role=Role.READ,
)
async def apply_nodes(call: Call) -> Answer:
    """Create or replace these nodes, all or none, as `fanin apply` does."""
    if has_more_items(await call.body(), len(await call.service.nodes()) + _MOST_NEW_NODES):
        raise TooLarge(f"one change of nodes may take {MAX_NODES_BYTES:,} bytes at most")
    nodes = _parse_nodes(await _decoded(call, _LIST))
    changes = await call.service.apply(
        nodes,
        apply_to_pending=call.query("applyToPending"),
        dry_run=call.query("dryRun"),
        prune=call.query("prune"),
        allow_quorum=call.query("allowQuorum"),
    )
    return answer(changes)


@Route("GET", NODE, Role.READ, {200: Node}, (404,))
async def get_node(call: Call) -> Answer:
    """One node."""
    return _node((await call.service.catalog()).require(call.path("id")).node)


@Route(
    "PATCH",
    NODE,
    Role.ADMIN,
    {200: PatchedNode},
    (404, 412),
    Node,
    query=_CHANGING,
    headers=_IF_MATCH,
    growth=_GROWTH,
)
async def patch_node(call: Call) -> Answer:
    """Replace the fields given."""
    change = await call.service.patch_node(
        call.path("id"),
        await _decoded(call, _FIELDS),
        apply_to_pending=call.query("applyToPending"),
        allow_quorum=call.query("allowQuorum"),
        versions=_versions(call),
    )
    return _node(PatchedNode(**msgspec.structs.asdict(change.node), left_behind=change.left_behind))


@Route("DELETE", NODE, Role.ADMIN, {204: None}, (404, 409, 412), headers=_IF_MATCH)
async def delete_node(call: Call) -> Answer:
    """Delete a node, unless it is another's input. Its waiting joins and events go on."""
    await call.service.delete_node(call.path("id"), _versions(call))
    return answer(None, 204)


@Route("GET", NODE + "/versions/{version:str}", Role.READ, {200: Node}, (404,))
async def get_node_version(call: Call) -> Answer:
    """An earlier version of a node, such as the one that a waiting join keeps."""
    return answer(
        (await call.service.catalog()).require_version(call.path("id"), call.path("version")).node
    )


@Route("GET", NODE + "/canvas", Role.READ, {200: CanvasNode}, (404,))
async def get_canvas_node(call: Call) -> Answer:
    """The node as a canvas shows it."""
    node_id = call.path("id")
    if (node := (await call.service.canvas()).get(node_id)) is None:
        raise NotFound(f"there is no merge node {node_id!r}")
    return answer(node)


@Route("PUT", NODE + "/position", Role.ADMIN, {204: None}, (404,), body=Position)
async def place_node(call: Call) -> Answer:
    """Save where the node stands on the canvas. That makes no new version of it."""
    await call.service.set_position(call.path("id"), await call.json(_POSITION))
    return answer(None, 204)


@Route("GET", "/api/canvas", Role.READ, {200: list[CanvasNode]})
async def get_canvas(call: Call) -> Answer:
    """All nodes as a canvas shows them."""
    return answer(list((await call.service.canvas()).values()))


@Route("GET", "/api/positions", Role.READ, {200: dict[str, Position]})
async def list_positions(call: Call) -> Answer:
    """Where the nodes stand that somebody has placed on the canvas."""
    return answer(await call.service.positions())


@Route(
    "POST", "/api/bindings/preview", Role.ADMIN, {200: Preview}, body=BindingTrial, growth=_GROWTH
)
async def preview_binding(call: Call) -> Answer:
    """What a binding makes of a sample, or of its topic's latest records. It writes nothing."""
    return answer(await call.service.preview(await _decoded(call, _TRIAL)))
