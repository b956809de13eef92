"""Traffic for the accumulator, and the check that each command has one reply and one effect."""

import asyncio
import json
from collections import Counter, defaultdict

from fanin.backends.ports import Partition
from fanin.engine.records import header
from fanin.schemas.commands import CORRELATION_HEADER
from fanin.schemas.jsontext import dumps
from tests.commands import add, apply, on_key, start, stop
from tests.support import TOPICS

IDLE_S = 1.5


class AccumulatorTraffic:
    """Each merge or apply adds its own power of two, so a total says just which ones it holds."""

    HAS_OUTAGES = False

    def __init__(self, world):
        self._world, self._rng = world, world.rng
        # For each command, the values that had been committed when it was sent.
        self._commands, self._wanted, self._automatic = [], Counter(), 0

    async def run(self, seconds):
        rng = self._rng
        for number in range(25):
            key, name, ending = (
                rng.choice("ab"),
                f"m{number}",
                rng.choice(["stop", "stop", "abort", "idle", "end", "apply"]),
            )
            commands = [
                start(
                    name,
                    key=key,
                    executionId=name,
                    idleSeconds=IDLE_S if ending == "idle" else 3600,
                )
            ]
            commands += [add(2**number * 3, name), add(-(2**number) * 2, name)]
            commands += {
                "stop": [stop(name)],
                "abort": [stop(name) | {"op": "abort"}],
                "end": [{"op": "end", "executionId": name}],
            }.get(ending, [])
            commands = [apply([2**number], key=key)] if ending == "apply" else commands
            self._wanted[key] += 0 if ending == "abort" else 2**number
            self._automatic += ending in ("idle", "end")
            at, partition = rng.random() * seconds, rng.randrange(12)
            for turn, command in enumerate(commands):
                for _ in range(rng.choice([1, 1, 2])):
                    at += 0.001 + rng.random() * 0.1
                    own = rng.randrange(12) if command["op"] in ("end", "apply") else partition
                    self._world.later(
                        at, self._send, command | {"commandId": f"{number}-{turn}"}, own
                    )
            self._world.later(rng.random() * seconds, self._send, on_key("get", key), partition)
        await asyncio.sleep(seconds + 1)

    async def probe(self):
        # As an unclean election would. What was read before must not be applied again.
        log = self._world.kafka.logs_of(TOPICS.commands)[0]
        self._world.kafka.cut(log, log.start, max(log.start, log.end - 2))
        await asyncio.sleep(1.5)
        for key in self._wanted:
            self._send(on_key("get", key), 0)
        await asyncio.sleep(0.5)

    def settled(self):
        return (
            len(self._world.kafka.committed(TOPICS.replies))
            >= len(self._commands) + self._automatic
        )

    def _send(self, command, partition):
        kafka = self._world.kafka
        log = kafka.logs[Partition(TOPICS.commands, partition % kafka.counts[TOPICS.commands])]
        written = [entry.record for entry in kafka.committed(TOPICS.values)]
        log.append(None, dumps(command), [(CORRELATION_HEADER, b"%d" % len(self._commands))])
        self._commands.append(written)

    def check(self):
        kafka, answered, by_id = self._world.kafka, Counter(), defaultdict(set)
        writes = [
            (e.record.key[-1:].decode(), int(e.record.value))
            for e in kafka.committed(TOPICS.values)
        ]
        totals = Counter()
        for key, value in writes:
            added = value - totals[key]
            assert added > 0 and added.bit_count() == 1 and not added & totals[key], (
                "not one whole merge"
            )
            totals[key] = value
        assert totals == self._wanted, "promise 1: a total is wrong"
        for entry in kafka.committed(TOPICS.replies):
            reply, number = (
                json.loads(entry.record.value),
                header(entry.record.headers, CORRELATION_HEADER),
            )
            assert reply["ok"], reply
            answered[number and int(number)] += 1
            by_id[reply.get("commandId")].add(entry.record.value)
            if reply["op"] == "get":
                earlier = [
                    int(r.value)
                    for r in self._commands[int(number)]
                    if r.key[-1:].decode() == reply["key"]
                ]
                assert (reply["value"] or 0) >= max(earlier, default=0), (
                    "a get missed an earlier write"
                )
        assert answered == Counter([*range(len(self._commands)), *[None] * self._automatic]), (
            "promise 1: replies"
        )
        assert all(len(texts) == 1 for name, texts in by_id.items() if name), (
            "a repeat got another reply"
        )
