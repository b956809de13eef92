"""The ways in which the same events can reach a worker."""

import random

from .bench import NODE, SHARDS

ROUTES = KEYED, NOT_KEYED, ON_TOPICS = "keyed", "not keyed", "on users' topics"


def prepare(deployment, route, **binding):
    """Returns a function that produces one event. On users' topics it has no key, and its id is inside."""
    rng, events = random.Random(0), deployment.topic("events")
    first, second = map(deployment.topic, "ab")
    if route == ON_TOPICS:
        for name in "ab":
            deployment.create_topic(name, SHARDS, retention_ms=-1)
        fields = {"executionIdFrom": "value.executionId", **binding}
        inputs = [deployment.reading(name, name.upper(), **fields) for name in "ab"]
        deployment.apply(NODE | {"inputNodes": inputs})
    else:
        deployment.apply(NODE)

    def produce(producer, key, value, encoded=None, **more):
        if route == KEYED:
            producer.produce(events, value, key, **more)
        elif route == NOT_KEYED:
            producer.produce(events, value, key, partition=rng.randrange(SHARDS), **more)
        else:
            topic = first if b'"nodeId":"A"' in value else second
            producer.produce(topic, encoded or value, partition=rng.randrange(SHARDS), **more)

    return produce


def produce_all(producer, produce, records, encode):
    for key, value in records:
        while True:
            try:
                produce(producer, key, value, encode(key, value))
                break
            except BufferError:
                producer.poll(0.01)
    assert producer.flush(120) == 0
