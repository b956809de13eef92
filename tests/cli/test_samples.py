"""Dumps of topics, and the other forms of a file, through the commands."""

import gzip
import json

import pytest

from tests.commands import apply
from tests.servers.deployment import fanin
from tests.support import START_MS, event, node

PAID = {"executionIdFrom": "value.id", "where": {"headers.kind": "paid"}}
ON_TOPICS = node(inputs=[{"nodeId": name, "topic": name, **PAID} for name in "ab"])


def kcat(topic, value, at=0, kind="paid"):
    place = {"topic": topic, "partition": 0, "offset": 7, "tstype": "create", "ts": START_MS + at}
    text = value if value is None or isinstance(value, str) else json.dumps(value)
    return place | {"broker": 1, "headers": ["kind", kind], "key": None, "payload": text}


@pytest.fixture
def run(tmp_path):
    def run(nodes, *arguments, **files):
        (tmp_path / "nodes.json").write_text(json.dumps(nodes))
        for name, lines in files.items():
            texts = [line if isinstance(line, str) else json.dumps(line) for line in lines]
            (tmp_path / name).write_text("\n".join(texts))
        return fanin("run", "nodes.json", *arguments, cwd=tmp_path)

    return run


def seconds(done):
    """When each branch of the only result was received, within its minute."""
    branches = json.loads(done.stdout)["branches"]
    assert all(branch["receivedAt"].startswith("2025-05-01T12:00:") for branch in branches)
    return {branch["webhookId"]: float(branch["receivedAt"][17:-1]) for branch in branches}


def test_a_kcat_dump_passes_a_where_and_keeps_its_payload_and_time(run):
    payload = '{"id":"e",  "price": 19.90, "name": "\\u00e9é"}'
    a, b = [kcat("a", payload)], [kcat("b", {"id": "e"}, at=2000)]
    done = run(ON_TOPICS, "--topic=a=a", "--topic=b=b", a=a, b=b)
    assert done.stderr == "2 events: 1 merged, 0 discarded, 0 dead letters, 0 waiting\n"
    assert seconds(done) == {"a": 0, "b": 2}
    assert payload in done.stdout


def test_the_summary_counts_what_no_binding_took(run):
    a = [kcat("a", {"id": "e"}, kind="refunded"), kcat("a", None)]
    done = run(ON_TOPICS, "--topic=a=a", a=a)
    summary = "2 events: 2 that no binding took, 0 discarded, 0 dead letters, 0 waiting\n"
    assert (done.returncode, done.stderr) == (0, summary)


def test_a_dump_of_a_topic_with_another_name_is_read_as_the_one_given(run):
    a, b = [kcat("prod.a", {"id": "e"})], [kcat("b", {"id": "e"})]
    done = run(ON_TOPICS, "--topic=a=a", "--topic=b=b", a=a, b=b)
    assert seconds(done) == {"a": 0, "b": 0}
    assert "a: its records of prod.a are read as records of a" in done.stderr


def test_a_dump_of_two_topics_gives_each_its_own(run):
    both = [kcat("b", {"id": "e"}, at=1000), kcat("a", {"id": "e"})]
    done = run(ON_TOPICS, "--topic=a=both", "--topic=b=both", both=both)
    assert seconds(done) == {"a": 0, "b": 1}
    assert "--topic a=both leaves out 1 record of b" in done.stderr
    assert "2 events: 1 merged, 0 discarded" in done.stderr


def test_a_dump_that_leaves_in_doubt_which_topic_is_meant_is_refused(run):
    done = run(ON_TOPICS, "--topic=a=a", a=[kcat("c", {"id": "e"}), kcat("a", {"id": "e"})])
    assert (done.returncode, done.stdout) == (2, "")
    assert "a:2: the file has records of c and of a" in done.stderr


def test_a_value_with_a_topic_of_its_own_stays_a_value(run):
    reading = node(inputs=[{"nodeId": "a", "topic": "a", "executionIdFrom": "value.topic"}])
    value = {"topic": "kitchen", "value": 21, "timestamp": 5}
    done = run(reading, "--topic=a=a", a=[value])
    assert json.loads(done.stdout)["branches"][0]["payload"] == value


