"""Times are milliseconds since 1970 inside fanin, and RFC 3339 outside."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from math import isfinite

import msgspec

from .errors import Invalid
from .jsontext import Number
from .shorthand import seconds_in

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_YEAR = 9000  # leaves room for any deadline before `datetime` ends
_MILLISECOND = timedelta(milliseconds=1)
_END_NS = (datetime(_LAST_YEAR + 1, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND * 10**6
LAST_MS = _END_NS // 10**6 - 1
_DIGITS = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_RFC_3339 = "an RFC 3339 time such as 2025-05-01T12:00:00Z"
_ANY_TIME = f"{_RFC_3339}, or a number since 1970"


def format_time(time_ms: int) -> str:
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec="milliseconds")[:23] + "Z"


def parse_time(text: object, field: str, expected: str = _RFC_3339) -> int:
    try:
        moment = msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        if isinstance(text, str) and text[16:19] == ":60":  # a leap second
            return parse_time(f"{text[:16]}:59{text[19:]}", field, expected)
        raise Invalid(f"expected {expected}", field) from None
    if moment.tzinfo is None:
        raise Invalid("the time has no offset: add Z for UTC, or one such as +02:00", field)
    if moment < _EPOCH or moment.year > _LAST_YEAR:
        raise Invalid(f"the year must be from 1970 to {_LAST_YEAR}", field)
    return (moment - _EPOCH) // _MILLISECOND


def parse_moment(value: object, field: str) -> int:
    """RFC 3339, or a number since 1970 whose size tells its unit, from seconds to nanoseconds."""
    if type(value) is int:
        return value if 10**11 <= value < 10**14 else _number_to_ms(value, field)
    if type(value) is str and ":" in value:
        return parse_time(value, field, _ANY_TIME)
    if isinstance(value, float) and isfinite(value):
        # From its digits: as a float, 1746100800.001 may be a little less, and lose a millisecond.
        digits = value.text if value and isinstance(value, Number) else repr(value)
        return _number_to_ms(Decimal(digits), field)
    if isinstance(value, str) and _DIGITS.fullmatch(value):
        return _number_to_ms(Decimal(value), field)
    return parse_time(value, field, _ANY_TIME)


def parse_when(text: str, now_ms: int, field: str) -> int:
    """A moment, or a span back from now such as 7d."""
    if (seconds := seconds_in(text)) is None:
        return parse_time(text, field, f"{_RFC_3339}, or a span back from now such as 2h or 7d")
    if text.rstrip()[-1].isalpha():
        return max(now_ms - int(seconds * 1000), 0)
    # Whoever writes 60 does not mean a minute after 1970 began.
    if 0 < seconds < 10**8:
        raise Invalid("needs a unit, as in 90s, 15m, 2h or 7d", field)
    return _number_to_ms(seconds, field)


def _number_to_ms(number: int | Decimal, field: str) -> int:
    if not 0 <= number < _END_NS:
        raise Invalid(f"the year must be from 1970 to {_LAST_YEAR}", field)
    if number < 10**11:
        return int(number * 1000)
    return int(number) // (1 if number < 10**14 else 1000 if number < 10**17 else 10**6)


def to_ms(seconds: float) -> int:
    return max(1, round(seconds * 1000)) if seconds else 0
