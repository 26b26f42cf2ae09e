import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import annidx
from annidx.api import diagnosis
from annidx.kernels.metrics import find_metric
from annidx.kinds import auto
from tests import naive


def subspace(rows, dim, intrinsic):
    rng = np.random.default_rng(0)
    basis = np.linalg.qr(rng.normal(size=(dim, intrinsic)))[0]
    return (rng.normal(size=(rows, intrinsic)) @ basis.T).astype(np.float32)


@pytest.mark.parametrize("metric", ["l2", "l1", "linf", "ip"])
@pytest.mark.parametrize("rows", [300, 3000])
def test_a_subspace_reads_as_its_own_dimension(metric, rows):
    assert 4 <= annidx.diagnose(subspace(rows, 200, 5), metric=metric).intrinsic_dim <= 7


def test_a_sphere_has_one_dimension_less_than_its_space():
    assert 4.5 < annidx.diagnose(subspace(3000, 30, 6), metric="cosine").intrinsic_dim < 5.5
    places = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    assert 1.7 < annidx.diagnose(places, metric="haversine").intrinsic_dim <= 2


def test_contrast_falls_as_the_dimension_grows():
    low, middle, high = (annidx.diagnose(subspace(2000, d, d)) for d in (2, 10, 200))
    assert low.contrast > 20 > middle.contrast > 1.3 > high.contrast > 1
    assert low.intrinsic_dim < 2.1 < middle.intrinsic_dim < 30 < high.intrinsic_dim


@pytest.mark.parametrize("metric", ["l2", "cosine", "hamming"])
def test_the_distances_are_true_ones(metric):
    rows = subspace(60, 32, 32)
    rows = np.packbits(rows > 0, axis=1) if metric == "hamming" else rows
    true = np.sort([naive.distances(rows, row, metric) for row in rows])[:, 1:]
    found = annidx.diagnose(rows, metric=metric)
    assert_allclose(np.sort(found.nearest), np.sort(true[:, 0]))
    assert_allclose(np.sort(found.typical), np.sort(true, axis=None))
    assert found.contrast == pytest.approx(true.mean() / true[:, 0].mean())


def test_copies_count_once():
    rows = subspace(500, 20, 5)
    once, often = annidx.diagnose(rows), annidx.diagnose(np.repeat(rows, 4, axis=0))
    assert (often.intrinsic_dim, often.contrast) == (once.intrinsic_dim, once.contrast)


@pytest.mark.parametrize(
    ("rows", "metric", "dim", "contrast"),
    [
        ([[1.0, 2]], "l2", 0, 1),
        (np.ones((5000, 20)), "l2", 0, 1),
        (np.arange(1.0, 5000)[:, None] * np.ones(20), "cosine", 0, 1),
        ([[0.0, 0], [3, 4]], "l2", 1, 1),
        (np.eye(50), "l1", 49, 1),
    ],
)
def test_degenerate_input_has_plain_figures(rows, metric, dim, contrast):
    found = annidx.diagnose(rows, metric=metric)
    assert (found.intrinsic_dim, found.contrast) == (dim, contrast)


def test_a_memory_map_is_read_in_pieces_to_the_same_result(tmp_path, monkeypatch):
    rows = (subspace(6000, 16, 3) * 300).astype(np.int16)
    whole = annidx.diagnose(rows)
    np.save(tmp_path / "rows.npy", np.asfortranarray(rows))
    monkeypatch.setattr(diagnosis, "PIECE_BYTES", 10_000)
    pieces = pickle.loads(pickle.dumps(annidx.diagnose(np.load(tmp_path / "rows.npy", "r"))))
    assert repr(pieces) == repr(whole)
    assert_array_equal(pieces.typical, whole.typical)


@pytest.mark.parametrize(
    ("rows", "metric", "complaint"),
    [
        ([], "l2", "empty"),
        ([1, 2], "l2", "a row for each"),
        ([[1, 2], [3]], "l2", "row 1"),
        (np.append(np.ones(100_000), np.nan)[:, None], "l2", "row 100000 holds NaN"),
        ([[1, 1], [0, 0]], "cosine", "row 1 is a zero vector"),
        ([[35.7, 139.7]], "haversine", "radians"),
        ([[0.5]], "hamming", "packed"),
        ([[1]], "l3", "unknown metric"),
    ],
)
def test_bad_input_is_refused_as_by_build(rows, metric, complaint):
    with pytest.raises(annidx.InputError, match=complaint):
        annidx.diagnose(rows, metric=metric)


@pytest.mark.parametrize(
    ("rows", "dim", "intrinsic", "metric", "kind"),
    [
        (100, 3, 3, "l2", "flat"),
        (1000, 3, 3, "l2", "bbd"),
        (1000, 64, 64, "l2", "flat"),
        (1000, 2, 1, "haversine", "bbd"),
        (30_000, 3, 3, "ip", "cluster"),
        (30_000, 16, 3, "l2", "bbd"),
        (30_000, 16, 16, "l2", "cluster"),
        (30_000, 32, 32, "cosine", "cluster"),
        (5000, 48, 2, "l2", "bbd"),
        (20_000, 100, 6, "l1", "cluster"),
        (5000, 48, 4, "l1", "ring"),
        (5000, 48, 48, "l1", "flat"),
        (5000, 48, 6, "linf", "bbd"),
        (5000, 48, 48, "linf", "flat"),
        (30_000, 64, 3, "hamming", "ring"),
        (30_000, 64, 64, "hamming", "flat"),
    ],
)
def test_diagnose_names_the_kind_that_auto_picks(rows, dim, intrinsic, metric, kind):
    vectors = subspace(rows, dim, intrinsic) / 4
    vectors = np.packbits(vectors > 0, axis=1) if metric == "hamming" else vectors
    chosen = auto.choose_kind(vectors, find_metric(metric))
    assert chosen.name == kind
    assert metric in chosen.metrics
    assert annidx.diagnose(vectors, metric=metric).kind == kind


@pytest.mark.parametrize(("clusters", "kind"), [(2, "flat"), (50, "ring"), (2000, "flat")])
def test_clusters_call_for_a_tree_if_they_are_many_and_full(clusters, kind):
    rng = np.random.default_rng(0)
    centres = 10 * rng.normal(size=(clusters, 48))
    vectors = centres[rng.integers(clusters, size=8000)] + rng.normal(size=(8000, 48))
    assert auto.choose_kind(vectors, find_metric("l1")).name == kind


@pytest.mark.parametrize(("rows", "dim"), [(10**6, 3), (10**6, 768), (1000, 40)])
def test_no_sample_is_drawn_where_the_shape_decides(rows, dim):
    assert auto.choose_name(rows, dim, find_metric("l2"), sample=pytest.fail)
