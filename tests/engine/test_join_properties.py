import json
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.engine.joins.rules import JoinRules
from fanin.engine.local import LocalRunner, MemoryStore
from fanin.engine.state import END_OF_TIME_MS, last_due_at
from fanin.engine.step import Step
from fanin.schemas.times import parse_time
from tests.support import START_MS, catalog_of, reason, record

from .strategies import scenarios
from .twin import Twin

randoms = st.randoms(use_true_random=True)


def records_of(events):
    return [record(value, at, offset) for offset, (at, value) in enumerate(events)]


def cut(items, rng):
    while items:
        size = rng.choice([1, 2, 3, 10, 100])
        yield items[:size]
        items = items[size:]


def in_order(nodes, batches):
    store = MemoryStore()
    runner = LocalRunner(JoinRules(catalog_of(*nodes)), store)
    steps = [step for batch in batches for step in runner.take(batch)]
    return [
        output for step in [*steps, *runner.advance(END_OF_TIME_MS)] for output in step.outputs
    ], store


def as_a_worker(nodes, records, rng):
    """Deadlines are judged long after later events have been taken, and loads come in pieces."""
    rules, store, outputs = JoinRules(catalog_of(*nodes)), MemoryStore(), []

    def run(method, inputs):
        step = Step(0)
        for keys in method(step, inputs):
            step.loaded |= store.load(keys[: rng.choice([1, 3, None, None])])
        store.store(step.changes)
        outputs.extend(step.outputs)
        return step.taken

    def expire(until_ms):
        while due := store.due(last_due_at(until_ms), 1000):
            run(rules.fire, due)

    while records:
        records = records[run(rules.take, records[: rng.choice([1, 3, 100])]) :]
        if records and rng.random() < 0.3:
            expire(records[0].at - rng.choice([1, 1000, 4000]))
    expire(END_OF_TIME_MS)
    return outputs


def results(outputs):
    return sorted(output.value for output in outputs if not reason(output))


def transcript(outputs):
    return Counter((output.topic, output.value, reason(output)) for output in outputs)


@settings(max_examples=1000)
@given(scenarios())
def test_the_rules_agree_with_a_plain_reading_of_the_contract(scenario):
    nodes, events = scenario
    outputs, _ = in_order(nodes, [records_of(events)])

    def since_start(text):
        return parse_time(text, "") - START_MS

    def essence(result):
        branches = [
            (b["branchIndex"], b["webhookId"], b["status"], since_start(b["receivedAt"]))
            for b in result["branches"]
        ]
        at = since_start(result["completedAt"])
        return result["mergeNodeId"], result["executionId"], result["outcome"], at, branches

    twin = Twin(nodes).run(events)
    assert sorted(repr(essence(json.loads(text))) for text in results(outputs)) == sorted(
        map(repr, twin.results)
    )
    assert Counter(filter(None, map(reason, outputs))) == Counter(twin.reasons)


@given(scenarios(), randoms)
def test_other_batches_change_nothing(scenario, rng):
    nodes, records = scenario[0], records_of(scenario[1])
    whole, _ = in_order(nodes, [records])
    assert transcript(in_order(nodes, cut(records, rng))[0]) == transcript(whole)


@settings(max_examples=1000)
@given(scenarios(), randoms)
def test_a_worker_that_is_behind_gives_what_a_file_gives(scenario, rng):
    nodes, records = scenario[0], records_of(scenario[1])
    assert transcript(as_a_worker(nodes, records, rng)) == transcript(in_order(nodes, [records])[0])


@given(scenarios(), randoms)
def test_repeating_events_changes_no_result(scenario, rng):
    nodes, events = scenario
    nodes = [fields | {"rememberSeconds": 1000} for fields in nodes]
    outputs, _ = in_order(nodes, [records_of(events)])
    # A dead letter that is sent again may well be taken, once the join has changed.
    refused = {output.value for output in outputs if output.topic == "fanin.dead-letters"}
    noisy = []
    for place, (at, value) in enumerate(events):
        again = [rng.choice(events[: place + 1])[1] for _ in range(rng.randint(0, 2))]
        noisy += [
            (at, value),
            *((at, other) for other in again if record(other).value not in refused),
        ]
    assert results(in_order(nodes, cut(records_of(noisy), rng))[0]) == results(outputs)


@given(scenarios())
def test_ended_joins_leave_only_markers(scenario):
    nodes = [fields | {"timeoutSeconds": 5} for fields in scenario[0]]
    _, store = in_order(nodes, [records_of(scenario[1])])
    assert [key for key in store.entries if not key.startswith(b"m")] == []
