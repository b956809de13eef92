"""The narrow interface that the client, the API and the command line use."""

from collections.abc import AsyncGenerator, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from ..engine.records import Headers
from ..schemas.nodes import Node, NodeChange
from ..schemas.results import Ended, Waiting, WaitingPage

# "all" is results, discards and dead letters.
Stream = Literal["results", "dead-letters", "all"]


class Published(Struct):
    """A committed record. Following from its `cursor` goes on just after it."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers
    cursor: str


class Backend(Protocol):
    """Any method may raise `Unavailable`. A write that returns is durable."""

    async def nodes(self) -> list[Node]: ...

    async def apply(
        self, nodes: Sequence[Node], *, move_pending: bool = False, dry_run: bool = False
    ) -> list[NodeChange]:
        """Create or replace these nodes: all of them, or none."""

    async def delete_node(self, node_id: str) -> None: ...

    async def send(self, events: Sequence[bytes]) -> None:
        """Raises `Invalid`, and sends none, if any is not an event."""

    async def waiting(
        self, node_id: str, after: str | None = None, limit: int = 100
    ) -> WaitingPage: ...

    async def execution(
        self, node_id: str, execution_id: str, wait_s: float = 0
    ) -> Waiting | Ended | None:
        """The join as it stands, after waiting at most `wait_s` for it to end."""

    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str: ...

    def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]:
        """Records as they come, and an empty list now and then while none do."""

    async def close(self) -> None: ...
