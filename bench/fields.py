"""One field among several.

An index of three dense fields, of which the second is searched, against an index of that field
alone. Both have the same kind and payloads, and must give the same answers.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import numpy as np

import annidx
from bench.harness import BenchError, Cell, Dataset, K, Run, Side, Table, at_least, race
from bench.harness.data import usual_kind
from bench.harness.run import in_memory

TAKES_OWN_DATA = True
_GRAPH_ROWS, _LOTS = 100_000, 1000


def tables(run: Run) -> Iterator[Table]:
    rows = []
    for data in run.datasets("fashion", "cities", "passages"):
        if data.name == "passages":
            rows += compare(run, data.head(_GRAPH_ROWS), "graph", recall=0.95)
        else:
            rows += compare(run, data, usual_kind(data))
    yield Table(
        "Speed beside an index of the field alone",
        f"CPU time on one thread, k = {K}. The graph is of the first {_GRAPH_ROWS:,} passages, "
        "at `recall=0.95`, and the other searches are exact. The same filter admits a tenth of the "
        "items; a new one admits a hundredth, and differs in every call.",
        ["Set", "Kind", "Search", "Among three, µs", "Alone, µs", "×"],
        rows,
    )


def compare(run: Run, data: Dataset, kind: str, **options: Any) -> list[list[Cell]]:
    among, alone = (
        partial(index.search, k=K, using="searched", **options) for index in built(run, data, kind)
    )
    queries, where = list(data.test[:1000]), {"lot": {"$lt": _LOTS // 10}}
    for asked in None, where:
        found, expected = (search(data.test[:200], where=asked) for search in (among, alone))
        if not np.array_equal(found.ids, expected.ids) or found.payloads != expected.payloads:
            raise BenchError(f"the two indexes of {data.name} give different answers")

    def with_new_filter(search: Callable[..., Any], turns: Iterator[int], q: Any) -> Any:
        low = next(turns) * 10 % (_LOTS - 10)
        return search(q, where={"lot": {"$gte": low, "$lt": low + 10}})

    batch = data.test[: data.batch]
    modes: dict[str, Callable[[Callable[..., Any]], Side]] = {
        "one": lambda search: Side(search, queries),
        "batch": lambda search: Side(partial(search, threads=1), [batch]),
        "one, same filter": lambda search: Side(partial(search, where=where), queries),
        "one, new filter": lambda search: Side(partial(with_new_filter, search, count()), queries),
        "one, with payloads": lambda search: Side(lambda q: search(q).payloads, queries),
    }
    rows: list[list[Cell]] = []
    for mode, side in modes.items():
        sides = {"among": side(among), "alone": side(alone)}
        scale = 1e6 / len(batch) if mode == "batch" else 1e6
        ours, theirs = race(sides, run.seconds, clock=time.process_time).values()
        ratio = at_least(theirs / ours, 0.95 if mode in data.modes else None)
        rows.append([data.name, kind, mode, ours * scale, theirs * scale, ratio])
    return rows


def built(run: Run, data: Dataset, kind: str) -> Iterator[annidx.Index]:
    """The index of three fields, and then that of one."""
    rng, size = np.random.default_rng(0), len(data.train)
    before, after = rng.random((2, size, 8), np.float32)
    others = dict.fromkeys(("before", "after"), annidx.VectorField(metric="l2", kind="flat"))
    for columns in (
        {"before": before, "searched": data.train, "after": after},
        {"searched": data.train},
    ):
        path = run.folder / f"{data.name}-{len(columns)}"
        annidx.build(
            columns,
            path=path,
            kind=kind,
            metric=data.metric,
            payloads=({"lot": row % _LOTS} for row in range(size)),
            vector_fields=others if len(columns) > 1 else None,
            threads=1,
        ).close()
        yield in_memory(path)
