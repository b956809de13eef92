"""Topics in a schema registry's wire format, written and read back by Confluent's serializers."""

import json
import struct
import time
from decimal import Decimal

import psutil
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.api_pb2 import Method

from tests.servers.processes import until
from tests.servers.registry import StandInRegistry
from tests.servers.site import TOKENS, Site
from tests.support import event, node

PASSWORD = "a-s3cret"
AMOUNT = {"type": "bytes", "logicalType": "decimal", "precision": 19, "scale": 2}
LARGE = Decimal("12345678901234567.89")


def avro(name, /, **fields):
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return json.dumps({"type": "record", "name": name, "fields": listed})


def long(number):
    return struct.pack(">q", number)


@pytest.fixture
def registry(deployment):
    with StandInRegistry(login=("fanin", PASSWORD)) as registry:
        url = registry.url.replace("//", f"//fanin:{PASSWORD}@")
        deployment.env["FANIN_SCHEMA_REGISTRY"] = url
        with SchemaRegistryClient({"url": url}) as registry.client:
            yield registry
    assert not any(PASSWORD in process.output() for process in deployment.processes)


def written(serializer, value, topic="t", field=MessageField.VALUE, headers=None):
    return serializer(value, SerializationContext(topic, field, headers))


def fetches(registry):
    return {path: count for path, count in registry.requests.items() if "/schemas/" in path}


def test_three_services_join_and_what_is_published_is_avro(deployment, registry):
    ready = registry.register("ready-value", avro("Ready", order="long", total=AMOUNT, by="string"))
    value = {"order": "{{ to_number(executionId) }}", "total": "{{ payloads.pay.amount }}"}
    entry = {"topic": deployment.topic("ready"), "subject": "ready-value"}
    entry["value"] = value | {"by": "{{ payloads.stock.name }}"}
    inputs = [
        deployment.reading("payments", "pay", keyFormat="long"),
        deployment.reading("stock", "stock", keyFormat="registry", executionIdFrom="key.id"),
        deployment.reading("fraud", "fraud", keyFormat="long"),
    ]
    for name in ("payments", "stock", "fraud"):
        deployment.create_topic(name, 3)
    path = deployment.folder / "wrong.json"
    path.write_text(json.dumps(node(inputs=inputs, publish=[entry | {"subject": "raedy"}])))
    said = deployment.fanin("apply", path, status=2).stderr
    assert "publish[0].subject" in said and "raedy" in said
    said = deployment.fanin("apply", path, status=2, FANIN_SCHEMA_REGISTRY="").stderr
    assert "FANIN_SCHEMA_REGISTRY" in said
    deployment.apply(node(inputs=inputs, publish=[entry]))
    deployment.workers(1)
    registry.requests.clear()

    client = registry.client
    old = AvroSerializer(client, avro("Paid", amount=AMOUNT))
    new = AvroSerializer(client, avro("Paid", card="string", amount=["null", AMOUNT]))
    keys = AvroSerializer(client, avro("Key", id="long"))
    stock = ProtobufSerializer(Method, client)
    in_header = {"schema.id.serializer": header_schema_id_serializer}
    fraud = [JSONSerializer('{"title": "F"}', client, conf=conf) for conf in ({}, in_header)]
    orders = [2**62 + n for n in range(20)]
    for order in orders:
        amount = None if order == orders[-1] else LARGE
        paid = written(new if order % 2 else old, {"amount": amount, "card": "visa"})
        deployment.produce([paid], "payments", lambda _, order=order: long(order))
        key = written(keys, {"id": order}, field=MessageField.KEY)
        deployment.produce([written(stock, Method(name="north"), "s")], "stock", lambda _, k=key: k)
        checked = written(fraud[order % 2], {"risk": 0.5}, "f", headers=(headers := []))
        deployment.produce([checked], "fraud", lambda _, order=order: long(order), headers=headers)

    results = {own.key: own for own in deployment.follow("merged").wait_for(20)}
    assert b'"payload":{"amount":12345678901234567.89}' in results[b"%d" % orders[0]].raw
    assert b'{"card":"visa","amount":12345678901234567.89}' in results[b"%d" % orders[1]].raw
    for result in results.values():
        _, stocked, checked = (branch["payload"] for branch in result.value["branches"])
        assert (stocked["name"], stocked["request_streaming"]) == ("north", False)
        assert checked == {"risk": 0.5}
    assert set(fetches(registry).values()) == {1}
    assert sum(n for p, n in registry.requests.items() if p.endswith("/versions/latest")) == 1

    records = deployment.follow("ready").wait_for(19)
    assert {own.raw[:5] for own in records} == {b"\0" + ready.to_bytes(4)}
    read = [written(AvroDeserializer(client), own.raw, "ready") for own in records]
    assert sorted(read, key=lambda own: own["order"]) == [
        {"order": order, "total": LARGE, "by": "north"} for order in orders[:-1]
    ]
    (letter,) = deployment.follow("dead-letters").wait_for(1)
    assert (letter.reason, letter.headers["fanin.executionId"]) == ("unpublishable", str(order))
    assert f"does not fit schema {ready}: total" in letter.headers["fanin.message"]


