"""Text search

On the text of passages, stored, on one thread and with one query a call.
"""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

import annidx
from bench.harness import BenchError, K, Run, Side, Table, at_least, at_most, cost_of
from bench.harness.data import passage_texts
from bench.harness.text_peers import Bm25s, Tantivy, words_of
from bench.harness.timing import micros

QUERIES = 300
_BM25S_ROUNDING = 1e-4  # Over a million passages, its float32 scores are off by up to 2e-5.


def tables(run: Run) -> Iterator[Table]:
    data = run.load("passages")
    texts, asked = passage_texts("train", len(data.train)), passage_texts("test", QUERIES)
    payloads, path = ({"body": text} for text in texts), run.folder / "ours"
    annidx.build(data.train[:, :1], path=path, payloads=payloads, kind="flat").close()
    tantivy = Tantivy(run.folder / "tantivy", texts)
    with annidx.open(path, writable=True) as index:
        yield _indexing(index, tantivy)
    with annidx.open(path) as index:
        yield _words(run, index, asked, tantivy, Bm25s(data, texts, index.analyze))
        yield _phrases(run, index, asked, tantivy)


def _indexing(index: annidx.Index, tantivy: Tantivy) -> Table:
    annidx.build([[0.0]], payloads=[{"body": "compile"}], kind="flat", text_fields=["body"])
    before = index.info()["bytes"]
    seconds = cost_of(partial(index.index_text, ["body"]))[1].seconds, tantivy.cost.seconds
    sizes = (index.info()["bytes"] - before) / 1e6, tantivy.size / 1e6
    return Table(
        "Indexing text",
        f"{len(index):,} passages. Both sides store positions, and neither size includes the text. "
        "`index_text` reads the stored payloads, while tantivy is given strings.",
        ["", "annidx", "tantivy", "annidx ÷ tantivy"],
        [
            [name, ours, theirs, at_most(ours / theirs, 1.25)]
            for name, (ours, theirs) in (("CPU seconds", seconds), ("MB", sizes))
        ],
    )


def _words(
    run: Run, index: annidx.Index, asked: list[str], tantivy: Tantivy, bm25s: Bm25s
) -> Table:
    rows = []
    for length in 3, 16:
        queries = [" ".join(list(dict.fromkeys(words_of(text)))[:length]) for text in asked]
        terms = [list(dict.fromkeys(index.analyze(query))) for query in queries]
        for query, own in zip(queries, terms, strict=True):
            found, expected = index.search_text(query, K).scores, bm25s.search(own)
            expected = expected[expected > 0]
            if len(found) != len(expected) or not np.allclose(found, expected, _BM25S_ROUNDING):
                raise BenchError(f"the scores for {query!r} are not those of bm25s")
        # tantivy would take a word with an underscore for a phrase.
        spaced = [query.replace("_", " ") for query in queries]
        sides = Side(tantivy.search, spaced), Side(bm25s.search, terms)
        ours, *theirs = micros(_seconds(run), Side(index.search_text, queries), *sides)
        rows.append([f"{length} words", ours, *theirs, at_least(min(theirs) / ours, 2)])
    return Table(
        "Searching for words",
        f"k = {K}, in µs. A query is up to so many distinct words of a held-out passage. Every "
        "score equals that of bm25s, which runs its Numba back end on terms that are already made.",
        ["query", "annidx", "tantivy", "bm25s", "faster peer ÷ annidx"],
        rows,
    )


def _phrases(run: Run, index: annidx.Index, asked: list[str], tantivy: Tantivy) -> Table:
    rows, search = [], partial(index.search_text, match="phrase")
    for length in 2, 3, 6:
        queries = [" ".join(re.findall("[a-z0-9]+", text.lower())[:length]) for text in asked]
        quoted = [f'"{query}"' for query in queries]
        found = [len(search(query).ids) for query in queries]
        # annidx finds more, where words of the phrase are the parts of one such as `maxRetry`.
        for query, count in zip(quoted, found, strict=True):
            if count < len(tantivy.search(query)):
                raise BenchError(f"tantivy finds the phrase {query} in more passages")
        ours, theirs = micros(_seconds(run), Side(search, queries), Side(tantivy.search, quoted))
        rows.append([f"{length} words", np.mean(found), ours, theirs, at_least(theirs / ours, 1)])
    return Table(
        "Searching for phrases",
        f"k = {K}, in µs. A phrase is the first words of a held-out passage.",
        ["phrase", "mean results", "annidx", "tantivy", "tantivy ÷ annidx"],
        rows,
    )


def _seconds(run: Run) -> float:
    """Queries differ a hundredfold in cost, so each turn needs many of them."""
    return 2 * run.seconds
