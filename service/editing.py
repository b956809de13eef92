"""Changing nodes, where other writers may be changing them too."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import UNSET
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random

from ..backends.ports import StateView
from ..backends.registry import open_registry
from ..backends.settings import Settings
from ..engine.nodes.catalog import Catalog, Edit, Write
from ..engine.nodes.changes import editable_fields, propose, unmovable_versions
from ..engine.nodes.graph import about
from ..engine.nodes.notes import find_notes
from ..schemas.canvas import CanvasNode
from ..schemas.errors import Conflict, Invalid, NotFound, Stale, TooLarge
from ..schemas.jsontext import dumps
from ..schemas.limits import MAX_NODES_BYTES
from ..schemas.nodes import Node, NodeChange, Position, parse_node
from ..schemas.topics import WorkerKind
from .change_limits import check_change
from .left_behind import note_left_behind


class _LostRace(Stale):
    pass


_again_if_outrun = retry(
    retry=retry_if_exception_type(_LostRace),
    stop=stop_after_attempt(50),
    wait=wait_random(0, 0.05),
    reraise=True,
)


class NodeEditing(ABC):
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.topics = settings.topics
        self.registry = open_registry(settings)

    @abstractmethod
    def now_ms(self) -> int: ...

    @abstractmethod
    async def catalog(self) -> Catalog:
        """The nodes, with every change acknowledged so far."""

    @abstractmethod
    async def _append(self, write: Write) -> bool:
        """False if another write came first."""

    @abstractmethod
    async def _views(self, kind: WorkerKind) -> list[StateView]: ...

    @abstractmethod
    async def _positions(self) -> dict[str, Position]:
        """They are kept apart from the nodes, whose every write each process reads when it starts."""

    @abstractmethod
    async def _set_position(self, node_id: str, position: Position) -> None: ...

    async def nodes(self) -> list[Node]:
        return [plan.node for plan in (await self.catalog()).current.values()]

    async def apply(
        self,
        nodes: Sequence[Node],
        *,
        apply_to_pending: bool = False,
        dry_run: bool = False,
        prune: bool = False,
        allow_quorum: bool = False,
    ) -> list[NodeChange]:
        return await self._change(
            lambda _: nodes,
            apply_to_pending=apply_to_pending,
            dry_run=dry_run,
            prune=prune,
            allow_quorum=allow_quorum,
        )

    async def create_node(self, node: Node) -> Node:
        def new(catalog: Catalog) -> list[Node]:
            if node.id in catalog.current:
                raise Conflict(f"there is already a node with the _id {node.id!r}", "_id")
            return [node]

        return (await self._change(new))[0].node

    async def patch_node(
        self,
        node_id: str,
        fields: dict[str, Any],
        *,
        apply_to_pending: bool = False,
        allow_quorum: bool = False,
        versions: Sequence[int] | None = None,
    ) -> NodeChange:
        """Replace these fields; with `versions`, only if the node is at one of them."""

        def patched(catalog: Catalog) -> list[Node]:
            old = _at_version(catalog, node_id, versions)
            if fields.get("_id", node_id) != node_id:
                raise Invalid("cannot be changed", "_id")
            return [parse_node(editable_fields(old) | fields)]

        (change,) = await self._change(
            patched, apply_to_pending=apply_to_pending, allow_quorum=allow_quorum
        )
        return change

    @_again_if_outrun
    async def delete_node(self, node_id: str, versions: Sequence[int] | None = None) -> None:
        catalog = await self.catalog()
        _at_version(catalog, node_id, versions)
        edits = [Edit(node_id, catalog.next_version(node_id), None)]
        catalog.check(edits)
        await self._write(edits)

    @_again_if_outrun
    async def _change(
        self,
        wanted: Callable[[Catalog], Sequence[Node]],
        *,
        apply_to_pending: bool = False,
        dry_run: bool = False,
        prune: bool = False,
        allow_quorum: bool = False,
    ) -> list[NodeChange]:
        catalog, owner = await self.catalog(), self.settings.owner_id
        check_change(catalog, nodes := wanted(catalog))
        try:
            edits, changes = propose(
                catalog,
                nodes,
                self.now_ms(),
                owner,
                apply_to_pending=apply_to_pending,
                prune=prune,
                allow_quorum=allow_quorum,
            )
            await self._check_subjects(catalog, [edit.node for edit in edits if edit.node])
            deleted = {edit.id for edit in edits if edit.node is None}
            kept = [change for change in changes if change.action != "delete"]
            notes = find_notes([change.node for change in kept], catalog, deleted)
            for change in kept:
                change.notes = notes[change.node.id] or UNSET
            unmovable = [
                (own, unmovable_versions(catalog, own)) for own in kept if apply_to_pending
            ]
            if edits and not dry_run:
                await self._write(edits)
        finally:
            catalog.forget_proposed()
        await note_left_behind(partial(self._views, "join"), unmovable)
        return changes

    async def _check_subjects(self, catalog: Catalog, nodes: Sequence[Node]) -> None:
        """Only those that a node has gained, so that other changes need no registry."""
        checked = set()
        for node in nodes:
            old = catalog.current.get(node.id)
            for field, subject in catalog.compile(node).subjects.items():
                if subject not in checked and not (old and subject in old.subjects.values()):
                    checked.add(subject)
                    try:
                        await self._check_subject(subject)
                    except (NotFound, Invalid) as problem:
                        raise about(node.id, Invalid(str(problem), field)) from None

    async def _check_subject(self, subject: str) -> None:
        # The embedded store encodes nothing, and so can do without a registry.
        if self.registry:
            await self.registry.latest(subject)
        elif self.settings.kafka:
            raise Invalid("cannot be looked up, as FANIN_SCHEMA_REGISTRY is not set")

    async def _write(self, edits: list[Edit]) -> None:
        if len(dumps(edits)) > MAX_NODES_BYTES:
            raise TooLarge(f"one change of nodes may take {MAX_NODES_BYTES:,} bytes at most")
        if not await self._append(Write(secrets.token_hex(8), edits)):
            raise _LostRace("other changes of nodes keep coming first")

    async def set_position(self, node_id: str, position: Position) -> None:
        (await self.catalog()).require(node_id)
        await self._set_position(node_id, position)

    async def positions(self) -> dict[str, Position]:
        return (await self.catalog()).placed(await self._positions())

    async def canvas(self) -> dict[str, CanvasNode]:
        return (await self.catalog()).canvas(await self._positions())


def _at_version(catalog: Catalog, node_id: str, versions: Sequence[int] | None) -> Node:
    plan = catalog.require(node_id)
    if versions is not None and plan.version not in versions:
        raise Stale(f"node {node_id} is now at version {plan.version}")
    return plan.node
