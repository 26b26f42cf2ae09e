"""What goes into the stored fixtures. It uses the public API alone, so any release can run it."""

import json
from pathlib import Path

import numpy as np

import annidx

FIXTURES = Path(__file__).with_name("fixtures")
# Each metric has a dimension, a dtype and a type of ids, so that the fixtures cover them all.
SHAPES = {
    "l2": (20, "float32", int),
    "cosine": (6, "float32", str),
    "l1": (3, "float64", str),
    "linf": (3, "float32", int),
    "ip": (5, "float64", int),
    "haversine": (2, "float64", str),
    "hamming": (9, "uint8", int),
}


def payload(n):
    return {
        "n": n,
        "half": n / 2,
        "tags": ["a", "é"][: n % 3],
        "more": {"x": None, "author": {"name": f"author {n % 5}"}},
        "parts": [{"page": page} for page in range(n % 4)],
        "flat.key": n % 2 == 0,
        "day": f"2024-01-{n % 28 + 1:02}",
        "time": f"2024-01-01{' T'[n % 2]}{n % 24:02}:00:00+00:00",
    }


def expect(folder, index, items, metadata, **more):
    """Write down, beside an index, what it holds."""
    expected = {"kind": index.kind, "metric": index.metric, "metadata": metadata, "items": items}
    (folder / "expected.json").write_text(json.dumps(expected | more))


def store(folder, kind, metric, id_type, options, narrow=None, **text):
    """An index with two segments, deletions, a tail and a log; and beside it, what it holds."""
    dim, dtype, _ = SHAPES[metric]
    values = np.random.default_rng(0).integers(-96, 97, (300, dim))
    dtype = narrow or dtype
    vectors = (values if "int" in dtype else values / 64).astype(dtype)
    ids = [n * 2**40 - 7 if id_type is int else f"町 {n}" for n in range(300)]
    payloads = [payload(n) if n % 9 else None for n in range(300)]
    index = annidx.create(
        path=folder / "index",
        kind=kind,
        metric=metric,
        id_type=id_type,
        options=options,
        dtype=narrow,
        **text,
    )
    metadata = {"model": "none", "made by": annidx.__version__}
    for start, stop in (0, 150), (150, 290), (290, 294), (294, 300):
        index.add(vectors[start:stop], ids=ids[start:stop], payloads=payloads[start:stop])
        if stop == 294:
            index.delete([ids[5], ids[291]])
            index.set_metadata(metadata)
    index.delete([ids[100], ids[295]])
    assert (index.info()["segments"], index.info()["tail"]) == (2, 8)

    kept = [n for n in range(300) if n not in (5, 100, 291, 295)]
    items = [(ids[n], vectors[n].tolist(), payloads[n]) for n in kept]
    expect(folder, index, items, metadata)
