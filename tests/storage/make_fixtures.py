"""Stores a small index of each kind, which every later version must open whole.

Run `python -m tests.storage.make_fixtures` when a format version is new. Once that version is
released, its fixtures must never be made again: they stand for what users have on their disks.
"""

import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import annidx
from annidx.kinds.registry import BUILT_IN, find_kind
from annidx.metrics import METRICS
from annidx.quantize import spec
from annidx.storage.codec import FORMAT_VERSION
from tests.storage.samples import FIXTURES, SHAPES, expect, store

LARGE = {"flat": 1100, "cluster": 10_000, "graph": 16_400}
NARROW = [
    ("cluster", "cosine", "float16"),
    ("bbd", "l2", "float16"),
    ("ring", "l2", "uint8"),
    ("flat", "l1", "int8"),
]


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


def main():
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
    main()
