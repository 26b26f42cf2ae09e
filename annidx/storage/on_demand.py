"""An array of a file that does not stay in memory, read and checked only where it is indexed."""

from typing import Any

import numpy as np

from annidx.storage.arrays import Array, Arrays


class OnDemand:
    """It stands in for an array of one axis, and for its memory view: an element is a plain number.

    Positions must not be negative.
    """

    def __init__(self, file: Arrays, name: str) -> None:
        self._file, self._name, self.unchecked = file, name, file.unchecked[name]
        self._check = file.span_checker(name) or (lambda start, stop: None)

    def __len__(self) -> int:
        return len(self.unchecked)

    def __getitem__(self, where: int | slice | Array) -> Any:
        if isinstance(where, np.ndarray):
            return self._file.at(self._name, where)
        if isinstance(where, slice):
            self.check(*where.indices(len(self))[:2])
            return self.unchecked[where]
        self.check(int(where), int(where) + 1)
        return self.unchecked.item(where)

    def check(self, start: int, stop: int) -> None:
        """The elements from `start` up to `stop`, or to the end if that comes first."""
        if start < (stop := min(stop, len(self))):
            self._check(self.unchecked.itemsize * start, self.unchecked.itemsize * stop)

    def __array__(self, *_: object, **__: object) -> Array:
        return self._file.checked(self._name)

    @property
    def data(self) -> "OnDemand":
        return self


def on_demand(file: Arrays, name: str) -> Any:
    """The checked array if the file stays in memory, where that is quicker to index."""
    return file.checked(name) if file.is_resident else OnDemand(file, name)
