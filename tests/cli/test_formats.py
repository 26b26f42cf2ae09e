"""The formats other than CSV."""

import datetime
import decimal
import gzip
import json
import pickle

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import annidx
from annidx.files import parquet, text, word2vec
from annidx.files.items import ReadRequest
from annidx.files.options import ReadOptions
from annidx.files.reading import read_items
from tests.cli.reading import contents, read, refusal, write

NAMES = ["name", "height", "weight", "town"]
ROWS = [["007", 180.5, 1260, "Kyoto"], ["花子", 1.234, 55, None], ["Zoë", -150, 45.5, "Nara"]]
RECORDS = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
ITEMS = ([row[0] for row in ROWS], [row[1:3] for row in ROWS], [{"town": row[3]} for row in ROWS])
VECTORS = np.arange(12, dtype=np.float32).reshape(4, 3)


def json_lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


JSON_LINES = json_lines(RECORDS, ensure_ascii=False)
JSON_FORMS = {
    "clean": JSON_LINES,
    "escapes": json_lines(RECORDS),
    "byte-order mark": "\ufeff" + JSON_LINES,
    "utf-16": JSON_LINES.encode("utf-16"),
    "crlf": JSON_LINES.replace("\n", "\r\n"),
    "cr": JSON_LINES.replace("\n", "\r"),
    "empty lines": "\n" + JSON_LINES.replace("\n", "\n  \n"),
    "no final newline": JSON_LINES.rstrip(),
    "an array": json.dumps(RECORDS),
    "an indented array": json.dumps(RECORDS, indent=2),
    "another order of keys": json_lines(
        [RECORDS[0], *(dict(reversed(r.items())) for r in RECORDS[1:])]
    ),
    "spaces in keys": JSON_LINES.replace('":', ' ":'),
    "numbers as text": json_lines({k: v and str(v) for k, v in r.items()} for r in RECORDS),
    "decimal commas": JSON_LINES.replace("180.5", '"180,5"'),
}


@pytest.mark.parametrize("name", ["a.JSONL", "a.txt"])
@pytest.mark.parametrize("form", JSON_FORMS)
def test_every_form_of_json_gives_the_same_items(tmp_path, form, name):
    assert contents(write(tmp_path / name, JSON_FORMS[form]), id_column="Name") == ITEMS


def test_json_values_are_kept_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 1)
    payloads = [
        {"userId": 2**63, "zip": "12345", "deep": {"a": [1, None]}, "text": " a\u2028b "},
        {},
        {"userId": None, "late": True},
    ]
    records = [{"id": str(n), "embedding": [n, 0.5]} | p for n, p in enumerate(payloads)]
    path = write(tmp_path / "a.jsonl", json_lines(records, ensure_ascii=False))
    assert contents(path) == (["0", "1", "2"], [[0, 0.5], [1, 0.5], [2, 0.5]], payloads)


def test_digits_in_quotes_beside_numbers_are_text(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"zip": "12345", "x": 1}\n')
    assert contents(path) == (None, [[1]], [{"zip": "12345"}])


