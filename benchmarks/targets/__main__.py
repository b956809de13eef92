"""How fanin scales, idles and recovers: `python -m benchmarks.targets [NAME...]`."""

import statistics
import sys
from collections import defaultdict

import click

from ..bench import (
    print_table,
    servers,
)
from .compression import compression
from .embedded import embedded
from .footprint import growth, markers, memory, waiting
from .formats import formats
from .listeners import listeners
from .neighbours import neighbours
from .ordering import backlog, grace, long_backlog, ordered_latency, ordered_rates
from .past import history, replay, replay_memory
from .pauses import failover, lateness
from .ratios import branches, publish, rates, run, sizes
from .starts import starts

MEASURES = {
    measure.__name__: measure
    for measure in (
        rates,
        publish,
        formats,
        compression,
        embedded,
        ordered_rates,
        ordered_latency,
        backlog,
        long_backlog,
        grace,
        run,
        branches,
        sizes,
        waiting,
        memory,
        growth,
        markers,
        lateness,
        failover,
        neighbours,
        starts,
        listeners,
        replay,
        replay_memory,
        history,
    )
}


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
