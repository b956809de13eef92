import pytest

from fanin.schemas.errors import Invalid
from fanin.schemas.jsontext import loads
from fanin.schemas.times import parse_moment
from tests.support import START_MS


@pytest.mark.parametrize(
    ("text", "time_ms"),
    [
        ('"2025-05-01T14:00:00.007+02:00"', START_MS + 7),
        ("1746100800", START_MS),
        ("1746100800007", START_MS + 7),
        ("1746100800007999", START_MS + 7),
        ("1746100800007999999", START_MS + 7),
        ("1746100800.007", START_MS + 7),
        ("1746100800.007999999", START_MS + 7),
        ("1746100800007.9", START_MS + 7),
        ("1.746100800007e12", START_MS + 7),
        ('"1746100800007"', START_MS + 7),
        ('"1746100800.007"', START_MS + 7),
        ("1.001", 1001),
        ("0", 0),
        ("1e-99999999999999999999999", 0),
        (str(10**11 - 1), 10**14 - 1000),
        (str(10**11), 10**11),
        (str(10**14 - 1), 10**14 - 1),
        (str(10**14), 10**11),
        (str(10**17 - 1), 10**14 - 1),
        (str(10**17), 10**11),
    ],
)
def test_a_moment_in_each_spelling(text, time_ms):
    found = parse_moment(loads(text), "t")
    assert (found, type(found)) == (time_ms, int)


def test_a_plain_float_keeps_its_millisecond():
    assert parse_moment(1.001, "t") == 1001


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((value, "or a number since 1970") for value in (True, None, [], {}, "", "soon", "١٢")),
        *((value, "or a number since 1970") for value in (float("nan"), loads("1e999"))),
        *((value, "from 1970 to 9000") for value in (-1, -0.5, "-1", 10**21, 1e300, "9" * 5000)),
        ("2025-05-01T12:00:00", "no offset"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_what_is_no_moment_names_the_field_and_the_cause(value, cause):
    with pytest.raises(Invalid, match=f"^t: .*{cause}"):
        parse_moment(value, "t")
