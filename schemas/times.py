"""Times are milliseconds since 1970 inside fanin, and RFC 3339 outside."""

from datetime import UTC, datetime, timedelta

import msgspec

from .errors import Invalid

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_YEAR = 9000  # leaves room for any deadline before `datetime` ends
_MILLISECOND = timedelta(milliseconds=1)


def format_time(time_ms: int) -> str:
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec="milliseconds")[:23] + "Z"


def parse_time(text: object, field: str) -> int:
    try:
        moment = msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        if isinstance(text, str) and text[16:19] == ":60":  # a leap second
            return parse_time(f"{text[:16]}:59{text[19:]}", field)
        raise Invalid("expected an RFC 3339 time such as 2025-05-01T12:00:00Z", field) from None
    if moment.tzinfo is None:
        raise Invalid("the time has no offset: add Z for UTC, or one such as +02:00", field)
    if moment < _EPOCH or moment.year > _LAST_YEAR:
        raise Invalid(f"the year must be from 1970 to {_LAST_YEAR}", field)
    return (moment - _EPOCH) // _MILLISECOND


def to_ms(seconds: float) -> int:
    return max(1, round(seconds * 1000)) if seconds else 0
