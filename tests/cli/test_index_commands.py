import csv
import io
import json
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import annidx
from annidx.cli.commands import search

PEOPLE = """\
Name,Height,Weight,Town,Code
007,180,60,Kyoto,01
花子,170,55,Nara,02
Bob,150,45,Kyoto,03
"""


def save(name, text):
    Path(name).write_text(text, "utf-8")


def items(path):
    with annidx.open(path) as index:
        return {
            id: (vector.tolist(), payload)
            for batch in index.items()
            for id, vector, payload in zip(batch.ids, batch.vectors, batch.payloads, strict=True)
        }


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture
def people(run):
    save("people.csv", PEOPLE)
    return run("build people.csv people --id-column name")


@pytest.fixture
def cloud(run):
    rng = np.random.default_rng(0)
    vectors, queries = rng.normal(size=(300, 4)), rng.normal(size=(7, 4))
    np.save("cloud.npy", vectors)
    np.save("queries.npy", queries)
    run("build cloud.npy cloud --kind flat")
    return np.linalg.norm(queries[:, None] - vectors, axis=2)


def test_build_says_what_it_chose_and_prints_no_data(people):
    assert people.out == ""
    assert (
        "vector: height, weight (the columns of numbers)\n"
        "  id: name\n  payload: town (text), code (text)" in people.err
    )
    assert items("people")["007"] == ([180, 60], {"town": "Kyoto", "code": "01"})


def test_without_an_id_column_ids_count_from_zero(run, people):
    run("build people.csv counted")
    run("add people.csv counted")
    assert sorted(items("counted")) == list(range(6))
    assert items("counted")[4][1]["name"] == "花子"


def test_build_passes_its_settings_on(run):
    run(
        """build towns.csv a --metric manhattan --kind bbd --dtype float32 --options '{"seed":3}'"""
    )
    facts = run("info a --json").json
    wanted = {"metric": "l1", "kind": "bbd", "dtype": "float32", "options": {"seed": 3}}
    assert wanted.items() <= facts.items()
    assert "vector columns   lat, lon\n" in run("info a").out


def test_only_overwrite_replaces_an_index(run, fail, people):
    assert "--overwrite" in fail("build towns.csv people")
    save("bad.csv", "id,x\n\na,1\nb,2\na,3\n")
    assert "'a' of line 3 is repeated in line 5" in fail("build bad.csv people --overwrite")
    assert len(items("people")) == 3
    run("build towns.csv people --overwrite")
    assert len(items("people")) == 11


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("build nowhere.csv new", "nowhere.csv: No such file"),
        ("build . new", "a folder"),
        ("build zero.csv new --metric cosine", "zero.csv: line 3 is a zero vector"),
        ("build zero.csv new --metric hamming", "line 2 is not bytes"),
        ("build towns.csv new --metric haversine", "pass --degrees"),
        ("build towns.csv new --degrees", "--metric haversine"),
        ("build towns.csv new --metric near", "unknown metric 'near'"),
        ("build towns.csv new --kind tree", "'tree'"),
        ("build towns.csv new --options 5", "JSON object"),
        ("build nan.npy new", "nan.npy: row 1 holds NaN"),
        ("search new --vector 1,2", "new"),
        ("add towns.csv new", "new"),
        ("export new out.jsonl", "new"),
    ],
)
def test_a_failure_is_one_line_and_leaves_nothing(fail, line, words):
    save("zero.csv", "x,y\n1.5,2\n0,0\n")
    np.save("nan.npy", [[1], [np.nan]])
    before = set(Path().iterdir())
    assert words in fail(line)
    assert set(Path().iterdir()) == before


def test_search_prints_a_table(run, people):
    assert run("search people --vector 180,60 -k 2").out.splitlines() == [
        "rank  id    distance  town   code",
        "   1  007          0  Kyoto  01",
        "   2  花子   11.1803  Nara   02",
    ]


