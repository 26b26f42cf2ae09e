"""Stores a small index of each kind, which every later version must open whole.

Run `python -m tests.storage.make_fixtures` when a format version is new. Once that version is
released, its fixtures must never be made again: they stand for what users have on their disks.
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import annidx
from annidx.kinds.cluster import plan
from annidx.kinds.registry import BUILT_IN, find_kind
from annidx.metrics import METRICS
from annidx.storage.codec import FORMAT_VERSION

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
LARGE = {"flat": 1100, "cluster": 10_000}


def store(folder, kind, metric):
    """An index with two segments, deletions, a tail and a log; and beside it, what it holds."""
    dim, dtype, id_type = SHAPES[metric]
    values = np.random.default_rng(0).integers(-96, 97, (300, dim))
    vectors = (values if metric == "hamming" else values / 64).astype(dtype)
    ids = [n * 2**40 - 7 if id_type is int else f"町 {n}" for n in range(300)]
    payloads = [
        {"n": n, "half": n / 2, "tags": ["a", "é"][: n % 3], "more": {"x": None}} if n % 9 else None
        for n in range(300)
    ]
    options = {"leaf_size": 16} if "leaf_size" in find_kind(kind).options else None
    index = annidx.create(
        path=folder / "index", kind=kind, metric=metric, id_type=id_type, options=options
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
    expected = {"kind": kind, "metric": metric, "metadata": metadata, "items": items}
    (folder / "expected.json").write_text(json.dumps(expected))


def store_large(folder, kind, rows):
    """Enough rows for every array of a coded tree. They repeat, so that the archive stays small."""
    spread = np.random.default_rng(0).integers(-96, 97, (400, 80)) * 8 // np.arange(8, 88)
    vectors = (np.resize(spread, (rows, 80)) / 64).astype("float32")
    with mock.patch.multiple(plan, _RANDOM_READ=1.0, _ROTATION_VALUE=0.0):  # Makes lines pay.
        annidx.build(vectors, path=folder / "index", kind=kind)
        planned = plan.make_plan(METRICS["l2"], vectors, np.random.default_rng(0))
    assert planned.lines or kind != "cluster"
    items = [(n, vector.tolist(), None) for n, vector in enumerate(vectors)]
    expected = {"kind": kind, "metric": "l2", "metadata": {}, "items": items}
    (folder / "expected.json").write_text(json.dumps(expected))


def main():
    for kind in BUILT_IN:
        with tempfile.TemporaryDirectory() as folder:
            for metric in find_kind(kind).metrics:
                store(Path(folder, metric), kind, metric)
            if kind in LARGE:
                store_large(Path(folder, "large"), kind, LARGE[kind])
            archive = FIXTURES / f"format-{FORMAT_VERSION}-{kind}"
            print(shutil.make_archive(archive, "xztar", folder))


if __name__ == "__main__":
    main()
