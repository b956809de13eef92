"""The same data on users' topics as JSON, and in a schema registry's wire format."""

import io
import json
import random
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial

import fastavro

from fanin.backends.registry.protoc import serialized
from fanin.engine.serdes.framing import frame
from fanin.engine.serdes.kinds import make_serde
from fanin.engine.serdes.serde import Schema
from tests.servers.processes import until
from tests.servers.registry import StandInRegistry

from ..bench import FILLING, NODE, SHARDS, execution_id, written
from ..race import Job, race
from .ratios import have_ended

JOINS, BEHIND = 200_000, 50_000
PAID_AT = datetime(2025, 5, 1, 12, 0, 0, 123_000, UTC)
PAYMENT = {
    "customer": 4_000_000_017,
    "amount": Decimal("1234.50"),
    "currency": "EUR",
    "state": "CAPTURED",
    "paid_at": PAID_AT,
    "card": {"brand": "visa", "last4": 4242},
    "retried": False,
    "tags": ["web", "gift"],
    "note": "x" * 50,
}


def avro_record(name, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


AVRO = avro_record(
    "Payment",
    order="string",
    customer="long",
    amount={"type": "bytes", "logicalType": "decimal", "precision": 19, "scale": 2},
    currency="string",
    state={"type": "enum", "name": "State", "symbols": ["NEW", "CAPTURED"]},
    paid_at={"type": "long", "logicalType": "timestamp-millis"},
    card=avro_record("Card", brand="string", last4="int"),
    retried="boolean",
    tags={"type": "array", "items": "string"},
    note=["null", "string"],
)
PROTOBUF = """syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Payment {
  enum State { NEW = 0; CAPTURED = 1; }
  message Card { string brand = 1; int32 last4 = 2; }
  string order = 1; int64 customer = 2; double amount = 3; string currency = 4; State state = 5;
  google.protobuf.Timestamp paid_at = 6; Card card = 7; bool retried = 8; repeated string tags = 9;
  string note = 10;
}"""
# Every id is as long as this, so one record serves as the pattern for all.
_ID = execution_id(0)
_JSON = {"order": _ID.decode(), **PAYMENT, "amount": 1234.5, "paid_at": "2025-05-01T12:00:00.123Z"}


def as_json(_registry):
    return json.dumps(_JSON, separators=(",", ":")).encode()


def as_avro(registry):
    fastavro.schemaless_writer(out := io.BytesIO(), AVRO, {"order": _ID.decode(), **PAYMENT})
    return frame(registry.register("avro", AVRO), out.getvalue())


def as_protobuf(registry):
    body = make_serde(serialized(Schema("PROTOBUF", PROTOBUF, {}))).encode(as_json(registry))
    return frame(registry.register("protobuf", PROTOBUF, "PROTOBUF"), body)


def on_topics(registry, deployment, pattern):
    for name in "ab":
        deployment.create_topic(name, SHARDS)
    inputs = [deployment.reading(n, n.upper(), executionIdFrom="value.order") for n in "ab"]
    deployment.apply(NODE | {"inputNodes": inputs})
    running = deployment.workers(1, FANIN_SCHEMA_REGISTRY=registry.url)
    # One join first, as a schema is fetched and compiled only once.
    for name in "ab":
        deployment.produce([pattern.replace(_ID, execution_id(JOINS))], name)
    until(have_ended(running, 1), "the first join")
    settings = {"transactional.id": deployment.prefix, "transaction.timeout.ms": 600_000}
    producer, rng = deployment.producer(**FILLING | settings), random.Random(0)
    producer.init_transactions()
    producer.begin_transaction()
    for step in range(JOINS + BEHIND):
        for name, number in (("a", step), ("b", step - BEHIND)):
            if 0 <= number < JOINS:
                value = pattern.replace(_ID, execution_id(number))
                producer.produce(deployment.topic(name), value, partition=rng.randrange(SHARDS))
        if step % 10_000 == 0:
            producer.flush()
    assert producer.flush(120) == 0
    results, is_right = written(deployment, "merged"), have_ended(running, JOINS + 1)
    return Job(
        running, 2 * JOINS, lambda: results() >= JOINS, is_right, producer.commit_transaction, 1
    )


def formats(bench):
    with StandInRegistry() as registry, bench.deployments([], [], []) as deployments:
        patterns = [make(registry) for make in (as_json, as_avro, as_protobuf)]
        jobs = map(partial(on_topics, registry), deployments, patterns)
        plain, avro, protobuf = race(bench, *jobs)
    return {
        "Avro topics, over JSON": avro.rate / plain.rate,
        "Protobuf topics, over JSON": protobuf.rate / plain.rate,
    }
