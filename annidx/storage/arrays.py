"""Named arrays as kernels want them: read-only, C-contiguous and aligned to a cache line."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray

from annidx.kernels.checksums import Blocks
from annidx.kernels.memory import frozen

Array: TypeAlias = NDArray[Any]


class Arrays:
    """The arrays of one or more components of a segment, in memory."""

    blocks: Blocks | None = None
    """Those of its file, if that has checksums by block."""
    is_outdated = False
    """Whether it is a file of an earlier format."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self.unchecked = {name: frozen(array) for name, array in arrays.items()}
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

    def span_checker(self, name: str) -> Callable[[int, int], None] | None:
        """A function that checks a span of an array's bytes, or None if none needs it."""
        self.checked(name)
        return None

    def only(self, names: Iterable[str]) -> "Arrays":
        """Arrays that include these, and keep as few of the others alive as they can."""
        return Arrays({name: self.unchecked[name] for name in names})

    def verify(self) -> None:
        """Raise `CorruptIndexError` if any byte has changed since it was written."""
