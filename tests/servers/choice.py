"""The servers that most tests share: those named by variables, or containers, or local processes."""

import os
import subprocess
import sys
from contextlib import contextmanager
from functools import cache

import confluent_kafka.admin
import redis
from testcontainers.core.container import DockerContainer

from .kafka import LocalKafka, broker_settings
from .processes import free_port, until
from .programs import KAFKA_VERSION
from .redis import LocalRedis


@cache
def docker_runs():
    # In a process of its own, as the library leaves a socket open when no engine answers.
    asking = "import docker; docker.from_env(timeout=5).ping()"
    return subprocess.run([sys.executable, "-c", asking], capture_output=True).returncode == 0


@contextmanager
def shared_kafka(folder):
    if servers := os.environ.get("FANIN_TEST_KAFKA"):
        yield _answering_kafka(servers, timeout_s=10)
    elif docker_runs():
        port = free_port()
        container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}")
        container.ports["9092"] = ("127.0.0.1", port)
        settings = broker_settings(1) | {
            "node.id": 1,
            "controller.quorum.voters": "1@localhost:9093",
            "listeners": "OUTSIDE://:9092,CONTROLLER://:9093,INSIDE://:9094",
            "advertised.listeners": f"OUTSIDE://127.0.0.1:{port},INSIDE://localhost:9094",
            "listener.security.protocol.map": "OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,INSIDE:PLAINTEXT",
            "inter.broker.listener.name": "INSIDE",
        }
        for name, value in settings.items():
            container.with_env(f"KAFKA_{name.upper().replace('.', '_')}", str(value))
        with container:
            yield _answering_kafka(f"127.0.0.1:{port}")
    else:
        with LocalKafka(folder) as kafka:
            yield _answering_kafka(kafka.servers)


@contextmanager
def shared_redis(folder):
    if url := os.environ.get("FANIN_TEST_REDIS"):
        yield _answering_redis(url, timeout_s=10)
    elif docker_runs():
        port = free_port()
        container = DockerContainer("redis:8")
        container.ports["6379"] = ("127.0.0.1", port)
        with container:
            yield _answering_redis(f"redis://127.0.0.1:{port}")
    else:
        with LocalRedis(folder) as server:
            yield _answering_redis(server.url)


def _answering_kafka(servers, timeout_s=120):
    admin = confluent_kafka.admin.AdminClient({"bootstrap.servers": servers, "log_level": 0})

    def answers():
        try:
            return admin.list_topics(timeout=1).brokers
        except confluent_kafka.KafkaException:
            return False

    until(answers, f"Kafka at {servers}, which these tests need", timeout_s)
    return servers


def _answering_redis(url, timeout_s=60):
    def answers():
        try:
            with redis.Redis.from_url(url) as client:
                return client.ping()
        except redis.RedisError:
            return False

    until(answers, f"Redis at {url.rpartition('@')[2]}, which these tests need", timeout_s)
    return url
