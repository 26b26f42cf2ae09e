"""Samples of queries, and turning an index into another kind."""

import pickle

import numpy as np
import pytest

import annidx
from annidx.kinds.cluster.kind import Cluster
from tests.stores import contents, every_kind, points


@pytest.fixture
def samples(monkeypatch):
    """The size of the sample for which each segment is calibrated."""
    sizes = []

    def spy(self, queries, options):
        sizes.append(queries is not None and len(queries))
        return {}

    monkeypatch.setattr(Cluster, "calibrate", spy)
    return sizes


def test_a_sample_is_stored_followed_by_later_segments_and_undone(samples, place):
    index = annidx.build(points(900), path=place, kind="cluster", sample_queries=points(150))
    index = pickle.loads(pickle.dumps(index))
    index.add(points(200))
    assert (samples, index.info()["sample_queries"]) == ([150, 150], 150)
    before = contents(index)
    index.calibrate(points(5000))
    index.calibrate(None)
    index.calibrate(None)
    assert (samples[2:], index.info()["sample_queries"]) == ([1024, 1024, False, False], 0)
    assert contents(index) == before


def test_a_sample_settles_the_dimension_of_an_empty_index(samples, path):
    annidx.create(path=path, kind="cluster").calibrate(points(100))
    index = annidx.open(path, writable=True)
    index.add(points(300))
    assert (index.dim, samples) == (4, [100])


@pytest.mark.parametrize(
    ("queries", "complaint"),
    [
        (points(99), "at least 100 queries, not 99"),
        (points(1)[0], "at least 100 queries, not 1"),
        (points(100, 5), "has 5 values"),
        (np.where(np.arange(5000)[:, None] == 4500, np.nan, points(5000)), "row 4500 .* NaN"),
    ],
)
def test_a_bad_sample_is_refused(queries, complaint, path):
    with pytest.raises(annidx.InputError, match=complaint) as refusal:
        annidx.build(points(50), path=path, sample_queries=queries)
    assert (refusal.value.argument, path.exists()) == ("sample_queries", False)
    index = annidx.build(points(50), kind="flat")
    with pytest.raises(annidx.InputError, match=complaint):
        index.calibrate(queries)
    assert index.info()["sample_queries"] == 0


@every_kind
def test_compact_turns_an_index_into_another_kind(kind, path):
    payloads = [{"n": n} for n in range(300)]
    index = annidx.build(points(300), path=path, payloads=payloads, options={"leaf_size": 8})
    index.delete([3])
    index.add(points(2, seed=1))
    reader = annidx.open(path)
    before, nearest = contents(index), index.search(points(4, seed=2)).ids
    index.compact(kind=kind)
    reader.verify()
    assert (reader.kind, reader.info()["requested_kind"], contents(reader)) == (kind, kind, before)
    assert reader.info()["options"] == ({} if kind == "flat" else {"leaf_size": 8})
    assert reader.search(points(4, seed=2)).ids.tolist() == nearest.tolist()
    index.compact(kind="auto")
    assert reader.info()["requested_kind"] == "auto"


@pytest.mark.parametrize(("kind", "complaint"), [("bbd", "cannot serve"), ("tree", "unknown kind")])
def test_compact_refuses_a_kind_that_does_not_fit(kind, complaint):
    index = annidx.build(points(20), kind="flat", metric="ip")
    with pytest.raises(annidx.InputError, match=complaint):
        index.compact(kind=kind)
    assert index.kind == "flat"
