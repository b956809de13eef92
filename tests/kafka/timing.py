"""Ways to put time between records, and to keep workers from getting to them."""

import json
import time
from contextlib import contextmanager

from fanin.engine.records import home
from tests.servers.processes import until

RESULTS = ("merged", "timeouts", "failed")
REJECTS = ("discarded", "dead-letters")
MINUTE_MS, HOUR_MS = 60_000, 3_600_000


def now_ms():
    return int(time.time() * 1000)


def leave_a_gap(seconds):
    """At least so long between what was sent before and what is sent next. More does no harm."""
    time.sleep(seconds)


def keyed(value):
    return value["executionId"]


def by_id(value):
    return value["id"]


def id_at_home_in(deployment, shard, name):
    ids = (f"{name}-{n}" for n in range(1000))
    return next(own for own in ids if home(own.encode(), deployment.shards) == shard)


def outcomes(seen):
    """Of the results, by node and execution."""
    results = [record.value for record in seen if not record.reason]
    found = {(own["mergeNodeId"], own["executionId"]): own["outcome"] for own in results}
    assert len(found) == len(results), "a join has two results"
    return found


def wait_for_results(follower, *joins):
    """The outcomes so far, once these joins are among them."""

    def are_there():
        follower.poll()
        return outcomes(follower.seen).keys() >= set(joins)

    until(are_there, f"the results of {joins[:5]}", every_s=0)
    return outcomes(follower.to_the_end())


@contextmanager
def outage(workers):
    """The workers, which have been running, are stopped meanwhile."""
    assert [worker.stop() for worker in workers] == [0] * len(workers)
    yield
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.wait_until_ready()


@contextmanager
def open_transaction(deployment, topic, value=None):
    """In partition 0. It is committed at the end if it has a value, and otherwise aborted."""
    producer = deployment.producer(
        **{"transactional.id": f"{deployment.prefix}.{topic}", "transaction.timeout.ms": 300_000}
    )
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(deployment.topic(topic), json.dumps(value), partition=0)
    assert producer.flush(60) == 0
    try:
        yield
    finally:
        (producer.abort_transaction if value is None else producer.commit_transaction)(60)
