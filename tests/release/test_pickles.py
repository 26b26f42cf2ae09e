"""What a release pickled must load whole."""

import pickle
import shutil

import pytest

import annidx
from tests.release.surface import RECORDS
from tests.storage.samples import payload
from tests.stores import contents


@pytest.fixture(params=sorted(RECORDS.glob("*-pickles.tar.xz")), ids=lambda file: file.name)
def load(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    return lambda name: pickle.loads((tmp_path / f"{name}.pickle").read_bytes())


def test_an_index_is_whole_and_takes_writes(load):
    index = load("index")
    index.verify()
    items = [(f"町 {n}", [n], payload(n)) for n in range(300) if n not in (5, 295)]
    assert contents(index) == (sorted(items), {"a": [1]})
    assert index.search([5.25], k=3).ids.tolist() == ["町 6", "町 4", "町 7"]
    assert index.search([0], k=1, where={"n": {"$gt": 294}}).ids.tolist() == ["町 296"]
    index.add([[5]], ids=["new"])
    index.compact()
    assert contents(index)[0] == sorted([*items, ("new", [5], None)])


def test_a_result_and_items_are_whole(load):
    result, items = load("result"), load("items")
    distances, ids = result
    assert (distances.tolist(), ids.tolist()) == ([0.75, 1.25, 1.75], ["町 6", "町 4", "町 7"])
    assert (result.eps, result.payloads) == (0.0, [payload(6), payload(4), payload(7)])
    assert (items.ids.tolist(), items.vectors.tolist()) == (["町 0", "町 1"], [[0], [1]])
    assert items.payloads == [payload(0), payload(1)]


def test_what_text_and_pairs_give_is_whole(load, tmp_path):
    if not (tmp_path / "ranking.pickle").exists():
        return  # The first release had neither.
    for ranking in load("ranking"), load("index").search_hybrid([1], "1", k=2, depth=1):
        assert (ranking.scores.tolist(), ranking.ids.tolist()) == ([1 / 61], ["町 1"])
        assert ranking.payloads == [payload(1)]
    first, second, distances = (array.tolist() for array in load("pairs"))
    assert (first, second, distances) == (["町 0", "町 1"], ["町 1", "町 2"], [1, 1])
    assert load("statistics") == annidx.TextStatistics(298, 596, {"author": 298})
