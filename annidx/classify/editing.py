"""Editing: drop the rows that their neighbours misclassify, which are mostly noise and overlap.

Wilson (1972) does it once, and repeated editing until nothing changes. Multiedit (Devijver and
Kittler, 1980) judges each row by an independent third of the others.
"""

import warnings

import numpy as np
from numpy.typing import ArrayLike

import annidx
from annidx.classify.examples import read_examples
from annidx.classify.features import Array
from annidx.classify.settings import check_choice, check_whole, make_random
from annidx.classify.voting import Poll

_PARTS, _QUIET_PASSES, _FEWEST_IN_A_PART = 3, 5, 5
# With this many neighbours listed at the start, few rows need a search to find their judge.
_LISTED = 16


def edit(
    X: ArrayLike,
    y: ArrayLike,
    *,
    k: int = 3,
    method: str = "wilson",
    metric: str = "l2",
    scale: str | None = None,
    seed: int | None = 0,
    threads: int | None = None,
) -> Array:
    """The sorted numbers of the rows to keep. Warns if a whole class goes.

    `method` is "wilson" or "repeated", which take the vote of `k` neighbours, or "multiedit",
    which asks one neighbour in random parts drawn from `seed`.
    """
    check_choice("method", method, ("wilson", "repeated", "multiedit"))
    check_whole("k", k, 1)
    random = make_random(seed)
    _, vectors, classes, codes = read_examples(X, y, metric, scale)
    with annidx.build(vectors, metric=metric, threads=threads) as index:
        if method == "multiedit":
            kept = _multiedit(index, vectors, codes, random, threads)
        else:
            kept = _wilson(index, codes, k, method == "repeated", threads)
    if lost := np.delete(classes, codes[kept]).tolist():
        warnings.warn(f"editing removed every row of these classes: {lost}", stacklevel=2)
    return kept


def _wilson(
    index: "annidx.Index", codes: Array, k: int, repeat: bool, threads: int | None
) -> Array:
    rows = np.arange(len(codes))
    right = np.ones(len(codes), bool)
    voters = np.empty((len(codes), min(k, len(codes))), np.int64)
    asking = rows
    while len(asking) and len(rows) > 1:
        ids = index.neighbors(asking, k, threads=threads).ids
        right[asking] = Poll(codes[ids]).outcome().winner == codes[asking]
        gone, rows = rows[~right[rows]], rows[right[rows]]
        if not repeat:
            break
        index.delete(gone)
        # Only a row that has lost a voter can get another answer.
        voters = voters[:, : ids.shape[1]]
        voters[asking] = ids
        asking = rows[~right[voters[rows]].all(axis=1)]
    return rows


def _multiedit(
    index: "annidx.Index",
    vectors: Array,
    codes: Array,
    random: np.random.Generator,
    threads: int | None,
) -> Array:
    rows, quiet = np.arange(len(codes)), 0
    listed = index.neighbors(rows, _LISTED, threads=threads).ids
    while quiet < _QUIET_PASSES and len(rows) >= _PARTS * _FEWEST_IN_A_PART:
        part = np.full(len(codes), -1)
        part[rows] = random.permutation(len(rows)) % _PARTS
        judging_part = (part[rows] + 1) % _PARTS
        may_judge = part[listed[rows]] == judging_part[:, None]
        judge = listed[rows, may_judge.argmax(axis=1)]
        unlisted = ~may_judge.any(axis=1)
        for number in np.unique(judging_part[unlisted]):
            asking, judges = unlisted & (judging_part == number), np.flatnonzero(part == number)
            found = index.search(vectors[rows[asking]], 1, among=judges, threads=threads)
            judge[asking] = found.ids[:, 0]
        right = codes[judge] == codes[rows]
        rows, quiet = rows[right], quiet + 1 if right.all() else 0
    return rows
