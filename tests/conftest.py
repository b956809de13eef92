import hypothesis
import pytest

from .servers.choice import shared_kafka, shared_redis
from .servers.deployment import Deployment
from .servers.redis import LocalRedis

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with shared_kafka(tmp_path_factory.mktemp("kafka")) as servers:
        yield servers


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with shared_redis(tmp_path_factory.mktemp("redis")) as url:
        yield url


@pytest.fixture
def deployment(kafka, redis_url, tmp_path):
    with Deployment(kafka, redis_url, tmp_path) as deployment:
        yield deployment
    deployment.remove()
    for process in deployment.processes:
        # pytest shows this for a test that failed.
        print(f"--- {process.log.name}\n{process.output()[-4000:]}")
        assert "Traceback" not in process.output()


@pytest.fixture
def own_redis(deployment, tmp_path):
    """A Redis for this test's deployment alone, which the test may flush, fill or kill."""
    shared = deployment.env["FANIN_REDIS"]
    with LocalRedis(tmp_path) as server:
        deployment.env["FANIN_REDIS"] = server.url
        yield server
    deployment.env["FANIN_REDIS"] = shared
