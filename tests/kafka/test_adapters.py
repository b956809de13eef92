"""The traps in aiokafka and the broker, each met on the real thing."""

import asyncio
import random
from contextlib import closing

import pytest
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.transaction import EndTxnRequest

from fanin.backends.kafka.broker import KafkaBroker
from fanin.backends.kafka.cluster import Channel, Denied
from fanin.backends.kafka.compressing import chosen_codec
from fanin.backends.kafka.destinations import Destinations
from fanin.backends.kafka.packing import Batch
from fanin.backends.kafka.unpacking import Packed
from fanin.backends.ports import CATCH_UP_BYTES, Fenced, Partition
from fanin.backends.settings import Settings
from fanin.engine.records import Output, home
from fanin.schemas.errors import Misconfigured, Unavailable
from fanin.service.kafka.searching import between
from tests.support import event, node


def test_homes_are_those_of_javas_partitioner():
    rng = random.Random(0)
    keys = [rng.randbytes(rng.randrange(1, 40)) for _ in range(2000)]
    assert [home(key, 12) for key in keys] == [
        DefaultPartitioner()(key, list(range(12)), []) for key in keys
    ]


@pytest.fixture
async def broker(deployment):
    with closing(
        KafkaBroker(Settings(deployment.env["FANIN_KAFKA"], prefix=deployment.prefix, shards=1))
    ) as broker:
        await broker.prepare("join")
        yield broker


async def commit(producer, broker, value, topic=None):
    changelog = Partition(broker.topics.changelog("join"), 0)
    await producer.add([Output(topic or broker.topics.merged, b"k", value)], None)
    await producer.write(changelog, {b"k": value}, None)
    await producer.end(commit=True)


async def fenced(broker):
    # The first use of a new broker finds its coordinator still loading.
    for _ in range(200):
        try:
            producer = await broker.fence(broker.topics.prefix)
        except Unavailable:
            await asyncio.sleep(0.1)
        else:
            # If it has a spare id, it would go on to fence the test's later producers.
            producer.close()
            return producer
    raise AssertionError("no coordinator")


async def test_each_codec_gives_batches_that_brokers_and_readers_take(deployment, broker, tmp_path):
    path, changelog = tmp_path / "kafka.properties", Partition(broker.topics.changelog("join"), 0)
    producer, values = await fenced(broker), []
    for number, name in enumerate(("none", "GZIP", "snappy", "lz4", "zstd")):
        path.write_text(f"compression.type = {name}\r\n")
        broker.cluster.codec = chosen_codec(path)
        values.append(name.encode() * 50_000)
        await commit(producer, broker, values[-1])
        batch = Batch()
        batch.add(None, values[-1])
        sealed = Packed(0, batch.seal(0, codec=broker.cluster.codec)[1])
        assert (sealed.codec, len(sealed.body) < 20_000) == (number, number > 0)
    assert [seen.raw for seen in deployment.follow("merged").wait_for(5)] == values
    assert [own.value async for own in between(broker, changelog, 0, 9)] == values

    path.write_text("compression.codec=brotli")
    with pytest.raises(
        Misconfigured, match=r"compression\.codec: 'brotli' is not one of none, gzip"
    ):
        chosen_codec(path)


async def test_a_fenced_producer_commits_nothing(deployment, broker):
    zombie, owner = await fenced(broker), await fenced(broker)
    with pytest.raises(Fenced):
        await commit(zombie, broker, b"1")
    await commit(owner, broker, b"2")
    assert [record.raw for record in deployment.follow("merged").to_the_end()] == [b"2"]


async def test_a_reader_that_is_behind_gets_a_large_fetch_though_another_broker_answers_first(
    deployment, broker, monkeypatch
):
    source, inbox = (
        Partition(topic, 0) for topic in (broker.topics.events, broker.topics.inbox("join"))
    )
    deployment.produce(
        [event("A", n, payload="x" * 100_000) for n in range(80)], partition=lambda _: 0
    )
    await broker.append(inbox, None, b"forwarded")
    # One broker under two names stands in for two.
    cluster = broker.cluster
    await cluster.directory.refresh([source.topic])
    _, port = cluster.directory.leader(source)
    monkeypatch.setattr(
        cluster.directory, "leader", {source: ("127.0.0.1", port), inbox: ("localhost", port)}.get
    )
    with closing(broker.reader()) as reader:
        slices = await reader.fetch({source: 0, inbox: 0}, 30, None, behind=[source])
    size = sum(len(record.value) for fetched in slices for record in fetched.records)
    assert 0.8 * CATCH_UP_BYTES < size <= CATCH_UP_BYTES


async def test_nothing_commits_after_a_send_has_failed(deployment, broker):
    deployment.alter_topic("dead-letters", max_message_bytes=100)
    producer = await fenced(broker)
    with pytest.raises(Unavailable, match="cannot work without"):
        await commit(producer, broker, b"x" * 200, broker.topics.dead_letters)
    await fenced(broker)
    assert deployment.follow("internal.join.changelog").to_the_end() == []


