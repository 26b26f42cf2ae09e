"""Obvious float64 twins of what the package computes, and the guarantee as an assertion."""

import numpy as np


def unit(rows):
    rows = rows / np.abs(rows).max(axis=-1, keepdims=True)
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def on_globe(rows):
    lat, lon = rows[..., 0], rows[..., 1]
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def distances(vectors, query, metric="l2"):
    """From one query to every row."""
    if metric == "hamming":
        return np.unpackbits(np.asarray(vectors) ^ query, axis=1).sum(axis=1).astype(float)
    x, q = np.asarray(vectors, np.float64), np.asarray(query, np.float64)
    if metric == "cosine":
        return ((unit(x) - unit(q)) ** 2).sum(axis=1) / 2
    if metric == "ip":
        return -(x * q).sum(axis=1)
    if metric == "haversine":
        x, q = on_globe(x), on_globe(q)
        return np.arctan2(np.linalg.norm(np.cross(x, q), axis=1), x @ q)
    return np.linalg.norm(x - q, {"l2": 2, "l1": 1, "linf": np.inf}[metric], axis=1)


def rounding(vectors, query, metric):
    """The absolute error that the guarantee allows in each row's distance."""
    if metric == "ip":
        norms = np.linalg.norm(np.asarray(vectors, np.float64), axis=1)
        return 1e-12 * np.linalg.norm(np.asarray(query, np.float64)) * norms + 1e-300
    return np.full(len(vectors), 1e-12 if metric in ("cosine", "haversine") else 1e-148)


def assert_guarantee(vectors, query, metric, k, found, rows, proved, eligible=None):
    """`found` and `rows` are the k nearest eligible rows, to within the factor `proved`."""
    true, noise = distances(vectors, query, metric), rounding(vectors, query, metric)
    noise = noise + 1e-9 * np.abs(true)
    allowed = np.arange(len(true)) if eligible is None else np.flatnonzero(eligible)
    nearest = allowed[np.argsort(true[allowed])[:k]]
    rows = np.asarray(rows, np.int64)

    assert len(found) == len(set(rows.tolist())) == len(nearest)
    assert np.isin(rows, allowed).all()
    assert (np.diff(found) >= 0).all()
    assert (np.abs(found - true[rows]) <= noise[rows]).all()
    assert proved >= 0
    if np.isfinite(proved):
        ideal = true[nearest] + noise[nearest]
        worst = np.where(ideal < 0, ideal / (1 + proved), ideal)
        worst = worst if metric == "ip" else ideal * (1 + proved)
        assert (found <= worst + noise[rows]).all(), (found, true[nearest], proved)
