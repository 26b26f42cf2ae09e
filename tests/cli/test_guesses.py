"""The vector is the one that the user meant, or the file is refused with the reason."""

import datetime
import json
import re
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt

import annidx
from tests.cli.reading import contents, read, refusal, write

VECTORS = [[0.5, 0.25], [1.5, 2.0]]


def table_of(folder, suffix, **columns):
    path = folder / f"a.{suffix}"
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if suffix == "parquet":
        pq.write_table(pa.table(columns), path)
        return path
    if suffix == "jsonl":
        return write(path, "\n".join(map(json.dumps, rows)))
    lines = [columns, *(["" if c is None else str(c) for c in row.values()] for row in rows)]
    return write(path, "\n".join(map("\t".join, lines)))


in_each_format = pytest.mark.parametrize("suffix", ["tsv", "parquet", "jsonl"])


@in_each_format
@pytest.mark.parametrize("name", ["embedding", "v"])
@pytest.mark.parametrize("shape", [(1, 2), (1, 1, 2), (2, 1)])
def test_a_vector_in_further_brackets_is_the_vector(tmp_path, suffix, name, shape):
    cells = np.reshape(VECTORS, (2, *shape)).tolist()
    path = table_of(tmp_path, suffix, year=[2001, 2002], **{name: cells})
    assert contents(path) == (None, VECTORS, [{"year": 2001}, {"year": 2002}])


@in_each_format
def test_a_named_list_of_quoted_numbers_is_the_vector(tmp_path, suffix):
    cells = [list(map(str, vector)) for vector in VECTORS]
    assert contents(table_of(tmp_path, suffix, year=[2001, 2002], embedding=cells))[1] == VECTORS


@pytest.mark.parametrize("form", ["tensor([{}])", "array([{}], dtype=float32)", "[array({})]"])
def test_a_printed_batch_of_one_is_the_vector_even_beside_a_list(tmp_path, form):
    cells = [form.format(vector) for vector in VECTORS]
    assert contents(table_of(tmp_path, "tsv", tags=[[1, 2]] * 2, embedding=cells))[1] == VECTORS


@in_each_format
@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"v": [VECTORS, VECTORS]}, "several vectors"),
        ({"embedding": [[1.5, 2.5], None]}, "named as the vector"),
        ({"text_embedding": ["AAAAPwAAgD4AAAA/AACAPg=="] * 2}, "named as the vector"),
        ({"vector": VECTORS, "embedding": VECTORS}, "all hold vectors"),
        ({"box": [[1, 2], [3, 4]]}, "lists of whole numbers in 'box'"),
        ({f"f{n}": [0.5, 0.7] for n in range(16)}, "f0..f15 alone, or with height, weight"),
    ],
)
def test_other_columns_never_stand_in_for_a_doubtful_vector(tmp_path, suffix, columns, words):
    path = table_of(tmp_path, suffix, height=[1.5, 1.7], weight=[60.5, 70.5], **columns)
    assert words in refusal(path)
    assert contents(path, vector_columns=["height"])[1] == [[1.5], [1.7]]


@in_each_format
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("patient_id", [1001, 1007]),
        ("PatientID", [4, 4]),
        ("userid", [9, 3]),
        ("Serial No", [9, 3]),
        ("label", [0, 1]),
        ("order_date", [45322, 45337]),
        ("created_at", [1704067200, 1704067300]),
    ],
)
def test_what_is_no_measurement_is_left_out_with_a_note(tmp_path, suffix, name, cells):
    path = table_of(tmp_path, suffix, **{name: cells}, a=[0.5, 1.5], b=[0.25, 2.0])
    items = read(path)
    assert items.vectors.tolist() == VECTORS
    assert f"left out of the vector: {name.lower()}" in "".join(items.notes).lower()
    assert [next(iter(payload.values())) for payload in items.payloads] == cells
    assert read(path, vector_columns=["1..3"]).vectors.shape == (2, 3)


def test_measurements_that_resemble_ids_stay(tmp_path):
    columns = {"uric_acid": [3, 5], "key": [4, 4], "time": [30, 45], "population": [900, 17]}
    assert read(table_of(tmp_path, "tsv", **columns)).layout.vector == list(columns)


def test_a_named_series_is_the_vector_alone(tmp_path):
    path = table_of(tmp_path, "tsv", emb_0=[0.5, 1.5], price=[9, 8], emb_1=[0.25, 2])
    assert contents(path)[1] == VECTORS


