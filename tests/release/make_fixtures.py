"""Stores a release's indexes, classifiers and manual, for every later version to open and run.

Install the release, and run `python -m tests.release.make_fixtures` in a folder that holds only
links to `tests`, `README.md`, `docs` and `examples`. It refuses to replace a fixture.
"""

import os
import pickle
import shutil
import tempfile
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np

import annidx
from tests.classify import make_fixture as models
from tests.storage.samples import FIXTURES, expect, payload, store

RECORDS = Path(__file__).with_name("fixtures")


@contextmanager
def archived(home, name):
    archive = home / f"release-{annidx.__version__}-{name}"
    if Path(f"{archive}.tar.xz").exists():
        raise FileExistsError(archive)
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)
        print(shutil.make_archive(archive, "xztar", folder))


def store_calibrated(folder):
    """Enough rows for a calibration. Small whole numbers keep the archive small."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((40, 20))
    rows = centres[rng.integers(40, size=10_400)] + rng.standard_normal((10_400, 20))
    vectors, queries = np.split(np.rint(3 * rows).astype("float32"), [10_000])
    queries += rng.integers(-64, 65, queries.shape) / 128  # So that few distances tie.
    queries, sample = np.split(queries, 2)
    index = annidx.build(vectors, path=folder / "index", kind="cluster", sample_queries=sample)
    answers = index.search(queries, recall=0.9).ids
    assert (answers != index.search(queries).ids).any()
    items = [(n, vector, None) for n, vector in enumerate(vectors.astype(int).tolist())]
    expect(folder, index, items, {}, queries=queries.tolist(), answers=answers.tolist())


def store_pickles(folder):
    """Items 0 to 299 at those places on a line, less 5 and 295; the last ten are unflushed."""
    vectors = np.arange(300, dtype="float32")[:, None]
    ids, payloads = [f"町 {n}" for n in range(300)], [payload(n) for n in range(300)]
    index = annidx.build(
        vectors[:290], ids=ids[:290], payloads=payloads[:290], kind="flat", metadata={"a": [1]}
    )
    index.index_text(["more.author.name"])
    index.add(vectors[290:], ids=ids[290:], payloads=payloads[290:])
    index.delete([ids[5], ids[295]])
    (folder / "index.pickle").write_bytes(pickle.dumps(index))


def store_manual(folder):
    shutil.copy("README.md", folder)
    shutil.copytree("examples", folder / "examples")
    shutil.copytree("docs", folder / "docs", ignore=shutil.ignore_patterns("figures"))


def main():
    os.environ["ANNIDX_COMPILE"] = "always"  # Or the answers would be NumPy's, which are exact.
    with archived(FIXTURES, "kinds") as folder:
        for kind, id_type in zip(("flat", "cluster", "graph", "bbd", "ring"), cycle((int, str))):
            store(folder / kind, kind, "l2", id_type, None if kind == "flat" else {"leaf_size": 16})
    with archived(FIXTURES, "calibrated") as folder:
        store_calibrated(folder / "l2")
    with archived(RECORDS, "pickles") as folder:
        store_pickles(folder)
    with archived(RECORDS, "manual") as folder:
        store_manual(folder)
    with archived(models.FIXTURES, "models") as folder:
        models.store(folder)


if __name__ == "__main__":
    main()