@pytest.mark.parametrize("content", ["[1, 2]\n[3, 4.5]\n", "[[1, 2],\n [3, 4.5]]"])
def test_bare_vectors(tmp_path, content):
    assert contents(write(tmp_path / "a.json", content)) == (None, [[1, 2], [3, 4.5]], None)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"x": NaN}', "line 4, column 'x': 'nan' is not a finite number"),
        ('{"x": null}', "line 4, column 'x': the cell is empty"),
        ('{"y": 1}', "line 4, column 'x': the cell is empty"),
        ('{"x": "n/a"}', "line 4, column 'x': 'n/a'"),
        ('{"x": true}', "line 4, column 'x': 'True'"),
        ('{"x": "1,234"}', "--decimal"),
        ('{"x": 1' + "0" * 400 + "}", "line 4, column 'x'"),
        ('{"x": 1},', "line 4 is not one JSON value"),
        ("// a comment", "line 4 is not one JSON value"),
        ("```", "line 4 is not one JSON value"),
        ("[" * 5000, "line 4 is not one JSON value"),
        ("7", "line 4 is neither"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_json_line_is_named(tmp_path, line, words):
    path = write(tmp_path / "a.jsonl", f'{{"x": 1}}\n\n{{"x": 2}}\n{line}\n')
    assert words in refusal(path)
    assert contents(path, ignore_lines="4")[1] == [[1], [2]]


@pytest.mark.parametrize("vector", ["[1]", "[]", "null", '[1, "a"]', "[1, null]", "[1, [2]]", "3"])
def test_a_bad_json_vector_is_named(tmp_path, vector):
    path = write(tmp_path / "a.jsonl", '{"v": [1, 2]}\n' * 2 + f'{{"v": {vector}}}\n')
    assert "line 3, column 'v'" in refusal(path)


ROW_LABELS = "__index_level_0__"
FRAME = pd.DataFrame(RECORDS)


@pytest.mark.parametrize("indent", [0, 2])
@pytest.mark.parametrize("orient", [None, "index", "split", "table", "records"])
def test_every_orient_of_pandas_gives_the_same_items(tmp_path, orient, indent):
    FRAME.to_json(path := tmp_path / "a.json", orient=orient, indent=indent)
    assert contents(path, id_column="name") == ITEMS
    assert contents(write(path, "// Survey\n" + path.read_text()), id_column="name") == ITEMS


def test_the_labels_of_a_frame_are_no_measurement(tmp_path):
    pd.DataFrame(VECTORS[:2], index=[7, 3]).to_json(path := tmp_path / "a.json")
    assert contents(path, id_column=ROW_LABELS) == ([7, 3], VECTORS[:2].tolist(), None)
    assert contents(path)[1] == VECTORS[:2].tolist()


def test_an_orient_that_cannot_be_told_is_asked_for(tmp_path):
    pd.DataFrame([[1, 2], [3, 4]], index=["cat", "dog"]).to_json(path := tmp_path / "a.json")
    assert "--orient" in refusal(path)
    assert contents(path, orient="columns", id_column=ROW_LABELS)[0] == ["cat", "dog"]
    assert contents(path, orient="index")[1] == [[1, 3], [2, 4]]


def test_times_that_pandas_wrote_as_numbers_are_pointed_out(tmp_path):
    path = write(tmp_path / "a.json", '{"x": {"0": 1.5}, "day": {"0": 1704067200000}}')
    assert "'day' may be times" in "".join(read(path).notes)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


TABLE = [NAMES, *ROWS]
NOTES = [["Read me"], ["Version", 2]]
SHEET_FORMS = {
    "clean": {"a": TABLE},
    "title": {"a": [["Survey", 2024], [], *TABLE]},
    "group names": {"a": [["Who", "Size"], *TABLE]},
    "empty rows": {"a": [NAMES, [], ROWS[0], [" "], *ROWS[1:]]},
    "offset": {"a": [[], [], *([None, None, *row] for row in TABLE)]},
    "header in capitals, with spaces": {"a": [[f" {name.upper()} " for name in NAMES], *ROWS]},
    "numbers as text": {"a": [[cell and str(cell) for cell in row] for row in TABLE]},
    "decimal commas": {"a": [NAMES, ["007", "180,5", "1 260", " Kyoto"], *ROWS[1:]]},
    "totals": {"a": [*TABLE, ["Total", 31.734, 1360.5]]},
    "notes first": {"empty": [], "notes": NOTES, "a": TABLE},
    "notes last": {"a": TABLE, "notes": NOTES},
}


@pytest.mark.parametrize("form", SHEET_FORMS)
def test_every_form_of_workbook_gives_the_same_items(tmp_path, form):
    assert contents(workbook(tmp_path / "a.XLSX", **SHEET_FORMS[form]), id_column="name") == ITEMS


def test_sheets_are_chosen_by_name_or_number(tmp_path):
    path = workbook(tmp_path / "a.xlsx", First=[["x"], [1], [2]], Second=[[3], [4]])
    assert contents(path)[1] == [[1], [2]]
    assert contents(path, sheet="second")[1] == contents(path, sheet="2")[1] == [[3], [4]]
    assert "only First, Second" in refusal(path, sheet="Third")


def test_cells_of_a_sheet_keep_their_meaning(tmp_path):
    day = datetime.date(2024, 1, 31)
    path = workbook(tmp_path / "a.xlsx", a=[["id", "x", "day", "ok"], [7, 1, day, True]])
    assert repr(contents(path)) == repr(([7], [[1.0]], [{"day": "2024-01-31", "ok": True}]))


@pytest.mark.parametrize("cell", ["n/a", None, "#DIV/0!", datetime.date(2024, 1, 31)])
def test_a_bad_cell_is_named_by_its_row_in_the_sheet(tmp_path, cell):
    rows = [[], [], *([None, *row] for row in [*TABLE, ["Al", cell, 1, "Ise"]])]
    assert "row 7, column 'height'" in refusal(workbook(tmp_path / "a.xlsx", a=rows))


def test_parquet_from_pandas(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_VALUES_A_BATCH", 1)
    frame = pd.DataFrame(RECORDS, index=[5, 9, 2]).astype({"town": "category"})
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert contents(path, id_column="name", payload_columns=["town"]) == ITEMS


@pytest.mark.parametrize("of", [pa.list_, pa.large_list, lambda item: pa.list_(item, 3)])
def test_parquet_lists_keep_their_precision(tmp_path, of):
    pq.write_table(pa.table({"v": pa.array(list(VECTORS), of(pa.float32()))}), tmp_path / "a.pq")
    vectors = read(tmp_path / "a.pq").vectors
    assert (vectors.dtype, vectors.tolist()) == (np.float32, VECTORS.tolist())


def test_parquet_types_become_json_values(tmp_path):
    columns = {
        "id": [2**63 - 1],
        "x": [decimal.Decimal("1.5")],
        "when": [datetime.datetime(2024, 1, 31, 12)],
        "raw": [b"\xff"],
        "deep": [{"days": [datetime.date(2024, 1, 31)]}],
        "ok": [True],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    payload = {
        "when": "2024-01-31T12:00:00",
        "raw": "/w==",
        "deep": {"days": ["2024-01-31"]},
        "ok": True,
    }
    assert contents(tmp_path / "a.parquet") == ([2**63 - 1], [[1.5]], [payload])


@pytest.mark.parametrize("zone", [None, "UTC", "Asia/Tokyo"])
def test_a_day_of_parquet_timestamps_is_found_and_kept(run, zone):
    quarter_seconds = [1_704_067_200_000 + 250 * n for n in range(3)]  # From 2024-01-01 in UTC.
    times = pa.array(quarter_seconds, pa.timestamp("ms", zone))
    pq.write_table(pa.table({"x": [1.5, 2.5, 3.5], "ts": times}), "a.parquet")
    run("build a.parquet a.annidx --kind flat")
    index = annidx.open("a.annidx", writable=True)
    assert index.get([1]).payloads == [{"ts": "2024-01-01T00:00:00.250000" + "+00:00" * bool(zone)}]
    assert index.delete(where={"ts": {"$lt": "2024-01-01T00:00:00Z"}}) == 0
    assert index.count({"ts": {"$gte": "2024-01-01T00:00:00.25Z", "$lt": "2024-01-02"}}) == 2


def test_parquet_maps_and_lists_that_are_mostly_empty_are_payloads(tmp_path):
    maps = pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int64()))
    table = pa.table({"x": [1, 2, 3], "map": maps, "seen": [[], [7], []]})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert contents(path)[1:] == (
        [[1], [2], [3]],
        [{"map": {"a": 1}, "seen": []}, {"map": {}, "seen": [7]}, {"map": None, "seen": []}],
    )


@pytest.mark.parametrize("cells", [[1.0, 2.0, None], [[1], [2], None], [[1], [2], [None]]])
def test_a_null_in_parquet_is_named(tmp_path, cells):
    pq.write_table(pa.table({"x": cells}), tmp_path / "a.parquet")
    assert "row 3, column 'x'" in refusal(tmp_path / "a.parquet")


WORDS = ["the", ",", '"', "007", "#", ". . .", "a\u00a0b", "\u00a0", "nan", "a\x85b"]
GLOVE = "".join(f"{word} {n}.5 -1 2e0\n" for n, word in enumerate(WORDS))
WORD_FORMS = {
    "glove": GLOVE,
    "word2vec": f"{len(WORDS)} 3\n{GLOVE}",
    "trailing spaces": GLOVE.replace("\n", " \n"),
    "crlf and empty lines": GLOVE.replace("\n", "\r\n \r\n"),
    "byte-order mark": f"\ufeff{len(WORDS)} 3\n{GLOVE}",
    "utf-16": GLOVE.encode("utf-16"),
}


@pytest.mark.parametrize("name", ["a.TXT", "a.vec"])
@pytest.mark.parametrize("form", WORD_FORMS)
def test_every_form_of_word_vectors_gives_the_same_items(tmp_path, form, name):
    vectors = [[n + 0.5, -1, 2] for n in range(len(WORDS))]
    assert contents(write(tmp_path / name, WORD_FORMS[form])) == (WORDS, vectors, None)


def test_word_vectors_are_told_from_other_text(tmp_path):
    path = tmp_path / "a.txt"
    assert contents(write(path, "1 2 3\n4 5 6\n")) == (None, [[1, 2, 3], [4, 5, 6]], None)
    assert contents(path, input_format="glove") == (["1", "4"], [[2, 3], [5, 6]], None)
    assert contents(write(path, "2 2\n1 2 3\n4 5 6\n"))[0] == ["1", "4"]
    assert contents(write(path, "3 1\n4 5\n6 7\n"))[1] == [[3, 1], [4, 5], [6, 7]]
    assert contents(write(path, "name x y\na 1 2\n")) == (None, [[1, 2]], [{"name": "a"}])
    assert contents(write(path, "a, 1\nb, 2\n"))[1] == [[1], [2]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a 1 2\nb 1 2\nc 1\nd 1 2\n", "line 3"),
        ("a 1 2\nb 1 2\nc 1 2 3\nd 1 2\n", "line 3"),
        ("a 1 2\nb 1 2\nc 1 x\n", "line 3"),
        ("a 1 x\nb 1 2\nc 1 2\n", "line 1"),
        ("a 1 2\nb 1 2\nc 1,5,5 2\n", "line 3"),
        ("3 2\na 1 2\nb 1 2\n", "promises 3 words"),
    ],
)
def test_bad_word_vectors_are_named(tmp_path, content, words):
    assert words in refusal(write(tmp_path / "a.txt", content))


