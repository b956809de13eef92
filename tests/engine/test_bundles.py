import pytest

from fanin.schemas.jsontext import Number
from tests.support import Joins, event, node


def bundles_text(mapping, payload):
    raw = b'{"mergeNodeId":"n","executionId":"e","nodeId":"A","payload":%b}' % payload
    text = Joins(node(inputs="A", fieldMapping={"x": mapping})).send(raw).outputs[0].value
    return text.partition(b'"bundles":[{"x":')[2].removesuffix(b"}]}")


@pytest.mark.parametrize(
    ("mapping", "payload", "wanted"),
    [
        (
            "{{ A }}",
            b'{"p":[1.10,1e400,12345678901234567890123]}',
            b'{"p":[1.10,1e400,12345678901234567890123]}',
        ),
        ("{{ sum(A) }}", b"[0.1,0.2]", b"0.3"),
        ("{{ sum(A) }}", b"[1,2]", b"3"),
        ("{{ to_number(A) }}", b'"12345678901234567890.10"', b"12345678901234567890.10"),
        (
            "{{ [abs(A), ceil(A), floor(A)] }}",
            b"-12345678901234567.5",
            b"[12345678901234567.5,-12345678901234567,-12345678901234568]",
        ),
        ("{{ avg(A) }}", b"[1,2]", b"1.5"),
        ("{{ max(A) }}", b"[1.50,2.50]", b"2.50"),
        ("{{ A[?@ > `2`] }}", b"[1.50,2.50]", b"[2.50]"),
        ("{{ to_string(A) }}", b"19.90", b'"19.90"'),
        ("{{ {a: {b: A}} }}", b"1", b'{"a":{"b":1}}'),
        ("{{A}}{{A}}", b"1", b'"11"'),
        (
            "<{{ A.s }}|{{ A.n }}|{{ A.o }}>",
            b'{"s":"\\"q","o":{"t":true}}',
            b'"<\\"q||{\\"t\\":true}>"',
        ),
        ("{{ A }}", b'"{{ A }}"', b'"{{ A }}"'),
        ([Number("1.50"), None, "", "}}"], b"1", b'[1.50,null,"","}}"]'),
    ],
)
def test_templates(mapping, payload, wanted):
    assert bundles_text(mapping, payload) == wanted


@pytest.mark.parametrize(
    "expression", ["sum(A)", "sort_by(A, &@)", "A[?@ < `1`]", "contains('s', A)"]
)
def test_an_expression_that_fails_on_the_data_fails_the_join(expression):
    joins = Joins(node(inputs="A", fieldMapping={"total": f"{{{{ {expression} }}}}"}))
    (result,) = joins.send(event("A", payload=["secret", 1])).results
    assert (result["outcome"], result["missingBranches"]) == ("failed", [])
    assert "total" in result["error"]
    assert "secret" not in result["error"]
    assert "bundles" not in result
    assert result["branches"][0]["payload"] == ["secret", 1]


def test_a_timeout_stays_one_when_its_mapping_fails():
    joins = Joins(node(fieldMapping={"n": "{{ length(B) }}"})).send(event("A")).advance()
    assert (joins.outputs[0].topic, joins.outcomes) == ("fanin.timeouts", ["timed_out"])
    assert "error" in joins.results[0]


def test_an_open_node_names_branches_by_position():
    joins = Joins(node(inputs="", expectedBranchCount=3, maxFailures=1, combine="zip"))
    joins.send(
        event(2, nodeId="c", payload=[1, 2]),
        event(0, payload="a"),
        event(1, status="failure", payload=9),
    )
    assert joins.results[0]["bundles"] == [
        {"0": "a", "1": None, "2": 1},
        {"0": None, "1": None, "2": 2},
    ]


def test_only_merged_and_timed_out_results_have_bundles():
    joins = Joins(node(combine="append")).send(event("A", payload=1), event(type="cancel"))
    joins.send(event("A", "other", payload=1), event(None, "other", type="release"))
    assert [result.get("bundles") for result in joins.results] == [None, [1]]


@pytest.mark.parametrize(
    "fields",
    [{"combine": "zip"}, {"fieldMapping": {f"f{n}": "{{ b0 }}" for n in range(5000)}}],
    ids=["zip", "mapping"],
)
def test_bundles_stop_growing_at_the_limit(fields):
    # Built whole, either would take gigabytes.
    joins = Joins(node(inputs=[f"b{n}" for n in range(2000)], mode="first", **fields))
    joins.send(event("b0", payload=[0] * 400_000))
    assert (joins.outcomes, joins.reasons) == (["failed"], ["too_large"])


def test_a_payload_cannot_multiply_itself_through_join():
    joins = Joins(node(inputs="A", fieldMapping={"x": "{{ join(A.between, A.items) }}"}))
    joins.send(event("A", payload={"between": "x" * 500_000, "items": [""] * 150_000}))
    assert (joins.outcomes, joins.reasons) == (["failed"], ["too_large"])
