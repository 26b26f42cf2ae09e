from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import annidx

PEOPLE = "cm,kg,sex\n180,60,M\n170,55,F\n150,45,F\n150,50,M\n160,55,M\n150,52,F\n"
VISITORS = "id;KG;cm\na;40;175\nb;65;155\nc;45;150\n"


@pytest.fixture
def people(run):
    Path("people.csv").write_text(PEOPLE)
    Path("visitors.csv").write_text(VISITORS)


@pytest.fixture
def blobs(run):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    X = (rng.normal(size=(200, 2)) + 2 * y[:, None]) * [1, 100]
    np.savez("blobs.npz", X=X, y=y)
    return X, y


@pytest.mark.parametrize(
    ("scale", "labels"), [("", "MMF"), ("--scale minmax", "FFF"), ("--scale standard", "FMF")]
)
def test_height_and_weight(run, people, scale, labels):
    assert "label: sex" in run(f"train people.csv model -k 3 {scale}").err
    rows = run("predict model visitors.csv --json").json_lines
    assert [(row["id"], row["label"]) for row in rows] == list(zip("abc", labels, strict=True))
    assert annidx.KNNClassifier.load("model").predict([[175, 40]]).tolist() == [labels[0]]


def test_one_prediction(run, people):
    run("train people.csv model -k 3 --label-column SEX")
    assert run("predict model --vector 150,45 --json --proba").json == {
        "id": 0,
        "label": "F",
        "confidence": 2 / 3,
        "distance": 0,
        "rejected": False,
        "reason": "",
        "guess": "F",
        "p(F)": 2 / 3,
        "p(M)": 1 / 3,
    }
    facts = run("info model --json").json
    assert (facts["k"], facts["classes"], facts["label_column"]) == (3, ["F", "M"], "sex")
    assert run("predict model --vector 150,45").out.splitlines()[1].split()[:2] == ["0", "F"]


@pytest.mark.parametrize(
    ("options", "reasons"),
    [
        ("--reject-distance 15", ["distance", "", ""]),
        ("--min-confidence 0.7", ["confidence"] * 3),
        ("--reject-ties -k 2", ["tie", "tie", "tie"]),
        ("--min-confidence 0.7 --weights distance", ["confidence", "confidence", ""]),
    ],
)
def test_rejections_are_set_in_training_or_later(run, people, options, reasons):
    run("train people.csv plain -k 3")
    run(f"train people.csv strict -k 3 {options} --reject-label ?")
    for line, label in [(f"plain {options}", None), ("strict", "?")]:
        rows = run(f"predict {line} visitors.csv --json").json_lines
        assert [row["reason"] for row in rows] == reasons
        assert rows[0]["label"] == label
        assert rows[0]["guess"] in "FM"


def test_true_labels_give_the_accuracy(run, people):
    run("train people.csv model -k 1")
    assert "6 right (100.00%)" in run("predict people.csv model -o a.csv").err
    assert pd.read_csv("a.csv")["label"].tolist() == list("MFFMMF")
    assert "6 rejected, 0 right" in run("predict model people.csv --reject-distance 0 -o a.npz").err
    with np.load("a.npz") as arrays:
        assert arrays["guess"].tolist() == list("MFFMMF")


def test_numbered_classes_are_no_feature(run, fail):
    Path("a.csv").write_text("x,Class\n0,1\n5,2\n")
    run("train a.csv model -k 1 --reject-distance 2 --reject-label -1")
    rows = run("predict model --vector 4 --vector 9 --json").json_lines
    assert [row["label"] for row in rows] == [2, -1]
    assert "whole numbers" in fail("train a.csv other --reject-label none")


def test_editing_and_condensing(run, blobs):
    X, y = blobs
    edited = annidx.edit(X, y, k=5, scale="standard")
    needed = annidx.condense(X, y, among=edited, scale="standard")
    run("train blobs.npz model --scale standard --edit wilson --edit-k 5 --condense fcnn")
    model = annidx.KNNClassifier.load("model")
    assert (model.k, len(model.index)) == (1, len(needed))
    assert model.score(X[edited], y[edited]) == 1


def test_evaluate(run, blobs):
    expected = annidx.evaluate(*blobs, ks=[1, 4, 5, 6], scale="minmax")
    found = run("evaluate blobs.npz -k 1,4..6 --scale minmax --json --plot a.svg").json
    assert found["best_k"] == expected.best_k
    assert found["error"] == {str(k): error for k, error in expected.error.items()}
    assert found["reject_rate"]["4"] == expected.reject_rate[4] > 0
    assert "Error against reject rate" in Path("a.svg").read_text()
    assert f"{expected.forced_error[1]:.2%}" in run("evaluate blobs.npz --scale minmax").out


