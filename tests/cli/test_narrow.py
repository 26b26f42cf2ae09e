from pathlib import Path

import pytest

import annidx
from tests.stores import contents


@pytest.fixture(autouse=True)
def table(run):
    Path("rows.csv").write_text("x,y,label\n1,2,a\n100,7,b\n")


@pytest.mark.parametrize("dtype", ["float16", "int8", "uint8"])
def test_narrow_rows_are_built_searched_and_exported(run, dtype):
    run(f"build rows.csv a --dtype {dtype}")
    assert run("search a --vector 1,2.5 -k 1 --json").json["distances"] == [0.5]
    for name in "out.parquet", "out.jsonl", "out.csv":
        run(f"export a {name}")
        run(f"build {name} b --dtype {dtype} --overwrite")
        assert annidx.open("b").dtype == dtype
        assert contents(annidx.open("b"))[0] == contents(annidx.open("a"))[0]


def test_a_value_that_does_not_fit_is_named_by_its_line(run, fail):
    Path("bad.csv").write_text("x,y\n1,2\n\n3,4.5\n")
    assert "line 4 holds 4.5 in column 1" in fail("build bad.csv a --dtype uint8")


def test_a_model_of_narrow_rows(run, fail):
    run("train rows.csv model -k 1 --dtype float16 --scale minmax")
    assert annidx.KNNClassifier.load("model").index.dtype == "float16"
    assert run("predict model --vector 90.5,6 --json").json["label"] == "b"
    assert "makes fractions" in fail("train rows.csv other --dtype uint8 --scale minmax")
