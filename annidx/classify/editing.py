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
# With this many neighbours listed, all but (2/3)^16 of the rows find their judge without a search.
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
            kept = _multiedit(_Survivors(index, _LISTED, threads), vectors, codes, random)
        else:
            kept = _wilson(_Survivors(index, k, threads), codes, repeat=method == "repeated")
    if lost := np.delete(classes, codes[kept]).tolist():
        warnings.warn(f"editing removed every row of these classes: {lost}", stacklevel=2)
    return kept


class _Survivors:
    """The rows not yet removed, and the nearest others of each."""

    def __init__(self, index: "annidx.Index", k: int, threads: int | None) -> None:
        self.index, self.threads = index, threads
        self.rows = np.arange(len(index))
        self.neighbors = index.neighbors(self.rows, k, threads=threads).ids

    def remove(self, going: Array) -> None:
        """Remove the rows at these positions of `rows`, and search again where it matters."""
        gone = self.rows[going]
        self.rows, self.neighbors = self.rows[~going], self.neighbors[~going]
        self.index.delete(gone)
        stale = np.isin(self.neighbors, gone).any(axis=1)
        if stale.any():
            k = min(self.neighbors.shape[1], len(self.rows) - 1)
            self.neighbors = self.neighbors[:, :k]
            if k:
                found = self.index.neighbors(self.rows[stale], k, threads=self.threads)
                self.neighbors[stale] = found.ids


def _wilson(survivors: _Survivors, codes: Array, repeat: bool) -> Array:
    while len(survivors.rows) > 1:
        wrong = Poll(codes[survivors.neighbors]).outcome().winner != codes[survivors.rows]
        if not (repeat and wrong.any()):
            return survivors.rows[~wrong]
        survivors.remove(wrong)
    return survivors.rows


def _multiedit(
    survivors: _Survivors, vectors: Array, codes: Array, random: np.random.Generator
) -> Array:
    part = np.zeros(len(codes), np.int64)
    quiet = 0
    while quiet < _QUIET_PASSES and len(survivors.rows) >= _PARTS * _FEWEST_IN_A_PART:
        rows, neighbors = survivors.rows, survivors.neighbors
        part[rows] = random.permutation(len(rows)) % _PARTS
        judging_part = (part[rows] + 1) % _PARTS
        may_judge = part[neighbors] == judging_part[:, None]
        judge = neighbors[np.arange(len(rows)), may_judge.argmax(axis=1)]
        unlisted = ~may_judge.any(axis=1)
        for number in np.unique(judging_part[unlisted]):
            asking = unlisted & (judging_part == number)
            judge[asking] = survivors.index.search(
                vectors[rows[asking]],
                1,
                among=rows[part[rows] == number],
                threads=survivors.threads,
            ).ids[:, 0]
        wrong = codes[judge] != codes[rows]
        quiet = 0 if wrong.any() else quiet + 1
        survivors.remove(wrong)
    return survivors.rows
