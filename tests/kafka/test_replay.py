"""`fanin replay`, on real topics."""

import json
import random
import time
from collections import Counter

import pytest
from confluent_kafka import TopicPartition

from fanin.schemas.times import format_time
from tests.cli.test_terminal import on_terminal
from tests.histories import TOPICS, History, Stored
from tests.support import chained, event, node

HOUR_MS = 3_600_000


def now_ms():
    return int(time.time() * 1000)


def replay(deployment, nodes, *flags, since="1d", status=0):
    (path := deployment.folder / "replayed.json").write_text(json.dumps(nodes))
    done = deployment.fanin("replay", path, "--since", since, *flags, status=status, FANIN_REDIS="")
    return list(map(json.loads, done.stdout.splitlines())), done.stderr


def write(deployment, records):
    """Each is a topic, an execution and a time."""
    for topic, execution, at in records:
        deployment._producer.produce(deployment.topic(topic), b"{}", execution, timestamp=at)
    assert deployment._producer.flush(60) == 0


def pair(deployment, **fields):
    return node("n", [deployment.reading("a", "A"), deployment.reading("b", "B")], **fields)


@pytest.fixture
def topics(deployment):
    for name in "ab":
        deployment.create_topic(name, 2)


@pytest.mark.parametrize("time_from", ["auto", "value.at"])
def test_it_gives_what_fanin_run_gives_however_the_partitions_are_shuffled(deployment, time_from):
    rng, history = random.Random(1), History(deployment.prefix, "more")
    names, start_ms = [*TOPICS, "more"], now_ms() - 10 * HOUR_MS
    for name in names:
        deployment.create_topic(name, 3)
    nodes = history.nodes(60, lambda _: {"timeFrom": time_from})
    records = []
    for number in range(600):
        for after, topic, value in history.execution(rng, number):
            at = start_ms + number * 30_000 + after * 60_000
            # So that a partition takes several fetches.
            text = json.dumps(value | {"at": at, "padding": "x" * 3000 * (topic == "more")})
            records.append(
                Stored(deployment.topic(topic), rng.randrange(3), at, None, text.encode())
            )
    rng.shuffle(records)
    producer = deployment.producer(**{"batch.size": 50_000})
    for own in records:
        stamp = own.at if time_from == "auto" else now_ms()
        producer.produce(own.topic, own.value, partition=own.partition, timestamp=stamp)
    assert producer.flush(60) == 0

    results, said = replay(deployment, nodes)
    wanted = [json.loads(line.value) for line in history.offline(nodes, records) if not line.reason]
    assert sorted(results, key=str) == sorted(wanted, key=str) and len(wanted) > 800
    times = [result["completedAt"] for result in results]
    assert times == sorted(times)
    assert f"{len(records):,} records from" in said
    assert not any(
        deployment.prefix + ".internal" in t for t in deployment.admin.list_topics().topics
    )


