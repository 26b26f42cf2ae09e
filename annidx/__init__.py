"""An embedded nearest-neighbour engine whose answers come with a proof."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from annidx.errors import AnnidxError as AnnidxError
from annidx.errors import ClosedError as ClosedError
from annidx.errors import CorruptIndexError as CorruptIndexError
from annidx.errors import FormatVersionError as FormatVersionError
from annidx.errors import IdNotFoundError as IdNotFoundError
from annidx.errors import IndexExistsError as IndexExistsError
from annidx.errors import IndexNotFoundError as IndexNotFoundError
from annidx.errors import InputError as InputError
from annidx.errors import LockTimeoutError as LockTimeoutError
from annidx.errors import MissingExtraError as MissingExtraError
from annidx.errors import NotFittedError as NotFittedError
from annidx.errors import ReadOnlyError as ReadOnlyError
from annidx.errors import StorageError as StorageError

if TYPE_CHECKING:
    from annidx.api.diagnosis import Diagnosis as Diagnosis
    from annidx.api.diagnosis import diagnose as diagnose
    from annidx.api.opening import build as build
    from annidx.api.opening import create as create
    from annidx.api.opening import open as open
    from annidx.api.vector_field import VectorField as VectorField
    from annidx.api.warming import warm as warm
    from annidx.classify.classifier import KNNClassifier as KNNClassifier
    from annidx.classify.condensing import condense as condense
    from annidx.classify.decision import Decision as Decision
    from annidx.classify.editing import edit as edit
    from annidx.classify.evaluation import Evaluation as Evaluation
    from annidx.classify.evaluation import evaluate as evaluate
    from annidx.client import connect as connect
    from annidx.index import Index as Index
    from annidx.kinds.contract import Kind as Kind
    from annidx.kinds.registry import register_kind as register_kind
    from annidx.search.results import Items as Items
    from annidx.search.results import Pairs as Pairs
    from annidx.search.results import Ranking as Ranking
    from annidx.search.results import Result as Result
    from annidx.search.results import TextStatistics as TextStatistics

__version__ = "0.3.0"

# Numba takes half a second to import, so these load on first use.
_HOMES = {
    "Diagnosis": "annidx.api.diagnosis",
    "diagnose": "annidx.api.diagnosis",
    "Decision": "annidx.classify.decision",
    "KNNClassifier": "annidx.classify.classifier",
    "Evaluation": "annidx.classify.evaluation",
    "evaluate": "annidx.classify.evaluation",
    "condense": "annidx.classify.condensing",
    "edit": "annidx.classify.editing",
    "Index": "annidx.index",
    "Items": "annidx.search.results",
    "Pairs": "annidx.search.results",
    "Ranking": "annidx.search.results",
    "Result": "annidx.search.results",
    "TextStatistics": "annidx.search.results",
    "VectorField": "annidx.api.vector_field",
    "build": "annidx.api.opening",
    "connect": "annidx.client",
    "create": "annidx.api.opening",
    "open": "annidx.api.opening",
    "Kind": "annidx.kinds.contract",
    "register_kind": "annidx.kinds.registry",
    "warm": "annidx.api.warming",
}

if not TYPE_CHECKING:  # Type checkers go by the imports above.
    # `open` is left out, so that `from annidx import *` leaves the built-in alone.
    __all__ = sorted({*_HOMES, *(name for name in dir() if name.endswith("Error"))} - {"open"})

    def __dir__() -> list[str]:
        return sorted([*__all__, "open", "__version__"])

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'annidx' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(_HOMES[name]), name)
        return value
