"""Data sets: the real ones, cached on disk, and a user's own file."""

import hashlib
import os
import sys
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from annidx.kernels.metrics import find_metric
from bench.harness.errors import BenchError
from bench.harness.sources import SOURCES

Array = NDArray[Any]

HIGH = ("fashion", "glosses", "sift")
LOW = ("cities", "pixels")
EMBEDDINGS = ("passages", "wide", "vocabulary", "glosses", "sift", "nextword")
_UNLIKE_QUERIES = ("nextword",)
FEWEST_ROWS = 1000

_ANN_BENCHMARKS_METRICS = {"angular": "cosine", "dot": "ip"}


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    metric: str
    train: Array
    test: Array
    train_labels: Array | None = None
    test_labels: Array | None = None
    sample: Array | None = None
    """More queries, for `sample_queries`, where they are unlike the rows."""

    @property
    def dim(self) -> int:
        return self.train.shape[1]

    @property
    def is_low_dimensional(self) -> bool:
        return self.dim <= 16

    @property
    def batch(self) -> int:
        """The queries in one batch: more in low dimensions, where each is quick."""
        return min(len(self.test), 10_000 if self.is_low_dimensional else 1000)

    @property
    def modes(self) -> dict[str, int]:
        """The two ways of calling, and the queries in a call of each."""
        return {"one": 1, "batch": self.batch}

    @cached_property
    def fingerprint(self) -> str:
        """Names what is cached about exactly these vectors and this metric."""
        digest = hashlib.sha256(f"{self.train.shape}{self.train.dtype}".encode())
        for part in self.train, self.test:
            digest.update(np.ascontiguousarray(part).data)
        return f"{self.metric}-{digest.hexdigest()[:16]}"

    def head(self, rows: int) -> "Dataset":
        """The same queries, over only the first rows."""
        labels = None if self.train_labels is None else self.train_labels[:rows]
        return replace(self, train=self.train[:rows], train_labels=labels)


def usual_kind(data: Dataset) -> str:
    """The kind that the targets name for a set."""
    return "bbd" if data.is_low_dimensional else "cluster"


def as_angles(data: Dataset) -> Dataset:
    """Points on the unit sphere as latitude and longitude, under haversine."""

    def angles(points: Array) -> Array:
        x, y, z = points.astype(np.float64).T
        return np.c_[np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]

    return replace(data, metric="haversine", train=angles(data.train), test=angles(data.test))


def as_sign_bits(data: Dataset) -> Dataset:
    train, test = (np.packbits(part > 0, axis=1) for part in (data.train, data.test))
    return replace(data, metric="hamming", train=train, test=test)


def cached(name: str, write: Callable[[Path], object], quiet: bool = False) -> Path:
    """A file in the data folder, which `write` makes if it is not there yet."""
    path = Path(os.environ.get("ANNIDX_DATA", "~/.cache/annidx-data")).expanduser() / name
    if not path.exists():
        if not quiet:
            print(f"Making {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{os.getpid()}.part.{path.name}")
        try:
            write(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def load(name: str) -> Dataset:
    """One of the real sets."""
    data = read(cached(f"{name}.npz", lambda path: np.savez(path, **SOURCES[name]())))
    if name in _UNLIKE_QUERIES:
        return replace(data, test=data.test[:-1000], sample=data.test[-1000:])
    return data


def passage_texts(part: str, count: int) -> list[str]:
    """The first texts of "train" or "test". Load the set first, which makes its file."""
    with np.load(cached("passages.npz", lambda path: None)) as file:
        return file[f"{part}_text"].tobytes().decode().split("\n", count)[:count]


def read(path: Path, metric: str | None = None) -> Dataset:
    """The set in an .npz file, or in an HDF5 file as ann-benchmarks writes them."""
    try:
        if path.suffix.lower() in (".hdf5", ".h5"):
            import h5py

            with h5py.File(path) as file:
                return _dataset(path.stem, file, metric or file.attrs.get("distance", "l2"))
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as file:
            return _dataset(path.stem, file, metric or file.get("metric", "l2"))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise BenchError(f"cannot use {path} as an .npz or HDF5 data set: {error}") from error


def _dataset(name: str, arrays: Mapping[str, Any], metric: Any) -> Dataset:
    metric = np.asarray(metric).astype(str).item().lower()
    metric = find_metric(_ANN_BENCHMARKS_METRICS.get(metric, metric)).name
    if "train" not in arrays or "test" not in arrays:
        raise ValueError(
            f"it needs the arrays train and test, but has {', '.join(arrays) or 'none'}"
        )
    train, test = (_vectors(part, np.asarray(arrays[part]), metric) for part in ("train", "test"))
    if train.shape[1] != test.shape[1]:
        raise ValueError(f"train has {train.shape[1]} columns, but test has {test.shape[1]}")
    if len(train) < FEWEST_ROWS:
        raise ValueError(f"train has {len(train)} rows, and timing needs at least {FEWEST_ROWS}")
    labels = (arrays.get(f"{part}_labels") for part in ("train", "test"))
    return Dataset(name, metric, train, test, *(x if x is None else np.asarray(x) for x in labels))


def _vectors(part: str, array: Array, metric: str) -> Array:
    """In the one form that every peer takes: float32, or packed bits."""
    if array.ndim != 2 or not array.size or array.dtype.kind not in "biuf":
        raise ValueError(f"{part} must be a matrix of numbers, not {array.dtype} {array.shape}")
    if metric == "hamming":
        packed = array.dtype == np.uint8 and array.max() > 1
        return np.ascontiguousarray(array if packed else np.packbits(array != 0, axis=1))
    vectors = np.ascontiguousarray(array, np.float32)
    if not (finite := np.isfinite(vectors).all(axis=1)).all():
        raise ValueError(f"row {finite.argmin()} of {part} is not finite in float32")
    return vectors
