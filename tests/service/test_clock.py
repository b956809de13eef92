"""The embedded server when its machine's clock jumps."""

from contextlib import closing

import pytest

from fanin.schemas.jsontext import dumps
from fanin.schemas.limits import DAY_MS
from fanin.schemas.nodes import parse_node
from fanin.service.embedded import core as core_module
from fanin.service.embedded.core import KEEP_PUBLISHED_MS, Core
from tests.support import START_MS, TOPICS, event, node


class Server:
    """Times are milliseconds after `START_MS`."""

    def __init__(self, folder):
        self._folder, self.clock = folder, 0
        self._start()
        self.core.define([parse_node(node(timeoutSeconds=5))], apply_to_pending=False)

    def _start(self):
        self.core = Core(TOPICS, self._folder, lambda: START_MS + self.clock)

    def close(self):
        self.core.close()

    def restart(self):
        self.close()
        self._start()

    def send(self, *values, at):
        self.clock = at
        self.core.take(TOPICS.events, [(None, dumps(value), ()) for value in values])

    def merge(self, execution, at):
        self.send(event("A", execution), event("B", execution), at=at)

    def published(self, topic):
        return [(r.key.decode(), r.at - START_MS) for r in self.core.published([topic])]


@pytest.fixture
def server(tmp_path):
    with closing(Server(tmp_path)) as server:
        yield server


@pytest.mark.parametrize("restart", [False, True])
def test_a_deadline_is_on_time_after_a_jump_forward_and_back(server, restart):
    server.merge("ahead", at=DAY_MS)
    if restart:
        server.restart()
    server.send(event("A"), at=1000)
    server.clock = 6001
    server.core.advance()
    assert server.published(TOPICS.timeouts) == [("e", 6001)]


@pytest.mark.parametrize(("back", "now"), [(60_000, 0), (60_001, -60_001)])
def test_time_stands_still_for_a_step_back_of_up_to_a_minute(server, back, now):
    server.clock = -back
    assert server.core.now_ms() == START_MS + now


def test_a_restart_does_not_return_to_the_time_before_it_was_set_back(server):
    server.clock = -61_000
    server.core.advance()
    server.restart()
    server.clock = -50_000
    assert server.core.now_ms() == START_MS - 50_000


def test_what_was_published_stays_in_order_of_time(server):
    for execution, at in (("before", 0), ("ahead", DAY_MS), ("after", 1000)):
        server.merge(execution, at)
    assert server.published(TOPICS.merged) == [("before", 0), ("ahead", 1000), ("after", 1000)]


def test_what_was_published_during_a_jump_does_not_hold_up_the_sweep(server, monkeypatch):
    monkeypatch.setattr(core_module, "_SWEPT_AT_ONCE", 2)
    server.merge("ahead", at=365 * DAY_MS)
    for number in range(5):
        server.merge(number, at=1000)
    server.clock = KEEP_PUBLISHED_MS + 2000
    while server.core.sweep():
        pass
    assert server.published(TOPICS.merged) == []
