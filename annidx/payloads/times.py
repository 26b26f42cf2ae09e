"""Comparing strings that spell times as the times that they are.

One moment has many spellings: a space or a T, Z or +00:00, any zone, a fraction or none. Their
order as text is right except within a day of each other, so only those days' terms are parsed.
"""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from annidx.payloads.columns import Group, Mask, Run

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_LAST_DAY = dt.date.max.toordinal()
_DATE_BYTES = len("2024-01-31")
_DATE = re.compile(rb"\d{4}-\d\d-\d\d")
_is_date, starts_with_date = _DATE.fullmatch, _DATE.match
_match_clock = re.compile(
    rb"[T ]([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,9}))?)?"
    rb"(Z|([-+])([01]\d|2[0-3])(?::?([0-5]\d))?)?"
).fullmatch


class Time(NamedTuple):
    day: int
    clock: int
    """Nanoseconds since that day's midnight."""
    offset: int | None
    """Nanoseconds ahead of UTC, if it has a zone."""

    @property
    def days(self) -> range:
        """The dates under which the same moment may be spelt."""
        if self.offset is None:
            return range(self.day, self.day + 1)
        in_utc = self.day + (self.clock - self.offset) // _DAY
        return range(max(1, in_utc - 1), min(_LAST_DAY, in_utc + 1) + 1)

    def since(self, day: int) -> int:
        return (self.day - day) * _DAY + self.clock


def parse_day(text: bytes) -> int | None:
    """Its ordinal, or None unless it is an ISO 8601 date alone."""
    try:
        return dt.date.fromisoformat(text.decode()).toordinal() if _is_date(text) else None
    except ValueError:
        return None


def parse_time(text: bytes) -> Time | None:
    """None unless it is an ISO 8601 date with a time of day."""
    day = parse_day(text[:_DATE_BYTES])
    return Time(day, *clock) if day and (clock := _clock(text)) else None


def _clock(text: bytes) -> tuple[int, int | None] | None:
    if not (match := _match_clock(text, _DATE_BYTES)):
        return None
    hour, minute, second, fraction, zone, sign, hours, minutes = match.groups(b"0")
    clock = (int(hour) * 3600 + int(minute) * 60 + int(second)) * _SECOND
    offset = (int(hours) * 3600 + int(minutes) * 60) * (-_SECOND if sign == b"-" else _SECOND)
    return clock + int(fraction.ljust(9, b"0")), None if zone == b"0" else offset


class _Day(NamedTuple):
    """The terms that are times of one date. The date alone is its midnight."""

    ranks: NDArray[np.int64]
    clocks: NDArray[np.int64]
    offsets: NDArray[np.int64]
    zoned: NDArray[np.int64]


def _times_of(group: Group, day: int) -> _Day:
    if (found := group.days.get(day)) is None:
        table = []
        for rank in range(*group.starting_with(dt.date.fromordinal(day).isoformat().encode())):
            text = group.value(rank)
            if clock := (0, None) if len(text) == _DATE_BYTES else _clock(text):
                table.append((rank, clock[0], clock[1] or 0, clock[1] is not None))
        found = _Day(*np.array(table, np.int64).reshape(-1, 4).T)
        if table:  # Remembering empty days would let queries fill the memory.
            group.days[day] = found
    return found


def ranks_on(group: Group, day: int) -> NDArray[np.int64]:
    """The ranks of the terms that are times of this day, as they are spelt."""
    return _times_of(group, day).ranks


def leads(group: Group, time: Time) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """The ranks of the terms that are times near this one, and by how much each is later."""
    for day in time.days:
        held = _times_of(group, day)
        lead = held.clocks - time.since(day)
        if time.offset is not None:  # Unless both have a zone, their clocks are compared.
            lead -= held.zoned * (held.offsets - time.offset)
        yield held.ranks, lead


def ranks_at(group: Group, times: Iterable[Time]) -> Iterator[NDArray[np.int64]]:
    """The ranks of the terms that equal one of these times."""
    by_day = defaultdict(list)
    for time in times:
        for day in time.days:
            by_day[day].append((time.since(day), time.offset or 0, time.offset is not None))
    for day, near in by_day.items():
        held, (clocks, offsets, zoned) = _times_of(group, day), np.array(near, np.int64).T
        same_moment = np.isin(held.clocks - held.offsets, (clocks - offsets)[zoned == 1])
        with_zone = same_moment | np.isin(held.clocks, clocks[zoned == 0])
        yield held.ranks[np.where(held.zoned, with_zone, np.isin(held.clocks, clocks))]


def chosen_in(group: Group, runs: list[Run]) -> Mask:
    """Runs of a group's terms as a mask, to correct with the functions above."""
    chosen = np.zeros(group.size, np.bool_)
    for first, stop in runs:
        chosen[first:stop] = True
    return chosen
