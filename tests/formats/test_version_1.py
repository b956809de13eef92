"""What format 1 stored must open in every later release. Add to these; never change them."""

import sqlite3
from contextlib import closing
from pathlib import Path

from fanin.backends.checkpoint import decode_checkpoint
from fanin.engine.accumulator.stored import decode_message
from fanin.engine.joins.packed import unpack
from fanin.schemas.jsontext import dumps, loads
from fanin.service.embedded.core import Core
from tests.commands import apply, on_key, stop
from tests.engine.accumulator import Shard
from tests.support import START_MS, TOPICS, event, reason

FORWARDED_EVENT = (
    "9c0198ac66616e696e2e6576656e7473ae66616e696e2e6576656e74733a3000cf000001968bb7ca00c0c43e7b"
    "226d657267654e6f64654964223a226e222c22657865637574696f6e4964223a2265222c226e6f64654964223a"
    "2241222c227061796c6f6164223a377d90c3a16ea165a66272616e6368a141c0a773756363657373c03c3dc0"
)
FORWARDED_COMMAND = (
    "9501cf000001968bb7ca0000c4287b226f70223a22676574222c2264617461626173654964223a226462222c22"
    "6b6579223a226b227d90"
)
# An `end` that waits for its only shard's one merge, and the word that this has been applied.
PENDING_END = (
    "9601c4287b226f70223a22656e64222c226f6b223a747275652c22657865637574696f6e4964223a2265227d90"
    "a1650101"
)
PROGRESS = "9405a17400ff"
CHECKPOINT = "95018192a1740107028192a1740181a16e0981c4024a6e9302c0c3"


def test_a_store_goes_on_where_it_was(tmp_path):
    with closing(sqlite3.connect(tmp_path / "fanin.sqlite")) as database:
        database.executescript(Path(__file__).with_name("version-1.sql").read_text())
    events = [event("A"), event("A", "ended"), event("C")]
    commands = [apply([5], commandId="c"), {"op": "end", "executionId": "flow"}, stop("p")]
    replies = []
    with closing(Core(TOPICS, tmp_path, lambda: START_MS + 1000)) as core:
        core.take(TOPICS.events, [(None, dumps(value), ()) for value in events])
        core.take(TOPICS.commands, [(None, dumps(value), ()) for value in commands], replies.append)
        (merged,), discarded = core.published([TOPICS.merged]), core.published([TOPICS.discarded])
    result = loads(merged.value)
    assert [branch["payload"] for branch in result["branches"]] == ["x" * 4100, None, None]
    assert result["context"] == "job"
    assert [reason(record) for record in discarded] == ["duplicate", "late"]
    assert [loads(reply.value).get("value") for reply in replies] == [5, 7, None, {"a": {"b": 1}}]


def test_an_end_that_was_under_way_is_answered():
    shard = Shard()
    shard.store.store({b"tt": bytes.fromhex(PENDING_END)})
    shard.inbox.append(bytes.fromhex(PROGRESS))
    ((reply,), left) = shard.read_inbox(), shard.store.entries
    assert (reply["ok"], reply["executionId"], left) == (True, "e", {})


def test_inboxes_and_checkpoints_are_read():
    arrived = unpack(bytes.fromhex(FORWARDED_EVENT))
    assert (arrived.execution, arrived.record.at, arrived.payload) == (
        b"e",
        START_MS,
        b"7",
    )
    assert loads(decode_message.decode(bytes.fromhex(FORWARDED_COMMAND)).text) == on_key("get")
    checkpoint = decode_checkpoint(bytes.fromhex(CHECKPOINT))
    assert (checkpoint.positions, checkpoint.floors) == ({("t", 1): 7}, {("t", 1): {"n": 9}})
    assert checkpoint.migrations[b"Jn"].done
