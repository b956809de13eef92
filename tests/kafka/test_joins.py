"""Joins on real Kafka and Redis, with worker processes."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import closing

import pytest
from aiokafka.record.memory_records import MemoryRecords

from fanin.backends.kafka.cluster import Cluster
from fanin.backends.kafka.fetching import FetchRequest
from fanin.backends.ports import Partition
from fanin.backends.settings import Settings
from fanin.engine.step import SLICE_RECORDS
from fanin.schemas.times import parse_time
from tests.servers.deployment import http_get
from tests.servers.processes import free_port, until
from tests.support import chained, event, node

RESULTS = ("merged", "timeouts", "failed")
REJECTS = ("discarded", "dead-letters")


def anywhere(deployment, seed=0):
    rng = random.Random(seed)
    return lambda _event: rng.randrange(deployment.shards)


def keyed(value):
    return str(value["executionId"])


def ids(seen):
    return Counter(record.value["executionId"] for record in seen)


def once_each(count):
    return Counter(f"e{n}" for n in range(count))


def test_events_spread_at_random_give_one_result_a_join(deployment):
    deployment.apply(node(inputs="ABC"))
    deployment.workers(2)
    events = [event(branch, f"e{n}", payload=[n, branch]) for n in range(2000) for branch in "ABCA"]
    random.Random(1).shuffle(events)
    deployment.produce(events, partition=anywhere(deployment))
    deployment.drain()

    results = deployment.follow(*RESULTS).to_the_end()
    assert ids(results) == once_each(2000)
    for record in results:
        number = int(record.key[1:])
        assert [branch["payload"] for branch in record.value["branches"]] == [
            [number, b] for b in "ABC"
        ]
    repeats = deployment.follow(*REJECTS).to_the_end()
    assert ids(repeats) == once_each(2000)
    assert {record.reason for record in repeats} <= {"duplicate", "late"}
    assert all(
        record.headers["fanin.source"].startswith(deployment.topic("events:")) for record in repeats
    )


def test_keyed_events_need_no_hop(deployment):
    deployment.apply(node())
    (worker,) = deployment.workers(1)
    deployment.produce([event(branch, n) for n in range(200) for branch in "AB"], key=keyed)
    deployment.follow("merged").wait_for(200)
    until(lambda: worker.metric('fanin_results_total{node="n",outcome="merged"}') == 200)
    assert (worker.metric("fanin_events_total"), worker.metric("fanin_forwards_total")) == (400, 0)


def test_a_timeout_fires_on_an_idle_topic_and_never_early(deployment):
    deployment.apply(node(timeoutSeconds=1), node("down", [chained("n"), "C"]))
    deployment.workers(2)
    deployment.produce([event("A", f"e{n}") for n in range(20)], partition=anywhere(deployment))
    timeouts = deployment.follow("timeouts").wait_for(20)
    assert ids(timeouts) == once_each(20) == ids(deployment.follow("failed").wait_for(20))
    for record in timeouts:
        deadline = parse_time(record.value["completedAt"], "")
        assert deadline == parse_time(record.value["branches"][0]["receivedAt"], "") + 1000
        assert record.timestamp >= deadline


def test_a_branch_sent_in_time_merges_though_all_workers_were_down_past_the_deadline(deployment):
    deployment.apply(node(timeoutSeconds=8))
    workers = deployment.workers(2)
    deployment.produce([event("A", f"e{n}") for n in range(60)], partition=anywhere(deployment))
    deployment.drain()
    assert [worker.stop() for worker in workers] == [0, 0]
    deployment.produce([event("B", f"e{n}") for n in range(40)], partition=anywhere(deployment, 1))
    sent = deployment.follow("events").to_the_end()
    opened = {r.value["executionId"]: r.timestamp for r in sent if r.value["nodeId"] == "A"}
    on_time = {
        name
        for r in sent
        if r.value["nodeId"] == "B" and r.timestamp <= opened[name := r.value["executionId"]] + 8000
    }
    assert on_time
    until(lambda: time.time() * 1000 > max(opened.values()) + 8200, "the deadlines to pass")
    deployment.produce(
        [event("B", f"e{n}") for n in range(40, 60)], partition=anywhere(deployment, 2)
    )

    deployment.workers(2)
    results = deployment.follow(*RESULTS).wait_for(60)
    assert ids(results) == once_each(60)
    assert {r.value["executionId"] for r in results if r.value["outcome"] == "merged"} == on_time
    late = deployment.follow(*REJECTS).wait_for(60 - len(on_time))
    assert {(record.reason, record.headers["fanin.outcome"]) for record in late} == {
        ("late", "timed_out")
    }


def test_an_open_transaction_holds_timeouts_back(deployment):
    deployment.apply(node(timeoutSeconds=3))
    (worker,) = deployment.workers(1)
    producer = deployment.producer(**{"transactional.id": deployment.prefix})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(deployment.topic("events"), json.dumps(event("B", "aborted")), partition=0)
    producer.flush()
    deployment.produce([event("B")], partition=lambda _: 0)
    deployment.produce([event("A")], partition=lambda _: 1)
    until(lambda: worker.metric("fanin_timeouts_held_seconds") > 1, "the timeout to be held")
    producer.abort_transaction()
    deployment.drain()
    assert [record.value["outcome"] for record in deployment.follow(*RESULTS).wait_for(1)] == [
        "merged"
    ]


@pytest.mark.parametrize("fault", ["SIGKILL", "FLUSHALL"])
def test_a_fault_under_load_loses_and_repeats_nothing(fault, deployment, own_redis):
    deployment.apply(node())
    workers = deployment.workers(2)
    results, place, joins = deployment.follow(*RESULTS, *REJECTS), anywhere(deployment), 20_000
    for part in range(10):
        first = range(part * 2000, (part + 1) * 2000)
        second = range((part - 1) * 2000, part * 2000) if part else ()
        deployment.produce(
            [*(event("A", f"e{n}") for n in first), *(event("B", f"e{n}") for n in second)],
            partition=place,
        )
        if fault == "FLUSHALL" and part % 2:
            with deployment.redis() as client:
                client.flushall()
        elif fault == "SIGKILL" and part == 4:
            workers[0].kill()
        else:
            results.wait_for(len(results.seen) + 1 if 0 < part < 4 else 0)
    deployment.produce([event("B", f"e{n}") for n in range(18_000, joins)], partition=place)
    results.wait_for(joins)
    deployment.drain()
    assert ids(results.to_the_end()) == once_each(joins)
    assert {record.topic for record in results.seen} == {deployment.topic("merged")}


def test_bad_records_go_to_the_dead_letters_and_stall_nothing(deployment):
    deployment.apply(node())
    deployment.workers(2)
    oversized = json.dumps(event("A", payload="x" * 3_000_000)).encode()
    bad = [b"{not json", b"", None, b"\xff\xfe", b"[" * 100_000, oversized]
    deployment.produce(bad, key=lambda _: b"k", partition=lambda _: 0, headers={"from": b"test"})
    squeezed = deployment.producer(**{"compression.type": "zstd"})
    squeezed.produce(deployment.topic("events"), b" " * 20_000_000, partition=0)
    squeezed.flush()
    deployment.produce([event("A"), event("B")], partition=lambda _: 0)

    assert deployment.follow("merged").wait_for(1)[0].value["executionId"] == "e"
    letters = deployment.follow("dead-letters").to_the_end()
    *whole, cut = sorted(letters, key=lambda record: record.headers["fanin.source"])
    assert [(r.key, r.raw, r.headers["from"]) for r in whole] == [
        (b"k", value, "test") for value in bad
    ]
    assert [record.reason for record in (*whole, cut)] == ["invalid_event"] * 5 + ["too_large"] * 2


def test_an_empty_redis_is_rebuilt_from_a_changelog_compacted_after_a_fence(deployment, own_redis):
    deployment.apply(node())
    changelog = deployment.topic("internal.join.changelog")
    deployment.alter_topic(
        "internal.join.changelog",
        segment_ms=100,
        delete_retention_ms=3000,
        min_cleanable_dirty_ratio=0.001,
    )
    # A producer is fenced with a transaction open, and never writes again.
    zombie, successor = (
        deployment.producer(**{"transactional.id": deployment.prefix}) for _ in "12"
    )
    zombie.init_transactions()
    zombie.begin_transaction()
    for shard in range(4):
        zombie.produce(changelog, b"never committed", b"checkpoint", partition=shard)
    zombie.flush()
    successor.init_transactions()
    (worker,) = deployment.workers(1)
    deployment.produce([event("A", f"e{n}") for n in range(100)], key=keyed)
    deployment.produce([event("B", f"e{n}") for n in range(50)], key=keyed)

    def abort_markers_are_empty():
        # Only segments that have been closed are compacted, so keep writing.
        deployment.produce([event("A", f"e{n}") for n in range(50, 100)], key=keyed)
        return all(has_empty_marker(deployment, changelog, shard) for shard in range(4))

    until(abort_markers_are_empty, "compaction", every_s=0.3)
    assert worker.stop() == 0
    deployment.alter_topic("internal.join.changelog", delete_retention_ms=86_400_000)
    with deployment.redis() as client:
        client.flushall()
    deployment.workers(2)
    deployment.produce([event("B", f"e{n}") for n in range(100)], key=keyed)
    deployment.drain()
    assert ids(deployment.follow(*RESULTS).to_the_end()) == once_each(100)
    assert ids(
        r for r in deployment.follow(*REJECTS).to_the_end() if r.reason == "late"
    ) == once_each(50)


def has_empty_marker(deployment, topic, partition):
    """Whether the partition has reached the state that aiokafka's own consumer cannot read."""

    async def fetch():
        with closing(Cluster(Settings(kafka=deployment.env["FANIN_KAFKA"]))) as cluster:
            positions = {Partition(topic, partition): 0}
            (leader,) = await cluster.by_leader(positions)
            answers = await cluster.control.send(leader, FetchRequest(positions, {}, 0, 2**20))
        return MemoryRecords(answers[topic, partition].batches)

    records = asyncio.run(fetch())
    return any(
        batch.is_control_batch and not list(batch) for batch in iter(records.next_batch, None)
    )


