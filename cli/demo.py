"""The traffic of `fanin serve --demo`: an hour that has passed already, and three more."""

import asyncio
import heapq
import random
import secrets
from collections.abc import Iterator
from contextlib import closing
from itertools import chain

from ..backends.settings import Settings, wall_clock_ms
from ..client.messages import as_node
from ..engine.nodes.changes import define
from ..schemas.jsontext import dumps
from ..service.embedded.core import Core
from ..service.interface import DirectService
from .demo_shop import FIRST_ORDER, NODES, order_events

ORDER_MS = 4000
PAST_ORDERS = 900
# So that a demo that was forgotten does not fill the disk.
COMING_ORDERS = 2700

# An event's text, and when it is sent.
Timed = tuple[int, bytes]


def _traffic(start_ms: int) -> Iterator[Timed]:
    """In order of time. The first of the coming orders is at `start_ms`."""
    chance = random.Random(17)
    due: list[tuple[int, int, bytes]] = []
    for place in range(-PAST_ORDERS, COMING_ORDERS):
        now_ms = start_ms + place * ORDER_MS
        for serial, (delay_s, event) in enumerate(
            order_events(FIRST_ORDER + place, now_ms, chance)
        ):
            heapq.heappush(due, (now_ms + int(delay_s * 1000), serial, dumps(event)))
        while due and due[0][0] < now_ms + ORDER_MS:
            at_ms, _, text = heapq.heappop(due)
            yield at_ms, text


def store_past(settings: Settings) -> Iterator[Timed]:
    """Makes the store, with its nodes and their history. Returns the traffic that is still to come."""
    start_ms = wall_clock_ms()
    clock_ms, traffic = start_ms - PAST_ORDERS * ORDER_MS, _traffic(start_ms)
    # In memory, as a sync to disk for each event would take most of a minute.
    with closing(Core(settings.topics, None, lambda: clock_ms)) as core:
        write = define(core.catalog, [as_node(fields) for fields in NODES], clock_ms)
        # The console tells one store from another by its first write.
        write.id = secrets.token_hex(8)
        core.write_nodes(write)
        while (following := next(traffic))[0] <= start_ms:
            clock_ms, text = following
            core.take(settings.topics.events, [(None, text, ())])
        core.save_to(settings.folder)
    return chain([following], traffic)


async def play(service: DirectService, traffic: Iterator[Timed]) -> None:
    for at_ms, text in traffic:
        await asyncio.sleep((at_ms - wall_clock_ms()) / 1000)
        await service.send([text])
