"""Nodes that change while events wait for their turn, on the virtual clock and with no faults."""

import asyncio

import pytest

from fanin.backends.ports import Partition
from fanin.engine.records import home
from fanin.engine.watermarks import SKEW_MS
from fanin.schemas.jsontext import dumps
from tests.support import TOPICS, chained, event, node

from .logs import Transaction
from .test_sources import RETIRE_S, play, reading
from .test_times import append, queued_bytes, send


async def until_queued(world):
    while not queued_bytes(world):
        await asyncio.sleep(0.005)


@pytest.mark.parametrize("ordering", ["auto", "arrival"])
def test_when_a_node_stops_being_ordered_no_event_overtakes_a_queued_one(ordering):
    async def history(world, scene):
        scene.kafka.create(TOPICS.events, 4)
        scene.define(node(ordering="time"))
        world.join()
        log = scene.kafka.logs[Partition(TOPICS.events, home(b"e", world.shards))]
        log.append(b"e", dumps(event("A")))
        await asyncio.sleep(0.5)
        log.append(b"e", dumps(event(type="cancel")))
        await until_queued(world)
        scene.define(node(ordering=ordering))
        log.append(b"e", dumps(event("B")))
        await asyncio.sleep(1)
        return scene.results(TOPICS.failed)

    assert play(history) == {("n", "e"): 1}


def test_a_queued_events_result_reaches_the_chain_as_it_was_though_its_topic_is_read_much_later():
    async def history(world, scene):
        scene.kafka.create("u", 1)
        down = reading("down", chained("up")) | {"timeoutSeconds": 600}
        scene.define(node("up", "A") | {"cancelOn": {"topic": "u", "graceSeconds": 60}}, down)
        world.join()
        send(scene, "A", "e", "up")
        await until_queued(world)
        scene.delete("down")
        await asyncio.sleep(2 * RETIRE_S)
        append(scene, "t", "e")
        await asyncio.sleep(65)
        return scene.results()

    assert play(history) == {("up", "e"): 1, ("down", "e"): 1}


@pytest.mark.parametrize("ahead_ms", [0, SKEW_MS])
def test_a_record_that_counts_from_reading_finds_the_join_that_a_queued_event_opens(ahead_ms):
    """The event's broker may be ahead of the one that the worker has its time from."""

    async def history(world, scene):
        scene.kafka.skew = lambda: 0
        scene.define(reading("n", "B", timeFrom="read"))
        world.join()
        await asyncio.sleep(3)
        scene.kafka.logs[Partition(TOPICS.events, 0)].skew_ms = ahead_ms
        send(scene, "B")
        await until_queued(world)
        scene.delete("n")
        append(scene, "t", "e")
        await asyncio.sleep(2)
        return scene.results()

    assert play(history) == {("n", "e"): 1}


def test_nodes_that_are_no_longer_chained_no_longer_wait_for_each_others_sources():
    async def history(world, scene):
        scene.define(node("up", "A"), reading("down", chained("up")))
        world.join()
        scene.define(reading("down"))
        await asyncio.sleep(RETIRE_S)
        append(scene, "t", "stuck", transaction=Transaction())
        await asyncio.sleep(1)
        send(scene, "A", "e", "up")
        await asyncio.sleep(1)
        return scene.results()

    assert play(history) == {("up", "e"): 1}
