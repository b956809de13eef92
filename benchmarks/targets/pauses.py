"""How long results and timeouts take to come, when idle and through faults."""

import threading
import time
from collections import defaultdict
from itertools import pairwise

from fanin.schemas.times import parse_time
from tests.servers.processes import until

from ..bench import (
    NODE,
    SHARDS,
    event,
    percentile,
)
from .backlogs import drain


def probe(deployment, seconds, rate, first):
    """Send joins that merge at once and joins that time out, and note when each result is seen."""
    results, producer = (
        deployment.follow("merged", "timeouts"),
        deployment.producer(**{"linger.ms": 0}),
    )
    results.to_the_end()
    seen, began, sent = [], time.time(), 0
    while time.time() < began + seconds:
        while sent < (time.time() - began) * rate:
            key, value = event(first + sent, b"A", b"brief" if sent % 2 else b"single")
            producer.produce(deployment.topic("events"), value, key)
            sent += 1
        seen += [(time.time(), record) for record in results.poll(0.005)]
    producer.flush()
    while len(seen) < sent:
        assert time.time() < began + seconds + 60, "some results never came"
        seen += [(time.time(), record) for record in results.poll(0.005)]
    return seen


PROBED = (
    NODE,
    NODE | {"_id": "brief", "timeoutSeconds": 0.5},
    {"_id": "single", "inputNodes": [{"nodeId": "A"}]},
)


def lateness(bench):
    with bench.deployment(*PROBED) as deployment:
        deployment.workers(2)
        seen = [(at, record.value) for at, record in probe(deployment, 20, 40, 0)]
    late = [
        at - parse_time(result["completedAt"], "") / 1000
        for at, result in seen
        if result.get("timedOut")
    ]
    return {"timeout lateness, p99, two idle workers, seconds": percentile(late, 0.99)}


def failover(bench):
    with bench.deployment(*PROBED) as deployment:
        drain(deployment, (event(n, b"A") for n in range(500_000)), 500_000)
        workers, found = deployment.workers(2), {}

        def pause(what, fault, seconds):
            """The longest that any shard's results, or its timeouts, stood still."""
            timer = threading.Timer(1.5, fault)
            timer.start()
            times = defaultdict(list)
            for at, record in probe(deployment, seconds, 500, 10**6 * (len(found) + 1)):
                times[record.topic, record.partition].append(at)
            gaps = (later - earlier for own in times.values() for earlier, later in pairwise(own))
            found[f"pause with 500,000 joins waiting, seconds: {what}"] = max(gaps)
            until(lambda: sum(worker.metric("fanin_shards") for worker in workers) == SHARDS)

        pause("a third worker starts", lambda: workers.append(deployment.worker()), 6)
        pause("SIGTERM", lambda: workers.pop().stop(), 4.5)
        pause("Redis is emptied and rebuilt", lambda: bench.flush(deployment), 20)
        pause("SIGKILL", lambda: workers.pop().kill(), 12)
        return found
