"""Topics that are deleted and made again: a user's, and all of a deployment's."""

from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest

from tests.commands import apply
from tests.servers import wire
from tests.servers.processes import until
from tests.support import event, node

PARTITIONS = 3


@contextmanager
def stopped(deployment, worker):
    worker.stop()
    yield
    deployment.worker()


def paused(_deployment, worker):
    return worker.paused()


def running(_deployment, _worker):
    return nullcontext()


def read_a_remade_topic(deployment, meanwhile, *, before, after):
    """Check that each record of both topics gives one result. Returns what was not used."""

    def produce(numbers):
        deployment.produce(numbers, "t", key=str, partition=lambda n: n % PARTITIONS)

    deployment.create_topic("t", PARTITIONS)
    deployment.apply(node(inputs=[deployment.reading("t")]))
    (worker,) = deployment.workers(1)
    results = deployment.follow("merged")
    produce(range(before))
    results.wait_for(before)
    with meanwhile(deployment, worker):
        deployment.remake_topic("t")
        produce(range(before, before + after))
    results.wait_for(before + after)
    deployment.drain()
    assert sorted(int(r.key) for r in results.to_the_end()) == list(range(before + after))
    return deployment.follow("discarded", "dead-letters").to_the_end()


def assert_a_gap_for_each_partition(deployment, unused):
    gaps = [r.headers["fanin.source"].rpartition(":")[0] for r in unused if r.reason == "gap"]
    assert sorted(gaps) == [f"{deployment.topic('t')}:{n}" for n in range(PARTITIONS)]


@pytest.mark.parametrize("meanwhile", [stopped, paused, running])
def test_a_remade_topic_is_read_whole_though_it_has_outgrown_the_old_one(deployment, meanwhile):
    unused = read_a_remade_topic(deployment, meanwhile, before=1200, after=1500)
    assert_a_gap_for_each_partition(deployment, unused)
    assert {record.reason for record in unused} == {"gap"}


def test_a_remade_topic_is_read_whole_by_a_running_worker_that_never_saw_it_empty(
    deployment, proxy
):
    @contextmanager
    def out_of_sight(*_):
        proxy.hide(deployment.topic("t"))
        yield
        proxy.mend()

    unused = read_a_remade_topic(deployment, out_of_sight, before=1200, after=1500)
    assert_a_gap_for_each_partition(deployment, unused)
    assert {record.reason for record in unused} == {"gap"}


def test_a_remade_topic_is_read_whole_from_a_broker_that_fetches_by_name(deployment, proxy):
    proxy.newest[wire.FETCH] = 11
    unused = read_a_remade_topic(deployment, paused, before=1200, after=1500)
    assert_a_gap_for_each_partition(deployment, unused)
    assert {record.reason for record in unused} == {"gap"}


def test_a_shorter_remade_topic_is_read_whole_from_a_broker_without_topic_ids(deployment, proxy):
    proxy.newest |= {wire.FETCH: 11, wire.METADATA: 5}
    # Without ids, only a position past the log's end shows that the topic is another one.
    unused = read_a_remade_topic(deployment, paused, before=1200, after=300)
    assert_a_gap_for_each_partition(deployment, unused)


def test_processes_exit_when_their_deployment_is_replaced(deployment):
    deployment.apply(node("old"))
    processes = [deployment.worker(), deployment.worker("accumulator"), deployment.serve()]
    for worker in processes[:2]:
        worker.wait_until_ready()
    deployment.produce([event(branch, n, "old") for n in range(20) for branch in "AB"])
    deployment.produce([apply([1])], "commands")
    deployment.follow("merged", "replies").wait_for(21)

    # Redis keeps the old deployment's state.
    deployment.delete_all_topics()
    until(lambda: not deployment.partitions(deployment.topic("internal.nodes")), "the wipe")
    deployment.apply(node("new", "XY"))
    for process in processes:
        until(lambda process=process: not process.running, f"{process.log.stem} to exit")
        assert process.child.returncode == 2
        assert deployment.topic("internal.nodes") in process.output().splitlines()[-1]

    deployment.workers(1)
    deployment.produce([event(branch, n, "new") for n in range(20) for branch in "XY"])
    deployment.produce([event("A", 0, "old")])
    deployment.drain()
    seen = deployment.follow("merged", "timeouts", "discarded", "dead-letters").to_the_end()
    assert Counter(r.reason or (r.value["mergeNodeId"], r.value["outcome"]) for r in seen) == {
        ("new", "merged"): 20,
        "unknown_node": 1,
    }
