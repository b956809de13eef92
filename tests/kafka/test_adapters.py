"""The traps in the libraries and servers underneath, each met on the real thing."""

import asyncio
import random
from contextlib import closing

import pytest
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.protocol.transaction import EndTxnRequest

from benchmarks.chaos.proxy import Proxies
from fanin.backends.kafka.broker import KafkaBroker
from fanin.backends.kafka.cluster import Channel
from fanin.backends.ports import Fenced, Partition
from fanin.backends.redis.server import RedisServer
from fanin.backends.redis.shards import RedisCopy, RedisView
from fanin.backends.settings import Settings
from fanin.engine.records import Output, home
from fanin.engine.state import NEVER, forget_after, mark, mark_key, timed
from fanin.schemas.errors import Unavailable
from tests.servers.processes import free_port, until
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
    return await producer.commit(changelog, {b"k": value}, None)


async def fenced(broker):
    # The first use of a new broker finds its coordinator still loading.
    for _ in range(200):
        try:
            return await broker.fence(broker.topics.prefix)
        except Unavailable:
            await asyncio.sleep(0.1)
    raise AssertionError("no coordinator")


async def test_a_fenced_producer_commits_nothing(deployment, broker):
    with closing(await fenced(broker)) as zombie, closing(await fenced(broker)) as owner:
        with pytest.raises(Fenced):
            await commit(zombie, broker, b"1")
        await commit(owner, broker, b"2")
    assert [record.raw for record in deployment.follow("merged").to_the_end()] == [b"2"]


async def test_nothing_commits_after_a_send_has_failed(deployment, broker):
    deployment.alter_topic("dead-letters", max_message_bytes=100)
    with (
        closing(await fenced(broker)) as producer,
        pytest.raises(Unavailable, match="cannot work without"),
    ):
        await commit(producer, broker, b"x" * 200, broker.topics.dead_letters)
    (await fenced(broker)).close()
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
    with closing(await fenced(broker)) as producer, pytest.raises(Unavailable):
        await commit(producer, broker, b"1")
    assert len(delayed) == 1
    with closing(await fenced(broker)) as producer:
        await commit(producer, broker, b"2")
    assert [record.raw for record in deployment.follow("merged").to_the_end()] == [b"2"]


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


@pytest.fixture
async def server(own_redis):
    server = RedisServer(own_redis.url)
    yield server
    await server.close()


async def claimed(server):
    copy = RedisCopy(server, "p", "join", 0, "d")
    await copy.claim()
    await copy.wipe(1)
    return copy


async def test_every_call_checks_the_token_and_the_position(server):
    calls = [
        lambda copy: copy.load([b"k"]),
        lambda copy: copy.store({b"k": b"v"}, 9, 1),
        lambda copy: copy.overdue(1),
        lambda copy: copy.due({b"J": 1}, 1),
        lambda copy: copy.page(b"J", None, 1),
        lambda copy: copy.forgotten(0, 1),
        lambda copy: copy.wipe(1),
    ]
    zombie, owner = await claimed(server), await claimed(server)
    owner.position = 5
    for call in calls:
        with pytest.raises(Fenced):
            await call(zombie)
        with pytest.raises(Unavailable, match="lost writes"):
            await call(owner)


async def test_readers_never_see_half_a_state(server):
    copy, view = await claimed(server), RedisView(server, "p", "join", 0, "d")
    await copy.store({b"a": b"1"}, 1, None)
    with pytest.raises(Unavailable, match="restoring"):
        await view.load([b"a"])
    await copy.store({b"b": b"[]"}, 2, 1)
    assert await view.load([b"a", b"b"]) == {b"a": b"1", b"b": b"[]"}


async def test_large_batches_and_large_numbers_come_back_whole(server, deployment):
    copy, rng = await claimed(server), random.Random(0)
    entries = {
        b"J%d\0%d" % (n % 3, n): timed(NEVER - rng.randrange(5000), rng.randbytes(9))
        for n in range(9000)
    }
    marks = {mark_key(b"%d" % n): mark(n, b"body") for n in range(9000)}
    await copy.store(entries | marks, 2**60, 1)
    with deployment.redis() as client:
        client.script_flush()
        assert {client.object("encoding", key) for key in client.scan_iter("*:m:*")} <= {
            b"listpack",
            b"ziplist",
        }
    assert await copy.load([*entries, *marks]) == entries | marks

    ordered = sorted((int.from_bytes(value[:8]), key) for key, value in entries.items())
    due = await copy.due({b"J0": NEVER, b"J1": NEVER, b"J2": NEVER}, 500)
    assert [moment for moment, _ in due] == [moment for moment, _ in ordered[:500]]
    assert copy.next_due == ordered[0][0]
    cursor, found = 0, set()
    for _ in range(10):
        keys, cursor, _ = await copy.forgotten(cursor, 4500)
        found.update(keys)
    assert found == {key for key, value in marks.items() if forget_after(value) < 4500}


async def test_a_script_whose_reply_is_lost_does_not_run_twice(own_redis, deployment):
    port = free_port()
    with Proxies({port: own_redis.port}) as proxies, deployment.redis() as direct:
        server = RedisServer(f"redis://127.0.0.1:{port}")
        copy = await claimed(server)
        await copy.store({}, 1, 1)
        direct.config_resetstat()
        proxies.delay_s[port] = 1
        storing = asyncio.create_task(copy.store({b"k": b"v"}, 2, 1))
        await asyncio.to_thread(until, lambda: direct.hget("p:{join.0}", "position") == b"2")
        proxies.delay_s[port] = 0
        proxies.cut(port)
        with pytest.raises(Unavailable):
            await storing
        assert direct.info("commandstats")["cmdstat_evalsha"]["calls"] == 1
        await server.close()


async def test_more_calls_at_once_than_the_pool_has_connections(server):
    copy = await claimed(server)
    assert await asyncio.gather(*(copy.load([b"k"]) for _ in range(600))) == [{b"k": None}] * 600


def test_a_full_redis_holds_work_back_and_loses_none(deployment, own_redis):
    deployment.apply(node())
    (worker,) = deployment.workers(1)
    with deployment.redis() as client:
        client.config_set("maxmemory", 1)
        deployment.produce([event(branch, n) for branch in "AB" for n in range(500)])
        until(lambda: "maxmemory" in worker.output(), "the worker to say why it waits")
        client.config_set("maxmemory", 0)
    deployment.drain()
    assert sorted(
        int(r.key) for r in deployment.follow("merged", "discarded").to_the_end()
    ) == list(range(500))
