"""One table from many part files. A partition's folder, such as year=2024, adds a column."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from annidx.files.cells import to_arrow
from annidx.files.faults import naming
from annidx.files.layout import Names
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch
from annidx.files.wording import counted

_LINES_A_PART = 1 << 40  # A line's number here also tells its part.
_NULL = "__HIVE_DEFAULT_PARTITION__"
_is_literal = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+(E-?[0-9]{1,2})?)?").fullmatch
_is_time = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{1,6})?").fullmatch


class FolderTable(Table):
    may_have_totals = False

    def __init__(
        self,
        folder: Path,
        parts: list[Path],
        open_part: Callable[[Path], Table],
        reading: ReadOptions,
    ) -> None:
        super().__init__(reading)
        self.folder, self.parts = folder, parts
        # The largest part tells best how they were all written.
        largest = max(parts, key=lambda part: part.stat().st_size)
        with self._naming(largest):
            self.model = open_part(largest)
        self.unit, self.named, self.typed = self.model.unit, self.model.named, self.model.typed
        self.notes += [f"read {counted(len(parts), 'part')}", *self.model.notes]
        keys = [_keys(part.relative_to(folder)) for part in parts]
        names = dict.fromkeys(name for own in keys for name in own)
        self.partitions = {name: self._values([own.get(name) for own in keys]) for name in names}
        """The value of each partition column in each part."""

    def place(self, line: int) -> str:
        at, line = divmod(line, _LINES_A_PART)
        return f"{self.unit} {line} of {self.parts[at].relative_to(self.folder)}"

    def remedy(self, line: int) -> str:
        return ""

    def batches(self) -> Iterator[TableBatch]:
        for at, part in enumerate(self.parts):
            with self._naming(part):
                for batch in self.model.sibling(part).batches():
                    yield self._widened(batch, at)

    def _widened(self, batch: TableBatch, at: int) -> TableBatch:
        """A batch of one part, as one of the whole table."""
        lines, cells, share, records = batch
        own = Names(cells.column_names)
        added = {name: of[at] for name, of in self.partitions.items() if not own.find(name)}
        for name, value in added.items():
            cells = cells.append_column(name, pa.repeat(to_arrow([value])[0], len(lines)))
        return TableBatch(
            _shifted(lines, at * _LINES_A_PART),
            cells,
            (at + share) / len(self.parts),
            records and [record | added for record in records],
        )

    def _values(self, texts: list[str | None]) -> list[Any]:
        """A folder's name has no type, so a column takes the one that all its names can have."""
        filled = list(filter(None, texts))
        if self.typed and all(map(_is_literal, filled)):
            return [text and json.loads(text) for text in texts]
        if all(map(_is_time, filled)):
            with suppress(ValueError):
                return [text and datetime.fromisoformat(text).isoformat() for text in texts]
        return texts

    def _naming(self, part: Path) -> AbstractContextManager[None]:
        return naming(str(part.relative_to(self.folder)))


def _keys(part: Path) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in part.parent.parts)
    return {unquote(key): None if text in (_NULL, "") else unquote(text) for key, text in pairs}


def _shifted(lines: Sequence[int], by: int) -> Sequence[int]:
    if isinstance(lines, range):
        return range(lines.start + by, lines.stop + by)
    return (np.asarray(lines, np.int64) + by).tolist()
