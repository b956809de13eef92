import argparse
import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from .run import WORKLOADS, simulate


def attempt(workload, seed):
    logging.getLogger("fanin").setLevel(logging.ERROR)
    try:
        return simulate(seed, workload).notes
    except AssertionError as error:
        print(f"seed {seed}: {error}", flush=True)
        return Counter(["FAILED"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Replay one seed, or run a range of them.")
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?")
    parser.add_argument("--workload", choices=WORKLOADS, help="by default, each in turn")
    first, end, workload = vars(parser.parse_args()).values()
    if end is None:
        logging.basicConfig(level=logging.INFO)
        print(dict(simulate(first, workload).notes))
        sys.exit()
    with ProcessPoolExecutor() as pool:
        notes = sum(
            pool.map(partial(attempt, workload), range(first, end), chunksize=20), Counter()
        )
    failed = notes.pop("FAILED", 0)
    print(*(f"{count:>8,} times {what}" for what, count in notes.most_common()), sep="\n")
    print(f"{end - first - failed} passed, {failed} failed")
    sys.exit(bool(failed))
