"""The commands and variables of the chart and of the compose file, run as local processes."""

import json
import sys
from base64 import b64decode
from pathlib import Path

import confluent_kafka
import httpx

from tests.commands import apply
from tests.servers.deployment import clean_environment, http_get
from tests.servers.processes import Process, free_port, until
from tests.support import event, node

from .tools import compose, instruction, pod, render, run

COMPONENTS = ("join", "accumulator", "api")


def start(deployment, name, arguments, env):
    """As the image would, except that the API listens on loopback."""
    (entry,) = json.loads(instruction("ENTRYPOINT"))
    arguments = ["127.0.0.1" if word == "0.0.0.0" else word for word in arguments]
    process = Process(
        [Path(sys.executable).with_name(entry), *arguments],
        deployment.folder / f"{name}.log",
        env=clean_environment() | env,
        cwd=deployment.folder,
    )
    deployment.processes.append(process)
    return process.start()


def wait_for_200(process, port, path):
    process.wait_for(lambda: http_get(port, path)[0] == 200, f"{path} answered")


def join_and_accumulate(deployment, port, token):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/api", timeout=60, trust_env=False) as api:
        assert api.get("/merge-nodes").status_code == 401
        api.headers["Authorization"] = f"Bearer {token}"
        api.post("/merge-nodes", json=node()).raise_for_status()
        api.post("/events", json=[event("A"), event("B")]).raise_for_status()
    deployment.produce([apply([2, 3])], topic="commands")
    assert deployment.follow("merged").wait_for(1)[0].value["outcome"] == "merged"
    assert deployment.follow("replies").wait_for(1)[0].value["value"] == 5


def topics_with_offsets(deployment, group):
    """The topics whose lag KEDA adds up for a trigger that names none."""
    request = confluent_kafka.ConsumerGroupTopicPartitions(group)
    (future,) = deployment.admin.list_consumer_group_offsets([request]).values()
    return {partition.topic for partition in future.result().topic_partitions}


def container_of(objects, component, folder):
    """A pod's container and its variables, with its Secrets mounted below `folder`."""

    def secret(name):
        return {
            key: b64decode(text).decode() for key, text in objects["Secret"][name]["data"].items()
        }

    spec = pod(objects, component)
    (container,) = spec["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    for volume in spec["volumes"]:
        mounted = Path(f"{folder}{mounts[volume['name']]}")
        mounted.mkdir(parents=True, exist_ok=True)
        for source in volume.get("projected", {}).get("sources", ()):
            for key, text in secret(source["secret"]["name"]).items():
                (mounted / key).write_text(text)
    env = {}
    for entry in container["env"]:
        source = entry.get("valueFrom", {}).get("secretKeyRef")
        value = secret(source["name"])[source["key"]] if source else entry["value"]
        env[entry["name"]] = f"{folder}{value}" if value.startswith("/") else value
    return container, env


def test_the_chart(deployment, tmp_path):
    values = {
        "prefix": deployment.prefix,
        "kafka": {
            "servers": deployment.env["FANIN_KAFKA"],
            "config": "security.protocol=PLAINTEXT",
        },
        "redis": {"url": deployment.env["FANIN_REDIS"]},
        "tokens": {"value": "looks:read,does:admin"},
        "api": {"port": free_port()},
        "keda": {"enabled": True},
    }
    started = []
    for component in COMPONENTS:
        # Pods each have their own address, and processes do not.
        objects = render(**values, metricsPort=free_port())
        container, env = container_of(objects, component, tmp_path / component)
        started.append((start(deployment, component, container["args"], env), container))
    for process, container in started:
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            request = container[probe]["httpGet"]
            wait_for_200(process, ports[request["port"]], request["path"])
        assert "# TYPE fanin_" in http_get(ports["http"], "/metrics")[1]

    join_and_accumulate(deployment, values["api"]["port"], "does")

    for kind, source in (("join", "events"), ("accumulator", "commands")):
        (trigger,) = objects["ScaledObject"][f"fanin-{kind}"]["spec"]["triggers"]
        assert "topic" not in trigger["metadata"]
        group = trigger["metadata"]["consumerGroup"]
        topics = {deployment.topic(source), deployment.topic(f"internal.{kind}.inbox")}
        until(
            lambda g=group, t=topics: topics_with_offsets(deployment, g) == t, f"{group}'s offsets"
        )
        deployment.drain(kind)

    for process, container in started:
        process.child.terminate()
        grace_s = pod(objects, container["name"])["terminationGracePeriodSeconds"]
        assert process.child.wait(grace_s / 2) == 0


def test_the_compose_file(deployment, tmp_path):
    services, started = compose(), []
    for name in COMPONENTS:
        port, service = free_port(), services[name]
        local = {
            "kafka:19092": deployment.env["FANIN_KAFKA"],
            "redis://redis:6379": deployment.env["FANIN_REDIS"],
            "/data": str(tmp_path / "data"),
            (inside := "8080" if name == "api" else "9464"): str(port),
        }
        env = {key: local.get(value, value) for key, value in service["environment"].items()}
        arguments = [local.get(word, word) for word in service["command"]]
        process = start(deployment, name, arguments, env | {"FANIN_PREFIX": deployment.prefix})
        check = [
            word.replace(f":{inside}/", f":{port}/") for word in service["healthcheck"]["test"]
        ]
        assert check[:2] == ["CMD", "python"] and check[-1] == f"http://127.0.0.1:{port}/readyz"
        started.append((process, port, check[2:]))
    for process, port, check in started:
        wait_for_200(process, port, "/readyz")
        run(sys.executable, *check)

    join_and_accumulate(deployment, port, (tmp_path / "data/token").read_text().strip())

    for process, _, check in started:
        assert process.stop() == 0
        assert "refused" in run(sys.executable, *check, status=1)
