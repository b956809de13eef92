"""This install raced against another: `python -m benchmarks.against OTHER/bin/python`."""

import statistics
from functools import partial

import click

from .bench import NODE, print_table, servers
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
@click.option("--runs", default=3, show_default=True)
def main(python, runs):
    rows = []
    with servers() as bench:
        for name, keyed in (("keyed", True), ("not keyed", False)):
            found = sorted(rate_over_the_others(bench, python, keyed=keyed) for _ in range(runs))
            rows.append(
                [name, f"{statistics.median(found):.2f}", f"{found[0]:.2f} to {found[-1]:.2f}"]
            )
    print_table(["rate over the other's", "median", "range"], rows)


if __name__ == "__main__":
    main()