def test_what_cannot_be_decoded_is_a_dead_letter_with_its_bytes(deployment, registry):
    nulls = {"type": "array", "items": "null"}
    prefix = b"\0" + registry.register("t", avro("R", name="string", more=nulls)).to_bytes(4)
    broken = b"\0" + registry.register("broken", '{"type": "nothing"}').to_bytes(4)
    gigabytes = b"\xfe\xff\xff\xff\x3f"
    bad = {
        b"\0\0\0\0\3\2a\0": "has no schema",
        b"\0\xff\xff\xff\xff": "has no schema",
        broken + b"\0": "cannot be used",
        prefix + b"\x08ab": "by schema 1",
        prefix + gigabytes + b"a": "by schema 1",
        prefix + b"\2a" + gigabytes + b"\0": "by schema 1",
    }
    deployment.create_topic("t")
    deployment.apply(node(inputs=[deployment.reading("t", executionIdFrom="value.name")]))
    (worker,) = deployment.workers(1)
    process = psutil.Process(worker.child.pid)
    process.rlimit(psutil.RLIMIT_DATA, (process.memory_info().data + 400_000_000,) * 2)
    deployment.produce([*list(bad) * 100, prefix + b"\2a\0", prefix + b"\2a\0"], "t")
    letters, results = deployment.follow("dead-letters"), deployment.follow("merged")
    assert [own.raw for own in letters.wait_for(600)] == list(bad) * 100
    assert all(bad[own.raw] in own.headers["fanin.message"] for own in letters.seen)
    assert results.wait_for(1)[0].key == b"a"
    assert deployment.follow("discarded").wait_for(1)[0].raw == prefix + b"\2a\0"
    assert registry.requests["/schemas/ids/3"] < 10

    # The id that was unknown a moment ago is given to a schema.
    assert registry.register("t", avro("R", name="string")) == 3
    deployment.produce([b"\0\0\0\0\3\2b"], "t")
    assert results.wait_for(2)[1].key == b"b"


def test_a_record_that_lacks_its_schema_holds_up_none_before_it_or_beside_it(deployment, registry):
    good = b"\0" + registry.register("t", '"string"').to_bytes(4)
    registry.answer = lambda path, _: path.endswith("/2") and (403, {"error_code": 40301})
    deployment.create_topic("junk", 24)
    deployment.create_topic("t")
    deployment.apply(
        *(node(t, [deployment.reading(t, timeFrom="read")]) for t in ("junk", "t")),
    )
    junk = [b"\0" + number.to_bytes(4) for number in range(100, 1100)]
    deployment.produce(junk, "junk", partition=lambda value: value[4] % 24)
    (worker,) = deployment.workers(1)
    deployment.follow("dead-letters").wait_for(len(junk))
    assert "a schema wait" not in worker.output()
    assert max(fetches(registry).values()) == 1
    deployment.produce([good + b"\2a", b"\0\0\0\0\2"], "t", lambda _: b"k")
    assert deployment.follow("merged").wait_for(1)[0].value["branches"][0]["payload"] == "a"
    until(lambda: "(403 Forbidden); it was asked for the schema 2" in worker.output(), "the log")


