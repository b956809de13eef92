"""The header that says when a join opened."""

import pytest

from fanin.engine.joins.opening import opening_ms
from fanin.schemas.results import RESULT
from tests.support import START_MS, Joins, event, node


@pytest.mark.parametrize(
    ("first", "then", "has_header"),
    [
        (event("B"), "A", False),
        (event("B"), "", False),
        (event(type="open"), "AB", True),
        (event(type="open", payload=1), "AB", True),
        (event(type="open"), "", True),
        (event("A", status="pending"), "AB", True),
        (event(type="cancel"), "", True),
    ],
)
def test_a_result_has_it_only_where_its_branches_do_not_tell(first, then, has_header):
    joins = Joins(node()).send(first, at=7).send(*map(event, then), at=3800).advance()
    (result,) = [own for own in joins.outputs if own.opened_ms]
    assert dict(result.headers) == (
        {"fanin.openedAt": b"2025-05-01T12:00:00.007Z"} if has_header else {}
    )
    assert opening_ms(RESULT.decode(result.value), result.headers) == START_MS + 7
