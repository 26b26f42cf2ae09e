"""What the vector stores for LangChain and LlamaIndex share."""

import asyncio
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np

import annidx
from annidx.api.transactions import in_transaction
from annidx.api.vector_field import DEFAULT_FIELD, ranking_metric
from annidx.client import RemoteIndex
from annidx.errors import InputError
from annidx.kernels.metrics import find_metric
from annidx.search.request import Request, fused_queries
from annidx.vector_stores.embeddings import field_of

_Value = TypeVar("_Value")
_OPTIONS = {field.name for field in fields(Request)} - {"q", "ids", "others", "text", "k", "radius"}


def open_or_create(
    index: Any,
    path: str | os.PathLike[str] | None,
    metric: str | None,
    writable: bool,
    names: list[str | None],
    declared: Mapping[str, "annidx.VectorField"] | None,
    **settings: Any,
) -> "annidx.Index":
    """An index with the fields that the store fills, of which None is the index's usual one.

    It is `index` if that is given, which may be on a server.
    The settings are those of `annidx.create`. An existing index must agree with those that are
    given, and gains any of the `declared` fields that it lacks.
    """
    if index is not None:
        if not isinstance(index, annidx.Index | RemoteIndex):
            wanted = "what annidx.open, create or connect returns"
            raise InputError(
                f"index must be {wanted}, not {type(index).__name__}", argument="index"
            )
        if path is not None:
            raise InputError("give either index or path, not both", argument="index")
    if path is None and not writable:
        raise InputError("writable=False needs the path of an existing index", argument="writable")
    # Models compute in float32, though their values are handed over as Python floats.
    new: dict[str, Any] = settings | {"metric": metric or "cosine", "id_type": str}
    new["dtype"] = "float32" if settings["dtype"] is None else settings["dtype"]
    if declared is not None or names != [None]:
        if not isinstance(declared, Mapping | None):
            raise InputError("vector_fields must be a dict", argument="vector_fields")
        filled = (DEFAULT_FIELD if name is None else name for name in names)
        new["vector_fields"] = dict.fromkeys(filled, annidx.VectorField()) | dict(declared or {})
    if path is not None:
        try:
            index = annidx.open(path, writable=writable)
        except annidx.IndexNotFoundError:
            if not writable:
                raise
    if index is None:
        return annidx.create(path=path, exist_ok=True, **new)
    if index.id_type is not str:
        raise InputError("a vector store's ids are strings, but this index has integer ids")
    if declared:
        _ensure_fields(index, declared, new)
    own, *_ = (field_name(index, name) for name in names)
    if own not in (declared or ()):
        _check_settings(index, own, metric, settings)
    return index


def field_name(index: "annidx.Index", name: str | None) -> str:
    """The name of one of its fields. None is "vector", or else the only one."""
    if name is None:
        names = list(index.vector_fields)
        name = names[0] if len(names) == 1 else DEFAULT_FIELD
    field_of(index, name)
    return name


def _ensure_fields(
    index: "annidx.Index", declared: Mapping[str, "annidx.VectorField"], new: dict[str, Any]
) -> None:
    with annidx.create(**new) as scratch:  # It checks the fields.
        settled = scratch.vector_fields
    for name, field in declared.items():
        given = field if isinstance(field, Mapping) else vars(field)
        stated = [key for key, value in given.items() if value is not None]
        if (stored := index.vector_fields.get(name)) is None:
            own = {key: getattr(settled[name], key) for key in (*stated, "dtype")}
            index.add_vector_field(name, annidx.VectorField(**own))
            continue
        for key in stated:
            if (found := getattr(stored, key)) not in (None, asked := getattr(settled[name], key)):
                problem = f"the index's field {name!r} uses the {key} {found!r}, not {asked!r}"
                raise InputError(problem, argument="vector_fields")


def _check_settings(
    index: "annidx.Index", name: str, metric: str | None, settings: dict[str, Any]
) -> None:
    info, kind, dtype = index.info(), settings["kind"], settings["dtype"]
    info = info["vector_fields"][name] if "vector_fields" in info else info
    for key, stored, asked in (
        ("metric", info["metric"], metric and find_metric(metric).name),
        ("kind", info["requested_kind"], None if kind in ("auto", info["kind"]) else kind),
        ("dtype", info["dtype"], None if dtype is None else np.dtype(dtype).name),
        ("options", info["options"], settings["options"] or None),
    ):
        if asked is not None and asked != stored:
            problem = f"the index uses the {key} {stored!r}, not {asked!r}"
            raise InputError(problem, argument=key, remedy=f"leave {key} out to open it as it is")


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


def fused_request(
    index: "annidx.Index", options: dict[str, Any], queries: dict[str, Any], text: str, k: int
) -> Request:
    """For all these fields, and for the words too if the index has text search."""
    refuse_unknown(options, "a fused search", _OPTIONS - {"using"})
    words = text if index.info()["text_fields"] else None
    return request_for(options, **fused_queries(queries), text=words, k=k)


def refuse_unless_dense(field: "annidx.VectorField") -> None:
    if field.type != "dense":
        problem = f"the framework's maximal marginal relevance cannot use a {field.type} field"
        raise InputError(problem, argument="using", remedy="search with diversity instead")


async def off_the_loop(index: "annidx.Index", call: Callable[[], _Value]) -> _Value:
    """Make the call on another thread, since it may wait for the disk or for another writer.

    A transaction belongs to its own thread and has the lock already, so inside one the call is
    made directly. That of an index on a server takes calls from any thread with its context.
    """
    is_held = isinstance(index, annidx.Index) and in_transaction(index)
    return call() if is_held else await asyncio.to_thread(call)


def relevance(field: "annidx.VectorField", distance: float) -> float:
    """From 0 to 1, where larger is nearer."""
    if ranking_metric(field) == "ip":
        return 0.5 - math.atan(distance) / math.pi
    return max(0.0, 1 - distance) if field.metric == "cosine" else 1 / (1 + distance)
