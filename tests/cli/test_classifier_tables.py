"""The classifier's commands on tables as people have them, and their figures by class."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

import annidx
from tests.classify.data import rare_positives

PLANTS = """\
plant_id,height,soil,width,label
11,1.0,clay,10,a
12,2.0,Clay ,,a
13,NA,clay,30,a
14,1.5,sand,20,b
15,2.5,sand,10,b
16,9.0,sand,30,b
"""


def stored_rows(path="model"):
    index = annidx.KNNClassifier.load(path).index
    return index.get(range(len(index))).vectors.tolist()


@pytest.fixture
def rare(run):
    X, y = rare_positives(1500)
    pd.DataFrame(X, columns=list("abcd")).assign(label=np.where(y, "sick", "well")).to_csv(
        "rare.csv", index=False
    )
    return X, y


@pytest.mark.parametrize("form", ["csv", "semicolons", "parquet", "jsonl", "pipe"])
def test_ids_categories_and_blanks(run, form, monkeypatch):
    frame, name = pd.read_csv(io.StringIO(PLANTS)), f"plants.{form}"
    if form == "parquet":
        frame.to_parquet(name)
    elif form == "jsonl":
        frame.to_json(name, orient="records", lines=True)
    elif form == "pipe":
        name = "-"
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PLANTS.encode())))
    else:
        Path(name).write_text(
            PLANTS.replace(",", ";").replace(".", ",") if form != "csv" else PLANTS
        )
    notes = run(f"train {name} model -k 1").err
    assert "filled 1 blank of 'width' with 20" in notes
    assert "categories: soil (2 values)" in notes
    assert "not used: plant_id" in notes
    assert stored_rows()[:4] == [[1, 10, 1, 0], [2, 20, 1, 0], [2, 30, 1, 0], [1.5, 20, 0, 1]]

    Path("new.csv").write_text("SOIL,id,width,height\nSAND,p,,1.5\nclay,q,30,\npeat,r,10,1\n")
    outcome = run("predict model new.csv --json")
    answers = [(row["id"], row["label"], row["distance"]) for row in outcome.json_lines]
    assert answers == [("p", "b", 0), ("q", "a", 0), ("r", "a", 1)]
    assert "'soil' has 'peat' in 1 row" in outcome.err


def test_a_clean_model_fills_later_blanks_and_keeps_ids(run):
    Path("a.csv").write_text("name,x,y,label\np,0,0,a\nq,10,4,b\nr,20,8,c\n")
    run("train a.csv model -k 1 --id-column name")
    Path("b.csv").write_text("y,name,x\n8,s,20\n,t,10\n")
    rows = run("predict model b.csv --json").json_lines
    assert [(row["id"], row["distance"]) for row in rows] == [("s", 0), ("t", 0)]


def test_which_columns_become_categories(run):
    rows = (f"{n % 7}.5,{'uv'[n % 2]},{n % 3 == 0},name {n},{'ab'[n % 2]}\n" for n in range(12))
    Path("a.csv").write_text("x,kind,flag,note,label\n" + "".join(rows))
    assert "note (too many different values" in run("train a.csv model").err
    assert stored_rows()[1] == [1.5, 0, 1, 1, 0]
    run("train a.csv fewer --ignore-columns flag")
    run("train a.csv only --vector-columns kind")
    assert (stored_rows("fewer")[1], stored_rows("only")[1]) == ([1.5, 0, 1], [0, 1])
    for model in "model", "only":
        assert "12 right" in run(f"predict {model} a.csv -k 1").err


def test_what_cannot_be_encoded_is_refused_by_name(run, fail):
    Path("a.csv").write_text(PLANTS.replace("9.0", "9 m"))
    assert "line 7, column 'height': '9 m' is not a number" in fail("train a.csv model")
    Path("a.csv").write_text(PLANTS)
    run("train a.csv model")
    Path("b.csv").write_text("height,width\n1,2\n")
    assert "lacks 'soil'" in fail("predict model b.csv")
    Path("b.csv").write_text("id,height,width,soil\np,1,2,clay\nq,,,\n")
    assert "line 3 is blank in every column" in fail("predict model b.csv")
    assert "has categories (soil)" in fail("predict model --vector 1,2")


@pytest.mark.parametrize("factor", [1, 0.37])
def test_a_measured_quantity_is_no_label(run, fail, factor):
    frame = load_diabetes(as_frame=True).frame
    frame.assign(target=frame["target"] * factor).to_csv("a.csv", index=False)
    for command in "train a.csv model", "evaluate a.csv":
        assert "214 different values in the 442 rows of the column 'target'" in fail(command)
    assert "214 classes" in run("train a.csv model --many-classes").err


def test_every_report_gives_each_class(run, rare):
    sick = int(rare[1].sum())
    assert f"sick: {sick} rows: " in run("evaluate rare.csv --plot a.svg").out
    assert "Error by class" in Path("a.svg").read_text()
    found = run("evaluate rare.csv -k 15 --class-weight balanced --json").json
    expected = annidx.evaluate(*rare, ks=[15], class_weight="balanced").forced_error_by_class[15]
    assert found["forced_error_by_class"]["15"] == {"well": expected[0], "sick": expected[1]}

    with pytest.warns(UserWarning, match="editing removed"):
        kept = rare[1][annidx.edit(*rare)].sum()
    assert f"sick: {kept} of {sick}\n" in run("train rare.csv edited --edit wilson").err
    assert f"of {sick} rejected, and " in run("train rare.csv model -k 15 --max-error 0.02").err
    assert f"sick: {sick} rows: " in run("predict model rare.csv -o a.csv").err


def test_prediction_sets(run, fail, rare):
    run("""train rare.csv model -k 15 --hold-out 0.5 --class-weight '{"sick": 20}'""")
    model = annidx.KNNClassifier.load("model")
    assert (len(model.index), model.class_weight) == (750, {"sick": 20})
    expected = model.predict_set(rare[0], 0.2, per_class=True)
    outcome = run("predict model rare.csv --set-error 0.2 --per-class --json")
    assert [row["set"] for row in outcome.json_lines] == [
        model.classes_[s].tolist() for s in expected
    ]
    assert f"{expected[rare[1] == 1, 0].mean():.2%} in their sets" in outcome.err
    run("predict model rare.csv --set-error 0.2 --per-class -o a.npz")
    with np.load("a.npz") as arrays:
        assert (arrays["set"] == expected).all()
    assert "k has changed" in fail("predict model rare.csv --set-error 0.2 -k 3")
    run("train rare.csv plain")
    assert "--hold-out" in fail("predict plain rare.csv --set-error 0.2")
    assert "not one of sick, well" in fail("""train rare.csv other --class-weight '{"ill": 2}'""")


@pytest.mark.parametrize("column", ["id", "ward"])
def test_groups_are_left_out_together(run, column):
    rows = (f"{n // 2},{n // 2}.5,{'ab'[n // 2 % 2]}\n" for n in range(20))
    Path("a.csv").write_text(f"{column},x,label\n" + "".join(rows))
    alone = run("evaluate a.csv -k 1 --json")
    assert "groups" in alone.err
    grouped = run(f"evaluate a.csv -k 1 --group-column {column} --json")
    assert (alone.json["error"], grouped.json["error"]) == ({"1": 0}, {"1": 1})


def test_a_model_from_a_frame_with_the_longitude_first(run):
    london = pd.DataFrame(np.radians([[-0.1276, 51.5072]]), columns=["lon", "lat"])
    annidx.KNNClassifier(1, metric="haversine").fit(london, ["UK"]).save("model")
    Path("a.csv").write_text("lat,lon\n48.8566,2.3522\n")
    outcome = run("predict model a.csv --degrees --json")
    assert 6371 * outcome.json["distance"] == pytest.approx(343.5, abs=1)
    assert "wrong" not in outcome.err
