"""What the client, the command line and the API can ask of a deployment."""

from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from ..engine.nodes.catalog import Catalog
from ..engine.records import Headers, Record
from ..schemas.canvas import CanvasNode
from ..schemas.commands import Reply, ValuePage
from ..schemas.events import Event
from ..schemas.history import (
    HistoryPage,
    LetterFilter,
    LetterSummaryPage,
    ResultFilter,
    SummaryPage,
)
from ..schemas.limits import MIB
from ..schemas.nodes import Node, NodeChange, Position
from ..schemas.previews import BindingTrial, Preview
from ..schemas.queues import SEARCH_BYTES, ExecutionQueue, Queue, QueueCount
from ..schemas.records import Fate, RecordView, Rejection, RejectionPage
from ..schemas.repair import EndedPick, EndingEvent, LetterPick, Redriven, Repaired, WaitingPick
from ..schemas.results import Ended, NodeJoin, Waiting, WaitingPage
from ..schemas.status import ShardStatus

__all__ = ["DirectService", "Headers", "Published", "Search", "Service", "Stream"]

# "all" is results, warnings, discards and dead letters; and on the embedded store, what nodes publish.
Stream = Literal["results", "all"]

# A stream comes in batches of about this size, or of one record. A slow follower holds only one.
BATCH_BYTES = 64 * 1024
# The latest batches are kept for all the followers of a stream.
CACHED_BYTES = 16 * MIB
# What a record takes in memory besides its bytes.
RECORD_OVERHEAD_BYTES = 300
# After so long, a search hands over what it has found, and a cursor.
SEARCH_S = 1.0
# How often a stream with no records gives an empty batch, which keeps a connection alive.
QUIET_S = 10


class Published(Struct):
    """A committed record. Following from its `cursor` goes on just after it."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers
    at: int
    cursor: str
    # Of one that was searched for: what tells it from all others in its topic.
    place: str = ""
    # As another fanin's API has shown it, if it came that way.
    shown: RecordView | None = None

    def view(self) -> RecordView:
        return self.shown or RecordView.of(self.topic, self.key, self.value, self.headers)


class Search(NamedTuple):
    """A look back through topics, from their newest records, which takes about a second at a time."""

    topics: Collection[str]
    # Nothing that was published before this is wanted.
    since_ms: int
    # The time by which a record is to be ordered, if it is wanted. That is never after its own.
    time_of: Callable[[Record | Published], int | None]
    # Nor is anything before this, which is what `end_of` said of the topics earlier.
    after: str | None = None


class Service(Protocol):
    """Any method may raise `Unavailable`. A write that returns is durable."""

    async def nodes(self) -> list[Node]: ...

    async def apply(
        self,
        nodes: Sequence[Node],
        *,
        apply_to_pending: bool = False,
        dry_run: bool = False,
        prune: bool = False,
        allow_quorum: bool = False,
    ) -> list[NodeChange]:
        """Create or replace these nodes, and with `prune` delete the owner's others: all, or none."""

    async def delete_node(self, node_id: str) -> None: ...

    async def send(self, events: Sequence[bytes], headers: Headers = ()) -> None:
        """Raises `Invalid`, and sends none, if any is not an event. Only trace headers go along."""

    async def submit(self, commands: Sequence[bytes]) -> None:
        """Like `send`, for commands whose replies are not waited for."""

    async def submit_for_receipt(self, commands: Sequence[bytes]) -> str | None:
        """Like `submit`. The receipt is for `replied`; there is none if they are applied already."""

    async def replied(self, receipt: str, wait_s: float) -> bool:
        """Whether all of the receipt's commands are seen to have their replies within `wait_s`."""

    async def command(self, text: bytes) -> Reply: ...

    async def rejected(self, execution_id: str) -> list[Rejection]:
        """This execution's latest discards and dead letters, newest first."""

    async def dead_letters(
        self, wanted: LetterFilter, before: str | None = None, limit: int = 100
    ) -> RejectionPage: ...

    async def history(
        self, wanted: ResultFilter, before: str | None = None, limit: int = 100
    ) -> HistoryPage: ...

    async def summary(self, wanted: ResultFilter, before: str | None = None) -> SummaryPage: ...

    async def end_joins(
        self, node_id: str, event: EndingEvent, pick: WaitingPick, *, dry_run: bool = False
    ) -> Repaired: ...

    async def reopen(self, node_id: str, pick: EndedPick, *, dry_run: bool = False) -> Repaired: ...

    async def redrive(self, pick: LetterPick, *, dry_run: bool = False) -> Redriven: ...

    async def shard_of(self, execution_id: str) -> ShardStatus: ...

    async def waiting_counts(self) -> dict[str, int]: ...

    async def waiting(
        self, node_id: str, after: str | None = None, limit: int = 100
    ) -> WaitingPage: ...

    async def execution(
        self, node_id: str, execution_id: str, wait_s: float = 0, attempt: int = 1
    ) -> Waiting | Ended | None:
        """The join as it stands, after waiting at most `wait_s` for this attempt or a later one to end."""

    async def queue(self, node_id: str) -> Queue:
        """How many of the node's events wait for their turn, and for what."""

    async def execution_queue(
        self, node_id: str, execution_id: str, most_bytes: int = SEARCH_BYTES
    ) -> ExecutionQueue:
        """Those of one execution, as far as they are in the first `most_bytes` of its shard's queue."""

    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str: ...

    def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]:
        """Records as they come, and an empty list now and then while none do."""

    async def show(self, records: Sequence[Published]) -> list[RecordView]:
        """Records of a stream, decoded where their schemas can be had quickly."""

    async def close(self) -> None: ...


