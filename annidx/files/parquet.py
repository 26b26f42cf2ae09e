"""Parquet."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from annidx.errors import InputError
from annidx.files.exports import SETTINGS_KEY, parse_settings
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch

_VALUES_A_BATCH = 1 << 20


class ParquetTable(Table):
    unit = "row"
    typed = True

    def __init__(self, path: Path, reading: ReadOptions) -> None:
        super().__init__(reading)
        self.path = path

    def remedy(self, line: int) -> str:
        return ""

    def sibling(self, path: Path) -> Table:
        return ParquetTable(path, self.reading)

    def batches(self) -> Iterator[TableBatch]:
        with self.path.open("rb") as file:
            parquet = _open(file)
            names, about = parquet.schema_arrow.names, parquet.metadata
            if len(set(names)) < len(names):
                raise InputError("two of its columns have the same name")
            if stored := (about.metadata or {}).get(SETTINGS_KEY):
                self.settings = parse_settings(stored)
            groups, columns = map(about.row_group, range(about.num_row_groups)), about.num_columns
            values = sum(group.column(at).num_values for group in groups for at in range(columns))
            size = 1 + _VALUES_A_BATCH * about.num_rows // max(values, 1)
            done = 0
            for batch in parquet.iter_batches(size):
                lines = range(done + 1, (done := done + len(batch)) + 1)
                cells = pa.record_batch(list(map(_unwrapped, batch.columns)), names)
                yield TableBatch(lines, cells, done / about.num_rows)


def _open(file: IO[bytes]) -> pyarrow.parquet.ParquetFile:
    """INT96 times are read in nanoseconds only if all of them fit: others would wrap around."""
    in_unit = partial(
        pyarrow.parquet.ParquetFile,
        file,
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    fine, coarse = in_unit(), in_unit(coerce_int96_timestamp_unit="us")
    fields = zip(fine.schema_arrow, coarse.schema_arrow, strict=True)
    for field in (one for one, other in fields if one.type != other.type):
        for batch in coarse.iter_batches(columns=[field.name]):
            try:
                batch[field.name].cast(field.type)
            except pa.ArrowInvalid:
                return coarse
    return fine


def _unwrapped(cells: pa.Array) -> pa.Array:
    if isinstance(cells, pa.ExtensionArray) and not isinstance(cells, pa.JsonArray | pa.UuidArray):
        cells = cells.storage
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
