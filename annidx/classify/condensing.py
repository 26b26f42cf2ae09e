"""Condensing: keep a few rows, the prototypes, by which 1-NN still gets every row right.

Both methods work in rounds. A round chooses new prototypes from the rows that are misclassified,
and then one batch search tells every row whether any of them is its nearest. FCNN (Angiulli, 2005)
chooses each prototype's closest misclassified row; Hart (1968) visits them in random order.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import annidx
from annidx.classify.cautions import caution
from annidx.classify.examples import read_examples, read_row_numbers
from annidx.classify.features import Array
from annidx.classify.neighbors import Neighbors
from annidx.classify.settings import check_choice, check_threads, make_random
from annidx.errors import InputError
from annidx.kernels.metrics import find_metric

# Up to this many new prototypes are scanned.
_FEW = 24
# Distances this close may be ranked either way by a search.
_RELATIVE_ROUNDING = 2e-9
_ABSOLUTE_ROUNDING = {"cosine": 2e-12, "haversine": 2e-12}


def condense(
    X: ArrayLike,
    y: ArrayLike,
    *,
    method: str = "fcnn",
    metric: str = "l2",
    scale: str | None = None,
    seed: int | None = 0,
    among: ArrayLike | None = None,
    threads: int | None = None,
) -> Array:
    """Keep a few rows by which 1-NN still classifies every row rightly, however ties are settled.

    Identical rows with different labels make that impossible. There is then a warning, and the
    result is right about all the other rows.

    Args:
        X: The rows.
        y: A label for each row.
        method: "fcnn" starts from each class's central row. In each round, every kept row brings
            in the closest row that it misclassifies. That takes many rounds on a large, noisy set
            of few dimensions. "hart" starts from one row, visits the misclassified rows in random
            order, and keeps those that are still wrong.
        metric: As in `KNNClassifier`, but not "ip". The searches are exact.
        scale: As in `KNNClassifier`.
        seed: Seeds the order of "hart".
        among: The numbers of the only rows that count, such as `edit` returns. The scaling is
            still that of all the rows.
        threads: The most threads to use.

    Returns:
        The sorted numbers of the rows to keep.

    Examples:
        >>> annidx.condense([[0], [1], [2], [7], [8], [9]], list("aaabbb")).tolist()
        [1, 4]
    """
    check_choice("method", method, ("fcnn", "hart"))
    check_threads(threads)
    random = make_random(seed)
    if (metric := find_metric(metric).name) == "ip":
        raise InputError("condensing cannot use 'ip', under which a row is not its own nearest")
    _, vectors, _, codes = read_examples(X, y, metric, scale)
    rows = np.arange(len(codes))
    if among is not None:
        rows = read_row_numbers(among, len(codes))
        vectors, codes = vectors[rows], codes[rows]

    prototypes = _Prototypes(vectors, codes, metric, threads)
    if method == "fcnn":
        first, choose = _class_centres(vectors, codes), _closest_to_each_enemy
    else:
        first, choose = random.integers(len(codes), size=1), partial(_sweep, random)
    prototypes.add(first)
    while len(wrong := prototypes.mendable()):
        prototypes.add(choose(prototypes, wrong))
    if len(hopeless := rows[prototypes.misclassified()]):
        caution(
            f"identical rows have different labels, so no subset is right about all of these "
            f"{len(hopeless)} rows (the first are {hopeless[:5].tolist()}); edit before condensing"
        )
    return rows[prototypes.kept]


class _Prototypes:
    """The rows kept so far, and how they classify every row.

    `friend` and `enemy` hold the distances to the nearest prototypes of a row's own and of another
    class. The smaller is exact, and so is the larger when it is within rounding of it.
    """

    def __init__(self, vectors: Array, codes: Array, metric: str, threads: int | None) -> None:
        self.vectors, self.codes, self.metric, self.threads = vectors, codes, metric, threads
        # Every row is a query, which repays a tree long before "auto" would build one.
        is_dense = isinstance(vectors, np.ndarray)
        self.kind = annidx.diagnose(vectors, metric=metric).kind if is_dense else "auto"
        self.kept = np.zeros(len(codes), bool)
        self.friend, self.enemy = np.full((2, len(codes)), np.inf)
        self.enemy_row = np.zeros(len(codes), np.int64)

    def neighbors(self, rows: Array) -> Neighbors:
        kind, ids = "flat" if len(rows) <= _FEW else self.kind, np.sort(rows)
        return Neighbors(self.vectors[ids], self.metric, ids, kind=kind, threads=self.threads)

    def add(self, rows: Array) -> None:
        self.kept[rows] = True
        self.friend[rows] = 0.0
        # A second neighbour spares asking again, which pays while newcomers reach many rows.
        k = 2 if len(rows) * 8 > np.count_nonzero(self.kept) else 1
        asking, queries = np.arange(len(self.codes)), self.vectors
        newcomers = self.neighbors(rows)
        while len(asking):
            distances, ids = newcomers.nearest(queries, k, threads=self.threads)
            nearest = np.minimum(self.friend, self.enemy)[asking]
            reached = np.flatnonzero(distances[:, 0] <= self._or_as_near(nearest))
            asking, distances, ids = asking[reached], distances[reached], ids[reached]
            self._meet(asking, distances, ids)
            if k >= len(rows):
                break
            # An enemy may hide behind a list of friends that are all equally near.
            reach = self._or_as_near(self.friend[asking])
            asking = asking[(distances[:, -1] <= reach) & (self.enemy[asking] > reach)]
            queries, k = self.vectors[asking], 4 * k

    def misclassified(self) -> Array:
        """A tie counts, since a search may settle it either way."""
        return self.enemy <= self._or_as_near(self.friend)

    def mendable(self) -> Array:
        """The misclassified rows that would gain from being prototypes."""
        return np.flatnonzero(self.misclassified() & (self.friend > self._or_as_near(0.0)))

    def _meet(self, rows: Array, distances: Array, ids: Array) -> None:
        friendly = self.codes[ids] == self.codes[rows, None]
        to_friend = np.where(friendly, distances, np.inf).min(axis=1)
        self.friend[rows] = np.minimum(self.friend[rows], to_friend)
        to_enemies = np.where(friendly, np.inf, distances)
        closer = np.flatnonzero(to_enemies.min(axis=1) < self.enemy[rows])
        column = to_enemies[closer].argmin(axis=1)
        self.enemy[rows[closer]] = distances[closer, column]
        self.enemy_row[rows[closer]] = ids[closer, column]

    def _or_as_near(self, distance: Array | float) -> Array | float:
        return distance * (1 + _RELATIVE_ROUNDING) + _ABSOLUTE_ROUNDING.get(self.metric, 0.0)


def _class_centres(vectors: Array, codes: Array) -> Array:
    """Each class's member nearest its mean. Any member would do, so every metric uses l2 here."""
    centres = []
    for members in np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]):
        centres.append(members[_remoteness(vectors[members]).argmin()])
    return np.array(centres)


