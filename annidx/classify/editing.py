"""Editing: drop the rows that their neighbours misclassify, which are mostly noise and overlap.

Wilson (1972) does it once, and repeated editing until nothing changes. Multiedit (Devijver and
Kittler, 1980) judges each row by an independent third of the others.
"""

import numpy as np
from numpy.typing import ArrayLike

from annidx.classify.cautions import caution
from annidx.classify.examples import read_examples
from annidx.classify.features import Array
from annidx.classify.neighbors import Neighbors
from annidx.classify.settings import check_choice, check_threads, check_whole, make_random
from annidx.classify.voting import Poll

_PARTS, _QUIET_PASSES, _FEWEST_IN_A_PART = 3, 5, 5
# With this many neighbours listed at the start, few rows need a search to find their judge.
_LISTED = 16
_HEAVIER_LOSS = 0.25  # Than that of the rows as a whole.
_CLASSES_LISTED = 20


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
    """Drop the rows that their neighbours misclassify, which are mostly noise and overlap.

    Editing is hard on rare classes, and may remove every row. It warns, with each class's loss, if
    a class goes whole or loses 25 points more than the rows as a whole.

    Args:
        X: The rows.
        y: A label for each row.
        k: How many neighbours vote on a row.
        method: "wilson" drops every row that the vote of the others gets wrong. "repeated" does
            that until nothing more goes. "multiedit" splits the rows at random in three, and drops
            those that 1-NN on the next part gets wrong. It stops after five passes that drop
            nothing, or below 15 rows. It does not use `k`, and needs large classes.
        metric: As in `KNNClassifier`. The searches are exact.
        scale: As in `KNNClassifier`.
        seed: Seeds the splits of "multiedit".
        threads: The most threads to use.

    Returns:
        The sorted numbers of the rows to keep.

    Examples:
        >>> X = [[0], [1], [2], [3], [10], [11], [12], [13], [1.4]]
        >>> annidx.edit(X, list("aaaabbbbb")).tolist()
        [0, 1, 2, 3, 4, 5, 6, 7]
    """
    check_choice("method", method, ("wilson", "repeated", "multiedit"))
    check_whole("k", k, 1)
    check_threads(threads)
    random = make_random(seed)
    _, vectors, classes, codes = read_examples(X, y, metric, scale)
    neighbors = Neighbors(vectors, metric, threads=threads)
    if method == "multiedit":
        kept = _multiedit(neighbors, vectors, codes, random, threads)
    else:
        kept = _wilson(neighbors, codes, k, method == "repeated", threads)
    _warn_of_losses(classes, codes, kept)
    return kept


def _warn_of_losses(classes: Array, codes: Array, kept: Array) -> None:
    counts = np.bincount(codes)
    lost = counts - np.bincount(codes[kept], minlength=len(classes))
    shares, gone = lost / counts, classes[lost == counts].tolist()
    if gone or shares.max() > lost.sum() / len(codes) + _HEAVIER_LOSS:
        worst = np.argsort(-shares, kind="stable")[:_CLASSES_LISTED]
        losses = zip(classes[worst].tolist(), lost[worst], counts[worst], strict=True)
        each = ", ".join(f"{some:,} of {count:,} of {label!r}" for label, some, count in losses)
        summary = f"every row of these classes: {gone}" if gone else "far more of some classes"
        caution(f"editing removed {summary}; by class, it removed {each}")


def _wilson(neighbors: Neighbors, codes: Array, k: int, repeat: bool, threads: int | None) -> Array:
    rows, among = neighbors.ids, None
    right = np.ones(len(codes), bool)
    voters = np.empty((len(codes), min(k, len(codes))), np.int64)
    asking = rows
    while len(asking) and len(rows) > 1:
        ids = neighbors.nearest_others(asking, k, among=among, threads=threads).ids
        right[asking] = Poll(codes[ids]).outcome().winner == codes[asking]
        rows = among = rows[right[rows]]
        if not repeat:
            break
        # Only a row that has lost a voter can get another answer.
        voters = voters[:, : ids.shape[1]]
        voters[asking] = ids
        asking = rows[~right[voters[rows]].all(axis=1)]
    return rows


def _multiedit(
    neighbors: Neighbors,
    vectors: Array,
    codes: Array,
    random: np.random.Generator,
    threads: int | None,
) -> Array:
    rows, quiet = neighbors.ids, 0
    listed = neighbors.nearest_others(rows, _LISTED, threads=threads).ids
    while quiet < _QUIET_PASSES and len(rows) >= _PARTS * _FEWEST_IN_A_PART:
        part = np.full(len(codes), -1)
        part[rows] = random.permutation(len(rows)) % _PARTS
        judging_part = (part[rows] + 1) % _PARTS
        may_judge = part[listed[rows]] == judging_part[:, None]
        judge = listed[rows, may_judge.argmax(axis=1)]
        unlisted = ~may_judge.any(axis=1)
        for number in np.unique(judging_part[unlisted]):
            asking, judges = unlisted & (judging_part == number), np.flatnonzero(part == number)
            found = neighbors.nearest(vectors[rows[asking]], 1, among=judges, threads=threads)
            judge[asking] = found.ids[:, 0]
        right = codes[judge] == codes[rows]
        rows, quiet = rows[right], quiet + 1 if right.all() else 0
    return rows
