import copy
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import annidx
from annidx import KNNClassifier
from tests.classify.data import PEOPLE, SEXES, STRANGERS
from tests.classify.make_fixture import CURRENT, FIXTURES
from tests.stores import needs_posix


@pytest.fixture
def model():
    model = KNNClassifier(
        3,
        metric="l1",
        weights="distance",
        scale="standard",
        reject_distance=np.float64(2.5),
        min_confidence=0.6,
        reject_label="不明",
    ).fit(pd.DataFrame(PEOPLE, columns=["height", "weight"]), SEXES)
    model.metadata["label_column"] = "sex"
    return model


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def assert_same(model, other):
    assert other.metadata == model.metadata
    assert_array_equal(other.predict(STRANGERS), model.predict(STRANGERS))
    for name, value in vars(model.decide(STRANGERS)).items():
        assert_array_equal(getattr(other.decide(STRANGERS), name), value)


def test_a_loaded_model_is_the_saved_one(model, path):
    loaded = KNNClassifier.load(path)
    assert_same(model, loaded)
    assert set(loaded.predict(STRANGERS)) == {"不明", "F"}
    with pytest.raises(annidx.InputError, match="columns"):
        loaded.predict(pd.DataFrame(STRANGERS, columns=["weight", "height"]))


def test_kept_rows_retain_their_numbers_and_the_scaling_of_all(path):
    everyone = KNNClassifier(6, scale="minmax").fit(PEOPLE, SEXES).decide(STRANGERS)
    model = KNNClassifier(6, scale="minmax").fit(PEOPLE, list("abcdef"), among=[4, 1])
    model.save(path, overwrite=True)
    for some in model, KNNClassifier.load(path):
        assert some.classes_.tolist() == ["b", "e"]
        decision = some.decide(STRANGERS)
        assert decision.ids.tolist() == [[1, 4], [4, 1], [4, 1]]
        assert_allclose(
            decision.distances.ravel(), everyone.distances[np.isin(everyone.ids, [1, 4])]
        )
        assert some.add([[1, 2]], ["a"]).decide([[1, 2]]).ids[0, 0] == 6
        assert some.score([*PEOPLE[[1, 4]], [1, 2]], list("bea")) == 1


def test_adds_reach_the_files_only_by_saving(model, path):
    loaded = KNNClassifier.load(path).add([[175, 41]], ["A"])
    assert_same(model, KNNClassifier.load(path))
    with pytest.raises(annidx.IndexExistsError):
        loaded.save(path)
    loaded.save(path, overwrite=True)
    assert_same(model.add([[175, 41]], ["A"]), KNNClassifier.load(path))


@needs_posix("Windows cannot remove a folder whose files are mapped")
def test_a_loaded_model_outlives_its_files(model, path):
    loaded = KNNClassifier.load(path)
    KNNClassifier(1).fit([[1], [2]], [1, 2]).save(path, overwrite=True)
    assert_same(model, loaded)
    shutil.rmtree(path)
    loaded.save(path)
    assert_same(model, KNNClassifier.load(path))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent(model, path, duplicate):
    copies = [duplicate(model), duplicate(KNNClassifier.load(path))]
    shutil.rmtree(path)
    for other in copies:
        assert_same(model, other)
        assert len(other.add([[1, 2]], ["A"]).index) == 7
    assert (len(model.index), len(model.classes_)) == (6, 2)


@needs_posix("Windows has no modes")
def test_a_private_model_stays_private_when_it_is_saved_again(path, tmp_path):
    path.chmod(0o700)
    KNNClassifier.load(path).add([[175, 41]], ["A"]).save(copy := tmp_path / "copy")
    assert {file.stat().st_mode & 0o077 for file in [copy, *copy.iterdir()]} == {0}


