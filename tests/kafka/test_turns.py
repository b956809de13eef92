"""What `inspect`, the API, `apply` and `doctor` say of events that wait, and of records' times."""

import json
import re
import time

import pytest

from fanin.client import BlockingClient
from fanin.schemas.times import parse_time
from fanin.service.kafka import queues
from tests.servers.access import deny
from tests.servers.deployment import fanin
from tests.servers.processes import until
from tests.servers.site import TOKENS, Site
from tests.support import chained, event, node

from .timing import open_transaction


@pytest.fixture
def client(deployment, monkeypatch):
    monkeypatch.setenv("FANIN_SHARDS", deployment.env["FANIN_SHARDS"])
    kafka, redis = deployment.env["FANIN_KAFKA"], deployment.env["FANIN_REDIS"]
    with BlockingClient(kafka=kafka, redis=redis, prefix=deployment.prefix) as client:
        yield client


def causes(queue):
    return [(cause.kind, cause.topic) for cause in queue.waits_for]


def doctor_says(deployment, text):
    def said():
        printed = fanin("doctor", env=deployment.env).stdout
        return text in printed and printed

    return until(said, f"doctor to say {text!r}", every_s=1)


def test_events_that_wait_for_a_grace_are_shown_before_their_join_opens(deployment, client):
    deployment.create_topic("t", message_timestamp_type="LogAppendTime")
    slow = node("up", [deployment.reading("t", graceSeconds=3600), "B"])
    deployment.apply(slow, node("down", [chained("up"), "C"]), node("other"))
    deployment.workers(1)
    site = Site(deployment.serve(FANIN_TOKENS=TOKENS))
    deployment.produce([b'{"sum": 19.90}'], "t", key=lambda _: "a/1")
    until(lambda: client.queue("up").count)
    # One id starts with the other, and one payload has it too.
    others = [event("B", "a/11", "up", payload="a/1"), event("C", "a/1", "down")]
    deployment.produce([event(None, "a/1", "up", type="cancel"), *others])
    until(lambda: (client.queue("up").count, client.queue("down").count) == (3, 1))

    queue = client.execution_queue("up", "a/1")
    first, second = queue.events
    assert (first.type, first.node_id, first.status, first.source, bytes(first.payload)) == (
        "branch",
        "A",
        "success",
        f"{deployment.topic('t')}:0:0",
        b'{"sum": 19.90}',
    )
    assert (second.type, second.status, second.held, queue.complete) == (
        "cancel",
        None,
        False,
        True,
    )
    (cause,) = queue.waits_for
    assert parse_time(cause.until, "") - parse_time(first.at, "") == 3_600_000
    assert client.queue("up").oldest_at == first.at
    assert "graceSeconds of up (3,600 s)" in client.queue("down").waits_for[0].message
    assert client.execution("up", "a/1") is None

    for run in (deployment.fanin, site.fanin):
        shown = run("inspect", "up", "a/1").stdout
        assert shown.startswith("up a/1: not opened yet\n2 events wait for their turn")
        assert re.search(r'^queued +branch +A +success .* \{"sum": 19.90\}$', shown, re.M)
        assert f"waiting for {cause.message}\n" in shown
        assert "3 events wait for their turn" in run("inspect", "up").stdout
        assert "2 events wait" in run("inspect", "up", "a/1", "--json", status=1).stderr
        assert json.loads(run("inspect", "up", "a/1", "--queue", "--json").stdout)["count"] == 2
    with site.http("r-token") as api:
        counts = {name: own["count"] for name, own in api.get("/api/queued").json().items()}
    assert counts == {"up": 3, "down": 1, "other": 0}
    assert "no timeout or event is held" in deployment.fanin("doctor").stdout
    client.delete_node("down")
    assert client.queue("down").count == 1


def test_the_topic_that_holds_events_is_named_and_so_is_a_worker_that_is_down(deployment, client):
    for topic in ("stuck", "fine", "unordered"):
        deployment.create_topic(topic, message_timestamp_type="LogAppendTime")
    inputs = [deployment.reading("stuck"), deployment.reading("fine", "B")]
    deployment.apply(node(inputs=[*inputs, deployment.reading("unordered", "C", timeFrom="read")]))
    (worker,) = deployment.workers(1)
    stuck = deployment.topic("stuck")
    with open_transaction(deployment, "stuck"):
        deployment.produce(["e"], "fine", key=str)
        until(lambda: causes(client.execution_queue("n", "e")) == [("topic", stuck)])
        assert "left a transaction open" in deployment.fanin("inspect", "n").stdout
        printed = doctor_says(deployment, f"those of n because {stuck} has records")
        assert re.search(r"^problem +events have been held for \d+ s", printed, re.M)
        until(lambda: f'"events of n are held: {stuck}' in worker.output())

        worker.stop()
        # This stays unread, but an input that takes no turn holds no other's.
        deployment.produce(["e"], "unordered", key=str)
        until(lambda: causes(client.queue("n")) == [("shard", None), ("topic", stuck)])
    deployment.workers(1)
    until(lambda: client.execution("n", "e") and not client.queue("n").count)
    assert client.execution_queue("n", "e").events == []


