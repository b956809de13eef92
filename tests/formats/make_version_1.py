"""Has fanin 0.1.0 write `version-1-kafka.json.xz` and `version-1-sqlite.json.xz`.

The files are frozen: this is here to say what is in them. It needs commit 3a32b92 installed, and
starts its own Kafka and Redis. It was run from the project's root, with a preloaded library that
set the C library's clock back six years, so that the dumps were old from the start:

    python -m tests.formats.make_version_1

Each execution is named for what it shows. The last part races a worker's 6 s session, and fails
if it loses.
"""

import json
import signal
import sqlite3
import tempfile
import time
from contextlib import closing
from itertools import count
from pathlib import Path

from aiokafka.partitioner import murmur2
from confluent_kafka import TopicPartition, admin
from msgspec import msgpack

from tests.commands import add, apply, on_key, start, stop
from tests.servers.deployment import Deployment
from tests.servers.kafka import LocalKafka
from tests.servers.processes import until
from tests.servers.redis import LocalRedis
from tests.servers.site import TOKENS, Site, embedded_site
from tests.support import chained, event, node

from . import dumps

HERE = Path(__file__).parent
LASTING = {"timeoutSeconds": None, "rememberSeconds": 10**10}
TOPICS = ["filtered", "rekeyed", "moved-from", "moved-to", "unbound", "deleted", "ledger"]


def home(name):
    return (murmur2(name.encode()) & 0x7FFFFFFF) % 2


def at(shard, name):
    """The name, with the first number that puts its home at this shard."""
    return next(f"{name}-{n}" for n in count() if home(f"{name}-{n}") == shard)


