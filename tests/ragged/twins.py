"""Obvious twins of the sparse and MaxSim distances, and rows to try them on."""

import math

import numpy as np

METRICS = {"sparse": ["ip", "cosine", "l2"], "multi": ["ip", "cosine"]}
CASES = [(type_, metric) for type_, metrics in METRICS.items() for metric in metrics]


def _unit(row):
    norm = math.hypot(*row.values())
    return {column: value / norm for column, value in row.items()}


def sparse_distance(row, query, metric):
    if metric == "ip":
        return -math.fsum(value * query.get(column, 0.0) for column, value in row.items())
    if metric == "cosine":
        return sparse_distance(_unit(row), _unit(query), "l2") ** 2 / 2
    return math.hypot(*(row.get(column, 0.0) - query.get(column, 0.0) for column in {*row, *query}))


def maxsim_distance(tokens, query, metric):
    tokens, query = np.asarray(tokens, float), np.asarray(query, float)
    if metric == "cosine":
        tokens, query = (own / np.linalg.norm(own, axis=1)[:, None] for own in (tokens, query))
    return -(query @ tokens.T).max(axis=1).sum()


def distances(rows, query, metric):
    measure = sparse_distance if isinstance(query, dict) else maxsim_distance
    return np.array([measure(row, query, metric) for row in rows])


def _size(row):
    return math.hypot(*row.values()) if isinstance(row, dict) else np.abs(row, dtype=float).sum()


def assert_guarantee(rows, query, metric, k, result, eligible=None):
    """The result has the k nearest eligible rows, to within the factor that it has proved."""
    true, found = distances(rows, query, metric), result.ids
    noise = 1e-9 * abs(true) + (1e-11 if metric == "cosine" else 1e-148)
    if metric == "ip":
        noise += 1e-12 * _size(query) * np.array([_size(row) for row in rows])
    allowed = np.arange(len(rows)) if eligible is None else np.flatnonzero(eligible)
    nearest = allowed[np.argsort(true[allowed])[:k]]
    assert len(found) == len(set(found.tolist())) == len(nearest)
    assert np.isin(found, allowed).all()
    assert (np.diff(result.distances) >= 0).all()
    assert (abs(result.distances - true[found]) <= noise[found]).all()
    if np.isfinite(result.eps):
        ideal, factor = true[nearest] + noise[nearest], 1 + result.eps
        worst = np.where(ideal < 0, ideal / factor, ideal * (1 if metric == "ip" else factor))
        assert (result.distances <= worst + noise[found]).all()


VALUES = {
    "positive": lambda rng, shape: rng.random(shape) + 0.01,
    "signed": lambda rng, shape: rng.normal(size=shape),
    "negative": lambda rng, shape: -1 - rng.random(shape),
    "tied": lambda rng, shape: rng.choice([-1.0, 1.0, 1.0, 2.0], shape),
    "nearly tied": lambda rng, shape: 1 + 1e-7 * rng.integers(4, size=shape),
    "heavy": lambda rng, shape: rng.standard_cauchy(shape) ** 3,
    "huge": lambda rng, shape: 1e149 * rng.uniform(-9, 9, shape),
    "any size": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-120, 120),
}


def sparse_rows(rng, count, values="signed", longest=12, shortest=1):
    """A few columns are in most rows, and most are in few. They span all 32 bits."""
    rows = []
    for length in rng.integers(shortest, longest + 1, count):
        columns = (rng.zipf(1.3, length) % 1000 * -2654435761 + 2654435760) % 2**32
        rows.append(dict(zip(columns.tolist(), VALUES[values](rng, length).tolist(), strict=True)))
    return rows


def token_rows(rng, count, values="signed", longest=6, dim=19):
    lengths = rng.integers(1, longest + 1, count)
    return [VALUES[values](rng, (length, dim)) for length in lengths]


def rows_of(type_, rng, count, values="signed", longest=6):
    return (sparse_rows if type_ == "sparse" else token_rows)(rng, count, values, longest)


def texts(rng, count, longest=10):
    """Tokens as a model gives them: each is near its word, and a few words are common."""
    words = np.random.default_rng(0).normal(size=(3000, 32))
    return [
        words[rng.zipf(1.15, length) % len(words)] + 0.4 * rng.normal(size=(length, 32))
        for length in rng.integers(3, longest + 1, count)
    ]


def same(a, b):
    return len(a) == len(b) and all(
        x == y if isinstance(x, dict) else np.array_equal(x, y) for x, y in zip(a, b, strict=True)
    )
