"""Unsafe set-ups, `fanin doctor`, lag, metrics and traces."""

import json
import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.servers.deployment import http_get
from tests.servers.processes import free_port, until
from tests.servers.programs import run_java
from tests.support import chained, event, node

from .timing import id_at_home_in, keyed

ROOMY = {"max_message_bytes": 2**24}


def refusal(deployment, **env):
    return deployment.fanin("worker", "join", status=2, FANIN_METRICS_PORT="0", **env).stderr


@pytest.mark.parametrize(
    ("topic", "partitions", "config", "fix"),
    [
        ("events", 4, {}, "--add-config message.timestamp.type=LogAppendTime"),
        ("internal.join.changelog", 4, ROOMY, "--add-config cleanup.policy=compact"),
        (
            "internal.join.changelog",
            5,
            {"cleanup_policy": "compact", **ROOMY},
            "another FANIN_PREFIX",
        ),
        ("internal.join.inbox", 4, ROOMY, "--add-config retention.ms=-1"),
        ("dead-letters", 1, {"max_message_bytes": 900_000}, "--add-config max.message.bytes="),
    ],
)
def test_an_unsafe_topic_is_refused_with_its_fix(deployment, topic, partitions, config, fix):
    deployment.create_topic(topic, partitions, **config)
    said = refusal(deployment)
    assert deployment.topic(topic) in said
    assert fix in said


def test_the_fix_works_as_it_is_printed(deployment):
    deployment.create_topic("events", 4)
    command = re.search(r"kafka-configs\.sh (.*=LogAppendTime)", refusal(deployment))[1]
    typed = command.replace("$FANIN_KAFKA", deployment.env["FANIN_KAFKA"])
    run_java("kafka.admin.ConfigCommand", *shlex.split(typed))
    deployment.worker().wait_until_ready()


def test_eviction_and_another_shard_count_are_refused(deployment, own_redis):
    deployment.apply(node())
    assert "set it to 4" in refusal(deployment, FANIN_SHARDS="5")
    with deployment.redis() as client:
        client.config_set("maxmemory-policy", "allkeys-lru")
        # As on hosted servers.
        client.acl_setuser("default", enabled=True, commands=["-config"])
    said = refusal(deployment)
    assert "allkeys-lru" in said
    assert "set it to noeviction or volatile-lru" in said
    assert "CONFIG" not in said


def test_doctor(deployment, own_redis):
    assert "no deployment" in deployment.fanin("doctor", status=1).stdout
    assert (
        "check FANIN_KAFKA"
        in deployment.fanin("doctor", status=1, FANIN_KAFKA=f"127.0.0.1:{free_port()}").stdout
    )
    deployment.create_topic("small")
    deployment.apply(node(inputs="A"), node("waits", outputTopic=deployment.topic("small")))
    (worker,) = deployment.workers(1)
    deployment.produce([event("A", n) for n in range(500)])
    deployment.drain()
    healthy = deployment.fanin("doctor").stdout
    assert "1 join worker(s) have 0 records to read" in healthy
    assert f"--topic {deployment.topic('small')} --add-config max.message.bytes" in healthy

    deployment.produce([event("A", to="waits")])
    deployment.drain()
    worker.stop()
    deployment.produce([event("A", n) for n in range(10_001)])
    deployment.alter_topic("events", message_timestamp_type="CreateTime")
    with deployment.redis() as client:
        client.config_set("maxmemory", 50_000_000, "maxmemory-policy", "allkeys-lfu")
    sick = deployment.fanin("doctor", status=1).stdout
    for fix in (
        "LogAppendTime",
        "noeviction",
        "lower rememberSeconds",
        "start `fanin worker join`",
        "add workers",
    ):
        assert fix in sick


def test_doctor_and_the_metrics_see_held_timeouts(deployment):
    deployment.apply(node(timeoutSeconds=0.1))
    producer = deployment.producer(**{"transactional.id": deployment.prefix})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(deployment.topic("events"), "{}", partition=0)
    producer.flush()
    # In place, so that its join opens, and it is the timeout that waits.
    deployment.produce([event("A", id_at_home_in(deployment, 1, "e"))], key=keyed)
    (worker,) = deployment.workers(1)
    until(lambda: worker.metric("fanin_timeouts_held_seconds") > 10.5)
    assert worker.metric('fanin_waiting_joins{node="n"}') == 1
    assert "timeouts have been held" in deployment.fanin("doctor", status=1).stdout
    producer.abort_transaction()
    until(lambda: worker.metric('fanin_timeout_missing_branches_total{branch="B",node="n"}') == 1)
    exposed = http_get(worker.port, "/metrics")[1]
    assert 'fanin_join_duration_seconds_bucket{le="0.01",node="n"} 0' in exposed
    assert 'fanin_join_duration_seconds_bucket{le="0.1",node="n"} 1' in exposed
    assert all("level" in json.loads(line) for line in worker.output().splitlines())


def test_kafkas_own_tool_sees_the_lag_rise_and_return_to_0(deployment):
    def lag():
        flags = [
            "--bootstrap-server",
            deployment.env["FANIN_KAFKA"],
            "--describe",
            "--group",
            f"{deployment.prefix}.join",
        ]
        table = run_java("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand", *flags)
        rows = [line.split() for line in table.splitlines() if line.startswith(deployment.prefix)]
        assert len(rows) == 2 * deployment.shards
        return sum(int(row[5]) for row in rows)

    deployment.apply(node())
    (worker,) = deployment.workers(1)
    deployment.produce([event("A", "first")])
    deployment.drain()
    worker.stop()
    deployment.produce([event("A", n) for n in range(5000)])
    assert lag() == 5000
    deployment.workers(1)
    until(lambda: lag() == 0)


def test_a_result_carries_its_openers_trace_and_a_span_links_to_the_branches(deployment):
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(
                self.rfile.read(int(self.headers["Content-Length"]))
            )
            spans.extend(
                span for r in request.resource_spans for s in r.scope_spans for span in s.spans
            )
            self.send_response(200)
            self.end_headers()

    first, second = (f"00-{digit * 32}-{digit * 16}-01" for digit in "12")
    deployment.apply(node(), node("down", [chained("n")]))
    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        deployment.workers(1, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_BSP_SCHEDULE_DELAY="50")
        deployment.produce(
            [event("A")], partition=lambda _: 0, headers={"traceparent": first, "tracestate": "a=b"}
        )
        deployment.produce([event("B")], partition=lambda _: 0, headers={"traceparent": second})
        deployment.produce([event("A", "plain"), event("B", "plain")])
        results = deployment.follow("merged").wait_for(4)
        until(lambda: len(spans) == 2)
        collector.shutdown()
    traced = {"traceparent": first, "tracestate": "a=b"}
    assert all(record.headers == (traced if record.key == b"e" else {}) for record in results)
    span = next(span for span in spans if span.name == "join n")
    assert (span.trace_id.hex(), [link.span_id.hex() for link in span.links]) == (
        "1" * 32,
        ["1" * 16, "2" * 16],
    )
