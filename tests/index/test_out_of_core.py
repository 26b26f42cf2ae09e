"""Indexes that do not stay in memory: the same answers from few bytes, and builds in little."""

import ctypes
import errno
import itertools
import pickle
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import annidx
from annidx.kernels import resources, scratch
from annidx.kinds.graph import kind, layout
from annidx.storage import system
from tests.graph.harness import view
from tests.kinds.test_quantized import embeddings

COUNT, DIM = 12_000, 128
QUERIES, ROWS = np.split(embeddings(COUNT + 20, DIM).astype(np.float32), [20])
WORDS = np.random.default_rng(0).zipf(1.3, (COUNT, 24)) % 5000
PAYLOADS = [
    {
        "lot": n % 100,
        "name": f"item {n}",
        "at": f"2024-01-{n % 28 + 1:02}",
        "text": " ".join(map("w{}".format, own)),
    }
    for n, own in enumerate(WORDS)
]


@pytest.fixture(scope="module", autouse=True)
def _small_graphs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind, "FEWEST_ROWS", 500)
        patch.setattr("annidx.search.graph_search.TREES_OVERRUN", float("inf"))
        patch.setattr("annidx.kernels.checksums._SMALL_BYTES", 0)
        patch.setattr("annidx.engine.ids_on_disk._WHOLE_FROM_SHARE", 1 / 32)
        yield


def limit_memory(monkeypatch, size):
    """As a container would. Modules hold the function itself, so its sources are replaced."""
    monkeypatch.setattr(resources, "_numbers", lambda file: [size] * (file.name == "memory.max"))
    resources.usable_memory.cache_clear()


@pytest.fixture(autouse=True)
def _true_memory():
    yield
    resources.usable_memory.cache_clear()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path, ids = tmp_path_factory.mktemp("large") / "index", [f"é{n}" for n in range(COUNT)]
    settings = {"kind": "graph", "text_fields": ["text"], "path": path}
    with annidx.build(ROWS[:-600], ids=ids[:-600], payloads=PAYLOADS[:-600], **settings) as index:
        index.add(ROWS[-600:-9], ids=ids[-600:-9], payloads=PAYLOADS[-600:-9])
        index.add(ROWS[-9:], ids=ids[-9:], payloads=PAYLOADS[-9:])
        index.delete(ids[5:9])
    return path


CALLS = {
    "recall": lambda index: index.search(QUERIES[0], recall=0.9),
    "exact": lambda index: index.search(QUERIES[1]),
    "eps": lambda index: index.search(QUERIES[2], eps=0.3),
    "where": lambda index: index.search(QUERIES[3], where={"lot": 7}, recall=0.9),
    "string": lambda index: index.search(QUERIES[3], where={"name": "item 77"}),
    "among": lambda index: index.search(QUERIES[4], among=["é3", "é5", "é11990", "none"]),
    "text": lambda index: index.search_text("w70 w4000 unknown"),
    "phrase": lambda index: index.search_text("w1 w2", match="phrase"),
    "get": lambda index: index.get(["é11999", "é0", "é", "é6", "ê"], missing="skip"),
}
WIDE_CALLS = {
    "batch": lambda index: index.search(QUERIES, recall=0.9),
    "dates": lambda index: index.page({"at": {"$lte": "2024-01-02"}}, order_by="-lot"),
    "contains": lambda index: index.search(QUERIES[0], where={"name": {"$contains": "m 119"}}),
    "many ids": lambda index: index.get([f"é{n}" for n in range(10, 900)]),
}


def checked_share(index):
    files = index._store.read().files
    return 1 - sum(file.blocks.unchecked_bytes for file in files) / sum(one.size for one in files)


@pytest.mark.parametrize("name", CALLS | WIDE_CALLS)
def test_an_answer_does_not_depend_on_where_the_index_lies(path, name):
    call = (CALLS | WIDE_CALLS)[name]
    wanted, found = call(annidx.open(path)), call(index := annidx.open(path, resident=False))
    assert_array_equal(found.ids, wanted.ids)
    assert len(found.ids)
    assert found.payloads == wanted.payloads
    if name in CALLS:  # Whatever is read is checked, so this is all that was read but the nodes.
        assert checked_share(index) < 0.06


