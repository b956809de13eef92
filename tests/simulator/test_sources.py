"""Turns in a source's life that a random history seldom takes, on the virtual clock and with no faults."""

import asyncio
import json
from collections import Counter

import pytest

from fanin.backends.ports import Partition
from fanin.engine.nodes.catalog import Edit, Write
from fanin.schemas.jsontext import dumps
from tests.support import TOPICS, node

from . import kafka
from .clock import VirtualLoop
from .joins import JoinTraffic
from .logs import Transaction
from .world import World

# Time for the rounds that retire a definition.
RETIRE_S = 15


class Scene(JoinTraffic):
    def _prepare(self):
        self._topics, self.kafka = {}, self._world.kafka
        self.kafka.create("t", 1)

    def define(self, *nodes, hidden=False):
        self.kafka.denied |= {"t"} if hidden else set()
        self._define(*nodes, rememberSeconds=1)
        self.kafka.denied.clear()

    def produce(self, *keys, **options):
        for key in keys:
            self.kafka.logs[Partition("t", 0)].append(str(key).encode(), dumps(0), **options)

    def delete(self, name):
        write = Write(name, [Edit(name, self._catalog.next_version(name), None)])
        self._catalog = self._catalog.after(write)
        self.kafka.logs[Partition(TOPICS.nodes, 0)].append(None, dumps(write))

    def results(self, topic=TOPICS.merged):
        values = (json.loads(entry.record.value) for entry in self.kafka.committed(topic))
        return Counter((value["mergeNodeId"], value["executionId"]) for value in values)

    async def stop_workers(self):
        for process in list(self._world.members):
            self._world._leave(process)
            await process.stop()


def reading(name, *others, **fields):
    return node(name, [{"nodeId": "A", "topic": "t", **fields}, *others])


def play(history):
    async def run():
        world = World(0)
        return await history(world, Scene(world))

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(run())


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_an_input_that_retired_and_comes_back_starts_from_now(hidden, shared):
    async def history(world, scene):
        scene.define(reading("n"), *[reading("other")] * shared)
        world.join()
        scene.produce("first")
        await asyncio.sleep(1)
        scene.define(node("n"))
        await asyncio.sleep(RETIRE_S)
        await scene.stop_workers()
        scene.produce("between")
        await asyncio.sleep(1)
        scene.define(reading("n"), hidden=hidden)
        scene.produce("back")
        world.join()
        await asyncio.sleep(5)
        return {key: count for (name, key), count in scene.results().items() if name == "n"}

    assert play(history) == {"first": 1, "back": 1}


def test_a_topic_that_held_timeouts_holds_none_under_traffic_once_it_is_made_again(monkeypatch):
    async def fetch_all(reader, positions, *_):
        await asyncio.sleep(0.02)
        logs = {p: reader._broker.log_of(p, reader.topic_ids[p.topic]) for p in positions}
        return iter([log.read(positions[p], 500) for p, log in logs.items() if log])

    async def history(world, scene):
        scene.define(reading("n", "B", where={"key": "none"}))
        world.join()
        scene.produce("open", transaction=Transaction())
        scene._send("n", "e", "B", 0)
        await asyncio.sleep(6)
        assert not scene.results(TOPICS.timeouts)
        scene.kafka.delete("t")
        scene.kafka.create("t", 1)
        # So often that the shard is never at the log's very end.
        for number in range(5000):
            scene.produce(number)
            await asyncio.sleep(0.001)
        return scene.results(TOPICS.timeouts)

    monkeypatch.setattr(kafka.Reader, "fetch", fetch_all)
    assert play(history) == {("n", "e"): 1}


def test_one_broker_of_three_that_knows_of_no_topic_holds_nothing():
    async def history(world, scene):
        scene.kafka.brokers = scene.kafka.all_brokers = [0, 1, 2]
        for log in scene.kafka.logs.values():
            log.leader = 0
        scene.define(reading("n", "B"))
        world.join()
        await asyncio.sleep(3)
        scene.kafka.forget(2)
        scene.produce(*range(20))
        await asyncio.sleep(1.2)
        return len(scene.results(TOPICS.timeouts))

    assert play(history) == 20


def test_timeouts_go_on_when_the_inbox_is_made_again_while_a_shard_is_behind_on_it():
    async def history(world, scene):
        scene.define(node("n"))
        world.join()
        inbox = TOPICS.inbox("join")
        for log in scene.kafka.logs_of(inbox):
            for _ in range(100):
                log.append(None, b"", transaction=Transaction())
        await asyncio.sleep(5)
        scene.kafka.delete(inbox)
        scene.kafka.create(inbox, world.shards)
        await asyncio.sleep(3)
        scene._send("n", "e", "A", 0)
        await asyncio.sleep(3)
        return scene.results(TOPICS.timeouts)

    assert play(history) == {("n", "e"): 1}


def test_a_deployment_that_is_copied_with_its_offsets_reads_nothing_again():
    async def history(world, scene):
        scene.define(reading("n"))
        world.join()
        scene.produce("before")
        await asyncio.sleep(RETIRE_S)
        await scene.stop_workers()
        scene.kafka.ids = {topic: b"copy of " + own for topic, own in scene.kafka.ids.items()}
        scene.produce("after")
        world.join()
        await asyncio.sleep(5)
        return scene.results(), scene.kafka.committed(TOPICS.discarded, TOPICS.dead_letters)

    assert play(history) == ({("n", "before"): 1, ("n", "after"): 1}, [])
