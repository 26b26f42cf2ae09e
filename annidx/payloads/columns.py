"""The fields of a segment's payloads, as a sorted dictionary with posting lists.

A field inside a dict is named by its dotted path. A *term* is a distinct value of a field; a list
gives one for each of its items, and an opaque one for itself. The terms of one field and one `Tag`
form a *group*, in which they ascend, so every comparison selects a run of terms.
Whatever the fields, there are seven arrays, which are part of the on-disk format:

    text         uint8     every distinct field name and string, in UTF-8, sorted and joined
    text_starts  unsigned  string s is text[text_starts[s] : text_starts[s + 1]]
    groups       unsigned  ascending: 8 × the string number of the field's name + the tag
    term_starts  unsigned  group g has terms[term_starts[g] : term_starts[g + 1]]
    terms        int64     64 bits, to be read as the tag says
    row_starts   unsigned  term t is held by rows[row_starts[t] : row_starts[t + 1]]
    rows         unsigned  ascending within a term

An unsigned array has the narrowest type that holds its values.
"""

import sys
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from enum import IntEnum
from itertools import chain
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annidx.payloads.paths import values_at
from annidx.payloads.values import Payload

MAX_PATH_LENGTH = 256
"""Characters of a dotted path. Every field below a key repeats that key in its name."""
MAX_TERM_LENGTH = 200
"""Characters of a string that is a term. A longer one is not worth storing a second time."""

Mask = NDArray[np.bool_]
Run = tuple[int, int]
"""The terms of a group from the first number up to, but not including, the second."""


class Tag(IntEnum):
    """The type of a term. Numbers keep their own type, so that none is ever rounded."""

    NULL = 0  # The term is 0.
    BOOL = 1  # 0 or 1.
    INT = 2
    LARGE_INT = 3  # From 2**63 on: the bits of a uint64.
    FLOAT = 4  # The bits of a float64, never NaN or -0.0.
    STRING = 5  # A string's number.
    OPAQUE = 6  # 0. A dict or a list: it exists, but equals nothing.
    LONG = 7  # The `fingerprint` of a long string, which only the payload holds.


_TAGS_PER_FIELD = 8
_TAG_OF_TYPE = {
    type(None): Tag.NULL,
    bool: Tag.BOOL,
    int: Tag.INT,
    float: Tag.FLOAT,
    str: Tag.STRING,
    dict: Tag.OPAQUE,
    list: Tag.OPAQUE,
}
_TERM_TYPES: dict[Tag, type[np.generic]] = {Tag.LARGE_INT: np.uint64, Tag.FLOAT: np.float64}

# Marking one row from a posting list costs about as much as comparing this many ranks.
_RANKS_PER_POSTING = 16
# Bisecting for one value costs about as much as reading this many terms in order.
_TERMS_PER_BISECTION = 4


def fingerprint(text: str) -> int:
    return zlib.crc32(text.encode())


def build_columns(payloads: Sequence[Payload | None]) -> dict[str, NDArray[Any]]:
    """The arrays for clean payloads, or none if no payload has a field."""
    rows, names, values = _entries(payloads)
    if not len(rows):
        return {}
    tags = _look_up(_TAG_OF_TYPE, map(type, values), np.uint8)
    texts = np.flatnonzero(tags == Tag.STRING)
    long = texts[np.fromiter(map(len, values[texts]), np.intp) > MAX_TERM_LENGTH]
    tags[long] = Tag.LONG
    is_string = tags == Tag.STRING
    strings = sorted({*names, *values[is_string]})  # By code point, which is UTF-8's order too.
    numbers = {string: number for number, string in enumerate(strings)}

    terms = np.zeros(len(rows), np.int64)
    terms[is_string] = _look_up(numbers, values[is_string], np.int64)
    terms[long] = np.fromiter(map(fingerprint, values[long]), np.int64)
    integers = np.flatnonzero(tags == Tag.INT)
    tags[integers[values[integers] >= 2**63]] = Tag.LARGE_INT
    for tag in Tag.BOOL, Tag.INT, Tag.LARGE_INT, Tag.FLOAT:
        chosen = tags == tag
        terms.view(_TERM_TYPES.get(tag, np.int64))[chosen] = values[chosen]
    terms[(tags == Tag.FLOAT) & (terms == -(2**63))] = 0  # -0.0 is the same term as 0.0.
    groups = _look_up(numbers, names, np.int64) * _TAGS_PER_FIELD + tags

    # The bits of negative floats descend as the floats ascend.
    backwards = (tags == Tag.FLOAT) & (terms < 0)
    order = np.lexsort((rows, np.where(backwards, terms ^ (2**63 - 1), terms), groups))
    distinct = order[_changes(groups[order], terms[order], rows[order])]
    groups, terms, rows = groups[distinct], terms[distinct], rows[distinct]
    row_starts = _changes(groups, terms)
    term_starts = _changes(groups[row_starts])
    encoded = [string.encode() for string in strings]
    return {
        "text": np.frombuffer(b"".join(encoded), np.uint8),
        "text_starts": _narrow(np.cumsum([0, *map(len, encoded)])),
        "groups": _narrow(groups[row_starts[term_starts]]),
        "term_starts": _narrow(np.append(term_starts, len(row_starts))),
        "terms": terms[row_starts],
        "row_starts": _narrow(np.append(row_starts, len(rows))),
        "rows": _narrow(rows),
    }


