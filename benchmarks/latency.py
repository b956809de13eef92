"""How long a result takes to be seen under a steady load, and a reply with no load at all."""

import time

import confluent_kafka

from .bench import SHARDS, cpu_s, pairs, percentile

# The broker and the Java peers compile new paths when the rate changes.
WARM_UP_S, LATENCY_S = 10, 15
LONE_COMMANDS, LONE_GAP_S = 150, 0.07


def consumer(deployment, topic, offsets):
    settings = {
        "group.id": "unused",
        "isolation.level": "read_committed",
        "enable.auto.commit": False,
        "fetch.queue.backoff.ms": 10,
    }
    reader = confluent_kafka.Consumer(deployment.client_settings | settings)
    name = deployment.topic(topic)
    reader.assign([confluent_kafka.TopicPartition(name, n, offsets[n]) for n in range(SHARDS)])
    return reader


def _from_now(deployment, topic):
    ends = deployment.ends_of(topic)
    return consumer(deployment, topic, [ends[deployment.topic(topic), n] for n in range(SHARDS)])


def latency(deployment, process, topic, rate, keys, produce=None):
    """p50 and p99 in ms from when a join's second event was due to be sent, and the share of a core."""
    reader = _from_now(deployment, topic)
    producer, joins = deployment.producer(**{"linger.ms": 0}), rate * (WARM_UP_S + LATENCY_S) // 2
    produce = produce or (
        lambda own, key, value: own.produce(deployment.topic("events"), value, key)
    )
    records = list(pairs(joins, first=len(keys), distance=rate // 2))
    keys.update(key for key, _ in records)
    due, waits, sent = {}, [], 0
    began, warm = time.monotonic(), None
    while len(waits) < joins:
        if not warm and time.monotonic() > began + WARM_UP_S:
            warm = time.monotonic(), cpu_s(process)
        while sent < len(records) and (at := began + sent / rate) <= time.monotonic():
            key, value = records[sent]
            produce(producer, key, value)
            due[key], sent = at, sent + 1
        waits += [
            time.monotonic() - due[m.key()] for m in reader.consume(10_000, 0.002) if m.key() in due
        ]
        assert time.monotonic() < began + 120, "results stopped coming"
    share = (cpu_s(process) - warm[1]) / (time.monotonic() - warm[0])
    reader.close()
    timed = waits[-rate * LATENCY_S // 2 :]
    return *(1000 * percentile(timed, p) for p in (0.5, 0.99)), share


def lone_commands(deployment):
    """p50 and p99 in ms of a command that is sent only once the one before has been answered."""
    reader, producer = _from_now(deployment, "replies"), deployment.producer(**{"linger.ms": 0})
    command = (
        b'{"op":"apply","databaseId":"db","key":"k%d","operationType":"increment","values":[1]}'
    )
    waits = []
    for number in range(LONE_COMMANDS):
        began = time.monotonic()
        producer.produce(deployment.topic("commands"), command % number, b"db/k%d" % number)
        assert reader.poll(30), "no reply"
        waits.append(time.monotonic() - began)
        time.sleep(LONE_GAP_S)
    reader.close()
    return tuple(1000 * percentile(waits[LONE_COMMANDS // 3 :], p) for p in (0.5, 0.99))
