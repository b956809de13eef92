import pytest
import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from tests.servers.access import PASSWORD, allow
from tests.servers.deployment import Deployment
from tests.servers.kafka import LocalKafka
from tests.servers.processes import free_port
from tests.servers.stale_proxy import StaleProxy
from tests.support import ROOT

_LOGIN = "org.apache.kafka.common.security"


@pytest.fixture
def proxy(deployment, kafka):
    """Stands between Kafka and the fanin processes that the test starts."""
    brokers = deployment.admin.list_topics(timeout=30).brokers
    assert len(brokers) == 1, (
        "this test needs a Kafka of one broker, over which a proxy plays three"
    )
    with StaleProxy(kafka) as proxy:
        deployment.env["FANIN_KAFKA"] = proxy.servers
        yield proxy
        # Before their brokers vanish, which would fill their logs.
        for process in deployment.processes:
            process.kill()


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


@pytest.fixture
def behind_tls(secured, certificates, redis_url, tmp_path):
    """A deployment with just the ACLs that the docs list, and a way to write its properties."""
    plain, secure = secured

    def configure(mechanism, **changes):
        login = {"sasl.username": "fanin", "sasl.password": PASSWORD}
        hook = {"sasl.oauthbearer.token.hook": "tests.servers.access:unsigned_token"}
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
