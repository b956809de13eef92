"""A result depends only on its events and their times, and not on when workers read them."""

import json
import random
import re
import time
from collections import Counter
from itertools import cycle

import pytest

from fanin.schemas.times import parse_time
from tests import histories
from tests.histories import EVENTS, TOPICS, History, Stored
from tests.offline import Line
from tests.servers.processes import until
from tests.support import event, node

from .timing import HOUR_MS, REJECTS, RESULTS, leave_a_gap, now_ms, outage

# Producers' times are up to a second old when they are sent. The rest is for a slow machine.
OLDEST_MS, GRACE_S = 1000, 6
UNIT_MS = 100


def test_a_veto_that_was_sent_while_the_worker_was_stopped_holds(deployment):
    topics = {"open": "orders", "cancel": "vetoes", "A": "payments", "B": "stock"}
    for partitions, topic in enumerate(topics.values(), 2):
        deployment.create_topic(topic, partitions)
    bound = {
        what: {"topic": deployment.topic(topic), "executionIdFrom": "value.id"}
        for what, topic in topics.items()
    }
    inputs = [{"nodeId": name, **bound[name]} for name in "AB"]
    deployment.apply(
        node("bound", inputs, openOn=bound["open"], cancelOn=bound["cancel"]), node("plain")
    )
    rng, orders = random.Random(0), [str(n) for n in range(200)]

    with outage(deployment.workers(1)):
        for partitions, (what, topic) in enumerate(topics.items(), 2):
            values = [{"id": order, "what": what} for order in orders]
            kind = {"nodeId": what} if what in "AB" else {"type": what}
            events = [event(None, own["id"], "plain", payload=own, **kind) for own in values]
            deployment.produce(values, topic, partition=lambda _, n=partitions: rng.randrange(n))
            deployment.produce(events, partition=lambda _: rng.randrange(deployment.shards))
            leave_a_gap(0.2)

    deployment.drain()
    results = [record.value for record in deployment.follow(*RESULTS).to_the_end()]
    assert Counter((own["mergeNodeId"], own["outcome"]) for own in results) == {
        ("bound", "cancelled"): 200,
        ("plain", "cancelled"): 200,
    }
    for result in results:
        assert result["context"] == {"id": result["executionId"], "what": "open"}
        assert result["branches"] == []
    discards = deployment.follow(*REJECTS).to_the_end()
    assert Counter((r.reason, r.headers["fanin.nodeId"]) for r in discards) == {
        ("late", "A"): 400,
        ("late", "B"): 400,
    }


class Writer:
    """Sends with no key, to any partition, and in batches of each compression."""

    def __init__(self, deployment, rng, topics):
        self._deployment, self._rng = deployment, rng
        self._partitions = {name: deployment.partitions(deployment.topic(name)) for name in topics}
        codecs = cycle(["gzip", "none", "zstd", "lz4", "snappy"])
        self._producers = {
            name: deployment.producer(**{"compression.type": next(codecs)}) for name in topics
        }
        for producer in self._producers.values():
            # Otherwise a first record waits up to a second for its leader to be looked up.
            producer.list_topics(timeout=30)

    def send(self, topic, value, at):
        if topic == "stock":
            # Its time is in its value, and its timestamp would mislead.
            value, at = value | {"at": at}, at - self._rng.randrange(HOUR_MS)
        partition = self._rng.randrange(self._partitions[topic])
        self._producers[topic].produce(
            self._deployment.topic(topic), json.dumps(value), partition=partition, timestamp=at
        )

    def stored(self):
        assert not any(producer.flush(60) for producer in self._producers.values())
        seen = self._deployment.follow(*self._producers).to_the_end()
        return [Stored(r.topic, r.partition, r.timestamp, r.key, r.raw) for r in seen]


def timing(topic):
    return {"timeFrom": "value.at"} if topic == "stock" else {}


def assert_published(deployment, wanted):
    assert histories.variety(wanted) == histories.VARIETY
    follower = deployment.follow(*RESULTS, *REJECTS)

    def published():
        return Counter(
            Line.of(r.topic, r.reason and r.reason.encode(), r.raw) for r in follower.to_the_end()
        )

    until(lambda: (own := published()) == wanted or own - wanted, "all the results", every_s=0.2)
    deployment.drain()
    found = published()
    assert (outline(found - wanted), outline(wanted - found)) == ([], [])


