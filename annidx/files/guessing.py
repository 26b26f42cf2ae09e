"""Chooses the vector's columns when the user has not, and says why.

Where two choices are plausible it refuses, and names the option that settles them.
"""

import re
from collections import Counter

from annidx.errors import InputError
from annidx.files import column_names
from annidx.files.column_names import LABEL_NAMES, VECTOR_NAMES, names_a_vector, series_of
from annidx.files.coordinates import named_pair
from annidx.files.heading import UNNAMED
from annidx.files.layout import plain_name
from annidx.files.table import Table
from annidx.files.tallies import Tally
from annidx.files.wording import listed

_STRAY_SHARE = 0.01
"""Up to this share of cells like 007 leaves a column a measurement."""
_LONG_SERIES = 16
"""So many columns such as f0, f1, ... may be a vector by themselves."""
_LEAST_TIME = 19_000_101
"""A date as digits. Recent times in seconds, or any finer unit, are larger still."""
_LEAST_SERIAL_DATE = 10_000
"""A spreadsheet counts days from 1900, and reached this in 1927."""
# The row numbers that pandas and R write are no measurement.
_is_row_labels = re.compile(r"(?i)unnamed: 0|__index_level_\d+__").fullmatch


class VectorGuess:
    def __init__(self, table: Table, tallies: dict[str, Tally], rows: int) -> None:
        self.table, self.tallies, self.rows = table, tallies, rows
        self.reason = ""
        self.notes: list[str] = []
        """Why other columns were left out."""

    def whole_vectors(self, free: list[str]) -> str | None:
        """The column that holds a vector in each cell, if there is one."""
        lists, wrapped, runs = (
            [name for name in free if self.mostly(name, sort)]
            for sort in ("vectors", "wrapped vectors", "runs")
        )
        found = lists + wrapped + runs
        named = [name for name in found if plain_name(name) in VECTOR_NAMES]
        if named := named or list(filter(names_a_vector, found)):
            self.reason = "named as the vector"
            return _only(named)
        self._refuse_unread_vectors(free)
        self.reason = "the only column of vectors"
        if lists:
            self._refuse_list_of_counts(_only(lists), free)
            self.reason = "the only column of lists of numbers"
            return lists[0]
        if features := [name for name in wrapped if plain_name(name) == "features"]:
            self.reason = "named as Spark names the vector"
            return features[0]
        # Without brackets, "555 0100" may be anything: it takes a name, or the lack of a rival.
        found = wrapped or ([] if self._numeric(free) else runs)
        return _only(found) if found else None

    def measures(self, free: list[str], *, places: bool, dim: int | None) -> list[str]:
        """The numeric columns, without those that identify, date or classify a row."""
        if not (numeric := self._numeric(free)):
            raise InputError(
                f"none of its columns ({listed(self.tallies)}) is mostly numbers; "
                "--vector-columns, --vector-column, --delimiter or --encoding may help"
            )
        if places and (pair := named_pair(numeric, self.table.spellings)):
            self.reason = "named as a latitude and a longitude"
            return pair
        reasons = {name: why for name in free if (why := self._why_no_measure(name))}
        if not (chosen := [name for name in numeric if name not in reasons]):
            chosen, reasons = numeric, {}
        for why in dict.fromkeys(reasons.values()):
            names = listed(name for name in reasons if reasons[name] == why)
            self.notes.append(f"left out of the vector: {names} ({why})")
        self.reason = "the columns of numbers"
        if len(chosen) == dim:  # The index settles any doubt.
            return chosen
        # In a typed file they are meant as text.
        amounts = [name for name in free if self.mostly(name, "amounts") and not self.table.typed]
        chosen = self._without_strays(chosen + amounts)
        if in_doubt := [name for name in amounts if name in chosen]:
            raise InputError(
                f"the numbers in {listed(map(repr, in_doubt))} have a currency or percent sign: "
                "save them without it to make them part of the vector, or name its columns with "
                "--vector-columns"
            )
        self._check_for_row_numbers(chosen)
        return chosen

    def is_numeric(self, name: str) -> bool:
        tally = self.tallies[name]
        first = self.table.named and name == UNNAMED.format(1) == next(iter(self.tallies))
        row_labels = _is_row_labels(name) or (first and UNNAMED.format(2) not in self.tallies)
        codes = tally["codes"] > _STRAY_SHARE * self.rows
        # A failed formula stands where a number was meant, unless the others gave text.
        failed = tally["errors"] + len(self.table.failed_cells.get(name, ()))
        meant = tally["numbers"] + failed * (tally["numbers"] + tally["errors"] == tally["filled"])
        return 2 * meant > self.rows and not codes and not row_labels

    def mostly(self, name: str, sort: str) -> bool:
        return 2 * self.tallies[name][sort] > self.rows

    def _numeric(self, free: list[str]) -> list[str]:
        numeric = list(filter(self.is_numeric, free))
        quoted = [name for name in numeric if self.tallies[name].only("text")]
        # In a typed file, digits in quotes beside real numbers are meant as text.
        if self.table.typed and len(quoted) < len(numeric):
            digits = {name for name in quoted if self.tallies[name].only("integers")}
            return [name for name in numeric if name not in digits]
        return numeric

    def _why_no_measure(self, name: str) -> str | None:
        """The reason why a column that has numbers stays out of the vector."""
        tally, spelling = self.tallies[name], self.table.spellings.get(name, name)
        if not self.is_numeric(name):
            sparse = tally["numbers"] and not self.mostly(name, "numbers")
            return "no more than half numbers" if sparse else None
        if name in self.table.partition_columns:
            return "from the names of folders"
        if plain_name(name) in LABEL_NAMES:
            return "named as a class"
        is_key = tally.is_unique and column_names.may_name_a_key(spelling)
        if is_key or (tally.only("whole") and column_names.names_an_id(spelling)):
            return "whole numbers, named as an id"
        if tally.least >= _LEAST_TIME and column_names.names_a_time(spelling):
            return "large numbers, named as a time"
        if tally.least >= _LEAST_SERIAL_DATE and column_names.names_a_date(spelling):
            return "large numbers, named as a date"
        return None

    def _without_strays(self, chosen: list[str]) -> list[str]:
        """Beside a series such as emb0, emb1, ..., a price or a year is no part of the vector."""
        [(stem, count)] = Counter(map(series_of, chosen)).most_common(1)
        if stem is None or count in (1, len(chosen)):
            return chosen
        series = [name for name in chosen if series_of(name) == stem]
        others = [name for name in chosen if series_of(name) != stem]
        if any(series_of(name) is not None for name in others):
            return chosen
        if names_a_vector(stem):
            self.reason = "named as the parts of a vector"
            self.notes.append(f"left out of the vector: {listed(others)} (not named as its parts)")
            return series
        if count >= _LONG_SERIES:
            span = f"{series[0]}..{series[-1]}"
            raise InputError(
                f"the vector may be {span} alone, or with {listed(others)}: "
                "name its columns with --vector-columns"
            )
        return chosen

    def _check_for_row_numbers(self, chosen: list[str]) -> None:
        """Refuse the one column that numbers the rows, whatever its name, if it could be an id."""
        unique = [name for name in chosen if self.tallies[name].is_unique_by_design]
        if len(unique) != 1 or len(chosen) == 1:
            return
        problem = f"{unique[0]!r} has another whole number in each row, so it may be an id"
        if len(unique[0]) == 1:  # An axis, such as x.
            self.notes.append(f"{problem} (--id-column takes it as one)")
            return
        raise InputError(
            f"{problem} or part of the vector: settle it with --id-column, --ignore-columns "
            "or --vector-columns"
        )

    def _refuse_unread_vectors(self, free: list[str]) -> None:
        """Other columns must not take the place of one that was meant as the vector."""
        for name in filter(names_a_vector, free):
            tally = self.tallies[name]
            held = tally["vectors"] + tally["wrapped vectors"] + tally["runs"]
            is_plain = self.mostly(name, "booleans") or self.mostly(name, "short texts")
            if held or not (is_plain or self.is_numeric(name)):
                raise InputError(
                    f"the column {name!r} is named as the vector, but only {held:,} of its "
                    f"{self.rows:,} cells hold a list of numbers: mend it, or name the vector's "
                    "columns with --vector-columns"
                )

    def _refuse_list_of_counts(self, name: str, free: list[str]) -> None:
        """Lists of whole numbers beside measurements may be tags, tokens or a box's corners."""
        tally = self.tallies[name]
        rivals = [other for other in self._numeric(free) if not self.tallies[other].only("whole")]
        if tally["integer vectors"] == tally["vectors"] and len(rivals) > 1:
            raise InputError(
                f"the vector may be the lists of whole numbers in {name!r}, or the columns "
                f"{listed(rivals)}: settle it with --vector-column or --vector-columns"
            )


def _only(names: list[str]) -> str:
    if len(names) > 1:
        raise InputError(f"{listed(names)} all hold vectors: choose one with --vector-column")
    return names[0]