def binary_words(words, end=b"\n", count=None):
    rows = zip(words, VECTORS / 7, strict=False)
    records = b"".join(word + b" " + row.tobytes() + end for word, row in rows)
    return b"%d 3\n" % (count or len(words)) + records


@pytest.mark.parametrize("end", [b"\n", b""])
@pytest.mark.parametrize("batch", [5, 1000])
def test_binary_word_vectors(tmp_path, monkeypatch, end, batch):
    monkeypatch.setattr(word2vec, "_BYTES_A_BATCH", batch)
    content = binary_words([b"</s>", b"7", "花".encode(), b"cut\xe8"], end)
    expected = (["</s>", "7", "花", "cut\\xe8"], (VECTORS / 7).tolist(), None)
    assert contents(write(tmp_path / "a.bin", content)) == expected
    assert contents(write(tmp_path / "a.bin.gz", gzip.compress(content))) == expected


def big_ann(values, shape=None):
    return np.array(shape or values.shape, "<u4").tobytes() + values.tobytes()


@pytest.mark.parametrize(("suffix", "dtype"), [("fbin", "f4"), ("u8bin", "u1"), ("i8bin", "i1")])
def test_the_files_of_big_ann(tmp_path, suffix, dtype):
    values = (VECTORS.astype(int) - 5).astype(dtype)
    vectors = read(write(path := tmp_path / f"a.{suffix}", big_ann(values))).vectors
    assert (type(vectors), vectors.dtype, vectors.tolist()) == (np.memmap, dtype, values.tolist())
    del vectors  # Windows cannot write over a mapped file.
    for shape in [(5, 3), (3, 3), (2**32 - 1, 2**32 - 1), (0, 3)]:
        assert f"promises {shape[0]:,} rows" in refusal(write(path, big_ann(values, shape)))
    assert "cut short" in refusal(write(path, b"\1\0"))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.bin", binary_words([b"a", b"b"])[:-3], "promises 2 words of 3 numbers, but it has 1"),
        ("a.bin", binary_words([b"a", b"b"], count=1), "but it has 2"),
        ("a.bin", binary_words([b"a"], count=10**17), "but it has 1"),
        ("a.bin", binary_words([b"a"]) + bytes(9999), "other bytes"),
        ("a.bin", b"1 99999999999\na \0\0\0\0", "the limit is 1 to 65,536"),
        ("a.bin", big_ann(VECTORS), "--input-format fbin"),
        ("a.bin", b"\xba\x16\x4f\x2f\x0c\0\0\0", "fastText"),
        ("a.orc", b"ORC\0", "write it as Parquet"),
        ("a.json.snappy", b"\0\0", "unpack it"),
        ("a.json", '{"columns": ["x", "y"], "data": [[1, 2], [3]]}', "record 2 has 1 cells"),
        ("a.json", '{"x": {"0": 1, "1"', "not valid JSON"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(tmp_path, name, content, words):
    assert words in refusal(write(tmp_path / name, content))


def vecs(values):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in values)


