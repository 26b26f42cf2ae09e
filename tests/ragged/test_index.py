"""Sparse and multi-vector fields under writes, selections, damage and failures."""

import pickle
import shutil
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import annidx
from annidx import CorruptIndexError
from annidx.api import warming
from annidx.kernels import checksums
from annidx.kinds.multi import kind as multi_kind
from annidx.kinds.sparse import kind as sparse_kind
from tests.ragged import twins
from tests.ragged.test_search import in_numpy
from tests.ragged.twins import assert_guarantee, same

pytestmark = pytest.mark.parametrize("type_", twins.METRICS)


@pytest.fixture(autouse=True)
def _no_syncs(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@settings(max_examples=8)
@given(
    st.lists(st.sampled_from(["add", "many", "upsert", "delete", "compact", "reopen"]), min_size=5)
)
def test_any_history_of_writes(tmp_path_factory, type_, steps):
    rng, path = np.random.default_rng(len(steps)), tmp_path_factory.mktemp("history") / "index"
    index, rows, live = annidx.create(path=path, metric="cosine"), [], []
    for step in ["add", *steps[:12]]:
        some = rng.permutation(np.flatnonzero(live))[: len(live) // 3]
        if step in ("add", "many"):
            new = twins.rows_of(type_, rng, 3 if step == "add" else 140, "tied")
            index.add(new)
            rows, live = rows + new, live + [True] * len(new)
        elif step == "upsert":
            index.upsert(new := twins.rows_of(type_, rng, len(some), "tied"), ids=some)
            rows = list(
                (dict(enumerate(rows)) | dict(zip(some.tolist(), new, strict=True))).values()
            )
        elif step == "delete":
            index.delete(some)
            live = [is_live and at not in some for at, is_live in enumerate(live)]
        elif step == "compact":
            index.compact()
        else:
            index.close()
            index = annidx.open(path, writable=True)
        [query], ids = twins.rows_of(type_, rng, 1, "tied"), np.flatnonzero(live)
        assert_guarantee(rows, query, "cosine", 7, index.search(query, 7), live)
        assert same(index.get(ids).vectors, [rows[at] for at in ids])
    index.verify()
    index.close()


def test_filters_groups_pages_and_neighbours(type_):
    rng = np.random.default_rng(0)
    rows, queries = twins.rows_of(type_, rng, 400, "tied"), twins.rows_of(type_, rng, 3, "tied")
    payloads = [{"n": n, "group": n % 7, "text": f"w{n % 5}"} for n in range(400)]
    index = annidx.build(rows[:390], metric="ip", payloads=payloads[:390])
    index.add(rows[390:], payloads=payloads[390:])
    query, numbers = queries[0], np.arange(400)
    order = index.search(query, 400).ids.tolist()
    pages = [index.search(query, 30, offset=at).ids.tolist() for at in range(0, 400, 30)]
    assert [id_ for page in pages for id_ in page] == order
    assert index.search(queries, 5, offset=2).ids[0].tolist() == order[2:7]
    for below in 3, 200:
        found = index.search(query, 9, where={"n": {"$lt": below}})
        assert_guarantee(rows, query, "ip", 9, found, numbers < below)
    assert index.search(query, 4, exclude=order[:40:2]).ids.tolist() == order[1:9:2]
    leaders = list({id_ % 7: id_ for id_ in reversed(order)}.values())
    assert index.search(query, 9, group_by="group").ids.tolist() == sorted(leaders, key=order.index)
    assert_guarantee(rows, rows[5], "ip", 6, index.neighbors(5, 6), numbers != 5)
    assert_guarantee(rows, query, "ip", 10, index.search(query, recall=0.9))
    assert set(index.search(query, 5, diversity=0.5).ids.tolist()) < set(order[:20])
    reach = index.search(query, 3).distances[-1]
    assert (index.search(query, 400, max_distance=reach).distances <= reach).all()
    assert pickle.loads(pickle.dumps(index)).search(query, 400).ids.tolist() == order
    assert index.search([], 3).ids.shape == (0, 3)


def test_beside_other_fields(type_):
    rng = np.random.default_rng(0)
    rows, dense = twins.rows_of(type_, rng, 200), rng.normal(size=(200, 4))
    has_one = np.arange(200) % 3 > 0
    column = [row if has else None for row, has in zip(rows, has_one, strict=True)]
    index = annidx.build({"dense": dense, "own": column}, metric="cosine", kind="flat")
    assert index.vector_fields["own"].type == type_
    assert_guarantee(rows, rows[0], "cosine", 8, index.search(rows[0], 8, using="own"), has_one)
    first = index.search(dense[1], 50).ids
    reranked = index.search(rows[1], 8, using="own", among=first)
    assert_guarantee(rows, rows[1], "cosine", 8, reranked, has_one & np.isin(range(200), first))
    for fusion in "rank", "score":
        assert index.search_fused({"dense": dense[1], "own": rows[1]}, fusion=fusion).ids[0] == 1
        fused = index.search_fused({"dense": dense[1:3], "own": rows[1:3]}, fusion=fusion)
        assert [one.ids[0] for one in fused] == [1, 2]
    index.set_vectors([0], {"own": rows[:1]})
    assert same(index.get([0, 3]).named_vectors["own"], [rows[0], None])


def test_warming_an_empty_field_readies_both_of_its_kernels(type_):
    warming._exercise_ragged.cache_clear()
    field, module = annidx.VectorField(type_), {"sparse": sparse_kind, "multi": multi_kind}[type_]
    with (
        mock.patch.object(module, "scan", wraps=module.scan) as scan,
        mock.patch.object(module, "search", wraps=module.search) as search,
    ):
        annidx.warm(annidx.create(vector_fields={"own": field}))
    assert (scan.called, search.called) == (True, True)


def test_pairs(type_):
    rows = twins.rows_of(type_, np.random.default_rng(0), 40, "tied")
    index = annidx.build(rows, metric="ip")
    if type_ == "multi":
        with pytest.raises(annidx.InputError, match="not symmetric"):
            index.pairs(-3.0)
        return
    true = np.array([twins.distances(rows, row, "ip") for row in rows])
    first, second, _ = index.pairs(-3.0)
    assert np.array_equal([first, second], np.nonzero(np.triu(true <= -3.0, 1)))


@pytest.fixture
def stored(tmp_path, type_):
    rng = np.random.default_rng(0)
    rows, queries = twins.rows_of(type_, rng, 1500, longest=3), twins.rows_of(type_, rng, 3)
    annidx.build(rows, metric="ip", path=tmp_path / "sound").close()
    return tmp_path / "sound", rows, queries


def test_damage_gives_an_error_or_the_right_answer(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "_SMALL_BYTES", 0)  # So that it is the kernels that check.
    sound, rows, queries = stored

    def plain(index):
        with in_numpy():
            return index.search(queries[0], 5).distances.tolist()

    reads = [
        lambda index: index.search(queries, 1500).distances.tolist(),
        lambda index: index.search(queries[0], 5).distances.tolist(),
        lambda index: index.search(queries[0], 1, recall=0.5).distances.tolist(),
        lambda index: index.search(queries[1], 9, among=range(0, 1500, 50)).distances.tolist(),
        lambda index: same(index.get(range(1500)).vectors, rows),
        plain,
    ]
    with annidx.open(sound) as index:
        expected = [read(index) for read in reads]
        places = [
            (Path(str(file)).name, array.ctypes.data - file.blocks.for_kernels()[0] + at)
            for file in index._store.read().files
            for array in file.unchecked.values()
            for at in {array.itemsize - 1, array.nbytes // 2 | array.itemsize - 1}
            if array.size
        ]
    for name, offset in places:
        path = shutil.copytree(sound, tmp_path / "damaged", dirs_exist_ok=True)
        content = bytearray((path / name).read_bytes())
        content[offset] ^= 0x40
        (path / name).write_bytes(content)
        for read, answer in zip(reads, expected, strict=True):
            with suppress(CorruptIndexError), annidx.open(path) as index:
                assert read(index) == answer
        with pytest.raises(CorruptIndexError), annidx.open(path) as index:
            index.verify()


def test_verify_notices_an_index_that_does_not_match_its_rows(type_):
    index = annidx.build(twins.rows_of(type_, np.random.default_rng(0), 300), metric="ip")
    kind = index._store.read().parts[0].segment.searcher
    name = {"sparse": "postings", "multi": "codes"}[type_]
    wrong = type(kind)(kind.vectors, {**kind.arrays, name: kind.arrays[name][::-1]}, kind.metric)
    with pytest.raises(CorruptIndexError, match="match"):
        wrong.verify()


def test_a_write_that_fails_at_any_sync_is_whole_or_absent(stored, tmp_path, monkeypatch):
    sound, rows, queries = stored
    for failing in range(100):
        path, syncs = shutil.copytree(sound, tmp_path / str(failing)), iter(range(1000))

        def sync(descriptor, failing=failing, syncs=syncs):
            if next(syncs) == failing:
                raise OSError(5, "Input/output error")

        with monkeypatch.context() as patch, suppress(annidx.StorageError):
            patch.setattr("os.fsync", sync)
            with annidx.open(path, writable=True) as index:
                index.add(rows[:200])
                index.compact()
        with annidx.open(path) as index:
            assert len(index) in (1500, 1700)
            kept = (rows + rows)[: len(index)]
            assert same(index.get(range(len(index))).vectors, kept)
            assert_guarantee(kept, queries[0], "ip", 5, index.search(queries[0], 5))
        if next(syncs) <= failing:
            break
    assert 3 < failing < 99