def test_a_join_keeps_the_version_that_it_opened_with(deployment):
    deployment.apply(node(inputs="ABC"))
    deployment.workers(2)
    deployment.produce([event("A", "old")])
    deployment.drain()
    deployment.apply(node(inputs="ABC", mode="first"))
    deployment.produce([event("B", "old"), event("B", "new"), event("C", "old")], key=keyed)
    results = {
        r.key: (r.value["mode"], len(r.value["branches"]))
        for r in deployment.follow("merged").wait_for(2)
    }
    assert results == {b"old": ("wait_all", 3), b"new": ("first", 1)}


def test_a_join_that_opens_and_ends_within_one_transaction_is_never_stored(deployment):
    deployment.apply(node())
    # A shard's first fetch brings them all, and it takes them in several slices.
    joins = range(deployment.shards * SLICE_RECORDS * 2)
    deployment.produce([event(branch, n) for branch in "AAB" for n in joins], key=keyed)
    deployment.workers(1)
    deployment.drain()
    assert Counter(r.reason for r in deployment.follow("merged", "discarded").to_the_end()) == {
        None: len(joins),
        "duplicate": len(joins),
    }
    changes = deployment.follow("internal.join.changelog").to_the_end()
    keys = {change.key for change in changes} - {b"checkpoint", b"recovery"}
    assert {key[:1] for key in keys} == {b"m"}