def _entries(payloads: Sequence[Payload | None]) -> tuple[NDArray[Any], ...]:
    """The row, field name and value of every field, at any depth."""
    levels = [_fields_of([payload or {} for payload in payloads], np.arange(len(payloads)))]
    while dict in map(type, levels[-1][2]):
        rows, names, values = levels[-1]
        inner = np.fromiter(
            (
                type(value) is dict and len(name) < MAX_PATH_LENGTH
                for name, value in zip(names, values, strict=True)
            ),
            np.bool_,
        )
        levels.append(_fields_of(values[inner].tolist(), rows[inner], names[inner] + "."))
    return tuple(map(np.concatenate, zip(*levels, strict=True)))


def _fields_of(
    dicts: list[Payload], rows: NDArray[Any], prefixes: NDArray[Any] | None = None
) -> tuple[NDArray[Any], ...]:
    """The entries of one level, with a list spread over several."""
    sizes = np.fromiter(map(len, dicts), np.intp)
    rows = rows.repeat(sizes)
    names = np.fromiter(chain.from_iterable(dicts), object, len(rows))
    values = np.fromiter(chain.from_iterable(map(dict.values, dicts)), object, len(rows))
    if prefixes is not None:
        names = np.fromiter(map(sys.intern, map(add, prefixes.repeat(sizes), names)), object)
    if list not in map(type, values):
        return rows, names, values
    items = [(value, *value) if type(value) is list else (value,) for value in values]
    lengths = np.fromiter(map(len, items), np.intp)
    values = np.fromiter(chain.from_iterable(items), object)
    return rows.repeat(lengths), names.repeat(lengths), values


def _look_up(table: Mapping[Any, int], keys: Iterable[Any], dtype: type) -> NDArray[Any]:
    return np.fromiter(map(table.__getitem__, keys), dtype)


def _changes(*columns: NDArray[Any]) -> NDArray[np.intp]:
    """The first position, and those at which any column differs from the position before."""
    changed = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(np.append(True, changed))


def _narrow(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.min_scalar_type(values.max()))


