"""An embedded nearest-neighbour engine whose answers come with a proof."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from annidx.errors import (
    AnnidxError,
    ClosedError,
    CorruptIndexError,
    FormatVersionError,
    IdNotFoundError,
    IndexExistsError,
    IndexNotFoundError,
    InputError,
    LockTimeoutError,
    MissingExtraError,
    NotFittedError,
    ReadOnlyError,
    StorageError,
)

if TYPE_CHECKING:
    from annidx.classify.classifier import Decision, KNNClassifier
    from annidx.classify.condensing import condense
    from annidx.classify.editing import edit
    from annidx.classify.evaluation import Evaluation, evaluate
    from annidx.diagnosis import Diagnosis, diagnose
    from annidx.index import Index
    from annidx.kinds.contract import Kind
    from annidx.kinds.registry import register_kind
    from annidx.opening import build, create
    from annidx.opening import open as open
    from annidx.search.results import Items, Result

__version__ = "0.1.0"

# `open` is left out, so that `from annidx import *` leaves the built-in alone.
__all__ = [
    "AnnidxError",
    "ClosedError",
    "CorruptIndexError",
    "Decision",
    "Diagnosis",
    "Evaluation",
    "FormatVersionError",
    "IdNotFoundError",
    "Index",
    "IndexExistsError",
    "IndexNotFoundError",
    "InputError",
    "Items",
    "KNNClassifier",
    "Kind",
    "LockTimeoutError",
    "MissingExtraError",
    "NotFittedError",
    "ReadOnlyError",
    "Result",
    "StorageError",
    "build",
    "condense",
    "create",
    "diagnose",
    "edit",
    "evaluate",
    "register_kind",
]

# Numba takes half a second to import, so these load on first use.
_HOMES = {
    "Diagnosis": "annidx.diagnosis",
    "diagnose": "annidx.diagnosis",
    "Decision": "annidx.classify.classifier",
    "KNNClassifier": "annidx.classify.classifier",
    "Evaluation": "annidx.classify.evaluation",
    "evaluate": "annidx.classify.evaluation",
    "condense": "annidx.classify.condensing",
    "edit": "annidx.classify.editing",
    "Index": "annidx.index",
    "Items": "annidx.search.results",
    "Result": "annidx.search.results",
    "build": "annidx.opening",
    "create": "annidx.opening",
    "open": "annidx.opening",
    "Kind": "annidx.kinds.contract",
    "register_kind": "annidx.kinds.registry",
}


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES, "__version__"})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'annidx' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(_HOMES[name]), name)
        return value
