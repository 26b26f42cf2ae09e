"""The graph in bulk, after writes and under filters.

On passages, at `recall=0.95` and one query a call, unless a table says otherwise. Times are
microseconds a query, and SymphonyQG is built in bulk and tuned as under search by recall.
"""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import annidx
from bench.harness import (
    EMBEDDINGS,
    Cell,
    Dataset,
    Plot,
    Run,
    Searcher,
    Table,
    at_least,
    at_most,
    cost_of,
    time_queries,
)
from bench.harness.approximate import SymphonyQG
from bench.harness.data import passage_texts
from bench.harness.run import LOTS, in_memory
from bench.harness.sources import embed_statically
from bench.harness.timing import Cost
from bench.harness.tuning import tune
from bench.recall import TOLERANCE, ours, race

TAKES_OWN_DATA = True
RECALL, BATCH = 0.95, 500
SHARES, LISTED = (0.9, 0.5, 0.1, 0.03, 0.01, 0.001, 0.0001), (10, 100, 1000, 3000)
_FILTERED_QUERIES, _UNLIKE_QUERIES = 300, 1000


def tables(run: Run) -> Iterator[Table | Plot]:
    yield in_bulk(run)
    for data in run.datasets("passages"):
        yield after_writes(run, data)
        yield from under_filters(run, data)
        if not run.own:
            yield unlike_queries(run, data)


def in_bulk(run: Run) -> Table:
    rows = []
    for data in run.datasets(*EMBEDDINGS):
        peer = SymphonyQG(data)
        _ = peer.index  # Loaded later, it could push the index out of the page cache.
        index = run.index(data, "graph")
        races = (10, RECALL, "one"), (10, RECALL, "batch"), (10, 0.99, "one"), (100, RECALL, "one")
        rows += [race(run, data, index, peer, *each) for each in races]
        del index, peer, _
    return Table(
        "`graph` against SymphonyQG",
        "Built in bulk. Where SymphonyQG falls short of the recall, the true ratio is larger than "
        "the one shown. On nextword, annidx has a sample of 1,000 other queries.",
        [
            "Set",
            "k",
            "Asked",
            "Call",
            "Delivered",
            "`graph`",
            "SymphonyQG",
            "Its ef",
            "Its recall",
            "×",
        ],
        rows,
    )


def unlike_queries(run: Run, data: Dataset) -> Table:
    count = _UNLIKE_QUERIES
    texts = [text.split() for text in passage_texts("test", count)]
    sorts = {
        "Passages": data.test[:count],
        "Single words": embed_statically([max(words[:3], key=len) for words in texts]),
        "Three words": embed_statically([" ".join(words[4:7]) for words in texts]),
        "Means of two passages": data.test[: 2 * count].reshape(count, 2, -1).mean(axis=1),
        "Means of five": data.test[: 5 * count].reshape(count, 5, -1).mean(axis=1),
    }
    indexes, rows = [run.index(data, kind) for kind in ("graph", "cluster")], []
    for name, queries in sorts.items():
        kth, cells = indexes[0].search(queries).distances[:, -1:], []
        for index in indexes:
            search = partial(index.search, recall=RECALL)
            found, cost = cost_of(partial(list, map(search, queries)))
            recall = float(np.mean([one.distances for one in found] <= kth))
            cells += at_least(recall, RECALL - TOLERANCE), cost.seconds / count * 1e6
        rows.append([name, *cells])
    return Table(
        "Queries unlike the rows, with no sample",
        f"{count:,} of each sort, made from the held-out passages. The time is CPU time.",
        ["Queries", "`graph` delivers", "Its time", "`cluster` delivers", "Its time"],
        rows,
    )


def written(run: Run, data: Dataset, name: str, write: Callable[[Path], None]) -> tuple[Path, Cost]:
    def measure(path: Path) -> Cost:
        return cost_of(partial(write, path))[1]

    return run.once(f"{data.fingerprint}-{name}.annidx", measure)


def stream(data: Dataset, path: Path) -> None:
    with annidx.create(path=path, kind="graph", metric=data.metric, overwrite=True) as index:
        for start in range(0, len(data.train), BATCH):
            index.add(data.train[start : start + BATCH])


