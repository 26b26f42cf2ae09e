"""Every error that annidx raises. Each is also the built-in that a caller would expect."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from typing import Any, Self, SupportsIndex


class Remedy(StrEnum):
    """Advice in Python's terms, which another way in, such as the command line, puts in its own."""

    OVERWRITE = "overwrite=True replaces it"
    RADIANS = "convert degrees with numpy.radians"
    UPSERT = "upsert replaces it"


class AnnidxError(Exception):
    """The base of all annidx errors. A field is None where it does not apply."""

    argument: str | None = None
    """The name of the argument at fault."""
    row: int | None = None
    """The row at fault, counted from 0."""
    remedy: str | None = None
    """The advice that the message ends with."""
    _parts: tuple[str | int, ...] = ()

    def __init__(
        self, *args: Any, argument: str | None = None, remedy: str | None = None, **others: Any
    ) -> None:
        if remedy:
            self._parts = (args[-1],)
            args = (*args[:-1], f"{args[-1]}; {remedy}")
        super().__init__(*args, **others)
        self.argument, self.remedy = argument, remedy

    @classmethod
    def at_row(
        cls, *parts: str | SupportsIndex, argument: str | None = None, remedy: str | None = None
    ) -> Self:
        """An error from pieces of text and row numbers. Of two rows, the later is at fault."""
        plain = tuple(part if isinstance(part, str) else int(part) for part in parts)
        error = cls(_joined(plain, "row {}".format), argument=argument, remedy=remedy)
        error._parts = plain
        error.row = max((part for part in plain if isinstance(part, int)), default=None)
        return error

    def problem(self, name_row: Callable[[int], str] = "row {}".format) -> str:
        """The message without its remedy, and with each row called what `name_row` calls it."""
        return _joined(self._parts, name_row) or str(self)

    def renumbered(self, number_of: Callable[[int], SupportsIndex]) -> Self:
        """The same error, for a caller who numbers the rows otherwise."""
        parts = [part if isinstance(part, str) else number_of(part) for part in self._parts]
        return self.at_row(*parts, argument=self.argument, remedy=self.remedy) if parts else self


def _joined(parts: tuple[str | int, ...], name_row: Callable[[int], str]) -> str:
    return "".join(part if isinstance(part, str) else name_row(part) for part in parts)


class InputError(AnnidxError, ValueError):
    """A vector, id, payload, filter or option is invalid. Nothing was changed."""


class IdNotFoundError(AnnidxError, KeyError):
    """An id is not in the index."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class IndexNotFoundError(AnnidxError, FileNotFoundError):
    """There is no index at the path."""


class IndexExistsError(AnnidxError, FileExistsError):
    """The path is taken."""


class ReadOnlyError(AnnidxError, PermissionError):
    """A write was asked of an index that is not writable."""


class ClosedError(AnnidxError, ValueError):
    """The index has been closed."""


class NotFittedError(AnnidxError, ValueError, AttributeError):
    """The classifier has not been fitted yet."""


class LockTimeoutError(AnnidxError, TimeoutError):
    """Another writer held the index for longer than `lock_timeout`."""


class StorageError(AnnidxError, OSError):
    """The file system refused an operation, as a full disk does.

    The index is unchanged, unless the message says that the write may stand.
    """


class CorruptIndexError(AnnidxError, OSError):
    """A file of the index is missing or damaged."""


class FormatVersionError(AnnidxError, ValueError):
    """The index was written by a newer annidx."""


class MissingExtraError(AnnidxError, ImportError):
    """A feature needs packages that are not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this needs {error.name}, which comes with the '{extra}' extra: "
            f"{_how_to_install(extra)}",
            name=error.name,
        ) from error


def _how_to_install(extra: str) -> str:
    """Never by the project's name, which on PyPI is not ours."""
    from importlib import metadata  # Here, so that importing annidx stays quick.

    advice = f'in a clone, run pip install ".[{extra}]"'
    with suppress(metadata.PackageNotFoundError):
        listed = (each.partition(";") for each in metadata.requires("annidx") or ())
        needed = [
            name for name, _, marker in listed if extra in marker.replace('"', "'").split("'")
        ]
        advice += "; anywhere else, pip install " + " ".join(f'"{name}"' for name in needed)
    return advice


@contextmanager
def concerning(argument: str) -> Iterator[None]:
    """Name `argument` as the cause of any `InputError` in the block, or the decorated function."""
    try:
        yield
    except InputError as error:
        error.argument = argument
        raise


def require(holds: object, invariant: str) -> None:
    """For `Kind.verify`: raise unless the condition, or every element of it, is true."""
    import numpy as np  # Here, so that importing annidx stays quick.

    if not np.all(holds):  # type: ignore[call-overload]
        raise CorruptIndexError(f"an invariant is broken: {invariant}")