def test_refusals(run, fail, people):
    Path("unclear.csv").write_text("x,a,b\n1,p,q\n")
    assert "--label-column" in fail("train unclear.csv model")
    Path("gap.csv").write_text("x,label\n1,a\n2,\n")
    assert "line 3, column 'label'" in fail("train gap.csv model")
    np.save("bare.npy", np.eye(2))
    assert "no labels" in fail("evaluate bare.npy")
    assert ".png" in fail("evaluate people.csv --plot a.doc")
    assert not Path("model").exists()

    run("train people.csv model")
    assert "--overwrite" in fail("train people.csv model")
    assert "--edit-k goes with" in fail("train people.csv other --edit-k 5 --edit multiedit")
    assert "--seed goes with" in fail("train people.csv other --seed 0")
    assert "only with a file" in fail("predict model --vector 1,2 --label-column sex")
    assert "is a model" in fail("add people.csv model")
    assert "lacks 'cm', 'kg'" in fail("predict model towns.csv")
    run("build people.csv index")
    assert "index" in fail("predict index people.csv")


@pytest.mark.parametrize(
    ("trained", "tested", "first"),
    [("0 1", "0.0 1.0", 0), ("0.0 1.0", "0 1", "0.0"), ("TRUE FALSE", "true false", True)],
)
def test_accuracy_does_not_depend_on_how_a_class_is_written(run, trained, tested, first):
    for name, labels in (("a.csv", trained), ("b.csv", tested)):
        Path(name).write_text("x,label\n1,{}\n5,{}\n".format(*labels.split()))
    run("train a.csv model -k 1")
    outcome = run("predict model b.csv --json")
    assert "2 right" in outcome.err
    assert repr(outcome.json_lines[0]["label"]) == repr(first)


def test_a_reject_label_given_to_predict_is_like_the_classes_but_none_of_them(run, fail):
    Path("a.csv").write_text("x,label\n1,0\n5,1\n")
    run("train a.csv model -k 1 --reject-distance 1")
    assert run("predict model --vector 99 --reject-label -1 --json").json["label"] == -1
    assert "one of the classes" in fail("predict model --vector 99 --reject-label 1")


def test_a_model_is_not_searched_with_unscaled_vectors(run, fail):
    run("train parts.csv model --scale minmax")
    assert "annidx predict" in fail("search model --vector 45,2.5")
    assert "is a model" in fail("serve model --port 0")


def test_columns_are_matched_to_a_model_fitted_on_a_data_frame(run):
    frame = pd.DataFrame({"x": [0, 9], "y": [9, 0]})
    annidx.KNNClassifier(1).fit(frame, ["up", "right"]).save("model")
    Path("a.csv").write_text("y,x\n9,0\n")
    assert run("predict model a.csv --json").json["label"] == "up"


@pytest.mark.parametrize(
    ("option", "name"), [("--max-error", "error"), ("--max-reject", "reject_rate")]
)
def test_a_target_chooses_the_reject_rules(run, blobs, option, name):
    rules = annidx.evaluate(*blobs, ks=[7], scale="standard").thresholds(7, **{name: 0.04})
    assert (
        "--min-confidence" in run(f"train blobs.npz model -k 7 --scale standard {option} 0.04").err
    )
    assert rules.items() <= vars(annidx.KNNClassifier.load("model")).items()


def test_a_target_of_nothing_rejected_and_targets_that_are_refused(run, fail, people):
    run("train people.csv model --max-reject 0")
    assert run("info model --json").json["reject_distance"] is None
    assert "exactly one" in fail("train people.csv other --max-error 0 --max-reject 0.1")
    assert "leave out --edit" in fail("train people.csv other --max-error 0.1 --edit wilson")
    assert "the lowest is 1" in fail("train people.csv other --max-error 0.1")
    assert not Path("other").exists()


def test_unknown_classes_are_reported_apart(run):
    Path("a.csv").write_text("x,label\n0,a\n10,b\n")
    Path("b.csv").write_text("x,label\n0,a\n1,a\n9,b\n5,a\n50,c\n60,c\n11,c\n")
    run("train a.csv model -k 1 --reject-distance 3")
    assert run("predict model b.csv").err.splitlines()[-3:] == [
        "Classified 7 rows: 3 rejected, 3 right (75.00%) of the 4 answered.",
        "Known classes: 1 of 4 rejected (25.00%).",
        "Unknown classes: 2 of 3 rejected (66.67%).",
    ]
