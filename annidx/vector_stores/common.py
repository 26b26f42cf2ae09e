"""What the vector stores for LangChain and LlamaIndex share."""

import asyncio
import math
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

import annidx
from annidx.api.transactions import in_transaction
from annidx.errors import InputError
from annidx.kernels.metrics import find_metric
from annidx.search.request import Request

_Value = TypeVar("_Value")
_OPTIONS = {field.name for field in fields(Request)} - {"q", "ids", "text", "k", "radius"}


def open_or_create(
    path: str | os.PathLike[str] | None, metric: str | None, writable: bool, **settings: Any
) -> "annidx.Index":
    """The settings are those of `annidx.create`. An existing index must agree with those given."""
    if path is None and not writable:
        raise InputError("writable=False needs the path of an existing index", argument="writable")
    if path is not None:
        try:
            return _checked(annidx.open(path, writable=writable), metric, settings)
        except annidx.IndexNotFoundError:
            if not writable:
                raise
    # Models compute in float32, though their values are handed over as Python floats.
    dtype = "float32" if settings["dtype"] is None else settings["dtype"]
    settings |= {"metric": metric or "cosine", "id_type": str, "dtype": dtype}
    return annidx.create(path=path, exist_ok=True, **settings)


def _checked(index: "annidx.Index", metric: str | None, settings: dict[str, Any]) -> "annidx.Index":
    if index.id_type is not str:
        raise InputError("a vector store's ids are strings, but this index has integer ids")
    info, kind, dtype = index.info(), settings["kind"], settings["dtype"]
    for name, stored, asked in (
        ("metric", index.metric, metric and find_metric(metric).name),
        ("kind", info["requested_kind"], None if kind in ("auto", index.kind) else kind),
        ("dtype", info["dtype"], None if dtype is None else np.dtype(dtype).name),
        ("options", info["options"], settings["options"] or None),
    ):
        if asked is not None and asked != stored:
            problem = f"the index uses the {name} {stored!r}, not {asked!r}"
            raise InputError(problem, argument=name, remedy=f"leave {name} out to open it as it is")
    return index


def ensure_text_search(index: "annidx.Index", field: str, language: str | None) -> None:
    """Give text search to an index that has none, and refuse one that is stemmed otherwise."""
    info = index.info()
    if not info["text_fields"]:
        index.index_text([field], language)
    elif language is not None and language != info["language"]:
        raise InputError(
            f"the index's text search uses the language {info['language']!r}, not {language!r}",
            argument="language",
            remedy=f"the index's index_text({info['text_fields']}, {language!r}) changes it",
        )


def refuse_unknown(arguments: Iterable[str], method: str, known: Collection[str] = ()) -> None:
    """Both frameworks hand on any keyword, such as another store's `namespace`."""
    for name in arguments:
        if name not in known:
            raise InputError(f"{method} does not take the argument {name!r}", argument=name)


def request_for(options: dict[str, Any], **query: Any) -> Request:
    """The request for a query, with the options that the store's caller gave."""
    refuse_unknown(options, "a search", _OPTIONS)
    return Request(**query, **options)


async def off_the_loop(index: "annidx.Index", call: Callable[[], _Value]) -> _Value:
    """Make the call on another thread, since it may wait for the disk or for another writer.

    A transaction belongs to its own thread and has the lock already, so inside one the call is
    made directly.
    """
    return call() if in_transaction(index) else await asyncio.to_thread(call)


def relevance(metric: str, distance: float) -> float:
    """From 0 to 1, where larger is nearer."""
    if metric == "cosine":
        return max(0.0, 1 - distance)
    return 0.5 - math.atan(distance) / math.pi if metric == "ip" else 1 / (1 + distance)
