"""Servers, backlogs and stopwatches for the benchmarks."""

import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from fanin.engine import is_compiled
from tests.servers.deployment import Deployment
from tests.servers.kafka import LocalKafka
from tests.servers.redis import LocalRedis

SHARDS = 12
# A join's second event comes this many events after its first.
DISTANCE = 100_000
NODE = {
    "_id": "checkout",
    "timeoutSeconds": 86_400,
    "inputNodes": [{"nodeId": "A"}, {"nodeId": "B"}],
}
PAYLOAD = b'{"amount":5000,"currency":"EUR","note":"%b"}' % (b"x" * 158)
# Of the results. The last twentieth of them come from second events alone.
TIMED_SPAN = (0.3, 0.95)
GIVE_UP_S = 900
FILLING = {"linger.ms": 20, "batch.size": 100_000, "queue.buffering.max.kbytes": 100_000}


def execution_id(number):
    return str(uuid.UUID(int=number * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128)).encode()


def event(number, branch, node=b"checkout", payload=PAYLOAD):
    """A key, and a value of about 300 bytes."""
    key = execution_id(number)
    return key, b'{"mergeNodeId":"%b","executionId":"%b","nodeId":"%b","payload":%b}' % (
        node,
        key,
        branch,
        payload,
    )


def pairs(joins, first=0, distance=DISTANCE, node=lambda _number: b"checkout", payload=PAYLOAD):
    behind = min(distance // 2, joins)
    for step in range(joins + behind):
        if step < joins:
            yield event(first + step, b"A", node(step), payload)
        if step >= behind:
            yield event(first + step - behind, b"B", node(step - behind), payload)


def fill(deployment, records, topic="events"):
    send_all(deployment.producer(**FILLING), deployment, records, topic)


def send_all(producer, deployment, records, topic="events"):
    name = deployment.topic(topic)
    for key, value in records:
        while True:
            try:
                producer.produce(name, value, key)
                break
            except BufferError:
                producer.poll(0.01)
    assert producer.flush(120) == 0


@dataclass
class Measured:
    """Over the timed part of a backlog. CPU is in microseconds an event."""

    rate: float
    worker_us: float
    broker_us: float
    redis_us: float
    memory_mb: float


def cpu_s(*processes):
    return sum(sum(psutil.Process(process.child.pid).cpu_times()[:2]) for process in processes)


def peak_mb(process):
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


class Bench:
    def __init__(self, folder, kafka, redis):
        self.folder, self.kafka, self.redis = folder, kafka, redis

    @contextmanager
    def deployments(self, *node_lists):
        with ExitStack() as stack:
            made = []
            for nodes in node_lists:
                folder = Path(tempfile.mkdtemp(dir=self.folder))
                deployment = Deployment(self.kafka.servers, self.redis.url, folder, SHARDS)
                made.append(stack.enter_context(deployment))
                if nodes:
                    deployment.apply(*nodes)
            yield made
        # A new process, so that what the next one measures in Redis starts from nothing.
        self.redis.kill()
        self.redis.start()
        for deployment in made:
            deployment.remove()

    @contextmanager
    def deployment(self, *nodes):
        with self.deployments(nodes or [NODE]) as (deployment,):
            yield deployment

    def flush(self, deployment):
        with deployment.redis() as client:
            client.flushall()

    def clocks(self, workers):
        """The time, and then the CPU time of these workers, of the brokers and of Redis."""
        return time.monotonic(), cpu_s(*workers), cpu_s(*self.kafka.brokers), cpu_s(self.redis)

    def watch(self, workers, progress, goal, events, span=TIMED_SPAN):
        """Wait until `progress()` reaches `goal`, which takes `events`, timing only a span of that."""
        samples, give_up_at = [], time.monotonic() + GIVE_UP_S
        for share in (*span, 1):
            while (done := progress()) < share * goal:
                assert time.monotonic() < give_up_at, f"stuck at {done} of {goal}"
                assert all(worker.running for worker in workers), workers[0].output()[-3000:]
                time.sleep(0.05)
            samples.append((done, *self.clocks(workers)))
        done, seconds, *cpu = (end - start for start, end in zip(*samples[:2], strict=True))
        count = done / goal * events
        return Measured(
            count / seconds, *(1e6 * used / count for used in cpu), max(map(peak_mb, workers))
        )


def written(deployment, topic):
    """Counts a topic's records from now on. The transactions' few control records count too."""
    partitions = [(deployment.topic(topic), number) for number in range(SHARDS)]
    before = sum(deployment.ends(partitions).values())
    return lambda: sum(deployment.ends(partitions).values()) - before


@contextmanager
def servers():
    print(f"fanin is {'' if is_compiled() else 'not '}compiled", flush=True)
    with tempfile.TemporaryDirectory(prefix="fanin-bench-") as name:
        folder = Path(name)
        with (
            LocalKafka(
                folder, optimised=True, settings=lambda _: {"log.segment.delete.delay.ms": 0}
            ) as kafka,
            LocalRedis(folder) as redis,
        ):
            yield Bench(folder, kafka, redis)


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
