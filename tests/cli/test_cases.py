"""The worked examples of the contract, through the command."""

import pytest

from fanin.schemas.jsontext import dumps, loads
from tests.servers.deployment import fanin
from tests.support import cases


def titled(*names):
    return pytest.mark.parametrize("case", cases(*names), ids=lambda case: case["title"])


def run(case, folder, *flags):
    (folder / "nodes.json").write_bytes(dumps(case["nodes"]))
    lines = [
        line.encode() if isinstance(line, str) else dumps(line) for line in case.get("events", [])
    ]
    (folder / "events.jsonl").write_bytes(b"\n".join(lines))
    return fanin("run", *flags, folder / "nodes.json", folder / "events.jsonl")


def essence(record):
    headers = record.get("headers", {})
    if "fanin.reason" in headers:
        return dumps(
            [
                record["topic"],
                headers["fanin.reason"],
                headers.get("fanin.outcome"),
                record["value"],
            ]
        )
    return dumps([record["topic"], record["key"], sorted(record["value"].items())])


@titled("joins", "bundles")
def test_join(case, tmp_path):
    done = run(case, tmp_path, "--all")
    printed = [loads(line) for line in done.stdout.splitlines()]
    assert sorted(map(essence, printed)) == sorted(map(essence, case["expect"]))
    assert done.returncode == any(record["topic"] == "fanin.dead-letters" for record in printed)
    if "stdout" in case or "stderr" in case:
        plain = run(case, tmp_path)
        results = [record["value"] for record in printed if not record["headers"]]
        assert [loads(line) for line in plain.stdout.splitlines()] == results
        for stream in ("stdout", "stderr"):
            assert all(text in getattr(plain, stream) for text in case.get(stream, []))


@titled("refused-nodes")
def test_refused_node(case, tmp_path):
    done = run(case, tmp_path)
    assert done.returncode == 2
    assert case["refused"] in done.stderr
