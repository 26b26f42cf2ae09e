"""HDF5 files. Only what is stored in the file itself is read, never a file that it points to."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from annidx.errors import InputError
from annidx.files.arrays import BYTES_A_BATCH, check_room, from_arrays
from annidx.files.items import FileItems, ReadRequest, VectorSpool
from annidx.files.wording import Report

_ANN_BENCHMARKS_METRICS = {"angular": "cosine", "dot": "ip"}
_MOST_LINKS = 16  # HDF5's own limit.


def read_hdf5(path: Path, request: ReadRequest, report: Report) -> FileItems:
    with h5py.File(path, "r") as file:

        def batches(dataset: h5py.Dataset) -> Iterator[NDArray[Any]]:
            step = 1 + BYTES_A_BATCH * len(dataset) // dataset.nbytes
            for start in range(0, len(dataset), step):
                yield dataset[start : start + step]
                report(start / len(dataset))

        def load(name: str) -> NDArray[Any]:
            dataset = file[name]
            _check_stored(name, dataset)
            if h5py.check_string_dtype(dataset.dtype):
                return dataset.asstr("utf-8")[...]
            if dataset.ndim == 2 and dataset.size and dataset.dtype.kind in "biuf":
                return VectorSpool(batches(dataset)).mapped()
            return dataset[...]

        names: list[str] = []
        file.visit_links(names.append)
        broken = {name: fault for name in names if (fault := _link_fault(file, name))}
        shapes = {
            name: file[name].shape or ()
            for name in names
            if name not in broken and isinstance(file[name], h5py.Dataset)
        }
        items = from_arrays(shapes, load, request, broken)
        if (metric := file.attrs.get("distance")) is not None:
            metric = metric.decode() if isinstance(metric, bytes) else str(metric)
            items.metric = _ANN_BENCHMARKS_METRICS.get(metric, metric)
        return items


def _link_fault(file: h5py.File, name: str) -> str | None:
    """Why a name cannot be followed. It goes a step at a time, so that no other file is opened."""
    here, steps, followed = file, name.split("/"), 0
    while steps:
        if (step := steps.pop(0)) in ("", "."):
            continue
        link = here.get(step, getlink=True) if isinstance(here, h5py.Group) else None
        if isinstance(link, h5py.ExternalLink):
            return f"is a link to another file, {link.filename}, which is not followed"
        if link is None or followed > _MOST_LINKS:
            return "is a link that leads nowhere"
        if isinstance(link, h5py.SoftLink):
            here = file if link.path.startswith("/") else here
            steps, followed = link.path.split("/") + steps, followed + 1
        else:
            here = here[step]
    return None


def _check_stored(name: str, dataset: h5py.Dataset) -> None:
    """HDF5 would read any local file that is named, and give zeros for whatever is missing."""
    if dataset.is_virtual or dataset.external:
        how = "is virtual" if dataset.is_virtual else "has external storage"
        raise InputError(
            f"the array {name!r} {how}, so its values lie elsewhere and are not read: "
            "copy them into an ordinary data set"
        )
    check_room(name, dataset.nbytes)
    if dataset.size and not dataset.id.get_storage_size():
        raise InputError(f"the array {name!r} was created, but nothing was written to it")
