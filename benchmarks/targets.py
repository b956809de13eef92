"""How fanin scales, idles and recovers: `python -m benchmarks.targets [NAME...]`."""

import asyncio
import json
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections import defaultdict
from itertools import chain, pairwise

import click

from fanin.backends.checkpoint import CHECKPOINT_KEY, decode_checkpoint
from fanin.backends.redis.server import RedisServer
from fanin.backends.redis.shards import RedisCopy
from fanin.engine.joins.stored import encode_marker, slot_key
from fanin.engine.state import mark_key
from fanin.schemas.times import format_time, parse_time
from tests.servers.deployment import FANIN
from tests.servers.processes import until

from .bench import (
    NODE,
    PAYLOAD,
    SHARDS,
    cpu_s,
    event,
    fill,
    pairs,
    percentile,
    print_table,
    servers,
    written,
)

EVENTS = 600_000
WHOLE = (0.1, 0.97)
MEASURES = {}


def measure(function):
    MEASURES[function.__name__] = function
    return function


def read_so_far(deployment, kind="join", topic="events"):
    """Counts the records that the workers have committed from now on."""
    client = deployment.redis()

    def total():
        with client:
            stored = [
                client.hget(f"{deployment.prefix}:{{{kind}.{n}}}:state", CHECKPOINT_KEY)
                for n in range(SHARDS)
            ]
        positions = chain.from_iterable(
            decode_checkpoint(value).positions.items() for value in stored
        )
        return sum(
            offset for partition, offset in positions if partition.topic == deployment.topic(topic)
        )

    before = total()
    return lambda: total() - before


def drain(bench, deployment, records, count, kind="join", span=WHOLE):
    """Time a worker on a backlog, and stop it."""
    topic = "events" if kind == "join" else "commands"
    progress = read_so_far(deployment, kind, topic)
    fill(deployment, records, topic)
    worker = deployment.worker(kind)
    measured = bench.watch([worker], progress, count, count, span)
    worker.stop()
    return measured


def on_backlog(bench, records, count, *nodes, **options):
    with bench.deployment(*nodes) as deployment:
        return drain(bench, deployment, records, count, **options)


def redis_bytes(deployment):
    with deployment.redis() as client:
        return client.info("memory")["used_memory"] - client.info("memory")["mem_clients_normal"]