def test_a_span_has_both_its_ends_and_its_waits_are_summed_up(deployment, topics):
    start = now_ms() - HOUR_MS
    records = [
        ("a", "before", start - 1),
        ("b", "before", start - 1),
        ("a", "future", now_ms() + HOUR_MS // 2),
    ]
    for number in range(99):
        records += [("a", f"m{number}", start), ("b", f"m{number}", start + 100 * (number + 1))]
    records += [("a", "lacks", start), ("a", "waits", start + 1), ("b", "waits", start + 60_001)]
    write(deployment, [records[2], *records[:2], *records[3:]])
    deployment.produce([b"{broken"], "a", key=lambda _: "k", timestamp=start)
    nodes, span = [pair(deployment, timeoutSeconds=60)], ["--until", format_time(start + 60_000)]

    results, said = replay(deployment, nodes, *span, since=format_time(start))
    assert Counter(result["outcome"] for result in results) == {"merged": 99, "timed_out": 1}
    assert "n: 100 results: 99 merged, 1 timed_out" in said
    assert "  waits: median 5 s, p99 9.9 s, longest 1 min\n  missing: B 1\n" in said
    assert "still waiting: n waits, with 1 of 2 branches" in said
    assert "1 dead letter (1 invalid_event), 1 waiting" in said
    assert "retention" not in said and "█" not in said

    flags = ["--kafka", deployment.env["FANIN_KAFKA"], "--prefix", deployment.prefix]
    shown = on_terminal(
        "replay", deployment.folder / "replayed.json", "--since", start, *span, *flags
    )
    assert "up to 10 s │████" in shown and "timeout 1 min ┼░ 1 timed out" in shown


def test_it_says_what_it_cannot_read(deployment):
    deployment.create_topic("a")
    start = now_ms() - HOUR_MS
    write(deployment, [("a", f"e{number}", start + number) for number in range(10)])
    cut = TopicPartition(deployment.topic("a"), 0, 4)
    for future in deployment.admin.delete_records([cut]).values():
        future.result()
    producer = deployment.producer(**{"transactional.id": deployment.prefix})
    producer.init_transactions()
    for execution in ("aborted", "open"):
        producer.begin_transaction()
        producer.produce(deployment.topic("a"), b"{}", execution, timestamp=start)
        producer.flush()
        if execution == "aborted":
            producer.abort_transaction()
    results, said = replay(deployment, [pair(deployment)])
    assert [result["executionId"] for result in results] == [f"e{n}" for n in range(4, 10)]
    assert f"retention may have cut the span short: {deployment.topic('a')}" in said
    assert f"whole only from {format_time(start + 4)}" in said
    assert f"there is no topic {deployment.topic('b')}" in said
    assert f"an open transaction hides {deployment.topic('a')}:0" in said
    producer.abort_transaction()


def test_compare_lists_what_a_change_would_have_changed_and_leaves_out_the_start(
    deployment, topics
):
    since = now_ms() - HOUR_MS
    start = since + 600_000
    records = [("a", "earlier", since - 90_000), ("a", "earlier", start), ("b", "earlier", start)]
    records += [("a", "across", since - 1000), ("b", "across", since + 1000)]
    records += [("a", "near", since + 1000), ("b", "near", since + 50_000)]
    for seconds in range(10, 80, 10):
        records += [("a", f"{seconds}", start), ("b", f"{seconds}", start + seconds * 1000)]
    write(deployment, sorted(records, key=lambda own: own[2]))
    history = {"startFrom": "earliest", "timeFrom": "timestamp"}

    def nodes(timeout_s, **fields):
        inputs = [deployment.reading(name.lower(), name, **history, **fields) for name in "AB"]
        return [
            node("n", inputs, timeoutSeconds=timeout_s),
            node("all", [chained("n")]),
        ]

    # The files need not name the topics that the results went to.
    first, second = nodes(60)
    deployment.apply(first | {"outputTopic": deployment.topic("own")}, second)
    deployment.workers(1)
    deployment.follow("own", "merged", "timeouts", "failed").wait_for(2 * 10)

    def changes(nodes, *flags, status=1):
        lines, said = replay(deployment, nodes, "--compare", *flags, since=since, status=status)
        found = {}
        for line in lines:
            assert list(line) == ["published", "replayed"]
            either = line["published"] or line["replayed"]
            if either["mergeNodeId"] == "n":
                found[either["executionId"]] = [own and own["outcome"] for own in line.values()]
        return found, said

    past = "--until", "1m"
    found, said = changes(nodes(60), status=0)
    assert not found and "compared 14 joins: 0 differences" in said
    assert "left out 6 joins: 4 within one timeout of --since, 2 with an earlier result" in said
    found, said = changes(nodes(30), *past)
    assert found == {execution: ["merged", "timed_out"] for execution in ("40", "50", "60")}
    assert "3 merged -> timed_out" in said and "3 merged -> failed" in said
    assert changes(nodes(90), *past)[0] == {"70": ["timed_out", "merged"]}
    assert changes(nodes(90), "--until", start + 65_000)[0] == {"70": ["timed_out", None]}
    assert len(changes(nodes(60, payloadFrom="key"), *past)[0]) == 7
    assert changes(nodes(60, where={"key": ["10", "20", "30", "40", "50", "70"]}), *past)[0] == {
        "60": ["merged", None]
    }


def test_events_for_other_nodes_are_passed_over(deployment):
    deployment.apply(node("other"))
    sent = [
        event(branch, number, to) for number in range(5) for to in ("n", "other") for branch in "AB"
    ]
    deployment.produce([*sent, event("A", 1, "other", status="?"), event("A", 1)])
    results, said = replay(deployment, [node()])
    assert sorted(result["executionId"] for result in results) == [*"01234"]
    assert "11 not for these nodes, 1 discarded, 0 dead letters" in said
    lines, said = replay(deployment, [node()], "--compare", status=1)
    assert [line["published"] for line in lines] == [None] * 5
    assert "node n has not been applied" in said


def published_by_a_worker(deployment, records, nodes, results):
    write(deployment, records)
    deployment.apply(*nodes)
    (worker,) = deployment.workers(1)
    deployment.follow("merged", "timeouts", "failed").wait_for(results)
    worker.stop()


def from_the_start(deployment, **fields):
    return [
        deployment.reading(name.lower(), name, startFrom="earliest", timeFrom="timestamp", **fields)
        for name in "AB"
    ]


def outcomes(lines):
    return [[own and own["outcome"] for own in line.values()] for line in lines]


def test_an_id_that_is_used_again_is_compared_join_by_join(deployment, topics):
    start, records = now_ms() - 5 * HOUR_MS, []
    for number in range(20):
        at = start + number * 600_000
        records += [("a", "e", at), ("b", "e", at + (1000 if number else 50_000))]
    own = node("n", from_the_start(deployment), timeoutSeconds=60, rememberSeconds=0)
    published_by_a_worker(deployment, records, [own], 20)
    lines, _ = replay(
        deployment, [own | {"timeoutSeconds": 30}], "--compare", "--until", "1m", status=1
    )
    assert outcomes(lines) == [["merged", "timed_out"], [None, "timed_out"]]
    own["inputNodes"] = from_the_start(deployment, payloadFrom="key")
    lines, _ = replay(deployment, [own], "--compare", "--until", "1m", status=1)
    assert len(lines) == 20
    assert all(
        line["published"]["completedAt"] == line["replayed"]["completedAt"] for line in lines
    )


def test_retention_excuses_only_what_it_can_have_taken(deployment, topics):
    def compare(own, status):
        return replay(deployment, [own], "--compare", "--until", "1m", status=status)

    own, start = node("n", from_the_start(deployment), timeoutSeconds=60), now_ms() - HOUR_MS
    records = [(topic, f"e{number}", start + number) for number in range(5) for topic in "ab"]
    published_by_a_worker(deployment, records, [own], 5)
    deployment.produce([event("A", to="other")])
    deployment.empty_topic("events")
    stricter = own | {"inputNodes": from_the_start(deployment, where={"key": "e0"})}
    assert outcomes(compare(stricter, status=1)[0]) == [["merged", None]] * 4
    deployment.empty_topic("merged")
    said = compare(own, status=0)[1]
    assert "left out 5 joins: 5 cut by" in said and "every join of n was left out" in said


def test_a_parent_is_left_out_if_its_child_opened_before_the_span(deployment, topics):
    since, (a, b) = now_ms() - 2 * HOUR_MS, from_the_start(deployment)
    nodes = [
        node("child", [a, "C"], timeoutSeconds=1800),
        node("n", [chained("child"), b], timeoutSeconds=600),
    ]
    records = [("a", "e", since - 60_000), ("b", "e", since + 28 * 60_000)]
    published_by_a_worker(deployment, records, nodes, 2)
    assert (
        "left out 2 joins"
        in replay(deployment, nodes, "--compare", "--until", "1m", since=since)[1]
    )
