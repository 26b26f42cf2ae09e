"""Vector fields in files and on the command line."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import annidx
from tests.fields.model import held

DENSE = [[1.0, 0.0], None, [0.5, 0.5]]
SPARSE = [{3: 1.5, 9: -2.0}, {}, None]
MULTI = [None, [[1.0, 2.0], [3.0, 4.0]], [[0.0, 1.0]]]
COLUMNS = {"body": DENSE, "terms": SPARSE, "tokens": MULTI}
ITEMS = {
    id_: ({"n": at}, {name: own[at] for name, own in COLUMNS.items() if own[at] is not None})
    for at, id_ in enumerate("abc")
}
FLAGS = "--vector-field body --vector-field terms,metric=ip --vector-field tokens --dtype float32"
PAIRS = [
    row if row is None else {"indices": [*row][::-1], "values": [*row.values()][::-1]}
    for row in SPARSE
]


def table(**changed):
    return {"id": [*"abc"], **COLUMNS, "n": [0, 1, 2], **changed}


def write_jsonl(name, columns):
    rows = zip(*columns.values(), strict=True)
    Path(name).write_text(
        "".join(json.dumps(dict(zip(columns, row, strict=True))) + "\n" for row in rows)
    )
    return name


def write_parquet(name, columns):
    pq.write_table(pa.table(columns), name)
    return name


def write_csv(name, columns):
    pd.DataFrame(columns).to_csv(name, index=False)
    return name


@pytest.fixture
def built(run):
    run(f"build {write_jsonl('items.jsonl', table())} x {FLAGS}")


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_jsonl("f.jsonl", table()),
        lambda: write_jsonl("f.jsonl", table(terms=PAIRS)),
        lambda: write_parquet("f.parquet", table(terms=PAIRS)),
        lambda: write_parquet(
            "f.parquet", table(terms=pa.array(SPARSE, pa.map_(pa.int32(), pa.float32())))
        ),
        lambda: write_parquet("f.parquet", table(terms=json.loads(json.dumps(SPARSE)))),
        lambda: write_csv("f.csv", table()),
    ],
)
def test_every_way_of_saving_gives_the_same_items(run, write):
    assert "field terms: terms" in run(f"build {write()} x {FLAGS}").err
    index = annidx.open("x")
    assert held(index) == ITEMS
    assert [one.type for one in index.vector_fields.values()] == ["dense", "sparse", "multi"]


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize("form", ["parquet", "npz", "jsonl"])
def test_an_export_builds_the_same_index(run, form):
    run("add-vector-field x id,dim=2,dtype=float32")
    flags = re.search(r"pass (.*)\.$", run(f"export x out.{form}").err)
    run(f"build out.{form} copy {flags[1] if flags else ''}")
    index, copy = annidx.open("x"), annidx.open("copy", writable=True)
    assert (held(copy), copy.vector_fields) == (ITEMS, index.vector_fields)
    copy.clear()
    run(f"add out.{form} copy")
    assert held(copy) == ITEMS


def test_a_column_that_a_cell_repeats_is_refused(run, fail):
    lines = (
        '{"terms": {"2": 1}, "n": {"7": 1, "7": 2}, "m": 1, "m": 2}',
        '{"terms": {"1": 1, "1": 2}}',
    )
    Path("f.jsonl").write_text("\n".join(lines))
    Path("f.json").write_text(f"[{','.join(lines)}]")
    write_csv("f.csv", {"terms": ["{2: 1}", "{1: 1, 1: 2}"]})
    pairs = pa.array([[("2", 1)], [("1", 1), ("1", 2)]], pa.map_(pa.string(), pa.int64()))
    for name in "f.jsonl", "f.json", "f.csv", write_parquet("f.parquet", {"terms": pairs}):
        assert re.search("[23] repeats the column 1", fail(f"build {name} x --vector-field terms"))
    run("build f.jsonl x --vector-field terms --ignore-lines 2")
    assert annidx.open("x").get([0]).payloads == [{"n": {"7": 2}, "m": 2}]


def test_a_footnote_is_not_taken_for_an_item(run, fail):
    with Path(write_csv("f.csv", table())).open("a") as file:
        file.write("Source: ours\n")
    assert "line 5 has only its first cell (--ignore-lines 5" in fail(f"build f.csv x {FLAGS}")
    assert "no vector in 'body' for 1 row" in run(f"build f.csv x {FLAGS} --ignore-lines 5").err


def test_a_plain_index_goes_through_an_archive(run):
    run("build towns.csv x --id-column name --metric haversine --degrees")
    run("export x out.npz")
    run("build out.npz copy")
    assert held(annidx.open("copy")) == held(annidx.open("x"))
    assert annidx.open("copy").metric == "haversine"


def test_arrays_are_fields(run, fail):
    matrix, tokens = (
        scipy.sparse.csr_array(np.eye(2, 5, dtype=np.float32)),
        np.ones((2, 3, 2), "f4"),
    )
    scipy.sparse.save_npz("csr.npz", matrix)
    np.save("tokens.npy", tokens)
    np.savez("all.npz", emb=np.eye(2), tokens=tokens, ids=[5, 6])
    run("build csr.npz s")
    assert (annidx.open("s").dim, annidx.open("s").get([1]).vectors[0]) == (5, {1: 1})
    assert [one["ids"] for one in run("search s csr.npz -k 1 --json").json_lines] == [[0], [1]]
    scipy.sparse.save_npz("narrow.npz", matrix[:, :3])
    assert "3 columns, but the index has dimension 5" in fail("add narrow.npz s")
    assert "not l2" in fail("build tokens.npy t --vector-field tokens --metric l2")
    run("build tokens.npy t --vector-field tokens")
    assert run("search t tokens.npy -k 1 --json").json_lines[1]["distances"] == [-6]
    run("build all.npz a --vector-field body,column=emb --vector-field tokens")
    assert held(annidx.open("a"))[6][1] == {"body": [0, 1], "tokens": tokens[1].tolist()}
    scipy.sparse.save_npz("coo.npz", matrix.tocoo())
    assert "save its tocsr()" in fail("build coo.npz y")
    np.savez("bad.npz", **{"t": np.ones((4, 2)), "t.offsets": [0, 3, 2, 4]})
    assert "'t.offsets' must be whole numbers that rise" in fail("build bad.npz y --vector-field t")
    np.savez("bad.npz", a=np.ones((4, 2)), b=np.ones((3, 2)))
    assert "'b' has 3 rows, but 'a' has 4" in fail(
        "build bad.npz y --vector-field a --vector-field b"
    )


@pytest.mark.usefixtures("built")
def test_searches_take_fields(run, fail):
    assert run("search x --vector 0.4,0.5 --json").json["ids"] == ["c", "a"]
    assert run("""search x --using terms --vector '{"3": 2}' --json""").json["distances"] == [-3, 0]
    assert run("search x --using tokens --vector '[[1, 0]]' --json").json["ids"] == ["b", "c"]
    assert run("search x --using tokens --id b --json").json["ids"] == ["c"]
    assert run("pairs x --using terms --radius 0 --json").json["second"] == "b"
    line = "search x --using body --using tokens --weights tokens=3 --json"
    typed = run(f"{line} --vector 1,0 --vector '[[1, 0]]'").json
    assert (typed["ids"], typed["distances.body"][:2]) == (["b", "a", "c"], [None, 0])
    write_jsonl("q.jsonl", {"tokens": [[[1, 0]]], "body": [[1, 0]]})
    assert run(f"{line} q.jsonl").json == {"query": 0, **typed}
    assert "the item 'a' has no vector in 'tokens'" in fail(f"{line} --id a")
    assert "line 2 has no vector in 'body'" in fail("search x items.jsonl --using body")
    assert "no vector field 'bdy'" in fail("search x --using bdy --vector 1,0")
    assert "--vector: [1, 0] is no sparse" in fail("search x --using terms --vector '[1, 0]'")
    assert re.search("field terms +2 vectors, sparse", run("info x").out)
    assert "but 'terms' is a sparse field" in fail("diagnose x --using terms")


def test_an_index_from_columns_changes_its_model(run):
    run("build towns.csv x --id-column name")
    run("add-vector-field x new")
    run("add towns.csv x --upsert")
    write_jsonl("new.jsonl", {"name": ["Kyoto", "Osaka"], "embedding": [[1, 2, 3], [4, 5, 6]]})
    run("set-vectors new.jsonl x --using new")
    assert run("search x --vector 35,135.8 -k 1 --json").json["ids"] == ["Kyoto"]
    run("drop-vector-field x vector")
    run("compact x --kind flat --using new")
    found = run("search x --vector 4,5,5 --json").json
    assert (found["ids"], found["payloads"][0]) == (["Osaka", "Kyoto"], {"country": "JP"})


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"terms": [None, {}, {"x": 1}]}, "line 3, column 'terms': its column 'x' is no whole"),
        ({"terms": [{"1": "a"}, None, None]}, "line 1, column 'terms': it holds 'a' in column 1"),
        ({"terms": [None, {"1": 1, "01": 2}, None]}, "field 'terms', line 2 repeats the column 1"),
        ({"terms": [{}, {"indices": [1], "values": []}, {}]}, "line 2, .* two lists of one length"),
        ({"tokens": [MULTI[1], [], None]}, "line 2, column 'tokens': it has no tokens"),
        ({"tokens": [None, MULTI[1], [[1]]]}, "line 3, .* a token has 1 numbers, and the others"),
        ({"tokens": [MULTI[1], None, [[1, None]]]}, "line 3, .* is no list of tokens"),
        ({"body": [None, [1, 2], [1, 1e300]]}, "field 'body', line 3 holds a value beyond"),
    ],
)
def test_a_bad_cell_is_named(fail, changed, message):
    assert re.search(message, fail(f"build {write_jsonl('f.jsonl', table(**changed))} x {FLAGS}"))
    assert not Path("x").exists()


@pytest.mark.usefixtures("built")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build items.jsonl y --vector-field bdy", "it has no column 'bdy'"),
        ("build items.jsonl y --vector-field body,terms", "takes one name and then column="),
        ("build items.jsonl y --vector-field body,metric=near", "unknown metric 'near'"),
        ("add towns.csv x --id-column name", "no column for the vector field 'body', 'terms'"),
        ("set-vectors towns.csv x --using terms", "no column for the vector field 'terms'"),
        ("export x out.csv", "CSV has no place for named fields"),
    ],
)
def test_a_bad_option_is_refused(fail, line, message):
    assert message in fail(line)
