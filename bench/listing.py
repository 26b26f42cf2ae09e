"""Facets and ordered pages.

annidx and DuckDB each have one thread, and the same made-up catalogue: 50 categories and 100,000
authors with Zipf's frequencies, three tags out of 1,000, a price, and a time within three years.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

import annidx
from bench.harness import BenchError, Run, Side, Table, at_most, race

LIMIT, PAGE = 20, 100
# More than an index remembers, so that each call works its filter out.
DISTINCT_FILTERS = 64


class Filter(NamedTuple):
    where: dict[str, Any] | None
    sql: str


def tables(run: Run) -> Iterator[Table]:
    count = 50_000 if run.quick else 1_000_000
    table = _catalogue(count)
    payloads = table.drop_columns("id")
    vectors = np.random.default_rng(0).random((count, 4), np.float32)
    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    database.register("given", table)
    database.execute("CREATE TABLE items AS SELECT * FROM given")
    with annidx.build(vectors, path=run.folder / "items", payloads=payloads, kind="flat") as index:
        yield _compare(f"{count:,} items, built at once", index, database, run.seconds / 3)
        moved, gone = np.arange(0, count, 50), np.arange(1, count, 100)
        for some in np.array_split(moved, [len(moved) * 9 // 10, len(moved) - 20]):
            index.upsert(vectors[some], ids=some, payloads=payloads.take(some))
        index.delete(gone)
    database.execute("DELETE FROM items WHERE id % 100 = 1")
    with annidx.open(run.folder / "items") as index:
        title = "The same, after replacing 2% of the items and deleting 1%"
        yield _compare(title, index, database, run.seconds / 3)


def _catalogue(count: int) -> pa.Table:
    rng = np.random.default_rng(0)

    def zipf(prefix: str, distinct: int, size: int) -> pa.Array:
        weights = 1 / np.arange(1, distinct + 1)
        names = pa.array([f"{prefix} {number}" for number in rng.permutation(distinct)])
        return names.take(rng.choice(distinct, size, p=weights / weights.sum()))

    distinct_tags = rng.integers(1, 333, (count, 3)).cumsum(axis=1) + rng.integers(
        1000, size=(count, 1)
    )
    tags = pa.array([f"tag {number}" for number in range(1000)]).take(distinct_tags.ravel() % 1000)
    seconds = rng.integers(3 * 365 * 86_400, size=count)
    return pa.table(
        {
            "id": np.arange(count),
            "category": zipf("category", 50, count),
            "author": zipf("author", 100_000, count),
            "tags": pa.ListArray.from_arrays(np.arange(0, 3 * count + 1, 3), tags),
            "price": rng.integers(100_000, size=count) / 100,
            "time": np.datetime64("2023-01-01", "s") + seconds,
        }
    )


def _filters() -> dict[str, list[Filter]]:
    def below(lowest: float) -> list[Filter]:
        prices = (lowest * (1 + step / 1000) + 0.001 for step in range(DISTINCT_FILTERS))
        return [Filter({"price": {"$lt": price}}, f"price < {price}") for price in prices]

    return {"none": [Filter(None, "true")], "50%": below(500), "10%": below(100), "0.1%": below(1)}


def _compare(title: str, index: annidx.Index, database: Any, seconds: float) -> Table:
    def facets(field: str) -> tuple[Callable[[Filter], Any], Callable[[Filter], Any]]:
        value = "unnest(tags)" if field == "tags" else field
        query = (
            f"SELECT value, count(*) AS n FROM (SELECT {value} AS value FROM items WHERE {{}}) "
            f"GROUP BY value ORDER BY n DESC, value LIMIT {LIMIT}"
        )
        return (
            lambda one: index.facets(field, one.where, limit=LIMIT),
            lambda one: database.execute(query.format(one.sql)).fetchall(),
        )

    def page(order_by: str) -> tuple[Callable[[Filter], Any], Callable[[Filter], Any]]:
        order = order_by[1:] + " DESC" if order_by[0] == "-" else order_by
        query = f"SELECT id FROM items WHERE {{}} ORDER BY {order}, id LIMIT {PAGE}"
        return (
            lambda one: index.page(one.where, limit=PAGE, order_by=order_by).ids.tolist(),
            lambda one: [row[0] for row in database.execute(query.format(one.sql)).fetchall()],
        )

    calls = {f"facets of {field}": facets(field) for field in ("category", "author", "tags")}
    calls |= {f"page by {order_by}": page(order_by) for order_by in ("price", "-time")}
    rows = []
    for name, (ours, theirs) in calls.items():
        for share, filters in _filters().items():
            start = time.perf_counter()
            found, first = ours(filters[0]), time.perf_counter() - start
            if found != theirs(filters[0]):
                raise BenchError(f"the {name} under the filter {share} is not DuckDB's")
            took = race({"ours": Side(ours, filters), "theirs": Side(theirs, filters)}, seconds)
            figures = 1e3 * first, 1e3 * took["ours"], 1e3 * took["theirs"]
            rows.append([name, share, *figures, at_most(took["ours"] / took["theirs"], 1)])
    return Table(
        title,
        f"The {LIMIT} most frequent values, or the first {PAGE} items. annidx returns whole items, "
        "and DuckDB, whose table is in memory, only their ids. The filter is on the price, and is "
        "another in each call. The answers are compared. The first call on a field prepares what "
        "later ones use.",
        ["call", "filter passes", "first call ms", "annidx ms", "DuckDB ms", "of DuckDB's time"],
        rows,
    )
