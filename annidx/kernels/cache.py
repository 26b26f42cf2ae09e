"""Where compiled kernels are kept between processes.

Numba's own index misses edits to helpers in other files, and two processes that compile different
signatures at once can give them the same file. Here each variant has a file of its own, stamped
with every source that it can depend on.
"""

import functools
import hashlib
import inspect
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.serialize import dumps

_FROM_IMPORT = re.compile(rb"^\s*from\s+([\w.]+)\s+import", re.MULTILINE)


@functools.cache
def _read(module: ModuleType) -> tuple[bytes, list[ModuleType]]:
    """A digest of the module's source, and the modules that it has imported or imported from."""
    source = Path(inspect.getfile(module)).read_bytes()
    names = (resolve_name(n.decode(), module.__package__) for n in _FROM_IMPORT.findall(source))
    found = [*map(sys.modules.get, names)]
    if not hasattr(module, "__path__"):  # A package also holds whatever others have imported.
        found += vars(module).values()
    return hashlib.sha256(source).digest(), [one for one in found if isinstance(one, ModuleType)]


@functools.cache
def _stamp(home: ModuleType) -> bytes:
    """Covers what the module imports, however indirectly, from annidx, its package or folder."""
    packages, folder = {"annidx", home.__name__.partition(".")[0]}, _folder(home)
    reached = [home]
    for module in reached:  # Grows as it goes.
        for other in _read(module)[1]:
            is_near = other.__name__.partition(".")[0] in packages or _folder(other) == folder
            if is_near and _folder(other) and other not in reached:
                reached.append(other)
    digests = sorted(_read(module)[0] for module in reached)
    return hashlib.sha256(b"".join([numba.__version__.encode(), *digests])).digest()


def _folder(module: ModuleType) -> str:
    return os.path.dirname(vars(module).get("__file__") or "")  # noqa: PTH120 (much quicker)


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
        stamp = _stamp(sys.modules[function.__module__])
        self._cache_file: Any = _Variants(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def cache_for(function: Callable[..., Any]) -> Any:
    """A cache for the function, or a stand-in where it has no source or no writable folder."""
    try:
        return _KernelCache(function)
    except (RuntimeError, OSError, KeyError, TypeError):
        return NullCache()