class Api:
    def __init__(self, http, topic):
        self.http, self._topic = http, topic
        self.executions = {}

    def ask(self, method, path, body=None):
        response = self.http.request(method, f"/api{path}", json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def define(self, *nodes, query=""):
        self.ask("PUT", f"/merge-nodes{query}", [LASTING | fields for fields in nodes])

    def bound(self, topic, **fields):
        return {"nodeId": "A", "topic": self._topic(topic), **fields}

    def send(self, *events):
        self.ask("POST", "/events", events)
        self.executions |= {(e["mergeNodeId"], e["executionId"]): None for e in events}
        until(lambda: all(self.state(e["mergeNodeId"], e["executionId"]) for e in events))

    def state(self, name, execution):
        return self.http.get(f"/api/merge-nodes/{name}/executions/{execution}").json().get("state")

    def command(self, *commands):
        for command in commands:
            self.ask("POST", "/commands", command)

    def answers(self):
        """What the API says of the nodes, which no later release may change."""
        versions = {n["_id"]: n["version"] for n in self.ask("GET", "/merge-nodes")}
        paths = ["/merge-nodes", "/canvas", "/merge-nodes/deleted/versions/1"]
        paths += [
            f"/merge-nodes/{name}/versions/{version}"
            for name, latest in versions.items()
            for version in range(1, latest + 1)
            if (name, version) != ("remade", 2)
        ]
        return {path: self.ask("GET", path) for path in paths}


def report(name, execution, branch, **fields):
    return event(branch, execution, name, **{"payload": str(branch).lower()} | fields)


def write_history(api):
    """What both back ends can hold."""
    bound = api.bound
    api.define(
        node("pair"),
        node("paged", "", expectedBranchCount=4),
        node("upstream"),
        node("downstream", [chained("upstream"), "C"]),
        node("minute", timeoutSeconds=60),
        node("migrated"),
        node("filtered", [bound("filtered", where={"value.type": ["old", "both"]}), "B"]),
        node("rekeyed", [bound("rekeyed", executionIdFrom="value.old"), "B"]),
        node("moved", [bound("moved-from"), "B"]),
        node("unbound", [bound("unbound"), "B"]),
        node("deleted", [bound("deleted"), "B"]),
        node("remade"),
        node("early", [bound("not-yet")]),
    )
    for name, x, y in [("pair", 1, 2), ("moved", -30.5, 40), ("deleted", 5, 6), ("pair", 70, 80)]:
        api.ask("PUT", f"/merge-nodes/{name}/position", {"x": x, "y": y})
    api.send(
        *(report("pair", f"small-{n}", "A") for n in range(4)),
        report("pair", "context", None, type="open", payload={"job": 7}),
        report("pair", "context", "A"),
        # Enough markers to split Redis's buckets.
        *(report("pair", f"merged-{n}", branch) for n in range(30) for branch in "AB"),
        event(None, "cancelled", "pair", type="cancel"),
        *(report("paged", "paged", n, payload=str(n) * 3000) for n in range(3)),
        report("upstream", "both-wait", "A"),
        report("downstream", "both-wait", "C"),
        *(report("upstream", "one-waits", branch) for branch in "AB"),
        report("migrated", "migrated", "A"),
        *(report(name, "old", "B") for name in ["filtered", "rekeyed", "moved", "unbound"]),
        *(report(name, "old", "B") for name in ["deleted", "remade"]),
        report("filtered", at(1, "forwarded"), "B"),
    )
    api.define(
        node("filtered", [bound("filtered", where={"value.type": ["new", "both"]}), "B"]),
        node("rekeyed", [bound("rekeyed", executionIdFrom="value.new"), "B"]),
        node("moved", [bound("moved-to"), "B"]),
        node("unbound", "BC"),
    )
    api.define(node("migrated", "ABC"), query="?applyToPending=true")
    for name in ["deleted", "remade"]:
        api.ask("DELETE", f"/merge-nodes/{name}")
    api.define(node("remade", "XY"))
    api.ask("PUT", "/merge-nodes/filtered/position", {"x": 9, "y": 10})
    api.send(*(report(name, "new", "B") for name in ["filtered", "rekeyed", "moved"]))
    api.command(
        on_key("set", "document", value={"a": {"b": 1}}),
        on_key("set", "gone", value=1),
        on_key("delete", "gone"),
        apply([100], key="count"),
    )


def open_what_runs_out(api):
    """Last, as these have a minute."""
    api.send(report("minute", "overdue", "A"))
    api.command(
        start("idle", "merge_patch", "document", idleSeconds=60),
        add({"a": {"c": 2}}, "idle"),
    )


def make_sqlite(folder):
    with embedded_site(folder, "--data", folder / "data") as site, site.http() as http:
        api = Api(http, lambda name: name)
        write_history(api)
        open_what_runs_out(api)
        answers = api.answers()
        site.server.stop()
    with closing(sqlite3.connect(folder / "data/fanin.sqlite")) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        assert version == 1
        script = [*database.iterdump(), f"PRAGMA user_version = {version};"]
    dumps.save(HERE / "version-1-sqlite.json.xz", {"answers": answers, "sql": script})


def make_kafka(deployment):
    for name in TOPICS:
        clock = "CreateTime" if name in ("rekeyed", "unbound") else "LogAppendTime"
        deployment.create_topic(name, 3, message_timestamp_type=clock)
    workers = deployment.workers(2) + deployment.workers(2, "accumulator")
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as http:
        api = Api(http, deployment.topic)
        write_history(api)
        write_kafka_history(api, deployment)
        open_what_runs_out(api)
        crash(api, deployment, workers)
        answers = api.answers()
    dump = {
        "prefix": deployment.prefix,
        "answers": answers,
        "topics": dumps.read_topics(deployment),
        "redis": dumps.read_redis(deployment),
    }
    check(deployment, dump)
    dumps.save(HERE / "version-1-kafka.json.xz", dump)


def produce(deployment, topic, partition, *values, key=None):
    deployment.produce(values, topic, key=lambda _: key, partition=lambda _: partition)


def write_kafka_history(api, deployment):
    for partition in range(2):
        produce(deployment, "ledger", partition, "before", key=f"before-{partition}")
    api.define(
        node("live", [api.bound("ledger")]),
        node("instant", timeoutSeconds=0.2),
        node("migrating"),
    )
    for partition in range(2):
        produce(deployment, "ledger", partition, "after", key=f"after-{partition}")
        until(lambda p=partition: api.state("live", f"after-{p}"))
        # A forward that has been read, to be trimmed from the inbox.
        produce(deployment, "events", partition, report("pair", at(1 - partition, "trimmed"), "A"))
    inboxes = [TopicPartition(deployment.topic("internal.join.inbox"), n) for n in range(2)]

    def trimmed():
        found = deployment.admin.list_offsets(dict.fromkeys(inboxes, admin.OffsetSpec.earliest()))
        return all(future.result().offset for future in found.values())

    until(trimmed, "the inboxes to be trimmed")
    api.send(
        *(report("pair", name, "A") for name in [at(1, "forwarded"), "unread", "aborted"]),
        report("minute", at(1, "on-time"), "A"),
        *(report("migrating", at(shard, "migrating"), "A") for shard in range(2)),
    )
    api.command(
        apply([1], key=FAR_KEY, commandId="once"),
        start(at(0, "stopped"), key=FAR_KEY, idleSeconds=60),
        add(20, at(0, "stopped")),
        start(at(1, "fed"), key="count", idleSeconds=60),
        add(10, at(1, "fed")),
    )
    for shard in range(2):
        merge = at(shard, "of-flow")
        api.command(
            start(merge, key="flow", executionId=FLOW, idleSeconds=60), add(1 + shard, merge)
        )
    aborting = deployment.producer(**{"transactional.id": "aborting"})
    aborting.init_transactions(60)
    aborting.begin_transaction()
    aborting.produce(
        deployment.topic("events"), json.dumps(report("pair", "aborted", "B")), None, 1
    )
    aborting.flush(60)
    aborting.abort_transaction(60)


FAR_KEY = next(f"far-{n}" for n in count() if home(f"db/far-{n}") == 1)
FLOW = at(0, "flow")


def crash(api, deployment, workers):
    """Shard 1 freezes. Shard 0 goes on, and dies between a commit to Kafka and its store in Redis."""
    deployment.drain()
    deployment.drain("accumulator")
    changelog = deployment.follow("internal.join.changelog")
    replies = deployment.follow("replies")
    replies.to_the_end()
    changelog.to_the_end()
    for worker in workers:
        if worker.output().rpartition("shards of this worker: ")[2].startswith("[1]"):
            worker.signal(signal.SIGSTOP)

    # Unread, and so they hold back all that is due.
    produce(deployment, "events", 1, report("pair", "unread", "B"))
    produce(deployment, "ledger", 1, "unread", key="unread")
    produce(deployment, "commands", 1, apply([1000], key="count"))

    produce(deployment, "filtered", 0, {"type": "both"}, key=at(1, "forwarded"))
    produce(
        deployment,
        "events",
        0,
        report("pair", at(1, "forwarded"), "B"),
        report("minute", at(1, "on-time"), "B"),
        report("instant", at(0, "held"), "A"),
    )
    produce(
        deployment,
        "commands",
        0,
        apply([1], key=FAR_KEY, commandId="once"),
        apply([300], key=FAR_KEY),
        *[stop(at(0, "stopped"), commandId="stop")] * 2,
        add(5, at(1, "fed")),
        {"op": "end", "executionId": FLOW},
    )
    time.sleep(0.3)  # past the deadline of `instant`
    produce(deployment, "events", 0, report("instant", at(0, "held"), "B"))
    api.define(node("migrating", mode="first"), query="?applyToPending=true")

    def committed(condition):
        until(lambda: condition([*changelog.poll(), *changelog.seen]), timeout_s=4, every_s=0)

    def checkpoints(seen):
        return [s.raw for s in seen if s.key == b"checkpoint"]

    committed(lambda seen: any(s.key.startswith(b"H") for s in seen))
    passed = msgpack.encode(b"Jmigrating") + msgpack.encode([2, None, True])
    committed(lambda seen: any(passed in checkpoint for checkpoint in checkpoints(seen)))
    with deployment.redis() as client:
        state = f"{deployment.prefix}:{{join.0}}:state"
        until(lambda: passed in client.hget(state, "checkpoint"), every_s=0)
        # The first commit after this change has floors. Unable to store it, the shard gets no further.
        client.execute_command("ACL", "SETUSER", "default", "-exec")
        api.define(node("replay", [api.bound("ledger", startFrom="earliest")]))
        committed(lambda seen: any(b"live/branch/A" in found for found in checkpoints(seen)))
    for worker in workers:
        worker.kill()


def check(deployment, dump):
    """That the race was won."""

    def records(name, number):
        return dump["topics"][deployment.topic(name)]["partitions"][number]["records"]

    def kinds(kind, shard):
        state = {key: value for _, _, key, value, _ in records(f"internal.{kind}.changelog", shard)}
        return {key[0] for key, value in state.items() if value}

    assert kinds("join", 0) | kinds("join", 1) >= set("JHpbm")
    assert kinds("accumulator", 0) | kinds("accumulator", 1) >= set("VMfEtm")
    offset, _, _, checkpoint, _ = records("internal.join.changelog", 0)[-1]
    assert "live/branch/A" in checkpoint
    assert (
        int(dump["redis"]["hash"][f"{deployment.prefix}:{{join.0}}:state"][".position"]) <= offset
    )
    assert all(".deployment" in state for state in dump["redis"]["hash"].values())
    assert not any("unread" in record[2] for n in range(2) for record in records("merged", n))
    assert not records("timeouts", 0) + records("timeouts", 1)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_sqlite(folder)
        with (
            LocalKafka(folder / "kafka") as kafka,
            LocalRedis(folder) as redis,
            Deployment(kafka.servers, redis.url, folder, shards=2) as deployment,
        ):
            make_kafka(deployment)


if __name__ == "__main__":
    main()
