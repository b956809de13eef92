"""This install raced against another: `python -m benchmarks.against OTHER/bin/python`."""

import statistics
from functools import partial

import click

from .bench import NODE, servers
from .race import race
from .targets.ratios import joining


def rate_over_the_others(bench, python, **options):
    program = [python, "-m", "fanin.cli"]
    with bench.deployments([NODE], [NODE]) as (own, other):
        other.workers = partial(other.workers, program=program)
        ours, theirs = race(bench, joining(own, **options), joining(other, **options))
    return ours.rate / theirs.rate


@click.command(help=__doc__)
@click.argument("python", type=click.Path(exists=True))
@click.option("--keyed/--not-keyed", default=True, show_default=True)
@click.option("--runs", default=3, show_default=True)
def main(python, keyed, runs):
    found = []
    with servers() as bench:
        for _ in range(runs):
            found.append(rate_over_the_others(bench, python, keyed=keyed))
            print(f"this install's rate over the other's: {found[-1]:.2f}", flush=True)
    print(f"median of {runs}: {statistics.median(found):.2f}")


if __name__ == "__main__":
    main()
