"""Comparing strings that spell times as the times that they are.

One moment has many spellings: a space or a T, Z or +00:00, any zone, a fraction or none. Their
order as text is right except within a day of each other, so only those days' terms are parsed.
"""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from annidx.payloads.columns import Group, Mask, Run

_SECOND = 10**9
_DAY = 86_400 * _SECOND
_LAST_DAY = dt.date.max.toordinal()
_DATE_BYTES = len("2024-01-31")
_LONGEST_BYTES = len("2024-01-31T23:59:59.123456789+01:00")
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


def moment_of(text: bytes) -> int | None:
    """Nanoseconds in UTC. A time without a zone is in UTC, and a date is its midnight."""
    if time := parse_time(text):
        return time.since(0) - (time.offset or 0)
    return day * _DAY if (day := parse_day(text)) else None


def places_in_time(group: Group) -> NDArray[np.int64]:
    """For each string, how many distinct moments of the group precede its own; −1 if it has none.

    This is `moment_of` for a million strings at once. They are read as tables, a length at a time.
    """
    text, starts, lengths = group.spans()
    seconds, fractions = np.full(group.size, -1), np.zeros(group.size, np.int64)
    ranks = np.flatnonzero((lengths >= _DATE_BYTES) & (lengths <= _LONGEST_BYTES))
    ranks = ranks[text[starts[ranks] + len("2024")] == ord("-")]
    for length in np.flatnonzero(np.bincount(lengths[ranks])).tolist():
        own = ranks[lengths[ranks] == length]
        table = sliding_window_view(text, length)[starts[own]]
        for rows, *moments in _moments(table):
            seconds[own[rows]], fractions[own[rows]] = moments
    ranks = np.flatnonzero(seconds >= 0)
    ranks = ranks[np.lexsort((fractions[ranks], seconds[ranks]))]
    found = np.full(group.size, -1)
    is_later = (np.diff(seconds[ranks]) != 0) | (np.diff(fractions[ranks]) != 0)
    found[ranks] = np.append(0, is_later.cumsum())[: len(ranks)]
    return found


def _moments(table: NDArray[np.uint8]) -> Iterator[tuple[NDArray[Any], ...]]:
    """The rows of these sorted strings that are times, with their seconds and nanoseconds."""
    dates = np.ascontiguousarray(table[:, :_DATE_BYTES]).view(f"S{_DATE_BYTES}").ravel()
    firsts = np.flatnonzero(np.append(True, dates[1:] != dates[:-1]))
    days = np.array([parse_day(date) or 0 for date in dates[firsts].tolist()])
    days = days.repeat(np.diff(firsts, append=len(dates)))
    digits = table - np.uint8(ord("0"))
    # Strings that differ only in their digits have their parts in the same columns.
    shapes = (table - digits * (digits < 10)).view(f"V{table.shape[1]}").ravel()
    changes = np.append(True, shapes[1:] != shapes[:-1])
    for shape in set(shapes[changes & (days > 0)].tolist()):
        match = _match_clock(shape, _DATE_BYTES)
        if not match and len(shape) > _DATE_BYTES:
            continue
        rows = np.flatnonzero((shapes == np.void(shape)) & (days > 0))
        own = digits[rows]
        spans = [match.span(part) if match else (0, 0) for part in (1, 2, 3, 4, 7, 8)]
        hour, minute, second, fraction, hours, minutes = (
            own[:, start:stop] @ 10 ** np.arange(stop - start)[::-1] for start, stop in spans
        )
        offset = (hours * 3600 + minutes * 60) * (-1 if match and match[6] == b"-" else 1)
        seconds = days[rows] * 86_400 + hour * 3600 + minute * 60 + second - offset
        fraction *= 10 ** (9 - (spans[3][1] - spans[3][0]))
        valid = (hour < 24) & (hours < 24) & (minute < 60) & (minutes < 60) & (second < 60)
        yield rows[valid], seconds[valid], fraction[valid]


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
