"""Routes for the events that wait for their turn."""

from typing import Annotated

from msgspec import Meta

from ..schemas.queues import MAX_SEARCH_BYTES, SEARCH_BYTES, ExecutionQueue, Queue, QueueCount
from .nodes import NODE
from .routes import Answer, Call, Parameter, Route, answer
from .tokens import Role

_SEARCH = {
    "searchBytes": Parameter(
        Annotated[int, Meta(ge=1, le=MAX_SEARCH_BYTES)],
        SEARCH_BYTES,
        "How much of the queue to search, from its oldest event on.",
    )
}


@Route("GET", "/api/queued", Role.READ, {200: dict[str, QueueCount]})
async def count_queued(call: Call) -> Answer:
    """How many events wait for their turn, for each node."""
    return answer(await call.service.queue_counts())


@Route("GET", NODE + "/queue", Role.READ, {200: Queue}, (404,))
async def get_queue(call: Call) -> Answer:
    """How many of the node's events wait for their turn, and what the oldest waits for."""
    return answer(await call.service.queue(call.path("id")))


@Route(
    "GET",
    NODE + "/queue/{executionId:str}",
    Role.READ,
    {200: ExecutionQueue},
    (404,),
    query=_SEARCH,
)
async def get_execution_queue(call: Call) -> Answer:
    """One execution's events that wait for their turn, whether or not its join has opened."""
    node_id, execution_id = call.path("id"), call.path("executionId")
    return answer(
        await call.service.execution_queue(node_id, execution_id, call.query("searchBytes"))
    )
