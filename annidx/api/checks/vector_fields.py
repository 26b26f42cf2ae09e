"""The names and settings of vector fields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import reduce
from reprlib import repr as brief
from typing import Any, SupportsIndex, TypeAlias

from annidx.api.checks.arguments import check_settings
from annidx.api.vector_field import VectorField
from annidx.engine import tables
from annidx.engine.field_types import DENSE, FIELD_TYPES, find_type
from annidx.engine.field_view import field_view
from annidx.engine.limits import MAX_FIELD_NAME_CHARACTERS, MAX_VECTOR_FIELDS
from annidx.engine.settings import DEFAULT_FIELD, Settings
from annidx.engine.snapshot import Snapshot
from annidx.errors import InputError, concerning
from annidx.kinds.registry import find_kind
from annidx.search.options import must_be, one_of

VectorFields: TypeAlias = Mapping[str, VectorField | Mapping[str, Any]]

_KEYS = [each.name for each in fields(VectorField)]
_DEFAULT_METRIC = "l2"


@contextmanager
def in_field(
    name: str | None, renumber: Callable[[int], SupportsIndex] | None = None
) -> Iterator[None]:
    """Make any `InputError` in the block name this field, and number its rows otherwise."""
    try:
        yield
    except InputError as error:
        if name is None and renumber is None:
            raise
        own = error.renumbered(renumber) if renumber else error
        field = () if name is None else (f"in the field {name!r}, ",)
        parts = own._parts or (own.problem(),)
        raise InputError.at_row(*field, *parts, argument=own.argument, remedy=own.remedy) from None


def check_name(name: object, argument: str) -> str:
    if isinstance(name, str) and 0 < len(name) <= MAX_FIELD_NAME_CHARACTERS and name.isprintable():
        return str.__str__(name)
    wanted = f"1 to {MAX_FIELD_NAME_CHARACTERS} printable characters"
    raise InputError(
        f"the name of a vector field must be {wanted}, not {brief(name)}", argument=argument
    )


def check_count(count: int, argument: str) -> None:
    if count > MAX_VECTOR_FIELDS:
        problem = f"that makes {count:,} vector fields, and the limit is {MAX_VECTOR_FIELDS}"
        raise InputError(problem, argument=argument)


def unknown_field(name: object, known: Iterable[str], argument: str) -> InputError:
    listed = ", ".join(map(repr, known))
    problem = f"the index has no vector field {brief(name)}; it has {listed}"
    return InputError(problem, argument=argument)


def table_of(snapshot: Snapshot, name: object, argument: str = "using") -> Snapshot:
    """The table of this field, or with None of the first."""
    known = snapshot.field_tables
    if name is None:
        return next(iter(known.values()))
    if isinstance(name, str) and name in known:
        return known[name]
    raise unknown_field(name, known, argument)


def searched(snapshot: Snapshot, using: Any, argument: str = "using") -> Snapshot:
    """What a search of this field runs on. An index that `is_open` may yet have any field."""
    if using is None and not snapshot.fields:
        return snapshot
    if using is None or isinstance(using, str):
        if view := snapshot.views.get(using):
            return view
        if using not in snapshot.field_tables and is_open(snapshot):
            using = None
    table = table_of(snapshot, using, argument)
    return field_view(snapshot, using) if snapshot.fields else table


def check_declared(given: object) -> dict[str, VectorField]:
    """The argument `vector_fields`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise must_be("vector_fields", "a dict with a VectorField for each name", given)
    check_count(len(given), "vector_fields")
    return {
        check_name(name, "vector_fields"): check_field(name, field, "vector_fields")
        for name, field in given.items()
    }


def check_field(name: str, field: object, argument: str) -> VectorField:
    """A dict of its arguments stands for one, as in JSON."""
    with concerning(argument), in_field(name):
        if isinstance(field, Mapping):
            if unknown := [key for key in field if key not in _KEYS]:
                raise InputError(f"{brief(unknown[0])} is no setting; those are {', '.join(_KEYS)}")
            field = VectorField(**field)
        if not isinstance(field, VectorField):
            raise InputError(f"the settings must be a VectorField, not {brief(field)}")
        one_of("type", field.type, tuple(FIELD_TYPES))
    return field


