"""fanin and its peers in turn on one backlog: `python -m benchmarks.compare`."""

import os
import statistics
import subprocess
import sys
import time
from collections import Counter, defaultdict
from dataclasses import astuple
from functools import cache
from pathlib import Path

import click
import msgspec

from tests.servers.processes import until
from tests.servers.programs import CACHE, jdk, kafka_classpath

from .bench import (
    NODE,
    PAYLOAD,
    SHARDS,
    Measured,
    execution_id,
    fill,
    pairs,
    print_table,
    servers,
)
from .latency import consumer, latency

PEERS = Path(__file__).with_name("peers")
LABELS = {
    "floor": "aiokafka copying records (the floor)",
    "tuned": "Streams, processor, in memory, tuned",
    "fanin": "fanin",
    "rocksdb": "Streams, processor, RocksDB, defaults",
    "windowed": "Streams, its own windowed join",
    "quix-5s": "Quix Streams, commits every 5 s",
    "quix": "Quix Streams, commits every 100 ms",
    "faust": "Faust (at least once)",
}
QUIX_COMMIT_S = {"quix": 0.1, "quix-5s": 5}
WITH_LATENCY = ("fanin", "tuned", "rocksdb", "quix")
RATES = (200, 2000)
FAUST_EVENTS = 200_000


class Branch(msgspec.Struct):
    webhookId: str
    payload: msgspec.Raw


class Result(msgspec.Struct):
    outcome: str
    branches: list[Branch]


@cache
def peer_python():
    folder, uv = CACHE / "peers", [sys.executable, "-m", "uv"]
    subprocess.run(
        [*uv, "venv", "-q", "--allow-existing", "--python", sys.executable, folder], check=True
    )
    wanted = [
        "quixstreams==3.28.*",
        "faust-streaming==0.15.3",
        "aiokafka<0.15",
        "packaging",
        "msgspec",
    ]
    subprocess.run([*uv, "pip", "install", "-q", "--python", folder, *wanted], check=True)
    return folder / "bin/python"


@cache
def peer_java():
    classes = CACHE / "peer-classes"
    subprocess.run(
        [
            jdk("javac"),
            "-proc:none",
            "-cp",
            kafka_classpath(),
            "-d",
            classes,
            PEERS / "Streams.java",
        ],
        check=True,
    )
    return [jdk(), "-cp", os.pathsep.join([kafka_classpath(), str(classes)])]


def start(deployment, peer, run):
    """The process, and the name of the topic that it writes."""
    if peer == "fanin":
        return deployment.worker(), "merged"
    output = f"{peer}-{run}"
    deployment.create_topic(output, SHARDS)
    places = (
        deployment.env["FANIN_KAFKA"],
        deployment.topic("events"),
        deployment.topic(output),
        deployment.folder / output,
    )
    if peer in QUIX_COMMIT_S:
        program, places = (
            [peer_python(), "-B", PEERS / "quix_join.py"],
            (*places, QUIX_COMMIT_S[peer]),
        )
    elif peer == "faust":
        program = [peer_python(), "-B", PEERS / "faust_join.py"]
    elif peer == "floor":
        program = [sys.executable, PEERS / "floor.py"]
    else:
        program = [
            *peer_java(),
            *(["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"] if peer == "tuned" else ["-Xmx1g"]),
            "Streams",
            peer,
        ]
    return deployment.spawn(*places, program=program), output


def check(deployment, topic, keys, *, copies):
    """Every join has one right result; or for the floor, both its events are there."""
    reader, seen, wanted = (
        consumer(deployment, topic, [0] * SHARDS),
        Counter(),
        len(keys) * (1 + copies),
    )
    decode, branches = (
        msgspec.json.Decoder(Result).decode,
        {"A": msgspec.Raw(PAYLOAD), "B": msgspec.Raw(PAYLOAD)},
    )
    quiet_since, total = time.monotonic(), 0
    while time.monotonic() - quiet_since < (30 if total < wanted else 0.3):
        for message in reader.consume(10_000, 0.1):
            quiet_since, total = time.monotonic(), total + 1
            seen[message.key()] += 1
            if not copies:
                result = decode(message.value())
                assert (result.outcome, {b.webhookId: b.payload for b in result.branches}) == (
                    "merged",
                    branches,
                )
    reader.close()
    assert (total, seen.keys(), set(seen.values())) == (wanted, keys, {1 + copies}), (
        f"{topic} is wrong"
    )


