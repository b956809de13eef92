import json
import re
from datetime import timedelta
from functools import reduce

import jsonschema

from fanin.client.testing import Driver
from fanin.schemas.documents import WIRE_TYPES, asyncapi, json_schema
from fanin.schemas.jsontext import dumps
from tests.commands import add, start
from tests.support import ROOT, TOPICS, cases, event, node


def test_a_clock_moved_by_hand():
    driver = Driver(ROOT / "examples/checkout/nodes.yaml", start="2025-05-01T12:00:00Z")
    assert driver.report("checkout", 1, "payment") == driver.advance(119.999) == []
    (result,) = driver.advance(timedelta(milliseconds=1))
    assert (result.outcome, result.completed_at) == ("timed_out", "2025-05-01T12:02:00.000Z")
    driver.send(event("inventory", 1, "checkout"), b"junk")
    assert [found.reason for found in driver.discarded + driver.dead_letters] == [
        "late",
        "invalid_event",
    ]


def test_own_topics_changes_and_commands():
    driver = Driver(node(inputs=[{"nodeId": "A", "topic": "t"}, "B"]))
    assert driver.produce("t", {"x": 1}, key="e") == []
    (result,) = driver.define(node(inputs="AB", mode="first"), apply_to_pending=True)
    assert result.payloads() == {"A": {"x": 1}}
    assert driver.command(start(idleSeconds=5)).ok and driver.command(add(2)).ok
    driver.advance(5)
    assert (driver.replies[-1].auto, driver.replies[-1].decoded()) == (True, 2)


def plain(value):
    return json.loads(dumps(value))


def test_the_json_schemas_fit_what_fanin_takes_and_gives():
    check = {
        name: jsonschema.Draft202012Validator(json_schema(kind))
        for name, kind in WIRE_TYPES.items()
    }
    for case in cases("joins", "bundles"):
        for fields in case["nodes"]:
            check["node"].validate(plain(fields))
        for record in case["expect"]:
            if "headers" not in record:
                check["result"].validate(plain(record["value"]))
            elif record["topic"] == "fanin.discarded":
                check["event"].validate(plain(record["value"]))
    driver = Driver()
    for command in (command for case in cases("accumulator") for command in case["commands"]):
        check["reply"].validate(plain(driver.command(command)))
    check["command"].validate(start())
    assert not check["command"].is_valid({"op": "start"})
    assert not check["event"].is_valid(event("A", stauts="failure"))


def test_every_reference_in_the_asyncapi_document_resolves():
    document = asyncapi(TOPICS, "1")
    references = re.findall(r'"\$ref":"#/([^"]+)"', dumps(document).decode())
    assert len(references) > 20
    for reference in references:
        assert reduce(dict.__getitem__, reference.split("/"), document)
