"""The columns of many payloads, in memory that is a small multiple of their encoded size.

`build_columns` takes up to 150 bytes for each byte that it is given. So it gets a piece at a time,
and the sorted *runs* that it makes are merged, a range of terms at a time, into the same arrays.
"""

import heapq
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from annidx.payloads.columns import Tag, build_columns
from annidx.payloads.values import Payload

_Array: TypeAlias = NDArray[Any]

SMALLEST_PIECE_BYTES = 128 << 10
_PIECES, _RANGES = 128, 64
_SAMPLES_PER_RANGE = 4  # From each run.
_TAGS = len(Tag)


def build_in_pieces(
    starts: _Array, decode: Callable[[range], Sequence[Payload | None]]
) -> dict[str, _Array]:
    """`build_columns` of all rows. Row i takes `starts[i + 1] - starts[i]` bytes when encoded."""
    count, size = len(starts) - 1, max(SMALLEST_PIECE_BYTES, int(starts[-1]) // _PIECES)
    edges = {0, count, *starts.searchsorted(np.arange(size, starts[-1], size)).tolist()}
    if len(edges) <= 2:
        return build_columns(decode(range(count)))
    runs = [
        _Run(arrays, first)
        for first, stop in pairwise(sorted(edges))
        if (arrays := build_columns(decode(range(first, stop))))
    ]
    return _merged_strings(runs) | _merged_terms(runs) if runs else {}


class _Run:
    """The columns of the rows from `base` on, with *keys* that ascend in place of the terms."""

    def __init__(self, arrays: dict[str, _Array], base: int) -> None:
        self.base, self.text, self.text_starts = base, arrays["text"], arrays["text_starts"]
        self.groups, self.term_starts = arrays["groups"], arrays["term_starts"]
        self.rows, self.row_starts = arrays["rows"], arrays["row_starts"]
        self.keys = arrays["terms"]
        self.keys = _narrow(_flipped(self.groups_at(np.arange(len(self.keys))), self.keys))

    def strings(self, label: int) -> Iterator[tuple[bytes, int]]:
        text = self.text.data
        return ((text[a:b].tobytes(), label) for a, b in pairwise(self.text_starts.data))

    def renumber(self, numbers: _Array) -> None:
        """Give the strings other numbers, in the same order, and drop their text."""
        keys = self.keys.astype(np.int64)
        are_strings = self.groups_at(np.arange(len(keys))) % _TAGS == Tag.STRING
        keys[are_strings] = numbers[keys[are_strings]]
        groups = numbers[self.groups // _TAGS].astype(np.int64) * _TAGS + self.groups % _TAGS
        self.keys, self.groups = _narrow(keys), _narrow(groups)
        del self.text, self.text_starts

    def groups_at(self, terms: _Array) -> _Array:
        return self.groups[self.term_starts.searchsorted(terms, "right") - 1].astype(np.int64)

    def below(self, group: int, key: int) -> int:
        """How many terms come before this one."""
        at = bisect_left(self.groups.data, group)
        if at == len(self.groups) or self.groups[at] != group:
            return int(self.term_starts[at])
        return bisect_left(self.keys.data, key, *self.term_starts[at : at + 2].tolist())


def _merged_strings(runs: list[_Run]) -> dict[str, _Array]:
    text, starts, numbers, last = bytearray(), array("q", [0]), [array("I") for _ in runs], None
    for string, label in heapq.merge(*(run.strings(label) for label, run in enumerate(runs))):
        if string != last:
            text += (last := string)
            starts.append(len(text))
        numbers[label].append(len(starts) - 2)
    for run in reversed(runs):
        run.renumber(np.asarray(numbers.pop()))
    return {"text": np.frombuffer(text, np.uint8), "text_starts": _narrow(np.asarray(starts))}


def _merged_terms(runs: list[_Run]) -> dict[str, _Array]:
    """This empties `runs`."""
    total, highest = sum(len(run.rows) for run in runs), runs[-1].base + int(runs[-1].rows.max())
    rows = np.empty(total, np.min_scalar_type(highest))
    pieces: dict[str, list[_Array]] = {
        "groups": [],
        "term_starts": [],
        "terms": [],
        "row_starts": [],
    }
    filled, terms_before, last_group = 0, 0, -1
    for firsts, stops in pairwise(_cuts(runs)):
        chosen = [np.arange(first, stop) for first, stop in zip(firsts, stops, strict=True)]
        groups, keys = _gathered(runs, chosen)
        if not len(keys):
            continue
        order = np.lexsort((keys, groups))  # It is stable, so the rows of a term still ascend.
        places = _copy_rows(runs, chosen, order, rows, filled)
        groups, keys = groups[order], keys[order]
        new = np.flatnonzero(np.append(True, (groups[1:] != groups[:-1]) | (keys[1:] != keys[:-1])))
        groups = groups[new]
        opening = np.flatnonzero(np.diff(groups, prepend=last_group))
        pieces["groups"].append(_narrow(groups[opening]))
        pieces["term_starts"].append(_narrow(opening + terms_before))
        pieces["terms"].append(_narrow(_flipped(groups, keys[new])))
        pieces["row_starts"].append(_narrow(places[new]))
        filled, terms_before, last_group = places[-1], terms_before + len(new), groups[-1]
    runs.clear()
    pieces["term_starts"].append(_narrow(np.array([terms_before])))
    pieces["row_starts"].append(_narrow(np.array([total])))
    return {
        name: np.concatenate(pieces.pop(name), dtype=np.int64 if name == "terms" else None)
        for name in list(pieces)
    } | {"rows": rows}


def _cuts(runs: list[_Run]) -> Iterator[list[int]]:
    """Where each run is cut, so that all its ranges of terms hold about equally many."""
    sizes, per_range = [len(run.keys) for run in runs], _SAMPLES_PER_RANGE * len(runs)
    step = 1 + max(SMALLEST_PIECE_BYTES // 8, sum(sizes) // _RANGES) // per_range
    groups, keys = _gathered(runs, [np.arange(0, size, step) for size in sizes])
    yield [0] * len(runs)
    for at in np.lexsort((keys, groups))[per_range::per_range]:
        yield [run.below(int(groups[at]), int(keys[at])) for run in runs]
    yield sizes


def _gathered(runs: list[_Run], chosen: list[_Array]) -> tuple[_Array, _Array]:
    """The groups and keys of these terms of each run."""
    pairs = list(zip(runs, chosen, strict=True))
    groups = np.concatenate([run.groups_at(terms) for run, terms in pairs])
    return groups, np.concatenate([run.keys[terms] for run, terms in pairs], dtype=np.int64)


def _copy_rows(
    runs: list[_Run], chosen: list[_Array], order: _Array, rows: _Array, filled: int
) -> _Array:
    """Append the rows of the chosen terms in this order. Returns where each starts, and the end."""
    held = [(run, terms) for run, terms in zip(runs, chosen, strict=True) if len(terms)]
    spans = [run.row_starts[terms[0] : terms[-1] + 2].astype(np.int64) for run, terms in held]
    sizes = np.concatenate([np.diff(starts) for starts in spans])
    places = np.cumsum(np.append(filled, sizes[order]))
    targets, at = np.empty_like(sizes), 0
    targets[order] = places[:-1]
    for (run, terms), starts in zip(held, spans, strict=True):
        own, at = slice(at, at + len(terms)), at + len(terms)
        into = (targets[own] - starts[:-1]).repeat(sizes[own]) + np.arange(starts[0], starts[-1])
        rows[into] = run.rows[starts[0] : starts[-1]].astype(rows.dtype) + run.base
    return places


def _flipped(groups: _Array, values: _Array) -> _Array:
    """Keys from terms, or back: the bits of negative floats descend as the floats ascend."""
    return np.where((groups % _TAGS == Tag.FLOAT) & (values < 0), values ^ (2**63 - 1), values)


def _narrow(values: _Array) -> _Array:
    """In the narrowest type that holds them, which is signed only if it must be."""
    lowest, highest = int(values.min(initial=0)), int(values.max(initial=0))
    return values.astype(np.min_scalar_type(min(lowest, ~highest) if lowest < 0 else highest))
