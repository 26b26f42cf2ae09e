"""The most frequent values of a field, counted in the columns of several segments.

Each segment counts its own terms. The counts are added up by a hash of the value, which bounds the
count of any value with that hash. Only the values that may then be among the best are read.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from annidx.payloads.columns import Columns, Group, Mask, Tag, fingerprint

Facets: TypeAlias = list[tuple[Any, int]]
_Array: TypeAlias = NDArray[Any]
_Key: TypeAlias = tuple[int, Any]

_FAMILIES = {int: 0, float: 0, str: 1, bool: 2, type(None): 3}
_NO_TERMS = np.empty(0, np.int64)


class _Tally(NamedTuple):
    """One group of one segment."""

    columns: Columns
    group: Group
    within: Mask | None


def facets(parts: Iterable[tuple[Columns, Mask | None]], field: str, limit: int) -> Facets:
    """Of the rows within each mask, or of all rows where it is None."""
    tallies = [
        _Tally(columns, group, within)
        for columns, within in parts
        for group in columns.groups(field.encode())
        if group.tag != Tag.OPAQUE
    ]
    tallies.sort(key=lambda tally: tally.group.tag)  # So that 1 stands for 1.0, not the reverse.
    totals, wanted = _Totals(tallies, field), limit
    while True:
        totals.surprises = 0
        best = heapq.nsmallest(limit, totals.of_best(wanted), key=_best_first)
        if totals.surprises <= wanted - limit:
            return [(value, count) for (_, value), count in best]
        wanted = limit + 2 * totals.surprises


def merged_facets(answers: Iterable[Facets], limit: int) -> Facets:
    """From all the values of each of some disjoint sets of items."""
    counts = Counter[_Key]()
    for answer in answers:
        counts.update({_key(value): count for value, count in answer})
    best = heapq.nsmallest(limit, counts.items(), key=_best_first)
    return [(value, count) for (_, value), count in best]


def _key(value: Any) -> _Key:
    """It orders any two values, and tells True from 1."""
    return _FAMILIES[type(value)], value


def _best_first(pair: tuple[_Key, int]) -> tuple[int, _Key]:
    return -pair[1], pair[0]


class _Totals:
    """The terms that some row holds, in runs that share a hash."""

    def __init__(self, tallies: list[_Tally], field: str) -> None:
        self._tallies, self._field = tallies, field
        self.surprises = 0
        """How many of the runs that were read were not one value with the run's whole count."""
        ranks, counts, hashes = [_NO_TERMS], [_NO_TERMS], [_NO_TERMS]
        for _, group, within in tallies:
            own = group.counts(within)
            if len(tallies) == 1:
                ranks.append(np.flatnonzero(own))
                hashes.append(ranks[-1])
            else:
                order, ascending = group.by_hash()
                held = slice(None) if own.all() else own[order] > 0
                ranks.append(order[held])
                hashes.append(ascending[held])
            counts.append(own[ranks[-1]])
        joined = np.concatenate(hashes)
        order = np.argsort(joined, kind="stable")  # This merges the sorted pieces.
        joined = joined[order]
        self._starts = np.flatnonzero(
            np.append(joined[:1] == joined[:1], joined[1:] != joined[:-1])
        )
        self._stops = np.append(self._starts, len(joined))[1:]
        self._ranks = np.concatenate(ranks)[order]
        self._counts = np.concatenate(counts)[order]
        self._owners = np.arange(len(tallies)).repeat(list(map(len, ranks[1:])))[order]
        self._bounds = np.add.reduceat(self._counts, self._starts)

    def of_best(self, wanted: int) -> Iterator[tuple[_Key, int]]:
        """The values of the best so many runs at least, with their true counts."""
        for run in self._best_runs(wanted).tolist():
            counts = self._read(run)
            self.surprises += list(counts.values()) != [self._bounds[run]]
            yield from counts.items()

    def _best_runs(self, wanted: int) -> _Array:
        bounds = self._bounds
        if wanted >= len(bounds):
            return np.arange(len(bounds))
        least = np.partition(bounds, -wanted)[-wanted]
        runs = [np.flatnonzero(bounds > least)]
        tied = np.flatnonzero((bounds == least).repeat(self._stops - self._starts))
        owners = self._owners[tied]
        for number, tally in enumerate(self._tallies):
            own = tied[owners == number]
            # Ties go to the lowest values, and only long strings are not ranked by value.
            if len(own) > wanted and tally.group.tag != Tag.LONG:
                own = own[np.argpartition(self._ranks[own], wanted)[:wanted]]
            runs.append(self._starts.searchsorted(own, "right") - 1)
        return np.unique(np.concatenate(runs))

    def _read(self, run: int) -> Counter[_Key]:
        some, counts = slice(self._starts[run], self._stops[run]), Counter[_Key]()
        earlier: dict[tuple[Columns, _Key], list[tuple[Group, int]]] = defaultdict(list)
        for owner, rank, count in zip(
            *(array[some].tolist() for array in (self._owners, self._ranks, self._counts)),
            strict=True,
        ):
            columns, group, within = self._tallies[owner]
            if group.tag == Tag.LONG:
                for row in _held(group.rows_of(rank), within).tolist():
                    texts = set(columns.long_strings(self._field, row))
                    counts.update(_key(t) for t in texts if fingerprint(t) == group.value(rank))
                continue
            key = _key(group.stored_value(rank))
            for other, other_rank in earlier[columns, key]:  # One list may hold both 1 and 1.0.
                both = np.intersect1d(group.rows_of(rank), other.rows_of(other_rank))
                count -= len(_held(both, within))
            earlier[columns, key].append((group, rank))
            counts[key] += count
        return counts


def _held(rows: _Array, within: Mask | None) -> _Array:
    return rows if within is None else rows[within[rows]]
