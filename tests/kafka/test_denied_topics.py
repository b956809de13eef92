"""Users' topics that fanin may not read, on a broker with real ACLs."""

import json
import time

import pytest

from tests.servers.access import allow, deny, only_read
from tests.servers.deployment import fanin
from tests.servers.processes import until
from tests.servers.site import TOKENS, Site
from tests.support import event, node


@pytest.fixture
def deployment(behind_tls):
    deployment, configure = behind_tls
    configure("PLAIN")
    yield deployment
    for process in deployment.processes:
        # pytest shows this for a test that failed.
        print(f"--- {process.log.name}\n{process.output()[-4000:]}")
        assert "Traceback" not in process.output()


def brief(deployment, name, topic, **fields):
    return node(name, [deployment.reading(topic), "B"], timeoutSeconds=0.2, **fields)


def as_administrator(deployment):
    return {
        "FANIN_KAFKA": deployment.client_settings["bootstrap.servers"],
        "FANIN_KAFKA_CONFIG": "",
    }


def outcomes(results):
    return [(r.value["mergeNodeId"], r.key.decode(), r.value["outcome"]) for r in results]


def test_a_topic_that_an_input_has_left_holds_no_timeout_and_no_sweep(deployment):
    deployment.create_topic("former")
    deployment.create_topic("next")
    deployment.apply(brief(deployment, "n", "former", rememberSeconds=1))
    deployment.workers(1)
    timeouts = deployment.follow("timeouts")
    deployment.produce(["before"], "former", key=str)
    timeouts.wait_for(1)
    deployment.apply(brief(deployment, "n", "next", rememberSeconds=1))
    deny(deployment, "former")
    deployment.produce(["after"], "next", key=str)
    assert [r.key for r in timeouts.wait_for(2)] == [b"before", b"after"]
    assert deployment.topic("former") not in deployment.fanin("doctor").stdout
    with deployment.redis() as client:
        keys = [f"{deployment.prefix}:{{join.{n}}}:state" for n in range(deployment.shards)]
        until(lambda: {client.hget(key, ".marks") for key in keys} == {b"0"}, "the sweep")


def test_a_denied_topic_holds_an_old_version_for_a_while_and_a_current_one_for_good(deployment):
    names = ["current", "waiting", "idle"]
    for topic in [*names, "next"]:
        deployment.create_topic(topic)
    deployment.apply(*(brief(deployment, name, name) for name in names))
    deployment.workers(1)
    timeouts = deployment.follow("timeouts")
    with deployment.client() as client:
        # In this order, so that a hold which wrongly ends after 30 s shows in the order of results.
        deny(deployment, "current")
        deny(deployment, "waiting")
        deployment.produce([event("B", to="current"), event("B", to="waiting")])
        until(lambda: not deployment.lag(), "the events to be read")
        client.define(brief(deployment, "waiting", "next"), brief(deployment, "idle", "next"))
    deny(deployment, "idle")
    deployment.produce([event("B", to="idle")])
    timeouts.wait_for(2, timeout_s=90)
    # One more round, in which the current node's timeout would have come.
    deployment.produce([event("B", "later", "waiting")])
    timeouts.wait_for(3)
    assert outcomes(timeouts.to_the_end()) == [
        ("idle", "e", "timed_out"),
        ("waiting", "e", "timed_out"),
        ("waiting", "later", "timed_out"),
    ]


