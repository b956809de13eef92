"""This install raced against another: `python -m benchmarks.against OTHER/bin/python`."""

import statistics
from collections import defaultdict
from functools import partial

import click

from .bench import NODE, print_table, servers
from .latency import latency, lone_commands
from .race import race
from .targets.ratios import joining


def rate(bench, program):
    with bench.deployments([NODE], [NODE]) as (own, other):
        other.workers = partial(other.workers, program=program)
        ours, theirs = race(bench, joining(own), joining(other))
    return {"keyed events/s": (ours.rate, theirs.rate)}


def _in_turn(bench, program, kind, measure):
    """Two loads at once would only measure each other, so the installs alternate."""
    found = []
    for options in ({}, {"program": program}):
        with bench.deployment() as deployment:
            (worker,) = deployment.workers(1, kind, **options)
            found.append(measure(deployment, worker))
    return zip(*found, strict=True)


def wait(bench, program):
    p50, p99, _ = _in_turn(
        bench, program, "join", lambda own, worker: latency(own, worker, "merged", 2000, set())
    )
    return {"keyed at 2,000/s, p50 in ms": p50, "keyed at 2,000/s, p99 in ms": p99}


def command(bench, program):
    p50, p99 = _in_turn(bench, program, "accumulator", lambda own, _: lone_commands(own))
    return {"a lone command, p50 in ms": p50, "a lone command, p99 in ms": p99}


MEASURES = {measure.__name__: measure for measure in (rate, wait, command)}


@click.command(help=__doc__)
@click.argument("python", type=click.Path(exists=True))
@click.argument("names", nargs=-1, type=click.Choice(list(MEASURES)))
@click.option("--runs", default=5, show_default=True)
def main(python, names, runs):
    found = defaultdict(list)
    with servers() as bench:
        for name in names or MEASURES:
            for _ in range(runs):
                for what, (ours, theirs) in MEASURES[name](
                    bench, [python, "-m", "fanin.cli"]
                ).items():
                    found[what].append((ours, theirs, ours / theirs))
                    print(f"{what}: {ours:,.1f} and the other's {theirs:,.1f}", flush=True)
    print_table(
        [f"median of {runs}", "this install", "the other", "ratio"],
        [
            [what, *(f"{statistics.median(column):,.2f}" for column in zip(*rows, strict=True))]
            for what, rows in found.items()
        ],
    )


if __name__ == "__main__":
    main()