@pytest.mark.parametrize("name", CALLS)
def test_no_answer_rests_on_a_byte_that_was_not_checked(path, name, tmp_path):
    """Every block that the call has not checked is spoilt, and the call is made again."""
    index = annidx.open(copy := shutil.copytree(path, tmp_path / "copy"), resident=False)
    wanted = CALLS[name](index)
    wanted, snapshot = (wanted.ids.tolist(), wanted.payloads), index._store.read()
    for file in set(snapshot.files) - set(snapshot.graph.layers):
        blocks = np.memmap(copy / file.name, np.uint8, "r+", shape=file.blocks._blocks.shape)
        blocks[~file.blocks._sound] = 0xA5
    found = CALLS[name](index)
    assert (found.ids.tolist(), found.payloads) == wanted


def test_integer_ids_are_found_by_bisecting_on_the_disk(tmp_path):
    ids = np.random.default_rng(0).permutation(40_000) * 3
    annidx.build(np.zeros((40_000, 1), np.float32), ids=ids, path=tmp_path, kind="flat").close()
    index = annidx.open(tmp_path, resident=False)
    assert index.get([0, 1, 119_997, -5, 300, 10**9], missing="skip").ids.tolist() == [
        0,
        119_997,
        300,
    ]
    assert checked_share(index) < 0.15


@pytest.mark.skipif(not system.PAGER, reason="this system takes no requests for pages")
def test_a_walk_asks_for_each_node_and_row_before_it_reads_it(path, monkeypatch):
    asked = []
    record = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_ssize_t, ctypes.c_ssize_t, ctypes.c_int)(
        lambda address, size, _: asked.append((address, size)) or 0
    )
    monkeypatch.setattr(system, "PAGER", ctypes.cast(record, ctypes.c_void_p).value)
    (index := annidx.open(path, resident=False)).search(QUERIES[0], recall=0.9)
    asked.clear()
    found, snapshot = index.search(QUERIES[1], recall=0.9), index._store.read()
    segment = snapshot.flushed[0].segment
    for row in set(segment.ids.whole.find(found.ids).tolist()) - {-1}:
        assert any(0 <= segment.vectors[row].ctypes.data - start < size for start, size in asked)
    nodes = view(index).graph.layers.base.nodes
    assert 5 < sum(0 <= start - nodes.ctypes.data < nodes.nbytes for start, _ in asked) < 150
    asked.clear()
    annidx.open(path).search(QUERIES[1], recall=0.9)
    assert not asked


def test_residency_follows_the_size_of_the_whole_index(path, tmp_path, monkeypatch):
    size = annidx.open(path).info()["bytes"]
    assert [annidx.open(path, resident=own).info()["resident"] for own in (None, False)] == [
        True,
        False,
    ]
    limit_memory(monkeypatch, size)  # Each file fits, but not all.
    assert [annidx.open(path, resident=own).info()["resident"] for own in (None, True)] == [
        False,
        True,
    ]
    assert pickle.loads(pickle.dumps(annidx.open(path, resident=True))).info()["resident"]
    with pytest.raises(annidx.InputError, match="resident must be True, False or None"):
        annidx.open(path, resident="no")

    limit_memory(monkeypatch, 1 << 20)
    writer, reader = annidx.build(ROWS[:200], path=tmp_path, kind="flat"), annidx.open(tmp_path)
    assert (writer.info()["resident"], reader.info()["resident"]) == (True, True)
    writer.add(ROWS[200:2000])
    for index in writer, reader:
        assert not index.info()["resident"]
        assert index.search(ROWS[1999], 1).ids == [1999]
    writer.delete(range(100, 2000))
    writer.compact()
    assert (writer.info()["resident"], reader.info()["resident"]) == (True, True)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_graph_is_built_kept_and_copied_without_holding_its_nodes(tmp_path, monkeypatch):
    limit_memory(monkeypatch, 4 << 20)
    monkeypatch.setattr(scratch, "SPOOLED_BYTES", 1 << 16)
    monkeypatch.setattr("annidx.kernels.pieces._RUN_BYTES", 100_000)
    monkeypatch.setattr("annidx.kinds.graph.layers._NODES_AT_ONCE", 256)
    monkeypatch.setattr("annidx.kinds.graph.candidates._FEWEST_ROWS_PER_RANGE", 256)
    monkeypatch.setattr(layout, "FEWEST_NUMBER_BITS", 28)  # As in a graph of 200 million.
    batches = (ROWS[at : at + 700] for at in range(0, COUNT, 700))
    index = annidx.build(batches, kind="graph", path=tmp_path / "index")
    assert (index.info()["segments"], index.info()["resident"]) == (14, False)
    assert view(index).stored.size == COUNT
    assert view(index).stored.number_bits == 28

    index.add(ROWS[:300] + 0.01)
    index.delete(range(0, COUNT, 5))
    index.close()
    index = annidx.open(tmp_path / "index")
    assert view(index).stored.size == len(index)
    kth = index.search(QUERIES).distances[:, -1:]
    assert (index.search(QUERIES, recall=0.95).distances <= kth).mean() > 0.9
    nodes = view(index).graph.layers.base.nodes.nbytes
    assert peak_of(lambda: view(index).graph.layers.verify()) < nodes / 10
    flattened = view(index).graph.layers.flattened()
    assert peak_of(lambda: all(len(run) for run in flattened.runs())) < nodes / 10
    assert {file.name.partition(".")[2] for file in (tmp_path / "index").iterdir()} <= {
        "segment",
        "catalog",
        "changes",
        "queue",
        "writer",
    }