def test_an_event_past_its_deadline_is_shown_as_held(deployment, client):
    deployment.apply(node(timeoutSeconds=0.1, ordering="arrival"))
    (worker,) = deployment.workers(1)
    with open_transaction(deployment, "events"):
        deployment.produce([event("A", n) for n in range(20)], partition=lambda _: 1)
        until(lambda: worker.metric("fanin_timeouts_held_seconds") > 0)
        late = [event("B", n, payload=n) for n in range(20)]
        deployment.produce(late, partition=lambda _: 1)
        until(lambda: client.queue("n").count == 20)
        (held,) = client.execution_queue("n", 7).events
        assert (held.held, held.node_id, bytes(held.payload)) == (True, "B", b"7")
        until(lambda: causes(client.queue("n")) == [("topic", deployment.topic("events"))])
        shown = deployment.fanin("inspect", "n", "7").stdout
        assert re.search(r"^arrived +A .*^held +branch +B ", shown, re.M | re.S)
        doctor_says(deployment, "timeouts and events have been held")


def test_a_long_queue_is_counted_and_searched_only_in_part(deployment, client, monkeypatch):
    deployment.create_topic("t", message_timestamp_type="LogAppendTime")
    deployment.apply(node(inputs=[deployment.reading("t", graceSeconds=3600), "B"]))
    deployment.workers(1)
    deployment.produce([event("B", payload="x" * 10_000)] * 300, key=lambda _: "e")
    until(lambda: client.queue("n").count == 300)
    whole = client.execution_queue("n", "e")
    assert (whole.count, whole.complete, len(whole.events)) == (300, True, 100)

    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        path = "/api/merge-nodes/n/queue/e"
        by_default, little = api.get(path).json(), api.get(path + "?searchBytes=1").json()
    assert (by_default["complete"], little["complete"]) == (False, False)
    assert 0 < little["count"] <= 4 and 190 < by_default["count"] < 215

    monkeypatch.setattr(queues, "MOST_RUNS_COUNTED", 10)
    part = client.queue("n")
    assert not part.complete and 75 <= part.count < 300


def test_a_shard_that_cannot_be_read_is_named(deployment, client):
    deployment.create_topic("t")
    deployment.apply(node(inputs=[deployment.reading("t", graceSeconds=3600), "B"]))
    (worker,) = deployment.workers(1)
    deployment.produce([event("B", n) for n in range(40)])
    until(lambda: client.queue("n").count == 40)
    worker.stop()
    with deployment.redis() as redis:
        redis.delete(*redis.scan_iter(f"{deployment.prefix}:{{join.2}}*"))
    queue = client.queue("n")
    assert not queue.complete and 0 < queue.count < 40
    assert queue.waits_for[0].message.startswith("shard 2, which is being restored")


def test_doctor_names_the_partitions_whose_timestamps_are_astray(deployment):
    deployment.create_topic("t", 3)
    inputs = [
        deployment.reading("t"),
        deployment.reading("t", "patient", graceSeconds=900),
        deployment.reading("t", "chosen", timeFrom="read"),
    ]
    deployment.apply(node(inputs=inputs))
    deployment.workers(1)
    for number, off_s in enumerate([-600, 0, 300]):
        stamp = int((time.time() + off_s) * 1000)
        deployment.produce(["e"] * 5, "t", str, lambda _, n=number: n, timestamp=stamp)
    doctor_says(deployment, "s behind)")
    printed = doctor_says(deployment, "s ahead)")
    named = re.findall(r"in partition (\d) \((\d+) s (\w+)\), so for (.*) records there", printed)
    assert [(n, round(int(s), -2), way, names) for n, s, way, names in named] == [
        ("0", 600, "behind", "n/A"),
        ("2", 300, "ahead", "n/A, n/patient"),
    ]
    assert printed.count("set graceSeconds to") == 1 and printed.count("set timeFrom") == 2


def test_apply_and_doctor_warn_of_a_compacted_source(deployment):
    deployment.create_topic("plain")
    deployment.create_topic("latest", cleanup_policy="delete,compact")
    inputs = [deployment.reading("plain"), deployment.reading("missing", "B")]
    nodes = [node(name, inputs, cancelOn={"topic": deployment.topic("latest")}) for name in "mn"]
    (path := deployment.folder / "nodes.json").write_text(json.dumps(nodes))
    site = Site(deployment.serve(FANIN_TOKENS=TOKENS))
    for done in (deployment.fanin("apply", path, "--dry-run"), site.fanin("apply", path)):
        (note,) = done.stderr.splitlines()
        assert note.startswith(f"{deployment.topic('latest')} is compacted, so Kafka can drop a")
    deployment.workers(1)
    printed = deployment.fanin("doctor").stdout
    assert re.findall(r"(\S+), an input of m, n, is compacted", printed) == [
        deployment.topic("latest")
    ]


def test_a_topic_whose_settings_are_hidden_fails_neither_apply_nor_doctor(behind_tls):
    deployment, configure = behind_tls
    configure("PLAIN")
    for topic in ("hidden", "shown"):
        deployment.create_topic(topic, cleanup_policy="compact")
    deny(deployment, "hidden", "DESCRIBE_CONFIGS")
    inputs = [deployment.reading("hidden"), deployment.reading("shown", "B")]
    (path := deployment.folder / "nodes.json").write_text(json.dumps(node(inputs=inputs)))
    applied = deployment.fanin("apply", path).stderr
    deployment.workers(1)
    for printed in (applied, deployment.fanin("doctor").stdout):
        assert deployment.topic("shown") in printed and deployment.topic("hidden") not in printed
