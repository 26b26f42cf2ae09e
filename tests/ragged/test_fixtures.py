"""Stored sparse and multi-vector fields keep opening."""

import json
import shutil

import numpy as np
import pytest

import annidx
from annidx.storage.codec import FORMAT_VERSION
from tests.ragged.make_fixture import COUNT, DELETED, FIXTURES
from tests.ragged.twins import CASES, assert_guarantee, same


@pytest.mark.parametrize("version", range(3, FORMAT_VERSION + 1))
def test_a_stored_index_opens_whole(version, tmp_path):
    shutil.unpack_archive(FIXTURES / f"format-{version}.tar.xz", tmp_path, filter="data")
    given = json.loads((tmp_path / "rows.json").read_text())
    given["sparse"] = list(map(dict, given["sparse"]))
    is_live = ~np.isin(range(COUNT), DELETED)
    with annidx.open(tmp_path / "index") as index:
        index.verify()
        ids = np.flatnonzero(is_live)
        for type_, metric in CASES:
            rows, name = given[type_], f"{type_} {metric}"
            assert same(index.get(ids).named_vectors[name], [rows[id_] for id_ in ids])
            for recall in None, 0.9:
                found = index.search(rows[-1], using=name, recall=recall)
                assert_guarantee(rows, rows[-1], metric, 10, found, is_live)
