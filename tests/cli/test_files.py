"""How a file is split into items, and what an envelope holds."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanin.cli.envelopes import Envelope, unwrap
from fanin.cli.files import open_items
from fanin.cli.layouts import read_items
from fanin.schemas.errors import Invalid
from fanin.schemas.limits import MAX_RECORD_BYTES, MIB
from tests.support import START_MS

A, B, C = b'{"a": 1}', b'{"b": [2]}', b'{"c": "}"}'


def items(text, size=1 << 18):
    chunks = (text[start : start + size] for start in range(0, len(text), size))
    return [item for batch in read_items("f", chunks) for item in batch]


TEXT = st.text('{}[]",:\\ é\n', max_size=4)
VALUES = st.recursive(
    st.integers(0, 9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
OBJECTS = st.lists(st.dictionaries(TEXT, VALUES, max_size=3), max_size=4)
INDENTS = st.sampled_from([None, 2, "\t"])


@given(OBJECTS, st.data(), st.booleans(), st.sampled_from(["\n", "\r\n", "\r"]), st.integers(1, 99))
def test_every_layout_gives_the_same_objects(objects, data, as_array, line_end, size):
    parts = [objects] if as_array else objects
    text = "\n".join(json.dumps(part, indent=data.draw(INDENTS)) for part in parts)
    found = items(text.replace("\n", line_end).encode(), size)
    assert [json.loads(item) for _, item in found] == objects


@pytest.mark.parametrize("whole", [b'{"a": [{"b": "c"}, 1], "d": {}}', b'[{"a": 1}, [2]]'])
@pytest.mark.parametrize(
    "others", [[A, B, C], [A], [b"  " + A, b"  " + B], [b"17", b'"x"', b"no"], [b'{"cut', A]]
)
def test_a_line_that_is_cut_anywhere_leaves_its_neighbours_alone(whole, others):
    for end in range(1, len(whole) + 1):
        for lines in ([whole[:end], *others], [A, whole[:end], *others]):
            assert items(b"\n".join(lines)) == list(enumerate(lines, 1))


@pytest.mark.parametrize(
    "broken", [b'{\n  "a": 1\n  "b": [\n    {}\n  ]\n}', b'{\n  "a": [\n    {},']
)
def test_a_broken_object_over_several_lines_is_one_item(broken):
    after = b'{\n  "c": 3\n}'
    assert items(b"\n" + broken + b"\n" + after) == [(2, broken), (broken.count(b"\n") + 3, after)]


@pytest.mark.parametrize("first", [A, b'{\n  "a": 1\n}', b"[1]\n" + A, b'{"cut\n' + A])
def test_an_item_comes_before_more_is_read(first):
    chunks = iter([first + b"\n", B])
    assert next(read_items("f", chunks))
    assert list(chunks) == [B]


def test_an_object_without_end_is_kept_only_up_to_the_limit():
    (_, start), last = items(b"{\n" + (b'  "a": "' + b"x" * MIB + b'",\n') * 20 + A)
    assert len(start) < MAX_RECORD_BYTES + 2 * MIB
    assert last == (22, A)


def test_items_of_an_array_have_their_lines_or_else_their_places():
    assert items(b"\xef\xbb\xbf\n[" + A + b",\n\n" + A + b", [\n]]") == [
        (2, A),
        (4, A),
        (4, b"[\n]"),
    ]
    assert items(b"[" + A + b"," + B + b"]\n") == [(1, A), (2, B)]


def test_an_array_on_one_line_may_be_larger_than_a_record():
    item = b'"' + b"x" * (MIB // 2) + b'"'
    assert items(b"[" + b",".join([item] * 30) + b"]") == list(enumerate([item] * 30, 1))


def test_a_broken_array_names_the_line():
    with pytest.raises(Invalid, match=r"^f:5: the file starts as an array, but is not JSON"):
        items(b"\n".join([b"", b"[", A + b",", B, C, b"]"]))


PACKED = gzip.compress(A * 50, mtime=0)


@pytest.mark.parametrize("content", [A, PACKED[:-9], PACKED[:10] + b"\xff" * 20])
def test_a_broken_gzip_file_is_named(content, tmp_path):
    (path := tmp_path / "f.Gz").write_bytes(content)
    with pytest.raises(Invalid, match="Gz: cannot be read as gzip"), open_items(str(path)) as read:
        list(read)


def dumped(fields):
    return b'{"topic":"t","partition":0,"offset":4,' + fields + b"}"


def envelope(key=None, value=None, headers=(), at=None):
    return Envelope("t", key, value, list(headers), at)


@pytest.mark.parametrize(
    ("fields", "wanted"),
    [
        (b'"tstype":"create","ts":5,"broker":1,"key":null,"payload":null', envelope(at=5)),
        (b'"tstype":"unknown","ts":0,"key":"","payload":""', envelope(b"", b"")),
        (b'"tstype":"create","ts":-1,"new":1,"payload":"1"', envelope(value=b"1")),
        (
            b'"key":"\\u0000\xff\xc3\xa9","payload":"\xfe\\n"',
            envelope(b"\0\xff\xc3\xa9", b"\xfe\n"),
        ),
        (b'"payload":{"a": 1.50},"value_schema_id":3', envelope(value=b'{"a": 1.50}')),
        (
            b'"headers":["a","1","b",null,"a","\xff"],"payload":null',
            envelope(headers=[("a", b"1"), ("b", None), ("a", b"\xff")]),
        ),
        (
            b'"headers":{"a":"1","b":null},"payload":null',
            envelope(headers=[("a", b"1"), ("b", None)]),
        ),
        (b'"timestamp":1746100800000', envelope(at=START_MS)),
        (
            b'"value":"\\u003c","headers":[{"key":"a","value":""}],"timestamp":-1',
            envelope(value=b"<", headers=[("a", b"")]),
        ),
        (b'"value":"v","timestamp":5,"new":1', envelope(value=b"v", at=5)),
        (b'"value":"v","orderId":17', None),
        (b'"key":"k"', None),
    ],
)
def test_what_kcat_and_rpk_print(fields, wanted):
    assert unwrap(dumped(fields), "other") == wanted


def test_in_fanins_own_envelope_the_value_is_json():
    text = b'{"topic":"t","key":7,"headers":{"v":2},"value":"x","timestamp":"2025-05-01T12:00:00Z"}'
    assert unwrap(text, "other") == envelope(b"7", b'"x"', [("v", b"2")], START_MS)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (b'"value_size":9,"timestamp":1', "--meta-only"),
        (b'"payload":null,"payload_error":"no schema"', "could not decode the record: no schema"),
        (b'"payload":"1","headers":["a"]', "headers: expected"),
        (b'"payload":"1","headers":[{"name":"a"}]', "headers: expected"),
        (b'"payload":"1","headers":7', "headers: expected"),
        (b'"payload":"1","ts":"soon"', "ts: expected"),
        (b'"payload":"1","ts":1e999', "ts: expected"),
    ],
)
def test_a_record_that_cannot_be_used_names_the_cause(fields, cause):
    with pytest.raises(Invalid, match=cause):
        unwrap(dumped(fields))
