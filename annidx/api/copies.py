"""Copies of an index and of its rows, for those who must not change the files that they opened."""

from typing import Any

from annidx.api.checks.selection import rows_of
from annidx.api.opening import build
from annidx.engine.store import MemoryStore
from annidx.index import Index
from annidx.storage.arrays import Array


def stored_rows(index: Index, ids: Array) -> Any:
    """The vectors of an index with one field. Unlike `get`, it makes no dicts of sparse ones."""
    snapshot = index._store.read()
    return snapshot.vectors_at(rows_of(snapshot, ids, "raise"))


def writable_copy(index: Index, ids: Array) -> Index:
    """These items, in memory. Once saved, the copy is no more readable than the index's files."""
    vectors, payloads, info = stored_rows(index, ids), index.get(ids).payloads, index.info()
    own = {name: info[name] for name in ("metric", "options", "dtype")}
    with build(vectors, ids=ids, payloads=payloads, kind=info["requested_kind"], **own) as copy:
        return Index(MemoryStore(copy._store.read(), index._store.origin), writable=True)