def outline(lines):
    """A few of them, without their padding."""
    return sorted(re.sub('"pad": "[^"]*"', "", " ".join(map(str, line))) for line in lines)[:5]


@pytest.mark.parametrize("workers", ["are down", "run"])
def test_a_history_gives_what_fanin_run_gives_if_written_while_workers(deployment, workers):
    for partitions, topic in zip([1, 3, 6, 2], TOPICS, strict=True):
        clock = "LogAppendTime" if topic == "vetoes" else "CreateTime"
        deployment.create_topic(topic, partitions, message_timestamp_type=clock)
    rng, history = random.Random(1), History(deployment.prefix)
    nodes = history.nodes(UNIT_MS / 1000, lambda topic: timing(topic) | {"graceSeconds": GRACE_S})
    deployment.apply(*nodes)
    writer = Writer(deployment, rng, [*TOPICS, EVENTS])
    planned = []
    for number in range(1200):
        began_ms = rng.randrange(15) * UNIT_MS
        planned += [
            (began_ms + after * UNIT_MS, rng.random(), topic, value)
            for after, topic, value in history.execution(rng, f"e{number}")
        ]

    if workers == "run":
        deployment.workers(2)
    began_ms = now_ms()
    for after_ms, _, topic, value in sorted(planned):
        time.sleep(max(began_ms + after_ms - now_ms(), 0) / 1000)
        # On a grid, so that many share a millisecond; and out of order within each partition.
        at = now_ms() - rng.randrange(OLDEST_MS - UNIT_MS)
        writer.send(topic, value, at - at % UNIT_MS)
    records = writer.stored()
    assert len(records) == len(planned)
    if workers == "are down":
        deployment.workers(2)

    assert_published(deployment, history.offline(nodes, records))


def test_new_nodes_judge_a_week_of_history_as_it_happened(deployment):
    topics = [*TOPICS, "others"]
    for partitions, topic in zip([1, 3, 6, 2, 5], topics, strict=True):
        deployment.create_topic(topic, partitions, retention_ms=-1)
    rng, history = random.Random(2), History(deployment.prefix, instead_of_events="others")
    writer, planned = Writer(deployment, rng, topics), []
    for number in range(1200):
        began_ms = (now_ms() // HOUR_MS - rng.randrange(48, 48 + 7 * 24)) * HOUR_MS
        planned += [
            (began_ms + after * HOUR_MS, rng.random(), topic, value)
            for after, topic, value in history.execution(rng, f"e{number}")
        ]
    for at, _, topic, value in sorted(planned):
        # So that no partition is read in one fetch.
        writer.send(topic, value | {"pad": rng.randbytes(1000).hex()}, at)
    records = writer.stored()
    deployment.workers(2)

    wanted = Counter()
    # The second set goes back through topics that the first has read to their ends.
    for suffix in ("", "-again"):
        nodes = history.nodes(3600, lambda topic: timing(topic) | {"startFrom": "earliest"}, suffix)
        deployment.apply(*nodes)
        wanted += history.offline(nodes, records)
        assert_published(deployment, wanted)


def test_a_lookup_finds_a_join_that_ended_long_before_its_result_was_published(deployment):
    deployment.create_topic("t")
    deployment.produce(["e"], "t", key=str, timestamp=now_ms() - HOUR_MS)
    inputs = [deployment.reading("t", startFrom="earliest")]
    deployment.workers(1)
    results = deployment.follow("merged")

    with deployment.client(redis=deployment.env["FANIN_REDIS"]) as client:
        began_ms = now_ms()
        client.define(
            node("long", inputs, rememberSeconds=600), node("short", inputs, rememberSeconds=0.1)
        )
        for record in results.wait_for(2):
            assert parse_time(record.value["completedAt"], "") <= began_ms - HOUR_MS
        deployment.drain()
        until(lambda: client.execution("short", "e") is None, "the join to be forgotten")
        assert now_ms() >= began_ms + 5000
        assert client.execution("long", "e").result.outcome == "merged"
