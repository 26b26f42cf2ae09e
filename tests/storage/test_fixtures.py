"""Indexes that earlier versions stored must open whole, search exactly, and take writes."""

import json
import shutil

import numpy as np
import pytest

import annidx
from annidx.storage.codec import FORMAT_VERSION
from tests import naive
from tests.storage.make_fixtures import FIXTURES
from tests.stores import contents, every_kind


@every_kind
def test_the_current_format_has_a_fixture(kind):
    assert (FIXTURES / f"format-{FORMAT_VERSION}-{kind}.tar.xz").exists()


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

        index.upsert(vectors[:3], ids=ids[:3], payloads=payloads[:3])
        index.compact()
        assert contents(index)[0] == items
