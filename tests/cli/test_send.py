"""When `fanin send` waits, and what it says when it fails, against a service that is scripted."""

import asyncio
import json

import pytest

from fanin.cli import ordered, schedule
from fanin.cli.send import send
from fanin.schemas.errors import Unavailable
from tests.commands import add, on_key, start, stop
from tests.support import event

SET, OTHER = on_key("set", value=0), on_key("set", "other", value=0)
MERGE = [start(), add(5), stop()]


class Service:
    def __init__(self, receipt="receipt", replies=True, fails_at=None):
        self.receipt, self.replies, self.fails_at = receipt, replies, fails_at
        self.sent, self.times, self.waits = [], [], 0

    async def submit_for_receipt(self, texts):
        if len(self.sent) == self.fails_at:
            raise Unavailable("down")
        self.sent.append(list(map(json.loads, texts)))
        self.times.append(asyncio.get_running_loop().time())
        return self.receipt

    send = submit = submit_for_receipt

    async def replied(self, receipt, wait_s):
        self.waits += 1
        if isinstance(self.replies, Exception):
            raise self.replies
        return self.replies


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(service, **files):
        for name, lines in files.items():
            (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in lines))
        return asyncio.run(send(service, list(files), wait=False))

    return run


@pytest.fixture
def only_replies_end_a_wait(monkeypatch):
    monkeypatch.setattr(ordered, "SETTLED_AFTER_S", 3600)


def test_a_file_with_no_conflicts_does_not_wait(run, only_replies_end_a_wait):
    service = Service(replies=False)
    assert run(service, a=[*MERGE, OTHER]) == 0
    assert (service.sent, service.waits) == ([[*MERGE, OTHER]], 0)


def test_the_embedded_store_does_not_wait(run, only_replies_end_a_wait):
    service, many = Service(receipt=None), [stop(f"m{n}") for n in range(50)]
    run(service, a=many, b=many)
    assert (service.sent, service.waits) == ([many[:1], many[1:], many], 0)


def test_replies_end_the_wait_across_files(run, only_replies_end_a_wait):
    service = Service()
    run(service, a=MERGE, b=[SET, event("A"), OTHER])
    assert (service.sent, service.waits) == ([MERGE, [event("A")], [OTHER], [SET]], 1)


@pytest.mark.parametrize("replies", [False, Unavailable("cannot be read")])
def test_without_replies_the_wait_is_not_cut_short(run, replies):
    service = Service(replies=replies)
    assert run(service, a=[*MERGE, SET]) == 0
    assert service.sent == [MERGE, [SET]]
    assert service.times[1] - service.times[0] >= 1.199


def test_reading_pauses_while_too_many_are_held(run, monkeypatch, only_replies_end_a_wait):
    monkeypatch.setattr(schedule, "MAX_HELD", 2)
    service = Service()
    run(service, a=[*MERGE, SET, SET, OTHER])
    assert service.sent == [MERGE, [SET, SET], [OTHER]]


@pytest.mark.parametrize(
    ("files", "fails_at", "doubt"),
    [
        ({"a": [*MERGE, SET]}, 0, "a: lines from 1 on may or may not have been sent"),
        ({"a": [*MERGE, SET, OTHER]}, 1, "a: lines from 4 on may or may not have been sent"),
        ({"a": [*MERGE, SET, event("A")]}, 1, "a: lines from 4 on may or may not have been sent"),
        ({"a": MERGE, "b": [OTHER, SET]}, 2, "b: lines from 2 on may or may not have been sent"),
        (
            {"a": [*MERGE, SET], "b": [OTHER]},
            1,
            "a: lines from 4 on may or may not have been sent, "
            "and the same holds for the files after it, up to b",
        ),
    ],
)
def test_a_failure_names_the_first_line_that_was_held(run, files, fails_at, doubt):
    with pytest.raises(Unavailable) as failure:
        run(Service(replies=False, fails_at=fails_at), **files)
    assert str(failure.value) == f"down\n{doubt}"
