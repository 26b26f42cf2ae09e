"""Named arrays as kernels want them: read-only, C-contiguous and aligned to a cache line."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

from annidx.kernels.checksums import Blocks
from annidx.kernels.memory import frozen
from annidx.kernels.pieces import Pieces, whole
from annidx.kernels.resources import usable_memory

Array: TypeAlias = NDArray[Any]
NewArrays: TypeAlias = Mapping[str, Array | Pieces]

_RESIDENT_SHARE = 0.8  # Of the memory. The rest is for the program and the system.


class Arrays:
    """The arrays of one or more components of a segment, in memory."""

    blocks: Blocks | None = None
    """Those of its file, if that has checksums by block."""
    is_outdated = False
    """Whether it is a file of an earlier format."""
    is_resident = True
    """Whether it is expected to stay in memory. If not, read only the parts that are needed."""

    def __init__(self, arrays: NewArrays) -> None:
        self.unchecked = {name: frozen(whole(array)) for name, array in arrays.items()}
        """The arrays by name, for a reader that checks each part before it relies on it."""

    def __str__(self) -> str:
        return "a segment in memory"

    @property
    def identity(self) -> Hashable:
        return self

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(array.nbytes for array in self.unchecked.values())

    def checked(self, name: str) -> Array:
        """An array that is known to be as it was written."""
        return self.unchecked[name]

    def check_rows(self, name: str, rows: Array) -> None:
        """Check these rows of a matrix."""
        self.checked(name)

    def check_spans(self, name: str, starts: Array, stops: Array) -> None:
        """Check an array's bytes from each start up to its stop."""
        self.checked(name)

    def at(self, name: str, rows: Array) -> Array:
        """A checked copy of these rows or elements of an array."""
        self.check_rows(name, rows.ravel())
        return self.unchecked[name][rows]

    def place(self, resident: bool) -> None:
        """Tell the system whether to expect it to stay in memory."""

    def span_checker(self, name: str) -> Callable[[int, int], None] | None:
        """A function that checks a span of an array's bytes, or None if none needs it."""
        self.checked(name)
        return None

    def only(self, names: Iterable[str]) -> "Arrays":
        """Arrays that include these, and keep as few of the others alive as they can."""
        return Arrays({name: self.unchecked[name] for name in names})

    def verify(self) -> None:
        """Raise `CorruptIndexError` if any byte has changed since it was written."""


def fit_in_memory(files: Iterable[Arrays]) -> bool:
    return sum(file.size for file in files) <= _RESIDENT_SHARE * usable_memory()
