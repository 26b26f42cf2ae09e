"""How a model makes numbers of a table that has categories and blanks. It is saved with the model.

A row's vector is its columns of numbers, and then a 0 or a 1 for each value of each category.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from annidx.errors import InputError
from annidx.files.cells import to_arrow
from annidx.files.columns import Column
from annidx.files.items import FileItems
from annidx.files.layout import plain_name
from annidx.files.numbers import Notation, fault
from annidx.files.tallies import Tally
from annidx.files.wording import counted, listed

METADATA_KEY = "cli_encoding"
MOST_CATEGORIES = 100
_BLANKS = {"", "-", "?", "na", "n/a", "nan", "null", "none"}


class Cells:
    """Whole columns of a table, as the payloads of `items` hold them."""

    def __init__(self, items: FileItems, decimal: str | None) -> None:
        self.items, self.count = items, sum(map(len, items.lines))
        rows = [payload or {} for payload in items.payloads or ()]
        keys = dict.fromkeys(key for row in rows for key in row)
        self._values = {key: [row.get(key) for row in rows] for key in keys}
        self._columns = {key: _without_blanks(cells) for key, cells in self._values.items()}
        self.tallies = {key: Tally() for key in keys}
        for key, tally in self.tallies.items():
            tally.add(*self._columns[key].survey())
        self._decimal = decimal

    def values(self, name: str) -> list[Any]:
        return self._values[name]

    def has_numbers(self, name: str) -> bool:
        return 2 * self.tallies[name]["numbers"] > self.tallies[name]["filled"]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """With NaN for a blank. Any other cell that is no number is refused."""
        seen = sum(
            map(self.tallies.__getitem__, filter(self.has_numbers, self.tallies)), Counter[str]()
        )
        column, notation = self._columns[name], Notation.settle(self._decimal, seen)
        numbers = column.numbers(notation)
        for row in np.flatnonzero(~np.isfinite(numbers)).tolist():
            if (cell := column.values[row]) is not None:
                place = f"{self.items.name}: {self.items.place_of(row)}, column {name!r}"
                raise InputError(f"{place}: {fault(cell, notation)}")
        return numbers

    def categories(self, name: str) -> list[str]:
        """Without letter case and stray spaces. A blank is the category ""."""
        return ["" if cell is None else plain_name(str(cell)) for cell in self._values[name]]

    def why_no_category(self, name: str) -> str | None:
        if any(isinstance(cell, list | dict) for cell in self._values[name]):
            return "lists or objects"
        distinct = len(set(self.categories(name)))
        if distinct > min(MOST_CATEGORIES, self.count / 2):
            return "too many different values for a category"
        return "only one value" if distinct == 1 else None


@dataclass(frozen=True)
class Encoding:
    """Its fields are stored, so they must keep their meaning."""

    medians: dict[str, float] = field(default_factory=dict)
    """For each column of numbers, in order, what a blank stands for."""
    categories: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self:
        return cls(**metadata.get(METADATA_KEY, {}))

    def to_metadata(self) -> dict[str, Any]:
        return {METADATA_KEY: vars(self)}

    def encode(
        self, numbers: NDArray[Any], categories: list[list[str]], items: FileItems
    ) -> NDArray[Any]:
        """The vectors of these columns. What was filled in is added to the notes of `items`."""
        blank = np.isnan(numbers)
        empty = blank.all(axis=1)
        parts = [np.where(blank, list(self.medians.values()), numbers) if blank.any() else numbers]
        for (name, median), count in zip(self.medians.items(), blank.sum(axis=0), strict=True):
            if count:
                filled = f"filled {counted(count, 'blank')} of {name!r}"
                items.notes.append(f"{filled} with {median:g}, its median in training")
        for (name, known), cells in zip(self.categories.items(), categories, strict=True):
            places = {value: place for place, value in enumerate(known)}
            codes = np.array([places.get(cell, -1) for cell in cells])
            parts.append(codes[:, None] == np.arange(len(known)))
            empty &= np.array([not cell for cell in cells])
            if unknown := sorted({cell for cell in cells if cell not in places}):
                items.notes.append(
                    f"{name!r} has {listed(map(repr, unknown))} in "
                    f"{counted(int((codes < 0).sum()), 'row')}, unlike any value in training"
                )
        if empty.any():
            place = items.place_of(int(empty.argmax()))
            raise InputError(f"{items.name}: {place} is blank in every column that the model uses")
        return np.hstack(parts) if categories else parts[0]


def _without_blanks(cells: list[Any]) -> Column:
    return Column(
        to_arrow([None if type(c) is str and c.strip().lower() in _BLANKS else c for c in cells])
    )