def test_a_record_that_is_cut_short_is_a_dead_letter_whatever_the_where(run):
    whole = json.dumps(kcat("a", {"id": "e"}))
    done = run(
        ON_TOPICS, "--topic=a=a", "--topic=b=b", a=[whole[:-9], whole], b=[kcat("b", {"id": "e"})]
    )
    assert done.stderr.startswith("a:1: invalid_event: not JSON")
    assert "3 events: 1 merged, 0 discarded, 1 dead letter" in done.stderr


def test_an_events_file_may_mix_events_with_records_of_any_topic(run):
    lines = [
        kcat("staging.events", event("A", receivedAt=5), at=1000),
        {"topic": "fanin.events", "value": event("B", receivedAt=START_MS + 2000)},
        kcat("a", {"id": "e"}, at=3000),
        event("C"),
    ]
    done = run(node(inputs=[*"ABC", {"nodeId": "a", "topic": "a", **PAID}]), "f", f=lines)
    assert seconds(done) == {"A": 1, "B": 2, "a": 3, "C": 3}


def test_a_dead_letter_has_the_record_and_not_its_envelope(run):
    done = run(node(), "--all", "f", f=["", kcat("fanin.events", {"no": 1}) | {"key": "k"}])
    letter = json.loads(done.stdout)
    assert (letter["key"], letter["value"]) == ("k", {"no": 1})
    assert (letter["headers"]["kind"], letter["headers"]["fanin.source"]) == ("paid", "f:2")


def test_received_at_may_be_a_number(run):
    lines = [event("A", receivedAt=1746100800.007), event("B", receivedAt="1746100801000000")]
    assert seconds(run(node(), "f", f=lines)) == {"A": 0.007, "B": 1}


def test_lines_before_the_first_time_have_that_time(run):
    g = [event("B"), event("C", receivedAt=START_MS + 1000), event("D", receivedAt=START_MS + 2000)]
    done = run(node(inputs="ABCD"), "f", "g", f=[event("A")], g=g)
    assert seconds(done) == {"A": 1, "B": 1, "C": 1, "D": 2}


def test_a_topic_with_times_of_its_own_takes_none_from_another(run):
    untimed = {"topic": "b", "headers": {"kind": "paid"}, "value": {"id": "e"}}
    a, b = [kcat("a", {"id": "e"}, at=9000)], [untimed, kcat("b", None, at=1000)]
    assert seconds(run(ON_TOPICS, "--topic=a=a", "--topic=b=b", a=a, b=b)) == {"a": 9, "b": 1}


def test_ties_go_by_topic_then_file_then_line(run):
    every = [node(name, [{"nodeId": name, "topic": name, **PAID}]) for name in "ab"]
    ids = {"b": ["b1"], "z": ["z2", "z1"], "y": ["y1"]}
    files = {f: [kcat("b" if f == "b" else "a", {"id": one}) for one in ids[f]] for f in ids}
    done = run(every, "--topic=b=b", "--topic=a=z", "--topic=a=y", **files)
    order = [json.loads(line)["executionId"] for line in done.stdout.splitlines()]
    assert order == ["z2", "z1", "y1", "b1"]


def test_accumulate_takes_a_compressed_array_of_envelopes(tmp_path):
    items = [kcat("fanin.commands", apply([1])), {"topic": "t", "value": apply([2])}, apply([4])]
    (tmp_path / "c.json.GZ").write_bytes(gzip.compress(json.dumps(items, indent=2).encode()))
    done = fanin("accumulate", tmp_path / "c.json.GZ")
    assert [json.loads(line)["value"] for line in done.stdout.splitlines()] == [1, 3, 7]


def test_send_takes_envelopes_over_several_lines(tmp_path):
    items = [kcat("fanin.commands", apply([3])), kcat("fanin.events", event("A")), kcat("t", None)]
    text = "\n".join(json.dumps(item, indent=2) for item in items)
    fanin("accumulate", "-", "--data", tmp_path, stdin="")
    done = fanin("send", "-", "--data", tmp_path, stdin=text)
    assert "-:29: invalid_event: empty" in done.stderr
    assert "sent 1 event and 1 command; 1 line refused" in done.stderr
    assert fanin("get", "db", "k", "--data", tmp_path).stdout == "3\n"
