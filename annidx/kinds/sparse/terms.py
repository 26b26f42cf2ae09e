"""A query's columns as terms of a ceiling on each row's score, and the distances that scores bound.

A row's *score* is its product with the query, less half its squared norm under l2. Ceilings are
float32, in a unit that keeps them within ±1, and each term allows for its own rounding. So a row
that shares no column with the query has a ceiling of exactly 0, and is skipped once it loses a tie.
"""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.checksums import CODES
from annidx.kernels.collector import Collector, check_part, spend
from annidx.kernels.metrics import COSINE, IP
from annidx.kinds.sparse.distances import Query, last_at_most
from annidx.kinds.sparse.postings import Postings

TERM = np.dtype(
    [("next", np.int64), ("stop", np.int64), ("base", np.float32), ("slope", np.float32)]
)
"""A column of the query, which adds at most `base + slope · code` to a score. A rare one has the
span of its postings that is still to read, and a frequent one has its line in `next`."""


class Terms(NamedTuple):
    rare: Array
    frequent: Array
    base: float
    """The sum of those of the frequent terms."""
    offset_weight: float
    unit: float
    slack: float
    """The most by which a ceiling exceeds its score."""


@helper
def _locate(index: Postings, query: Query, places: Array) -> None:
    """`last_at_most` for all the query's columns in step, so that their cache misses overlap."""
    size = len(index.columns)
    for j in range(len(query.columns)):
        places[j] = 0
    while size > 1:
        half = size >> 1
        for j in range(len(query.columns)):
            places[j] += half * (index.columns[places[j] + half] <= query.columns[j])
        size -= half


@helper
def _extent(index: Postings, place: int) -> float:
    return abs(index.grids[place, 0]) + 255 * index.grids[place, 1]


@routine
def terms_of(index: Postings, query: Query, places: Array, room: Array, best: Collector) -> Terms:
    """The rare terms fill `room` from its start, and the frequent ones from its end."""
    _locate(index, query, places)
    unit, count = 1e-300 + index.offset_unit[0], 0
    for j in range(len(query.columns)):
        if index.columns[places[j]] == query.columns[j]:
            unit, count = unit + abs(query.values[j]) * _extent(index, places[j]), count + 1
    rounding, rare, frequent, base = (count + 16) * 2.0**-22, 0, len(room), 0.0
    slack = 1e-14
    for j in range(len(query.columns)):
        place = places[j]
        if index.columns[place] != query.columns[j]:
            continue
        weight, low, step = query.values[j], index.grids[place, 0], index.grids[place, 1]
        error = abs(weight) * (0.5 * step + rounding * _extent(index, place))
        own_base = (weight * low + error) / unit + 1e-20
        slack += 2 * error / unit + 2e-20
        start, stop = index.starts[place], index.starts[place + 1]
        if start < stop:
            term, rare = room[rare], rare + 1
            check_part(best, query.number, CODES, index.postings, start, stop - start)
            spend(best, query.number, 0, 4 * (stop - start))
            simd.prefetch(index.postings, start)
        else:
            frequent, base = frequent - 1, base + own_base
            term, start = room[frequent], last_at_most(index.frequent, query.columns[j])
            width = index.codes.shape[1]
            check_part(best, query.number, CODES, index.codes, start * width, width)
        term["next"], term["stop"] = start, stop
        term["base"], term["slope"] = own_base, weight * step / unit
    weight = index.offset_unit[0] / unit
    weight, slack = weight if weight > 1e-15 else 0.0, slack + 2.0**-18 * weight
    return Terms(room[:rare], room[frequent:], base, weight, unit, slack)


@helper
def ceiling_to_beat(metric: int, reach: float, query: Query, terms: Terms) -> np.float32:
    """A row whose ceiling is no higher lies at `reach` or beyond."""
    if metric == IP:
        score = -reach
    elif metric == COSINE:
        score = 1.0 - reach
    else:
        score = 0.5 * (query.squares * (1 - 1e-9) - reach * reach * (1 + 1e-9)) - 1e-300
    share = score / terms.unit
    return np.float32(share * (1 - 2.0**-22) if score >= 0.0 else share * (1 + 2.0**-22) - 1e-30)


@helper
def nearest_at(metric: int, ceiling: float, query: Query, terms: Terms) -> float:
    """No row with at most this ceiling is nearer."""
    score = ceiling * terms.unit
    if metric == IP:
        return -score
    if metric == COSINE:
        return 1.0 - score
    return math.sqrt(max(0.0, query.squares * (1 - 1e-9) - 2.0 * score))


@helper
def farthest_at(metric: int, ceiling: float, query: Query, terms: Terms) -> float:
    """Every row with at least this ceiling is strictly nearer."""
    score = (ceiling - terms.slack) * terms.unit - 1e-300
    if metric == IP:
        return -score
    if metric == COSINE:
        return 1.0 + 1e-9 - score
    return math.sqrt(max(1e-300, query.squares * (1 + 1e-9) - 2.0 * score)) * (1 + 1e-9)
