"""Each component is written alone, and made again if its recipe is not today's."""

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
    newer = old._replace(
        recipe=lambda _: 99, make=lambda rows: made.append(len(rows)) or old.make(rows)
    )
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


@pytest.mark.parametrize(
    "write",
    [
        lambda index: index.index_text(["word"]),
        lambda index: index.calibrate(points(100, 256)),
        lambda index: index.update(range(3000), [{"word": "new"}] * 3000),
    ],
)
def test_a_write_to_one_component_leaves_the_vectors_and_their_graph(write, tmp_path, monkeypatch):
    monkeypatch.setattr("annidx.kinds.graph.kind.FEWEST_ROWS", 1)
    rows = points(3000, 256)
    index = annidx.build(rows, path=tmp_path, kind="graph", payloads=[{"word": "old"}] * 3000)
    before = segment_names(tmp_path)
    write(index)
    index.close()
    written = [file for file in tmp_path.iterdir() if file.name not in before]
    assert 0 < sum(file.stat().st_size for file in written) < rows.nbytes / 4
    assert segment_names(tmp_path) != before
    annidx.open(tmp_path).verify()


def test_payloads_that_are_replaced_in_place_reach_filters_text_and_other_handles(tmp_path):
    payloads = [{"n": n, "word": "old"} for n in range(400)]
    index = annidx.build(
        points(400), path=tmp_path, kind="flat", payloads=payloads, text_fields=["word"]
    )
    index.delete([7])
    index.add(points(2), payloads=payloads[:2])
    reader, before = annidx.open(tmp_path), index.snapshot()
    index.update([401, *range(300, 100, -1)], [{"word": "new"}] * 201)
    assert (reader.info()["deleted"], len(reader)) == (2, 401)
    assert reader.page({"word": "new"}, limit=999).ids.tolist() == [*range(101, 301), 401]
    assert len(reader.search_text("old", 999).ids) == 200
    assert reader.get([300]).payloads == [{"n": 300, "word": "new"}]
    assert before.count({"word": "old"}) == 401