async def test_a_commit_that_was_delayed_cannot_end_the_next_transaction(
    deployment, broker, monkeypatch
):
    send, delayed = Channel.send, []

    async def lose_the_first_commit(channel, address, request):
        if isinstance(request, EndTxnRequest):
            delayed.append((address, request))
            if len(delayed) == 1:
                raise Unavailable("timed out")
            assert (await send(broker.cluster.control, *delayed[0])).error_code != 0
        return await send(channel, address, request)

    monkeypatch.setattr(Channel, "send", lose_the_first_commit)
    producer = await fenced(broker)
    with pytest.raises(Unavailable):
        await commit(producer, broker, b"1")
    assert len(delayed) == 1
    await commit(await fenced(broker), broker, b"2")
    assert [record.raw for record in deployment.follow("merged").to_the_end()] == [b"2"]


@pytest.mark.parametrize(
    "setting", [{"max_message_bytes": 1000}, {"message_timestamp_before_max_ms": 0}], ids=min
)
async def test_a_topic_that_refuses_every_record_is_not_asked_about_each(
    deployment, broker, monkeypatch, setting
):
    deployment.create_topic("picky", **setting)
    send, writes = Channel.send, []

    async def counting(channel, address, request):
        writes.append(getattr(request, "QUOTA", None) == "writes")
        return await send(channel, address, request)

    def letter(output, _why):
        return Output(broker.topics.dead_letters, output.key, output.value)

    producer = await fenced(broker)
    # Its records are then a second old.
    broker.cluster.clock_offset_ms = -1000
    monkeypatch.setattr(Channel, "send", counting)
    outputs = [Output(deployment.topic("picky"), b"%d" % n, bytes(1000)) for n in range(2000)]
    await producer.add(outputs, letter)
    await producer.write(Partition(broker.topics.changelog("join"), 0), {b"k": b""}, letter)
    await producer.end(commit=True)
    assert len(deployment.follow("dead-letters").wait_for(2000)) == 2000
    assert sum(writes) < 30


async def test_a_leader_that_fails_a_write_is_asked_again_about_all_its_topics(broker, monkeypatch):
    destinations = Destinations(broker.cluster, broker.create_output)
    for topic in (broker.topics.merged, broker.topics.timeouts):
        while (await destinations.find(topic)).troubles:
            await asyncio.sleep(0.01)

    async def unanswered(*_):
        raise Unavailable("no answer")

    monkeypatch.setattr(Channel, "send", unanswered)
    assert not (await destinations.find(broker.topics.timeouts)).troubles
    destinations.doubt(Partition(broker.topics.merged, 0))
    assert (await destinations.find(broker.topics.timeouts)).troubles


async def test_every_shard_that_asks_learns_that_a_topic_may_not_be_made(broker):
    async def deny(_topic):
        await asyncio.sleep(0)
        raise Denied("not allowed")

    async def ask_twice():
        for _ in range(2):
            with pytest.raises(Denied):
                await destinations.find("forbidden")

    destinations = Destinations(broker.cluster, deny)
    await asyncio.gather(*(ask_twice() for _ in range(4)))


def test_a_worker_that_could_not_be_fenced_finds_out_from_the_changelog(deployment):
    deployment.apply(node(inputs="A"))
    (worker,) = deployment.workers(1)
    deployment.produce([event("A", n) for n in range(50)])
    deployment.drain()
    # As a new owner does, which has had to take a spare id.
    for shard in range(deployment.shards):
        changelog = "internal.join.changelog"
        deployment.produce([None], changelog, lambda _: "recovery", lambda _, own=shard: own)
    deployment.produce([event("A", n) for n in range(50, 100)])
    deployment.drain()
    assert len(deployment.follow("merged", "discarded").to_the_end()) == 100
    assert worker.output().count("has another writer") == deployment.shards


def test_a_shard_whose_transactional_id_was_taken_or_expired_recovers(deployment):
    deployment.apply(node(inputs="A"))
    (worker,) = deployment.workers(1)
    for shard in range(deployment.shards):
        deployment.producer(
            **{"transactional.id": f"{deployment.prefix}.join.{shard}"}
        ).init_transactions()
    deployment.produce([event("A", n) for n in range(50)])
    deployment.drain()
    assert len(deployment.follow("merged", "discarded").to_the_end()) == 50
    assert worker.metric("fanin_recoveries_total") >= deployment.shards


def test_state_from_another_deployment_of_the_same_name_is_wiped(deployment, own_redis):
    for _ in range(2):
        deployment.apply(node(inputs="A"))
        deployment.produce([event("A")])
        (worker,) = deployment.workers(1)
        assert deployment.follow("merged", "discarded").wait_for(1)[0].reason is None
        worker.stop()
        topics = [
            t
            for t in deployment.admin.list_topics(timeout=30).topics
            if t.startswith(deployment.prefix)
        ]
        for topic in topics:
            deployment.delete_topic(topic.partition(".")[2])
        del deployment._producer
