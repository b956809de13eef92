"""What `compression.type` costs a worker, and what it saves the brokers."""

import json
import random
from functools import partial
from pathlib import Path

from ..bench import NODE, event, pairs
from ..race import race
from .ratios import joining

JOINS = 200_000
CODECS = ("none", "lz4", "snappy", "zstd", "gzip")


def _varied(records):
    """The usual payload is one letter over and over, which would flatter any codec."""
    rng, usual = random.Random(0), event(0, b"A")[1].partition(b'"payload":')[2][:-1]
    for key, value in records:
        payment = {
            "amount": rng.randrange(100, 100_000) / 100,
            "currency": rng.choice(["EUR", "USD", "GBP"]),
            "customer": rng.randrange(10**9),
            "reference": rng.randbytes(16).hex(),
            "card": {"brand": rng.choice(["visa", "amex"]), "last4": rng.randrange(10_000)},
            "paidAt": f"2025-05-01T12:{rng.randrange(60):02}:{rng.randrange(60):02}Z",
        }
        yield key, value.replace(usual, json.dumps(payment).encode())


def _job(deployment, codec):
    path = deployment.folder / f"{codec}.properties"
    path.write_text(f"compression.type={codec}")
    deployment.workers = partial(deployment.workers, FANIN_KAFKA_CONFIG=str(path))
    return joining(deployment, _varied(pairs(JOINS)), JOINS)


def _stored_bytes(bench, deployment):
    logs = Path(bench.folder).rglob(f"{deployment.prefix}.*/*.log")
    return sum(log.stat().st_size for log in logs if ".events-" not in log.parent.name)


def compression(bench):
    with bench.deployments(*[[NODE]] * len(CODECS)) as deployments:
        plain, *costs = race(bench, *map(_job, deployments, CODECS))
        plain_bytes, *sizes = (_stored_bytes(bench, own) for own in deployments)
    found = {}
    for codec, cost, size in zip(CODECS[1:], costs, sizes, strict=True):
        found[f"{codec}: the rate, over none"] = cost.rate / plain.rate
        found[f"{codec}: the bytes written, over none"] = size / plain_bytes
    return found