@pytest.mark.parametrize("outage", ["stopped", "refusing the login"])
def test_an_outage_holds_only_the_nodes_that_need_it(deployment, registry, outage):
    versions = [avro("R", order="string", **{f"v{n}": "null"}) for n in range(2)]
    prefixes = [b"\0" + registry.register("t", own).to_bytes(4) for own in versions]
    registry.register("out", '"string"')
    deployment.create_topic("t", 4, message_timestamp_type="LogAppendTime")
    inputs = ["A", deployment.reading("t", "B", executionIdFrom="value.order")]
    entry = {"topic": deployment.topic("out"), "subject": "out", "value": "{{ executionId }}"}
    deployment.apply(
        node(inputs=inputs, timeoutSeconds=2), node("other", timeoutSeconds=1, publish=[entry])
    )
    (worker,) = deployment.workers(1)
    results = deployment.follow("merged", "timeouts")

    def send(version, numbers):
        """A tenth of the orders never complete."""
        orders = [b"%d" % n for n in numbers if n % 10]
        deployment.produce([prefixes[version] + bytes([2 * len(n)]) + n for n in orders], "t")
        deployment.produce([event("A", n) for n in numbers])

    send(0, range(1000))
    deployment.follow("merged").wait_for(900)
    if outage == "stopped":
        registry.stop()
    else:
        registry.login = ("fanin", "another")
    for start in range(1000, 3000, 200):
        send(1, range(start, start + 100))
        send(0, range(start + 100, start + 200))
    sent_at = time.monotonic()

    deployment.produce(
        [event("A", "m", "other"), event("B", "m", "other"), event("A", "t", "other")]
    )
    until(lambda: results.poll() is None or {b"m", b"t"} <= {own.key for own in results.seen})
    until(lambda: worker.metric("fanin_schema_registry_down"), "the metric to say so")
    assert "a schema wait" in worker.output() and registry.url in worker.output()
    said = deployment.fanin("doctor", status=1, FANIN_SCHEMA_REGISTRY="").stdout
    assert f"{deployment.topic('t')} has records whose schema cannot be fetched" in said
    assert f"1 record(s) for {deployment.topic('out')} are parked" in said
    assert PASSWORD not in said
    until(lambda: time.monotonic() > sent_at + 3, "every deadline to pass")
    assert all(not own.key.isdigit() or int(own.key) < 1000 for own in results.to_the_end())

    registry.login = ("fanin", PASSWORD)
    if outage == "stopped":
        registry.start()
    outcomes = {own.key: own.value["outcome"] for own in results.wait_for(3002)}
    wanted = {b"%d" % n: "merged" if n % 10 else "timed_out" for n in range(3000)}
    assert outcomes == wanted | {b"m": "merged", b"t": "timed_out"}
    assert [own.raw for own in deployment.follow("out").wait_for(1)] == [b"\0\0\0\0\3\2m"]
    assert not deployment.follow("dead-letters", "discarded").to_the_end()
    until(lambda: not worker.metric("fanin_schema_registry_down"), "the metric to clear")
    assert "cannot be fetched" not in deployment.fanin("doctor").stdout


def test_replay_and_reopen_decode_as_the_workers_do(deployment, registry):
    deployment.create_topic("payments")
    inputs = [deployment.reading("payments", executionIdFrom="value.order"), "B"]
    deployment.apply(node(inputs=inputs, timeoutSeconds=0.2))
    deployment.workers(1)
    deployment.produce([event("B", 17)])
    deployment.follow("timeouts").wait_for(1)
    serializer = AvroSerializer(registry.client, avro("Payment", order="long", amount=AMOUNT))
    unknown = b"\0" + struct.pack(">i", 999) + b"\2"
    deployment.produce([written(serializer, {"order": 17, "amount": LARGE}), unknown], "payments")
    deployment.follow("discarded").wait_for(1)

    deployment.apply(node(inputs=inputs))
    replayed = deployment.fanin("replay", deployment.folder / "nodes.json", "--since", "1h")
    assert f'"payload":{{"order":17,"amount":{LARGE}}}' in replayed.stdout
    assert "has no schema 999" in replayed.stderr
    blind = deployment.fanin("reopen", "n", 17, status=1, FANIN_SCHEMA_REGISTRY="")
    assert "FANIN_SCHEMA_REGISTRY is not set" in blind.stderr
    deployment.fanin("reopen", "n", 17)
    (result,) = deployment.follow("merged").wait_for(1)
    assert f'"payload":{{"order":17,"amount":{LARGE}}}'.encode() in result.raw


def test_a_preview_decodes_keys_and_values(deployment, registry):
    deployment.create_topic("payments")
    keys = AvroSerializer(registry.client, avro("Key", id="long"))
    paid = written(AvroSerializer(registry.client, avro("Paid", card="string")), {"card": "visa"})
    key = written(keys, {"id": 17}, field=MessageField.KEY)
    deployment.produce([paid], "payments", lambda _: key)
    binding = deployment.reading("payments", keyFormat="registry", executionIdFrom="key.id")
    with Site(deployment.serve(FANIN_TOKENS=TOKENS)).http() as api:
        found = api.post("/api/bindings/preview", json={"kind": "input", "binding": binding})
    (own,) = found.json()["records"]
    assert own["event"]["executionId"] == "17"
    assert own["event"]["payload"] == own["record"]["value"] == {"card": "visa"}
