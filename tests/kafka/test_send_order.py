"""`fanin send` keeps a file's order for each key, on real Kafka."""

import json
import subprocess
from contextlib import contextmanager

import pytest

from fanin.backends.settings import Settings
from fanin.cli import ordered
from fanin.cli.send import send
from fanin.client.connect import connect
from tests.commands import add, on_key, start, stop
from tests.servers.deployment import FANIN, clean_environment
from tests.servers.processes import until

MERGE, SET = [start(), add(5), stop()], on_key("set", value=0)


def lines(*commands):
    return "".join(json.dumps(command) + "\n" for command in commands)


@pytest.fixture(params=["directly", "through a server"])
def way(request, deployment):
    """The variables that send a command that way."""
    if request.param == "directly":
        return {}
    return {"FANIN_URL": deployment.serve(FANIN_TOKENS="t:write").url, "FANIN_TOKEN": "t"}


@contextmanager
def sending_from_a_pipe(env):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*FANIN, "send", "-"], env=clean_environment() | env, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def commands_once_there_are(deployment):
    until(lambda: deployment.topic("commands") in deployment.admin.list_topics(timeout=30).topics)
    return deployment.follow("commands")


def test_a_set_does_not_overtake_a_stop(deployment, way):
    deployment.workers(1, "accumulator")
    deployment.fanin("send", "-", stdin=lines(*MERGE, SET), **way)
    deployment.follow("replies").wait_for(4)
    assert deployment.fanin("get", "db", "k").stdout == "0\n"


async def test_replies_end_the_waits_of_many_merges_on_one_key(
    deployment, way, tmp_path, monkeypatch
):
    # So a reply that is missed fails the test, where it would only have made it slow.
    monkeypatch.setattr(ordered, "SETTLED_AFTER_S", 3600)
    deployment.workers(1, "accumulator")
    paths = [tmp_path / f"{n}.jsonl" for n in range(30)]
    for n, path in enumerate(paths):
        last = stop(n) if n % 10 else {"op": "end", "executionId": "f"}
        path.write_text(
            lines(start(n, "json", executionId=None if n % 10 else "f"), add({"n": n}, n), last)
        )
    settings = Settings(kafka=deployment.env["FANIN_KAFKA"], prefix=deployment.prefix)
    service = await connect(settings, way.get("FANIN_URL"), "t")
    try:
        assert await send(service, list(map(str, paths)), wait=False) == 0
    finally:
        await service.close()
    assert [r.value["n"] for r in deployment.follow("values").wait_for(30)] == list(range(30))


def test_with_no_worker_a_pipe_that_stays_open_holds_up_nothing(deployment, way):
    with sending_from_a_pipe(deployment.env | way) as process:
        process.stdin.write(lines(*MERGE))
        commands = commands_once_there_are(deployment)
        commands.wait_for(3)
        process.stdin.write(lines(SET, start("n"), stop("n"), on_key("get", "other")))
        commands.wait_for(7)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == ("sent 7 commands\n", 0)
    at = {(r.value["op"], r.key): r.timestamp for r in commands.seen}
    assert at["set", b"db/k"] - at["stop", b"m"] >= 1200
    assert at["stop", b"n"] - at["set", b"db/k"] >= 1200
    assert at["get", b"db/other"] < at["stop", b"n"]


def test_a_failure_ends_it_though_its_pipe_is_silent(deployment):
    server = deployment.serve(FANIN_TOKENS="t:write")
    with sending_from_a_pipe({"FANIN_URL": server.url, "FANIN_TOKEN": "t"}) as process:
        process.stdin.write(lines(*(stop(n) for n in range(100))))
        commands = commands_once_there_are(deployment)
        commands.wait_for(2)
        server.kill()
        assert process.wait(60) == 2
        said = process.stderr.read()
    sent = len(commands.to_the_end())
    # The last that reached Kafka may not have been acknowledged.
    assert any(f"-: lines from {n} on may or may not" in said for n in (sent, sent + 1)), said
