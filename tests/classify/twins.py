"""The textbook forms of voting, editing and condensing."""

from collections import Counter

import numpy as np

from tests import naive


def all_distances(X, Q=None, metric="l2"):
    return np.array([naive.distances(X, q, metric) for q in (X if Q is None else Q)])


def vote(labels):
    """Of labels listed nearest first: the winner, and whether it was tied."""
    counts = Counter(labels)
    leaders = [label for label in counts if counts[label] == max(counts.values())]
    return leaders[0], len(leaders) > 1


def votes_of_others(X, y, k, metric="l2"):
    nearest = np.argsort(all_distances(X, metric=metric), axis=1)
    votes = [vote([y[j] for j in row if j != i][:k]) for i, row in enumerate(nearest)]
    return tuple(np.array(column) for column in zip(*votes, strict=True))


def wilson(X, y, k, repeat, metric="l2"):
    rows = np.arange(len(X))
    while len(rows) > 1:
        right = votes_of_others(X[rows], y[rows], k, metric)[0] == y[rows]
        rows = rows[right]
        if right.all() or not repeat:
            break
    return rows


def multiedit(X, y, seed):
    random, apart = np.random.default_rng(seed), all_distances(X)
    rows, quiet = np.arange(len(X)), 0
    while quiet < 5 and len(rows) >= 15:
        part = random.permutation(len(rows)) % 3
        may_judge = part[None, :] == (part[:, None] + 1) % 3
        judge = rows[np.where(may_judge, apart[np.ix_(rows, rows)], np.inf).argmin(axis=1)]
        right = y[judge] == y[rows]
        rows, quiet = rows[right], quiet + 1 if right.all() else 0
    return rows


def fcnn(X, y, metric="l2"):
    apart, kept, new = all_distances(X, metric=metric), [], []
    for label in set(y):
        members = np.flatnonzero(y == label)
        new.append(members[naive.distances(X[members], X[members].mean(axis=0)).argmin()])
    while new:
        kept += new
        owner = np.array(kept)[apart[:, kept].argmin(axis=1)]
        cells = [(p, np.flatnonzero((owner == p) & (y != y[p]))) for p in kept]
        new = [enemies[apart[p, enemies].argmin()] for p, enemies in cells if len(enemies)]
    return np.sort(kept)


def misclassified(X, y, kept, metric="l2"):
    """The rows that 1-NN on `kept` gets wrong under some way of settling ties."""
    apart, friendly = all_distances(X[kept], X, metric), y[:, None] == y[kept]
    friend, enemy = (np.where(side, apart, np.inf).min(axis=1) for side in (friendly, ~friendly))
    return np.flatnonzero(enemy <= friend)
