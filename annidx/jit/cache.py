"""Where compiled kernels are kept between processes.

Numba's own index misses edits to helpers in other files, and two processes that compile different
signatures at once can give them the same file. Here each variant has a file of its own, stamped
with every source that it can depend on. A cache is optional, so any failure of it is a miss: that
of a disk, or that of a newer Numba whose compiled functions are stored in some other way.
"""

import functools
import hashlib
import inspect
import os
import pickle
import re
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

import numba
from numba.core.caching import NullCache

_FROM_IMPORT = re.compile(rb"^\s*from\s+([\w.]+)\s+import", re.MULTILINE)
_LONGEST_WAIT = 120.0  # Seconds, for another process that is compiling the same variant.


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


def is_ours(function: Callable[..., Any]) -> bool:
    """As against a plug-in's, which may use any part of Numba."""
    return (function.__module__ or "").partition(".")[0] == "annidx"


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _places(source: str) -> Iterator[Path]:
    """The folders for kernels from this folder of source, up to the first that can be written."""
    from numba.misc.appdirs import user_cache_dir

    own = f"{Path(source).name}_{hashlib.sha256(os.fsencode(source)).hexdigest()[:16]}"
    chosen = [Path(numba.config.CACHE_DIR, own)] if numba.config.CACHE_DIR else []
    for folder in *chosen, Path(source, "__pycache__"), Path(user_cache_dir("numba", False), own):
        yield folder
        if _is_writable(folder):
            return


class _Variants:
    """The compiled variants of one function, in one folder."""

    def __init__(self, folder: Path, name: str, stamp: bytes) -> None:
        self._folder, self._name, self._stamp = folder, name, stamp

    def _path(self, key: object) -> Path:
        variant = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self._folder / f"{self._name}.{variant}.nbc"

    def _seal(self, body: bytes) -> bytes:
        return hashlib.sha256(self._stamp + body).hexdigest().encode()

    def load(self, key: object) -> bytes | None:
        try:
            seal, _, body = self._path(key).read_bytes().partition(b"\n")
        except OSError:
            return None
        return body if seal == self._seal(body) else None

    def save(self, key: object, body: bytes) -> None:
        partial = self._folder / f"{uuid.uuid4().hex}.part"
        try:
            partial.write_bytes(self._seal(body) + b"\n" + body)
            partial.replace(self._path(key))
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def locked(self, key: object) -> Iterator[None]:
        from filelock import FileLock

        path = self._path(key).with_suffix(".lock")
        try:
            with FileLock(path, _LONGEST_WAIT):
                yield
        finally:
            with suppress(OSError):  # At worst, two processes then compile the same thing.
                path.unlink()


class KernelCache(NullCache):
    """Numba calls `load_overload` and `save_overload`. A signature is a tuple of its types."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._function = kernel, kernel.py_func
        self._stamp: bytes | None = None
        # Now, since the sources may be edited before the first call. Some functions have none.
        with suppress(OSError, KeyError, TypeError):
            self._stamp = _stamp(sys.modules[self._function.__module__])

    def _stores(self) -> Iterator[_Variants]:
        source = Path(inspect.getfile(self._function)).absolute()
        name = re.sub(r"[<>]", "", f"{source.stem}.{self._function.__qualname__}")
        if self._stamp:
            yield from (_Variants(at, name, self._stamp) for at in _places(str(source.parent)))

    def _key(self, signature: Any) -> object:
        constants = [cell.cell_contents for cell in self._function.__closure__ or ()]
        processor = self._kernel.targetctx.codegen().magic_tuple()
        line = self._function.__code__.co_firstlineno
        return signature, processor, sys.implementation.cache_tag, line, pickle.dumps(constants)

    def find(self, signature: Any) -> bytes | None:
        with suppress(Exception):
            key = self._key(signature)
            return next(filter(None, (store.load(key) for store in self._stores())), None)
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            if body := self.find(signature):
                # Readying all of Numba takes half a second, and our kernels call only its runtime.
                if is_ours(self._function):
                    rtsys.initialize(context)
                else:
                    context.refresh()
                return CompileResult._rebuild(context, *pickle.loads(body))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            from numba.core.serialize import dumps

            if not (
                compiled.library.has_dynamic_globals or compiled.lifted
            ):  # These hold addresses.
                [*self._stores()][-1].save(self._key(signature), dumps(compiled._reduce()))

    @contextmanager
    def turn(self, signature: Any) -> Iterator[None]:
        """Wait for any process that is compiling this variant, and keep others off it."""
        with ExitStack() as stack:
            with suppress(Exception):
                stack.enter_context([*self._stores()][-1].locked(self._key(signature)))
            yield