def test_row_numbers_under_any_name_are_in_doubt(tmp_path):
    numbers = np.random.default_rng(0).permutation(50).tolist()
    path = table_of(tmp_path, "tsv", proband=numbers, size=[1.5] * 50)
    assert "'proband' has another whole number in each row" in refusal(path)
    assert contents(path, id_column="proband")[0] == numbers


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("lon,lat", ""),
        ("pickupLng,pickupLat", ""),
        ("Longitude,Latitude", "--columns longitude,latitude"),
        ("x,y", "--columns y,x"),
    ],
)
def test_london_is_343_km_from_paris_whichever_comes_first(run, tmp_path, names, options):
    write(tmp_path / "a.csv", f"id,{names},height\nLondon,-0.1278,51.5074,11\n")
    write(tmp_path / "b.csv", f"id,{names},height\nParis,2.3522,48.8566,35\n")
    write(tmp_path / "c.csv", "long,north\n2.3522,48.8566\n")
    run(f"build a.csv a --metric haversine --degrees {options}")
    for query in "b.csv", "--vector 48.8566,2.3522", "c.csv --columns long,north":
        assert int(run(f"search a {query} --json").json["distances"][0] * 6371) == 343


def test_places_in_doubt_are_refused(fail, tmp_path):
    write(tmp_path / "a.csv", "x,y\n0.1,0.2\n")
    assert "x is the longitude" in fail("build a.csv a --metric haversine")
    write(tmp_path / "a.jsonl", '{"lon_lat": [0.1, 0.2]}')
    assert "longitude first" in fail("build a.jsonl a --metric haversine")


def test_an_index_that_took_the_longitude_first_stays_consistent_and_says_so(run, tmp_path):
    layout = {"cli": {"columns": ["lon", "lat"], "vector": ["lon", "lat"]}}
    annidx.build([[0.1, 0.9]], path="old", metric="haversine", metadata=layout).close()
    write(tmp_path / "a.csv", "lat,lon\n0.9,0.1\n")
    outcome = run("search old a.csv --json")
    assert outcome.json["distances"] == [0]
    assert "build it again" in outcome.err


@pytest.fixture
def hdf5(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as other:
        other["data"] = VECTORS
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["test"] = [[9.0, 9.0]]
        yield file


def closed(file):
    path = file.filename
    file.close()
    return Path(path)


@pytest.mark.parametrize("soft", [True, False])
def test_a_link_within_an_hdf5_file_is_followed(hdf5, soft):
    hdf5["group/rows"] = VECTORS
    hdf5["train"] = h5py.SoftLink("/group/rows") if soft else hdf5["group/rows"]
    assert contents(closed(hdf5))[1] == VECTORS


@pytest.mark.parametrize(
    ("links", "words"),
    [
        ({"train": h5py.ExternalLink("other.h5", "data")}, "'train' is a link to another file"),
        (
            {"train": h5py.SoftLink("/far/data"), "far": h5py.ExternalLink("other.h5", "/")},
            "'train' is a link to another file",
        ),
        ({"train": h5py.SoftLink("/gone")}, "'train' is a link that leads nowhere"),
        ({"train": h5py.SoftLink("/train")}, "'train' is a link that leads nowhere"),
        ({"train": np.ones((2, 2, 2))}, "--dataset"),
    ],
)
def test_the_queries_never_stand_in_for_an_unreadable_train(hdf5, links, words):
    hdf5.update(links)
    assert words in refusal(path := closed(hdf5))
    assert contents(path, dataset="test")[1] == [[9, 9]]


@pytest.mark.parametrize("words", ["external storage", "is virtual", "nothing was written"])
def test_hdf5_values_that_are_not_in_the_file_are_refused(hdf5, tmp_path, words):
    if words == "is virtual":
        layout = h5py.VirtualLayout((2, 2), "f8")
        layout[:] = h5py.VirtualSource(str(tmp_path / "gone.h5"), "data", (2, 2))
        hdf5.create_virtual_dataset("train", layout)
    else:
        raw = [(str(write(tmp_path / "raw", "abcd")), 0, 4)] if "external" in words else None
        hdf5.create_dataset("train", (2, 2), "u1", external=raw)
    assert words in refusal(closed(hdf5))


def test_a_flipped_bit_in_a_parquet_page_is_refused(tmp_path):
    plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"x": [2.5]}), path, write_page_checksum=True, **plain)
    write(path, path.read_bytes().replace(np.float64(2.5).tobytes(), np.float64(10).tobytes()))
    assert "damaged" in refusal(path)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_a_duration_has_one_form(tmp_path, unit):
    spans = [datetime.timedelta(seconds=90), datetime.timedelta(days=-2, seconds=5)]
    cells = pa.array(spans, pa.duration(unit))
    path = tmp_path / "a.parquet"
    nested = pa.ListArray.from_arrays([0, 1, 2], cells)
    pq.write_table(pa.table({"x": [1, 2], "took": cells, "laps": nested}), path)
    assert contents(path)[2] == [{"took": str(span), "laps": [str(span)]} for span in spans]


