"""Where compiled kernels are kept between processes.

Numba's own index misses edits to helpers in other files, and two processes that compile different
signatures at once can give them the same file. Here each variant has a file of its own, stamped
with every source that it can depend on.
"""

import functools
import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

_KERNELS = Path(__file__).parent


@functools.cache
def _stamp(folder: Path) -> bytes:
    """Kernels may call into their own folder, this one, and the metric codes; nowhere else."""
    sources = {*folder.glob("*.py"), *_KERNELS.glob("*.py"), _KERNELS.parent / "metrics.py"}
    digest = hashlib.sha256(numba.__version__.encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.digest()


class _Variants:
    """The compiled variants of one function. A cache is optional, so its failures are misses."""

    def __init__(self, folder: str, name: str, stamp: bytes) -> None:
        self._folder, self._name, self._stamp = Path(folder), name, stamp

    def _path(self, key: object) -> Path:
        variant = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._folder / f"{self._name}.{variant}.nbc"

    def _seal(self, body: bytes) -> bytes:
        return hashlib.sha256(self._stamp + body).hexdigest().encode()

    def load(self, key: object) -> Any:
        try:
            seal, _, body = self._path(key).read_bytes().partition(b"\n")
        except OSError:
            return None
        return pickle.loads(body) if seal == self._seal(body) else None

    def save(self, key: object, compiled: Any) -> None:
        body = dumps(compiled)
        partial = self._folder / f"{uuid.uuid4().hex}.part"
        try:
            partial.write_bytes(self._seal(body) + b"\n" + body)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = _stamp(Path(function.__code__.co_filename).parent)
        self._cache_file: Any = _Variants(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def cache_for(function: Callable[..., Any]) -> Any:
    """A cache for the function, or a stand-in where no folder is writable."""
    try:
        return _KernelCache(function)
    except (RuntimeError, OSError):
        return NullCache()
