"""Stores a small index of each kind, which every later version must open whole.

Run `python -m tests.storage.make_fixtures` when a format version is new. Once that version is
released, its fixtures must never be made again: they stand for what users have on their disks.
"""

import shutil
import tempfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from unittest import mock
from uuid import UUID

import numpy as np
import pandas as pd

import annidx
from annidx.engine.merge.scheduler import Merger
from annidx.jit.fallback import compiling
from annidx.kernels.metrics import METRICS
from annidx.kinds.cluster.kind import Cluster
from annidx.kinds.graph import kind as graph
from annidx.kinds.quantize import spec
from annidx.kinds.quantize.search.tree import QuantizedTree
from annidx.kinds.registry import BUILT_IN, find_kind
from annidx.storage.codec import FORMAT_VERSION
from tests.storage.samples import FIXTURES, SHAPES, expect, payload, store

LARGE = {"flat": 1100, "cluster": 10_000, "graph": 16_400}
NARROW = [
    ("cluster", "cosine", "float16"),
    ("bbd", "l2", "float16"),
    ("ring", "l2", "uint8"),
    ("flat", "l1", "int8"),
]
# Each field's value as given, and as stored. With `payload`, these have every tag of the columns.
VALUES = {
    "date": (date(2024, 1, 31), "2024-01-31"),
    "moment": (datetime.fromisoformat("2024-02-01T01:00+09:00"), "2024-01-31T16:00:00+00:00"),
    "uuid": (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
    "decimal": (Decimal("-2.50"), -2.5),
    "large": (2**64 - 1, 2**64 - 1),
    "long": ("é" * 201, "é" * 201),
}


def store_large(folder, kind, rows):
    """Enough rows for every array of a coded tree. They repeat, so that the archive stays small."""
    spread = np.random.default_rng(0).integers(-96, 97, (400, 80)) * 8 // np.arange(8, 88)
    vectors = (np.resize(spread, (rows, 80)) / 64).astype("float32")
    with mock.patch.multiple(spec, _RANDOM_READ=1.0, _ROTATION_VALUE=0.0):  # Makes levels pay.
        index = annidx.build(vectors, path=folder / "index", kind=kind)
        planned = spec.choose_spec(METRICS["l2"], vectors, np.random.default_rng(0))
    assert planned.levels or kind != "cluster"
    items = [(n, vector.tolist(), None) for n, vector in enumerate(vectors)]
    expect(folder, index, items, {})


def store_narrow():
    with tempfile.TemporaryDirectory() as folder:
        for kind, metric, dtype in NARROW:
            store(Path(folder, kind), kind, metric, SHAPES[metric][2], None, dtype)
        print(shutil.make_archive(FIXTURES / f"format-{FORMAT_VERSION}-narrow", "xztar", folder))


def store_text():
    text = {"text_fields": ["tags", "more.author.name", "time"], "language": "english"}
    with tempfile.TemporaryDirectory() as folder:
        store(Path(folder, "l2"), "flat", "l2", int, None, **text)
        print(shutil.make_archive(FIXTURES / f"format-{FORMAT_VERSION}-text", "xztar", folder))


def store_unfinished(folder):
    """Every setting that the others leave out, and a segment that still waits for its merge."""
    vectors = np.random.default_rng(0).integers(-96, 97, (410, 3)) / 64
    frame = pd.DataFrame(vectors, columns=["x", "y", "高さ"])
    given, stored = (
        [
            payload(n) | {f: forms[at] for f, forms in VALUES.items() if n % 50 == 2}
            for n in range(410)
        ]
        for at in (0, 1)
    )
    index = annidx.build(
        frame[:150],
        path=folder / "index",
        payloads=given[:150],
        sample_queries=vectors[:100].astype("float32"),
        text_fields=["tags", "long"],
    )
    index.add(frame[150:280], payloads=given[150:280])
    index.delete(range(150, 280))
    with mock.patch.object(Merger, "_after"):
        index.add(frame[280:], payloads=given[280:])
        index.delete([300])
    assert index._store.read().had_gaps

    kept = [n for n in range(410) if not (150 <= n < 280 or n == 300)]
    items = [(n, vectors[n].tolist(), stored[n]) for n in kept]
    info = {"requested_kind": "auto", "columns": [*frame], "sample_queries": 100, "unindexed": 129}
    counts = [({field: forms[1]}, 6) for field, forms in VALUES.items()]
    expect(folder, index, items, {}, info=info, counts=counts)


def store_patched(folder):
    """A graph over several segments, with a repair, patches, dead nodes and an old calibration."""
    vectors = np.random.default_rng(0).integers(-8, 9, (3200, 20)).astype("float32")
    deleted = [*range(0, 2800, 5), 1, 2900]
    with mock.patch.object(graph, "FEWEST_ROWS", 500):
        index = annidx.build(vectors[:2800], path=folder / "index", kind="graph")
        index.delete(deleted[:-2])
        for some in np.split(vectors[2800:], 2):
            index._merger.settle()
            index.add(some)
        index._merger.settle()
        index.delete(deleted[-2:])
    stored = index._store.read().graph
    assert (len(stored.layers), stored.base_size, stored.calibrated_at) == (3, 2240, 2800)
    items = [(n, vectors[n].tolist(), None) for n in range(3200) if n not in deleted]
    expect(folder, index, items, {})


def store_states():
    with tempfile.TemporaryDirectory() as folder:
        store_unfinished(Path(folder, "unfinished"))
        store_patched(Path(folder, "patched"))
        with (  # As a process without the kernel leaves it: neither calibrated nor measured.
            mock.patch.object(QuantizedTree, "has_kernel", return_value=False),
            mock.patch.object(Cluster, "is_worth_calibrating", return_value=True),
        ):
            store(Path(folder, "uncalibrated"), "cluster", "cosine", int, {"leaf_size": 16})
        print(shutil.make_archive(FIXTURES / f"format-{FORMAT_VERSION}-states", "xztar", folder))


def main():
    store_states()
    store_text()
    store_narrow()
    for kind in BUILT_IN:
        options = {"leaf_size": 16} if "leaf_size" in find_kind(kind).options else None
        with tempfile.TemporaryDirectory() as folder:
            for metric in find_kind(kind).metrics:
                store(Path(folder, metric), kind, metric, SHAPES[metric][2], options)
            if kind in LARGE:
                store_large(Path(folder, "large"), kind, LARGE[kind])
            archive = FIXTURES / f"format-{FORMAT_VERSION}-{kind}"
            print(shutil.make_archive(archive, "xztar", folder))


if __name__ == "__main__":
    with compiling():  # Or whatever only kernels can measure would be left out.
        main()
