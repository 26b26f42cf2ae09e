"""A component in a layout other than today's is never read: it is made again from the rows."""

from functools import partial

import pytest

import annidx
from annidx.engine import components, segment
from annidx.kinds.cluster.kind import Cluster
from tests.stores import contents, points


@pytest.fixture
def stored(tmp_path):
    payloads = [{"n": n % 7} for n in range(400)]
    with annidx.build(points(400), path=tmp_path, kind="cluster", payloads=payloads) as index:
        index.delete([3])
        return contents(index), answers(index)


def answers(index):
    search = partial(index.search, points(5, seed=1), where={"n": 3})
    return [search(recall=recall).ids.tolist() for recall in (None, 0.9)]


def segment_names(path):
    return {file.name for file in path.glob("*.segment")}


def test_old_columns_are_made_in_memory_and_stored_by_the_next_write(stored, tmp_path, monkeypatch):
    made, old = [], components.COLUMNS
    newer = old._replace(layout=99, make=lambda rows: made.append(len(rows)) or old.make(rows))
    monkeypatch.setattr(segment, "COLUMNS", newer)
    monkeypatch.setattr(
        segment, "COMPONENTS", [newer if c is old else c for c in segment.COMPONENTS]
    )
    monkeypatch.setattr(Cluster, "build", None)  # The tree is kept.
    names = segment_names(tmp_path)
    assert (answers(annidx.open(tmp_path)), made) == (stored[1], [400])
    assert segment_names(tmp_path) == names

    annidx.open(tmp_path, writable=True).set_metadata({})
    made.clear()
    index = annidx.open(tmp_path)
    index.verify()
    assert (contents(index), answers(index), made) == (*stored, [])


def test_an_old_tree_is_scanned_and_rebuilt_by_the_next_write(stored, tmp_path, monkeypatch):
    searched, search = [], Cluster.search
    monkeypatch.setattr(Cluster, "layout", 99)
    monkeypatch.setattr(Cluster, "search", lambda *given: searched.append(1) or search(*given))
    index = annidx.open(tmp_path, writable=True)
    index.verify()
    assert (answers(index), searched) == (stored[1], [])

    index.set_metadata({})
    index = annidx.open(tmp_path)
    assert (contents(index), answers(index)) == stored
    assert searched
