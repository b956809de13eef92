"""A join while it waits.

These are plain classes, as mypyc reads their fields directly and a Struct's only by name.
"""

from typing import Final, final

from mypy_extensions import mypyc_attr

from ...schemas.events import Status
from ..records import Headers

# The index of the report that holds an `open` event's payload.
CONTEXT: Final = -1


@final
@mypyc_attr(acyclic=True)
class Report:
    def __init__(
        self,
        index: int,
        name: str | None,
        status: Status,
        at: int,
        payload: bytes,
        origin: str,
        offset: int,
        traceparent: bytes | None = None,
    ) -> None:
        self.index = index
        self.name = name
        self.status = status
        self.at = at
        self.payload = payload
        self.origin = origin
        self.offset = offset
        self.traceparent = traceparent


@final
@mypyc_attr(acyclic=True)
class Join:
    def __init__(
        self, version: int, opened_at: int, deadline: int | None, reports: list[Report]
    ) -> None:
        self.version = version
        self.opened_at = opened_at
        # The latest time among the events used, and among those that start the timeout again.
        self.latest_at = opened_at
        self.restarted_at = opened_at
        self.deadline = deadline
        self.reports = reports
        self.announced: int | None = None
        self.positional: bool | None = None
        self.highest_index = -1
        self.reported = 0
        self.has_context = False
        self.pages = 0
        # The least that the reports will take in the result: all, and those not yet on a page.
        self.size = 0
        self.unpaged_size = 0
        # Of the branches that matter: how many reported, and what.
        self.heard = 0
        self.hits = 0
        self.skips = 0
        self.skip_hits = 0
        self.failures = 0
        # The trace headers of the event that opened it, if any event has been traced.
        self.trace: Headers | None = None


@final
@mypyc_attr(acyclic=True)
class Held:
    """Events of this join are held back, and later ones must not overtake them."""

    def __init__(self, since: int, length: int = 0, serial: int = 0) -> None:
        self.since = since
        self.length = length
        self.serial = serial