def replace_half(run: Run, data: Dataset, path: Path) -> None:
    """Each row is deleted well before it returns, or its dead node would lead straight to it."""
    ids = np.random.default_rng(0).permutation(len(data.train))[: len(data.train) // 2]
    batches, lag = np.split(ids, range(BATCH, len(ids), BATCH)), len(ids) // BATCH // 3
    copy = shutil.copytree(run.build(data, "graph")[0], path, dirs_exist_ok=True)
    with annidx.open(copy, writable=True) as index:
        for turn in range(len(batches) + lag):
            with index.transaction():
                if turn < len(batches):
                    index.delete(batches[turn])
                if turn >= lag:
                    index.add(data.train[some := batches[turn - lag]], ids=some)


def after_writes(run: Run, data: Dataset) -> Table:
    states = {
        "Built in bulk": run.build(data, "graph"),
        f"Added by {BATCH} and closed": written(run, data, "streamed", partial(stream, data)),
        "Half replaced and closed": written(
            run, data, "replaced", partial(replace_half, run, data)
        ),
    }
    peer, bulk, rows = SymphonyQG(data), run.build(data, "graph")[1].seconds, []
    _ = peer.index
    for (name, (path, cost)), bound in zip(states.items(), (1.5, 1.2, 1.2), strict=True):
        own = ours(index := in_memory(path), data, RECALL)
        other = tune(peer, min(RECALL, own.recall))
        sides = {"own": own.searcher, "other": other.searcher}
        mine, theirs = time_queries(sides, 1, run.seconds).values()
        recall, ratio = at_least(own.recall, RECALL - TOLERANCE), at_least(theirs / mine, bound)
        figures = recall, mine, theirs, other.recall, ratio, at_most(cost.seconds / bulk, 2.5)
        rows.append([name, index.info()["segments"], *figures])
    return Table(
        "In bulk, streamed and replaced",
        f"No index is compacted. Replacing deletes {BATCH} rows at a time, and adds them again "
        "later. The last column is the CPU time of all the writes.",
        [
            "State",
            "Segments",
            "Delivered",
            "`graph`",
            "SymphonyQG",
            "Its recall",
            "×",
            "CPU ÷ bulk",
        ],
        rows,
    )


def filtered(run: Run, index: annidx.Index, data: Dataset, **filters: Any) -> list[Cell]:
    """The recall, the time, and that over the time with no filter."""
    queries, search = data.test[:_FILTERED_QUERIES], partial(index.search, recall=RECALL)
    kth = index.search(queries, **filters).distances[:, -1:]
    recall = np.mean([search(query, **filters).distances for query in queries] <= kth)
    sides = {
        "with": Searcher(partial(search, **filters), data.test, takes_vector=True),
        "without": Searcher(search, data.test, takes_vector=True),
    }
    mine, plain = time_queries(sides, 1, run.seconds / 2).values()
    return [at_least(float(recall), RECALL - TOLERANCE), mine, at_most(mine / plain, 6)]


def under_filters(run: Run, data: Dataset) -> Iterator[Table | Plot]:
    index, rows, lines = run.index(data, "graph"), [], {}
    for field, name in ("lot", "random"), ("height", "correlated"):
        for share in (share for share in SHARES if share * len(data.train) >= 10):
            figures = filtered(run, index, data, where={field: {"$lt": round(share * LOTS)}})
            rows.append([f"`where`, {name}", f"{100 * share:g}%", *figures])
            lines.setdefault(name, []).append((share, figures[1]))
    for count in (count for count in LISTED if count <= len(data.train)):
        ids = np.random.default_rng(0).choice(len(data.train), count, replace=False)
        rows.append(["`among`", f"{count:,} ids", *filtered(run, index, data, among=ids)])
    yield Table(
        "Filters by their share",
        "On the bulk build. A correlated filter admits the rows at one end of their main axis, "
        "which is far from most queries. A `where` is evaluated once, and then remembered.",
        ["Filter", "Eligible", "Delivered", "Time", "÷ no filter"],
        rows,
    )
    yield Plot("Time against a filter's share", "eligible", "µs", {data.name: lines}, "log")
