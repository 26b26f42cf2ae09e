"""Candidate neighbours from many overlapping partitions (after HCNNG and PiPNN).

Each row joins the groups of its nearest random *leaders*, and within each group a few leaves
likewise. In every leaf it takes its two nearest. The leaves lie in different directions from it, so
it finds neighbours of each sort that it has, which a walk of an unfinished graph does not.
"""

import math
from collections.abc import Iterator

import numpy as np

from annidx.jit.decorators import Array
from annidx.kernels.building import in_parallel
from annidx.kernels.scratch import scratch_array
from annidx.kinds.graph.candidates import Candidates
from annidx.kinds.graph.nearest import MOST_TARGETS, Scratch, find_nearest, new_scratch

_FEWEST_GROUPS, _MOST_GROUPS, _LEADERS_PER_GROUP = 8, 20, 24  # That one row joins.
_LEAVES, _LEAF_ROWS, _FOUND_IN_LEAF = 3, 250, 2
# In this share of the leaves only some rows can be found, down to one in so many. Otherwise a row
# with a few near copies would find nothing else.
_THINNED, _THINNEST = 0.25, 64
_ROWS_PER_CALL, _GROUPS_PER_CALL, _ROWS_PER_SORT = 8192, 2, 1 << 17
LARGEST_GROUP = MOST_TARGETS * _LEAF_ROWS // _LEAVES  # A larger one would have too few leaders.


def _lead(codes: Array, rows: Array, leaders: Array, scratch: Scratch, found: Array) -> None:
    # By distance, the leaders near the centre would draw most of the rows.
    spans = np.array([[0, len(rows), len(leaders)]])
    find_nearest(codes, rows, leaders, spans, True, scratch, found)


def _leaders(rows: Array, count: int, rng: np.random.Generator) -> Array:
    return rng.choice(rows, min(count, len(rows), MOST_TARGETS), replace=False)


def _by_leader(found: Array) -> tuple[Array, Array]:
    """The flat positions in order of their leaders, and where each leader's run ends."""
    leaders = found.astype(np.int16).ravel()  # NumPy sorts 16 bits by radix.
    return leaders.argsort(kind="stable").astype(np.int32), np.unique(np.bincount(leaders).cumsum())


def _leaf_spans(ends: Array, rng: np.random.Generator) -> Array:
    """Runs that are too long are cut, which is at random since their rows are in random order."""
    runs = zip([0, *ends[:-1].tolist()], ends.tolist(), strict=True)
    starts = np.array([at for start, stop in runs for at in range(start, stop, MOST_TARGETS)])
    sizes = np.diff(starts, append=ends[-1])
    shares = np.minimum(1.0, _THINNEST ** (rng.random(len(starts)) / _THINNED - 1))
    return np.column_stack([starts, starts + sizes, np.ceil(sizes * shares).astype(np.int64)])


def _search_group(codes: Array, scratch: Scratch, rng: np.random.Generator) -> Array:
    """For each of these codes, the positions of those that it finds in its leaves."""
    rows = np.arange(len(codes), dtype=np.int32)
    leaders = _leaders(rows, _LEAVES + len(rows) * _LEAVES // _LEAF_ROWS, rng)
    nearest = np.empty((len(rows), _LEAVES), np.int32)
    _lead(codes, rows, leaders, scratch, nearest)
    order, ends = _by_leader(nearest)
    members, found = order // _LEAVES, np.empty((len(order), _FOUND_IN_LEAF), np.int32)
    find_nearest(codes, members, members, _leaf_spans(ends, rng), False, scratch, found)
    found[order] = members[found]
    return found.reshape(len(rows), -1)


def _divided(
    codes: Array, rows: Array, scratch: Scratch, rng: np.random.Generator
) -> Iterator[Array]:
    """The rows of a group, in parts that are small enough."""
    if len(rows) <= LARGEST_GROUP:
        yield rows
        return
    nearest = np.empty((len(rows), 1), np.int32)
    _lead(codes, rows, _leaders(rows, 1 + 2 * len(rows) // LARGEST_GROUP, rng), scratch, nearest)
    order, ends = _by_leader(nearest)
    parts = [part for part in np.split(rows[order], ends) if len(part)]
    for part in parts if len(parts) > 1 else np.array_split(rows, 2):
        yield from _divided(codes, part, scratch, rng)


def _groups(codes: Array, dim: int, rows: Array, rng: np.random.Generator) -> list[Array]:
    """The rows that have joined each leader."""
    leaders = _leaders(rows, math.isqrt(len(rows)), rng)
    wanted = np.clip(len(leaders) // _LEADERS_PER_GROUP, _FEWEST_GROUPS, _MOST_GROUPS)
    joined = min(int(wanted), len(leaders))
    nearest = scratch_array((len(rows), joined), np.int16)

    def work(some: slice) -> None:
        found = np.empty(nearest[some].shape, np.int32)
        _lead(codes, rows[some], leaders, new_scratch(dim), found)
        nearest[some] = found

    in_parallel(work, len(rows), _ROWS_PER_CALL)
    # A counting sort, since NumPy's own would take five times the memory.
    runs = [slice(at, at + _ROWS_PER_SORT) for at in range(0, len(rows), _ROWS_PER_SORT)]
    counts = [np.bincount(nearest[run].ravel(), minlength=len(leaders)) for run in runs]
    members, sizes = scratch_array((nearest.size,), np.int32), np.sum(counts, axis=0)
    ends = sizes.cumsum() - sizes
    for run, own in zip(runs, counts, strict=True):
        order = nearest[run].ravel().argsort(kind="stable")
        members[np.repeat(ends - own.cumsum() + own, own) + np.arange(len(order))] = rows[run][
            order // joined
        ]
        ends += own
    return [group for group in np.split(members, ends) if len(group)]


def find_candidates(
    codes: Array, dim: int, rows: Array, rng: np.random.Generator, share: float, found: Candidates
) -> None:
    """For each of these rows, find others of them that are near it.

    The work is reported as this share of that on all the codes.
    """
    groups = _groups(codes, dim, rows, rng)
    own_rngs = rng.spawn(len(groups))  # So that the threads do not matter.

    def work(some: slice) -> None:
        scratch = new_scratch(dim)
        for group, own_rng in zip(groups[some], own_rngs[some], strict=True):
            for part in _divided(codes, group, scratch, own_rng):
                members = own_rng.permutation(part)
                places = _search_group(codes.take(members, axis=0), scratch, own_rng)
                found.add(members, members[places])

    in_parallel(work, len(groups), _GROUPS_PER_CALL, share * len(codes) / len(groups))
