"""Every error that annidx raises. Each is also the built-in that a caller would expect."""

from collections.abc import Iterator
from contextlib import contextmanager


class AnnidxError(Exception):
    """The base of all annidx errors."""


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
    """The file system refused an operation, as a full disk does. The index is unchanged."""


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
            f"install annidx[{extra}]",
            name=error.name,
        ) from error
