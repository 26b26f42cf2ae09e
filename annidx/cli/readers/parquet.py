"""Parquet."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from annidx.cli.options import Reading
from annidx.cli.readers.table import Batch, Table
from annidx.errors import InputError

_VALUES_A_BATCH = 1 << 20


class ParquetTable(Table):
    unit = "row"
    typed = True

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(reading)
        self.path = path

    def remedy(self, line: int) -> str:
        return ""

    def batches(self) -> Iterator[Batch]:
        with self.path.open("rb") as file:
            parquet = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
            names, about = parquet.schema_arrow.names, parquet.metadata
            if len(set(names)) < len(names):
                raise InputError("two of its columns have the same name")
            groups, columns = map(about.row_group, range(about.num_row_groups)), about.num_columns
            values = sum(group.column(at).num_values for group in groups for at in range(columns))
            size = 1 + _VALUES_A_BATCH * about.num_rows // max(values, 1)
            done = 0
            for batch in parquet.iter_batches(size):
                lines = range(done + 1, (done := done + len(batch)) + 1)
                cells = pa.record_batch(list(map(_unwrapped, batch.columns)), names)
                yield Batch(lines, cells, done / about.num_rows)


def _unwrapped(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.ExtensionArray) and not isinstance(cells, pa.JsonArray | pa.UuidArray):
        cells = cells.storage
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
