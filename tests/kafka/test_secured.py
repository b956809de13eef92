"""TLS, SASL, ACLs, Sentinel and Cluster, each on real servers."""

import base64
import json
import subprocess
import time
from contextlib import ExitStack
from urllib.parse import quote

import pytest
import redis
import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from redis.crc import key_slot

from tests.servers.deployment import Deployment
from tests.servers.kafka import LocalKafka
from tests.servers.processes import free_port, until
from tests.servers.programs import program
from tests.servers.redis import LocalRedis
from tests.support import ROOT, event, node

PASSWORD = "s3cret/pass"
_LOGIN = "org.apache.kafka.common.security"


def unsigned_token():
    """The hook for OAUTHBEARER. A broker with no validator set up takes unsigned tokens."""
    parts = {"alg": "none"}, {"sub": "fanin", "iat": time.time() - 5, "exp": time.time() + 3600}
    return "".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "."
        for part in parts
    )


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other-ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    key = load_pem_private_key(issued.private_key_pem.bytes(), None)
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (folder / "own.pem").write_bytes(pem + issued.cert_chain_pems[0].bytes())
    return folder


@pytest.fixture(scope="module")
def secured(certificates, tmp_path_factory):
    """A broker whose plain listener is an administrator's, and whose other one checks ACLs."""
    port = free_port()
    settings = {
        "listeners": f"SECURE://127.0.0.1:{port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.secure.plain.sasl.jaas.config": (
            f'{_LOGIN}.plain.PlainLoginModule required user_fanin="{PASSWORD}";'
        ),
        "listener.name.secure.scram-sha-512.sasl.jaas.config": f"{_LOGIN}.scram.ScramLoginModule required;",
        "listener.name.secure.oauthbearer.sasl.jaas.config": (
            f'{_LOGIN}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";'
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificates / "own.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificates / "ca.pem",
        "listener.name.secure.ssl.client.auth": "required",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }
    scram = ["--add-scram", f"SCRAM-SHA-512=[name=fanin,password={PASSWORD}]"]
    with LocalKafka(tmp_path_factory.mktemp("secured"), 1, lambda _: settings, scram) as kafka:
        yield kafka.servers, f"127.0.0.1:{port}"


def allow(deployment, kind, name, *operations):
    bindings = [
        AclBinding(
            ResourceType[kind],
            name,
            ResourcePatternType.PREFIXED,
            "User:fanin",
            "*",
            AclOperation[operation],
            AclPermissionType.ALLOW,
        )
        for operation in operations
    ]
    for future in deployment.admin.create_acls(bindings).values():
        future.result()


@pytest.fixture
def behind_tls(secured, certificates, redis_url, tmp_path):
    """A deployment with just the ACLs that the docs list, and a way to write its properties."""
    plain, secure = secured

    def configure(mechanism, **changes):
        login = {"sasl.username": "fanin", "sasl.password": PASSWORD}
        hook = {"sasl.oauthbearer.token.hook": f"{__name__}:unsigned_token"}
        settings = {
            "security.protocol": "sasl_ssl",
            "sasl.mechanism": mechanism,
            **(hook if mechanism == "OAUTHBEARER" else login),
            "ssl.ca.location": certificates / "ca.pem",
            "ssl.certificate.location": certificates / "own.pem",
        } | {name.replace("_", "."): value for name, value in changes.items()}
        lines = "".join(f"{name} = {value}\r\n" for name, value in settings.items())
        (tmp_path / "kafka.properties").write_text(
            f"\ufeff# As saved on Windows\r\n\r\n{lines}", newline=""
        )

    with Deployment(plain, redis_url, tmp_path) as deployment:
        deployment.env |= {
            "FANIN_KAFKA": secure,
            "FANIN_KAFKA_CONFIG": str(tmp_path / "kafka.properties"),
            "PYTHONPATH": str(ROOT),
        }
        own = f"{deployment.prefix}."
        allow(deployment, "TOPIC", own, "CREATE", "READ", "WRITE", "DESCRIBE_CONFIGS")
        allow(deployment, "TOPIC", f"{own}internal.", "DELETE")
        allow(deployment, "GROUP", own, "READ")
        allow(deployment, "TRANSACTIONAL_ID", own, "WRITE")
        yield deployment, configure
    deployment.remove()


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
