"""Every reader stores dates and other everyday values as the library does from Python."""

import datetime as dt
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import annidx
from tests.cli.reading import contents, refusal

MIDNIGHT = dt.datetime(2024, 1, 31)
MOMENTS = [MIDNIGHT, MIDNIGHT.replace(hour=8, second=10, microsecond=250_000), None]
NANOSECONDS = [pd.Timestamp(1_704_067_200 * 10**9 + n) for n in (0, 1, 1000, 10**8)]
ENDS = [dt.datetime.min, dt.datetime.max, None]
TOKYO = ZoneInfo("Asia/Tokyo")
IN_TOKYO = MIDNIGHT.replace(tzinfo=TOKYO)
ZONED = pa.timestamp("ns", "Asia/Tokyo")


def stored(payloads):
    with annidx.build(np.ones((len(payloads), 1), "f4"), kind="flat", payloads=payloads) as index:
        return repr(list(index.page().payloads))


def parquet_of(folder, cells, **options):
    table = pa.table({"v": [[1.0]] * len(cells), "cell": cells})
    pq.write_table(table, folder / "a.parquet", **options)
    return folder / "a.parquet"


def assert_stored_alike(path, values):
    assert stored(contents(path)[2]) == stored([{"cell": value} for value in values])


@pytest.mark.parametrize(
    ("values", "of"),
    [
        (MOMENTS, pa.timestamp("ms")),
        (ENDS, pa.timestamp("us")),
        (NANOSECONDS, pa.timestamp("ns")),
        ([moment.tz_localize(TOKYO) for moment in NANOSECONDS], ZONED),
        ([dt.datetime.max.replace(tzinfo=dt.UTC)], pa.timestamp("us", "Asia/Tokyo")),
        ([dt.date.min, MIDNIGHT.date(), None], pa.date32()),
        ([MIDNIGHT.date()], pa.date64()),
        ([dt.time(8), dt.time(8, 0, 0, 250_000)], pa.time32("ms")),
        ([None, [IN_TOKYO, None], []], pa.large_list(ZONED)),
        ([[IN_TOKYO]], pa.list_(ZONED, 1)),
        ([None, {"at": [IN_TOKYO], "n": 1}], pa.struct({"at": pa.list_(ZONED), "n": pa.int8()})),
        ([None, {"a": IN_TOKYO}, {}], pa.map_(pa.string(), ZONED)),
        ([uuid.UUID(int=7), None], pa.uuid()),
        ([Decimal("1.50"), None], pa.decimal128(5, 2)),
        ([np.nan, 0.5], pa.float32()),
    ],
    ids=lambda value: str(value) if isinstance(value, pa.DataType) else "",
)
def test_parquet(tmp_path, values, of):
    assert_stored_alike(parquet_of(tmp_path, pa.array(values, of)), values)


@pytest.mark.parametrize("values", [ENDS, NANOSECONDS, [ENDS, None], [{"until": ENDS[1]}]])
def test_int96_keeps_far_years_and_nanoseconds(tmp_path, values):
    cells = pa.array(values, pa.timestamp("ns") if values is NANOSECONDS else None)
    path = parquet_of(tmp_path, cells, use_deprecated_int96_timestamps=True, store_schema=False)
    assert_stored_alike(path, values)


@pytest.mark.parametrize("nested", [False, True])
def test_a_year_that_would_sort_wrongly_is_refused_unless_it_is_left_out(tmp_path, nested):
    late, of = 253_402_300_800_000, pa.timestamp("ms")
    cells = pa.array([[0, 0], [late]], pa.list_(of)) if nested else pa.array([0, late], of)
    path = parquet_of(tmp_path, cells)
    assert "row 2, column 'cell': 10000-01-01T00:00:00.000 is outside" in refusal(path)
    assert contents(path, ignore_columns=["cell"])[1] == [[1], [1]]


@pytest.mark.parametrize("values", [MOMENTS, [MIDNIGHT.date(), None], [dt.time(8, 30)]])
def test_spreadsheets(tmp_path, values):
    book = openpyxl.Workbook()
    for row in [("x", "cell"), *((1.5, value) for value in values)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert_stored_alike(tmp_path / "a.xlsx", values)
