"""Inputs on users' topics that are edited or added while records arrive."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.servers.processes import until
from tests.support import node

EVERYTHING = "merged", "timeouts", "discarded", "dead-letters"


def taking(deployment, *kinds):
    return node(inputs=[deployment.reading("t", where={"value.kind": list(kinds)})])


def produce_orders(deployment, numbers):
    orders = [{"kind": "order", "number": number} for number in numbers]
    deployment.produce(orders, "t", key=lambda order: str(order["number"]))


def assert_merged_once_each(everything, count):
    everything.wait_for(count)
    seen = everything.to_the_end()
    assert Counter(r.reason or r.value["outcome"] for r in seen) == {"merged": count}
    assert {int(r.key) for r in seen} == set(range(count))


def test_widening_a_where_under_traffic_loses_no_record(deployment):
    # With one partition, three records in four are on their way to another shard for a while.
    deployment.create_topic("t")
    deployment.apply(taking(deployment, "order"))
    (worker,) = deployment.workers(1)
    everything, edited = deployment.follow(*EVERYTHING), threading.Event()

    def keep_producing():
        count = 0
        while not edited.is_set() and count < 200_000:
            produce_orders(deployment, range(count, count + 10))
            count += 10
        return count

    with deployment.client() as client, ThreadPoolExecutor() as threads:
        producing = threads.submit(keep_producing)
        try:
            for edit in range(1, 11):
                everything.wait_for(len(everything.seen) + 400)
                client.define(taking(deployment, "order", *(f"kind-{n}" for n in range(edit))))
        finally:
            edited.set()
    assert_merged_once_each(everything, producing.result())
    assert worker.metric("fanin_forwards_total") > 0


def test_old_definitions_of_an_input_cost_no_forwards(deployment):
    deployment.create_topic("t")
    (worker,) = deployment.workers(1)
    with deployment.client() as client:
        for edit in range(200):
            client.define(taking(deployment, "order", f"kind-{edit}"))
    produce_orders(deployment, range(3000))
    assert_merged_once_each(deployment.follow(*EVERYTHING), 3000)
    assert 0 < worker.metric("fanin_forwards_total") <= 3000


def test_live_nodes_go_on_while_a_new_one_reads_their_topic_from_its_start(deployment, proxy):
    deployment.create_topic("t", 2)
    deployment.apply(
        node("live", [deployment.reading("t")]),
        node("timed", [deployment.reading("t", where={"key": "fresh"}), "B"], timeoutSeconds=0.2),
    )
    deployment.workers(1)
    everything, history = deployment.follow(*EVERYTHING), [str(n) for n in range(10_000)]
    producer = deployment.producer(**{"batch.num.messages": 5})
    # A millisecond apart, or the new node could take none before it had read them all.
    for at, key in enumerate(history, int(time.time() * 1000) - len(history)):
        producer.produce(deployment.topic("t"), "0", key, timestamp=at)
    assert producer.flush(60) == 0
    everything.wait_for(len(history))

    def seen():
        everything.poll()
        return Counter(r.reason or r.value["mergeNodeId"] for r in everything.seen)

    # In batches of five, the history now takes minutes on any machine.
    proxy.slow_down_before(deployment.ends_of("t"))
    deployment.apply(node("new", [deployment.reading("t", startFrom="earliest")]))
    until(lambda: seen()["new"], "the new node to begin")
    deployment.produce(["fresh"], "t", key=str)
    until(lambda: seen()["live"] > len(history), "the live node's merge")
    until(lambda: seen()["timed"], "the live node's timeout")
    assert seen()["new"] < len(history)

    proxy.mend()
    everything.wait_for(2 * len(history) + 3)
    # Both readers must also take what comes after they have met.
    deployment.produce(["last"], "t", key=str)
    everything.wait_for(2 * len(history) + 5)
    deployment.drain()
    keys = [*history, "fresh", "last"]
    assert Counter(
        (r.reason or r.value["mergeNodeId"], r.key.decode()) for r in everything.to_the_end()
    ) == Counter([("timed", "fresh"), *((name, key) for name in ("live", "new") for key in keys)])