@pytest.mark.parametrize("vector", ["150,49", "'[150, 49]'", "'150 49'", "'150,0;49'"])
def test_search_prints_one_json_object(run, people, vector):
    assert run(f"search people --vector {vector} -k 1 --json").json == {
        "ids": ["Bob"],
        "distances": [4.0],
        "eps": 0.0,
        "payloads": [{"town": "Kyoto", "code": "03"}],
    }


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ("--vector -1,-1", ["Bob", "花子", "007"]),
        ("--id 007", ["花子", "Bob"]),
        ("--id 007 --radius 12", ["花子"]),
        ("--id 007 --radius 99 -k 1", ["花子"]),
        ("--vector 150,49 --radius 4", ["Bob"]),
        ("--vector 150,49 --radius 1", []),
        ("""--id 007 --where '{"town": "Kyoto"}'""", ["Bob"]),
        ("""--vector 0,0 --where '{"$or": [{"TOWN": "Nara"}]}'""", ["花子"]),
    ],
)
def test_kinds_of_query(run, people, arguments, ids):
    assert run(f"search people {arguments} --json").json["ids"] == ids


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "exactly one of"),
        ("--vector 1,2 --id Bob", "exactly one of"),
        ("--vector 1,2,3", "3 numbers, but the index holds 2 (height, weight)"),
        ("--vector 1,,2", "--vector takes numbers"),
        ("--vector 1,nan", "NaN"),
        ("--id Eve", "'Eve'"),
        ("--id Bob --where town=Nara", "--where takes a JSON object"),
        ("--id Bob --radius 1 --eps 1", "takes no --eps"),
        ("--id Bob --recall 0.9 --eps 1", "recall"),
        ("--id Bob -o found.doc", ".csv"),
        ("--id Bob -o nowhere/found.csv", "a folder that exists"),
        ("people.csv -o people.csv", "is the input"),
        ("towns.csv", "lacks 'height', 'weight'"),
    ],
)
def test_bad_searches(fail, people, arguments, words):
    assert words in fail(f"search people {arguments}")


def test_k_eps_and_recall_reach_the_search(run, cloud, monkeypatch):
    calls, real = [], annidx.Index._answer

    def spy(self, request):
        calls.append((request.k, request.eps, request.recall))
        found = real(self, request.changed(eps=0.0, recall=None))
        return annidx.Result(found.distances, found.ids, np.array([np.inf]), found.payloads)

    monkeypatch.setattr(annidx.Index, "_answer", spy)
    assert run("search cloud --vector 0,0,0,0 --recall 0.9 --json").json["eps"] is None
    assert "may be" in run("search cloud --vector 0,0,0,0 -k 3 --eps 0.5").err
    assert calls == [(10, 0.0, 0.9), (3, 0.5, None)]


def test_a_batch_is_the_same_in_every_format(run, cloud, monkeypatch):
    monkeypatch.setattr(search, "_NEIGHBOURS_A_STEP", 6)
    ids, distances = cloud.argsort()[:, :3], np.sort(cloud)[:, :3]
    for name in ("a.csv", "a.tsv", "a.jsonl", "a.json", "a.NPZ"):
        assert run(f"search cloud queries.npy -k 3 -o {name}").out == ""
    table = pd.read_csv("a.csv")
    assert list(table) == ["query", "rank", "id", "distance", "eps"]
    assert table["query"].tolist() == np.repeat(range(7), 3).tolist()
    assert table["id"].tolist() == ids.ravel().tolist()
    assert table.equals(pd.read_csv("a.tsv", sep="\t"))
    assert run("search cloud --queries queries.npy -k 3").out == Path("a.csv").read_text()
    records = run("search cloud queries.npy -k 3 --json").json_lines
    assert [record["ids"] for record in records] == ids.tolist()
    assert records == json.loads(Path("a.json").read_text())
    assert records == list(map(json.loads, Path("a.jsonl").read_text().splitlines()))
    with np.load("a.NPZ") as arrays:
        assert arrays["ids"].tolist() == ids.tolist()
        np.testing.assert_allclose(arrays["distances"], distances)


def test_a_radius_batch_in_npz_has_offsets(run, cloud):
    run("search cloud queries.npy --radius 0.8 -o a.npz")
    with np.load("a.npz") as arrays:
        found = np.split(arrays["ids"], arrays["offsets"][1:-1])
    assert list(map(set, found)) == [set(np.flatnonzero(row <= 0.8)) for row in cloud]


def test_a_bad_query_is_named_and_the_old_output_stays(run, fail, monkeypatch):
    monkeypatch.setattr(search, "_NEIGHBOURS_A_STEP", 1)
    run("build towns.csv towns --metric cosine")
    save("q.csv", "lat,lon\n1,2\n\n0,0\n")
    save("old.jsonl", "old")
    assert "q.csv: line 4" in fail("search towns q.csv -o old.jsonl")
    assert Path("old.jsonl").read_text() == "old"
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    "table",
    [
        "WEIGHT ;age;Height\n45;9;150\n",
        "150,45\n",
        "Bob,150,45,Kyoto,3\n",
        '{"weight": 45, "height": 150}\n',
        '{"embedding": [150, 45]}\n',
    ],
)
def test_queries_are_matched_to_the_columns_of_the_index(run, people, table):
    save("q.txt", table)
    assert run("search people q.txt -k 1 --json").json["distances"] == [0]