def hdf5(path, distance=None, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
        if distance:
            file.attrs["distance"] = distance
    return path


def test_arrays_are_mapped_and_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(VECTORS))
    np.savez_compressed(tmp_path / "a.npz", VECTORS)
    write(tmp_path / "a.FVECS", vecs(VECTORS))
    write(tmp_path / "a.bvecs", vecs(VECTORS.astype(np.uint8)))
    write(tmp_path / "a.ivecs", vecs(VECTORS.astype(np.int32)))
    write(tmp_path / "nameless", (tmp_path / "a.npy").read_bytes())
    hdf5(tmp_path / "a.hdf5", train=VECTORS, test=VECTORS[:1], neighbors=np.zeros((1, 4)))
    for path in tmp_path.iterdir():
        vectors = read(path).vectors
        assert isinstance(vectors, np.memmap), path
        assert vectors.tolist() == VECTORS.tolist()


def test_archives_give_ids_and_a_metric(tmp_path):
    ids = ["007", "花子", "c", "d"]
    np.savez(tmp_path / "a.npz", vectors=VECTORS, other=VECTORS + 1, ids=ids)
    assert contents(tmp_path / "a.npz") == (ids, VECTORS.tolist(), None)
    assert contents(tmp_path / "a.npz", dataset="other")[1] == (VECTORS + 1).tolist()
    items = read(hdf5(tmp_path / "a.h5", "angular", train=VECTORS, names=ids), id_column="names")
    assert (list(items.ids), items.metric) == (ids, "cosine")


