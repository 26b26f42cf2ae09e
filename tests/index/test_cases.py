"""Faults that users of other libraries have reported, over every kind."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import annidx
from tests.stores import every_kind, in_child, on_a_line, points, small_leaves

pytestmark = every_kind


@pytest.fixture
def build(kind, path):
    return lambda vectors, **more: annidx.build(vectors, path=path, **small_leaves(kind), **more)


def test_no_cancellation_far_from_the_origin(build):
    base = np.array([3e6, 5e6, 7e6], np.float32)
    index = build(base + np.array([[600, 0, 800], [0, 0, 12], [3, 4, 0]], np.float32))
    distances, ids = index.search(base)
    assert (distances.tolist(), ids.tolist()) == ([5, 12, 1000], [2, 1, 0])
    distances, ids = index.search(np.tile(base, (64, 1)))
    assert (distances.tolist(), ids.tolist()) == ([[5, 12, 1000]] * 64, [[2, 1, 0]] * 64)


def test_an_outlier_spoils_nothing(build):
    grid = [(x, y) for x in range(10) for y in range(10)]
    found = build(np.array([*grid, (1e9, 1e9)], np.float32)).search_radius([4, 4], 1.2)
    assert found.distances.tolist() == [0, 1, 1, 1, 1]
    assert sorted(found.ids) == [34, 43, 44, 45, 54]


def test_cosine_stays_in_its_range(build):
    vectors = np.array([[2, 2, 1], [1, 1, 4], [-2, -2, -1]], np.float32)
    distances, ids = build(vectors, metric="cosine").search(vectors)
    assert ids[:, 0].tolist() == [0, 1, 2]
    assert (distances[:, 0] < 1e-6).all()
    assert ((distances >= 0) & (distances <= 2)).all()


def test_duplicates_by_the_thousand(kind, path):
    build = partial(annidx.build, path=path, kind=kind)  # So many rows fill leaves of any size.
    vectors = np.repeat(np.array([[2, 2], [7, 7], [3, 2]], np.float32), [5000, 5000, 1], axis=0)
    index = build(vectors)
    distances, ids = index.search([3, 2], k=3)
    assert (distances.tolist(), len(set(ids))) == ([0, 1, 1], 3)
    index.verify()
    distances, ids = build(vectors[:5000], overwrite=True).search([3, 2], k=3)
    assert (distances.tolist(), len(set(ids))) == ([1, 1, 1], 3)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_are_refused_by_row(build, path, bad):
    vectors = points(100)
    vectors[40, 2] = bad
    with pytest.raises(annidx.InputError, match=r"row 40 .* column 2"):
        build(vectors)
    assert not path.exists()
    index = build(vectors[:40])
    for refused in index.add, index.search, lambda q: index.count_radius(q, 1.0):
        with pytest.raises(annidx.InputError, match="row 40 "):
            refused(vectors)
    with pytest.raises(annidx.InputError, match="the query holds"):
        index.search(vectors[40])
    assert len(index) == 40


def test_k_shrinks_to_the_count(build):
    distances, ids = build(on_a_line([0, 1, 5]), ids=[10, 20, 30]).search([0], k=8)
    assert (distances.tolist(), ids.tolist()) == ([0, 1, 5], [10, 20, 30])


@pytest.mark.parametrize("view", [lambda a: a[:, ::2], np.asfortranarray, lambda a: a[::-1]])
def test_strided_input_reads_as_its_copy(build, kind, view):
    strided = view(points(50, 8))
    copy = strided.copy(order="C")
    expected = annidx.build(copy, **small_leaves(kind)).search(copy)
    index = build(strided)
    assert_array_equal(index.search(strided).ids, expected.ids)
    assert_array_equal(index.search(strided[7]).distances, expected.distances[7])
    assert_array_equal(strided, copy)
    assert strided.flags.writeable


def test_large_ids_stay_exact(build, path):
    ids = [7, 2**32 + 7, 2**53 + 1, 2**63 - 1]
    index = build(on_a_line(range(4)), ids=ids)
    index.add([[4]], ids=[-(2**63)])
    assert annidx.open(path).search([0]).ids.tolist() == [*ids, -(2**63)]
    assert index.get(ids).vectors.ravel().tolist() == [0, 1, 2, 3]
    with pytest.raises(annidx.InputError, match="64 signed bits"):
        index.add([[5]], ids=[2**63])
    with pytest.raises(annidx.InputError, match="no integer id is left"):
        index.add([[5]])


def test_a_filter_may_leave_fewer_than_k(build):
    index = build(on_a_line(range(30)))
    assert index.search([0], k=5, among=[25, 4]).ids.tolist() == [4, 25]
    assert index.search([0], k=5, among=[]).ids.shape == (0,)
    assert index.search([[0], [1]], k=5, among=[]).distances.shape == (2, 0)


def test_filters_apply_before_the_top_k(build):
    index = build(on_a_line(range(200)), payloads=[{"far": n >= 197} for n in range(200)])
    assert index.search([0], k=2, where={"far": True}).ids.tolist() == [197, 198]


def test_a_readded_id_is_found(build):
    index = build(on_a_line(range(10)))
    for _ in range(20):
        assert index.delete([3]) == 1
        index.add([[50]], ids=[3])
        assert index.search([[50], [3.25]], k=1).ids.tolist() == [[3], [4]]
        assert len(index) == 10


def test_deleting_nearly_all(build):
    index = build(on_a_line(range(40)))
    index.delete(range(1, 40))
    index.compact()
    assert index.search([9]).ids.tolist() == [0]
    index.delete([0])
    index.compact()
    assert index.search([9]).ids.tolist() == []
    index.add([[3]])
    assert index.search([9]).ids.tolist() == [40]


def test_a_reader_sees_another_process_write(build, path):
    build(on_a_line([0, 1])).close()
    reader = annidx.open(path)
    assert len(reader.search([2]).ids) == 2
    program = "import annidx, sys; annidx.open(sys.argv[1], writable=True).add([[2]], ids=[2])"
    root = Path(annidx.__file__).parents[1]
    subprocess.run([sys.executable, "-c", program, path], check=True, cwd=root)
    assert reader.search([2], k=1).ids.tolist() == [2]
    assert reader.get([2]).vectors.tolist() == [[2]]


def test_a_truncated_file_is_named(build, path):
    with build(points(100)) as index:
        index.add(points(2))
    files = [file for file in path.iterdir() if file.stat().st_size]
    assert len(files) >= 4
    for file in files:
        whole = file.read_bytes()
        for size in len(whole) // 2, 0:
            file.write_bytes(whole[:size])
            with pytest.raises(annidx.CorruptIndexError, match=file.name):
                annidx.open(path)
        file.write_bytes(whole)
    assert len(annidx.open(path)) == 102


def test_a_threaded_search_works_after_fork(build, two_blas_threads):
    index, queries = build(points(500)), points(400, seed=1)
    before = index.search(queries, threads=2)

    def search_again():
        assert_allclose(index.search(queries, threads=2).distances, before.distances, rtol=0)

    in_child(search_again)
    search_again()
