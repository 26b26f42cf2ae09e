"""Builds a set of shards: one task splits each block by id, and one task builds each shard."""

import os
import shutil
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import ray

import annidx
from annidx.api.checks.vector_fields import check_declared
from annidx.api.fields import UnknownFieldWarning, warn_of_unknown
from annidx.api.packed_column import PackedColumn, SparseRows
from annidx.api.vector_field import DEFAULT_FIELD
from annidx.errors import InputError, StorageError
from annidx.kernels.metrics import find_metric
from annidx.ray.arrays import read_array
from annidx.ray.cluster import check_connected, gather
from annidx.ray.datasets import read_dataset
from annidx.ray.layout import check_free, publishing, rows_by_shard
from annidx.ray.rows import Rows, Shape, Source, framed
from annidx.ray.sharded import ShardedIndex

MAX_SHARDS = 4096


def build(
    vectors: Any,
    *,
    path: str | os.PathLike[str],
    shards: int,
    kind: str = "auto",
    metric: str | None = None,
    ids: Any = None,
    payloads: Any = None,
    vector_columns: str | Sequence[str] | Mapping[str, str] | None = None,
    id_column: str | None = None,
    payload_columns: str | Sequence[str] | None = None,
    dtype: Any = None,
    options: dict[str, Any] | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    sample_queries: Any = None,
    text_fields: Sequence[str] | dict[str, float] | None = None,
    language: str | None = None,
    vector_fields: Mapping[str, "annidx.VectorField"] | None = None,
) -> ShardedIndex:
    """Build a set of shards, and publish them together once all are complete.

    Args:
        vectors: An array, a dict of columns, or a Ray Dataset.
        path: The set's folder, which the driver and every node must reach under the same name.
        shards: How many indexes to make, up to 4,096. There may be more shards than CPUs.
        kind: As in `annidx.build`.
        metric: As in `annidx.build`.
        ids: The ids of an array's rows. By default, the row numbers.
        payloads: The payloads of an array's rows.
        vector_columns: In a Dataset, one column of lists or tensors, or several of numbers, or a
            dict of each vector field's column. By default, the columns that `vector_fields` names.
            Without that, the only column of lists of numbers, or else all columns if all are
            floats.
        id_column: In a Dataset, a column of integers or strings. By default, the ids are the row
            numbers of a materialised dataset. Any other dataset needs this, since Ray promises no
            order for its rows.
        payload_columns: In a Dataset, the fields of the payload. By default, all other columns.
        dtype: As in `annidx.build`.
        options: As in `annidx.build`.
        overwrite: Whether to replace a set that is at the path. Open handles follow to the new set.
        threads: The threads of each task. By default, the cluster's CPUs divided among the shards.
        sample_queries: As in `annidx.build`.
        text_fields: As in `annidx.build`.
        language: As in `annidx.build`.
        vector_fields: As in `annidx.build`.

    Returns:
        The set, open for writing.

    Examples:
        >>> index = annidx.ray.build(np.eye(8), path="points.shards", shards=2)  # doctest: +SKIP
    """
    check_connected()
    if isinstance(shards, bool) or not isinstance(shards, Integral) or not 0 < shards <= MAX_SHARDS:
        raise InputError(f"shards must be an integer from 1 to {MAX_SHARDS:,}, not {shards!r}")
    metric = None if metric is None else find_metric(metric).name
    root = Path(path).expanduser().absolute()
    check_free(root, overwrite)

    columns, declared = (vector_columns, id_column, payload_columns), check_declared(vector_fields)
    if isinstance(vectors, ray.data.Dataset):
        if ids is not None or payloads is not None:
            raise InputError("with a Dataset, give id_column and payload_columns instead")
        source = read_dataset(vectors, *columns, metric, declared)
    else:
        if any(names is not None for names in columns):
            raise InputError("columns can be named only in a Dataset; give ids and payloads")
        source = read_array(vectors, ids, payloads, declared)

    settings: dict[str, Any] = {"kind": kind, "metric": metric, "dtype": dtype, "options": options}
    settings |= {"sample_queries": sample_queries, "text_fields": text_fields, "language": language}
    settings["vector_fields"] = _fields(source, declared)
    settings["threads"] = _share_of_cpus(int(shards)) if threads is None else threads
    with publishing(root, int(shards), overwrite) as manifest:
        paths = [manifest.shard_path(root, number) for number in range(shards)]
        _build_shards(source, paths, settings)
    index = ShardedIndex(root)
    if text_fields is not None:
        named = index.info()["shards"][0]["text_fields"]
        warn_of_unknown("text_fields", index.unknown_fields(dict.fromkeys(named)))
    return index


