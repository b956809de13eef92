"""`fanin inspect`'s account of the events that wait for their turn."""

from ..schemas.jsontext import dumps
from ..schemas.queues import MAX_SEARCH_BYTES, ExecutionQueue, Queue, QueuedEvent
from ..service.interface import Service
from .output import counted, excerpt, print_lines, print_table, print_text


async def load_queue(service: Service, node_id: str, execution_id: str | None) -> Queue:
    if execution_id is None:
        return await service.queue(node_id)
    return await service.execution_queue(node_id, execution_id, MAX_SEARCH_BYTES)


async def show_queue(
    service: Service, node_id: str, execution_id: str | None, *, as_json: bool
) -> None:
    queue = await load_queue(service, node_id, execution_id)
    if as_json:
        print_lines([dumps(queue)])
    elif queue.complete and not queue.count:
        print_text("no event waits for its turn")
    else:
        print_queue(queue)


def how_many(queue: Queue) -> str:
    events = counted(queue.count, "event")
    waits = "waits for its turn" if queue.count == 1 else "wait for their turn"
    return f"{'' if queue.complete else 'at least '}{events} {waits}"


def print_queue(queue: Queue) -> None:
    """Nothing, if it is known to be empty."""
    if queue.count:
        since = f", the oldest from {queue.oldest_at}" if queue.oldest_at else ""
        print_text(how_many(queue) + since)
    if isinstance(queue, ExecutionQueue):
        print_table([_row(event) for event in queue.events])
        if len(queue.events) < queue.count:
            print_text(f"and {queue.count - len(queue.events):,} later ones")
        if not queue.complete:
            print_text("only the start of the node's queue was searched, so later events may wait")
    elif not (queue.count or queue.complete):
        print_text("no event is known to wait for its turn, but a shard cannot be read")
    for cause in queue.waits_for:
        print_text(f"waiting for {cause.message}")


def _row(event: QueuedEvent) -> tuple[str, ...]:
    branch = event.node_id or ("" if event.branch_index is None else f"#{event.branch_index}")
    return (
        "held" if event.held else "queued",
        event.type,
        branch,
        event.status or "",
        event.at,
        event.source,
        excerpt(bytes(event.payload)),
    )
