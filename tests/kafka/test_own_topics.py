"""Users' own topics, and changes of nodes, on real Kafka and Redis."""

import json
import time
from collections import Counter
from pathlib import Path

from confluent_kafka.admin import NewPartitions

from fanin.client import BlockingClient
from tests.servers.processes import until
from tests.servers.programs import run_java
from tests.support import event, node


def reading(deployment, topic, name="A", **fields):
    return {"nodeId": name, "topic": deployment.topic(topic), **fields}


def test_two_services_that_know_nothing_of_fanin_are_joined(deployment):
    deployment.create_topic("payments", 7)
    deployment.create_topic("stock", 3)
    paid = reading(
        deployment,
        "payments",
        executionIdFrom="headers.ce_subject",
        where={"headers.ce_type": "paid"},
    )
    reserved = reading(
        deployment,
        "stock",
        "B",
        executionIdFrom="value.subject",
        where={"value.type": "stock.reserved"},
    )
    deployment.apply(node(inputs=[paid, reserved]))
    deployment.workers(2)

    for place, codec in enumerate(["gzip", "lz4", "zstd", "snappy"]):
        producer = deployment.producer(
            **{"compression.type": codec, "partitioner": "consistent_random"}
        )
        for order in range(place, 100, 4):
            for kind in ("paid", "quoted"):
                headers = {"ce_specversion": "1.0", "ce_type": kind, "ce_subject": str(order)}
                producer.produce(
                    deployment.topic("payments"),
                    json.dumps(kind * 50),
                    f"card-{order}",
                    headers=headers,
                )
        assert producer.flush(60) == 0
    run_java(
        str(Path(__file__).with_name("Reserve.java")),
        deployment.env["FANIN_KAFKA"],
        deployment.topic("stock"),
    )

    everything = deployment.follow("merged", "discarded", "dead-letters")
    everything.wait_for(100)
    assert Counter(record.key for record in everything.to_the_end()) == Counter(
        b"%d" % n for n in range(100)
    )
    payloads = {
        (r.value["branches"][0]["payload"], r.value["branches"][1]["payload"]["data"])
        for r in everything.seen
    }
    assert payloads == {("paid" * 50, "committed")}


def test_start_from_and_partitions_added_later(deployment):
    deployment.create_topic("t", 2)
    deployment.produce(["before"], "t", key=str)
    deployment.apply(node("now", [reading(deployment, "t")]))
    deployment.produce(["between"], "t", key=str)
    deployment.workers(2)
    everything = deployment.follow("merged", "discarded", "dead-letters")
    everything.wait_for(1)

    # A second reader goes back to the start, and the first must not see anything again.
    deployment.apply(node("earliest", [reading(deployment, "t", startFrom="earliest")]))
    everything.wait_for(3)
    deployment.admin.create_partitions([NewPartitions(deployment.topic("t"), 8)])[
        deployment.topic("t")
    ].result()
    until(lambda: deployment.partitions(deployment.topic("t")) == 8)
    producer = deployment.producer()
    producer.produce(deployment.topic("t"), "1", "added", partition=7)
    assert producer.flush(60) == 0
    everything.wait_for(5)
    assert sorted((r.value["mergeNodeId"], r.key.decode()) for r in everything.to_the_end()) == [
        ("earliest", "added"),
        ("earliest", "before"),
        ("earliest", "between"),
        ("now", "added"),
        ("now", "between"),
    ]


def test_a_record_with_its_producers_clock_is_never_late_while_its_join_waits(deployment):
    deployment.create_topic("t")
    deployment.apply(node(inputs=[reading(deployment, "t"), "B"], timeoutSeconds=0.2))
    deployment.produce([event("B")])
    deployment.produce(["e"], "t", key=str, timestamp=1000)
    sent_at = time.time()
    until(lambda: time.time() > sent_at + 0.3)
    deployment.workers(1)
    assert deployment.follow("merged", "timeouts").wait_for(1)[0].value["outcome"] == "merged"


def test_a_topic_may_come_later_and_a_deleted_one_holds_no_timeout(deployment):
    deployment.apply(node(inputs=[reading(deployment, "t"), "B"], timeoutSeconds=0.5))
    deployment.workers(1)
    timeouts = deployment.follow("timeouts")
    deployment.create_topic("t")
    deployment.produce(["first", "second"], "t", key=str)
    timeouts.wait_for(2)
    deployment.delete_topic("t")
    deployment.produce([event("B", "third")])
    assert timeouts.wait_for(3)[2].key == b"third"


def test_apply_to_pending_reaches_every_waiting_join(deployment):
    deployment.apply(node(timeoutSeconds=None))
    deployment.workers(2)
    deployment.produce([event("A", n) for n in range(12_000)] + [event(None, "empty", type="open")])
    deployment.drain()
    deployment.apply(node(mode="first", timeoutSeconds=0.1), flags=["--apply-to-pending"])
    results = deployment.follow("merged", "timeouts")
    results.wait_for(12_001)
    assert Counter(record.value["outcome"] for record in results.to_the_end()) == {
        "merged": 12_000,
        "timed_out": 1,
    }
    assert len({record.key for record in results.seen}) == 12_001


def test_a_node_that_is_deleted_and_applied_again_misses_no_record_of_a_waiting_join(deployment):
    deployment.create_topic("t")
    fields = node(inputs=[reading(deployment, "t"), "B"])
    deployment.apply(fields)
    (worker,) = deployment.workers(1)
    deployment.produce([event("B")])
    deployment.drain()
    worker.stop()
    deployment.produce(["e"], "t", key=str)
    with BlockingClient(kafka=deployment.env["FANIN_KAFKA"], prefix=deployment.prefix) as client:
        client.delete_node("n")
        client.define(fields)
    deployment.workers(1)
    assert deployment.follow("merged").wait_for(1)[0].key == b"e"