def test_unclear_or_unfit_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", a=VECTORS, b=VECTORS, c=[1])
    assert "--dataset; its arrays are a, b, c" in refusal(tmp_path / "a.npz")
    assert "shape (1,), not (4,)" in refusal(tmp_path / "a.npz", dataset="a", id_column="c")
    for array in (np.zeros(3), np.zeros((2, 2, 2)), np.zeros((0, 3)), np.array([["a"]])):
        np.save(path := tmp_path / f"{array.shape}.npy", array)
        assert f"shape {array.shape}" in refusal(path).replace(path.name, "")
    assert "cut short" in refusal(write(tmp_path / "a.fvecs", vecs(VECTORS)[:-1]))
    ragged = vecs([VECTORS[0], VECTORS[0, :2], VECTORS.ravel()[:4]])
    assert "row 1 has 2 values" in refusal(write(tmp_path / "a.fvecs", ragged))


@pytest.mark.parametrize(("shape", "words"), [((10**15, 8), "room"), ((1, 10**9), "65,536")])
def test_an_array_of_a_huge_claimed_size_is_refused(tmp_path, shape, words):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("train", shape, "f4", chunks=(1, 8))
    assert words in refusal(tmp_path / "a.h5")
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    assert "damaged" in refusal(tmp_path / "a.npy")


