"""Gives each column of a table its part: id, vector, label, payload or none.

The user's options come first, then the layout of the index that the file must match, then what
the whole column holds.
"""

import dataclasses
from collections.abc import Iterable

from annidx.api.coordinates import has_longitude_first
from annidx.errors import InputError
from annidx.files import exports
from annidx.files.column_names import LABEL_NAMES
from annidx.files.coordinates import latitude_first
from annidx.files.guessing import VectorGuess
from annidx.files.heading import UNNAMED
from annidx.files.items import ReadRequest
from annidx.files.layout import Layout, Names, ValueType
from annidx.files.table import Table
from annidx.files.tallies import Tally
from annidx.files.wording import listed


class Roles:
    def __init__(
        self, table: Table, tallies: dict[str, Tally], rows: int, request: ReadRequest
    ) -> None:
        self.table, self.tallies, self.rows, self.request = table, tallies, rows, request
        self.reading = request.reading
        self.columns = list(tallies)
        self.names = Names(self.columns)
        self.like = self._in_own_names(request.like) if request.like else None
        self.free = dict.fromkeys(self.columns)
        """The columns that have no part yet."""
        self.guess = VectorGuess(table, tallies, rows)
        self.reason = "as asked"
        """Why the vector is what it is."""
        self.notes = self.guess.notes

    def layout(self) -> Layout:
        reading = self.reading
        if reading.vector_column and reading.vector_columns:
            raise InputError("give --vector-column or --vector-columns, not both")
        ignored = self._take(self._select(reading.ignore_columns))
        vector = self._select(
            [reading.vector_column] if reading.vector_column else reading.vector_columns
        )
        payload = self._select(reading.payload_columns)
        stated_id = self._select_one(reading.id_column)
        label = self._select_one(self.request.label_column)
        used = self._take([*vector, *payload, *filter(None, [stated_id, label])])
        if both := [name for name in ignored if name in used]:
            raise InputError(f"--ignore-columns leaves out {listed(both)}, which is also asked for")

        fields = self._field_columns(is_vector_stated=bool(vector))
        id_column = stated_id or self._default_id()
        if label is None and self.request.labels != "none":
            label = self._default_label()
        if self.request.vectors and self._has_usual_vector(fields, bool(vector)):
            stated = bool(vector)
            vector = self._in_stored_order(vector) or self._take(self._default_vector())
            if self.request.metric == "haversine":
                vector = self._as_a_place(vector, stated)
        if not payload and self.request.payloads:
            like = self.like or Layout()
            left_out = (
                like.ignored
                if self.request.vectors
                else [*like.ignored, *like.vector, *like.fields.values()]
            )
            payload = self._take(n for n in self.free if n not in left_out and self._has_a_use(n))
        return Layout(
            columns=self.columns,
            named=self.table.named,
            vector=vector,
            whole_vectors=len(vector) == 1 and self._holds_vectors(vector[0]),
            id=id_column,
            label=label,
            payload={name: self._value_type(name, len(payload) == 1) for name in payload},
            ignored=[*ignored, *filter(self._has_a_use, self.free)],
            fields=fields,
        )

    def _field_columns(self, *, is_vector_stated: bool) -> dict[str, str]:
        request, found = self.request, {}
        for name, wanted in exports.wanted_fields(request, self.table.settings).items():
            if is_vector_stated and name == request.usual_field:
                continue
            if (column := self.names.first(wanted.columns)) is None and wanted.is_required:
                column = self._find(wanted.columns[0])
            if column in self.free:
                found[name] = column
            elif wanted.is_required:
                raise InputError(f"an option gives {column!r}, the field {name!r}, another part")
        self._take(found.values())
        return found

    def _has_usual_vector(self, fields: dict[str, str], is_stated: bool) -> bool:
        """Whether a vector is read beside the `fields`, as it is from a file that has none."""
        usual = self.request.usual_field
        if usual is None and is_stated:
            raise InputError(
                "say which field the vector is for, with --vector-field NAME,column=..."
            )
        if usual is None and not fields:
            wanted = listed(map(repr, self.request.fields or ()))
            raise InputError(
                f"it has no column for the vector field {wanted}, only {listed(self.columns)}: "
                "name one with --vector-field NAME,column=..."
            )
        if usual is None or usual in fields:
            return False
        stored = self.like.vector if self.like else []
        return is_stated or not fields or (bool(stored) and set(stored) <= self.free.keys())

    def _in_own_names(self, like: Layout) -> Layout | None:
        """The stored layout in this table's names, if the two can be matched at all."""
        if like.named and self.table.named:
            known = [*like.columns, *like.vector, *like.payload]
            own = {name: self.names.find(name) or name for name in known}
        elif len(like.columns) == len(self.columns):
            own = dict(zip(like.columns, self.columns, strict=True))
        else:
            return None
        return dataclasses.replace(
            like,
            vector=[own[name] for name in like.vector],
            id=own.get(like.id or ""),
            label=own.get(like.label or ""),
            payload={own[name]: of_type for name, of_type in like.payload.items()},
            ignored=[own[name] for name in like.ignored],
        )

    def _select(self, options: Iterable[str] | None) -> list[str]:
        """The columns that an option lists, by name, number or range."""
        chosen = []
        for option in options or []:
            for part in [option] if self.names.find(option) else option.split(","):
                first, dots, last = part.partition("..")
                if dots and not self.names.find(part):
                    start, end = (self.columns.index(self._find(name)) for name in (first, last))
                    if end < start:
                        raise InputError(f"in {part!r}, the last column comes before the first")
                    chosen += self.columns[start : end + 1]
                else:
                    chosen.append(self._find(part))
        return list(dict.fromkeys(chosen))

    def _select_one(self, option: str | None) -> str | None:
        return None if option is None else self._find(option)

    def _find(self, name: str) -> str:
        if (found := self.names.find(name)) is not None:
            return found
        if name.strip().isdecimal() and 1 <= int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        hint = "" if self.table.named else " (no header was found; --header insists on one)"
        raise InputError(f"it has no column {name!r}, only {listed(self.columns)}{hint}")

    def _take(self, names: Iterable[str]) -> list[str]:
        names = list(names)
        for name in names:
            self.free.pop(name, None)
        return names

    def _take_first(self, candidates: Iterable[str | None]) -> str | None:
        name = Names(self.free).first(filter(None, candidates))
        self._take(filter(None, [name]))
        return name

    def _default_id(self) -> str | None:
        if self.reading.no_id_column:
            return None
        like = self.like or Layout()
        had_another_part = self.names.find("id") in [*like.vector, *like.payload, *like.ignored]
        found = self._take_first(
            [like.id, self.table.id_column, None if had_another_part else "id"]
        )
        stored = self.request.like and self.request.like.id
        if found is None and stored and self.request.payloads:
            raise InputError(
                f"the index took its ids from the column {stored!r}, which this file lacks: "
                "name another with --id-column"
            )
        return found

    def _default_label(self) -> str | None:
        if self.request.labels == "optional":
            return self._take_first([self.like.label if self.like else None])
        words = [n for n in self.free if self._has_a_use(n) and not self.guess.is_numeric(n)]
        found = self._take_first([*LABEL_NAMES, *(words if len(words) == 1 else [])])
        if found is None:
            raise InputError(f"name the classes with --label-column: {listed(self.free)}")
        return found

    def _in_stored_order(self, vector: list[str]) -> list[str]:
        return self.like.vector if self.like and set(self.like.vector) == set(vector) else vector

    def _default_vector(self) -> list[str]:
        stored = self.like.vector if self.like else []
        missing = [name for name in stored if name not in self.tallies]
        if stored and not missing:
            if taken := [name for name in stored if name not in self.free]:
                raise InputError(
                    f"the index's vectors come from {listed(taken)}, which an option gives "
                    "another part; --vector-columns names others in their place"
                )
            self.reason = "as in the index"
            return stored
        if whole := self.guess.whole_vectors(list(self.free)):
            vector = [whole]
        elif missing and self.like and not self.like.whole_vectors:
            raise InputError(
                f"it lacks {listed(map(repr, missing))} of the columns that the index was built "
                f"from ({listed(stored)}); --vector-columns names others in their place"
            )
        else:
            places = self.request.metric == "haversine"
            vector = self.guess.measures(list(self.free), places=places, dim=self.request.dim)
        self.reason = self.guess.reason
        return vector

    def _as_a_place(self, vector: list[str], stated: bool) -> list[str]:
        like = self.request.like or Layout()
        is_stored = bool(self.like and self.like.vector == vector)
        if is_stored and len(vector) == 1:
            return vector
        ordered = latitude_first(vector, self.table.spellings, stated=stated or is_stored)
        if has_longitude_first(like.vector) or (is_stored and like.named and ordered != vector):
            self.notes.append(
                "the index took the longitude for the latitude, so its distances are wrong: "
                "build it again"
            )
            return vector if is_stored else ordered[::-1]  # To match the rows that it holds.
        if ordered != vector:
            self.reason += ", latitude first"
        return ordered

    def _holds_vectors(self, name: str) -> bool:
        return not (self.guess.mostly(name, "numbers") or self.guess.is_numeric(name))

    def _has_a_use(self, name: str) -> bool:
        """False for the empty column that a separator at the end of each line makes."""
        filled = bool(self.tallies[name]["filled"])
        return filled or name != UNNAMED.format(self.columns.index(name) + 1)

    def _value_type(self, name: str, alone: bool) -> ValueType:
        tally = self.tallies[name]
        if alone and name == "payload" and tally.only("objects"):
            return "object"
        if self.table.typed:
            return "as is"
        stored = self.like.payload.get(name) if self.like else None
        if stored and stored not in ("as is", "object"):
            return stored
        if not tally["filled"]:
            return "as is"
        if tally.only("integers"):
            return "integer"
        if tally.only("numbers") and not tally["codes"]:
            return "number"
        return "boolean" if tally.only("booleans") else "text"