def run_peer(bench, deployment, peer, run, joins, keys):
    process, topic = start(deployment, peer, run)
    outputs = 2 if peer == "floor" else 1
    measured = bench.watch([process], written_ever(deployment, topic), joins * outputs, 2 * joins)
    check(deployment, topic, keys, copies=peer == "floor")
    latencies = [
        latency(deployment, process, topic, rate, keys) for rate in RATES if peer in WITH_LATENCY
    ]
    process.kill()
    reset(bench, deployment)
    print(f"{peer}: {measured} {latencies}", file=sys.stderr, flush=True)
    return measured, latencies


def written_ever(deployment, topic):
    partitions = [(deployment.topic(topic), number) for number in range(SHARDS)]
    return lambda: sum(deployment.ends(partitions).values())


def reset(bench, deployment):
    """Leave only the backlog and the node."""
    kept = [deployment.topic(name) for name in ("events", "internal.nodes")]
    topics = [
        t
        for t in deployment.admin.list_topics(timeout=30).topics
        if deployment.prefix in t and t not in kept
    ]
    for future in deployment.admin.delete_topics(topics).values():
        future.result()
    until(lambda: not deployment.partitions(deployment.topic("merged")))
    deployment.create_topic("merged", SHARDS)
    bench.flush(deployment)


def plot(medians, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.4), dpi=130, layout="constrained")
    axes, order = figure.subplots(), sorted(medians, key=lambda peer: medians[peer].rate)
    colours = [
        "#0d9488" if peer == "fanin" else "#cbd5e1" if peer == "floor" else "#64748b"
        for peer in order
    ]
    bars = axes.barh(
        [LABELS[peer] for peer in order], [medians[peer].rate for peer in order], color=colours
    )
    axes.bar_label(bars, [f"{medians[peer].rate:,.0f}" for peer in order], padding=4)
    axes.set(title="Events a second, one worker", xticks=[], xmargin=0.12)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path)


def report(runs, plot_path):
    def median(rows):
        return [statistics.median(column) for column in zip(*rows, strict=True)]

    medians = {
        peer: Measured(*median(astuple(run[0]) for run in own)) for peer, own in runs.items()
    }
    ours = medians.get("fanin") or next(iter(medians.values()))
    print_table(
        ["", "events/s", "fanin's ratio", "worker µs", "broker µs", "Redis µs", "memory, MB"],
        [
            [
                LABELS[peer],
                f"{m.rate:,.0f}",
                f"{ours.rate / m.rate:.2f}",
                *(f"{us:.1f}" for us in astuple(m)[1:4]),
                f"{m.memory_mb:,.0f}",
            ]
            for peer, m in medians.items()
        ],
    )
    print()
    print_table(
        ["", *(f"at {rate:,}/s: p50 / p99 ms, core" for rate in RATES)],
        [
            [
                LABELS[peer],
                *(
                    "{:.0f} / {:.0f}, {:.0%}".format(*median(run[1][n] for run in own))
                    for n in range(len(RATES))
                ),
            ]
            for peer, own in runs.items()
            if peer in WITH_LATENCY
        ],
    )
    plot(medians, plot_path)


@click.command(help=__doc__)
@click.option("--events", default=2_000_000, show_default=True)
@click.option("--runs", default=3, show_default=True)
@click.option(
    "--peer", "peers", multiple=True, type=click.Choice(list(LABELS)), default=list(LABELS)
)
@click.option("--plot", "plot_path", default="throughput.png", show_default=True)
def main(events, runs, peers, plot_path):
    found = defaultdict(list)
    with servers() as bench, bench.deployments([NODE], [NODE]) as (large, small):
        backlogs = {}
        for deployment, joins in ((large, events // 2), (small, min(events, FAUST_EVENTS) // 2)):
            # In proportion, so that the timed part of any backlog has both branches alike.
            fill(deployment, pairs(joins, distance=joins // 10))
            backlogs[deployment] = joins, set(map(execution_id, range(joins)))
        for run in range(runs):
            for peer in peers:
                deployment = small if peer == "faust" else large
                found[peer].append(run_peer(bench, deployment, peer, run, *backlogs[deployment]))
    report(found, plot_path)


if __name__ == "__main__":
    main()
