"""When a join opened. A result does not say so, but as a rule its earliest branch does.

Where something else opened the join, such as an `open` or a pending branch, the record has a header.
"""

from contextlib import suppress

from ...schemas.errors import Invalid
from ...schemas.results import Result
from ...schemas.times import format_time, parse_time
from ..records import Headers, header

_OPENED_AT = "fanin.openedAt"


def opening_header(opened_ms: int) -> tuple[str, bytes | None]:
    return _OPENED_AT, format_time(opened_ms).encode()


def opening_ms(result: Result, headers: Headers) -> int | None:
    """None if neither tells. Others may write to a result topic too, and their times may be anything."""
    given = header(headers, _OPENED_AT)
    earliest = min((own.received_at for own in result.branches), default=None)
    with suppress(Invalid):
        return parse_time(given.decode(errors="replace") if given else earliest, "")
    return None