def test_a_refused_save_leaves_the_old_model(model, path):
    other = KNNClassifier(1).fit([[1], [2]], [1, 2])
    other.metadata["when"] = object()
    with pytest.raises(annidx.InputError, match="when"):
        other.save(path, overwrite=True)
    assert_same(model, KNNClassifier.load(path))


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(annidx.IndexNotFoundError):
        KNNClassifier.load(tmp_path / "nothing")
    annidx.build(PEOPLE, path=tmp_path / "index").close()
    with pytest.raises(annidx.InputError, match="not a saved classifier"):
        KNNClassifier.load(tmp_path / "index")


@pytest.mark.parametrize(
    "write",
    [
        lambda index: index.add([[1, 2]], payloads=[{"label": "M"}]),
        lambda index: index.upsert([[1, 2]], ids=[0]),
        lambda index: index.clear(),
    ],
)
def test_a_model_that_was_written_to_as_an_index_is_refused(path, write):
    with annidx.open(path, writable=True) as index:
        write(index)
    with pytest.raises(annidx.InputError, match="written to as a plain index"):
        KNNClassifier.load(path)


def test_a_newer_model_is_refused(path):
    with annidx.open(path, writable=True) as index:
        index.set_metadata({"classifier": {"version": 3}})
    with pytest.raises(annidx.FormatVersionError, match="version 3"):
        KNNClassifier.load(path)


def test_the_current_version_has_a_fixture():
    assert CURRENT.exists()


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("*.tar.xz")), ids=lambda file: file.name)
def test_models_that_earlier_versions_saved_load_whole(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    text = KNNClassifier.load(tmp_path / "text")
    assert text.predict(STRANGERS).tolist() == ["不明", "不明", "女"]
    assert text.decide(STRANGERS).labels.tolist() == ["女", "男", "女"]
    assert_allclose(text.decide(STRANGERS).distances[0], [2.4154, 3.0452, 3.2413], atol=5e-5)
    assert (text.reject_ties, text.min_confidence) == (True, 0.6)
    assert text.metadata == {"label_column": "sex"}
    with pytest.raises(annidx.InputError, match="columns"):
        text.predict(pd.DataFrame(STRANGERS, columns=["weight", "height"]))

    numbers = KNNClassifier.load(tmp_path / "numbers")
    assert_array_equal(numbers.classes_, np.uint8([0, 1, 4]), strict=True)
    assert_allclose(numbers.predict_proba([175, 40]), [[4 / 9, 5 / 9, 0]])
    assert numbers.add([[1, 2]], [9]).decide([1, 2]).ids[0, 0] == 6

    if not archive.name.startswith(("format-1-", "release-0.1.0-")):
        narrow = KNNClassifier.load(tmp_path / "narrow")
        assert (narrow.dtype, narrow.index.dtype, narrow.recall) == ("uint8", np.uint8, 0.9)
        assert (narrow.reject_distance, narrow.min_confidence) == (np.inf, 2 / 3)
        assert narrow.decide(STRANGERS).labels.tolist() == ["M", "M", "F"]

    if not archive.name.startswith(("format-1-", "format-2-", "release-0.1", "release-0.2")):
        weighted = KNNClassifier.load(tmp_path / "weighted")
        fresh = KNNClassifier(3, class_weight={"M": 2}, max_reject=0.5, reject_label="?")
        fresh.fit(PEOPLE, SEXES).calibrate(PEOPLE + 1, SEXES)
        assert weighted.get_params() == fresh.get_params()
        assert weighted.thresholds_.by_class == fresh.thresholds_.by_class
        assert_array_equal(weighted.predict(STRANGERS), fresh.predict(STRANGERS))
        assert_allclose(
            *(np.hstack(m._training.calibration.scores) for m in (weighted, fresh)), 1e-12
        )


@pytest.mark.parametrize(("metric", "distance"), [("l2", np.inf), ("ip", np.float32("-inf"))])
def test_an_infinite_reject_distance_is_saved(tmp_path, metric, distance):
    model = KNNClassifier(metric=metric, reject_distance=distance, reject_label="inf")
    model.fit(PEOPLE, SEXES).save(tmp_path / "model")
    loaded = KNNClassifier.load(tmp_path / "model")
    assert (loaded.reject_distance, loaded.reject_label) == (distance, "inf")
