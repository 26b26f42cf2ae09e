"""Folders of parts, and vectors, as Spark writes them."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from annidx.files import sparkml
from tests.cli.reading import contents, read, refusal, write

VECTOR = pa.struct(
    [
        pa.field("type", pa.int8(), nullable=False),
        pa.field("size", pa.int32()),
        pa.field("indices", pa.list_(pa.field("element", pa.int32(), nullable=False))),
        pa.field("values", pa.list_(pa.field("element", pa.float64(), nullable=False))),
    ]
)


def dense(*values):
    return {"type": 1, "values": list(values)}


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


def part(folder, name, content):
    write(folder / "_SUCCESS", b"")
    write((path := folder / name).with_name(f".{path.name}.crc"), b"crc\0")
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path, flavor="spark")
    else:
        write(path, content)
    return path


def test_parts_are_read_in_order_as_one_table(tmp_path):
    floats = pa.list_(pa.float32())
    part(tmp_path, "part.10.parquet", {"id": [3], "v": [[0.1, 6]], "late": ["x"]})
    part(tmp_path, "part.2.parquet", {"id": [1, 2], "v": pa.array([[1, 2], [3, 4]], floats)})
    part(tmp_path, "part.0.parquet", {"id": pa.array([], pa.int64()), "v": pa.array([], floats)})
    payloads = [{"late": None}, {"late": None}, {"late": "x"}]
    assert contents(tmp_path) == ([1, 2, 3], [[1, 2], [3, 4], [0.1, 6]], payloads)


PARTS = {
    "snappy.parquet": {"v": [[1.0, 2.0]]},
    "json": '{"v":[1.0,2.0]}\n',
    "csv.gz": gzip.compress(b'v\n"[1.0,2.0]"\n'),
}


@pytest.mark.parametrize("suffix", PARTS)
def test_partitions_become_columns(tmp_path, suffix):
    folders = [
        "year=2023/zip=007/town=S%C3%A3o%2FPaulo/at=2024-01-01 08%3A00%3A00.5",
        "year=2024/zip=12/town=__HIVE_DEFAULT_PARTITION__/at=2024-01-02 00%3A00%3A00",
    ]
    for folder in folders:
        part(tmp_path, f"{folder}/part-00000-c000.{suffix}", PARTS[suffix])
    assert contents(tmp_path)[2] == [
        {"year": 2023, "zip": "007", "town": "São/Paulo", "at": "2024-01-01T08:00:00.500000"},
        {"year": 2024, "zip": "12", "town": None, "at": "2024-01-02T00:00:00"},
    ]


@pytest.mark.parametrize("header", ["", "id;x;y\n"])
def test_small_csv_parts_follow_the_largest(tmp_path, header):
    for at, rows in enumerate(["a;0;1\n", "", "b;0.5;2.5\nc;1.5;3\n", "Total;2;6.5\n"]):
        part(tmp_path, f"part-{at}.csv", header + rows)
    vectors = [[0, 1], [0.5, 2.5], [1.5, 3], [2, 6.5]]
    assert contents(tmp_path, id_column="1") == (["a", "b", "c", "Total"], vectors, None)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("part-1.csv", "x,y\n1,2\n3,n/a\n", "line 3 of part-1.csv, column 'y'"),
        ("part-1.csv", "y,x\n1,2\n", "part-1.csv: its header differs"),
        ("part-1.csv", "x,y\n1,2,3\n", "part-1.csv: line 2 has 3 cells"),
        ("part-1.csv.gz", gzip.compress(b"x,y\n1,2\n", mtime=0)[:-9], "1.csv.gz: it is damaged"),
        ("part-1.json", '{"x": 1}', "all Parquet, all CSV or all JSON Lines"),
        ("old/part-1.csv", "x,y\n1,2\n", "old is not named as column=value"),
        ("_delta_log/0.json", "{}", "Delta Lake"),
        ("_temporary/0/part-1.csv", "x,y\n", "has not finished"),
    ],
)
def test_a_fault_in_a_folder_is_named(tmp_path, name, content, words):
    write(tmp_path / "part-0.csv", "x,y\n" + "1.5,2.5\n" * 9)
    write(tmp_path / name, content)
    assert words in refusal(tmp_path)


def test_commands_tell_a_folder_of_parts_from_an_index(run, fail, tmp_path):
    part(tmp_path / "out", "part-0.parquet", {"id": [1, 2], "v": [[1.0, 2], [3.0, 4]]})
    run("build out a --kind flat")
    for names in ("a out", "out a"):
        assert "now holds 2" in run(f"add {names} --upsert").err
        assert [one["ids"] for one in run(f"search {names} -k 1 --json").json_lines] == [[1], [2]]
    assert "row 1 of part-0.parquet" in fail("add out a")
    assert "is an index" in fail("build a b")


def vectors_file(folder, suffix, cells):
    if suffix == "parquet":
        content = {"label": [1.0] * len(cells), "scaled": pa.array(cells, VECTOR)}
    else:
        content = "".join(json.dumps({"label": 1.0, "scaled": cell}) + "\n" for cell in cells)
    return part(folder, f"part-0.{suffix}", content)


@pytest.mark.parametrize("suffix", ["parquet", "json"])
def test_ml_vectors_dense_and_sparse(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(sparkml, "_VALUES_A_PIECE", 7)
    cells = [sparse(3, [0, 2], [0.1, 3.0]), dense(4.0, 5.0, 6.0), sparse(3, [], [])] * 2
    vectors = [[0.1, 0, 3], [4, 5, 6], [0, 0, 0]] * 2
    assert contents(vectors_file(tmp_path, suffix, cells)) == (None, vectors, [{"label": 1}] * 6)


@pytest.mark.parametrize("suffix", ["parquet", "json"])
@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (None, "holds no vector"),
        (dense(1.0), "has 1 numbers"),
        (dense(1.0, np.nan), "not a finite number"),
        (sparse(2**31 - 1, [], []), "limit of 65,536"),
        (sparse(-2, [], []), "holds no vector"),
        (sparse(2, [2], [1.0]), "below its size"),
        (sparse(2, [-1], [1.0]), "below its size"),
        (sparse(2, [1, 1], [1.0, 2.0]), "must rise"),
        (sparse(2, [0, 1], [1.0]), "differ in number"),
    ],
)
def test_a_bad_ml_vector_is_named(tmp_path, suffix, cell, words):
    message = refusal(vectors_file(tmp_path, suffix, [dense(1.0, 2.0)] * 2 + [cell]))
    assert "3, column 'scaled'" in message
    assert words in message


def test_lists_come_before_ml_vectors_and_features_before_the_others(tmp_path):
    ml = {name: pa.array([dense(0.5)], VECTOR) for name in ("probability", "features")}
    assert read(part(tmp_path, "a.parquet", ml)).layout.vector == ["features"]
    _, vectors, [payload] = contents(part(tmp_path, "a.parquet", ml | {"v": [[1, 2]]}))
    assert vectors == [[1, 2]]
    assert payload["features"] == {"type": 1, "size": None, "indices": None, "values": [0.5]}
