"""The work and the memory that writes take."""

import math
import tracemalloc

import numpy as np
import pytest

import annidx
from annidx.api.checks import intake
from annidx.engine import builder
from tests.stores import points


@pytest.fixture
def flushed(monkeypatch):
    """The size of each segment that is built."""
    sizes, flush = [], builder.indexed_segment

    def counting(pieces, *more, **options):
        sizes.append(sum(map(len, pieces)))
        return flush(pieces, *more, **options)

    monkeypatch.setattr(builder, "indexed_segment", counting)
    return sizes


@pytest.mark.usefixtures("short_buffer")
@pytest.mark.parametrize("sizes", [[1] * 1000, [10] * 300, range(1, 80), range(80, 0, -1)])
def test_a_stream_rebuilds_each_row_a_few_times_and_leaves_few_segments(flushed, sizes):
    index, most = annidx.create(kind="flat"), 0
    for size in sizes:
        index.add(points(size))
        most = max(most, index.info()["segments"])
    assert sum(flushed) <= len(index) * math.log(len(index), 3)
    assert most <= 1.5 * math.log2(len(index))


def test_an_index_in_use_keeps_its_new_rows_together():
    index = annidx.build(points(30_000), kind="flat")
    for start in range(0, 10_000, 200):
        index.upsert(points(200), ids=range(start, start + 200))
        assert index.info()["segments"] == 2


def test_small_writes_rebuild_nothing(flushed):
    index = annidx.build(points(1000), kind="flat")
    for number in range(50):
        index.upsert(points(1), ids=[number])
        index.delete([500 + number])
    assert flushed == [1000]


def test_a_mostly_deleted_segment_gives_its_space_back(path):
    index = annidx.build(points(50_000, 16), kind="flat", path=path)
    before = index.info()["bytes"]
    index.delete(range(40_000))
    assert sum(file.stat().st_size for file in path.iterdir()) < before / 3


def test_full_segments_are_left_alone(flushed, monkeypatch):
    monkeypatch.setattr(builder, "SEGMENT_VECTOR_BYTES", 1000 * 16)
    index = annidx.build(points(2400), kind="flat")
    index.compact()
    index.add(points(9000))
    assert flushed == [800] * 3 + [1000] * 9
    index.add(points(100))
    index.compact()
    assert flushed[12:] == [900]


def test_large_payloads_flush_the_write_buffer_and_split_segments(flushed, monkeypatch):
    monkeypatch.setattr(builder, "SEGMENT_TEXT_BYTES", 3 << 20)
    monkeypatch.setattr(intake, "PIECE_BYTES", 1 << 20)
    index, payload = annidx.create(kind="flat"), {"text": "x" * (1 << 20)}
    index.add(points(7), payloads=[payload] * 7)
    assert flushed == [3, 3, 1]
    assert index.get(range(7)).payloads == [payload] * 7


def test_a_memory_map_is_built_in_bounded_memory(tmp_path, path, monkeypatch):
    monkeypatch.setattr(builder, "SEGMENT_VECTOR_BYTES", 1 << 20)
    monkeypatch.setattr("annidx.api.checks.vectors.PIECE_BYTES", 1 << 17)
    np.save(tmp_path / "wide.npy", points(100_000, 64).astype(np.float16))
    mapped = np.load(tmp_path / "wide.npy", mmap_mode="r")
    annidx.build(mapped[:5000], kind="flat")  # The compiler's memory is not the build's.
    tracemalloc.start()
    index = annidx.build(mapped, path=path, kind="flat", payloads=(None for _ in range(100_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes
    assert index.search(mapped[99_999], k=1).ids.tolist() == [99_999]


def test_opening_and_searching_copy_no_vectors(path):
    vectors = points(50_000, 64)
    annidx.build(vectors, path=path, kind="flat").search(vectors[0])
    tracemalloc.start()
    annidx.open(path).search(vectors[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes / 10
