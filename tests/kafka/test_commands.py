"""`fanin apply`, `send`, `tail` and `inspect` against Kafka."""

import json

from confluent_kafka.admin import NewPartitions

from tests.servers.processes import free_port, until
from tests.support import ROOT, event, node


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def test_the_checkout_example(deployment):
    example = ROOT / "examples/checkout"
    assert (
        deployment.fanin("apply", example / "nodes.yaml").stdout == "checkout: created, version 1\n"
    )
    assert "sent 4 events" in deployment.fanin("send", example / "events.jsonl").stderr
    (worker,) = deployment.workers(1)
    deployment.drain()
    assert worker.metric("fanin_forwards_total") == 0

    printed = deployment.fanin("tail", "--from-start", "-n", 1).stdout
    assert json.loads(printed)["executionId"] == "order-17"
    assert '{"amount": 50.00}' in printed
    everything = deployment.fanin("tail", "--from-start", "--all", "-n", 2).stdout.splitlines()
    assert {json.loads(line)["headers"].get("fanin.reason") for line in everything} == {
        None,
        "duplicate",
    }

    _, row = deployment.fanin("inspect", "checkout").stdout.splitlines()
    assert row.startswith("order-18   1 of 2")
    shown = [
        line.split()
        for line in deployment.fanin("inspect", "checkout", "order-18").stdout.splitlines()
    ]
    waiting = json.loads(deployment.fanin("inspect", "checkout", "order-18", "--json").stdout)
    assert ["deadline", waiting["deadline"]] in [words[:2] for words in shown]
    assert ["arrived", "payment", "success"] in [words[:3] for words in shown]
    assert ["missing", "inventory"] in shown
    ended = json.loads(deployment.fanin("inspect", "checkout", "order-17", "--json").stdout)
    assert (ended["state"], ended["result"]) == ("ended", json.loads(printed))
    assert "has no join" in deployment.fanin("inspect", "checkout", "order-0", status=1).stderr
    assert "no merge node" in deployment.fanin("inspect", "typo", status=1).stderr


def test_apply_says_what_changes(deployment):
    deployment.apply(node())
    assert deployment.apply(node()) == "n: unchanged, version 1\n"
    changed = node(timeoutSeconds=5)
    assert deployment.apply(changed, flags=["--dry-run"]).startswith("n: would be updated")
    assert deployment.apply(changed) == "n: updated, version 2\n  timeoutSeconds: 300 -> 5\n"


def test_send_reports_bad_lines_and_sends_the_rest(deployment):
    done = deployment.fanin(
        "send", "-", stdin=lines(event("A"), event("B", stauts="x"), event("C")), status=1
    )
    assert "-:2: invalid_event: stauts" in done.stderr
    assert [record.value["nodeId"] for record in deployment.follow("events").to_the_end()] == [
        "A",
        "C",
    ]


def test_tail_follows_from_now_and_finds_new_topics(deployment):
    deployment.apply(node(inputs="A"))
    deployment.workers(1)
    deployment.produce([event("A", "before")])
    deployment.follow("merged").wait_for(1)
    tail = deployment.spawn("tail", "-n", "1")
    until(lambda: "following" in tail.output())
    deployment.apply(node("own", "A", outputTopic=deployment.topic("orders")))
    deployment.produce(
        [b'{"mergeNodeId":"own","executionId":"after","nodeId":"A","payload":[1,\r\n2]}']
    )
    assert tail.child.wait(60) == 0
    assert json.loads(tail.output().splitlines()[1])["executionId"] == "after"


def test_a_broker_that_is_down_is_named(deployment):
    nowhere = f"127.0.0.1:{free_port()}"
    assert f"Kafka at {nowhere}" in deployment.fanin("tail", status=2, FANIN_KAFKA=nowhere).stderr


def test_a_result_is_found_after_its_topic_has_had_partitions_added(deployment):
    deployment.apply(node(inputs="A"))
    deployment.workers(1)
    deployment.produce([event("A", n) for n in range(4)])
    deployment.drain()
    merged = deployment.topic("merged")
    deployment.admin.create_partitions([NewPartitions(merged, 7)])[merged].result()
    until(lambda: deployment.ends([(merged, 6)]))
    assert all("merged at" in deployment.fanin("inspect", "n", n).stdout for n in range(4))


def test_a_result_topic_that_cannot_be_made_is_refused_by_its_field(deployment):
    deployment.create_topic("out")
    (deployment.folder / "n.json").write_text(
        json.dumps(node(timeoutTopic=f"{deployment.prefix}_out"))
    )
    assert (
        "timeoutTopic: Kafka would not"
        in deployment.fanin("apply", deployment.folder / "n.json", status=2).stderr
    )
