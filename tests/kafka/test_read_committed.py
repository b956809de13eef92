"""fanin's `read_committed` reader sees what librdkafka's does, wherever it starts and however it fetches."""

import asyncio
import random
import struct
from collections import Counter
from contextlib import closing
from itertools import count

import confluent_kafka
import pytest
from aiokafka.conn import create_conn
from aiokafka.protocol.fetch import FetchRequest
from confluent_kafka import TopicPartition

from fanin.backends.kafka import reading
from fanin.backends.kafka.broker import KafkaBroker
from fanin.backends.ports import Partition
from fanin.backends.settings import Settings
from tests.servers.processes import until

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
# A broker always sends one whole batch, and cuts off a later one that passes the limit.
FETCH_LIMITS = [1, 700, 4000, 2**20]


def open_broker(deployment):
    return closing(KafkaBroker(Settings(deployment.env["FANIN_KAFKA"], prefix=deployment.prefix)))


def limit_fetches(monkeypatch, most_bytes):
    monkeypatch.setattr(reading, "FETCH_BYTES", most_bytes)
    # So that slices, too, end in the middle of batches.
    monkeypatch.setattr(reading, "SLICE_RECORDS", 7)


async def read_with_fanin(broker, topic, start, end, *, polling):
    """By a shard's long polls, which name the topic's id, or by the single reads that recovery makes."""
    partition, position, found = Partition(topic, 0), start, []
    with closing(broker.reader()) as reader:
        reader.topic_ids = {topic: (await broker.survey([topic]))[topic].topic_id}
        async with asyncio.timeout(60):
            while position < end:
                if polling:
                    slices = await reader.fetch({partition: position}, 1, None)
                else:
                    slices = [await broker.read(partition, position)]
                for fetched in slices:
                    assert (fetched.start, fetched.lost) == (position, False)
                    found += [(r.offset, r.key, r.value, list(r.headers)) for r in fetched.records]
                    position = fetched.end
    assert position == end
    return found


def read_with_librdkafka(deployment, topic, start=0, isolation="read_committed"):
    """The records, and the offset at which there were no more."""
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    settings |= {"isolation.level": isolation, "fetch.wait.max.ms": 5}
    found = []
    with closing(confluent_kafka.Consumer(deployment.client_settings | settings)) as consumer:
        # With the leader known, the first fetch does not wait for it to be looked up.
        consumer.list_topics(topic, timeout=30)
        consumer.assign([TopicPartition(topic, 0, start)])
        while not (m := consumer.poll(60)).error():
            found.append((m.offset(), m.key(), m.value(), m.headers() or []))
    assert m.error().code() == confluent_kafka.KafkaError._PARTITION_EOF, m.error()
    return found, m.offset()


class History:
    """One partition, written to in turns by a transactional and a plain producer for each codec."""

    def __init__(self, deployment, seed, keys):
        self.topic = deployment.topic("history")
        self.end = 0
        self._deployment, self._rng, self._keys = deployment, random.Random(seed), keys
        self._serials = count()
        self.plain = [self._producer(codec) for codec in CODECS]
        self.transactional = [self._transactional(codec) for codec in CODECS]
        self._open = []

    def _transactional(self, codec):
        # One transaction stays open for most of a test.
        settings = {"transactional.id": f"{self.topic}.{codec}", "transaction.timeout.ms": 300_000}
        producer = self._producer(codec, **settings)
        producer.init_transactions(60)
        return producer

    def _producer(self, codec, **settings):
        # A batch goes when it is flushed. Keys and offsets are then the same in each run of a seed.
        batching = {"compression.type": codec, "linger.ms": 1000, "retry.backoff.ms": 5}
        producer = self._deployment.producer(**batching, **settings)
        producer.list_topics(self.topic, timeout=30)
        return producer

    def write(self, producer):
        rng = self._rng
        if producer in self.transactional and producer not in self._open:
            producer.begin_transaction()
            self._open.append(producer)
        for _ in range(size := rng.choice([1, 2, 5, 12])):
            # Long enough to be worth compressing, or else librdkafka would not.
            value = b"%d " % next(self._serials) * rng.randrange(20, 60)
            headers = [(rng.choice("ab"), rng.choice([None, b"", b"\xff"])) for _ in range(2)]
            producer.produce(
                self.topic,
                rng.choice([value] * 6 + [b"", None]),
                rng.choice(self._keys),
                headers=headers[: rng.randrange(3)],
            )
        assert producer.flush(60) == 0
        self.end += size

    def finish(self, producer, *, commit):
        self._open.remove(producer)
        (producer.commit_transaction if commit else producer.abort_transaction)(60)
        self._wait_for_marker()

    def fence(self, number):
        """A new producer takes this one's id, which aborts its open transaction."""
        self._open.remove(self.transactional[number])
        self.transactional[number] = self._transactional(CODECS[number])
        self._wait_for_marker()

    def _wait_for_marker(self):
        self.end += 1
        # The marker is written after the answer.
        ends = {(self.topic, 0): self.end}
        until(lambda: self._deployment.ends(list(ends)) == ends, "a marker", every_s=0.002)

    def play(self, turns):
        rng = self._rng
        for _ in range(turns):
            producer = rng.choice(self.transactional * 4 + self.plain)
            if producer in self._open and rng.random() < 0.5:
                self.finish(producer, commit=rng.random() < 0.5)
            else:
                self.write(producer)
        for producer in list(self._open):
            self.finish(producer, commit=rng.random() < 0.5)


