"""Routes for events, waiting joins and results."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated, Literal, TypeVar

from litestar.response import Stream
from msgspec import UNSET, Meta, Struct, UnsetType, convert

from ..schemas.errors import Invalid, NotFound, Unavailable
from ..schemas.events import Event
from ..schemas.history import ResultFilter, Span
from ..schemas.jsontext import dumps, one_line
from ..schemas.limits import MAX_ATTEMPT
from ..schemas.nodes import Outcome
from ..schemas.parsing import parse_each, parse_event, split_batch
from ..schemas.records import Fate, Rejection
from ..schemas.results import Ended, NodeJoin, Waiting, WaitingPage
from ..schemas.status import ShardStatus
from ..service.history import stream_filter
from ..service.interface import Published
from .nodes import NODE
from .routes import Answer, Call, Parameter, Route, answer
from .tokens import Role

F = TypeVar("F", bound=Span)

MAX_WAIT_S = 60
CURSOR_HEADER = "Fanin-Cursor"

PAGING = {
    "cursor": Parameter(str, None, "The `next` of the page before."),
    "limit": Parameter(Annotated[int, Meta(ge=1, le=1000)], 100, "The most items on the page."),
}
SPAN = {
    "since": Parameter(str, None, "A time, or a span back from now such as `7d`."),
    "until": Parameter(str, None, "Like `since`."),
}
OF_NODE = {"node": Parameter(str, None, "Only this node's.")}
OF_JOIN = OF_NODE | {"executionId": Parameter(str, None, "Only this execution's.")}
RESULT_FILTER = {
    **SPAN,
    **OF_JOIN,
    "outcome": Parameter(list[Outcome], (), "Only results with one of these outcomes."),
    "missing": Parameter(str, None, "Only results that lack this branch."),
}
_WAIT = {
    "wait": Parameter(
        Annotated[float, Meta(ge=0)], 0, f"Seconds to wait for its end; {MAX_WAIT_S} at most."
    ),
    "attempt": Parameter(
        Annotated[int, Meta(ge=1, le=MAX_ATTEMPT)],
        1,
        "The end of an earlier attempt than this does not end the wait.",
    ),
}
_RECEIPT = {"receipt": Parameter(bool, False, "For one event: answer with a receipt for `/fates`.")}
_FATE_WAIT = {
    "wait": _WAIT["wait"]._replace(
        description=f"Seconds to wait for it to be used or rejected; {MAX_WAIT_S} at most."
    )
}
_TRACE = {"traceparent": "A W3C trace context, which goes along with each of the events."}
_FOLLOWING = {
    "from": Parameter(Literal["now", "start"], "now", "Where to begin without a Last-Event-ID."),
    "stream": Parameter(
        Literal["results", "all"],
        "results",
        "`all` adds warnings, discards and dead letters, and gives whole records.",
    ),
}


class Accepted(Struct):
    accepted: int
    receipt: str | UnsetType = UNSET


def filter_of(call: Call, shape: type[F]) -> F:
    return convert({name: call.query(name) for name in shape.__struct_encode_fields__}, shape)


def check_role(call: Call, event: Event) -> Event:
    if event.type == "release":
        call.role.require(Role.ADMIN)
    return event


@Route(
    "POST",
    "/api/events",
    Role.WRITE,
    {202: Accepted},
    body=Event | list[Event],
    query=_RECEIPT,
    headers=_TRACE,
)
async def send_events(call: Call) -> Answer:
    """Send one event or an array. If any is invalid, none is taken. `release` needs the role admin."""
    body = await call.body()
    if (texts := split_batch(body)) is None:
        texts = [body]
    elif call.query("receipt"):
        raise Invalid("is for one event, and not for an array", "receipt")
    events = parse_each(texts, lambda text: check_role(call, parse_event(text)))
    headers = [(name, value.encode("latin-1")) for name, value in call.request.headers.items()]
    if call.query("receipt"):
        ((event, text),) = events
        return answer(Accepted(1, await call.service.send_for_receipt(event, text, headers)), 202)
    await call.service.send_parsed(events, headers)
    return answer(Accepted(len(texts)), 202)


@Route("GET", "/api/fates/{receipt:str}", Role.READ, {200: Fate}, (404,), query=_FATE_WAIT)
async def get_fate(call: Call) -> Answer:
    """What has become of an event. It answers as soon as that has been used or rejected."""
    look = partial(call.service.fate, call.path("receipt"))
    wait_s = min(call.query("wait"), MAX_WAIT_S)
    waited = await call.wait_for(look(wait_s)) if wait_s else None
    return answer(await (waited or look()))


@Route("GET", NODE + "/executions", Role.READ, {200: WaitingPage}, (404,), query=PAGING)
async def list_waiting(call: Call) -> Answer:
    """The waiting joins, nearest deadline first."""
    return answer(
        await call.service.waiting(call.path("id"), call.query("cursor"), call.query("limit"))
    )


@Route(
    "GET",
    NODE + "/executions/{executionId:path}",
    Role.READ,
    {200: Waiting | Ended},
    (404,),
    query=_WAIT,
)
async def get_execution(call: Call) -> Answer:
    """One join: what it has and lacks, or its result."""
    node_id, execution_id = call.path("id"), call.path("executionId")
    look = partial(call.service.execution, node_id, execution_id, attempt=call.query("attempt"))
    wait_s = min(call.query("wait"), MAX_WAIT_S)
    waited = await call.wait_for(look(wait_s)) if wait_s else None
    found = await (waited or look())
    if found is None:
        raise NotFound(f"{node_id} has no join {execution_id!r}", "executionId")
    return answer(found)


@Route("GET", "/api/waiting", Role.READ, {200: dict[str, int]})
async def count_waiting(call: Call) -> Answer:
    """How many joins wait, for each node."""
    return answer(await call.service.waiting_counts())


@Route("GET", "/api/executions", Role.READ, {200: WaitingPage}, (404,), query=OF_NODE | PAGING)
async def list_all_waiting(call: Call) -> Answer:
    """The waiting joins of all nodes, deleted ones included, nearest deadline first."""
    return answer(
        await call.service.waiting(call.query("node"), call.query("cursor"), call.query("limit"))
    )


@Route("GET", "/api/executions/{executionId:str}/joins", Role.READ, {200: list[NodeJoin]}, (404,))
async def list_joins(call: Call) -> Answer:
    """The execution's join on each node that has one, deleted nodes included."""
    return answer(await call.service.joins_of(call.path("executionId")))


