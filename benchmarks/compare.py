"""fanin and its peers in turn on one backlog: `python -m benchmarks.compare [keyed|topics]`."""

import io
import json
import statistics
import sys
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from dataclasses import astuple
from typing import NamedTuple

import click
import fastavro
import msgspec

from fanin.engine.serdes.framing import frame
from tests.servers.processes import until
from tests.servers.registry import StandInRegistry

from .bench import (
    FILLING,
    PAYLOAD,
    SHARDS,
    TIMED_SPAN,
    Measured,
    event,
    execution_id,
    pairs,
    print_table,
    servers,
)
from .contenders import LABELS, start
from .latency import consumer, latency
from .routes import KEYED, ON_TOPICS, prepare, produce_all
from .targets.formats import avro_record


class Table(NamedTuple):
    route: str
    inputs: list[str]
    peers: list[str]
    events: int
    # The share of the results that is timed, and the rates at which latency is measured.
    span: tuple[float, float]
    rates: list[int]


TABLES = {
    "keyed": Table(
        KEYED,
        ["events"],
        ["floor", "tuned", "fanin", "rocksdb", "windowed", "quix-5s", "quix-1s", "quix", "faust"],
        2_000_000,
        TIMED_SPAN,
        [200, 2000],
    ),
    # Nearly all is timed, as one that repartitions ahead of its join would do that before the clock starts.
    "topics": Table(
        ON_TOPICS,
        ["a", "b"],
        ["tuned", "fanin", "avro", "rocksdb", "windowed", "quix-5s", "quix-1s"],
        1_000_000,
        (0.05, 0.99),
        [2000],
    ),
}
WITH_LATENCY = ("fanin", "tuned", "rocksdb", "quix")
FAUST_EVENTS = 100_000


AVRO = avro_record(
    "Event",
    mergeNodeId="string",
    executionId="string",
    nodeId="string",
    payload=avro_record("Payment", amount="long", currency="string", note="string"),
)


class Branch(msgspec.Struct):
    webhookId: str
    payload: msgspec.Raw


class Result(msgspec.Struct):
    outcome: str
    branches: list[Branch]