def _remoteness(rows: Any) -> Array:
    """Each row's squared distance from their mean, but for a constant."""
    if isinstance(rows, np.ndarray):
        offsets = rows - rows.mean(axis=0, dtype=np.float64)
        return np.einsum("ij,ij->i", offsets, offsets)
    columns = np.unique(rows.columns, return_inverse=True)[1]
    mean = np.bincount(columns, rows.values) / len(rows)
    return rows.squares() - 2 * rows.sums(rows.values * mean[columns])


def _closest_to_each_enemy(prototypes: _Prototypes, wrong: Array) -> Array:
    closest_first = wrong[np.argsort(prototypes.enemy[wrong], kind="stable")]
    _, first = np.unique(prototypes.enemy_row[closest_first], return_index=True)
    return closest_first[first]


def _sweep(random: np.random.Generator, prototypes: _Prototypes, wrong: Array) -> Array:
    """Visit misclassified rows at random, and choose each that those before have not mended."""
    # Many more than there are prototypes would mostly mend each other.
    visited = random.permutation(wrong)[: prototypes.kept.sum()]
    chosen = np.zeros_like(prototypes.kept)
    neighbors = prototypes.neighbors(visited)
    for row in visited:
        nearer = neighbors.within(prototypes.vectors[row : row + 1], prototypes.enemy[row], 1).rows
        nearer = nearer[chosen[nearer]]
        chosen[row] = len(nearer) == 0 or prototypes.codes[nearer[0]] != prototypes.codes[row]
    return np.flatnonzero(chosen)
