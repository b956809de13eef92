"""What format 2 stores must open in every later release. Add to these; never change them."""

import pytest
from librt.strings import BytesWriter

from fanin.backends.checkpoint import decode_checkpoint, encode_checkpoint
from fanin.engine import parking
from fanin.engine.joins.markers import decode_marker, encode_marker
from fanin.engine.joins.packed import unpack
from fanin.engine.joins.stored import decode_census_entry
from fanin.engine.local import MemoryStore, run_step
from fanin.engine.records import home, home_hint
from fanin.engine.sources import State
from fanin.engine.state import expiry_of, index_of, unexpired
from fanin.engine.step import Step
from fanin.schemas.errors import Misconfigured
from tests.support import START_MS, Joins, event, node

OFFER = (
    "dc00110298a174a3743a3005cd03e8c40165c401379002a16ea165a66272616e6368a141c0a773756363657373c000"
    "000293a66272616e6368a141a174c3c00304"
)
ROW = (
    "024e9aa174a3743a30a16ea66272616e6368c0a773756363657373000093a66272616e6368c0a174000080a8bebbd1"
    "6502652a7b2269223a312c226e223a332c2270223a5b375d7d0202680276020102650206065b375d0006"
)
CHECKPOINT = (
    "9a028192a174010704808081a17494c402696404c2048192a1740181aa6e2f6272616e63682f41039204919202"
    "a16e920390c4036c6f67"
)
PARKED = (
    "00200000000000009195c40165c4027b7d9192a168c40176c093c4116d00000000000000000000000000000000cdede4"
    "cdea60"
)
PARKED_MARKER = "ffffffffffff20000000070000ffffffff121bcbba"
OPEN = (
    "dc00130298a174a3743a3000cf000001968bb7ca00c40165c42d7b2262223a5b2278222c2279225d2c2263223a312c"
    "2264223a313734363130303830393030302c2261223a327d9001a16ea165a46f70656ec0c0a773756363657373c000"
    "010093a46f70656ec0a174c2c000009392a178a179cf000001968bb7ed2802c40131"
)
# What that `open` and a pending branch have left, after the first of two warnings.
SHAPED_JOIN = {
    "6ca8f8d48affea2d3fc2235cf4b99493d830": "ff78fe30ff79fe31ff",
    "416e0065": "000032d176fa3a1f",
    "4a6e0065": (
        "000032d176fda50204020280a8bebbd165d08c010401010000023106743a3000010202790600000000010000"
        "04010100020002d001000000000000d08c01a01f04020202"
    ),
}
RETRY_MARKER = "0196afc47128310000000100000000000000000000000000000002cbba"
MARKERS = {"21000700000fa5cbba": 7, "21000111700000000000000fa5cbba": 70_000}


def test_a_forward_is_read():
    arrived = unpack(bytes.fromhex(OFFER))
    assert (arrived.execution, arrived.version, arrived.is_offer) == (b"e", 2, True)
    assert (arrived.input, arrived.record.value) == (("branch", "A", "t"), b"7")


def test_a_forward_in_a_row_is_read():
    a = unpack(bytes.fromhex(ROW))
    assert (a.node_id, a.execution, a.index, a.count, a.payload) == ("n", b"e", 1, 3, b"[7]")
    assert (a.input, a.status, a.is_picked) == (("branch", None, "t"), "success", True)
    assert (a.record.origin, a.record.at, a.record.key) == ("t:0", START_MS, b"e")
    assert (a.record.value, list(a.record.headers)) == (b'{"i":1,"n":3,"p":[7]}', [("h", b"v")])


def test_a_join_with_terms_of_its_own_is_read():
    arrived = unpack(bytes.fromhex(OPEN))
    assert (arrived.terms, arrived.payload) == ((["x", "y"], START_MS + 9000, 2), b"1")
    joins = Joins(node(inputs="", warnAt=[1, 2]))
    joins.store.store({bytes.fromhex(k): bytes.fromhex(v) for k, v in SHAPED_JOIN.items()})
    warning, result = joins.send(event("y"), at=1500).advance().results
    assert (warning["warnedAt"][17:], result["completedAt"][17:]) == ("02.000Z", "09.000Z")
    assert (result["attempt"], result["context"]) == (2, 1)
    assert result["missingBranches"] == [{"branchIndex": 0, "webhookId": "x"}]
    assert list(joins.store.entries.values()) == [bytes.fromhex(RETRY_MARKER)]
    assert decode_marker(bytes.fromhex(RETRY_MARKER)).attempt == 2


def test_a_checkpoint_is_read():
    checkpoint = decode_checkpoint(bytes.fromhex(CHECKPOINT))
    assert (checkpoint.positions, checkpoint.progress()) == ({("t", 1): 7}, {("t", 1): 3})
    assert (checkpoint.topics["t"].topic_id, checkpoint.topics["t"].revision) == (b"id", 4)
    assert (checkpoint.topics["t"].state, checkpoint.node_log_id) == (State.DENIED, b"log")
    assert (checkpoint.own_usage.in_use, checkpoint.usage.settled) == (((2, "n"),), 3)


def test_a_checkpoint_with_more_fields_is_refused():
    stored = encode_checkpoint(decode_checkpoint(bytes.fromhex(CHECKPOINT)))
    with pytest.raises(Misconfigured, match="upgrade fanin"):
        decode_checkpoint(bytes([stored[0] + 1]) + stored[1:] + b"\0")


def test_markers_and_counts_are_read():
    for body, version in MARKERS.items():
        written = encode_marker(BytesWriter(), "timed_out", version, b"e", 2**40, 2**40 + 5, 1000)
        assert (expiry_of(written), unexpired(written, 0).hex()) == (2**40 + 5005, body)
        marker = decode_marker(written)
        assert marker[:3] == ("timed_out", version, 2**40 + 1000)
        assert marker.published_ms(1000) == 2**40 + 5
    assert decode_census_entry(b"W\0n\x003", bytes(8) + b"12") == ("n", 3, 12)


def test_parked_records_and_their_marker_are_read():
    key, marker_key = bytes.fromhex("50740000000000000000000000000500000001"), b"m" + bytes(16)
    run = parking.decode_run(bytes.fromhex(PARKED))
    (output,) = parking.outputs_of("t", run)
    assert (parking.parked_topic(index_of(key)), parking.count_in(key)) == ("t", 1)
    assert (output.key, output.value, list(output.headers)) == (b"e", b"{}", [("h", b"v")])
    store = MemoryStore()
    store.store({marker_key: bytes.fromhex(PARKED_MARKER)})
    assert decode_marker(store.entries[marker_key]).is_parked
    run_step(store, step := Step(500_000), parking.unpark({key: run}, step))
    marker = decode_marker(store.entries[marker_key])
    assert (marker[:3], marker.published_ms(60_000)) == (("merged", 7, 60_900), 500_000)


@pytest.mark.parametrize("shards", [1, 12, 16, 24, 48, 64, 96])
def test_a_marker_says_where_its_home_would_be(shards):
    for body in MARKERS:
        assert int(body[-4:], 16) % shards == home_hint(b"e") % shards == home(b"e", shards)