def test_a_full_disk_or_too_little_memory_is_explained_and_loses_nothing(tmp_path, monkeypatch):
    index = annidx.build(ROWS[:1000], path=tmp_path / "index", kind="cluster")
    limit_memory(monkeypatch, 400_000)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(scratch.tempfile, "TemporaryFile", full)
        with pytest.raises(annidx.StorageError, match="the disk is full"):
            index.compact(kind="graph")
    with pytest.raises(MemoryError, match=r"12,000 rows \(the vectors take 0\.00614 GB"):
        annidx.build(ROWS)
    with pytest.raises(MemoryError, match="without a path"):
        annidx.build(itertools.repeat(ROWS[0]))
    limit_memory(monkeypatch, 40_000)
    monkeypatch.setattr("annidx.engine.builder._VECTOR_SHARE", 100)
    with pytest.raises(MemoryError, match=r"graph needs .* nothing was changed"):
        index.compact(kind="graph")
    index.verify()
    assert (index.kind, len(index), len(list((tmp_path / "index").glob("*.segment")))) == (
        "cluster",
        1000,
        len(index._store.read().files),
    )


def test_an_iterator_yields_vectors_batches_or_frames(monkeypatch):
    monkeypatch.setattr("annidx.api.checks.streams._BYTES_PER_BATCH", 40)
    monkeypatch.setattr("annidx.api.checks.vectors.PIECE_BYTES", 40)

    def reused():
        yield [0, 1]
        buffer = np.empty((3, 2), np.float32)
        for start in 2, 8:
            buffer.flat = np.arange(start, start + 6)
            yield buffer
        yield np.empty((0, 2))
        yield 14.0, 15.5

    index = annidx.build(reused())
    assert index.add(iter([[16, 17]])).tolist() == [8]
    assert index.add(iter([])).tolist() == []
    assert index.get(range(9)).vectors.ravel().tolist() == [*range(15), 15.5, 16, 17]
    frame = pd.DataFrame({"x": [1.0], "y": [2.0]})
    assert annidx.build(iter([frame, frame])).info()["columns"] == ["x", "y"]
    for pieces, problem in (
        ([frame, frame[["y", "x"]]], r"starts at row 1 has the columns \['y', 'x'\]"),
        ([[[1, 2], [3, 4]], [1, 2, 3]], "row 2 of the vectors has 3 values, but the first has 2"),
        ([[1, 2], [[3, 4], [5, "x"]]], "row 2 of the vectors holds 'x'"),
        ([[1, 2], [[3, 4], [5]]], "starts at row 1 is ragged"),
        ([[1, 2], [3, np.nan]], "row 1 holds NaN"),
        ([1.0, 2.0], "at row 0 it gave the shape"),
        ([], "vectors is empty"),
    ):
        with pytest.raises(annidx.InputError, match=problem):
            annidx.build(iter(pieces))


def test_saving_and_verifying_show_their_progress(tmp_path, capsys):
    index = annidx.build(ROWS[:600], kind="graph", progress=True)
    assert "Linking: 100%" in capsys.readouterr().err
    index.save(tmp_path, progress=True)
    assert "Copying: 100%" in capsys.readouterr().err
    index.verify(progress=True)
    assert "Verifying: 100%" in capsys.readouterr().err