class DirectService(Service, Protocol):
    """One that reaches the stores itself, and not through another fanin's API. The API serves these."""

    # Whether the topics that nodes name are read.
    reads_topics: bool

    async def check(self, within_s: float | None = None) -> Catalog:
        """The nodes as they are now. Raises `Unavailable` unless every store answers."""

    def now_ms(self) -> int: ...

    async def catalog(self) -> Catalog: ...

    async def waiting(
        self, node_id: str | None, after: str | None = None, limit: int = 100
    ) -> WaitingPage:
        """With no node, those of all."""

    async def joins_of(self, execution_id: str) -> list[NodeJoin]:
        """The execution's join on each node that has one, even a node that has been deleted."""

    async def standing(self, node_id: str, execution_id: str) -> Waiting | Ended | None:
        """Like `execution`, but it does not go looking for a result."""

    async def summary(
        self,
        wanted: ResultFilter,
        before: str | None = None,
        *,
        after: str | None = None,
        step_s: int | None = None,
    ) -> SummaryPage:
        """With `after`, only what has been published since a count had that as its `reached`."""

    async def letter_summary(
        self, wanted: LetterFilter, before: str | None, after: str | None
    ) -> LetterSummaryPage: ...

    async def end_of(self, topics: Collection[str]) -> str:
        """Where they end now, for a search to start from or to stop at."""

    async def search(
        self, search: Search, before: str | None, take: Callable[[Published], bool]
    ) -> str | None:
        """Offers `take` what is wanted until it refuses one, or time is up. Returns where to go on."""

    async def redrive(
        self, pick: LetterPick, *, dry_run: bool = False, check: Callable[[Event], None] = ...
    ) -> Redriven:
        """`check` sees each event, and may raise, before any is sent."""

    async def create_node(self, node: Node) -> Node: ...

    async def patch_node(
        self,
        node_id: str,
        fields: dict[str, Any],
        *,
        apply_to_pending: bool = False,
        allow_quorum: bool = False,
        versions: Sequence[int] | None = None,
    ) -> NodeChange: ...

    async def delete_node(self, node_id: str, versions: Sequence[int] | None = None) -> None: ...

    async def preview(self, trial: BindingTrial) -> Preview:
        """What a binding makes of a sample, or of its topic's latest records. It writes nothing."""

    async def canvas(self) -> dict[str, CanvasNode]: ...

    async def positions(self) -> dict[str, Position]:
        """Of the nodes that somebody has placed."""

    async def set_position(self, node_id: str, position: Position) -> None: ...

    async def send_parsed(self, events: Iterable[tuple[Event, bytes]], headers: Headers) -> None:
        """Like `send`, for a caller that has to read the events too. None is sent if that raises."""

    async def send_for_receipt(self, event: Event, text: bytes, headers: Headers) -> str:
        """Like `send_parsed`, for one event. The receipt is for `fate`."""

    async def fate(self, receipt: str, wait_s: float = 0) -> Fate:
        """What has become of the event, after waiting at most `wait_s` for it to be used or rejected."""

    async def queue_counts(self) -> dict[str, QueueCount]: ...

    async def values(
        self, prefix: str = "", after: str | None = None, limit: int = 100
    ) -> ValuePage: ...