@pytest.mark.parametrize("amount", ["$1,299.50", "-£5", "($5)", "$ (5)", "1.299,50 €", "12.5%"])
def test_formatted_amounts_do_not_drop_out_of_the_vector_unnoticed(tmp_path, amount):
    def table(*names):
        rows = [[*names, "price"], [0.5, 0.25, amount], [1.5, 2.0, amount]]
        return write(tmp_path / "a.tsv", "\n".join("\t".join(map(str, row)) for row in rows))

    assert "'price' have a currency or percent sign" in refusal(table("weight", "height"))
    kept = VECTORS, [{"price": amount}] * 2
    assert contents(table("weight", "height"), vector_columns=["weight", "height"])[1:] == kept
    assert contents(table("emb0", "emb1"))[1:] == kept


def sheet_of(folder, *rows):
    book = openpyxl.Workbook()
    for row in ([], [None, "a", "ratio"], *([None, *row] for row in rows)):
        book.active.append(row)
    book.save(path := folder / "a.xlsx")
    return path


@pytest.mark.parametrize(("cell", "words"), [("#DIV/0!", "#DIV/0!"), ("=B3*2", "no stored value")])
@pytest.mark.parametrize("good", [0, 1, 3])
def test_a_formula_that_gave_no_value_is_named(tmp_path, cell, words, good):
    path = sheet_of(tmp_path, *[[1.5, 2.5]] * good, [1.5, cell], [3.5, cell])
    assert f"row {good + 3}, column 'ratio'" in refusal(path)
    assert words in refusal(path)
    items = read(path, vector_columns=["a"])
    assert list(items.payloads)[-1] == {"ratio": None}
    assert words in items.notes[-1]


def test_an_error_in_a_binary_workbook_is_named(tmp_path):
    sheet = (book := xlwt.Workbook()).add_sheet("a")
    for line, row in enumerate([["a", "ratio"], [1.5, 2.5], [3.5]], 1):
        for at, cell in enumerate(row, 1):
            sheet.write(line, at, cell)
    sheet.row(3).set_cell_error(2, "#DIV/0!")
    book.save(path := tmp_path / "a.xls")
    assert "row 4, column 'ratio': the cell holds the error #DIV/0!" in refusal(path)


def test_a_row_of_nothing_but_formulas_is_not_taken_for_empty(tmp_path):
    assert "row 4, column 'a'" in refusal(sheet_of(tmp_path, [1.5, 2.5], ["=1+1", "=2+2"]))


@pytest.mark.parametrize("stored", [b"3", b"0"])
def test_a_stored_value_is_used_unless_it_is_a_placeholder(tmp_path, stored):
    path = tmp_path / "b.xlsx"
    with (
        zipfile.ZipFile(sheet_of(tmp_path, [1.5, "=B3*2"])) as old,
        zipfile.ZipFile(path, "w") as new,
    ):
        for name in old.namelist():
            value = b"</f><v>%b</v>" % stored
            new.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", value, old.read(name)))
    if stored == b"3":
        assert contents(path)[1] == [[1.5, 3]]
    else:
        assert "no stored value" in refusal(path)


def test_errors_are_named_in_csv_and_ods(tmp_path):
    path = write(tmp_path / "a.csv", "a,ratio\n1,2\n1,#DIV/0!\n1,#DIV/0!\n")
    assert "line 3, column 'ratio': '#DIV/0!'" in refusal(path)
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = [
        text.format("a") + text.format("ratio"),
        '<table:table-cell office:value-type="float" office:value="1.5"/>'
        '<table:table-cell table:formula="of:=1/0" office:value-type="string" '
        'office:string-value=""><text:p>#DIV/0!</text:p></table:table-cell>',
    ]
    spaces = " ".join(f'xmlns:{name}="urn:{name}"' for name in ("office", "table", "text"))
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path := tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        table = f'<table:table table:name="s">{body}</table:table>'
        book.writestr("content.xml", f"<office:document {spaces}>{table}</office:document>")
    assert "row 2, column 'ratio': the cell holds the error #DIV/0!" in refusal(path)


def test_a_partition_is_no_measurement(tmp_path):
    write(tmp_path / "year=2024/_day=1/part-0.csv", "a,b\n0.5,0.25\n")
    assert contents(tmp_path) == (None, VECTORS[:1], [{"year": 2024, "_day": 1}])
