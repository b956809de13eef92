"""The schedule of `fanin send`, against workers that take every liberty that they may."""

import random
import tracemalloc
from collections import defaultdict, deque

import pytest

from fanin.cli import schedule as limits
from fanin.cli.schedule import Schedule
from fanin.schemas.commands import parse_command
from fanin.schemas.jsontext import dumps
from tests.commands import add, apply, on_key, start, stop

SEEDS = range(3000)


def end(flow="f"):
    return {"op": "end", "executionId": flow}


def parsed(commands):
    return [parse_command(dumps(command)) for command in commands]


class Workers:
    """Each partition is read in order. All else, the second hops included, happens in any order."""

    def __init__(self, rng):
        self.rng = rng
        self.values, self.replies = {}, {}
        # Two merges that were started elsewhere. Each is its key, its flow and its sum.
        self.merges = {"x": ["db/a", "f", 0.5], "y": ["db/b", None, 0.25]}
        self.used = set(self.merges)
        self.partitions, self.hops = defaultdict(deque), []

    def send(self, number, command):
        self.partitions[command.home_key].append(self.execute(number, command))

    def step(self):
        if not (busy := [queue for queue in self.partitions.values() if queue] + self.hops):
            return False
        chosen = self.rng.choice(busy)
        if isinstance(chosen, deque):
            self.hops.append(chosen := chosen.popleft())
        if next(chosen, "done") == "done":
            self.hops.remove(chosen)
        return True

    def finish(self):
        while self.step():
            pass
        return self.values, self.replies, self.merges

    def execute(self, number, command):
        reply, merge_id = None, command.merge_id
        match command.op:
            case "get":
                reply = self.values.get(command.name)
            case "set":
                self.values[command.name] = 2**number
            case "delete":
                reply = self.values.pop(command.name, None)
            case "apply":
                reply = self.increment(command.name, 2**number)
            case "start" if merge_id not in self.used:
                self.used.add(merge_id)
                reply = self.merges[merge_id] = [command.name, command.execution_id, 0]
            case "merge" if merge_id in self.merges:
                self.merges[merge_id][2] += 2**number
            case "abort":
                reply = self.merges.pop(merge_id, None)
            case "stop" if merge_id in self.merges:
                key, _, total = self.merges.pop(merge_id)
                yield
                reply = self.increment(key, total)
            case "end":
                yield
                flow = command.execution_id
                while names := [name for name, merge in self.merges.items() if merge[1] == flow]:
                    key, _, total = self.merges.pop(self.rng.choice(names))
                    yield
                    self.increment(key, total)
                    yield
        self.replies[number] = reply

    def increment(self, key, amount):
        self.values[key] = self.values.get(key, 0) + amount
        return self.values[key]


def random_file(rng):
    def command():
        key, merge_id, flow = rng.choice("abc"), rng.choice("lmnlmnxy"), rng.choice("fg")
        new = start(rng.choice("lmn"), key=key, executionId=rng.choice([flow, None]))
        direct = [on_key("get", key), on_key("set", key, value=0), on_key("delete", key)]
        return rng.choice(
            [
                *[new, new | {"idleSeconds": 60}],
                *[add(0, merge_id), stop(merge_id), rng.choice([*direct, apply([0], key=key)])] * 2,
                rng.choice([end(flow), end(flow), {"op": "abort", "mergeId": merge_id}]),
            ]
        )

    return parsed(command() for _ in range(rng.randint(2, 25)))


def one_at_a_time(commands, rng):
    workers = Workers(rng)
    for number, command in enumerate(commands):
        workers.send(number, command)
        workers.finish()
    return workers.finish()


def scheduled(commands, rng):
    workers, schedule, unread, sent = Workers(rng), Schedule(), deque(enumerate(commands)), []
    for _ in range(10_000):
        if len(workers.replies) == len(commands):
            return workers.finish()
        for _ in range(rng.choice([0, 1, 25])):
            if unread and not schedule.is_full:
                number, command = unread.popleft()
                schedule.add(command, number, 1)
        if (batch := schedule.take()).items:
            sent.append(batch)
        for number in batch.items:
            workers.send(number, commands[number])
        for _ in range(rng.randrange(3)):
            workers.step()
        for batch in [b for b in sent if workers.replies.keys() >= set(b.items)]:
            if rng.random() < 0.7:
                sent.remove(batch)
                schedule.settle(batch)
    raise AssertionError("some command is held for ever")


