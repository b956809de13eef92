"""Putting work before a worker or `fanin run`, and seeing how far it has got."""

import json
from itertools import chain

from fanin.backends.checkpoint import CHECKPOINT_KEY, decode_checkpoint
from fanin.schemas.times import format_time
from tests.servers.deployment import FANIN
from tests.servers.processes import until

from ..bench import (
    NODE,
    SHARDS,
    fill,
    peak_mb,
)


def kind_reading(topic):
    return "accumulator" if topic == "commands" else "join"


def read_so_far(deployment, topic="events"):
    """Counts the records that the workers have committed from now on."""
    client, kind = deployment.redis(), kind_reading(topic)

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


def drain(deployment, records, count, topic="events"):
    """Have a worker take a backlog. Returns its peak memory in MB."""
    progress = read_so_far(deployment, topic)
    fill(deployment, records, topic)
    worker = deployment.worker(kind_reading(topic))
    until(lambda: progress() >= count, "the backlog to be taken", timeout_s=600)
    memory_mb = peak_mb(worker)
    worker.stop()
    return memory_mb


def run_command(folder, records):
    """`fanin run` on a file of these events, twenty to a millisecond."""
    nodes, events = folder / "run-nodes.json", folder / "run-events.jsonl"
    nodes.write_text(json.dumps(NODE))
    with events.open("wb") as file:
        for number, (_, value) in enumerate(records):
            at = format_time(10**12 + number // 20).encode()
            file.write(b'%b,"receivedAt":"%b"}\n' % (value[:-1], at))
    return [*FANIN, "run", nodes, events]
