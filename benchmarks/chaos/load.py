"""The steady load. It runs in a process of its own, and notes when each event was acknowledged."""

import heapq
import random
import time
from array import array
from functools import partial

import confluent_kafka

TIMEOUT_S = 4
NODE = {
    "_id": "chaos",
    "timeoutSeconds": TIMEOUT_S,
    "inputNodes": [{"nodeId": "A"}, {"nodeId": "B"}],
}
KEYS = 10
MERGE_SIZE = 10


def run(servers, prefix, shards, rate, at_least, most, may_stop):
    """Sends `rate` joins and as many increments a second. Returns the times, and the commands' count."""
    settings = {
        "enable.idempotence": True,
        "partitioner": "murmur2_random",
        "linger.ms": 20,
        "log_level": 0,
    }
    producer = confluent_kafka.Producer(
        settings | {"bootstrap.servers": servers, "queue.buffering.max.messages": 0}
    )
    rng, later, failures = random.Random(0), [], []
    acknowledged = {"A": array("d"), "B": array("d")}
    joins = commands = 0

    def delivered(times, number, error, _message):
        if error:
            failures.append(error)
        elif times is not None:
            times[number] = time.time() * 1000

    def send_event(number, branch):
        value = f'{{"mergeNodeId":"chaos","executionId":{number},"nodeId":"{branch}","payload":{number}}}'
        partition = rng.randrange(shards) if rng.random() < 0.5 else -1
        noted = partial(delivered, acknowledged[branch], number)
        producer.produce(
            f"{prefix}.events", value, str(number), partition=partition, on_delivery=noted
        )

    def send_command(key, text):
        nonlocal commands
        headers, noted = {"fanin.correlation": str(commands)}, partial(delivered, None, 0)
        producer.produce(f"{prefix}.commands", text, key, headers=headers, on_delivery=noted)
        commands += 1

    def send_increments(number):
        turn, place = divmod(number, 2 * MERGE_SIZE)
        target = f'"databaseId":"chaos","key":"{turn % KEYS}","operationType":"increment"'
        merge = f"m{turn}"
        if place >= MERGE_SIZE:
            return send_command(str(number), f'{{"op":"apply",{target},"values":[1]}}')
        if place == 0:
            send_command(merge, f'{{"op":"start","mergeId":"{merge}",{target}}}')
        send_command(merge, f'{{"op":"merge","mergeId":"{merge}","value":1}}')
        return place == MERGE_SIZE - 1 and send_command(
            merge, f'{{"op":"stop","mergeId":"{merge}"}}'
        )

    began, more = time.monotonic(), True
    while more or later:
        now = time.monotonic()
        while more and joins < (now - began) * rate:
            for times in acknowledged.values():
                times.append(float("inf"))
            send_event(joins, "A")
            send_increments(joins)
            # A tenth time out, half of them with a late event; more are to complete just in time.
            if joins % 20 != 0:
                close_call = (
                    TIMEOUT_S - 0.05 - rng.random() * 0.9
                    if joins % 20 in (1, 2, 3)
                    else rng.random()
                )
                heapq.heappush(
                    later, (now + (TIMEOUT_S + 1 if joins % 10 == 0 else close_call), joins)
                )
            joins += 1
            if joins % (2 * MERGE_SIZE * KEYS) == 0:
                more = joins < most and (joins < at_least or not may_stop.is_set())
        while later and later[0][0] <= now:
            send_event(heapq.heappop(later)[1], "B")
        producer.poll(0.01)
    assert producer.flush(120) == 0 and not failures, failures[:3]
    return acknowledged, commands
