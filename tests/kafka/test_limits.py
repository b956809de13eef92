"""Topics that refuse or lose records, and the limits, on real servers."""

import asyncio
import json
import sys
from collections import Counter
from contextlib import closing

import confluent_kafka
from aiokafka.record.default_records import DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c

from fanin.backends.kafka.answers import produced
from fanin.backends.kafka.cluster import Cluster
from fanin.backends.kafka.producing import produce_request
from fanin.backends.ports import Partition
from fanin.backends.settings import Settings
from tests.servers.processes import until
from tests.support import chained, event, node

from .timing import open_transaction

# A worker under this limit on its heap fails, and its test with it, where it would grow without bound.
CAPPED = [
    sys.executable,
    "-c",
    "import resource; resource.setrlimit(resource.RLIMIT_DATA, (600_000_000,) * 2)\n"
    "from fanin.cli.main import main; main()",
]


def keyed(value):
    return str(value["executionId"])


def test_a_result_that_its_topic_refuses_is_a_dead_letter_and_the_others_go_out(deployment):
    deployment.create_topic("small", max_message_bytes=2000)
    deployment.apply(node(inputs="A", outputTopic=deployment.topic("small")))
    deployment.produce(
        [event("A", n, payload="x" * (5000 if n % 10 == 0 else 500)) for n in range(300)], key=keyed
    )
    (worker,) = deployment.workers(1)
    deployment.drain()
    assert sorted(int(r.key) for r in deployment.follow("small").to_the_end()) == [
        n for n in range(300) if n % 10
    ]
    letters = deployment.follow("dead-letters").to_the_end()
    assert sorted(int(record.value["executionId"]) for record in letters) == list(range(0, 300, 10))
    assert {(record.reason, record.value["outcome"]) for record in letters} == {
        ("unpublishable", "merged")
    }
    assert worker.metric('fanin_rejected_total{reason="unpublishable"}') == 30


def test_a_result_topic_that_is_deleted_is_made_again(deployment):
    deployment.apply(node(inputs="A", outputTopic=deployment.topic("own")))
    deployment.workers(1)
    deployment.produce([event("A", "before")])
    deployment.drain()
    deployment.delete_topic("own")
    deployment.produce([event("A", "before"), event("A", "after")])
    deployment.drain()
    assert [record.key for record in deployment.follow("own").to_the_end()] == [b"after"]


def test_a_source_cut_by_retention_leaves_a_dead_letter_that_names_the_gap(deployment):
    deployment.apply(node(inputs="A"))
    deployment.produce([event("A", n) for n in range(10)], partition=lambda _: 2)
    cut = confluent_kafka.TopicPartition(deployment.topic("events"), 2, 7)
    for future in deployment.admin.delete_records([cut]).values():
        future.result()
    deployment.workers(1)
    assert sorted(record.key for record in deployment.follow("merged").wait_for(3)) == [
        b"7",
        b"8",
        b"9",
    ]
    (letter,) = deployment.follow("dead-letters").to_the_end()
    assert letter.reason == "gap"
    assert f"offsets 0 to 6 of {deployment.topic('events')}:2" in letter.headers["fanin.message"]


def test_a_header_that_cannot_be_decoded_stalls_nothing(deployment):
    deployment.apply(node(inputs="A"))
    deployment.workers(1)
    batch = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 1000)
    for offset, name in enumerate(["fine", "NAME", "fine"]):
        batch.append(offset, None, None, json.dumps(event("A", offset)).encode(), [(name, None)])
    damaged = bytearray(batch.build().replace(b"NAME", b"\xff\xfe\xfd\xfc"))
    damaged[17:21] = calc_crc32c(bytes(damaged[21:])).to_bytes(4)

    async def send():
        with closing(Cluster(Settings(kafka=deployment.env["FANIN_KAFKA"]))) as cluster:
            rows = {Partition(deployment.topic("events"), 0): (bytes(damaged),)}
            return await cluster.ask_leaders(cluster.control, rows, produce_request(None), produced)

    assert [answer.code for answer in asyncio.run(send()).values()] == [0]
    assert sorted(record.key for record in deployment.follow("merged").wait_for(3)) == [
        b"0",
        b"1",
        b"2",
    ]