@measure
def rates(bench):
    keyed = on_backlog(bench, pairs(EVENTS // 2), EVENTS)
    apart = on_backlog(bench, pairs(EVENTS // 2, distance=EVENTS), EVENTS)
    with bench.deployment() as deployment:
        fill(deployment, pairs(EVENTS // 2), keyed=False)
        unkeyed = bench.watch(
            [deployment.worker()], written(deployment, "merged"), EVENTS // 2, EVENTS, WHOLE
        )
    with bench.deployment(NODE | {"timeoutSeconds": 1}) as deployment:
        # None can time out until the backlog has been read, and by then all are due.
        fill(deployment, (event(n, b"A") for n in range(100_000)))
        due = bench.watch(
            [deployment.worker()], written(deployment, "timeouts"), 100_000, 100_000, WHOLE
        )
    with bench.deployment() as deployment:
        deployment.workers(1, "accumulator")[0].stop()
        start = b'{"op":"start","mergeId":"m%d","databaseId":"db","key":"hot","operationType":"increment"}'
        add = b'{"op":"merge","mergeId":"m%d","value":1}'
        commands = (
            (b"m%d" % (n % 1000), (start if n < 1000 else add) % (n % 1000)) for n in range(EVENTS)
        )
        merging = drain(bench, deployment, commands, EVENTS, "accumulator")
    from_file, _, start_s = run_on_a_file(bench.folder, EVENTS)
    return {
        "keyed events a second": keyed.rate,
        "every first event before any second one, over keyed": apart.rate / keyed.rate,
        "worker MB, 300-byte events, keyed or not": max(
            m.memory_mb for m in (keyed, apart, unkeyed)
        ),
        "events not keyed, over keyed": unkeyed.rate / keyed.rate,
        "100,000 timeouts due together, over merged results": due.rate / (keyed.rate / 2),
        "merge commands for one key, over join events": merging.rate / keyed.rate,
        "fanin run, over the worker": from_file / keyed.rate,
        "fanin run, seconds to start": start_s,
    }


def run_on_a_file(folder, count, records=None):
    def run(events):
        began = time.monotonic()
        child = subprocess.Popen(
            [*FANIN, "run", folder / "nodes.json", events],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        assert status == 0
        return time.monotonic() - began, usage.ru_maxrss * 1024 / 1e6

    (folder / "nodes.json").write_text(json.dumps(NODE))
    with (folder / "events.jsonl").open("wb") as file:
        for number, (_, value) in enumerate(records or pairs(count // 2)):
            file.write(
                b'%b,"receivedAt":"%b"}\n'
                % (value[:-1], format_time(10**12 + number // 20).encode())
            )
    seconds, memory_mb = run(folder / "events.jsonl")
    return count / seconds, memory_mb, run(os.devnull)[0]


@measure
def sizes(bench):
    events = 400_000

    def scatter(branches):
        template = (
            b'{"mergeNodeId":"wide","executionId":"j%d","branchIndex":%d,"expectedBranchCount":%d}'
        )
        joins = range(events // branches)
        records = (
            (b"j%d" % join, template % (join, index, branches))
            for join in joins
            for index in range(branches)
        )
        return on_backlog(bench, records, events, {"_id": "wide"}, span=(0.01, 1)).total_us

    def many(count):
        nodes = [NODE | {"_id": f"n{n}"} for n in range(count)]
        return on_backlog(
            bench, pairs(events // 2, node=lambda n: b"n%d" % (n % count)), events, *nodes
        ).total_us

    def shared_by(workers):
        with bench.deployment() as deployment:
            running, progress = deployment.workers(workers), read_so_far(deployment)
            # They share out the shards first, and stand still while the backlog is made.
            records = list(pairs(events // 2))
            for worker in running:
                worker.signal(signal.SIGSTOP)
            fill(deployment, records)
            for worker in running:
                worker.signal(signal.SIGCONT)
            return bench.watch(running, progress, events, events, WHOLE).total_us

    return {
        "CPU an event, 50,000 branches over 5,000": scatter(50_000) / scatter(5000),
        "CPU an event, 1,000 nodes over 100": many(1000) / many(100),
        "CPU an event, 4 workers over 1": shared_by(4) / shared_by(1),
    }


@measure
def waiting(bench):
    with bench.deployment() as deployment:
        empty = redis_bytes(deployment)
        drain(bench, deployment, (event(n, b"A") for n in range(100_000)), 100_000)
        each = (redis_bytes(deployment) - empty) / 100_000
        few = drain(bench, deployment, pairs(EVENTS // 2, first=2_000_000), EVENTS)
        before = redis_bytes(deployment)
        drain(bench, deployment, (event(n, b"A") for n in range(100_000, 1_000_000)), 900_000)
        each = max(each, (redis_bytes(deployment) - before) / 900_000)
        many = drain(bench, deployment, pairs(EVENTS // 2, first=3_000_000), EVENTS)
        (worker,) = deployment.workers(1)
        before = cpu_s(worker)
        time.sleep(6)
        return {
            "CPU an event, 1,000,000 joins waiting over 100,000": many.total_us / few.total_us,
            "Redis bytes a waiting join, less its payload": each - len(PAYLOAD),
            "idle with 1,000,000 joins waiting, % of a core": 100 * (cpu_s(worker) - before) / 6,
        }


@measure
def memory(bench):
    large = b'"%b"' % (b"x" * 500_000)
    measured = on_backlog(bench, pairs(600, distance=400, payload=large), 1200)
    return {"worker MB, 500 KB events": measured.memory_mb}


@measure
def growth(bench):
    found = {
        "fanin run MB, 1,000,000 events that all wait": run_on_a_file(
            bench.folder, 10**6, (event(n, b"A") for n in range(10**6))
        )[1],
    }
    with bench.deployment() as deployment:
        deployment.workers(1, "accumulator")[0].stop()
        start = (
            b"m",
            b'{"op":"start","mergeId":"m","databaseId":"db","key":"k","operationType":"increment"}',
        )
        drain(bench, deployment, [start] * 1000, 1000, "accumulator", span=(0, 1))
        before = redis_bytes(deployment)
        adds = ((b"m", b'{"op":"merge","mergeId":"m","value":1}') for _ in range(10**6))
        drain(bench, deployment, adds, 10**6, "accumulator")
        found["Redis bytes a number in a merge of 1,000,000"] = (
            redis_bytes(deployment) - before
        ) / 10**6
        adds = (
            (b"m", b'{"op":"merge","mergeId":"m","value":1,"commandId":"%036d"}' % n)
            for n in range(10**5)
        )
        drain(bench, deployment, adds, 10**5, "accumulator")
        found["Redis bytes a commandId of 36 characters"] = (
            redis_bytes(deployment) - before
        ) / 10**5
    return found


@measure
def markers(bench):
    """Written by the worker's own store, so that ten million take a minute."""

    async def write(deployment):
        server, found, empty = RedisServer(bench.redis.url), {}, redis_bytes(deployment)
        copies = [
            RedisCopy(server, deployment.prefix, "join", shard, "") for shard in range(SHARDS)
        ]
        for copy in copies:
            await copy.claim()
        marker = encode_marker(2**42, "merged", 1, 2**40)

        async def store(copy, first):
            keys = (mark_key(slot_key("checkout", b"%d" % n)) for n in range(first, first + 1000))
            await copy.store(dict.fromkeys(keys, marker), copy.position + 1, 1)

        for first, end in pairwise((0, 100_000, 10_000_000)):
            for start in range(first, end, 10_000):
                await asyncio.gather(
                    *(
                        store(copies[n // 1000 % SHARDS], n)
                        for n in range(start, start + 10_000, 1000)
                    )
                )
            found[f"Redis bytes an ended join, at {end:,}"] = (
                redis_bytes(deployment) - empty
            ) / end
        await server.close()
        return found

    with bench.deployment() as deployment:
        return asyncio.run(write(deployment))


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
    return seen


PROBED = (
    NODE,
    NODE | {"_id": "brief", "timeoutSeconds": 0.5},
    {"_id": "single", "inputNodes": [{"nodeId": "A"}]},
)


@measure
def lateness(bench):
    with bench.deployment(*PROBED) as deployment:
        deployment.workers(2)
        seen = [(at, record.value) for at, record in probe(deployment, 8, 40, 0)]
    late = [
        at - parse_time(result["completedAt"], "") / 1000
        for at, result in seen
        if result.get("timedOut")
    ]
    return {"timeout lateness, p99, two idle workers, seconds": percentile(late, 0.99)}


@measure
def failover(bench):
    with bench.deployment(*PROBED) as deployment:
        drain(bench, deployment, (event(n, b"A") for n in range(500_000)), 500_000)
        workers, found = deployment.workers(2), {}

        def pause(what, fault, seconds):
            """The longest that any shard's results, or its timeouts, stood still."""
            timer = threading.Timer(1.5, fault)
            timer.start()
            times, ended = defaultdict(list), None
            for at, record in probe(deployment, seconds, 500, 10**6 * (len(found) + 1)):
                times[record.topic, record.partition].append(ended := at)
            assert sum(own[-1] > time.time() - 2 for own in times.values()) == 2 * SHARDS, (
                "still paused"
            )
            gaps = (
                later - earlier
                for own in times.values()
                for earlier, later in pairwise([*own, ended])
            )
            found[f"pause with 500,000 joins waiting, seconds: {what}"] = max(gaps)
            until(lambda: sum(worker.metric("fanin_shards") for worker in workers) == SHARDS)

        pause("a third worker starts", lambda: workers.append(deployment.worker()), 6)
        pause("SIGTERM", lambda: workers.pop().stop(), 4.5)
        pause("Redis is emptied and rebuilt", lambda: bench.flush(deployment), 20)
        pause("SIGKILL", lambda: workers.pop().kill(), 12)
        return found


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)))
@click.option("--runs", default=3, show_default=True)
def main(names, runs):
    found = defaultdict(list)
    with servers() as bench:
        for name in names or MEASURES:
            for _ in range(runs):
                for what, value in MEASURES[name](bench).items():
                    found[what].append(value)
                    print(f"{what}: {value:,.2f}", file=sys.stderr, flush=True)
    print_table(
        ["", f"median of {runs}"],
        [[what, f"{statistics.median(own):,.2f}"] for what, own in found.items()],
    )


if __name__ == "__main__":
    main()