class Backlog:
    """Events that several peers read in turn."""

    def __init__(self, deployment, table, joins, encode=lambda _key, value: value):
        self.deployment, self.table, self.joins = deployment, table, joins
        self.produce = prepare(deployment, table.route)
        self.keys = set(map(execution_id, range(joins)))
        # In proportion, so that the timed part of any backlog has both branches alike.
        records = pairs(joins, distance=joins // 10)
        produce_all(deployment.producer(**FILLING), self.produce, records, encode)

    def payloads(self, key):
        if self.table.route == KEYED:
            return dict.fromkeys("AB", PAYLOAD)
        return {name: event(0, name.encode())[1].replace(execution_id(0), key) for name in "AB"}


def as_avro(registry):
    """Every id is as long as the first, so that one's two records serve as the patterns for all."""
    schema_id, patterns = registry.register("event", AVRO), {}
    for key, value in (event(0, b"A"), event(0, b"B")):
        fastavro.schemaless_writer(out := io.BytesIO(), AVRO, json.loads(value))
        patterns[value.replace(key, b"")] = frame(schema_id, out.getvalue())
    first = execution_id(0)
    return lambda key, value: patterns[value.replace(key, b"")].replace(first, key)


def check(backlog, topic, *, copies):
    """Every join has one right result; or for the floor, both its events are there."""
    reader, seen = consumer(backlog.deployment, topic, [0] * SHARDS), Counter()
    decode, wanted = msgspec.json.Decoder(Result).decode, len(backlog.keys) * (1 + copies)
    quiet_since, total = time.monotonic(), 0
    while time.monotonic() - quiet_since < (30 if total < wanted else 0.3):
        for message in reader.consume(10_000, 0.1):
            quiet_since, total = time.monotonic(), total + 1
            seen[message.key()] += 1
            if not copies:
                result = decode(message.value())
                payloads = {own.webhookId: bytes(own.payload) for own in result.branches}
                assert (result.outcome, payloads) == ("merged", backlog.payloads(message.key()))
    reader.close()
    assert (total, seen.keys(), set(seen.values())) == (wanted, backlog.keys, {1 + copies}), (
        f"{topic} is wrong"
    )


def run_peer(bench, backlog, peer, run, *, with_latency):
    deployment, table, joins = backlog.deployment, backlog.table, backlog.joins
    process, topic = start(deployment, peer, run, table.inputs)
    outputs = joins * (2 if peer == "floor" else 1)
    measured = bench.watch(
        [process], written_ever(deployment, topic), outputs, 2 * joins, table.span
    )
    check(backlog, topic, copies=peer == "floor")
    latencies = [
        latency(deployment, process, topic, rate, backlog.keys, backlog.produce)
        for rate in table.rates
        if with_latency and peer in WITH_LATENCY
    ]
    process.kill()
    reset(bench, deployment, table.inputs)
    print(f"{peer}: {measured} {latencies}", file=sys.stderr, flush=True)
    return measured, latencies


def written_ever(deployment, topic):
    partitions = [(deployment.topic(topic), number) for number in range(SHARDS)]
    return lambda: sum(deployment.ends(partitions).values())


def reset(bench, deployment, inputs):
    """Leave only the backlog and the node."""
    kept = [deployment.topic(name) for name in (*inputs, "events", "internal.nodes")]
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


def plot(tables, path):
    """`tables` has each peer's rate, by route."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2 * len(tables)), dpi=130, layout="constrained")
    panels = figure.subplots(len(tables), sharex=True, squeeze=False).flat
    colours = {"fanin": "#0d9488", "avro": "#0d9488", "floor": "#cbd5e1"}
    for axes, (route, rates) in zip(panels, tables.items(), strict=True):
        order = sorted(rates, key=rates.get)
        bars = axes.barh(
            [LABELS[peer] for peer in order],
            [rates[peer] for peer in order],
            color=[colours.get(peer, "#64748b") for peer in order],
        )
        axes.bar_label(bars, [f"{rates[peer]:,.0f}" for peer in order], padding=4)
        axes.set(title=f"Events a second, one worker, {route}", xticks=[], xmargin=0.12)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path)


def report(table, runs):
    """Prints the medians, and returns those of the rates."""

    def median(rows):
        return [statistics.median(column) for column in zip(*rows, strict=True)]

    medians = {
        peer: Measured(*median(astuple(run[0]) for run in own)) for peer, own in runs.items()
    }
    ours = medians.get("fanin") or next(iter(medians.values()))
    print_table(
        [table.route, "events/s", "fanin's ratio", "worker µs", "broker µs", "Redis µs", "MB"],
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
        ["", *(f"at {rate:,}/s: p50 / p99 ms, core" for rate in table.rates)],
        [
            [
                LABELS[peer],
                *(
                    "{:.0f} / {:.0f}, {:.0%}".format(*median(at_rate))
                    for at_rate in zip(*(latencies for _, latencies in own), strict=True)
                ),
            ]
            for peer, own in runs.items()
            if own[0][1]
        ],
    )
    print()
    return {peer: measured.rate for peer, measured in medians.items()}


def compare(bench, table, peers, events, runs, *, with_latency):
    found = defaultdict(list)
    with ExitStack() as stack:
        usual, small, binary = stack.enter_context(bench.deployments([], [], []))
        backlogs = dict.fromkeys(peers, Backlog(usual, table, events // 2))
        if "faust" in peers:
            backlogs["faust"] = Backlog(small, table, min(events, FAUST_EVENTS) // 2)
        if "avro" in peers:
            registry = stack.enter_context(StandInRegistry())
            binary.env["FANIN_SCHEMA_REGISTRY"] = registry.url
            backlogs["avro"] = Backlog(binary, table, events // 2, as_avro(registry))
        for run in range(runs):
            for peer, backlog in backlogs.items():
                found[peer].append(run_peer(bench, backlog, peer, run, with_latency=with_latency))
    return found


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(TABLES)))
@click.option("--events", type=int, help="In place of each table's own number.")
@click.option("--runs", default=3, show_default=True)
@click.option("--peer", "chosen", multiple=True, type=click.Choice(list(LABELS)))
@click.option("--latency/--no-latency", "with_latency", default=True)
@click.option("--plot", "plot_path", default="throughput.png", show_default=True)
def main(names, events, runs, chosen, with_latency, plot_path):
    rates = {}
    with servers() as bench:
        for table in map(TABLES.get, names or TABLES):
            peers = [peer for peer in table.peers if peer in (chosen or table.peers)]
            count = events or table.events
            found = compare(bench, table, peers, count, runs, with_latency=with_latency)
            rates[table.route] = report(table, found)
    plot(rates, plot_path)


if __name__ == "__main__":
    main()
