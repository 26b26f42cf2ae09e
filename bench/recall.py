"""Probably correct search.

`cluster` is given only `recall=`. The peers are hnswlib (M 16, ef_construction 200) and faiss's
IVF-PQ fast-scan with refinement (√n lists, 4 bits for two dimensions). They get the advantage of
tuning on the test queries: ef, or nprobe and k_factor, are swept in steps of about 12% for the
setting that is fastest, one query a call, at each recall. Times are microseconds a query.
"""

import functools
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

import annidx
from bench.harness import (
    HIGH,
    Cell,
    Dataset,
    K,
    Plot,
    Run,
    Searcher,
    Table,
    at_least,
    at_most,
    peers,
    recall_of,
    time_queries,
)
from bench.harness.truth import CHECKED_QUERIES

TAKES_OWN_DATA = True

RECALLS = (0.8, 0.9, 0.95, 0.99)
NOISE = 0.01
TUNING_QUERIES = 1000
LADDER = sorted({round(1.12**step) for step in range(68)})
K_FACTORS = (32, 16, 8, 4, 2)
PEERS = ("hnswlib", "fast-scan")


class Tuned(NamedTuple):
    searcher: Searcher
    setting: str
    recall: float


def tables(run: Run) -> Iterator[Table | Plot]:
    rows: dict[str, list[list[Cell]]] = {"one": [], "batch": []}
    churn_rows, panels = [], {}
    for data in run.datasets(*HIGH):
        if data.metric not in peers.DOT_METRICS:
            print(f"The approximate peers do not serve {data.metric}", file=sys.stderr)
            return
        index = run.index(data, "cluster")
        tuners = {"hnswlib": hnsw_tuner(data), "fast-scan": fast_scan_tuner(run, data)}
        lines = panels[data.name] = {name: [] for name in ("annidx", *tuners)}
        for asked in RECALLS:
            ours = peers.ours(index, data, recall=asked)
            tuned = {name: best for name, tune in tuners.items() if (best := tune(asked))}
            for mode, batch in data.modes.items():
                sides = {"annidx": Tuned(ours, "", delivered(ours, data, batch)), **tuned}
                searchers = {name: side.searcher for name, side in sides.items()}
                times = time_queries(searchers, batch, run.seconds)
                goal = 1 if mode == "one" and asked >= 0.95 else None
                rows[mode].append([data.name, f"{asked}", *cells(sides, times, asked, goal)])
                if mode == "one":
                    for name, side in sides.items():
                        lines[name].append((side.recall, 1e6 / times[name]))
        churn_rows += after_churn(run, data, index)

    columns = ["Set", "Asked", "Delivered", "annidx", "hnswlib", "ef", "fast-scan"]
    columns += ["nprobe, k_factor", "× the faster"]
    method = f"Delivered recall is that of up to {CHECKED_QUERIES:,} unseen queries."
    yield Table("By recall, one query a call", method, columns, rows["one"])
    yield Table(
        "By recall, in batches", "The peers keep the same settings.", columns, rows["batch"]
    )
    yield Table(
        "By recall, after writes",
        "A fifth of the rows is deleted and added again, 1,000 at a time, with the merges that "
        "this causes and no `compact()`. One query a call.",
        ["Set", "Asked", "Delivered", "Fresh", "After writes", "Time over fresh"],
        churn_rows,
    )
    yield Plot("Recall against speed", "recall", "queries a second, one a call", panels)


def cells(
    sides: dict[str, Tuned], times: dict[str, float], asked: float, goal: float | None
) -> list[Cell]:
    row = [reaches(sides["annidx"].recall, asked), times["annidx"]]
    for name in PEERS:
        row += [times[name], sides[name].setting] if name in sides else [None, "out of reach"]
    ratios = [times[name] / times["annidx"] for name in PEERS if name in times]
    return [*row, at_least(min(ratios), goal) if ratios else None]


def reaches(recall: float, asked: float) -> Cell:
    return at_least(recall, round(asked - NOISE, 2))


def delivered(searcher: Searcher, data: Dataset, batch: int) -> float:
    """The recall of calls made just as they are timed."""
    search, inputs = searcher.side(batch)
    answers = [search(queries).ids for queries in inputs[: max(1, CHECKED_QUERIES // batch)]]
    return recall_of(data, np.vstack(answers))


def _recall_by_setting(data: Dataset, searcher: Callable[..., Searcher]) -> Callable[..., float]:
    @functools.cache
    def recall(*setting: int) -> float:
        search, queries, *_ = searcher(*setting)
        return recall_of(data, search(queries[:TUNING_QUERIES])[1])

    return recall


def _least(ladder: Sequence[int], recall: Callable[[int], float], asked: float) -> int | None:
    rung = bisect_left(ladder, asked, key=recall)
    return ladder[rung] if rung < len(ladder) else None


def hnsw_tuner(data: Dataset) -> Callable[[float], Tuned | None]:
    graph = peers.Hnsw(data)
    recall = _recall_by_setting(data, graph.searcher)

    def tune(asked: float) -> Tuned | None:
        ef = _least([ef for ef in LADDER if ef >= K], recall, asked)
        return None if ef is None else Tuned(graph.searcher(ef), str(ef), recall(ef))

    return tune


def fast_scan_tuner(run: Run, data: Dataset) -> Callable[[float], Tuned | None]:
    scan = peers.FastScan(run, data)
    recall = _recall_by_setting(data, scan.searcher)

    def tune(asked: float) -> Tuned | None:
        ladder, settings = [nprobe for nprobe in LADDER if nprobe <= scan.lists], []
        for k_factor in K_FACTORS:
            nprobe = _least(ladder, lambda n, factor=k_factor: recall(n, factor), asked)
            if nprobe is None:
                break
            settings.append((nprobe, k_factor))
            # Refining fewer rows never needs fewer lists, and is not worth many more.
            ladder = [other for other in LADDER if nprobe <= other <= 2 * nprobe + 2]
        if not settings:
            return None
        times = time_queries({each: scan.searcher(*each) for each in settings}, 1, run.seconds / 4)
        best = min(settings, key=times.__getitem__)
        return Tuned(scan.searcher(*best), f"{best[0]}, {best[1]}", recall(*best))

    return tune


def after_churn(run: Run, data: Dataset, fresh: annidx.Index) -> list[list[Cell]]:
    """The replaced rows start out under each other's ids, so the writes end in the fresh data."""
    ids, kept = np.arange(len(data.train)), len(data.train) * 4 // 5
    path, first_ids = run.folder / data.name, np.r_[ids[:kept], ids[kept:][::-1]]
    with annidx.build(
        data.train, path=path, kind="cluster", metric=data.metric, ids=first_ids
    ) as index:
        for start in range(kept, len(ids), 1000):
            index.delete(ids[start : start + 1000])
            index.add(data.train[start : start + 1000], ids=ids[start : start + 1000])
    churned, rows = annidx.open(path), []
    for asked in RECALLS[1:]:
        searchers = {
            name: peers.ours(index, data, recall=asked)
            for name, index in {"fresh": fresh, "churned": churned}.items()
        }
        before, after = time_queries(searchers, 1, run.seconds / 2).values()
        recall = reaches(delivered(searchers["churned"], data, 1), asked)
        rows.append([data.name, f"{asked}", recall, before, after, at_most(after / before, 2)])
    return rows
