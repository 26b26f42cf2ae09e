"""`RemoteIndex`: the writes and settings of an index on a server. `reading.py` has its reads."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

import annidx
from annidx.api.searching import Ids, Where
from annidx.api.sending import (
    by_field,
    check_ids,
    check_new_ids,
    check_payloads,
    check_vector_field,
    clean_change,
    clean_metadata,
    cleaned,
    count_items,
    read_columns,
)
from annidx.client.arguments import as_columns, as_filter, as_listed, as_vectors
from annidx.client.commits import Commits, calls_by_rows, one_call
from annidx.client.reading import RemoteReading
from annidx.errors import InputError
from annidx.protocol.messages import encode
from annidx.protocol.values import Json

if TYPE_CHECKING:
    from annidx.client.transport import Transport

LONG_SECONDS = 3600.0
"""The least that is waited for a call which reads or writes the whole index."""

Payloads = Iterable[Mapping[str, Any] | None]


@dataclass(slots=True)
class _Block:
    """A `transaction()` block, and the calls that have been made in it."""

    index: "RemoteIndex"
    calls: list[bytes] = field(default_factory=list)
    is_open: bool = True


_blocks: ContextVar[tuple[_Block, ...]] = ContextVar("annidx_blocks", default=())


class RemoteIndex(RemoteReading):
    """An index on a server, with the members of `Index`. `annidx.connect` makes one.

    Each write is atomic, and applied once however often it has to be sent. Threads may share one.
    """

    __module__ = "annidx.client"  # Its public home.

    def __init__(self, transport: "Transport") -> None:
        self._transport, self._commits = transport, Commits(transport)

    # Writing

    def add(self, vectors: Any, *, ids: Ids | None = None, payloads: Payloads | None = None) -> Any:
        """Add items, and return their ids. In a transaction, ids that are not given are None."""
        return self._insert("add", vectors, ids, payloads)

    def upsert(self, vectors: Any, *, ids: Ids, payloads: Payloads | None = None) -> NDArray[Any]:
        """Add items or replace them whole, and return their ids. The last of a repeated id wins."""
        if ids is None:
            raise InputError("upsert needs ids; add makes its own")
        return self._insert("upsert", vectors, ids, payloads)

    def update(
        self,
        ids: Ids | None = None,
        payloads: Payloads | Mapping[str, Any] | None = None,
        *,
        where: Where | None = None,
        replace: bool = False,
    ) -> Any:
        """Set these top-level keys on each item's payload, or `replace` it. The vectors stay.

        Returns the number of items, or None in a transaction.
        """
        if (ids is None) == (where is None):
            raise InputError("update takes either ids or where, and not both")
        fixed: dict[str, Any] = {"where": as_filter(where), "replace": bool(replace)}
        if ids is None:
            change = {"ids": None, "payloads": Json.of(clean_change(payloads))}
            result = self._write([one_call("update", change | fixed)])
            return result and result[1]
        checked = check_ids(ids, None)
        changes = cleaned(payloads, len(checked), "id")
        calls = calls_by_rows("update", len(checked), {"ids": _sent(checked)}, changes, **fixed)
        return self._write(calls) and len(set(checked.tolist()))

    def delete(self, ids: Ids | None = None, *, where: Where | None = None) -> Any:
        """Delete by `ids` or by `where`. Returns how many went, or None in a transaction."""
        if (ids is None) == (where is None):
            raise InputError("delete takes either ids or where, and not both")
        checked = None if ids is None else check_ids(ids, None)
        count, by_row = 0 if checked is None else len(checked), {"ids": _sent(checked)}
        result = self._write(calls_by_rows("delete", count, by_row, where=as_filter(where)))
        return result and result[1]

    def set_vectors(self, ids: Ids, vectors: Any) -> None:
        """Give these items new vectors in the fields that `vectors` names. None removes one."""
        given, count = self._counted(vectors, [], None)
        checked = check_new_ids(ids, None, count) if count else as_listed(ids, "ids")
        by_row = {"vectors": given, "ids": _sent(checked)}
        self._write(calls_by_rows("set_vectors", count, by_row))

    def add_vector_field(self, name: str, field: "annidx.VectorField") -> None:
        """Add a field in which no item has a vector yet. `set_vectors` fills it."""
        settings = dict(vars(check_vector_field(name, field, "field")))
        with suppress(TypeError, ValueError, SyntaxError):  # The index says what is wrong with it.
            if settings["dtype"] is not None:
                settings["dtype"] = np.dtype(settings["dtype"]).name
        self._change_fields("add_vector_field", name=name, field=settings)

    def drop_vector_field(self, name: str) -> None:
        """Remove a field with all its vectors. The items stay."""
        self._change_fields("drop_vector_field", name=name)

    def clear(self) -> None:
        """Delete every item. The settings and metadata stay, and no id is given out twice."""
        self._write([one_call("clear", {})])

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace `metadata`."""
        self._write([one_call("set_metadata", {"metadata": Json.of(clean_metadata(metadata))})])

    def compact(
        self,
        *,
        kind: str | None = None,
        using: str | None = None,
        threads: int | None = None,
        progress: bool = False,
    ) -> None:
        """Merge the segments and reclaim space, or rebuild the field `using` as another `kind`."""
        self._rebuild("compact", kind=kind, using=using, threads=threads)

    def calibrate(self, queries: ArrayLike | None, *, using: str | None = None) -> None:
        """Calibrate `recall` on a sample of at least 100 queries. None goes back to the items."""
        self._rebuild("calibrate", queries=as_vectors(queries, "queries"), using=using)

    def index_text(self, fields: Any, language: str | EllipsisType | None = ...) -> None:
        """Make these payload fields the text that `search_text` looks in. [] removes the text."""
        named = fields if isinstance(fields, Mapping) else as_listed(fields, "fields")
        changed = {} if language is ... else {"language": language}
        self._rebuild("index_text", fields=named, **changed)

    @contextmanager
    def transaction(self) -> Iterator[Self]:
        """Send the writes of the block when it ends, to commit together or not at all.

        Until then they are not seen, even by the block, and the index cannot refuse them.
        An inner block joins the outer one.
        """
        self._transport.check_open()
        block, outer = _Block(self), self._block()
        entry = _blocks.set((*_blocks.get(), block))
        try:
            yield self
        finally:
            block.is_open = False
            with suppress(ValueError):  # A generator may be closed from another context.
                _blocks.reset(entry)
        if outer and not outer.is_open:
            raise annidx.ClosedError(
                "the transaction around this one has ended, so nothing of this one is stored"
            )
        if outer:
            outer.calls += block.calls
        elif block.calls:
            self._commits.commit(block.calls)
            self._known = None

    def _block(self) -> _Block | None:
        return next((one for one in _blocks.get()[::-1] if one.index is self and one.is_open), None)

    def _write(self, calls: Iterable[bytes]) -> list[int] | None:
        self._transport.check_open()
        if block := self._block():
            block.calls += list(calls)  # Whole, or not at all.
            return None
        return self._commits.commit(calls)

    def _rebuild(self, method: str, /, **arguments: Any) -> None:
        if self._block():
            self._write([one_call(method, arguments)])
        else:
            self._transport.ask("rebuild", encode([method, arguments]), self._long_timeout)
            self._known = None

    def _change_fields(self, method: str, /, **arguments: Any) -> None:
        self._write([one_call(method, arguments)])
        self._known = None

    def _insert(self, method: str, vectors: Any, ids: Any, payloads: Any) -> Any:
        given, count = self._counted(vectors, ids, payloads)
        checked = None if ids is None else check_new_ids(ids, None, count)
        by_row = {"vectors": given, "ids": _sent(checked)}
        if payloads is None or not count:
            if payloads is not None:
                check_payloads(payloads, 0)
            calls = calls_by_rows(method, count, by_row)
        else:
            calls = calls_by_rows(method, count, by_row, cleaned(payloads, count, "vector"))
        result = self._write(calls)
        if not count:
            return check_ids([], self.id_type)
        if checked is not None:
            return checked
        return None if result is None else result[0] + np.arange(count)

    def _counted(self, vectors: Any, ids: Any, payloads: Any) -> tuple[Any, int]:
        """The vectors as they are sent, and the number of items that they are for."""
        fields = self._settings(fresh=False)["vector_fields"]
        # A field that has no dimension yet may still become of another type.
        types = {n: f["type"] for n, f in fields.items() if f["dim"] or f["type"] != "dense"}
        given = as_columns(vectors, fields, types)
        columns = read_columns(given, by_field(given, fields), types, or_one=True)
        return given, count_items(columns, ids, payloads)

    @property
    def _long_timeout(self) -> float:
        return max(self._transport.timeout, LONG_SECONDS)

    # The index as a whole

    def verify(self, *, progress: bool = False) -> None:
        """Check every checksum and every tree's invariants, or raise `CorruptIndexError`."""
        self._transport.ask("read", encode(["verify", {}]), self._long_timeout)

    def info(self) -> dict[str, Any]:
        """A description that `json.dumps` accepts. Its `path` is None."""
        info = self._read("info")[0]
        del info["writable"]
        return info | {"path": None}

    def close(self) -> None:
        """Let go of the connections. Earlier results stay valid."""
        self._transport.close()

    @property
    def url(self) -> str:
        return self._transport.url

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the caller's own JSON values for the whole index."""
        return self._read("metadata")[0]

    @property
    def vector_fields(self) -> dict[str, "annidx.VectorField"]:
        """The settings of each. `dim`, `metric`, `kind` and `dtype` describe the first."""
        fields = self._settings(fresh=False)["vector_fields"]
        if any(None in settings.values() for settings in fields.values()):  # A write settles it.
            fields = self._settings()["vector_fields"]
        return {name: annidx.VectorField(**own) for name, own in deepcopy(fields).items()}

    @property
    def dim(self) -> int | None:
        return self._field()["dim"]

    @property
    def metric(self) -> str:
        return self._field(fresh=False)["metric"]

    @property
    def kind(self) -> str:
        return self._settings()["kind"]

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return (name := self._field()["dtype"]) and np.dtype(name)

    @property
    def id_type(self) -> type[int] | type[str]:
        return int if self._settings(fresh=False)["id_type"] == "int" else str

    @property
    def writable(self) -> bool:
        """Whether the server lets this token write."""
        return self._settings()["writable"]

    @property
    def lock_timeout(self) -> float:
        return self._settings()["lock_timeout"]

    def __enter__(self) -> Self:
        self._transport.check_open()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<annidx.client.RemoteIndex at {self.url}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteIndex, (self._transport,)


def _sent(ids: Any) -> Any:
    return ids.tolist() if isinstance(ids, np.ndarray) and ids.dtype == object else ids
