"""A deployment as a user meets it: fanin's own commands, and librdkafka for everything else."""

import json
import os
import secrets
import signal
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import confluent_kafka
import redis
from confluent_kafka import admin
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from fanin.client import BlockingClient
from fanin.engine.queues import is_queue, queue_index

from .processes import Process, free_port, until

FANIN = [sys.executable, "-m", "fanin.cli"]


def clean_environment():
    # Without bytecode, each of hundreds of processes would compile fanin anew.
    dropped = ("FANIN_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}


def fanin(*arguments, stdin=None, env=None, program=FANIN, **options):
    return subprocess.run(
        [*program, *map(str, arguments)],
        input=stdin,
        env=clean_environment() | (env or {}),
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **options,
    )


def http_get(port, path):
    """The status and the body; status 0 if nothing listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return 0, ""


@dataclass
class Seen:
    topic: str
    key: bytes | None
    raw: bytes | None
    headers: dict
    timestamp: int
    partition: int

    @cached_property
    def value(self):
        return json.loads(self.raw)

    @property
    def reason(self):
        return self.headers.get("fanin.reason")


class Worker(Process):
    port: int

    def metric(self, name):
        lines = http_get(self.port, "/metrics")[1].splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(name))

    def wait_until_ready(self):
        self.wait_for(lambda: http_get(self.port, "/readyz")[0] == 200, "the worker was ready")
        return self

    @contextmanager
    def paused(self):
        self.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)


def start_server(spawn, *flags, port=None):
    port = port or free_port()
    server = spawn("serve", "--port", port, *flags)
    server.port, server.url = port, f"http://127.0.0.1:{port}"
    server.wait_for(lambda: http_get(port, "/healthz")[0] == 200, "the server answered")
    return server


class Follower:
    """A `read_committed` consumer of whole topics, from their start."""

    def __init__(self, deployment, topics):
        self._consumer = confluent_kafka.Consumer(
            deployment.client_settings
            | {
                "group.id": "unused",
                "isolation.level": "read_committed",
                "enable.auto.commit": False,
                "fetch.wait.max.ms": 50,
                "fetch.queue.backoff.ms": 20,
            }
        )
        self._deployment = deployment
        self._partitions = [
            confluent_kafka.TopicPartition(topic, number, confluent_kafka.OFFSET_BEGINNING)
            for topic in topics
            for number in range(deployment.partitions(topic))
        ]
        self._consumer.assign(self._partitions)
        self.seen = []

    def poll(self, timeout_s=0.02):
        fresh = [
            Seen(
                message.topic(),
                message.key(),
                message.value(),
                {
                    name: (text or b"").decode(errors="replace")
                    for name, text in message.headers() or ()
                },
                message.timestamp()[1],
                message.partition(),
            )
            for message in self._consumer.consume(10_000, timeout_s)
            if not message.error()
        ]
        self.seen += fresh
        return fresh

    def wait_for(self, count, timeout_s=60):
        def enough():
            self.poll()
            return len(self.seen) >= count

        try:
            until(enough, f"{count} records", timeout_s, every_s=0)
        except AssertionError as error:
            raise AssertionError(f"{error}, and saw {len(self.seen)}") from None
        return self.seen

    def to_the_end(self):
        """Everything that has been committed by now."""
        ends = self._deployment.ends([(p.topic, p.partition) for p in self._partitions])

        def there():
            self.poll()
            positions = self._consumer.position(self._partitions)
            return all(max(p.offset, 0) >= ends[p.topic, p.partition] for p in positions)

        until(there, "the end of the topics", every_s=0)
        return self.seen

    def close(self):
        self._consumer.close()


class Deployment:
    def __init__(self, kafka, redis_url, folder, shards=4):
        self.prefix = f"t{secrets.token_hex(4)}"
        self.shards = shards
        self.folder = folder
        self.env = {
            "FANIN_KAFKA": kafka,
            "FANIN_REDIS": redis_url,
            "FANIN_PREFIX": self.prefix,
            "FANIN_SHARDS": str(shards),
        }
        self.client_settings = {"bootstrap.servers": kafka, "log_level": 0}
        self.admin = admin.AdminClient(self.client_settings)
        self.processes, self._followers = [], []
        self.may_fault = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        for follower in self._followers:
            follower.close()

    def topic(self, name):
        return f"{self.prefix}.{name}"

    def reading(self, topic, name="A", **fields):
        """An input that reads one of this deployment's topics."""
        return {"nodeId": name, "topic": self.topic(topic), **fields}

    def client(self, **options):
        """As an administrator, and past any proxy."""
        kafka = self.client_settings["bootstrap.servers"]
        return BlockingClient(kafka=kafka, prefix=self.prefix, **options)

    def fanin(self, *arguments, stdin=None, status=0, **env):
        done = fanin(*arguments, stdin=stdin, env=self.env | env)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def apply(self, *nodes, flags=()):
        path = self.folder / "nodes.json"
        path.write_text(json.dumps(nodes))
        return self.fanin("apply", path, *flags).stdout

    def spawn(self, *arguments, program=FANIN, process=Process, **env):
        log = self.folder / f"{Path(arguments[0]).name}-{len(self.processes)}.log"
        self.processes.append(
            process([*program, *arguments], log, env=clean_environment() | self.env | env)
        )
        return self.processes[-1].start()

    def worker(self, kind="join", **options):
        port = free_port()
        worker = self.spawn("worker", kind, process=Worker, FANIN_METRICS_PORT=str(port), **options)
        worker.port = port
        return worker

    def workers(self, count, kind="join", **options):
        """Started, with the shards dealt out among them all."""
        workers = [self.worker(kind, **options) for _ in range(count)]

        def dealt():
            held = [worker.metric("fanin_shards") for worker in workers]
            return all(held) and sum(held) == self.shards

        for worker in workers:
            worker.wait_until_ready()
        until(dealt, "the shards to be dealt out")
        return workers

    def serve(self, *flags, **options):
        return start_server(partial(self.spawn, **options), *flags)

    def producer(self, **settings):
        defaults = {
            "enable.idempotence": True,
            "message.max.bytes": 2**25,
            "partitioner": "murmur2_random",
        }
        return confluent_kafka.Producer(self.client_settings | defaults | settings)

    @cached_property
    def _producer(self):
        return self.producer()

    def produce(
        self, values, topic="events", key=lambda _value: None, partition=lambda _value: -1, **more
    ):
        """Returns once all are acknowledged. A value that is not bytes is sent as JSON."""
        failures = []
        for value in values:
            self._producer.produce(
                self.topic(topic),
                value if value is None or isinstance(value, bytes) else json.dumps(value).encode(),
                key(value),
                partition=partition(value),
                on_delivery=lambda error, _: error and failures.append(error),
                **more,
            )
        assert self._producer.flush(60) == 0
        assert not failures

    def follow(self, *names):
        self._followers.append(Follower(self, [self.topic(name) for name in names]))
        return self._followers[-1]

    def create_topic(self, name, partitions=1, **config):
        settings = {key.replace("_", "."): str(value) for key, value in config.items()}
        new = admin.NewTopic(self.topic(name), partitions, config=settings)
        self.admin.create_topics([new])[new.topic].result()
        until(lambda: self.partitions(new.topic) == partitions, f"{new.topic} to exist")

    def empty_topic(self, name):
        """As retention would."""
        ends = [
            confluent_kafka.TopicPartition(*own, end) for own, end in self.ends_of(name).items()
        ]
        for future in self.admin.delete_records(ends).values():
            future.result()

    def delete_topic(self, name):
        self.admin.delete_topics([self.topic(name)])[self.topic(name)].result()
        until(lambda: not self.partitions(self.topic(name)), f"{name} to go")

    def remake_topic(self, name):
        partitions = self.partitions(self.topic(name))
        self.delete_topic(name)
        self.create_topic(name, partitions)
        self._forget_producer()

    def delete_all_topics(self):
        topics = [t for t in self.admin.list_topics(timeout=30).topics if t.startswith(self.prefix)]
        for future in self.admin.delete_topics(topics).values() if topics else ():
            future.result()
        self._forget_producer()

    def _forget_producer(self):
        """Its sequence numbers would not fit a topic that is made again."""
        vars(self).pop("_producer", None)

    def alter_topic(self, name, **config):
        entries = [
            admin.ConfigEntry(
                key.replace("_", "."), str(value), incremental_operation=admin.AlterConfigOpType.SET
            )
            for key, value in config.items()
        ]
        resource = admin.ConfigResource("topic", self.topic(name), incremental_configs=entries)
        self.admin.incremental_alter_configs([resource])[resource].result()
        until(
            lambda: all(self.config(name)[e.name] == e.value for e in entries), "the new settings"
        )

    def config(self, name):
        resource = admin.ConfigResource("topic", self.topic(name))
        entries = self.admin.describe_configs([resource])[resource].result()
        return {key: entry.value for key, entry in entries.items()}

    def partitions(self, topic):
        return len(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    # A partition that is new, or whose broker has died, is without a leader for a while.
    @retry(
        retry=retry_if_exception_type(confluent_kafka.KafkaException),
        wait=wait_fixed(0.1),
        stop=stop_after_delay(120),
        reraise=True,
    )
    def ends(self, partitions):
        wanted = {confluent_kafka.TopicPartition(*p): admin.OffsetSpec.latest() for p in partitions}
        everything = confluent_kafka.IsolationLevel.READ_UNCOMMITTED
        try:
            found = self.admin.list_offsets(wanted, isolation_level=everything, request_timeout=5)
            ends = {(p.topic, p.partition): future.result().offset for p, future in found.items()}
            if min(ends.values(), default=0) < 0:
                # That is all that librdkafka says of a leader that has died.
                raise confluent_kafka.KafkaException("a leader did not answer")
            return ends
        except confluent_kafka.KafkaException:
            # This client would go on asking with the leader's old epoch.
            self.admin = admin.AdminClient(self.client_settings)
            raise

    def ends_of(self, name):
        topic = self.topic(name)
        return self.ends([(topic, number) for number in range(self.partitions(topic))])

    def lag(self, kind="join", also=()):
        """Records of the source, the inbox and these topics that the workers' group has not passed."""
        request = confluent_kafka.ConsumerGroupTopicPartitions(f"{self.prefix}.{kind}")
        (future,) = self.admin.list_consumer_group_offsets([request]).values()
        committed = {(p.topic, p.partition): p.offset for p in future.result().topic_partitions}
        topics = ["events" if kind == "join" else "commands", f"internal.{kind}.inbox", *also]
        ends = self.ends(
            [(t, n) for t in map(self.topic, topics) for n in range(self.partitions(t))]
        )
        return sum(end - committed.get(partition, 0) for partition, end in ends.items())

    def has_queued(self, kind="join", but=()):
        """Whether anything that has been read still waits for its turn, but for these nodes' events."""
        with self.redis() as client:
            return any(
                is_queue(index) and index not in map(queue_index, but)
                for shard in range(self.shards)
                for index in client.zrangebyscore(
                    f"{self.prefix}:{{{kind}.{shard}}}:indexes", 0, "(inf"
                )
            )

    def is_drained(self, kind="join", but=(), also=()):
        # A command that leaves a queue may be sent on to another shard, so the lag is asked twice.
        return not (self.lag(kind, also) or self.has_queued(kind, but) or self.lag(kind))

    def drain(self, kind="join", but=(), also=()):
        until(
            lambda: self.is_drained(kind, but, also),
            "the workers to catch up",
            timeout_s=120,
            every_s=0.1,
        )

    def redis(self):
        return redis.Redis.from_url(self.env["FANIN_REDIS"])

    def remove(self):
        """Leave nothing behind on shared servers."""
        self.delete_all_topics()
        with self.redis() as client:
            for key in client.scan_iter(f"{self.prefix}:*", count=1000):
                client.unlink(key)
