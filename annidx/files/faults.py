"""Tells whatever goes wrong while reading with the name of the file."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from annidx.errors import AnnidxError, InputError, StorageError, needs_extra


@contextmanager
def naming(name: str) -> Iterator[None]:
    try:
        with needs_extra("cli"):
            yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (AnnidxError, MemoryError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # Each library has its own errors, and a Rust one may panic.
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise StorageError(
                f"{tempfile.gettempdir()} is full: set TMPDIR to a roomier folder"
            ) from None
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(
            f"{name}: it is damaged, or not in the format that its name says: {error}"
        ) from error
