"""Text, hybrid search, groups and pages

On passages and their text, stored, on one thread and with one query a call.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import Any

import bm25s
import lancedb
import numpy as np
import pyarrow as pa
import tantivy

import annidx
from bench.harness import BenchError, Dataset, K, Run, Side, Table, at_least, at_most, cost_of, race
from bench.harness.data import cached

RECALL = 0.95
QUERIES = 300
GROUP_ROWS = 20
DEPTH = 100


def tables(run: Run) -> Iterator[Table]:
    data = run.load("passages")
    # Loading the set has made its file, which also holds the texts.
    with np.load(cached("passages.npz", lambda path: None)) as file:
        texts, queries = (
            file[f"{part}_text"].tobytes().decode().split("\n", count)[:count]
            for part, count in (("train", len(data.train)), ("test", QUERIES))
        )
    payloads = ({"body": text, "doc": row // GROUP_ROWS} for row, text in enumerate(texts))
    index = annidx.build(
        data.train, path=run.folder / "ours", metric=data.metric, payloads=payloads
    )
    yield from _keywords(run, index, texts, queries)
    yield _selecting(run, index, data)
    yield _hybrid(run, index, data, texts, queries)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", unicodedata.normalize("NFKC", text).casefold())


def _tantivy(run: Run, texts: list[str]) -> tantivy.Index:
    schema = tantivy.SchemaBuilder().add_text_field("body", index_option="freq").build()
    (path := run.folder / "tantivy").mkdir()
    index = tantivy.Index(schema, str(path))
    writer = index.writer(heap_size=1 << 30, num_threads=1)
    for text in texts:
        writer.add_document(tantivy.Document(body=text))
    writer.commit()
    writer.wait_merging_threads()
    index.reload()
    return index


def _keywords(run: Run, index: annidx.Index, texts: list[str], asked: list[str]) -> Iterator[Table]:
    annidx.build([[0.0]], payloads=[{"body": "compile"}], kind="flat", text_fields=["body"])
    before = index.info()["bytes"]
    _, our_cost = cost_of(partial(index.index_text, ["body"]))
    size = (index.info()["bytes"] - before) / sum(len(text.encode()) for text in texts)
    peer, their_cost = cost_of(partial(_tantivy, run, texts))
    ratio = at_most(our_cost.seconds / their_cost.seconds, 2)
    yield Table(
        "Indexing text",
        "CPU time. `index_text` reads the stored payloads and writes each segment again. tantivy "
        "stores counts, but no positions and no text.",
        ["passages", "annidx, s", "tantivy, s", "÷ tantivy", "postings ÷ text"],
        [[f"{len(texts):,}", our_cost.seconds, their_cost.seconds, ratio, at_most(size, 0.6)]],
    )

    matrix = bm25s.BM25(k1=1.2, b=0.75, method="lucene", backend="numba")
    matrix.index(list(map(_words, texts)), show_progress=False)
    searcher, rows = peer.searcher(), []

    def by_tantivy(words: list[str]) -> Any:
        text = " ".join(words).replace("_", " ")  # It would take a word with one for a phrase.
        return searcher.search(peer.parse_query(text, ["body"]), K, count=False).hits

    def by_bm25s(words: list[str]) -> Any:
        return matrix.retrieve([words], k=K, show_progress=False, n_threads=1).scores[0]

    for length in 3, 16:
        queries = [list(dict.fromkeys(_words(text)))[:length] for text in asked]
        for words in queries:
            found, expected = index.search_text(" ".join(words), K).scores, by_bm25s(words)
            expected = expected[expected > 0]
            if len(found) != len(expected) or not np.allclose(found, expected, rtol=1e-4):
                raise BenchError(f"the scores for {words} are not those of bm25s")
        sides = {
            "annidx": Side(index.search_text, list(map(" ".join, queries))),
            "tantivy": Side(by_tantivy, queries),
            "bm25s": Side(by_bm25s, queries),
        }
        ours, *theirs = (each * 1e6 for each in race(sides, run.seconds).values())
        rows.append([f"{length} words", ours, *theirs, at_least(min(theirs) / ours, 1)])
    yield Table(
        "Searching text",
        f"k = {K}, in µs. A query is up to so many distinct words of a held-out passage. "
        "Every score equals that of bm25s, which runs its Numba back end on words that are "
        "already split.",
        ["query", "annidx", "tantivy", "bm25s", "faster peer ÷ annidx"],
        rows,
    )


def _selecting(run: Run, index: annidx.Index, data: Dataset) -> Table:
    queries, rng, rows = data.test[:QUERIES], np.random.default_rng(0), []
    seen = {
        "100 random ids": rng.integers(len(data.train), size=(QUERIES, 100)),
        "the 100 nearest": index.search(queries, 100).ids,
    }

    def compare(name: str, usual: Side, side: Side, bound: float | None) -> None:
        first, second = (each * 1e6 for each in race({0: usual, 1: side}, run.seconds).values())
        rows.append([name, first, second, at_most(second / first, bound)])

    for mode, recall in ("exact", None), (f"recall {RECALL}", RECALL):
        search = partial(index.search, k=K, recall=recall)
        plain = Side(search, list(queries))
        compare(
            f"`group_by`, {mode}", plain, Side(partial(search, group_by="doc"), list(queries)), 3
        )
        for name, ids in seen.items():
            cases = list(zip(queries, ids, strict=True))
            side = Side(lambda case, search=search: search(case[0], exclude=case[1]), cases)
            compare(f"`exclude` of {name}, {mode}", plain, side, 1.5)
    first, last = (Side(lambda at: index.page(after=at), [at]) for at in (None, len(index) - 101))
    compare("the last page, against the first", first, last, 2)

    index.save(run.folder / "copy")
    with annidx.open(run.folder / "copy", writable=True) as copy:
        items = [copy.get([id_]) for id_ in range(QUERIES)]
        upsert = Side(
            lambda one: copy.upsert(one.vectors, ids=one.ids, payloads=one.payloads), items
        )
        update = Side(lambda one: copy.update(one.ids, [{"seen": True}]), items)
        compare("`update`, against `upsert`", upsert, update, 1)
    return Table(
        "Groups, exclusions, pages and updates",
        f"In µs, against a plain search for k = {K} unless stated. A group is {GROUP_ROWS} "
        "consecutive passages.",
        ["call", "usual", "this", "÷ usual"],
        rows,
    )


def _hybrid(
    run: Run, index: annidx.Index, data: Dataset, texts: list[str], asked: list[str]
) -> Table:
    vectors = pa.FixedSizeListArray.from_arrays(data.train.ravel(), data.dim)
    rows = pa.table({"vector": vectors, "body": texts})
    table = lancedb.connect(run.folder / "lance").create_table("passages", rows)
    table.create_index(metric=data.metric)
    table.create_fts_index("body", stem=False, remove_stop_words=False)

    def by_lance(case: Any) -> Any:
        search = table.search(query_type="hybrid").vector(case[0]).text(case[1])
        return search.distance_type(data.metric).limit(K).to_arrow()

    cases = [(query, " ".join(_words(text))) for query, text in zip(data.test, asked, strict=False)]
    sides = {
        "vector": Side(lambda case: index.search(case[0], DEPTH, recall=RECALL), cases),
        "text": Side(lambda case: index.search_text(case[1], DEPTH), cases),
        "hybrid": Side(lambda case: index.search_hybrid(*case, K, recall=RECALL), cases),
        "lance": Side(by_lance, cases),
    }
    vector, text, hybrid, lance = (each * 1e6 for each in race(sides, run.seconds).values())
    ratios = at_most(hybrid / (vector + text), 1.2), at_least(lance / hybrid, 5)
    return Table(
        "Hybrid search",
        f"k = {K}, in µs, for a passage and its vector. annidx fuses {DEPTH} of each search, "
        f"at recall {RECALL}. LanceDB has its default vector index and a full-text index, fuses "
        f"{K} of each, returns whole rows, and may use every core.",
        ["set", "vector part", "text part", "hybrid", "LanceDB", "÷ parts", "LanceDB ÷ hybrid"],
        [[data.name, vector, text, hybrid, lance, *ratios]],
    )
