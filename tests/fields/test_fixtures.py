"""A stored index with several dense fields keeps opening."""

import json
import shutil

import numpy as np
import pytest

import annidx
from annidx.api.transactions import apply_once
from annidx.storage.codec import FORMAT_VERSION
from tests import naive
from tests.fields.make_fixture import FIXTURES, TEXT_FIELDS
from tests.stores import contents


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_stored_index_opens_whole(version, tmp_path):
    shutil.unpack_archive(FIXTURES / f"format-{version}.tar.xz", tmp_path, filter="data")
    items = list(map(tuple, json.loads((tmp_path / "contents.json").read_text())))
    with annidx.open(tmp_path / "index", writable=True) as index:
        index.verify()
        assert contents(index)[0] == items
        assert index.info()["text_fields"] == TEXT_FIELDS
        for column, (name, field) in enumerate(index.vector_fields.items(), 1):
            held = {item[0]: item[column] for item in items if item[column] is not None}
            vectors = np.array([*held.values()])
            found = index.search(query := vectors[0, ::-1], using=name)
            rows = list(map([*held].index, found.ids))
            naive.assert_guarantee(vectors, query, field.metric, 10, found.distances, rows, 0.0)
        tagged = {item[0] for item in items if "é" in item[-1]["tags"]}
        assert set(index.search_text("é", len(items)).ids) == tagged
        assert apply_once(index, "writer", 1, 0, pytest.fail) == 2
        index.compact()
        assert contents(index)[0] == items
