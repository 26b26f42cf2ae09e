"""Finding a kind by its name: built in, registered by hand, or offered by an entry point."""

import functools
import inspect
import re
from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TypeVar

from annidx.errors import FormatVersionError, InputError, MissingExtraError
from annidx.kernels.metrics import METRICS, Metric
from annidx.kinds.contract import Kind, Option

# Named rather than imported, so that a process loads only the kinds that it uses.
BUILT_IN = {
    "flat": "annidx.kinds.flat.kind:Flat",
    "bbd": "annidx.kinds.bbd.kind:BBD",
    "cluster": "annidx.kinds.cluster.kind:Cluster",
    "graph": "annidx.kinds.graph.kind:Graph",
    "ring": "annidx.kinds.ring.kind:Ring",
}
# Each of these is the only kind of its type of field.
_NOT_DENSE = {
    "inverted": "annidx.kinds.sparse.kind:Inverted",
    "tokens": "annidx.kinds.multi.kind:CodedTokens",
}
_OWN = BUILT_IN | _NOT_DENSE
_ENTRY_POINTS = "annidx.kinds"
_PACKAGE = "annidx"
_registered: dict[str, type[Kind]] = {}

_KindClass = TypeVar("_KindClass", bound=type[Kind])


def register_kind(kind: _KindClass) -> _KindClass:
    """Add an index type from outside the package. Provisional: the contract may still change.

    It returns the class, so it serves as a decorator. A class may replace an earlier definition of
    itself, as when a notebook's cell is run again.
    """
    _check(kind)
    holder = _registered.get(kind.name, kind)
    if _address(holder) != _address(kind):
        raise InputError(f"the kind name {kind.name!r} is taken by {_address(holder)}")
    _registered[kind.name] = kind
    return kind


def _address(kind: type[Kind]) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _check(kind: object) -> None:
    if not (isinstance(kind, type) and issubclass(kind, Kind)):
        raise InputError(f"a kind must be a subclass of annidx.Kind, not {kind!r}")
    title, name, metrics = kind.__name__, getattr(kind, "name", None), getattr(kind, "metrics", ())
    if inspect.isabstract(kind):
        raise InputError(f"{title} must define {' and '.join(sorted(kind.__abstractmethods__))}")
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)):
        raise InputError(f"{title}.name must be made of letters, digits and _.-, not {name!r}")
    if name == "auto" or name in _OWN:
        raise InputError(f"the kind name {name!r} is taken by annidx itself")
    if not (metrics and isinstance(metrics, set | frozenset) and metrics <= METRICS.keys()):
        raise InputError(
            f"{title}.metrics must be a set of some of {', '.join(METRICS)}, not {metrics!r}"
        )
    options = kind.options
    if not (isinstance(options, Mapping) and all(isinstance(o, Option) for o in options.values())):
        raise InputError(f"{title}.options must map each name to an Option, not {options!r}")


def _load_entry_point(name: str) -> type[Kind] | None:
    offers = {entry.value: entry for entry in entry_points(group=_ENTRY_POINTS, name=name)}
    if not offers:
        return None
    if len(offers) > 1:
        raise InputError(
            f"the kind {name!r} is offered as {' and as '.join(sorted(offers))}; "
            "uninstall one, or pass the one that you want to annidx.register_kind"
        )
    [entry] = offers.values()
    try:
        kind = entry.load()
    except (ImportError, AttributeError) as error:
        raise MissingExtraError(
            f"the kind {name!r} ({entry.value}) failed to load: {error}"
        ) from error
    _check(kind)
    if kind.name != name:
        raise InputError(f"the entry point {name!r} leads to a kind named {kind.name!r}")
    return register_kind(kind)


def _look_up(name: str) -> type[Kind] | None:
    if name in _OWN:
        return resolve_name(_OWN[name])
    return _registered.get(name) or _load_entry_point(name)


def kind_names() -> list[str]:
    """Those for dense rows."""
    offered = sorted(entry_points(group=_ENTRY_POINTS).names)
    return list(dict.fromkeys([*BUILT_IN, *_registered, *offered]))


def find_kind(name: object) -> type[Kind]:
    """The kind with this name."""
    if isinstance(name, str) and (kind := _look_up(name)):
        return kind
    raise InputError(f"unknown kind {name!r}; choose from auto, {', '.join(kind_names())}")


@functools.cache  # Listing entry points is slow, and every commit asks.
def provider(kind: type[Kind]) -> str:
    """Where this kind comes from, which an index records for `find_stored_kind`.

    That is a package to install or, for a kind registered by hand, "module:Class".
    """
    if kind.name in _OWN:
        return _PACKAGE
    for entry in entry_points(group=_ENTRY_POINTS, name=kind.name):
        if entry.dist and entry.module.partition(".")[0] == kind.__module__.partition(".")[0]:
            return entry.dist.name
    return _address(kind)


def find_stored_kind(name: str, provided_by: str) -> type[Kind]:
    """The kind that a stored index was built with, or an error that names what to install.

    Nothing is imported on the word of a stored file: only installed entry points are followed.
    """
    if kind := _look_up(name):
        return kind
    if provided_by == _PACKAGE:
        raise FormatVersionError(f"the index is of the kind {name!r}, which needs a newer annidx")
    module, by_hand, title = provided_by.partition(":")
    if not by_hand:
        remedy = f"install the package {provided_by}"
    elif module == "__main__":
        remedy = f"pass the class {title}, of the program that built it, to annidx.register_kind"
    else:
        remedy = f"install the module {module}, and pass its class {title} to annidx.register_kind"
    raise MissingExtraError(f"the index is of the plug-in kind {name!r}: {remedy}")


def check_serves(kind: type[Kind], metric: Metric) -> None:
    if metric.name not in kind.metrics:
        able = [name for name in BUILT_IN if metric.name in find_kind(name).metrics]
        raise InputError(
            f"kind {kind.name!r} cannot serve the metric {metric.name!r}; use {' or '.join(able)}"
        )
