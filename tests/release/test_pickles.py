"""An index that a release pickled must load whole."""

import pickle
import shutil

import pytest

from tests.release.make_fixtures import RECORDS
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