def test_zero_vectors_can_be_skipped_and_the_others_keep_their_numbers(run, fail, tmp_path):
    hdf5("a.h5", "angular", train=np.float32([[1, 0], [0, 0], [0, 1]]), test=[[0, 0], [0, 2]])
    assert "row 1 is a zero vector" in (message := fail("build a.h5 a --kind flat"))
    assert "--skip-zero-vectors" in message
    built = run("build a.h5 a --kind flat --skip-zero-vectors")
    assert "left out 1 zero vector, from row 1" in built.err
    [found] = run("search a a.h5 --skip-zero-vectors --json").json_lines
    assert (found["query"], found["ids"]) == (1, [2, 0])
    run("add a.h5 a --skip-zero-vectors")
    assert annidx.open("a").page().ids.tolist() == [0, 2, 3, 4]


def test_skipping_keeps_ids_payloads_labels_and_lines_together(fail, tmp_path):
    path = write(tmp_path / "a.csv", "id,x,tag\na,-0.0,p\nb,1,q\n\nc,0,r\nb,2,s\n")
    expected = (["b", "b"], [[1], [2]], [{"tag": "q"}, {"tag": "s"}])
    assert contents(path, skip_zero_vectors=True) == expected
    request = ReadRequest(ReadOptions(skip_zero_vectors=True), labels="required")
    assert read_items(path, request).labels == ["q", "s"]
    assert "of line 3 is repeated in line 6" in fail("build a.csv a --skip-zero-vectors")
    assert "all its vectors are zero" in refusal(write(path, "x\n0\n"), skip_zero_vectors=True)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([[Trap(tmp_path / "sprung")]])
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", objects)
    np.savez(tmp_path / "ids.npz", vectors=VECTORS[:1], ids=objects[0])
    write(tmp_path / "a.pkl", pickle.dumps(objects))
    for path in tmp_path.iterdir():
        assert "never loaded" in refusal(path)
    assert "damaged" in refusal(write(tmp_path / "b.npy", pickle.dumps(objects)))
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    "suffix", ["npy", "npz", "bvecs", "hdf5", "parquet", "xlsx", "csv", "jsonl"]
)
def test_empty_and_damaged_files_are_refused_by_name(tmp_path, suffix):
    assert "empty" in refusal(write(tmp_path / f"a.{suffix}", b""))
    noise = np.random.default_rng(0).bytes(500)
    assert f"a.{suffix}: " in refusal(write(tmp_path / f"a.{suffix}", noise))


def test_json_lines_may_have_a_title_but_not_a_broken_first_record(tmp_path):
    records = '{"x": 1}\n{"x": 2}\n'
    assert contents(write(tmp_path / "a.jsonl", "# Survey, 2024\n\n" + records))[1] == [[1], [2]]
    assert "line 1" in refusal(write(tmp_path / "b.jsonl", '"x": 0}\n' + records))


def test_json_lines_with_every_number_in_quotes_keep_every_column(tmp_path):
    path = write(tmp_path / "a.jsonl", '{"height": "180", "weight": "60.5"}\n')
    assert contents(path)[1] == [[180, 60.5]]
