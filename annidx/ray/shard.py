"""The actor that serves one shard."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray

import annidx
from annidx.api.fields import UnknownFieldWarning
from annidx.payloads.filter_parser import Where
from annidx.search.request import Request, ask


@ray.remote
class _Shard:
    def __init__(self, path: Path, writable: bool) -> None:
        # A field that one shard lacks may be in another, so it is the caller that warns.
        warnings.simplefilter("ignore", UnknownFieldWarning)
        self._path = path
        self._writable = writable
        self._index: annidx.Index | None = None

    def call(self, job: Callable[[annidx.Index], Any]) -> Any:
        """Opens the index on first use: an error in the constructor would read as a dead actor."""
        try:
            self._index = self._index or annidx.open(self._path, writable=self._writable)
            return job(self._index)
        except annidx.IndexNotFoundError:
            raise annidx.CorruptIndexError(
                f"the shard {self._path} is missing, or its node cannot reach it"
            ) from None

    def finish_merges(self) -> None:
        index, self._index = self._index, None
        if index:
            index.close()


def answer_in_shard(request: Request, index: annidx.Index) -> tuple[Any, set[str]]:
    """The answer, and the fields that the request expects and this shard lacks."""
    named = Where(None, tuple(request.expected_fields))
    return ask(index, request), set(index.unknown_fields(named))  # type: ignore[arg-type]


def add_field_in_shard(name: str, field: annidx.VectorField, index: annidx.Index) -> None:
    if name not in index.vector_fields:
        index.add_vector_field(name, field)


def drop_field_in_shard(name: str, index: annidx.Index) -> bool:
    if has_it := name in list(index.vector_fields):
        index.drop_vector_field(name)
    return has_it


def start_shard(path: Path, writable: bool) -> Any:
    """A handle on a new actor.

    It reserves no CPU, so that shards may outnumber them. It has no state but what is on disk, and
    every call is safe to repeat, so Ray may restart it and call again.
    """
    return _Shard.options(  # type: ignore[attr-defined]
        num_cpus=0,
        scheduling_strategy="SPREAD",
        max_concurrency=8,  # So that a long write holds up no search.
        max_restarts=-1,
        max_task_retries=8,
    ).remote(path, writable)
