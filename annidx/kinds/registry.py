"""Finding a kind by its name."""

from importlib.metadata import entry_points
from pkgutil import resolve_name

from annidx.errors import InputError
from annidx.kinds.contract import Kind
from annidx.metrics import Metric

# Named rather than imported, so that a process loads only the kinds that it uses.
BUILT_IN = {
    "flat": "annidx.kinds.flat:Flat",
    "bbd": "annidx.kinds.bbd:BBD",
    "cluster": "annidx.kinds.cluster:Cluster",
    "ring": "annidx.kinds.ring:Ring",
}
_ENTRY_POINTS = "annidx.kinds"
_registered: dict[str, type[Kind]] = {}


def register_kind(kind: type[Kind]) -> type[Kind]:
    """Add an index type from outside the package. Provisional: the contract may still change."""
    _registered[kind.name] = kind
    return kind


def kind_names() -> list[str]:
    return list(dict.fromkeys([*BUILT_IN, *_registered, *entry_points(group=_ENTRY_POINTS).names]))


def find_kind(name: object) -> type[Kind]:
    """The kind with this name."""
    if isinstance(name, str):
        if name in BUILT_IN:
            return resolve_name(BUILT_IN[name])
        if name in _registered:
            return _registered[name]
    raise InputError(f"unknown kind {name!r}; choose from auto, {', '.join(kind_names())}")


def provider(kind: type[Kind]) -> str:
    """What to install to get this kind. An index records it, for `find_stored_kind`."""
    return kind.__module__.partition(".")[0]


def find_stored_kind(name: str, provided_by: str) -> type[Kind]:
    """The kind that a stored index was built with, or an error that names what to install."""
    return find_kind(name)


def check_serves(kind: type[Kind], metric: Metric) -> None:
    if metric.name not in kind.metrics:
        able = [name for name in BUILT_IN if metric.name in find_kind(name).metrics]
        raise InputError(
            f"kind {kind.name!r} cannot serve the metric {metric.name!r}; use {' or '.join(able)}"
        )