def test_queries_are_matched_to_the_columns_of_a_frame(run):
    annidx.build(pd.DataFrame({"Lon": [135.75385], "Lat": [35.02107]}), path="kyoto").close()
    assert run("search kyoto towns.csv --json").json_lines[3]["distances"] == [0]


def test_standard_input(run, people, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(PEOPLE.encode())))
    rows = csv_rows(run("search people - -k 1").out)
    assert [(row["query"], row["id"]) for row in rows] == [
        (id, id) for id in ("007", "花子", "Bob")
    ]


def test_degrees_are_remembered(run):
    run("build towns.csv towns --id-column name --metric haversine --degrees")
    assert run("search towns --vector 35.02107,135.75385 --radius 1e-9 --json").json["ids"] == [
        "Kyoto"
    ]
    before = items("towns")
    run("add towns.csv towns --upsert")
    run("export towns all.jsonl")
    run("add all.jsonl towns --upsert")
    assert items("towns") == before


def test_ann_benchmarks_files_give_the_metric_and_the_queries(run):
    bits = np.random.default_rng(0).random((20, 16)) < 0.5
    with h5py.File("bits.hdf5", "w") as file:
        file.update(train=bits, test=~bits[:1], distances=np.zeros((1, 2)))
        file.attrs["distance"] = "hamming"
    run("build bits.hdf5 bits")
    found = run("search bits bits.hdf5 -k 20 --json").json
    assert found["distances"] == sorted((bits == bits[0]).sum(axis=1))


def test_add_matches_columns_and_keeps_their_types(run, people):
    save("more.csv", "CODE,weight,age,height,name\n4,70,33,190,12\n")
    run("add people more.csv")
    assert items("people")["12"] == ([190, 70], {"code": "4", "age": 33})
    save("bare.csv", "Eve,160,50,Ise,5\n")
    run("add bare.csv people")
    assert items("people")["Eve"] == ([160, 50], {"town": "Ise", "code": "5"})


def test_add_is_all_or_nothing(run, fail, people):
    before = items("people")
    save("more.csv", "name,height,weight\nEve,1,2\nBob,3,4\n")
    assert "'Bob' of line 3 is already in the index; --upsert" in fail("add more.csv people")
    save("nameless.csv", "height,weight\n1,2\n")
    assert "'name'" in fail("add nameless.csv people")
    np.save("wide.npy", np.ones((1, 3)))
    assert "3 numbers, but the index holds 2" in fail("add wide.npy people")
    assert items("people") == before
    run("add more.csv people --upsert")
    assert items("people")["Bob"] == ([3, 4], None)


@pytest.mark.parametrize(
    "arguments",
    [
        "007 Bob Eve",
        "--id 007 --id Bob",
        """--where '{"town": "Kyoto"}'""",
        "--ids-file gone.txt",
        "--ids-file gone.csv",
    ],
)
def test_delete(run, people, arguments):
    save("gone.txt", "\ufeff007\r\n\r\nBob\r\n")
    save("gone.csv", "Why,Name\nleft,007\nleft,Bob\n")
    assert "Deleted 2 items" in run(f"delete people {arguments}").err
    assert list(items("people")) == ["花子"]


def test_delete_needs_to_be_told_what(run, fail, cloud):
    assert "exactly one of" in fail("delete cloud")
    assert "empty" in fail("delete cloud --where {}")
    assert "whole numbers" in fail("delete cloud seven")
    assert "no item for 1 id" in run("delete cloud 1,2 300").err
    run("compact cloud")
    assert {"count": 298, "deleted": 0}.items() <= run("info cloud --json").json.items()


def test_verify_finds_damage(run, fail, cloud):
    assert "300 items" in run("verify cloud").err
    row = np.load("cloud.npy")[5].tobytes()
    [file] = (f for f in Path("cloud").rglob("*") if f.is_file() and row in f.read_bytes())
    file.write_bytes(file.read_bytes().replace(row, bytes(len(row))))
    assert file.name in fail("verify cloud")


