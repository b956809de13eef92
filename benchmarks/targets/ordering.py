"""What the order of time costs: in rate, in latency, and in memory under a backlog."""

import threading
import time
from functools import partial

from ..bench import DISTANCE, FILLING, GIVE_UP_S, NODE, PAYLOAD, event, pairs, peak_mb, written
from ..latency import latency
from ..race import Job, race
from ..routes import NOT_KEYED, ON_TOPICS, prepare
from .footprint import redis_bytes
from .ratios import EVENTS, have_ended, joining

MINUTE_MS, WEEK_MS = 60_000, 7 * 86_400_000
# What Redis needs in any case, as `footprint.py` measures it.
WAITING_BYTES, MARKER_BYTES = 346, 45
LOAD = 2000


def write(deployment, produce, events, span_ms=None, **settings):
    """With a span, the events are stamped as a history that ends now."""
    producer, end_ms = deployment.producer(**FILLING | settings), int(time.time() * 1000)
    if settings:
        producer.init_transactions()
        producer.begin_transaction()
    for number, (key, value) in enumerate(pairs(events // 2)):
        stamp = {"timestamp": end_ms - span_ms + span_ms * number // events} if span_ms else {}
        while True:
            try:
                produce(producer, key, value, **stamp)
                break
            except BufferError:
                producer.poll(0.01)
    assert producer.flush(120) == 0
    return producer


def in_order(deployment, route, span_ms=None, **binding):
    """A job whose backlog is in an open transaction until the race begins."""
    produce, joins = prepare(deployment, route, **binding), EVENTS // 2
    settings = {"transactional.id": deployment.prefix, "transaction.timeout.ms": 600_000}
    producer = write(deployment, produce, EVENTS, span_ms, **settings)
    running, results = deployment.workers(1), written(deployment, "merged")
    is_right = have_ended(running, joins)
    return Job(
        running, EVENTS, lambda: results() >= joins, is_right, producer.commit_transaction, 1
    )


def rate_over(bench, make_job, make_other, other_nodes=()):
    with bench.deployments([], other_nodes) as (own, other):
        cost, others = race(bench, make_job(own), make_other(other))
    return cost.rate / others.rate


def ordered_rates(bench):
    history = partial(in_order, route=ON_TOPICS, startFrom="earliest")
    return {
        **{
            f"events {route}, over keyed": rate_over(
                bench, partial(in_order, route=route), joining, [NODE]
            )
            for route in (NOT_KEYED, ON_TOPICS)
        },
        "times that span a week, over a minute": rate_over(
            bench, partial(history, span_ms=WEEK_MS), partial(history, span_ms=MINUTE_MS)
        ),
    }


def ordered_latency(bench):
    found = {}
    # The first is measured again: a new broker takes about a minute to compile its transactions' code.
    for route in (ON_TOPICS, NOT_KEYED, ON_TOPICS):
        with bench.deployments([]) as (deployment,):
            produce = prepare(deployment, route)
            (worker,) = deployment.workers(1)
            p50, p99, share = latency(deployment, worker, "merged", LOAD, set(), produce)
        found[f"events {route} at 2,000/s, p50 in ms"] = p50
        found[f"events {route} at 2,000/s, p99 in ms"] = p99
        found[f"events {route} at 2,000/s, % of a core"] = 100 * share
    return found


def under_a_backlog(bench, route, events):
    with bench.deployments([]) as (deployment,):
        # With a node that is not ordered, partitions are paused only while watermarks move.
        deployment.apply(NODE | {"_id": "keyed"})
        write(deployment, prepare(deployment, route), events)
        # On a user's topic, the whole value is the payload.
        payload = event(0, b"A")[1] if route == ON_TOPICS else PAYLOAD
        needed = redis_bytes(deployment) + DISTANCE // 2 * (WAITING_BYTES + len(payload))
        results, began, most = written(deployment, "merged"), time.monotonic(), 0
        worker = deployment.worker()
        while (ended := results()) < events // 2:
            most = max(most, redis_bytes(deployment) - needed - ended * MARKER_BYTES)
            assert worker.running and time.monotonic() < began + 2 * GIVE_UP_S, worker.output()[
                -3000:
            ]
            time.sleep(0.1)
        seconds = time.monotonic() - began
        worker.wait_for(have_ended([worker], events // 2), "every join had one result")
        return {
            f"{events:,} events {route}, events/s": events / seconds,
            f"{events:,} events {route}, worker MB": peak_mb(worker),
            f"{events:,} events {route}, Redis MB beyond joins and markers": most / 1e6,
        }


def backlog(bench, events=1_200_000):
    return under_a_backlog(bench, NOT_KEYED, events) | under_a_backlog(bench, ON_TOPICS, events)


def long_backlog(bench):
    return backlog(bench, 12_000_000)


def grace(bench):
    return under_full_load(bench, 0) | under_full_load(bench, 60)


def under_full_load(bench, grace_s):
    """Events come faster than the worker takes them, while another ordered node is probed."""
    with bench.deployments([]) as (deployment,):
        produce, events = prepare(deployment, ON_TOPICS, graceSeconds=grace_s), 1_200_000
        (worker,), empty = deployment.workers(1), redis_bytes(deployment)
        deployment.apply({"_id": "other", "ordering": "time", "inputNodes": [{"nodeId": "A"}]})
        others, results, waits, most = (
            deployment.follow("failed"),
            written(deployment, "merged"),
            [],
            0,
        )
        filling = threading.Thread(target=write, args=(deployment, produce, events))
        filling.start()
        while results() < events // 2:
            began, cancel = time.monotonic(), {"mergeNodeId": "other", "type": "cancel"}
            deployment.produce([cancel | {"executionId": len(waits)}])
            others.wait_for(len(waits) + 1)
            waits.append(time.monotonic() - began)
            most = max(most, redis_bytes(deployment) - empty)
        filling.join()
        return {
            f"a {grace_s} s grace under full load, another node's longest wait in s": max(waits),
            f"a {grace_s} s grace under full load, worker MB": peak_mb(worker),
            f"a {grace_s} s grace under full load, Redis bytes an event": most / events,
        }