def test_each_limit_under_a_cap_on_memory(deployment):
    chain = [node("c0", "A"), *(node(f"c{n}", [chained(f"c{n - 1}")]) for n in range(1, 16))]
    zipped = node("zip", [f"b{n}" for n in range(2000)], mode="first", combine="zip")
    deployment.apply(node(inputs="", expectedBranchCount=None), zipped, *chain)
    megabyte, deep = "x" * 1_000_000, json.loads("[" * 199 + "]" * 199)
    deployment.produce(
        [event(n, "wide", expectedBranchCount=50_000) for n in range(50_000)], key=keyed
    )
    deployment.produce(
        [event(n, "fits", expectedBranchCount=8, payload=megabyte) for n in range(8)]
    )
    deployment.produce([event(n, "outgrows", payload=megabyte) for n in range(9)])
    deployment.produce([event("b0", "multiplied", "zip", payload=[0] * 300_000)])
    deployment.produce(
        [event("A", "chained", "c0", payload=deep), event("A", "deeper", "c0", payload=[deep])]
    )
    deployment.workers(1, program=CAPPED)
    deployment.drain()

    results = {
        (r.value["mergeNodeId"], r.key): r.value
        for r in deployment.follow("merged", "failed").to_the_end()
    }
    assert len(results["n", b"wide"]["branches"]) == 50_000
    outcomes = [
        results[key]["outcome"]
        for key in [("n", b"fits"), ("n", b"outgrows"), ("zip", b"multiplied"), ("c15", b"chained")]
    ]
    assert outcomes == ["merged", "failed", "failed", "merged"]
    letters = Counter(
        (r.headers["fanin.executionId"], r.reason)
        for r in deployment.follow("dead-letters").to_the_end()
    )
    assert letters == {
        ("outgrows", "too_large"): 9,
        ("multiplied", "too_large"): 1,
        ("deeper", "invalid_event"): 1,
    }


def test_large_values_under_a_cap_on_memory(deployment):
    deployment.workers(1, "accumulator", program=CAPPED)[0].stop()
    keys = [{"databaseId": "db", "key": str(n)} for n in range(40)]
    too_large = {"op": "set", "value": "x" * 1_048_576, **keys[0]}
    deployment.produce(
        [too_large, *({"op": "set", "value": "x" * 1_000_000, **key} for key in keys)], "commands"
    )
    adding = [
        {"op": "apply", "operationType": "increment", "values": [1], **key} for key in keys
    ] * 25
    deployment.workers(1, "accumulator", program=CAPPED)
    deployment.drain("accumulator")
    deployment.produce(adding, "commands")
    replies = deployment.follow("replies").wait_for(1041)
    assert Counter(r.value.get("error", {}).get("code") for r in replies) == {
        None: 40,
        "too_large": 1,
        "wrong_type": 1000,
    }


def test_1000_large_joins_fall_due_at_once_under_a_cap_on_memory(deployment, own_redis):
    deployment.create_topic("b")
    inputs = ["A", deployment.reading("b", "B")]
    deployment.apply(node(inputs=inputs, timeoutSeconds=0.001, ordering="arrival"))
    text = json.dumps(event("A", "%d", payload="x" * 400_000)).encode()
    for first in range(0, 1000, 100):
        deployment.produce([text % n for n in range(first, first + 100)])
    # This holds the timeouts back until all are due.
    with open_transaction(deployment, "b"):
        (worker,) = deployment.workers(1, program=CAPPED)
        until(lambda: worker.metric("fanin_waiting_joins") == 1000, "the joins", timeout_s=180)
    timeouts, keys = deployment.follow("timeouts"), set()

    def all_came():
        keys.update(record.key for record in timeouts.poll() if len(record.raw) > 400_000)
        timeouts.seen.clear()
        return len(keys) == 1000

    until(all_came, "the timeouts", timeout_s=180, every_s=0)
