"""Kafka 3 with ZooKeeper, and on it a topic policy that plays hosted services."""

import json
from collections import Counter

import pytest
from confluent_kafka import admin

from fanin.schemas.limits import DAY_MS, MIB
from tests.servers.deployment import Deployment
from tests.servers.kafka import OldKafka
from tests.servers.processes import until
from tests.servers.site import TOKENS, Site
from tests.support import chained, event, node

LAG, CAP = "max.compaction.lag.ms", "max.message.bytes"
CHANGELOG = "internal.join.changelog"
UNBOUNDED = str(2**63 - 1)


@pytest.fixture(scope="module")
def old_kafka(tmp_path_factory):
    with OldKafka(tmp_path_factory.mktemp("old-kafka")) as kafka:
        client = admin.AdminClient({"bootstrap.servers": kafka.servers, "log_level": 0})
        until(lambda: len(client.list_topics(timeout=60).brokers) == 3, "three brokers")
        yield kafka


@pytest.fixture
def hosted(old_kafka, redis_url, tmp_path):
    """Gives a deployment on the service of that name."""
    with Deployment(old_kafka.servers, redis_url, tmp_path, shards=2) as deployment:

        def on(service):
            deployment.env["FANIN_PREFIX"] = deployment.prefix = f"{service}-{deployment.prefix}"
            return deployment

        yield on
    deployment.remove()
    for process in deployment.processes:
        print(f"--- {process.log.name}\n{process.output()[-4000:]}")
        assert "Traceback" not in process.output()


def send(deployment, *values, status=0):
    lines = "\n".join(map(json.dumps, values))
    return deployment.fanin("send", "-", stdin=lines, status=status)


def test_the_basic_flow_on_kafka_3(hosted):
    deployment = hosted("plain")
    deployment.apply(node(), node("brief", timeoutSeconds=0.1))
    worker, _ = deployment.worker(), deployment.worker("accumulator")
    send(deployment, *(event("A", n) for n in range(20)), event("A", "late", "brief"))
    (timeout,) = deployment.follow("timeouts").wait_for(1)
    assert timeout.key == b"late"

    # The second half finds the first, though Redis has lost it.
    deployment.drain()
    worker.stop()
    with deployment.redis() as client:
        client.delete(*client.keys(f"{deployment.prefix}:{{join*"))
    deployment.worker()
    send(deployment, *(event("B", n) for n in range(20)))
    deployment.drain()
    assert sorted(int(r.key) for r in deployment.follow("merged").to_the_end()) == list(range(20))

    adding = {"op": "apply", "operationType": "increment", "values": [1]}
    send(deployment, *[adding | {"databaseId": "db", "key": "k"}] * 3)
    assert [record.value for record in deployment.follow("values").wait_for(3)] == [1, 2, 3]
    config = deployment.config(CHANGELOG)
    assert (config["min.insync.replicas"], config[LAG]) == ("2", str(DAY_MS))


def test_a_topic_that_wants_more_replicas_than_it_has_holds_up_no_other(hosted):
    """Kafka before 3.7 refuses every write to it."""
    deployment = hosted("plain")
    thin = admin.NewTopic(deployment.topic("thin"), 1, 1, config={"min.insync.replicas": "2"})
    deployment.admin.create_topics([thin])[thin.topic].result()
    deployment.apply(node(inputs="A", outputTopic=thin.topic), node("brief", timeoutSeconds=0.1))
    (worker,) = deployment.workers(1)
    send(deployment, *(event("A", n, to) for n in range(10) for to in ("n", "brief")))
    assert len(deployment.follow("timeouts").wait_for(10)) == 10
    until(lambda: worker.metric("fanin_parked_records") == 10, "the results to be parked")
    deployment.alter_topic("thin", min_insync_replicas=1)
    assert len(deployment.follow("thin").wait_for(10)) == 10


def test_an_event_whose_dead_letter_is_parked_is_not_said_to_be_used(hosted):
    deployment = hosted("plain")
    (worker,) = deployment.workers(1)
    deployment.alter_topic("dead-letters", min_insync_replicas=4)
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        receipt = api.post("/api/events?receipt=true", json=event("A")).json()["receipt"]
        until(lambda: worker.metric("fanin_parked_records") == 1, "the dead letter to be parked")
        assert api.get(f"/api/fates/{receipt}?wait=0.2").json()["state"] == "queued"
        deployment.alter_topic("dead-letters", min_insync_replicas=2)
        assert api.get(f"/api/fates/{receipt}?wait=60", timeout=70).json()["state"] == "rejected"


def test_topics_are_made_whichever_broker_answers(hosted, old_kafka):
    """Only the controller makes them, and two of the three are not it."""
    deployment = hosted("plain")
    for number, server in enumerate(old_kafka.servers.split(",")):
        deployment.env["FANIN_KAFKA"] = server
        deployment.apply(node(outputTopic=deployment.topic(f"out-{number}")))
        until(lambda number=number: deployment.partitions(deployment.topic(f"out-{number}")) == 2)


