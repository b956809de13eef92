from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fanin.schemas.times import format_time, parse_time
from tests.support import catalog_of, node

DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
HOUR = 3600


def deadline(start, seconds, **hours):
    plan = catalog_of(node(timeoutSeconds=seconds, businessHours=hours)).current["n"]
    return format_time(plan.deadline(parse_time(start, "")))[:16]


@pytest.mark.parametrize(
    ("start", "seconds", "hours", "wanted"),
    [
        ("2027-01-08T09:00:00Z", 8 * HOUR, {}, "2027-01-08T17:00"),
        ("2027-01-08T17:00:00Z", 60, {}, "2027-01-11T09:01"),
        (
            "2027-01-05T15:00:00Z",
            2 * HOUR,
            {"timezone": "Europe/Berlin", "country": "de-by"},
            "2027-01-07T09:00",
        ),
        (
            "2027-01-05T15:00:00Z",
            2 * HOUR,
            {"timezone": "europe/berlin", "country": "DE"},
            "2027-01-06T09:00",
        ),
        # A night shift belongs to the day on which it starts.
        (
            "2027-01-08T21:00:00Z",
            8 * HOUR,
            {"days": {"Fri": ["22:00-06:00"]}, "holidays": ["2027-01-09"]},
            "2027-01-09T06:00",
        ),
        # Overlapping ranges count once.
        (
            "2027-01-04T00:00:00Z",
            5 * HOUR,
            {"days": {"mon": ["09:00-12:00", "11:00-24:00"]}},
            "2027-01-04T14:00",
        ),
        # The night on which Berlin's clocks go back has 25 hours, and 02:30 in spring does not exist.
        (
            "2027-10-30T00:00:00Z",
            25 * HOUR,
            {"timezone": "Europe/Berlin", "days": {"sun": ["00:00-24:00"]}},
            "2027-10-31T23:00",
        ),
        (
            "2027-03-27T00:00:00Z",
            2 * HOUR,
            {"timezone": "Europe/Berlin", "days": {"sun": ["02:30-05:00"]}},
            "2027-03-28T03:00",
        ),
        ("2027-01-04T09:00:00Z", 400 * 24 * HOUR, {}, "2031-08-08T17:00"),
    ],
)
def test_deadlines(start, seconds, hours, wanted):
    assert deadline(start, seconds, **hours) == wanted


ranges = st.tuples(st.integers(4, 23), st.integers(4, 24)).filter(lambda pair: pair[0] != pair[1])


@settings(max_examples=100)
@given(
    st.sampled_from(
        ["America/New_York", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Kiritimati"]
    ),
    st.dictionaries(st.sampled_from(DAYS), st.lists(ranges, min_size=1, max_size=3), min_size=1),
    st.integers(0, 365 * 48),
    st.integers(1, 100),
)
def test_a_deadline_is_what_counting_half_hours_gives(zone, week, start, half_hours):
    def is_open(moment):
        wall = moment.astimezone(ZoneInfo(zone))
        today, yesterday = (
            week.get(DAYS[wall.weekday()], []),
            week.get(DAYS[wall.weekday() - 1], []),
        )
        return any(
            first <= wall.hour and (wall.hour < last or last < first) for first, last in today
        ) or any(wall.hour < last < first for first, last in yesterday)

    moment = begin = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(minutes=30 * start)
    left = half_hours
    while left:
        left -= is_open(moment)
        moment += timedelta(minutes=30)
    days = {
        day: [f"{first:02}:00-{last:02}:00" for first, last in own] for day, own in week.items()
    }
    assert (
        deadline(begin.isoformat(), half_hours * 1800, timezone=zone, days=days)
        == moment.isoformat()[:16]
    )
