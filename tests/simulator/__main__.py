import logging
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from .run import simulate


def attempt(seed):
    logging.getLogger("fanin").setLevel(logging.ERROR)
    try:
        return simulate(seed).notes
    except AssertionError as error:
        print(f"seed {seed}: {error}", flush=True)
        return Counter(["FAILED"])


if __name__ == "__main__":
    first, *end = map(int, sys.argv[1:])
    if not end:
        logging.basicConfig(level=logging.INFO)
        print(dict(simulate(first).notes))
        sys.exit()
    with ProcessPoolExecutor() as pool:
        notes = sum(pool.map(attempt, range(first, end[0]), chunksize=20), Counter())
    failed = notes.pop("FAILED", 0)
    print(*(f"{count:>8,} times {what}" for what, count in notes.most_common()), sep="\n")
    print(f"{end[0] - first - failed} passed, {failed} failed")
    sys.exit(bool(failed))