@Route(
    "GET", "/api/executions/{executionId:str}/rejected", Role.READ, {200: list[Rejection]}, (404,)
)
async def list_rejected(call: Call) -> Answer:
    """The execution's latest discards and dead letters, newest first: 50 at most."""
    return answer(await call.service.rejected(call.path("executionId")))


@Route("GET", "/api/executions/{executionId:str}/shard", Role.READ, {200: ShardStatus}, (404,))
async def get_shard(call: Call) -> Answer:
    """The shard that is the execution's home, and how far behind it is."""
    return answer(await call.service.shard_of(call.path("executionId")))


@Route(
    "GET",
    "/api/results",
    Role.READ,
    {200: Stream},
    query=_FOLLOWING | RESULT_FILTER,
    headers={
        "Last-Event-ID": f"An event's id, or the {CURSOR_HEADER} header of an earlier answer."
    },
)
async def follow_results(call: Call) -> Answer:
    """Results as server-sent events. `Last-Event-ID` resumes with none lost or repeated."""
    stream, from_start = call.query("stream"), call.query("from") == "start"
    passes = stream_filter(filter_of(call, ResultFilter), call.service.now_ms())
    cursor = call.request.headers.get("Last-Event-ID") or await call.service.cursor(
        stream, from_start=from_start
    )
    batches = call.service.follow(stream, cursor)
    # Fetched before the answer begins, so that a bad cursor or a store that is down gets its status.
    first = await anext(batches)

    async def as_events(batch: list[Published]) -> bytes:
        batch = list(filter(passes, batch))
        if stream == "all":
            texts = [dumps(view) for view in await call.service.show(batch)]
        else:
            texts = [record.value or b"" for record in batch]
        return b"".join(
            b"id: %b\ndata: %b\n\n" % (record.cursor.encode(), one_line(text))
            for record, text in zip(batch, texts, strict=True)
        )

    async def events() -> AsyncGenerator[bytes, None]:
        async with aclosing(batches):
            batch: list[Published] | None = first
            while batch is not None and not call.shutdown.has_begun:
                yield await as_events(batch) or b":\n\n"
                batch = None
                with suppress(Unavailable):
                    async with call.shutdown.interrupts():
                        batch = await anext(batches)

    headers = {CURSOR_HEADER: cursor, "X-Accel-Buffering": "no"}
    return Stream(events(), media_type="text/event-stream", headers=headers)