def test_a_denied_topic_holds_only_its_own_nodes_and_is_named(deployment):
    denials = {"hidden": "ALL", "unreadable": "READ"}
    for topic in [*denials, "allowed"]:
        deployment.create_topic(topic)
    deployment.apply(*(brief(deployment, name, name) for name in [*denials, "allowed"]))
    (worker,) = deployment.workers(1)
    results = deployment.follow("merged", "timeouts")
    lifts = [deny(deployment, topic, operation) for topic, operation in denials.items()]
    for topic in denials:
        # A fetch that was let in before the ban ends with this tombstone, which makes no event.
        deployment.produce([None], topic, key=str)
    deployment.produce([event("B", "first", "allowed")])
    results.wait_for(1)

    for topic in denials:
        deployment.produce(["both"], topic, key=str)
        deployment.produce([event("B", "both", topic), event("B", "alone", topic)])
    deployment.produce([event("B", "second", "allowed")])
    results.wait_for(2)

    def names_both(text):
        return all(deployment.topic(topic) in text for topic in denials)

    def doctor_names_both(**env):
        done = fanin("doctor", env=deployment.env | env)
        print(done.stdout)
        problems = [line for line in done.stdout.splitlines() if line.startswith("problem")]
        return done.returncode == 1 and names_both(" ".join(problems))

    until(lambda: names_both(worker.output()), "the log to name both topics")
    until(doctor_names_both, "doctor to call both topics a problem", every_s=1)
    assert doctor_names_both(**as_administrator(deployment))
    assert outcomes(results.to_the_end()) == [
        ("allowed", "first", "timed_out"),
        ("allowed", "second", "timed_out"),
    ]

    for lift in lifts:
        lift()
    assert sorted(outcomes(results.wait_for(6)[2:])) == [
        ("hidden", "alone", "timed_out"),
        ("hidden", "both", "merged"),
        ("unreadable", "alone", "timed_out"),
        ("unreadable", "both", "merged"),
    ]


def test_start_from_now_holds_for_a_topic_that_is_hidden_from_apply(deployment):
    deployment.create_topic("t")
    deployment.produce(["before"], "t", key=str, timestamp=int((time.time() - 60) * 1000))
    lift = deny(deployment, "t")
    (path := deployment.folder / "nodes.json").write_text(
        json.dumps(node(inputs=[deployment.reading("t", startFrom="now")]))
    )
    assert "by the records' timestamps" in deployment.fanin("apply", path).stderr
    # The workers have the right that `apply` lacked.
    lift()
    deployment.produce(["after"], "t", key=str)
    deployment.workers(1)
    results = deployment.follow("merged")
    until(lambda: b"after" in [r.key for r in results.poll()], "the record after the apply")
    deployment.drain()
    assert [r.key for r in results.to_the_end()] == [b"after"]


def test_doctor_does_not_blame_a_topic_that_only_its_own_user_may_not_read(deployment):
    deployment.create_topic("t")
    deployment.apply(node(inputs=[deployment.reading("t")]))
    deployment.workers(1, **as_administrator(deployment))
    deny(deployment, "t")
    (line,) = (
        line for line in deployment.fanin("doctor").stdout.splitlines() if "an input of n" in line
    )
    assert "cannot be checked" in line


def test_a_reader_may_replay_and_it_changes_nothing(deployment):
    deployment.create_topic("a")
    deployment.apply(node("n", [deployment.reading("a"), "B"]))
    (worker,) = deployment.workers(1)
    deployment.produce([{}], "a", key=lambda _: "e")
    deployment.produce([event("B")])
    deployment.follow("merged").wait_for(1)
    worker.stop()
    only_read(deployment)

    def everything():
        topics = deployment.admin.list_topics(timeout=30).topics
        own = [
            (t, n) for t in topics if t.startswith(deployment.prefix) for n in topics[t].partitions
        ]
        groups = deployment.admin.list_consumer_groups().result().valid
        return deployment.ends(own), {g.group_id for g in groups if deployment.prefix in g.group_id}

    before = everything()
    replay = "replay", deployment.folder / "nodes.json", "--since", "1h"
    assert "compared 1 join: 0 differences" in deployment.fanin(*replay, "--compare").stderr
    assert everything() == before
    deny(deployment, "a")
    assert f"may not read {deployment.topic('a')}" in deployment.fanin(*replay, status=2).stderr


def test_a_preview_says_that_its_topic_may_not_be_read(deployment):
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        for topic, operation in (("hidden", "ALL"), ("unread", "READ")):
            deployment.create_topic(topic)
            deployment.produce([1], topic)
            allow(deployment, "TOPIC", deployment.topic(topic), "DESCRIBE")
            deny(deployment, topic, operation)
            trial = {"kind": "input", "binding": deployment.reading(topic)}
            refused = api.post("/api/bindings/preview", json=trial).json()
            detail = f"binding.topic: this Kafka user may not read {deployment.topic(topic)}"
            assert (refused["status"], refused["detail"]) == (422, detail)
