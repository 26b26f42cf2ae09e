"""Indexes that earlier versions stored must open whole, search exactly, and take writes."""

import json
import shutil

import numpy as np
import pytest

import annidx
from annidx.storage.codec import FORMAT_VERSION
from tests import naive
from tests.manual import ROOT
from tests.naive_filter import fields_of, matches
from tests.naive_text import bm25
from tests.storage.samples import FIXTURES
from tests.stores import contents, every_kind


@every_kind
def test_the_last_released_format_has_a_fixture(kind):
    is_unreleased = "## Unreleased" in (ROOT / "CHANGELOG.md").read_text("utf-8")
    made = {int(file.name.split("-")[1]) for file in FIXTURES.glob(f"format-*-{kind}.tar.xz")}
    assert max(made) >= FORMAT_VERSION - is_unreleased


def assert_recall_as_before(index, vectors, queries, answers):
    """`answers` are the rows that the version which stored the index found at a recall of 0.9."""
    distances = np.array([np.linalg.norm(vectors - query, axis=1) for query in np.array(queries)])
    tenth = np.sort(distances)[:, 9:10]
    found = index.search(queries, recall=0.9)
    before, now = (np.take_along_axis(distances, np.array(ids), 1) for ids in (answers, found.ids))
    np.testing.assert_allclose(found.distances, now, rtol=1e-5)
    assert 0.9 <= (before <= tenth).mean() < 1
    assert 0.89 <= (now <= tenth).mean() < 1  # That version, too, kept to within 0.01.


@pytest.mark.filterwarnings("ignore:the filter names 'tags'")
@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("*.tar.xz")), ids=lambda file: file.name)
def test_a_stored_index_opens_whole(archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    folders = sorted(tmp_path.iterdir())
    assert folders
    for folder in folders:
        expected = json.loads((folder / "expected.json").read_text())
        items = sorted(map(tuple, expected["items"]), key=lambda item: item[0])
        index = annidx.open(folder / "index", writable=True)
        index.verify()
        assert (index.kind, index.metric) == (expected["kind"], expected["metric"])
        assert contents(index) == (items, expected["metadata"])
        assert expected.get("info", {}).items() <= index.info().items()
        for where, count in expected.get("counts", ()):
            assert index.count(where) == count

        ids, vectors, payloads = zip(*items, strict=True)
        vectors = np.array(vectors, index.dtype)
        tagged = [bool(payload) and "é" in payload["tags"] for payload in payloads]
        for where, eligible in (None, None), ({"tags": "é"}, tagged):
            for query in vectors[:300:40, ::-1]:
                found = index.search(query, where=where)
                rows = [ids.index(id_) for id_ in found.ids]
                naive.assert_guarantee(
                    vectors, query, index.metric, 10, found.distances, rows, 0.0, eligible
                )
        assert (
            index.search(vectors[0], recall=0.9).distances[0]
            == index.search(vectors[0]).distances[0]
        )

        if "answers" in expected:
            assert_recall_as_before(index, vectors, expected["queries"], expected["answers"])
        if "day" in (payloads[1] or {}):
            early = [bool(payload) and payload["day"] < "2024-01-10" for payload in payloads]
            assert index.count({"day": {"$lt": "2024-01-10"}}) == sum(early) > 0
        nested = {path for p in payloads for path, _ in fields_of(p or {}) if "." in path}
        for where in ({path: {"$exists": True}} for path in nested):
            assert index.count(where) == sum(matches(where, payload) for payload in payloads) > 0
        if fields := index.info()["text_fields"]:
            held, query = dict(zip(ids, payloads, strict=True)), "authors é 3 17 01T05"
            found = index.search_text(query, len(ids))
            scores = dict(zip(found.ids.tolist(), found.scores, strict=True))
            assert scores == pytest.approx(bm25(held, fields, query, index.info()["language"]))

        index.upsert(vectors[:3], ids=ids[:3], payloads=payloads[:3])
        assert contents(annidx.open(folder / "index"))[0] == items
        index.compact()
        assert contents(index)[0] == items


@pytest.mark.parametrize("name", ["format-1-flat", "format-2-text", "format-2-graph"])
def test_a_stored_index_gains_a_field_and_loses_its_first(name, tmp_path):
    shutil.unpack_archive(FIXTURES / f"{name}.tar.xz", tmp_path, filter="data")
    path = min(tmp_path.iterdir()) / "index"
    with annidx.open(path, writable=True) as index:
        items = contents(index)[0]
        index.add_vector_field("new", annidx.VectorField(metric="l2", kind="flat"))
        index.set_vectors([items[1][0]], {"new": [[1.0]]})
    with annidx.open(path, writable=True) as index:
        index.verify()
        assert [(id_, vector, payload) for id_, vector, _, payload in contents(index)[0]] == items
        index.drop_vector_field("vector")
        assert index.search([0]).payloads == [items[1][2]]
        assert not any("vectors" in file.unchecked for file in index._store.read().files)
