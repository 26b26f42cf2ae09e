"""Rows stored as float16, int8 or uint8."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import annidx
from annidx import InputError
from annidx.kinds import registry
from tests import naive
from tests.stores import contents

every_dtype = pytest.mark.parametrize("dtype", ["float16", "int8", "uint8"])


def rows_for(dtype, count, dim=19, seed=0):
    """In float64, over the whole range of an integer type."""
    rng = np.random.default_rng(seed)
    if dtype == "float16":
        return rng.normal(size=(count, dim))
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, (count, dim)).astype(float)


def assert_exact(index, stored, queries, k=5):
    """The ids are row numbers of `stored`."""
    for query, *answer in zip(queries, *index.search(queries, k), strict=True):
        naive.assert_guarantee(stored, query, index.metric, k, *answer, 0.0)
        assert_array_equal(index.search(query, k).distances, answer[0])


@every_dtype
def test_every_write_and_copy_keeps_the_rows_narrow(dtype, path, tmp_path):
    given = rows_for(dtype, 400)
    stored, queries = given.astype(dtype), given[:3] + 0.1234
    with annidx.create(path=path, dtype=dtype, kind="flat") as index:
        index.add(given[::-1][:390])
        index.upsert(given[:396], ids=range(396))
        index.add(given[396:].tolist(), ids=range(396, 400))
        index.update([3], [{"n": 3}])
        assert index.info()["tail"]
        assert_exact(annidx.open(path), stored, queries)
        index.save(tmp_path / "copy")
        index.compact()
        for each in index, annidx.open(tmp_path / "copy"):
            each.verify()
            assert each.dtype == each.info()["dtype"] == each.get([0]).vectors.dtype == dtype
            assert [vector for _, vector, _ in contents(each)[0]] == stored.tolist()
            assert_exact(each, stored, queries)
        wide = annidx.build(stored, kind="flat")
        saved = stored.size * (4 - stored.itemsize)
        assert annidx.build(stored, kind="flat", dtype=dtype).info()["bytes"] == (
            wide.info()["bytes"] - saved
        )
    with pytest.raises(InputError, match="dtype"):
        annidx.create(path=path, dtype="float32", kind="flat", exist_ok=True)


@every_dtype
@pytest.mark.parametrize("metric", ["l2", "l1", "linf", "cosine", "ip"])
def test_answers_have_the_bits_that_the_same_values_give_in_float32(dtype, metric):
    stored = rows_for(dtype, 200).astype(dtype)
    narrow, wide = (annidx.build(stored, metric=metric, dtype=each) for each in (dtype, None))
    assert wide.dtype == np.float32
    queries = stored[:4] * 1.001
    assert_array_equal(narrow.search(queries).distances, wide.search(queries).distances)
    assert_array_equal(narrow.search(stored[0]).distances, wide.search(stored[0]).distances)
    radius = np.median(wide.neighbors(range(200), 1).distances)
    assert_array_equal(narrow.neighbors([5, 6]).distances, wide.neighbors([5, 6]).distances)
    assert_array_equal(narrow.count_radius(stored, radius), wide.count_radius(stored, radius))
    assert len(wide.pairs(radius).distances)
    assert_array_equal(narrow.pairs(radius).distances, wide.pairs(radius).distances)


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_enough_halves_for_flat_to_code_them(metric):
    given = rows_for("float16", 1100)
    index = annidx.build(given, kind="flat", metric=metric, dtype="float16")
    index.verify()
    assert_exact(index, given.astype(np.float16), given[:3])


def test_a_tree_of_halves_is_calibrated_and_filtered():
    rng = np.random.default_rng(0)
    given = rng.normal(size=(8200, 12)) @ rng.normal(size=(12, 96))
    index = annidx.build(given[200:], kind="cluster", metric="ip", dtype="float16")
    stored, queries = given[200:].astype(np.float16), given[:200]
    assert_exact(index, stored, queries[:9])
    found = index.search(queries[0], 3, among=[4, 5, 6])
    assert_array_equal(np.sort(found.ids), [4, 5, 6])
    kth = index.search(queries).distances[:, -1:]
    for sample in None, queries:
        index.calibrate(sample)
        assert (index.search(queries, recall=0.9).distances <= kth).mean() >= 0.88


def test_float16_rounds_once_and_keeps_its_largest_value():
    just_past_a_tie = 1 + 2.0**-11 + 2.0**-40  # By way of float32 this would round down.
    index = annidx.build([[just_past_a_tie, 65519.0, -1e-9]], dtype=np.float16)
    assert index.get([0]).vectors.tolist() == [[1 + 2.0**-10, 65504, 0]]
    assert index.search([1 + 2.0**-10, 1e6, 0]).distances == [1e6 - 65504]


@pytest.mark.parametrize(
    ("dtype", "row", "message"),
    [
        ("float16", [1, 65520], "too large for the index's float16, in column 1"),
        ("float16", [np.nan, 1], "NaN, in column 0"),
        ("float16", [1e-9, 0], "zero vector once it is rounded to float16"),
        ("uint8", [1, 256], "256 in column 1, but the index's uint8 .* from 0 to 255"),
        ("uint8", [-1, 1], "-1 in column 0"),
        ("uint8", [0.25, 0], "0.25 in column 0"),
        ("uint8", [1, 3 + 1e-12], "3.000000000001 in column 1"),
        ("uint8", [0, 0], "zero vector, which"),
        ("uint8", [1, np.inf], "an infinity, in column 1"),
        ("int8", [np.nan, 1], "NaN, in column 0"),
        ("int8", [1e30, 1], r"1e\+30 in column 0"),
        ("int8", [-129, 1], "-129 in column 0, but .* from -128 to 127"),
        ("int8", np.array([200, 1], np.uint8), "200 in column 0"),
        ("int8", np.array([2**64 - 1, 1], np.uint64), "18446744073709551615 in column 0"),
    ],
)
def test_the_first_row_that_does_not_fit_is_refused(dtype, row, message):
    index = annidx.build([[1, 2]], metric="cosine", dtype=dtype)
    for later in [0, 0], row:
        with pytest.raises(InputError, match=f"row 1 .*{message}"):
            index.add(np.array([[1, 1], row, later], np.asarray(row).dtype))
    assert len(index) == 1


@pytest.mark.parametrize(
    ("metric", "dtype", "allowed"),
    [("haversine", "float16", "float32 or float64"), ("hamming", "int8", "uint8")],
)
def test_two_metrics_keep_to_their_own_types(metric, dtype, allowed):
    with pytest.raises(InputError, match=f"dtype must be {allowed} under {metric}, not {dtype}"):
        annidx.create(metric=metric, dtype=dtype)


class Spread(annidx.Kind):
    """Its bound subtracts one row from another, which would wrap around in bytes."""

    name, metrics = "spread", frozenset({"linf"})

    @classmethod
    def build(cls, vectors, metric, options):
        return None, {"radius": np.abs(vectors - vectors[0]).max(keepdims=True)}

    def search(self, queries, best, eligible, eps):
        assert self.arrays["radius"] == np.abs(self.vectors - self.vectors[0]).max() == 190
        for query in self.each_query(queries, best, eligible, eps):
            query.offer(np.arange(len(self.vectors)))


def test_a_plug_in_is_given_floats_unless_it_asks_for_narrow_rows(path, monkeypatch):
    monkeypatch.setitem(registry._registered, "spread", Spread)
    annidx.build([[200], [10], [201]], path=path, kind="spread", metric="linf", dtype="uint8")
    index = annidx.open(path)
    assert index.search([9.5], 2).distances.tolist() == [0.5, 190.5]
    assert index.get([1]).vectors.dtype == np.uint8