@pytest.mark.parametrize("name", ["all.parquet", "all.jsonl"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ids", [[2**63 - 1, -5, 0], ["007", " 花子\n", "=1"], ["1", "2", "3"]])
def test_export_then_build_gives_the_same_items(run, name, dtype, ids):
    payloads = [{"id": 2**63, "vector": [1.0, {"A": None}], "a": "\x1b\u2028"}, None, {}]
    vectors = np.array([[0.1, 1e-30], [1 / 3, -0.0], [1e30, 7]], dtype)
    annidx.build(vectors, path="old", ids=ids, payloads=payloads).close()
    run(f"export old {name}")
    run(f"build {name} new")
    assert repr(items("new")) == repr(items("old"))


@pytest.mark.parametrize("name", ["all.parquet", "all.jsonl", "all.csv"])
def test_export_of_bytes_without_payloads(run, name):
    annidx.build(np.array([[255], [1]], np.uint8), path="old", metric="hamming").close()
    assert ("--metric hamming" in run(f"export old -o {name}").err) == (name != "all.parquet")
    run(f"build {name} new --metric hamming")
    assert items("new") == items("old")


def test_export_filters_and_does_not_clobber(run, fail, people):
    assert run("""export people --where '{"town": "Nara"}'""").json == {
        "id": "花子",
        "vector": [170, 55],
        "payload": {"town": "Nara", "code": "02"},
    }
    assert "--overwrite" in fail("export people people.csv")
    run("export people people.csv --overwrite")
    run("build people.csv again")
    assert items("again") == items("people")


def test_an_empty_index_exports_and_searches(run):
    annidx.create(path="empty").close()
    run("export empty a.parquet")
    assert len(pd.read_parquet("a.parquet")) == 0
    assert run("search empty --vector 1,2 --json").json["ids"] == []
    run("add towns.csv empty")
    assert len(items("empty")) == 11


def test_text_is_no_formula_in_csv(run):
    texts = ["=1+1", "+a", "-a", "@a", "\t=1", " =1", "\r=1"]
    payloads = [{"=key": text, "id": -1.5, "plain": "a\rb"} for text in texts]
    annidx.build(-np.arange(7.0)[:, None], path="a", ids=texts, payloads=payloads).close()
    rows = csv_rows(run("search a --vector 0 --format csv").out)
    assert [row["id"] for row in rows] == [row["'=key"] for row in rows] == [f"'{t}" for t in texts]
    assert (rows[0]["payload.id"], rows[0]["plain"]) == ("-1.5", "a\rb")


def test_text_is_no_markup_or_control_code(run, fail):
    text = "[red]:smile:[/x]\x1b[2J\x9b\u202e\n"
    shown = r"[red]:smile:[/x]\x1b[2J\x9b\u202e\n"
    save("a.jsonl", json.dumps({"id": text, "x": 1, text + "key": text}))
    assert shown in run("build a.jsonl a").err
    assert run("search a --vector 1").out.count(shown) == 3
    assert shown in run("info a").out
    assert shown in fail("add a.jsonl a")
    outcome = run("search a --vector 1 --json")
    assert outcome.out.strip().isprintable()
    assert outcome.json["ids"] == [text]


def test_diagnose(run, cloud):
    expected = annidx.diagnose(np.load("cloud.npy"), metric="l1")
    found = run("diagnose cloud.npy --metric l1 --json --plot a.png").json
    assert (found["kind"], found["contrast"]) == (expected.kind, expected.contrast)
    assert found["intrinsic_dim"] == expected.intrinsic_dim
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")
    assert "intrinsic dim" in run("diagnose cloud").out


def test_serve_passes_its_options_on(run, monkeypatch):
    calls = []
    monkeypatch.setattr("annidx.server.serve", lambda path, **options: calls.append(options))
    monkeypatch.delenv("ANNIDX_TOKEN", raising=False)
    run("build towns.csv a")
    run("serve a")
    monkeypatch.setenv("ANNIDX_TOKEN", "secret")
    run("serve a --port 9 --writable --workers 2")
    run("serve . --collections --tokens t.json --no-resident")
    usual = {"host": "127.0.0.1", "port": 8000, "token": "secret", "writable": False, "workers": 1}
    usual |= {"resident": None, "collections": False, "tokens": None}
    assert calls == [
        usual | {"token": None},
        usual | {"port": 9, "writable": True, "workers": 2},
        usual | {"collections": True, "tokens": Path("t.json"), "resident": False},
    ]
    assert "--tokens needs --collections" in run("serve a --tokens t.json", status=1).err


def test_a_filter_on_a_field_that_no_item_has_is_pointed_out(run):
    run("build towns.csv index --id-column name")
    assert "names 'lat'" in run("""search index --id Kyoto --where '{"lat": {"$gt": 1}}'""").err
    assert not run("""search index --id Kyoto --where '{"$not": {"Country": "JP"}}'""").err
