"""A writable copy of an index, for those who must not change the files that they opened."""

from annidx.api.opening import build
from annidx.engine.store import MemoryStore
from annidx.index import Index
from annidx.storage.arrays import Array


def writable_copy(index: Index, ids: Array) -> Index:
    """These items, in memory. Once saved, the copy is no more readable than the index's files."""
    items, info = index.get(ids), index.info()
    own = {name: info[name] for name in ("metric", "options", "dtype")}
    with build(
        items.vectors, ids=ids, payloads=items.payloads, kind=info["requested_kind"], **own
    ) as copy:
        return Index(MemoryStore(copy._store.read(), index._store.origin), writable=True)