@pytest.mark.parametrize(
    ("service", "changelog", "ticks_ms"),
    [
        ("confluent", {CAP: 8 * MIB, LAG: 7 * DAY_MS, "min.insync.replicas": 2}, 3_600_000),
        ("serverless", {CAP: 8 * MIB, LAG: int(UNBOUNDED)}, 3_600_000),
        ("megabyte", {CAP: 983_040, "min.insync.replicas": 2}, 3_600_000),
        ("express", {CAP: 12 * MIB, LAG: DAY_MS, "segment.bytes": 1024 * MIB}, 3_600_000),
        ("redpanda", {CAP: 12 * MIB, LAG: DAY_MS, "segment.bytes": 64 * MIB}, DAY_MS),
    ],
)
def test_topics_get_as_much_as_a_service_allows(hosted, service, changelog, ticks_ms):
    deployment = hosted(service)
    deployment.apply(node())
    config = deployment.config(CHANGELOG)
    assert {name: int(config[name]) for name in changelog} == changelog
    assert config["cleanup.policy"] == "compact"
    ticks = deployment.config("internal.ticks")
    assert (ticks["message.timestamp.type"], ticks["retention.ms"]) == (
        "LogAppendTime",
        str(ticks_ms),
    )


def test_the_canvas_is_made_though_its_short_segments_are_refused(hosted):
    deployment = hosted("confluent")
    deployment.apply(node())
    server = deployment.serve(FANIN_TOKENS="a-token:admin")
    with Site(server).http() as api:
        assert api.put("/api/merge-nodes/n/position", json={"x": 1, "y": 2}).status_code == 204
    assert deployment.config("internal.canvas")["cleanup.policy"] == "compact"


def test_under_a_cap_of_8_mib_a_result_that_would_not_fit_fails_and_stalls_nothing(hosted):
    deployment, most = hosted("confluent"), 8_257_536
    # The second node stores the first one's result in the changelog.
    deployment.apply(node(inputs="ABCDEFGH"), node("down", [chained("n"), "Z"]))
    deployment.produce(
        event(branch, name, payload="x" * size)
        for name, size in {"fits": most // 8 - 200, "outgrows": MIB - 200}.items()
        for branch in "ABCDEFGH"
    )
    deployment.worker()
    deployment.follow("merged", "failed").wait_for(2)
    deployment.drain()
    (merged,) = deployment.follow("merged").to_the_end()
    assert (merged.key, most - 2000 < len(merged.raw) <= most) == (b"fits", True)
    failed = {r.value["mergeNodeId"]: r.value for r in deployment.follow("failed").to_the_end()}
    assert failed["n"]["error"] == f"the result would be larger than {most:,} bytes"
    letters = deployment.follow("dead-letters").to_the_end()
    assert Counter((r.key, r.reason, len(r.value["payload"])) for r in letters) == {
        (b"outgrows", "too_large", MIB - 200): 8
    }
    assert f"takes the largest result, of {most:,} bytes" in deployment.fanin("doctor").stdout


def test_state_has_clean_elections_though_the_brokers_default_is_unclean(hosted):
    """As it is on provisioned MSK clusters."""
    deployment, name = hosted("plain"), "unclean.leader.election.enable"

    def change_default(operation, expected):
        entry = admin.ConfigEntry(name, "true", incremental_operation=operation)
        for number in "012":
            broker = admin.ConfigResource("broker", number, incremental_configs=[entry])
            deployment.admin.incremental_alter_configs([broker])[broker].result()
            until(
                lambda broker=broker: (
                    deployment.admin.describe_configs([broker])[broker].result()[name].value
                    == expected
                )
            )

    change_default(admin.AlterConfigOpType.SET, "true")
    try:
        deployment.apply(node())
        assert [deployment.config(topic)[name] for topic in (CHANGELOG, "merged")] == [
            "false",
            "true",
        ]
    finally:
        change_default(admin.AlterConfigOpType.DELETE, "false")


def test_doctor_names_a_topic_with_too_few_replicas_and_one_that_never_forgets(hosted):
    deployment = hosted("plain")
    # With the broker's default of one replica.
    deployment.create_topic("merged", 2)
    deployment.apply(node())
    deployment.alter_topic(CHANGELOG, max_compaction_lag_ms=UNBOUNDED)
    said = deployment.fanin("doctor", status=1).stdout
    assert f"replication factor of 3, but {deployment.topic('merged')} has 1\n" in said
    assert f"--topic {deployment.topic(CHANGELOG)} --add-config {LAG}={DAY_MS}" in said

    deployment.delete_topic("merged")
    deployment.apply(node("other"))
    deployment.alter_topic(CHANGELOG, max_compaction_lag_ms=7 * DAY_MS)
    said = deployment.fanin("doctor", status=1).stdout
    assert ("have a replication factor of 3" in said, LAG in said) == (True, False)


def test_a_setting_that_a_promise_rests_on_is_not_dropped(hosted):
    deployment = hosted("forgetful")
    said = deployment.fanin("worker", "join", status=2, FANIN_METRICS_PORT="0").stderr
    assert f"would not create {deployment.topic('internal.nodes')}" in said
    assert "retention.ms is out of range (it needs retention.ms=-1" in said
    assert not deployment.partitions(deployment.topic("internal.nodes"))
