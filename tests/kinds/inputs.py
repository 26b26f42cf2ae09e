"""Inputs on which an index tends to go wrong, and queries that probe them."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

FLOATS = (np.float32, np.float64)
LARGEST = {np.float32: float(np.finfo(np.float32).max), np.float64: 1e150}
SMALLEST = {dtype: float(np.finfo(dtype).smallest_subnormal) for dtype in FLOATS}


def blobs(rng, count, dim, spread=0.1):
    centres = rng.normal(size=(12, dim))
    return centres[rng.integers(12, size=count)] + spread * rng.normal(size=(count, dim))


def _grid(side):
    return np.indices((side, side)).reshape(2, -1).T.astype(float)


def _near_twins(rng, dtype):
    steps = np.finfo(dtype).eps * rng.integers(-2, 3, (400, 24))
    return np.repeat(rng.normal(size=(20, 24)), 20, axis=0) * (1 + steps)


def _every_magnitude(rng, dtype):
    scales = np.geomspace(SMALLEST[dtype], LARGEST[dtype] / 2, 300)
    return rng.uniform(-1, 1, (300, 4)) * scales[:, None]


def _duplicates(rng, dtype):
    return rng.permutation(np.repeat([[2.0, 2.0], [7.0, 7.0], [3.0, 2.0]], [400, 400, 1], axis=0))


_VECTORS = {
    "one row": lambda rng, _: rng.normal(size=(1, 3)),
    "one dimension": lambda rng, _: rng.normal(size=(300, 1)),
    "thousands of dimensions": lambda rng, _: blobs(rng, 40, 2051),
    "blobs": lambda rng, _: blobs(rng, 700, 37),
    "far from the origin": lambda rng, _: blobs(rng, 300, 3) * 10 + [3e6, 5e6, 7e6],
    "a speck far away": lambda rng, t: 1e6 * (1 + np.finfo(t).eps * blobs(rng, 300, 20) * 30),
    "near twins": _near_twins,
    "duplicates": _duplicates,
    "all identical": lambda rng, _: np.full((300, 5), 0.3),
    "wild columns": lambda rng, _: rng.normal(size=(300, 19)) * np.geomspace(1e-18, 1e18, 19),
    "constant columns": lambda rng, _: blobs(rng, 300, 6) * [0, 1, 0, 0, 1, 0] + [0, 0, 5, 1, 0, 0],
    "grid and outlier": lambda rng, _: np.vstack([_grid(17), [1e9, 1e9]]),
    "huge outlier": lambda rng, t: np.vstack([blobs(rng, 300, 18), np.full(18, -LARGEST[t])]),
    "heavy tails": lambda rng, _: rng.standard_cauchy((400, 7)) ** 3,
    "rank one": lambda rng, _: rng.normal(size=(300, 1)) * rng.normal(size=40),
    "on a line": lambda rng, _: np.arange(300.0)[:, None] * [1, 2, -1] + [0, 1, 5],
    "exponential": lambda rng, _: 2.0 ** -np.arange(120.0)[:, None] * [1, 1],
    "one-hot": lambda rng, _: np.eye(70),
    "all negative": lambda rng, _: -np.abs(blobs(rng, 300, 8)),
    "largest": lambda rng, t: rng.uniform(-2, 2, (300, 17)).clip(-1, 1) * LARGEST[t],
    "tiny": lambda rng, t: blobs(rng, 300, 17) * {np.float32: 1e-30, np.float64: 1e-140}[t],
    "denormal": lambda rng, t: rng.integers(-50, 50, (300, 3)) * SMALLEST[t],
    "every magnitude": _every_magnitude,
}

_PLACES = {
    "one row": lambda rng, _: np.array([[0.9, -2.0]]),
    "globe": lambda rng, _: rng.uniform(-1, 1, (700, 2)) * [np.pi / 2, np.pi],
    "one street": lambda rng, _: blobs(rng, 300, 2) * 1e-7 + [0.9, 0.2],
    "poles": lambda rng, _: np.column_stack(
        [
            rng.choice([-1, 1], 300) * (np.pi / 2 - rng.choice([0, 1e-9, 1e-3], 300)),
            rng.uniform(-np.pi, np.pi, 300),
        ]
    ),
    "date line": lambda rng, _: np.column_stack(
        [
            rng.normal(size=300) * 1e-3,
            rng.choice([-1, 1], 300) * (np.pi - rng.choice([0, 1e-12, 1e-3], 300)),
        ]
    ),
    "equator": lambda rng, _: np.linspace(-np.pi, np.pi, 301)[:, None] * [0, 1],
    "duplicates": lambda rng, t: _duplicates(rng, t) / 10,
    "all identical": lambda rng, _: np.full((300, 2), 0.3),
    "exponential": _VECTORS["exponential"],
}

_BITS = {
    "one row": lambda rng, _: rng.integers(256, size=(1, 3)),
    "one byte": lambda rng, _: rng.integers(256, size=(600, 1)),
    "blobs": lambda rng, _: np.packbits(blobs(rng, 700, 8 * 37) > 0, axis=1),
    "thousands of bytes": lambda rng, _: rng.integers(256, size=(40, 2051)),
    "opposites": lambda rng, _: np.repeat([[0] * 48, [255] * 48], 150, axis=0),
    "duplicates": _duplicates,
    "all identical": lambda rng, _: np.full((300, 8), 77),
    "one-hot": lambda rng, _: np.packbits(np.eye(128, dtype=bool), axis=1),
}


def _every_value(dtype):
    """In order of their bits; of float16, the finite ones."""
    values = np.arange(1 << 8 * np.dtype(dtype).itemsize).astype(f"u{np.dtype(dtype).itemsize}")
    return values.view(dtype)[np.isfinite(values.view(dtype))]


def _ends(dtype):
    return _every_value(dtype).min(), _every_value(dtype).max()


NARROW = {
    "one row": lambda rng, t: rng.choice(_every_value(t), (1, 3)),
    "blobs": lambda rng, _: (blobs(rng, 200, 37) * 15 + 60).clip(0, 127),
    "any value": lambda rng, t: rng.choice(_every_value(t), (150, 19)),
    "least and greatest": lambda rng, t: rng.choice(_ends(t), (150, 17)),
    "smallest": lambda rng, t: rng.choice(_every_value(t)[:4], (150, 3)),
    "duplicates": lambda rng, t: _duplicates(rng, t)[:150],
}
"""Like `hard_inputs`, for float16, int8 and uint8."""


def hard_inputs(metric):
    """By name, functions from a random generator and a dtype to rows."""
    return {"haversine": _PLACES, "hamming": _BITS}.get(metric, _VECTORS)


def dtypes(metric):
    return (np.uint8,) if metric == "hamming" else FLOATS


def valid(rows, metric, dtype):
    """The nearest thing to these rows that the engine would let through."""
    if metric == "hamming":
        return np.asarray(rows).astype(dtype)
    if dtype in FLOATS:
        threshold = np.array([np.pi / 2, np.pi]) if metric == "haversine" else LARGEST[dtype]
        rows = np.clip(rows, -threshold, threshold)
    rows = rows.astype(dtype)
    if metric == "cosine":
        rows[~rows.any(axis=1), 0] = 1
    return rows


def ordinary(metric, count, seed=0):
    """Well-behaved rows of low intrinsic dimension, on which any tree can prune."""
    rng = np.random.default_rng(seed)
    if metric == "haversine":
        return valid(blobs(rng, count, 2, 0.3) * 0.4, metric, np.float32)
    points = blobs(rng, count, 4, 0.5)
    if metric == "hamming":
        return np.packbits(points @ rng.normal(size=(4, 256)) > 0, axis=1)
    return points.astype(np.float32)


def probes(rng, vectors, metric):
    """Queries on, beside, between and far from the rows."""
    a, b = vectors[rng.integers(len(vectors), size=(2, 2))]
    if metric == "hamming":
        return np.vstack([a, a ^ 1, a & b, ~a, np.zeros_like(a[0])])
    a, b, noise = a.astype(np.float64), b.astype(np.float64), rng.normal(size=a.shape)
    near = [a, a * (1 + 1e-13 * noise), b * (1 + 1e-6 * noise), (a + b) / 2, 0 * a[0]]
    if metric == "haversine":
        antipode = [-a[0, 0], a[0, 1] - np.copysign(np.pi, a[0, 1])]
        far = [antipode, [np.pi / 2, 1.0], [0.0, -np.pi]]
    else:
        far = [-a[0], b[0] * 1e4, noise[0], noise[1] * 1e150, noise[0] * 1e-160]
    return valid(np.vstack(near + far), metric, np.float64)


@st.composite
def small_problems(draw, metric):
    """(vectors, queries) of any valid values, with many repeats."""
    dtype = draw(st.sampled_from(dtypes(metric)))
    dim = 2 if metric == "haversine" else draw(st.sampled_from([1, 2, 3, 5, 9, 17, 33]))

    def rows(dtype, most):
        if metric == "hamming":
            values = st.integers(0, 255)
        else:
            threshold = 4.0 if metric == "haversine" else LARGEST[dtype]
            anything = st.floats(-threshold, threshold, width=np.finfo(dtype).bits)
            values = st.integers(-3, 3) | anything
        shape = draw(st.integers(1, most)), dim
        return valid(draw(arrays(dtype, shape, elements=values)), metric, dtype)

    return rows(dtype, 40), rows(dtypes(metric)[-1], 3)