def _fields(source: Source, declared: dict[str, "annidx.VectorField"]) -> dict[str, Any]:
    """Each with its type and dimension, since some shard may get none of its vectors."""
    fields = {}
    for name, shape in source.fields.items():
        field = declared.get(name, annidx.VectorField(shape.type))
        is_told = source.has_names or shape.type != "dense"
        fields[name] = replace(field, dim=field.dim or shape.dim or None) if is_told else field
    return fields | {name: field for name, field in declared.items() if name not in fields}


def _share_of_cpus(shards: int) -> int:
    """Threads for each shard, so that all together have no more than the cluster has CPUs."""
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    cpus = [int(node["Resources"].get("CPU", 0)) for node in nodes if node["Alive"]]
    return max(1, min(sum(cpus) // shards, max(cpus)))


def _build_shards(source: Source, paths: list[Path], settings: dict[str, Any]) -> None:
    if len(paths) == 1:
        parts = [source.blocks[:]]
    else:
        split = _split.options(num_returns=len(paths))
        by_block = [split.remote(block, len(paths)) for block in source.blocks]
        parts = [list(each) for each in zip(*by_block, strict=True)]
    source.blocks.clear()  # Ray may now free each block as soon as it is split.

    # Each part is an argument of its own, so Ray starts a task only once they all exist. A task
    # that fetched them itself would lend its CPU to the next while it waited, and so on.
    builds = [
        _build_shard.remote(path, source, settings, *own)
        for path, own in zip(paths, parts, strict=True)
    ]
    try:
        gather(builds)
    except BaseException:
        # Without their folder the tasks fail by themselves, where `ray.cancel` would kill workers.
        # Once they have, `publishing` removes whatever they wrote meanwhile.
        shutil.rmtree(paths[0].parent, ignore_errors=True)
        ray.wait(builds, num_returns=len(builds), timeout=60)
        raise


@ray.remote
def _split(block: Rows, shards: int) -> list[Rows]:
    return [block.take(rows) for rows in rows_by_shard(block.ids, shards)]


@ray.remote
def _build_shard(path: Path, source: Source, settings: dict[str, Any], *parts: Rows) -> None:
    warnings.simplefilter("ignore", UnknownFieldWarning)  # Another shard may have the field.
    _check_folder(path.parent)
    numbers = np.concatenate([rows.numbers for rows in parts])
    ids = np.concatenate([rows.ids for rows in parts])
    payloads = [payload for rows in parts for payload in rows.payloads or ()]
    with ExitStack() as spools:
        columns = {
            name: _joined([rows.vectors[name] for rows in parts], shape, path.parent, spools)
            for name, shape in source.fields.items()
        }
        _check_folder(path.parent)  # Or the build would make it again.
        settings = settings | {"path": path, "overwrite": True}  # This may be Ray's second try.
        if not len(ids):
            _build_empty(source, ids.dtype == object, settings)
            return
        settings |= {"ids": ids, "payloads": payloads or None}
        try:
            annidx.build(
                columns if source.has_names else columns[DEFAULT_FIELD], **settings
            ).close()
        except InputError as error:
            raise error.renumbered(numbers.item) from None


def _joined(parts: list[PackedColumn], shape: Shape, folder: Path, spools: ExitStack) -> Any:
    """Dense vectors gather in a file, so that a shard may be larger than its node's memory."""
    count = sum(len(part.vectors) for part in parts)
    if shape.type != "dense" or not count:
        return PackedColumn.join(parts)
    spool = spools.enter_context(TemporaryFile(dir=folder))  # noqa: SIM115
    for part in parts:
        spool.write(np.ascontiguousarray(part.vectors, shape.dtype).data)
    spool.flush()
    mapped = framed(np.memmap(spool, shape.dtype, "r", shape=(count, shape.dim)), shape.columns)
    return PackedColumn(mapped, np.concatenate([part.present for part in parts]))


def _check_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise StorageError(f"a Ray node cannot reach {folder}; all nodes must share the path")


def _build_empty(source: Source, string_ids: bool, settings: dict[str, Any]) -> None:
    """A stand-in row gives the shard the same dimension, dtype and columns as the others."""
    row = {name: _stand_in(shape) for name, shape in source.fields.items()}
    with annidx.build(row, ids=["0"] if string_ids else [0], **settings) as index:
        index.clear()


def _stand_in(shape: Shape) -> Any:
    if not shape.dim:
        return [None]
    if shape.type == "sparse":
        columns, values = np.zeros(1, np.uint32), np.ones(1, shape.dtype)
        return SparseRows(shape.dim, np.arange(2), columns, values)
    ones = np.ones((1, shape.dim), shape.dtype)
    return [ones] if shape.type == "multi" else framed(ones, shape.columns)
