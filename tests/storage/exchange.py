"""Writes indexes for another system, and checks those that another has written."""

import argparse
import platform
from pathlib import Path

import numpy as np

import annidx
from tests import naive

SYSTEM = f"{platform.system()} {platform.machine()}"
ROWS = {"cluster": 10_000, "graph": 17_000}  # Enough to have codes, and a graph.
FEW_ROWS, DIM, QUERIES, ADDED, DELETED = 500, 40, 20, 5, 7


def data(kind):
    """Ids, vectors, payloads and queries, whose bits are the same on every system."""
    rng, count = np.random.default_rng(0), ROWS.get(kind, FEW_ROWS)
    values = rng.integers(-9, 10, (count + QUERIES, 16)) @ rng.integers(-9, 10, (16, DIM))
    vectors, queries = np.split((values / 64).astype(np.float32), [count])
    return [f"町 {n}" for n in range(count)], vectors, [{"n": n} for n in range(count)], queries


def write(path, kind):
    """A segment, and a log that holds a write buffer and a deletion."""
    ids, vectors, payloads, _ = data(kind)
    first = {"ids": ids[:-ADDED], "payloads": payloads[:-ADDED]}
    with annidx.build(vectors[:-ADDED], path=path, kind=kind, **first) as index:
        index.set_metadata({"system": SYSTEM})
        index.add(vectors[-ADDED:], ids=ids[-ADDED:], payloads=payloads[-ADDED:])
        index.delete([ids[DELETED]])


def read(path, kind):
    """Returns which system wrote it."""
    ids, vectors, payloads, queries = data(kind)
    live = np.arange(len(ids)) != DELETED
    with annidx.open(path) as index:
        index.verify()
        assert (index.kind, len(index), ids[DELETED] in index) == (kind, len(ids) - 1, False)
        stored = index.get(ids[DELETED + 1 :])
        assert np.array_equal(stored.vectors, vectors[DELETED + 1 :])
        assert stored.payloads == payloads[DELETED + 1 :]
        hits = 0
        for query in queries:
            found = index.search(query)
            rows = [payload["n"] for payload in found.payloads]
            naive.assert_guarantee(vectors, query, "l2", 10, found.distances, rows, 0.0, live)
            hits += np.isin(index.search(query, recall=0.9).ids, found.ids).sum()
        assert hits >= 0.8 * 10 * QUERIES, hits
        return index.metadata["system"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--read", type=Path, metavar="FOLDER", help="check every index in it")
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="store one of each kind")
    parser.add_argument("kinds", nargs="*", default=["flat"])
    given = parser.parse_args()
    for path in sorted(given.read.iterdir()) if given.read else ():
        print(f"{path.name}: from {read(path, path.name)}, whole on {SYSTEM}", flush=True)
    for kind in given.kinds if given.write else ():
        write(given.write / kind, kind)
