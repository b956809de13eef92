"""Following one event through the shards, by what they have stored.

An event moves from its partition to its home's inbox, its node's queue, the held events and its join.
Its rejection may then be parked. Each move is one transaction, and a step may be left out but never
gone back on. So an event that is in none of those places, looked at in that order, has passed them all.
"""

from collections.abc import Sequence

from ...backends.kafka.broker import KafkaBroker
from ...backends.ports import Partition, Restoring, StateView
from ...backends.views import load_checkpoint
from ...engine.joins.packed import unpack
from ...engine.joins.stored import held_index
from ...engine.parking import parked_index
from ...engine.queues import queue_index
from ...engine.records import home
from ...engine.state import due_at, time_of
from ..fates import EventReceipt, Progress, forgotten
from ..interface import Published
from .backwards import offsets_in
from .searching import between, published, read_some

# How far past a receipt each of the partitions that could have its rejection is searched.
MOST_SEARCHED = 200_000


async def progress_of(
    broker: KafkaBroker, views: Sequence[StateView], receipt: EventReceipt
) -> Progress:
    source = Partition(broker.topics.events, receipt.partition)
    reader, shard = source.number % len(views), home(receipt.execution, len(views))
    try:
        if await _position(views[reader], source) <= receipt.offset:
            return "unread"
        at_ms = await _time_of(broker, source, receipt)
        is_waiting = (
            (reader != shard and await _is_in_inbox(broker, views[shard], shard, receipt))
            or await _may_wait(views[shard], receipt.node_id, at_ms)
            or any([await _parks_rejections(broker, views[own]) for own in {reader, shard}])
        )
    except Restoring:
        return "unread"
    return "queued" if is_waiting else "taken"


async def find_rejection(broker: KafkaBroker, receipt: EventReceipt) -> Published | None:
    """Up to the high watermarks, as its transaction may follow one that is still open."""
    topics, starts = broker.topics, offsets_in(receipt.rejections_end, "receipt")
    counts = await broker.partitions([topics.discarded, topics.dead_letters])
    # Wherever the execution's home has been, as a worker may not know of partitions that were added.
    partitions = {
        Partition(topic, home(receipt.execution, then))
        for topic, count in counts.items()
        for then in range(1, count + 1)
    }
    ends, is_whole = await broker.high_watermarks(partitions), True
    for partition, end in ends.items():
        start = starts.get(partition, 0)
        async for record in between(broker, partition, start, min(end, start + MOST_SEARCHED)):
            if receipt.is_rejected_by(topics.events, record.headers):
                return published(record)
        is_whole &= start <= end <= start + MOST_SEARCHED
    firsts = await broker.first_offsets(partitions)
    if not is_whole or any(first > starts.get(own, 0) for own, first in firsts.items()):
        raise forgotten()
    return None


async def _position(view: StateView, partition: Partition) -> int:
    return (await load_checkpoint(view)).positions.get(partition, 0)


async def _time_of(broker: KafkaBroker, source: Partition, receipt: EventReceipt) -> int:
    """A position also passes a record that retention has removed unread."""
    fetched = await read_some(broker, source, receipt.offset, receipt.offset + 1, 1)
    if not fetched.records or fetched.records[0].key != receipt.execution:
        raise forgotten()
    return fetched.records[0].at


async def _is_in_inbox(
    broker: KafkaBroker, view: StateView, shard: int, receipt: EventReceipt
) -> bool:
    inbox, source = (
        Partition(broker.topics.inbox("join"), shard),
        receipt.source(broker.topics.events),
    )
    start, end = await _position(view, inbox), (await broker.high_watermarks([inbox]))[inbox]
    async for record in between(broker, inbox, start, end):
        message = record.value or b""
        if receipt.execution in message and unpack(message).record.source == source:
            return True
    return False


async def _may_wait(view: StateView, node_id: str, at_ms: int) -> bool:
    """A queue is taken in order of time, and a held event is due at its own. So no run need be read."""
    if any(time_of(due) <= at_ms for due, _ in await view.page(queue_index(node_id), None, 1)):
        return True
    held = await view.page(held_index(node_id), (due_at(at_ms), b""), 1)
    return any(time_of(due) == at_ms for due, _ in held)


async def _parks_rejections(broker: KafkaBroker, view: StateView) -> bool:
    topics = broker.topics.discarded, broker.topics.dead_letters
    return any([await view.page(parked_index(topic), None, 1) for topic in topics])