async def assert_read_alike(deployment, monkeypatch, topic, seed):
    """Returns the records, and where they end."""
    whole, end = read_with_librdkafka(deployment, topic)
    starts = [0, *random.Random(seed).sample(range(1, end), 8)]
    with open_broker(deployment) as broker:
        for start in starts:
            wanted, _ = read_with_librdkafka(deployment, topic, start)
            for limit in FETCH_LIMITS:
                limit_fetches(monkeypatch, limit)
                for polling in (False, True):
                    found = await read_with_fanin(broker, topic, start, end, polling=polling)
                    assert found == wanted, f"from {start}, {limit} bytes a fetch, {polling=}"
        limit_fetches(monkeypatch, FETCH_LIMITS[-1])
        for start in range(end):
            found = await read_with_fanin(broker, topic, start, end, polling=False)
            assert found == [record for record in whole if record[0] >= start], f"from {start}"
    return whole, end


@pytest.mark.parametrize("seed", range(2))
async def test_interleaved_transactions_are_read_alike(deployment, monkeypatch, seed):
    deployment.create_topic("history")
    history = History(deployment, seed, [None, b"", b"k", b"\0\0\0\0"])
    history.play(120)
    # What follows the start of an open transaction is hidden, though it has been committed.
    early, late = history.transactional[:2]
    history.write(early)
    stable = history.end
    history.write(late)
    history.write(history.plain[0])
    history.finish(early, commit=True)

    committed, end = await assert_read_alike(deployment, monkeypatch, history.topic, seed)
    assert end == stable
    everything, _ = read_with_librdkafka(deployment, history.topic, isolation="read_uncommitted")
    assert 50 < len(committed) < len([record for record in everything if record[0] < end]) - 50

    history.finish(late, commit=seed % 2 == 0)
    wanted, end = read_with_librdkafka(deployment, history.topic, stable)
    with open_broker(deployment) as broker:
        assert await read_with_fanin(broker, history.topic, stable, end, polling=True) == wanted
    assert end == history.end


async def batches_in(deployment, topic):
    """How many batches there are of each kind, which no consumer shows. For a small topic."""
    metadata = deployment.admin.list_topics(topic, timeout=30)
    leader = metadata.brokers[metadata.topics[topic].partitions[0].leader]
    kinds, offset = Counter(), 0
    with closing(await create_conn(leader.host, leader.port)) as connection:
        while True:
            request = FetchRequest(0, 1, 2**20, 0, [(topic, [(0, offset, 2**20)])])
            if not (data := (await connection.send(request)).topics[0][1][0][-1]):
                return kinds
            while data:
                first, size, flags, last, records = struct.unpack_from(">qi9xhi30xi", data)
                kinds["marker" if flags & 0x20 else "data", "full" if records else "empty"] += 1
                offset, data = first + last + 1, data[12 + size :]


async def test_a_compacted_topic_is_read_alike(deployment, monkeypatch):
    deployment.create_topic("history")
    history = History(deployment, 2, [b"%d" % n for n in range(60)])
    topic = history.topic
    history.play(100)
    # The cleaner empties, but keeps, a producer's last batch, and the marker of one that was fenced.
    history.write(history.transactional[0])
    history.finish(history.transactional[0], commit=False)
    history.write(history.transactional[1])
    history.fence(1)
    written, _ = read_with_librdkafka(deployment, topic)
    latest = sorted(r for r in {r[1]: r for r in written}.values() if r[2] is not None)
    before = await batches_in(deployment, topic)
    deployment.alter_topic(
        "history",
        cleanup_policy="compact",
        segment_ms=1,
        min_cleanable_dirty_ratio=0.0,
        delete_retention_ms=0,
    )

    # A marker goes two passes after its records. The cleaner comes back only for a new segment.
    async with asyncio.timeout(120):
        for roll in count():
            deployment.produce([b"roll"], "history", key=lambda _, roll=roll: b"roll %d" % roll)
            after = await batches_in(deployment, topic)
            markers = after["marker", "full"] + after["marker", "empty"]
            emptied = after["marker", "empty"] and after["data", "empty"]
            if emptied and markers < before["marker", "full"]:
                break
            await asyncio.sleep(0.2)

    # As in a changelog, the same producers go on after the part that has been cleaned.
    deployment.alter_topic("history", cleanup_policy="delete", segment_ms=86_400_000)
    history.end += roll + 1
    history.write(history.transactional[1])
    history.finish(history.transactional[1], commit=True)
    history.play(30)

    committed, end = await assert_read_alike(deployment, monkeypatch, topic, 2)
    assert end == history.end
    assert committed[: len(latest)] == latest
