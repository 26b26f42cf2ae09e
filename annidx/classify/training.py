"""A classifier's training set, which is saved as an index.

Item i is training row i, scaled, with the payload {"label": its label}. A saved model's metadata is

    {"classifier": {"version": 2, "settings": {...}, "features": {...}, "label_dtype": "<i8",
                    "next_id": 6, "chosen": {...}, "calibration": {...}},
     "metadata": the caller's own}

where the settings are the arguments of `KNNClassifier`, and the features, the chosen rules and the
calibration are the fields of `Features`, `ChosenRules` and `Calibration`. The last two may be null.
JSON has no infinity and only text for keys, so an infinite `reject_distance` is the text "inf" or
"-inf", and a dict by class is a list of pairs. Version 1 lacks `chosen`, `calibration`, and the
settings and features that have defaults here.
Every later release must open this, so a change to it needs a new version and an upgrade.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

import annidx
from annidx.classify.conformal import Calibration
from annidx.classify.examples import Examples, read_row_numbers
from annidx.classify.features import Array, Features
from annidx.classify.neighbors import Neighbors
from annidx.classify.thresholds import ClassOutcome, Thresholds
from annidx.errors import FormatVersionError, InputError

VERSION = 2


class ChosenRules(NamedTuple):
    """What `fit` chose for `max_error` or `max_reject`, and the settings that it chose under."""

    thresholds: Thresholds
    settings: dict[str, Any]


@dataclass(eq=False)
class TrainingSet:
    features: Features
    classes: Array
    codes: Array
    """Each item's position in `classes`, by id."""
    neighbors: Neighbors
    """In memory or, after `load`, a read-only snapshot of the files."""
    chosen: ChosenRules | None = None
    calibration: Calibration | None = None
    counts: Array = field(init=False)
    """How many items each class has."""

    def __post_init__(self) -> None:
        self.counts = np.bincount(self.codes[self.neighbors.ids])

    @classmethod
    def build(cls, examples: Examples, among: ArrayLike | None, **index_settings: Any) -> Self:
        features, vectors, classes, codes = examples
        labels, ids = classes[codes], np.arange(len(vectors))
        if among is not None:
            ids = read_row_numbers(among, len(vectors))
            vectors, labels = vectors[ids], labels[ids]
        elif features.offset is None:
            vectors = vectors.copy()  # They are still the caller's own array.
        payloads = partial(_payloads, labels)
        neighbors = Neighbors(vectors, ids=ids, payloads=payloads, **index_settings)
        if index_settings["kind"] != "auto" or any(
            index_settings[name] is not None for name in ("dtype", "options")
        ):
            neighbors.build()  # Only the index can check and apply these.
        return cls(features, *_encode(labels, ids, len(codes)), neighbors)

    def add(self, vectors: Array, classes_and_labels: Array) -> None:
        """Add rows, given the present classes followed by the rows' labels."""
        known = len(self.classes)
        classes, codes = np.unique(classes_and_labels, return_inverse=True)
        index, ids = self._writable_index(), len(self.codes) + np.arange(len(vectors))
        index.add(vectors, ids=ids, payloads=_payloads(classes_and_labels[known:]))
        self.classes, self.codes = classes, np.concatenate([codes[self.codes], codes[known:]])
        self.neighbors = Neighbors.of_index(index, np.concatenate([self.neighbors.ids, ids]))
        self.__post_init__()

    def save(
        self,
        path: str | os.PathLike[str],
        settings: Mapping[str, Any],
        metadata: Mapping[str, Any],
        overwrite: bool,
    ) -> None:
        chosen = self.chosen and {
            "thresholds": _to_json(self.chosen.thresholds),
            "by_class": list(self.chosen.thresholds.by_class.items()),
            "settings": self.chosen.settings,
        }
        record = {
            "version": VERSION,
            "settings": _to_json(settings),
            "features": asdict(self.features),
            "label_dtype": self.classes.dtype.str,
            "next_id": len(self.codes),
            "chosen": chosen,
            "calibration": self.calibration and vars(self.calibration),
        }
        index = self._writable_index()
        index.set_metadata({"classifier": record, "metadata": metadata})
        index.save(path, overwrite=overwrite)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> tuple[Self, dict[str, Any], dict[str, Any]]:
        """A saved training set, with the settings and the metadata that were saved beside it."""
        with annidx.open(path) as stored:
            # An open index would follow an overwrite, and no longer match the labels read here.
            index = stored.snapshot()
        metadata = index.metadata
        record = _read_record(metadata, path)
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
        neighbors = Neighbors.of_index(index, np.sort(ids))
        training = cls(Features(**record["features"]), classes, codes, neighbors)
        if chosen := record.get("chosen"):
            thresholds = Thresholds(_from_json(chosen["thresholds"]))
            thresholds.by_class = {label: ClassOutcome(*row) for label, row in chosen["by_class"]}
            training.chosen = ChosenRules(thresholds, chosen["settings"])
        if calibration := record.get("calibration"):
            training.calibration = Calibration(**calibration)
        return training, _from_json(record["settings"]), metadata["metadata"]

    def _writable_index(self) -> "annidx.Index":
        index, ids = self.neighbors.build(), self.neighbors.ids
        if not index.writable:
            from annidx.api.copies import writable_copy  # Here, because it imports Numba.

            index = writable_copy(index, ids)
            self.neighbors = Neighbors.of_index(index, ids)
        return index


def _to_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    stored = dict(settings)
    if (distance := stored["reject_distance"]) is not None and math.isinf(distance):
        stored["reject_distance"] = str(distance)
    if isinstance(weights := stored.get("class_weight"), Mapping):
        stored["class_weight"] = list(weights.items())
    return stored


def _from_json(stored: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(stored)
    if isinstance(distance := settings["reject_distance"], str):
        settings["reject_distance"] = float(distance)
    if isinstance(weights := settings.get("class_weight"), list):
        settings["class_weight"] = dict(weights)
    return settings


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
    if record["version"] not in range(1, VERSION + 1):
        raise FormatVersionError(
            f"the classifier at {os.fspath(path)} has version {record['version']}, but this annidx "
            f"reads up to {VERSION}; upgrade annidx"
        )
    return record
