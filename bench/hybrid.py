"""Hybrid search, groups and pages

On passages and their text, stored, on one thread and with one query a call.
"""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import annidx
from bench.harness import (
    Array,
    BenchError,
    Cell,
    Dataset,
    K,
    Run,
    Side,
    Table,
    at_least,
    at_most,
    cost_of,
)
from bench.harness.data import passage_texts
from bench.harness.run import in_memory
from bench.harness.text_peers import LanceDB, words_of
from bench.harness.timing import Cost, micros
from bench.harness.truth import distances

RECALL = 0.95
QUERIES = 300
GROUP_ROWS = 20
EXCLUDED = 100
DEPTH = 100
_RANKED = 400  # Enough rows for K groups.


def tables(run: Run) -> Iterator[Table]:
    data = run.load("passages")
    texts, asked = passage_texts("train", len(data.train)), passage_texts("test", QUERIES)
    ranked = _ranked(data)
    groups = {"run": np.arange(len(texts)) // GROUP_ROWS, "near": _near_groups(data, ranked)}
    shutil.copytree(_stored(run, data, texts, groups, "cluster"), run.folder / "ours")
    graph = in_memory(_stored(run, data, texts, groups, "graph"))
    with annidx.open(run.folder / "ours", writable=True) as index:
        yield _hybrid(run, [index, graph], data, asked, LanceDB(data, texts))
        yield _selecting(run, index, graph, data, ranked, groups)
        yield _items(run, index)


def _ranked(data: Dataset) -> Array:
    """The rows nearest to each query, in order, by a scan of these unit vectors."""
    ranked = []
    for queries in np.array_split(data.test[:QUERIES], 10):
        for query, scores in zip(queries, queries @ data.train.T, strict=True):
            rows = np.argpartition(scores, -_RANKED)[-_RANKED:]
            ranked.append(rows[distances(data.metric, query, data.train[rows]).argsort()])
    return np.array(ranked)


def _near_groups(data: Dataset, ranked: Array) -> Array:
    """Around each query, the nearest row that is left takes its own nearest, again and again."""
    groups = np.arange(len(data.train))
    is_left = np.ones(len(groups), np.bool_)
    for rows in ranked:
        while len(rows := rows[is_left[rows]]):
            taken = rows[np.argsort(-data.train[rows] @ data.train[rows[0]])[:GROUP_ROWS]]
            groups[taken], is_left[taken] = taken[0], False
    return groups


def _stored(run: Run, data: Dataset, texts: list[str], groups: dict[str, Array], kind: str) -> Path:
    """An index with payloads and their text."""

    def write(path: Path) -> Cost:
        rows = zip(texts, *(column.tolist() for column in groups.values()), strict=True)
        payloads = (dict(zip(["body", *groups], row, strict=True)) for row in rows)
        settings = {"metric": data.metric, "kind": kind, "overwrite": True}
        settings["text_fields"] = ["body"]
        build = partial(annidx.build, data.train, path=path, payloads=payloads, **settings)
        return cost_of(lambda: build().close())[1]

    return run.once(f"{data.fingerprint}-{kind}-text.annidx", write)[0]


def _hybrid(
    run: Run, indexes: list[annidx.Index], data: Dataset, asked: list[str], lance: LanceDB
) -> Table:
    cases = list(zip(data.test, map(" ".join, map(words_of, asked)), strict=False))

    def measure(index: annidx.Index) -> list[Cell]:
        vector, text, hybrid, theirs = micros(
            run.seconds,
            Side(lambda case: index.search(case[0], DEPTH, recall=RECALL), cases),
            Side(lambda case: index.search_text(case[1], DEPTH), cases),
            Side(lambda case: index.search_hybrid(*case, K, recall=RECALL), cases),
            Side(lambda case: lance.search(*case), cases),
        )
        ratios = at_most(hybrid / (vector + text), 1.2), at_least(theirs / hybrid, 5)
        return [f"`{index.kind}`", vector, text, hybrid, theirs, *ratios]

    return Table(
        "Hybrid search",
        f"k = {K}, in µs, for a passage and its vector. annidx fuses {DEPTH} of each search, at "
        f"recall {RECALL}. LanceDB has its default vector index and a full-text index, fuses {K} "
        "of each, and may use every core. Both return only ids and scores.",
        ["kind", "vector part", "text part", "hybrid", "LanceDB", "÷ parts", "LanceDB ÷ hybrid"],
        list(map(measure, indexes)),
    )


def _selecting(
    run: Run,
    cluster: annidx.Index,
    graph: annidx.Index,
    data: Dataset,
    ranked: Array,
    groups: dict[str, Array],
) -> Table:
    queries, rng = data.test[:QUERIES], np.random.default_rng(0)
    at_random = rng.integers(len(data.train), size=(QUERIES, EXCLUDED))

    def excluding(lists: Array) -> list[tuple[dict[str, object], Array]]:
        """For each query, the options and the places in `ranked` of the true answer."""
        return [
            ({"exclude": ids}, np.flatnonzero(~np.isin(rows, ids))[:K])
            for rows, ids in zip(ranked, lists, strict=True)
        ]

    def grouping(field: str) -> list[tuple[dict[str, object], Array]]:
        firsts = (np.unique(keys, return_index=True)[1] for keys in groups[field][ranked])
        return [({"group_by": field}, np.sort(places)[:K]) for places in firsts]

    def measure(index: annidx.Index, recall: float | None, cases: list, bound: float) -> list[Cell]:
        search, hits = partial(index.search, k=K, recall=recall), []
        for query, rows, (options, places) in zip(queries, ranked, cases, strict=True):
            ids = search(query, **options).ids
            keys = groups[options["group_by"]][ids] if "group_by" in options else ids
            if len(set(keys)) != K or np.isin(ids, options.get("exclude", [])).any():
                raise BenchError(f"an answer is short, or holds what {options} rules out")
            gaps = distances(data.metric, query, data.train[[*ids, rows[places[-1]]]])
            hits.append(np.mean(gaps[:-1] <= gaps[-1] + 1e-9))
        delivered = float(np.mean(hits))
        if recall is None and delivered < 1:
            raise BenchError(f"an exact search with {', '.join(options)} missed a neighbour")
        depth = round(np.mean([places[-1] + 1 for _, places in cases]))
        given = [(query, options) for query, (options, _) in zip(queries, cases, strict=True)]
        usual, deep, this = micros(
            run.seconds,
            Side(search, list(queries)),
            Side(partial(search, k=depth), list(queries)),
            Side(lambda case: search(case[0], **case[1]), given),
        )
        least = recall and recall - 0.015
        return [usual, this, at_most(this / usual, bound), depth, deep, at_least(delivered, least)]

    exclusions = {
        f"`exclude` {EXCLUDED} at random": (excluding(at_random), 1.5),
        f"`exclude` the {EXCLUDED} nearest": (excluding(ranked[:, :EXCLUDED]), 1.5),
    }
    groupings = {
        "`group_by`, consecutive rows": (grouping("run"), 3),
        "`group_by`, neighbours": (grouping("near"), 3),
    }
    searches = [
        ("exact", cluster, None, groupings | exclusions),
        (f"`cluster` at {RECALL}", cluster, RECALL, groupings | exclusions),
        (f"`graph` at {RECALL}", graph, RECALL, groupings | exclusions),
    ]
    return Table(
        "Groups and exclusions",
        f"k = {K}, in µs. A group is {GROUP_ROWS} consecutive rows, which are unrelated, or a row "
        f"and its {GROUP_ROWS - 1} nearest among those around a query. The depth is the mean rank, "
        "among all the rows, of the last one in the true answer. No search can stop short of it, "
        "so a plain search for that many is timed too. Recall is against a scan.",
        ["call", "search", "plain", "this", "÷ plain", "depth", "plain to that depth", "recall"],
        [
            [call, name, *measure(index, recall, *case)]
            for name, index, recall, calls in searches
            for call, case in calls.items()
        ],
    )


def _items(run: Run, index: annidx.Index) -> Table:
    pages = (Side(lambda at: index.page(after=at), [at]) for at in (None, len(index) - 101))
    first, last = micros(run.seconds, *pages)
    items = [index.get([id_]) for id_ in range(QUERIES)]
    changed = [(one.ids, one.vectors, [one.payloads[0] | {"seen": True}]) for one in items]
    upsert, update = micros(
        run.seconds,
        Side(lambda one: index.upsert(one[1], ids=one[0], payloads=one[2]), changed),
        Side(lambda one: index.update(one[0], [{"seen": True}]), changed),
    )
    return Table(
        "Pages and updates",
        "In µs. A page is 100 items. Both writes make the same change to one item, durably.",
        ["call", "against", "that", "this", "this ÷ that"],
        [
            ["the last page", "the first", first, last, at_most(last / first, 2)],
            ["`update`", "`upsert`", upsert, update, at_most(update / upsert, 1)],
        ],
    )
