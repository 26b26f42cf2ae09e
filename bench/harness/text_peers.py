"""The peers of text and hybrid search. Each index is built once and kept with the data."""

import json
import os
import re
import shutil
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench.harness.data import Array, Dataset, cached
from bench.harness.timing import Cost, cost_of
from bench.harness.truth import K


def words_of(text: str) -> list[str]:
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())


def _kept(name: str, data: Dataset, build: Callable[[Path], object]) -> tuple[Path, Cost]:
    """The folder that `build` filled, and what that cost."""

    def write(receipt: Path) -> None:
        folder = receipt.with_name(data.fingerprint)
        shutil.rmtree(folder, ignore_errors=True)  # What an interrupted run left.
        folder.mkdir()
        receipt.write_text(json.dumps(cost_of(lambda: build(folder))[1]))

    receipt = cached(f"{name}/{data.fingerprint}.json", write)
    return receipt.with_suffix(""), Cost(*json.loads(receipt.read_text()))


class Tantivy:
    """With counts, but no positions and no stored text."""

    def __init__(self, data: Dataset, texts: list[str]) -> None:
        import tantivy

        def build(folder: Path) -> None:
            schema = tantivy.SchemaBuilder().add_text_field("body", index_option="freq").build()
            writer = tantivy.Index(schema, str(folder)).writer(heap_size=1 << 30, num_threads=1)
            for text in texts:
                writer.add_document(tantivy.Document(body=text))
            writer.commit()
            writer.wait_merging_threads()

        folder, self.cost = _kept("tantivy", data, build)
        self._index = tantivy.Index.open(str(folder))
        self._searcher = self._index.searcher()

    def search(self, words: list[str]) -> Any:
        text = " ".join(words).replace("_", " ")  # It would take a word with one for a phrase.
        return self._searcher.search(self._index.parse_query(text, ["body"]), K, count=False).hits


class Bm25s:
    def __init__(self, data: Dataset, texts: list[str]) -> None:
        from bm25s import BM25

        def build(folder: Path) -> None:
            matrix = BM25(k1=1.2, b=0.75, method="lucene", backend="numba")
            matrix.index(list(map(words_of, texts)), show_progress=False)
            matrix.save(folder, show_progress=False)

        self._matrix = BM25.load(_kept("bm25s", data, build)[0], show_progress=False)

    def search(self, words: list[str]) -> Array:
        """The best scores."""
        return self._matrix.retrieve([words], k=K, show_progress=False, n_threads=1).scores[0]


class LanceDB:
    """With its default vector index, and a full-text index of the words that annidx finds."""

    def __init__(self, data: Dataset, texts: list[str]) -> None:
        os.environ.setdefault("LANCEDB_LOG", "error")  # Or it warns of every search for ids alone.
        import lancedb
        import pyarrow as pa

        def build(folder: Path) -> None:
            vectors = pa.FixedSizeListArray.from_arrays(data.train.ravel(), data.dim)
            rows = pa.table({"id": np.arange(len(texts)), "vector": vectors, "body": texts})
            table = lancedb.connect(folder).create_table("passages", rows)
            table.create_index(metric=data.metric)
            table.create_fts_index("body", stem=False, remove_stop_words=False)

        folder, _ = _kept("LanceDB", data, build)
        self._table, self._metric = lancedb.connect(folder).open_table("passages"), data.metric

    def search(self, vector: Array, text: str) -> Any:
        search = self._table.search(query_type="hybrid").vector(vector).text(text)
        return search.distance_type(self._metric).select(["id"]).limit(K).to_arrow()
