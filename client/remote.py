"""The service that is another fanin's HTTP API."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
import msgspec
from httpx_sse import EventSource

from ..schemas.commands import REPLY, Replied, Reply, Submitted
from ..schemas.errors import FaninError, Misconfigured, NotFound, Unavailable
from ..schemas.history import HistoryPage, LetterFilter, ResultFilter, SummaryPage
from ..schemas.jsontext import Number, dumps
from ..schemas.nodes import Node, NodeChange
from ..schemas.problems import Problem
from ..schemas.queues import SEARCH_BYTES, ExecutionQueue, Queue
from ..schemas.records import RecordView, Rejection, RejectionPage
from ..schemas.repair import EndedPick, EndingEvent, LetterPick, Redriven, Repaired, WaitingPick
from ..schemas.results import Ended, Waiting, WaitingPage
from ..schemas.status import ShardStatus
from ..service.interface import Headers, Published, Stream

T = TypeVar("T")

TIMEOUT_S = 60
LONGEST_WAIT_S = 30

_NO_RECEIPT = ""
_RECORD = msgspec.json.Decoder(RecordView)
_EXECUTION: msgspec.json.Decoder[Waiting | Ended] = msgspec.json.Decoder(Waiting | Ended)


def _segment(text: str) -> str:
    # Dots too, or a client would resolve an id of ".." as a step up the path.
    return quote(text, safe="").replace(".", "%2E")


def _array(texts: Sequence[bytes]) -> bytes:
    return b"[%b]" % b",".join(texts)


def _decoded(response: httpx.Response, shape: type[T]) -> T:
    return msgspec.json.Decoder(shape, float_hook=Number).decode(response.content)


class RemoteService:
    def __init__(self, url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            raise Misconfigured("the token has a character that no header can carry")
        try:
            self._http = httpx.AsyncClient(
                base_url=f"{url.rstrip('/')}/api",
                headers={
                    "Authorization": f"Bearer {token.strip()}",
                    "Content-Type": "application/json",
                },
                timeout=TIMEOUT_S,
                # Waits hold their connections, and must not keep out the events that would end them.
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            )
        except httpx.InvalidURL as error:
            raise Misconfigured(f"FANIN_URL: {error}") from None
        self._address = self._http.base_url.netloc.decode()

    async def close(self) -> None:
        await self._http.aclose()

    async def nodes(self) -> list[Node]:
        return _decoded(await self._call("GET", "/merge-nodes"), list[Node])

    async def apply(
        self,
        nodes: Sequence[Node],
        *,
        apply_to_pending: bool = False,
        dry_run: bool = False,
        prune: bool = False,
        allow_quorum: bool = False,
    ) -> list[NodeChange]:
        response = await self._call(
            "PUT",
            "/merge-nodes",
            dumps(nodes),
            applyToPending=apply_to_pending,
            dryRun=dry_run,
            prune=prune,
            allowQuorum=allow_quorum,
        )
        return _decoded(response, list[NodeChange])

    async def delete_node(self, node_id: str) -> None:
        await self._call("DELETE", f"/merge-nodes/{_segment(node_id)}")

    async def send(self, events: Sequence[bytes], headers: Headers = ()) -> None:
        listed = [(name.encode(), value) for name, value in headers if value]
        with self._reaching():
            await self._check(
                await self._http.post("/events", content=_array(events), headers=listed)
            )

    async def submit(self, commands: Sequence[bytes]) -> None:
        await self._call("POST", "/commands", _array(commands))

    async def submit_for_receipt(self, commands: Sequence[bytes]) -> str | None:
        response = await self._call("POST", "/commands", _array(commands), receipt=True)
        receipt = _decoded(response, Submitted).receipt
        # A server of 0.1 gives none, though it may not have applied them yet.
        return _NO_RECEIPT if receipt is msgspec.UNSET else receipt

    async def replied(self, receipt: str, wait_s: float) -> bool:
        if receipt == _NO_RECEIPT:
            return False
        response = await self._call("GET", f"/receipts/{_segment(receipt)}", wait=wait_s)
        return _decoded(response, Replied).replied

    async def command(self, text: bytes) -> Reply:
        with self._reaching():
            response = await self._http.post("/commands", content=text)
        try:
            return REPLY.decode(response.content)
        except msgspec.DecodeError:
            raise self._error(response) from None

    async def waiting_counts(self) -> dict[str, int]:
        return _decoded(await self._call("GET", "/waiting"), dict[str, int])

    async def waiting(
        self, node_id: str, after: str | None = None, limit: int = 100
    ) -> WaitingPage:
        path = f"/merge-nodes/{_segment(node_id)}/executions"
        return _decoded(await self._call("GET", path, cursor=after, limit=limit), WaitingPage)

    async def execution(
        self, node_id: str, execution_id: str, wait_s: float = 0, attempt: int = 1
    ) -> Waiting | Ended | None:
        path = f"/merge-nodes/{_segment(node_id)}/executions/{_segment(execution_id)}"
        while execution_id:
            turn_s = min(wait_s, LONGEST_WAIT_S)
            try:
                response = await self._call("GET", path, wait=turn_s, attempt=attempt)
                found = _EXECUTION.decode(response.content)
            except NotFound as missing:
                if missing.field != "executionId":
                    raise
                found = None
            if (isinstance(found, Ended) and found.attempt >= attempt) or (
                wait_s := wait_s - turn_s
            ) <= 0:
                return found
        return None

    async def queue(self, node_id: str) -> Queue:
        return _decoded(await self._call("GET", f"/merge-nodes/{_segment(node_id)}/queue"), Queue)

    async def execution_queue(
        self, node_id: str, execution_id: str, most_bytes: int = SEARCH_BYTES
    ) -> ExecutionQueue:
        if not execution_id:
            return ExecutionQueue(0, True, None, [], [])
        path = f"/merge-nodes/{_segment(node_id)}/queue/{_segment(execution_id)}"
        return _decoded(await self._call("GET", path, searchBytes=most_bytes), ExecutionQueue)

    async def rejected(self, execution_id: str) -> list[Rejection]:
        path = f"/executions/{_segment(execution_id)}/rejected"
        return _decoded(await self._call("GET", path), list[Rejection])

    async def dead_letters(
        self, wanted: LetterFilter, before: str | None = None, limit: int = 100
    ) -> RejectionPage:
        query = msgspec.to_builtins(wanted) | {"cursor": before, "limit": limit}
        return _decoded(await self._call("GET", "/dead-letters", **query), RejectionPage)

    async def history(
        self, wanted: ResultFilter, before: str | None = None, limit: int = 100
    ) -> HistoryPage:
        query = msgspec.to_builtins(wanted) | {"cursor": before, "limit": limit}
        return _decoded(await self._call("GET", "/history", **query), HistoryPage)

    async def summary(self, wanted: ResultFilter, before: str | None = None) -> SummaryPage:
        query = msgspec.to_builtins(wanted) | {"cursor": before}
        return _decoded(await self._call("GET", "/history/summary", **query), SummaryPage)

    async def end_joins(
        self, node_id: str, event: EndingEvent, pick: WaitingPick, *, dry_run: bool = False
    ) -> Repaired:
        path = f"/merge-nodes/{_segment(node_id)}/{event}"
        return _decoded(await self._repair(path, pick, dry_run), Repaired)

    async def reopen(self, node_id: str, pick: EndedPick, *, dry_run: bool = False) -> Repaired:
        path = f"/merge-nodes/{_segment(node_id)}/reopen"
        return _decoded(await self._repair(path, pick, dry_run), Repaired)

    async def redrive(self, pick: LetterPick, *, dry_run: bool = False) -> Redriven:
        return _decoded(await self._repair("/dead-letters/redrive", pick, dry_run), Redriven)

    async def _repair(self, path: str, pick: object, dry_run: bool) -> httpx.Response:
        """It takes as long as there is history to go through."""
        return await self._call("POST", path, dumps(pick), read_s=None, dryRun=dry_run)

    async def shard_of(self, execution_id: str) -> ShardStatus:
        return _decoded(
            await self._call("GET", f"/executions/{_segment(execution_id)}/shard"), ShardStatus
        )

    async def cursor(self, stream: Stream, *, from_start: bool = False) -> str:
        query = {"stream": stream, "from": "start" if from_start else "now"}
        with self._reaching():
            async with self._http.stream("GET", "/results", params=query) as response:
                await self._check(response)
                return response.headers["Fanin-Cursor"]

    async def follow(self, stream: Stream, cursor: str) -> AsyncGenerator[list[Published], None]:
        """Raises `Unavailable` when the connection ends. A record's `at` does not come this way."""
        with self._reaching():
            query, resume = {"stream": stream}, {"Last-Event-ID": cursor}
            async with self._http.stream(
                "GET", "/results", params=query, headers=resume
            ) as response:
                await self._check(response)
                yield []
                async for event in EventSource(response).aiter_sse():
                    if event.data:
                        yield [_published(event.data.encode(), event.id, whole=stream == "all")]
        raise Unavailable(f"fanin at {self._address} ended the stream")

    async def show(self, records: Sequence[Published]) -> list[RecordView]:
        return [record.view() for record in records]

    async def _call(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        read_s: float | None = TIMEOUT_S,
        **query: Any,
    ) -> httpx.Response:
        given = {name: value for name, value in query.items() if value is not None}
        with self._reaching():
            response = await self._http.request(
                method,
                path,
                content=body,
                params=given,
                timeout=httpx.Timeout(TIMEOUT_S, read=read_s),
            )
        await self._check(response)
        return response

    async def _check(self, response: httpx.Response) -> None:
        if not response.is_success:
            await response.aread()
            raise self._error(response)

    def _error(self, response: httpx.Response) -> FaninError:
        try:
            return _decoded(response, Problem).as_error()
        except msgspec.DecodeError:
            said = f"{self._address} answered {response.status_code}, and not as fanin does"
            return Unavailable(said) if response.is_server_error else Misconfigured(said)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise Unavailable(
                f"fanin at {self._address}: {str(error) or type(error).__name__}"
            ) from None


def _published(data: bytes, cursor: str, *, whole: bool) -> Published:
    if not whole:
        return Published("", None, data, (), 0, cursor)
    view = _RECORD.decode(data)
    headers = [
        (name, None if text is None else text.encode()) for name, text in view.headers.items()
    ]
    key = None if view.key is None else view.key.encode()
    return Published(view.topic, key, bytes(view.value), headers, 0, cursor, shown=view)
