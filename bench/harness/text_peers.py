"""The peers of text and hybrid search. Slow builds are made once and kept with the data."""

import json
import os
import re
import shutil
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from annidx.text.analyzer import RULES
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
    """With positions, but no stored text."""

    def __init__(self, folder: Path, texts: list[str]) -> None:
        import tantivy

        def build() -> None:
            writer = tantivy.Index(self._schema, str(folder)).writer(1 << 30, num_threads=1)
            for text in texts:
                writer.add_document(tantivy.Document(body=text))
            writer.commit()
            writer.wait_merging_threads()

        folder.mkdir()
        self._schema = tantivy.SchemaBuilder().add_text_field("body").build()
        self.cost = cost_of(build)[1]
        # Its store of documents holds nothing that a search needs.
        self.size = sum(file.stat().st_size for file in folder.iterdir() if file.suffix != ".store")
        self._index = tantivy.Index.open(str(folder))
        self._searcher = self._index.searcher()

    def search(self, query: str) -> Any:
        return self._searcher.search(self._index.parse_query(query, ["body"]), K, count=False).hits


class Bm25s:
    """Over the terms that `analyze` gives, so that its scores are those of annidx."""

    def __init__(
        self, data: Dataset, texts: list[str], analyze: Callable[[str], list[str]]
    ) -> None:
        from bm25s import BM25

        def build(folder: Path) -> None:
            matrix = BM25(k1=1.2, b=0.75, method="lucene", backend="numba")
            of_word = cache(analyze)
            terms = [[term for word in text.split() for term in of_word(word)] for text in texts]
            matrix.index(terms, show_progress=False)
            matrix.save(folder, show_progress=False)

        self._matrix = BM25.load(_kept(f"bm25s-{RULES}", data, build)[0], show_progress=False)

    def search(self, words: list[str]) -> Array:
        """The best scores."""
        return self._matrix.retrieve([words], k=K, show_progress=False, n_threads=1).scores[0]


class LanceDB:
    """With its default vector index, and a full-text index without stemming or stop words."""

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


class LanceWords:
    """LanceDB's full-text search alone, without stemming or stop words."""

    def __init__(self, folder: Path, texts: list[str], tokenizer: str, folds: bool) -> None:
        os.environ.setdefault("LANCEDB_LOG", "error")
        import lancedb
        import pyarrow as pa

        rows = pa.table({"id": np.arange(len(texts)), "body": texts})
        self._table = lancedb.connect(folder).create_table("words", rows, mode="overwrite")
        self.has_phrases = tokenizer != "ngram"
        self._table.create_fts_index(
            "body",
            base_tokenizer=tokenizer,
            with_position=self.has_phrases,
            stem=False,
            remove_stop_words=False,
            ascii_folding=folds,
            max_token_length=None,
            ngram_min_length=1,
            ngram_max_length=3,
        )

    def any(self, text: str, k: int) -> list[int]:
        from lancedb.query import MatchQuery

        return self._ids(MatchQuery(text, "body"), k)

    def all(self, text: str, k: int) -> list[int]:
        from lancedb.query import FullTextOperator, MatchQuery

        return self._ids(MatchQuery(text, "body", operator=FullTextOperator.AND), k)

    def phrase(self, text: str, k: int) -> list[int]:
        from lancedb.query import PhraseQuery

        return self._ids(PhraseQuery(text, "body"), k)

    def _ids(self, query: Any, k: int) -> list[int]:
        return self._table.search(query).select(["id"]).limit(k).to_arrow()["id"].to_pylist()