def runs_of(chosen: Mask) -> list[Run]:
    """The runs of terms that a mask over them chooses."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


class Columns:
    """Reads the arrays of `build_columns` for `count` rows, touching none until it is asked."""

    def __init__(
        self,
        arrays: Mapping[str, NDArray[Any]],
        count: int,
        payload_at: Callable[[int], Payload | None],
    ) -> None:
        self.arrays, self.count, self._payload_at = arrays, count, payload_at
        self._fields: dict[bytes, list[Group]] = {}

    def groups(self, field: bytes) -> list["Group"]:
        """The groups of a field, given its name in UTF-8; none if no row has it."""
        found = self._fields.get(field)
        if found is None:
            found = self._find(field) if self.arrays else []
            if found:  # Remembering absent fields would let queries fill the memory.
                self._fields[field] = found
        return found

    def values(self, field: str, row: int) -> list[Any]:
        """Those in a row's payload, with a list spread out."""
        return values_at(self._payload_at(row), field)

    def long_strings(self, field: str, row: int) -> list[str]:
        """Those that a row's `Tag.LONG` terms stand for."""
        values = self.values(field, row)
        return [value for value in values if type(value) is str and len(value) > MAX_TERM_LENGTH]

    def _find(self, field: bytes) -> list["Group"]:
        string = self.string_reader()

        def name_of(group: int) -> bytes:
            return string(group // _TAGS_PER_FIELD)

        groups = self.arrays["groups"].data
        first = bisect_left(groups, field, key=name_of)
        stop = bisect_right(groups, field, first, key=name_of)
        return [Group(self, number) for number in range(first, stop)]

    def string_reader(self) -> Callable[[int], bytes]:
        """A function that gives a string in UTF-8 from its number."""
        text, starts = self.arrays["text"].data, self.arrays["text_starts"].data
        return lambda number: text[starts[number] : starts[number + 1]].tobytes()


class Group:
    """The terms of one field and tag. Strings are given to it in UTF-8.

    Terms are read through memory views, which yield Python numbers. Those compare exactly, even a
    large integer with a float.
    """

    def __init__(self, columns: Columns, number: int) -> None:
        arrays = columns.arrays
        first, stop = arrays["term_starts"][number : number + 2].tolist()
        self.tag = Tag(arrays["groups"][number] % _TAGS_PER_FIELD)
        self.size: int = stop - first
        self._count, self._arrays = columns.count, arrays
        self.terms = arrays["terms"][first:stop].view(_TERM_TYPES.get(self.tag, np.int64))
        self._terms = self.terms.data
        self._read = columns.string_reader() if self.tag == Tag.STRING else None
        self._row_starts = arrays["row_starts"][first : stop + 1].data
        self._rows = arrays["rows"]
        self._ranks: NDArray[Any] | None = None
        self._by_hash: tuple[NDArray[Any], NDArray[Any]] | None = None
        self.days: dict[int, Any] = {}
        """What `annidx.payloads.times` has parsed."""

    def value(self, rank: int) -> Any:
        return self._read(self._terms[rank]) if self._read else self._terms[rank]

    def stored_value(self, rank: int) -> Any:
        """As a payload holds it. Not for long strings or opaque terms."""
        value = self.value(rank)
        if self.tag == Tag.STRING:
            return value.decode()
        return None if self.tag == Tag.NULL else bool(value) if self.tag == Tag.BOOL else value

    def spans(self) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """For strings: the text that holds them, and the start and length of each."""
        starts = self._arrays["text_starts"]
        own = starts[self.terms].astype(np.int64)
        return np.asarray(self._arrays["text"]), own, starts[self.terms + 1].astype(np.int64) - own

    def by_hash(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The ranks in order of a hash that equal values share in any segment, and those hashes."""
        if self._by_hash is None:
            values = map(self._read, self._terms) if self._read else self._terms
            hashes = np.fromiter(map(hash, values), np.int64, self.size)
            order = np.argsort(hashes)
            self._by_hash = order, hashes[order]
        return self._by_hash

    def rows_of(self, rank: int) -> NDArray[Any]:
        return self._rows[self._row_starts[rank] : self._row_starts[rank + 1]]

    def counts(self, within: Mask | None) -> NDArray[np.intp]:
        """How many of these rows hold each term. None means all the rows."""
        starts = np.asarray(self._row_starts, np.intp)
        if within is None:
            return np.diff(starts)
        if not len(ranks := self._rank_rows()):
            held = within.take(self._rows[starts[0] : starts[-1]])
            return np.add.reduceat(held, starts[:-1] - starts[0], dtype=np.intp)
        is_most = 2 * np.count_nonzero(within) > len(within)
        counted = ranks.take(np.flatnonzero(~within if is_most else within))
        counts = np.bincount(counted, minlength=self.size + 1)[:-1]
        return np.diff(starts) - counts if is_most else counts

    def starting_with(self, prefix: bytes) -> Run:
        return self.below(prefix), self.below(prefix + b"\xff")  # No UTF-8 holds that byte.

    def below(self, value: Any) -> int:
        """How many terms are less than the value."""
        return bisect_left(self._terms, value, key=self._read)

    def up_to(self, value: Any) -> int:
        """How many terms are less than or equal to the value."""
        return bisect_right(self._terms, value, key=self._read)

    def among(self, values: Set[Any]) -> list[Run]:
        """The terms that equal one of the values."""
        candidates: Iterable[int] = range(self.size)
        if len(values) * _TERMS_PER_BISECTION < self.size:
            candidates = sorted(set(map(self.below, values)) - {self.size})
        runs: list[Run] = []
        for rank in candidates:
            if self.value(rank) in values:
                first = runs.pop()[0] if runs and runs[-1][1] == rank else rank
                runs.append((first, rank + 1))
        return runs

    def mark(self, runs: list[Run], mask: Mask) -> None:
        """Set the mask at every row that holds a term of these runs."""
        spans = [(self._row_starts[first], self._row_starts[stop]) for first, stop in runs]
        postings = sum(stop - first for first, stop in spans)
        if not postings:
            return
        sparse = postings * _RANKS_PER_POSTING < len(runs) * self._count
        if sparse or not len(ranks := self._rank_rows()):
            rows = [self._rows[first:stop] for first, stop in spans]
            mask[np.concatenate(rows, dtype=np.intp, casting="unsafe")] = True
            return
        for first, stop in runs:
            if stop == first + 1:
                mask |= ranks == first
            elif first == 0:
                mask |= ranks < stop
            else:
                mask |= (ranks >= first) & (ranks < stop)

    def postings(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """A row, and the rank of a term that it holds, for every such pair."""
        starts = np.asarray(self._row_starts, np.intp)
        return self._rows[starts[0] : starts[-1]], np.arange(self.size).repeat(np.diff(starts))

    def held_by(self, within: Mask | None) -> Mask:
        """A new array that tells which terms these rows hold. None means all the rows."""
        held = np.full(self.size, within is None)
        if within is not None:
            rows, ranks = self.postings()
            held[ranks[within[rows]]] = True
        return held

    def _rank_rows(self) -> NDArray[Any]:
        """The term of each row (`size` where it has none); empty if any row has several."""
        if self._ranks is None:
            rows, held = self.postings()
            ranks = np.full(self._count, self.size, np.min_scalar_type(self.size))
            ranks[rows] = held
            self._ranks = ranks if np.count_nonzero(ranks < self.size) == len(rows) else np.empty(0)
        return self._ranks
