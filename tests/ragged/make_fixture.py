"""Stores an index with sparse and multi-vector fields, which every later version must open whole.

Run `python -m tests.ragged.make_fixture` when a format version is new, and never after its release.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import annidx
from annidx.storage.codec import FORMAT_VERSION
from tests.ragged import twins

FIXTURES = Path(__file__).with_name("fixtures")
COUNT, BUFFERED, DELETED = 560, 5, [3, 557]


def main():
    """Each field has an indexed segment, deletions, and rows in the log."""
    rng, columns, fields = np.random.default_rng(0), {}, {}
    terms = twins.sparse_rows(rng, COUNT, "tied", 4)
    tokens = [own.tolist() for own in twins.token_rows(rng, COUNT, "tied", 3, 5)]
    for number, (type_, metric) in enumerate(twins.CASES):
        name, dtype = f"{type_} {metric}", ["float32", "float64"][number % 2]
        columns[name] = terms if type_ == "sparse" else tokens
        fields[name] = annidx.VectorField(type_, metric=metric, dtype=dtype)
    with tempfile.TemporaryDirectory() as folder:
        first = {name: rows[:-BUFFERED] for name, rows in columns.items()}
        with annidx.build(first, path=Path(folder, "index"), vector_fields=fields) as index:
            index.add({name: rows[-BUFFERED:] for name, rows in columns.items()})
            index.delete(DELETED)
        rows = {"sparse": [list(row.items()) for row in terms], "multi": tokens}
        Path(folder, "rows.json").write_text(json.dumps(rows))
        print(shutil.make_archive(FIXTURES / f"format-{FORMAT_VERSION}", "xztar", folder))


if __name__ == "__main__":
    main()
