"""Stores an index with several dense fields, which every later version must open whole.

Run `python -m tests.fields.make_fixture` when a format version is new, and never after its release.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import annidx
from annidx.api.transactions import apply_once
from annidx.storage.codec import FORMAT_VERSION
from tests.storage.samples import payload
from tests.stores import contents

FIXTURES = Path(__file__).with_name("fixtures")
TEXT_FIELDS = {"tags": 2.0, "more.author.name": 1.0}


def main():
    """Some items lack a vector. The log holds rows, deletions and a client's receipt."""
    rng, ids = np.random.default_rng(0), [f"町 {n}" for n in range(300)]
    text, image = (list(rng.integers(-96, 97, (300, dim)) / 64) for dim in (20, 3))
    image[::7] = [None] * 43
    fields = {
        "text": annidx.VectorField(metric="cosine", kind="cluster", dtype="float16"),
        "image": annidx.VectorField(metric="l1", kind="bbd"),
    }

    def items(some):
        vectors = {"text": text[some], "image": image[some]}
        return {"vectors": vectors, "ids": ids[some], "payloads": [*map(payload, range(300))][some]}

    with tempfile.TemporaryDirectory() as folder:
        settings = {"vector_fields": fields, "text_fields": TEXT_FIELDS, "language": "english"}
        with annidx.build(**items(slice(290)), path=Path(folder, "index"), **settings) as index:
            index.add(**items(slice(290, None)))
            index.set_vectors([ids[7]], {"image": [[1.0, 2.0, 3.0]]})
            with index.transaction():
                apply_once(index, "writer", 1, 0, lambda: index.delete([ids[5], ids[295]]))
            Path(folder, "contents.json").write_text(json.dumps(contents(index)[0]))
        print(shutil.make_archive(FIXTURES / f"format-{FORMAT_VERSION}", "xztar", folder))


if __name__ == "__main__":
    main()
