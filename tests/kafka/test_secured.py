"""TLS, SASL, ACLs, Sentinel and Cluster, each on real servers."""

import json
import subprocess
from contextlib import ExitStack
from urllib.parse import quote

import pytest
import redis
from redis.crc import key_slot

from tests.servers.access import PASSWORD, allow
from tests.servers.processes import free_port, until
from tests.servers.programs import program
from tests.servers.redis import LocalRedis
from tests.support import event, node


def join_and_time_out(deployment, first=0):
    results = deployment.follow("merged", "timeouts", "discarded", "dead-letters")
    before = len(results.to_the_end())
    events = [event(branch, n) for n in range(first, first + 40) for branch in "AB"] + [
        event("A", first, "brief")
    ]
    deployment.fanin("send", "-", stdin="\n".join(map(json.dumps, events)))
    results.wait_for(before + 41)
    deployment.drain()
    assert (
        [r.value["outcome"] for r in results.to_the_end()[before:]].count("merged")
        == 40
        == len(results.seen) - before - 1
    )


NODES = node(), node("brief", timeoutSeconds=0.1)


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-512", "PLAIN", "OAUTHBEARER"])
def test_kafka_with_tls_sasl_and_the_listed_acls(behind_tls, mechanism):
    deployment, configure = behind_tls
    configure(mechanism)
    deployment.apply(*NODES)
    (worker,) = deployment.workers(1)
    join_and_time_out(deployment)
    assert "AUTHORIZATION" not in worker.output()
    assert PASSWORD not in worker.output()


def test_a_result_topic_that_may_not_be_written_gives_a_dead_letter(behind_tls):
    deployment, configure = behind_tls
    configure("PLAIN")
    allow(deployment, "TOPIC", f"{deployment.prefix}-readable", "CREATE", "READ")
    deployment.apply(node(inputs="A", outputTopic=f"{deployment.prefix}-readable"))
    deployment.workers(1)
    deployment.produce([event("A")])
    (letter,) = deployment.follow("dead-letters").wait_for(1)
    assert (letter.reason, "AUTHORIZATION" in letter.headers["fanin.message"]) == (
        "unpublishable",
        True,
    )


def test_what_is_wrong_with_the_security_settings_is_named(behind_tls, certificates):
    deployment, configure = behind_tls
    for changes, cause in [
        ({"sasl_password": "wrong-s3cret"}, "Authentication failed"),
        ({"ssl_ca_location": certificates / "other-ca.pem"}, "CERTIFICATE_VERIFY_FAILED"),
        ({"ssl_ca_location": "absent.pem"}, "ssl.ca.location"),
        ({"ssl_truststore_location": "x.jks"}, "ssl.truststore.location"),
        ({"security_protocol": "plaintext"}, "would be ignored"),
    ]:
        configure("SCRAM-SHA-512", **changes)
        said = deployment.fanin("tail", status=2).stderr
        assert cause in said
        assert "s3cret" not in said


def test_redis_with_tls_and_a_password(deployment, certificates, tmp_path):
    port, own = free_port(), certificates / "own.pem"
    tls = f"tls-port {port}\ntls-cert-file {own}\ntls-key-file {own}\n"
    with LocalRedis(tmp_path, config=f"{tls}tls-auth-clients no\nrequirepass {PASSWORD}\n"):
        url = f"rediss://:{quote(PASSWORD, safe='')}@127.0.0.1:{port}"
        trusting = f"{url}?ssl_ca_certs={certificates}/ca.pem"
        deployment.apply(*NODES)
        deployment.workers(1, FANIN_REDIS=trusting)
        join_and_time_out(deployment)
        assert (
            "CERTIFICATE_VERIFY_FAILED"
            in deployment.fanin("inspect", "n", status=2, FANIN_REDIS=url).stderr
        )
        said = deployment.fanin(
            "inspect", "n", status=2, FANIN_REDIS=trusting.replace("pass", "word", 1)
        ).stderr
        assert ("refused the login" in said, "s3cret" in said) == (True, False)


def test_sentinel_fails_over(deployment, tmp_path):
    login = "requirepass pw\nmasterauth pw\nrepl-diskless-sync-delay 0\n"
    with ExitStack() as stack:
        primary = stack.enter_context(LocalRedis(tmp_path, config=login))
        replica = stack.enter_context(
            LocalRedis(tmp_path, config=f"{login}replicaof 127.0.0.1 {primary.port}\n")
        )
        client = stack.enter_context(
            redis.Redis(port=replica.port, host="127.0.0.1", password="pw")
        )
        until(lambda: client.info("replication")["master_link_status"] == "up")
        watching = (
            f"requirepass watch\nsentinel monitor main 127.0.0.1 {primary.port} 1\n"
            "sentinel auth-pass main pw\n"
            "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n"
        )
        sentinel = stack.enter_context(LocalRedis(tmp_path, "--sentinel", config=watching))
        url = f"redis+sentinel://:pw@127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/main?sentinel_password=watch"
        deployment.apply(*NODES)
        deployment.workers(2, FANIN_REDIS=url)
        join_and_time_out(deployment)
        primary.kill()
        join_and_time_out(deployment, 100)
        assert client.info("replication")["role"] == "master"


def give_away_all_slots(source, target, clients):
    """Those that hold keys, moved as `redis-cli --cluster reshard` would."""
    source_id, target_id = (client.execute_command("CLUSTER MYID") for client in (source, target))
    port = target.connection_pool.connection_kwargs["port"]
    for slot in {key_slot(key) for key in source.keys()}:  # noqa: SIM118
        target.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        while keys := source.execute_command("CLUSTER", "GETKEYSINSLOT", slot, 100):
            source.migrate("127.0.0.1", port, keys, 0, 5000, replace=True)
        for client in (target, *clients):
            client.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)


def test_cluster_spreads_the_shards_and_survives_lost_keys_and_moved_slots(deployment, tmp_path):
    with ExitStack() as stack:
        servers = [
            stack.enter_context(
                LocalRedis(tmp_path, config=f"cluster-enabled yes\ncluster-port {free_port()}\n")
            )
            for _ in range(3)
        ]
        addresses = [f"127.0.0.1:{server.port}" for server in servers]
        creating = [
            program("redis-cli", "redis-server"),
            "--cluster",
            "create",
            *addresses,
            "--cluster-yes",
        ]
        subprocess.run(creating, check=True, capture_output=True)
        clients = [stack.enter_context(redis.Redis.from_url(server.url)) for server in servers]
        deployment.apply(*NODES)
        deployment.workers(2, FANIN_REDIS=servers[0].url)
        join_and_time_out(deployment)
        holders = [client for client in clients if client.dbsize()]
        assert len(holders) > 1
        holders[0].flushall()
        holders[0].script_flush()
        join_and_time_out(deployment, 100)
        give_away_all_slots(holders[0], holders[1], clients)
        join_and_time_out(deployment, 200)
        assert not holders[0].dbsize()
        assert (
            "merged at" in deployment.fanin("inspect", "n", "7", FANIN_REDIS=servers[1].url).stdout
        )
