"""Compiling now what an index would otherwise compile when it came to pay."""

from contextvars import copy_context
from functools import cache
from typing import Any

import numpy as np

from annidx.api.checks.vector_fields import searched
from annidx.api.opening import build
from annidx.engine.settings import DEFAULT_FIELD
from annidx.engine.snapshot import Snapshot
from annidx.errors import InputError
from annidx.index import Index
from annidx.jit.fallback import compiling
from annidx.kinds.graph.kind import FEWEST_DIM, FEWEST_ROWS
from annidx.kinds.quantize.search.tree import FEWEST_IN_A_BATCH
from annidx.kinds.registry import BUILT_IN
from annidx.search import advice, locality
from annidx.search.pages import page_rows

# Kernels depend on types and not on sizes, so a small scratch index needs the same as a large one.
_ROWS, _FEW_ROWS, _MOST_DIM = 1100, 100, 128
_MOST_BYTES = 2048  # Under hamming, the kernel does depend on the width, up to this.
_SAMPLE = 32


def warm(index: Index, *, writes: bool = True) -> None:
    """Compile or load the kernels that an index will need. The index is not changed.

    Under `kind="auto"`, a later segment of another kind may still compile, and so may the build of
    a plug-in.

    Args:
        index: An open index.
        writes: Whether to include the kernels that only writing needs.

    Examples:
        >>> index = annidx.build([[0, 1], [2, 3]], kind="flat")
        >>> annidx.warm(index, writes=False)
    """
    if not isinstance(index, Index):
        raise InputError(f"warm takes an open index, not {type(index).__name__}")
    with compiling(), index.snapshot() as view:
        for name in view.vector_fields:
            _warm_field(view, name, writes)


def _warm_field(index: Index, name: str, writes: bool) -> None:
    table, field = searched(index._store.read(), name), index.vector_fields[name]
    if table.count:
        copy_context().run(_search_unnoticed, index, name)
        _survey_masks(table)
    if field.type != "dense":
        _exercise_ragged(field.type, str(field.dtype or "float32"), index.id_type is str)
        return
    dim = field.dim or {"haversine": 2}.get(str(field.metric), _MOST_DIM)
    if locality.is_ever_ordered(dim):
        queries = np.zeros((2, dim))
        locality.scatter(queries, locality.z_order(queries), queries.copy())
    dtype = field.dtype or {"hamming": "uint8"}.get(str(field.metric), "float32")
    has_text = bool(index.info()["text_fields"])
    like: tuple[Any, ...] = dim, dtype, field.metric, index.id_type, has_text
    _exercise("flat", _FEW_ROWS, *like)  # As new rows are searched, until they are indexed.
    if writes:
        kinds = {field.kind, table.kind_name} & {"auto", *BUILT_IN}
        for kind in kinds - {"flat"} or kinds:  # What `auto` keeps flat is too small to code.
            _exercise(kind, FEWEST_ROWS if kind == "graph" else _ROWS, *like)


def _search_unnoticed(index: Index, name: str) -> None:
    advice.is_warming.set(True)
    _search(index, name)


def _search(index: Index, name: str = DEFAULT_FIELD) -> None:
    """Each sort of search once."""
    snapshot = index._store.read()
    table = searched(snapshot, name)
    ids = table.ids_at(page_rows(table, None, _SAMPLE, None))
    batch = index.get(np.resize(ids, FEWEST_IN_A_BATCH)).named_vectors[name]
    for queries in batch[0], batch:
        index.search(queries, 1, using=name)
        index.search(queries, 1, using=name, recall=0.8)
    for among in ids[:1], ids:  # A graph scans the codes of the second.
        index.search(batch[0], 1, using=name, among=among, recall=0.8)
    if snapshot.fields:  # As a filter is carried from the items to the field.
        own = table.parts[0].segment
        own.ids.find_all(own.ids, own.id_order[:1])  # type: ignore[arg-type]
    if index.info()["text_fields"]:
        index.search_text("a")
        index.search_text("a", match="phrase")


def _survey_masks(table: Snapshot) -> None:
    """As a search by recall does under a wide filter, which no short list of ids can stand for."""
    for part in table.flushed:
        part.segment.searcher.has_gaps(part.without(np.arange(1)).live)


@cache
def _exercise(
    kind: str, rows: int, dim: int, dtype: str, metric: str, id_type: type, has_text: bool
) -> None:
    """Build, change and search a scratch index."""
    most = _MOST_BYTES if metric == "hamming" else FEWEST_DIM if kind == "graph" else _MOST_DIM
    dim = min(dim, most)
    # Rows near a line: of noise, codes would rule out so little that a scan was compiled instead.
    rng = np.random.default_rng(0)
    values = 1 + 90 * rng.random((rows + 2, 1)) + 9 * rng.random((rows + 2, dim))
    vectors = (values / 100 if np.dtype(dtype).kind == "f" else values).astype(dtype)
    ids = list(map(id_type, range(rows + 2)))
    texts = [{"text": "a"}] * rows if has_text else None
    with build(
        vectors[:rows],
        kind=kind,
        metric=metric,
        dtype=None if metric == "hamming" else dtype,
        ids=ids[:rows],
        payloads=texts,
        text_fields=["text"] if has_text else None,
    ) as scratch:
        scratch.add(vectors[rows:], ids=ids[rows:])
        scratch.delete(ids[:1])
        _search(scratch)
        if kind == "graph":  # Rows join it, and then dead nodes leave it.
            scratch.upsert(vectors[: rows // 5], ids=ids[: rows // 5])
            scratch._merger.settle()


@cache
def _exercise_ragged(field_type: str, dtype: str, has_text_ids: bool) -> None:
    """Search a scratch index, and its write buffer. Their kernels serve every metric."""
    row = {0: 1.0} if field_type == "sparse" else [[1.0]]
    ids: list[Any] = ["a", "b", "c"] if has_text_ids else [0, 1, 2]
    with build([row] * 2, dtype=dtype, ids=ids[:2]) as scratch:
        scratch.compact()
        scratch.add([row], ids=ids[2:])
        _search(scratch)
