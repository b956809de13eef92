"""A whole deployment as a file: its topics, offset for offset, and its keys in Redis.

A dump is compressed JSON, in which bytes are Latin-1 text. A partition is its first offset, its end,
and its committed records as `[offset, time, key, value, headers]`. The offsets between those were
taken by transactions' markers and aborted records.
"""

import json
import lzma
from collections import deque
from contextlib import closing
from itertools import cycle

import confluent_kafka
from confluent_kafka import TopicPartition, admin

from tests.servers.processes import until

# A dump's times are years old. These settings keep Kafka from deleting its records for that, and
# fanin from distrusting its Redis for that.
_AGELESS = {"retention.ms": "-1", "delete.retention.ms": str(1000 * 365 * 86_400_000)}
# No reader may see it, and fanin cannot take it for anything.
_FILLER = [None, 0, "filler", "\xff", []]


def save(path, dump):
    path.write_bytes(lzma.compress(json.dumps(dump, separators=(",", ":")).encode()))


def load(path, prefix=None):
    """With a `prefix`, as if the deployment had had that one, so that each test has its own."""
    text = lzma.decompress(path.read_bytes()).decode()
    if prefix is not None:
        original = json.loads(text)["prefix"]
        assert len(prefix) == len(original), "stored names are preceded by their lengths"
        text = text.replace(original, prefix)
    return json.loads(text)


def _text(data):
    return None if data is None else data.decode("latin-1")


def _bytes(text):
    return None if text is None else text.encode("latin-1")


def read_topics(deployment):
    """No transaction may be open."""
    names = deployment.admin.list_topics(timeout=30).topics
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    settings |= {"isolation.level": "read_committed", "fetch.wait.max.ms": 10}
    with closing(confluent_kafka.Consumer(deployment.client_settings | settings)) as consumer:
        return {
            topic: {
                "config": _own_config(deployment, topic),
                "partitions": [
                    _read_partition(consumer, topic, n) for n in range(deployment.partitions(topic))
                ],
            }
            for topic in sorted(names)
            if topic.startswith(deployment.prefix)
        }


def _own_config(deployment, topic):
    resource = admin.ConfigResource("topic", topic)
    entries = deployment.admin.describe_configs([resource])[resource].result()
    own = admin.ConfigSource.DYNAMIC_TOPIC_CONFIG.value
    return {name: entry.value for name, entry in sorted(entries.items()) if entry.source == own}


def _read_partition(consumer, topic, number):
    first, end = consumer.get_watermark_offsets(TopicPartition(topic, number), timeout=30)
    consumer.assign([TopicPartition(topic, number, first)])
    records = []
    while not (message := consumer.poll(30)).error():
        headers = [[name, _text(value)] for name, value in message.headers() or ()]
        key, value = _text(message.key()), _text(message.value())
        records.append([message.offset(), message.timestamp()[1], key, value, headers])
    assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF, message.error()
    return {"first": first, "end": end, "records": records}


def restore_topics(deployment, topics):
    """On a topic with the broker's times, the records get today's: no producer can set those."""
    new = [
        admin.NewTopic(name, len(topic["partitions"]), config=topic["config"] | _AGELESS)
        for name, topic in topics.items()
    ]
    for future in deployment.admin.create_topics(new).values():
        future.result()
    partitions = {
        (name, number): partition
        for name, topic in topics.items()
        for number, partition in enumerate(topic["partitions"])
    }
    until(lambda: all(deployment.partitions(name) for name in topics), "the topics to exist")
    ends = deployment.ends(list(partitions))
    _replay(deployment, {p: deque(_writes(dumped)) for p, dumped in partitions.items()}, ends)
    assert ends == {p: dumped["end"] for p, dumped in partitions.items()}
    firsts = [TopicPartition(*p, d["first"]) for p, d in partitions.items() if d["first"]]
    for future in deployment.admin.delete_records(firsts).values() if firsts else ():
        future.result()


def _writes(partition):
    """How to put each record at its offset: runs that are `plain`, or `commit` or `abort`."""
    run, position = [_FILLER] * partition["first"], partition["first"]
    for record in [*partition["records"], [partition["end"]]]:
        if gap := record[0] - position:
            if gap == 1:
                assert run, "a marker needs a record before it"
                yield "commit", run
            else:
                yield from [("plain", run)] if run else []
                yield "abort", [_FILLER] * (gap - 1)
            run = []
        run.append(record)
        position = record[0] + 1
    if run[:-1]:
        yield "plain", run[:-1]


def _replay(deployment, writes, ends):
    """The partitions share their transactions, as each one takes time."""
    quick = {"retry.backoff.ms": 10, "linger.ms": 1}
    plain = deployment.producer(**quick)
    transactional = deployment.producer(**quick, **{"transactional.id": deployment.prefix})
    transactional.init_transactions(60)
    for producer in (plain, transactional):
        # Otherwise each new topic waits up to a second for its leader to be looked up.
        producer.list_topics(timeout=30)
    for kind in cycle(["plain", "commit", "abort"]):
        if not any(writes.values()):
            return
        runs = {p: own.popleft()[1] for p, own in writes.items() if own and own[0][0] == kind}
        if not runs:
            continue
        if kind == "plain":
            _produce(plain, runs)
        else:
            transactional.begin_transaction()
            _produce(transactional, runs)
            getattr(transactional, f"{kind}_transaction")(60)
        for partition, run in runs.items():
            ends[partition] += len(run) + (kind != "plain")
        # Markers are written after a transaction's end has been acknowledged.
        until(lambda: deployment.ends(list(ends)) == ends, "the dump's offsets", every_s=0.002)


def _produce(producer, runs):
    for (topic, number), run in runs.items():
        for _, at, key, value, headers in run:
            headers = [(name, _bytes(text)) for name, text in headers]
            producer.produce(
                topic, _bytes(value), _bytes(key), number, timestamp=at, headers=headers
            )
    assert producer.flush(60) == 0


def read_redis(deployment):
    keys = {"hash": {}, "zset": {}}
    with deployment.redis() as client:
        for key in sorted(client.scan_iter(f"{deployment.prefix}:*")):
            assert client.ttl(key) == -1, key
            if (kind := client.type(key).decode()) == "hash":
                content = {_text(name): _text(v) for name, v in client.hgetall(key).items()}
            else:
                members = client.zrange(key, 0, -1, withscores=True)
                content = {_text(member): int(score) for member, score in members}
            keys[kind][_text(key)] = content
    return keys


def restore_redis(deployment, keys):
    with deployment.redis() as client:
        for key, fields in keys["hash"].items():
            client.hset(_bytes(key), mapping={_bytes(n): _bytes(v) for n, v in fields.items()})
        for key, scores in keys["zset"].items():
            client.zadd(_bytes(key), {_bytes(member): score for member, score in scores.items()})