def test_a_backlog_of_many_fetches_leaves_one_result_a_join_and_no_slot(deployment):
    deployment.apply(node())
    joins, payload = range(deployment.shards * 2500), "x" * 2000
    deployment.produce([event(b, n, payload=payload) for b in "AB" for n in joins], key=keyed)
    deployment.workers(1)
    deployment.drain()
    assert sorted(int(r.key) for r in deployment.follow("merged", "discarded").to_the_end()) == [
        *joins
    ]
    last = {r.key: r.raw for r in deployment.follow("internal.join.changelog").to_the_end()}
    assert {value for key, value in last.items() if key.startswith(b"J")} == {None}


def test_markers_are_swept_once_expired(deployment):
    deployment.apply(node(inputs="A", rememberSeconds=0.5), node("kept", "A"))
    deployment.workers(1)
    deployment.produce([event("A", n, to) for n in range(3000) for to in ("n", "kept")], key=keyed)
    deployment.drain()

    def markers():
        with deployment.redis() as client:
            states = (f"{deployment.prefix}:{{join.{n}}}:state" for n in range(deployment.shards))
            # A bucket's name is a number, and it has 32 bytes for each mark.
            fields = (field for key in states for field in client.hgetall(key).items())
            return sum(len(value) // 32 for name, value in fields if name.isdigit())

    until(lambda: markers() == 3000, "the sweep")
    deployment.produce([event("A", n, "kept") for n in range(3000)], key=keyed)
    assert {record.reason for record in deployment.follow("discarded").wait_for(3000)} == {"late"}


def test_probes_and_a_clean_shutdown(deployment):
    first, second = deployment.workers(2)
    assert [http_get(first.port, path)[0] for path in ("/healthz", "/readyz", "/other")] == [
        200,
        200,
        404,
    ]
    assert first.stop() == 0
    until(
        lambda: second.metric("fanin_shards") == deployment.shards, "the other worker to take over"
    )
    assert second.stop() == 0
    group = f"{deployment.prefix}.join.owners"
    assert deployment.admin.describe_consumer_groups([group])[group].result().members == []


def test_servers_that_are_down_at_start_are_named_and_tried_again(deployment, own_redis):
    own_redis.kill()
    nowhere = f"127.0.0.1:{free_port()}"
    waiting = deployment.worker(
        FANIN_REDIS=own_redis.url.replace("//", "//default:hunter2@"), FANIN_KAFKA=nowhere
    )
    until(
        lambda: (
            f"Kafka at {nowhere}" in waiting.output()
            and f"Redis at 127.0.0.1:{own_redis.port}" in waiting.output()
        )
    )
    assert (http_get(waiting.port, "/healthz")[0], http_get(waiting.port, "/readyz")[0]) == (
        200,
        503,
    )
    assert waiting.stop() == 0
    assert len(waiting.output().splitlines()) == 2
    assert "hunter2" not in waiting.output()

    worker = deployment.worker()
    until(lambda: "Redis at" in worker.output())
    own_redis.start()
    worker.wait_until_ready()