def settle_fields(
    wanted: Mapping[str, VectorField], shared: VectorField, id_type: Any
) -> list[Settings]:
    """The settings of each field. `shared` has the call's own, for those that a field leaves out.

    One of those that no field can take is refused, unless only dense fields have any use for it.
    """
    check_count(len(wanted), "vector_fields")
    if not (isinstance(shared.kind, str) and shared.kind == "auto"):
        with concerning("kind"):
            find_kind(shared.kind)
    if not (has_metric := shared.metric is not None):
        shared = replace(shared, metric=_DEFAULT_METRIC)
    check_settings("auto", shared.metric, None, id_type, None, None)
    settled, taken, refused = [], set[str](), dict[str, InputError]()
    for name, field in wanted.items():
        is_dense = field.type == DENSE.name
        own = shared if is_dense or len(wanted) == 1 else replace(shared, dim=None)
        settings, faults = _settle(name, field, own, id_type, "vector_fields")
        settled.append(settings)
        for key, fault in faults.items():
            if fault is None:
                taken.add(key)
            elif is_dense or (key == "metric" and has_metric):
                refused.setdefault(key, fault)
    for key, fault in refused.items():
        if key not in taken:
            raise fault
    return settled


def added_field(snapshot: Snapshot, name: object, field: object) -> Settings:
    """Those of one more field, which has the first one's metric and kind if it names none."""
    name, first = check_name(name, "name"), table_of(snapshot, None).settings
    if name in snapshot.field_tables:
        raise InputError(f"the index already has a vector field {name!r}", argument="name")
    check_count(len(snapshot.field_tables) + 1, "name")
    # These two say what the first field's values are, and nothing of any other's.
    is_special = first.metric.name in ("hamming", "haversine")
    like = VectorField(metric=None if is_special else first.metric.name, kind=first.kind_name)
    return _settle(name, check_field(name, field, "field"), like, first.id_type, "field")[0]


def _settle(
    name: str, field: VectorField, shared: VectorField, id_type: Any, argument: str
) -> tuple[Settings, dict[str, InputError | None]]:
    """The field's settings and, for each that it leaves out, why the shared one does not suit."""
    field_type, faults = find_type(field.type), dict[str, InputError | None]()
    chosen: dict[str, Any] = {"metric": field_type.metrics[0], "kind": "auto"}
    chosen |= dict.fromkeys(("options", "dim", "dtype"))

    def checked(**changed: Any) -> Settings:
        return check_settings(id_type=id_type, field_type=field_type, **chosen | changed)

    for key in list(chosen):
        if (value := getattr(field, key)) is not None:
            with concerning(argument), in_field(name):
                checked(**{key: value})
            chosen[key] = value
        elif (value := getattr(shared, key)) is not None:
            try:
                checked(**{key: value})
                chosen[key], faults[key] = value, None
            except InputError as error:
                faults[key] = error.with_traceback(None)
    return replace(checked(), name=name), faults


def with_fields(snapshot: Snapshot, settled: list[Settings]) -> Snapshot:
    """With these fields in place of its only one, in which no item has a vector."""
    old, (first, *others) = table_of(snapshot, None).settings, settled
    first = replace(first, text_fields=old.text_fields, language=old.language, created=old.created)
    if not snapshot.fields:
        return reduce(tables.with_field, others, replace(snapshot, settings=first))
    grown = reduce(tables.with_field, [first, *others], snapshot)
    return replace(grown, fields={own.name: grown.fields[own.name] for own in settled})


def as_created(settings: Settings) -> VectorField:
    """The arguments that `create` was given, for an index that `is_open`."""
    has_metric = settings.metric.name != _DEFAULT_METRIC or "metric" in settings.created
    return as_given(settings) if has_metric else replace(as_given(settings), metric=None)


def as_given(settings: Settings) -> VectorField:
    return VectorField(
        settings.field_type.name,
        dim=settings.dim,
        metric=settings.metric.name,
        kind=settings.kind_name,
        dtype=None if settings.dtype is None else settings.dtype.name,
        options=dict(settings.options),
    )


def is_plain(snapshot: Snapshot) -> bool:
    """Whether it has only the dense field "vector", and has never had an item without one."""
    return snapshot.settings.name == DEFAULT_FIELD and snapshot.settings.field_type is DENSE


def is_open(snapshot: Snapshot) -> bool:
    """Whether its first vectors are still to come, and to say what fields it has."""
    first, *others = snapshot.field_tables.values()
    return first.settings.dim is None and not others and is_plain(first)
