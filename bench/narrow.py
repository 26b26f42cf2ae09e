"""Narrow rows.

The same rows in a `cluster` index of float32, and in one of a narrower `dtype`.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import annidx
from bench.harness import (
    Cell,
    Dataset,
    K,
    Run,
    Table,
    at_least,
    at_most,
    cost_of,
    peers,
    recall_of,
    time_modes,
)

RECALL = 0.95
# For each set: its narrow dtype, and the most that its files may be, as a share of float32's.
NARROW = {"passages": ("float16", 0.65), "sift": ("uint8", 0.5)}
_WARM_UP_ROWS, _CHECKED_QUERIES = 12_000, 200


def tables(run: Run) -> Iterator[Table]:
    sizes, speeds = [], []
    for data in run.datasets(*NARROW):
        dtype, most = NARROW[data.name]
        stored = replace(data, train=data.train.astype(dtype).astype(data.train.dtype))
        wide, wide_cost = run.index(data, "cluster"), run.build(data, "cluster")[1]
        build = partial(annidx.build, kind="cluster", metric=data.metric, dtype=dtype, threads=1)
        build(data.train[:_WARM_UP_ROWS]).close()  # Compiles the kernels.
        built, cost = cost_of(partial(build, data.train, path=run.folder / data.name))
        built.close()
        with wide, annidx.open(run.folder / data.name) as narrow:
            narrow.verify()  # Reads it all into memory, as the other has been.
            size, wide_size = (index.info()["bytes"] for index in (narrow, wide))
            peak = cost.peak_bytes and cost.peak_bytes / (wide_cost.peak_bytes or 1)
            shares = at_most(size / wide_size, most), cost.seconds / wide_cost.seconds, peak
            kept = recall_of(data, narrow.search(data.test[:_CHECKED_QUERIES], K).ids)
            sizes.append([data.name, dtype, size / 1e6, wide_size / 1e6, *shares, kept])
            speeds += _speeds(run, [(narrow, stored), (wide, data)])
    yield Table(
        "Size and building",
        "Shares are of float32's: the files, and the CPU time and peak memory of a build on one "
        f"thread. *Kept* is the share of the {K} nearest rows, before any rounding, that an exact "
        "search finds.",
        ["Set", "dtype", "Files, MB", "float32", "Share", "Build time", "Memory", "Kept"],
        sizes,
    )
    yield Table(
        "Searching",
        f"Microseconds a query on one thread, with k = {K}. Each recall is among the stored rows.",
        ["Set", "Search", "Recall", "float32's", "One", "float32", "×", "Batch", "float32", "×"],
        speeds,
    )


def _speeds(run: Run, sides: list[tuple[annidx.Index, Dataset]]) -> Iterator[list[Cell]]:
    data = sides[0][1]
    for name, settings in {"exact": {}, f"recall={RECALL}": {"recall": RECALL}}.items():
        searchers = [peers.ours(index, own, K, **settings) for index, own in sides]
        row: list[Cell] = [data.name, name]
        for searcher, (_, own) in zip(searchers, sides, strict=True):
            row.append(recall_of(own, searcher.search(data.test[:_CHECKED_QUERIES]).ids))
        for _, (narrow, wide) in time_modes(searchers, data, run.seconds):
            row += [narrow, wide, at_least(wide / narrow, 1)]
        yield row
