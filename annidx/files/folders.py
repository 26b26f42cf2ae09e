"""One table from the part files that Spark, Hive or Dask write.

`pyarrow.dataset` finds the parts and reads their partitions, such as year=2024. Each part then goes
through its format's own reader, which knows users' notations and can name the line of a fault.
"""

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
import pyarrow.dataset

from annidx.errors import InputError
from annidx.files.cells import to_arrow
from annidx.files.faults import naming
from annidx.files.layout import Names
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch
from annidx.files.wording import counted

_LINES_A_PART = 1 << 40  # A line's number here also tells its part.
# Their folders keep the files of deleted and uncommitted rows, which only their logs tell apart.
_LOGGED = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "_spark_metadata": "Spark streaming"}
_is_literal = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+(E-?[0-9]{1,2})?)?").fullmatch
_is_time = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d{1,6})?").fullmatch


def find_parts(folder: Path) -> list[Path]:
    """The files that are not empty, in the order of their names and the numbers in them."""
    # With a schema, Arrow opens no file. It would also pass over a partition such as _day=1.
    root = folder.absolute()
    found = pyarrow.dataset.dataset(root, pa.schema([]), ignore_prefixes=["."]).files
    paths = [Path(file).relative_to(root) for file in found]
    for inner in {Path(), *(parent for path in paths for parent in path.parents)}:
        _check_finished(folder / inner)
    paths = [p for p in paths if not any(n[0] == "_" and "=" not in n for n in p.parts)]
    for name in (name for path in paths for name in path.parent.parts if "=" not in name):
        raise InputError(
            f"it is a folder, but not of one table's parts: {name} is not named as column=value"
        )
    paths.sort(key=lambda p: [re.sub("[0-9]+", lambda n: n[0].zfill(20), name) for name in p.parts])
    return [folder / path for path in paths if (folder / path).stat().st_size]


def _check_finished(folder: Path) -> None:
    for system in (system for log, system in _LOGGED.items() if (folder / log).exists()):
        raise InputError(
            f"it is a {system} table, whose files may hold rows that are not part of it: "
            "have Spark write it as plain Parquet"
        )
    if (folder / "_temporary").exists() and not (folder / "_SUCCESS").exists():
        raise InputError("the job that writes it has not finished: it has _temporary, no _SUCCESS")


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
        self.partition_columns, self.spellings = list(names), self.model.spellings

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
    """The partitions of a part, as text: Arrow's own inference would read 007 as 7."""
    schema = pa.schema({unquote(name.split("=")[0]): pa.string() for name in part.parent.parts})
    keys = pyarrow.dataset.HivePartitioning(schema).parse(f"/{part.as_posix()}")
    texts = pyarrow.dataset.get_partition_keys(keys)
    return {name: texts.get(name) or None for name in schema.names}


def _shifted(lines: Sequence[int], by: int) -> Sequence[int]:
    if isinstance(lines, range):
        return range(lines.start + by, lines.stop + by)
    return (np.asarray(lines, np.int64) + by).tolist()
