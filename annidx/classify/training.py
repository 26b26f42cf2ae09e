"""A classifier's training set, which lives in an index and is saved as one.

Item i is training row i, scaled, with the payload {"label": its label}. A saved model's metadata is

    {"classifier": {"version": 1, "settings": {...}, "features": {...}, "label_dtype": "<i8",
                    "next_id": 6},
     "metadata": the caller's own}

where the settings are the arguments of `KNNClassifier`, and the features the fields of `Features`.
JSON has no infinity, so an infinite `reject_distance` is the text "inf" or "-inf".
Every later release must open this, so a change to it needs a new version and an upgrade.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

import annidx
from annidx.classify.examples import Examples, read_row_numbers
from annidx.classify.features import Array, Features
from annidx.errors import FormatVersionError, InputError

VERSION = 1


@dataclass(eq=False)
class TrainingSet:
    features: Features
    classes: Array
    codes: Array
    """Each item's position in `classes`, by id."""
    index: "annidx.Index"
    """In memory or, after `load`, a read-only snapshot of the files."""

    @classmethod
    def build(cls, examples: Examples, among: ArrayLike | None, **index_settings: Any) -> Self:
        features, vectors, classes, codes = examples
        labels, ids = classes[codes], np.arange(len(vectors))
        if among is not None:
            ids = read_row_numbers(among, len(vectors))
            vectors, labels = vectors[ids], labels[ids]
        try:
            index = annidx.build(vectors, ids=ids, payloads=_payloads(labels), **index_settings)
        except InputError as error:
            raise error.renumbered(ids.item) from None
        return cls(features, *_encode(labels, ids, len(codes)), index)

    def add(self, vectors: Array, classes_and_labels: Array) -> None:
        """Add rows, given the present classes followed by the rows' labels."""
        known = len(self.classes)
        classes, codes = np.unique(classes_and_labels, return_inverse=True)
        self._make_writable()
        ids = len(self.codes) + np.arange(len(vectors))
        self.index.add(vectors, ids=ids, payloads=_payloads(classes_and_labels[known:]))
        self.classes, self.codes = classes, np.concatenate([codes[self.codes], codes[known:]])

    def save(
        self,
        path: str | os.PathLike[str],
        settings: Mapping[str, Any],
        metadata: Mapping[str, Any],
        overwrite: bool,
    ) -> None:
        if (distance := settings["reject_distance"]) is not None and math.isinf(distance):
            settings = {**settings, "reject_distance": str(distance)}
        record = {
            "version": VERSION,
            "settings": settings,
            "features": asdict(self.features),
            "label_dtype": self.classes.dtype.str,
            "next_id": len(self.codes),
        }
        self._make_writable()
        self.index.set_metadata({"classifier": record, "metadata": metadata})
        self.index.save(path, overwrite=overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> tuple[Self, dict[str, Any], dict[str, Any]]:
        """A saved training set, with the settings and the metadata that were saved beside it."""
        with annidx.open(path) as stored:
            # An open index would follow an overwrite, and no longer match the labels read here.
            index = stored.snapshot()
        record = _read_record(index.metadata, path)
        ids, labels = [], []
        for items in index.items():
            ids += items.ids.tolist()
            labels += [(payload or {}).get("label") for payload in items.payloads]
        if not ids or None in labels or max(ids) >= record["next_id"]:
            raise InputError(
                f"the classifier at {os.fspath(path)} was written to as a plain index, and its "
                "items no longer match it; fit it again"
            )
        classes, codes = _encode(np.array(labels, record["label_dtype"]), ids, record["next_id"])
        training = cls(Features(**record["features"]), classes, codes, index)
        settings = record["settings"]
        if isinstance(distance := settings["reject_distance"], str):
            settings = {**settings, "reject_distance": float(distance)}
        return training, settings, index.metadata["metadata"]

    def _make_writable(self) -> None:
        if self.index.writable:
            return
        items, info = self.index.get(np.arange(len(self.codes)), missing="skip"), self.index.info()
        own = {"kind": info["requested_kind"], "metric": info["metric"], "options": info["options"]}
        own["dtype"] = info["dtype"]
        self.index = annidx.build(items.vectors, ids=items.ids, payloads=items.payloads, **own)


def _encode(labels: Array, ids: ArrayLike, next_id: int) -> tuple[Array, Array]:
    """The classes, and the items' codes by id."""
    classes, codes = np.unique(labels, return_inverse=True)
    codes_by_id = np.zeros(next_id, codes.dtype)
    codes_by_id[np.asarray(ids)] = codes
    return classes, codes_by_id


def _payloads(labels: Array) -> list[dict[str, Any]]:
    return [{"label": label} for label in labels.tolist()]


def _read_record(metadata: Mapping[str, Any], path: str | os.PathLike[str]) -> dict[str, Any]:
    record = metadata.get("classifier")
    if not (isinstance(record, dict) and "version" in record):
        raise InputError(f"{os.fspath(path)} is an index, but not a saved classifier")
    if record["version"] != VERSION:
        raise FormatVersionError(
            f"the classifier at {os.fspath(path)} has version {record['version']}, but this annidx "
            f"reads up to {VERSION}; upgrade annidx"
        )
    return record