@pytest.mark.parametrize("cramped", [False, True])
def test_any_order_that_workers_may_take_gives_what_the_files_order_gives(cramped, monkeypatch):
    if cramped:
        monkeypatch.setattr(limits, "MAX_HELD", 3)
        monkeypatch.setattr(limits, "MAX_OPEN_MERGES", 1)
        monkeypatch.setattr(limits, "MAX_ENDED_MERGES", 1)
    for seed in SEEDS:
        rng = random.Random(seed)
        commands = random_file(rng)
        if cramped:
            # A second start of a forgotten id cannot be told from a first.
            first = {c.merge_id: c for c in reversed(commands) if c.op == "start"}
            commands = [c for c in commands if c.op != "start" or c is first[c.merge_id]]
        assert scheduled(commands, rng) == one_at_a_time(commands, rng), f"seed {seed}"


def test_those_workers_do_change_the_outcome_of_a_file_that_is_sent_at_once():
    changed = 0
    for seed in SEEDS[:200]:
        rng = random.Random(seed)
        commands, workers = random_file(rng), Workers(rng)
        for number, command in enumerate(commands):
            workers.send(number, command)
        changed += workers.finish() != one_at_a_time(commands, rng)
    assert changed > 50


SET, OTHER = on_key("set", value=0), on_key("set", "other", value=0)


@pytest.mark.parametrize(
    ("commands", "rounds"),
    [
        ([SET, apply([1]), on_key("get"), on_key("delete")], [[0, 1, 2, 3]]),
        ([start(), add(1), stop(), start("n", key="j"), stop("n"), OTHER], [[0, 1, 2, 3, 4, 5]]),
        ([start(), stop(), SET, OTHER, on_key("get")], [[0, 1, 3], [2, 4]]),
        ([SET, start(), add(1), stop()], [[0, 1, 2], [3]]),
        ([start(), stop(), start("n"), add(1, "n"), stop("n")], [[0, 1, 2, 3], [4]]),
        ([start(), stop(), start("n", idleSeconds=5), add(1, "n"), stop("n")], [[0, 1], [2, 3, 4]]),
        ([start(), stop(), stop(), OTHER], [[0, 1, 3], [2]]),
        ([SET, stop("elsewhere"), OTHER, start(), add(1)], [[0, 3, 4], [1], [2]]),
        (
            [start(executionId="f"), end(), start("n", executionId="f"), start("o"), OTHER],
            [[0, 3], [1], [2, 4]],
        ),
    ],
)
def test_only_what_could_overtake_is_held(commands, rounds):
    schedule = Schedule()
    for number, command in enumerate(parsed(commands)):
        schedule.add(command, number, 1)
    for wanted in [*rounds, []]:
        batch = schedule.take()
        assert batch.items == wanted
        schedule.settle(batch)


@pytest.mark.parametrize(("size", "most"), [(1, limits.MAX_HELD), (2**20, 4)])
def test_it_is_full_by_count_or_by_size(size, most):
    schedule, (first, later) = Schedule(), parsed([stop(), SET])
    schedule.add(first, "first", size)
    for _ in range(most):
        assert not schedule.is_full
        schedule.add(later, "later", size)
    assert schedule.is_full
    schedule.settle(schedule.take())
    assert not schedule.is_full


def test_memory_does_not_grow_with_the_input(monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPEN_MERGES", 100)
    monkeypatch.setattr(limits, "MAX_ENDED_MERGES", 100)
    schedule = Schedule()
    tracemalloc.start()
    try:
        for n in range(5000):
            for command in parsed([start(f"open{n}", executionId=n), start(n, key=n), stop(n)]):
                schedule.add(command, n, 1)
            schedule.settle(schedule.take())
        assert tracemalloc.get_traced_memory()[0] < 300_000
    finally:
        tracemalloc.stop()
