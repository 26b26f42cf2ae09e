"""One flipped bit anywhere gives `CorruptIndexError` or the right answer, and is never copied."""

import shutil
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import annidx
from annidx import CorruptIndexError
from annidx.jit.decorators import kernel
from annidx.kernels import checksums
from annidx.kernels.checksums import BLOCK_BYTES, ROWS, Blocks, Guard, is_sound
from annidx.kernels.collector import new_collector
from annidx.kernels.numpy_scan import scan_in_numpy
from annidx.kernels.scan import ALL_ROWS
from annidx.kinds.graph import kind as graph_kind
from annidx.kinds.quantize import spec
from tests.storage.samples import FIXTURES
from tests.storage.test_damage import flipped
from tests.stores import contents, points, stored_arrays

COUNT = 1100


@pytest.fixture(autouse=True)
def _check_lazily(monkeypatch):
    """Otherwise files this small would be checked whole, and never by the kernels."""
    monkeypatch.setattr(checksums, "_SMALL_BYTES", 0)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


def naive_checksum(block, number, salt):
    products = (
        int(w) * int(m) for w, m in zip(block.view("<u4"), checksums._MULTIPLIERS, strict=True)
    )
    return (sum(products) + (number + 1) * salt) % 2**64 % (2**32 - 5)


@kernel
def is_sound_in_kernel(guard, address, size):
    return is_sound(guard, ROWS, address, size)


def test_numpy_and_kernels_agree_with_the_formula_and_notice_every_flipped_bit():
    blocks = np.random.default_rng(0).integers(256, size=(40, BLOCK_BYTES), dtype=np.uint8)
    sums = checksums.checksums(blocks, np.arange(40), 77)
    assert sums.tolist() == [naive_checksum(block, n, 77) for n, block in enumerate(blocks)]
    flips = np.packbits(np.eye(8 * BLOCK_BYTES, dtype=bool), axis=1)
    assert sums[0] not in checksums.checksums(blocks[0] ^ flips, np.zeros(len(flips), int), 77)

    blocks[33, 5] ^= 1
    guard, start = Guard(Blocks(blocks.ravel(), sums, 77, ValueError), None), blocks.ctypes.data
    spans = [
        (0, 33 * BLOCK_BYTES),
        (0, 33 * BLOCK_BYTES + 1),
        (34 * BLOCK_BYTES, 10**6),
        (34 * BLOCK_BYTES - 1, 2),
    ]
    sound = [is_sound_in_kernel(guard.address, start + at, size) for at, size in spans]
    assert sound == [True, False, True, False]


def rows_of(metric, dim):
    if metric == "hamming":
        return np.random.default_rng(0).integers(256, size=(COUNT, dim), dtype=np.uint8)
    return points(COUNT, dim) * (0.93 ** np.arange(dim)).astype("float32")


def calls(rows):
    def found(result):
        return [np.asarray(part).tolist() for part in result], result.payloads

    def items(got):
        return got.ids.tolist(), got.vectors.tolist(), got.payloads

    return [
        lambda index: found(index.search(rows[::7], 3)),
        lambda index: found(index.search(rows[5], 20, where={"n": {"$lt": 600}})),
        lambda index: found(index.search(rows[6], 5, among=range(9))),
        lambda index: found(index.neighbors([1, 500])),
        lambda index: found(index.search_text("w3")),
        lambda index: items(index.get(range(1, COUNT, 3))),
        lambda index: index.update([4], [{"n": 4}]),
        lambda index: index.update(range(1, COUNT), [{"more": 1}] * (COUNT - 1)),
        lambda index: index.index_text([]),
        lambda index: index.compact(),
        contents,
    ]


@pytest.mark.parametrize(
    ("kind", "metric", "dim"),
    [
        ("flat", "l2", 16),
        ("flat", "hamming", 16),
        ("cluster", "l2", 96),
        ("graph", "l2", 32),
        ("bbd", "l2", 3),
        ("ring", "l2", 6),
    ],
)
def test_a_flipped_bit_gives_an_error_or_the_right_answer(kind, metric, dim, tmp_path, monkeypatch):
    monkeypatch.setattr(graph_kind, "FEWEST_ROWS", 1)
    for name, value in ("_RANDOM_READ", 1.0), ("_ROTATION_VALUE", 0.0):  # Makes levels pay.
        monkeypatch.setattr(spec, name, value)
    rows, path, copy = rows_of(metric, dim), tmp_path / "index", tmp_path / "copy"
    payloads = [{"n": n, "text": f"w{n % 9}"} for n in range(COUNT)]
    annidx.build(
        rows, path=path, kind=kind, metric=metric, payloads=payloads, text_fields=["text"]
    ).delete([0])
    with annidx.open(shutil.copytree(path, copy), writable=True) as sound:
        before = contents(sound)
        expected = [call(sound) for call in calls(rows)]
    places = [place for _, place in sorted(stored_arrays(path).items()) if place[2]]

    def assert_safe(file, offset, bit):
        shutil.rmtree(copy)
        with flipped(file, offset, 1 << bit):
            shutil.copytree(path, copy)
        with annidx.open(copy, writable=True) as index:
            with suppress(CorruptIndexError):
                index.save(tmp_path / "saved", overwrite=True)
                saved = annidx.open(tmp_path / "saved")
                saved.verify()
                assert contents(saved) == before
            for call, right in zip(calls(rows)[:6], expected, strict=False):
                with suppress(CorruptIndexError):
                    assert call(annidx.open(copy)) == right
            with suppress(CorruptIndexError):
                assert [call(index) for call in calls(rows)[6:]] == expected[6:]

    @settings(max_examples=12)
    @given(st.sampled_from(places), st.floats(0, 1, exclude_max=True), st.integers(0, 7))
    def check(place, share, bit):
        assert_safe(place[0], place[1] + int(share * place[2]), bit)

    check()
    # A search that ranks every row reads all that kernels check, and so must meet any damage there.
    for name in {
        "vectors",
        "kind/blocks",
        "kind/lines",
        "kind/bounds",
        "kind/leaves",
    } & stored_arrays(path).keys():
        file, start, size = stored_arrays(path)[name]
        for queries in (rows[0], rows[:9]) if size else ():
            with flipped(file, start + size // 2, 1), pytest.raises(CorruptIndexError, match=name):
                annidx.open(path).search(queries, COUNT)


def test_a_search_checks_little_more_than_it_reads(tmp_path):
    annidx.build(
        points(30_000, 3), path=tmp_path, kind="bbd", payloads=[{"a": "b" * 30}] * 30_000
    ).close()
    index = annidx.open(tmp_path)
    assert index.search([0, 0, 0], 3).payloads == [{"a": "b" * 30}] * 3
    for name in "rows", "payloads":
        file = index._store.read().flushed[0].segment.stored[name].file
        assert file.blocks.unchecked_bytes > 0.75 * file.size


def test_numpy_checks_what_it_scans_before_kernels_are_compiled(tmp_path):
    annidx.build(points(900), path=tmp_path, kind="flat").close()
    file, start, size = stored_arrays(tmp_path)["vectors"]
    with flipped(file, start + size - 1, 1):
        segment = annidx.open(tmp_path)._store.read().flushed[0].segment
        best = new_collector(1, 1)._replace(guard=segment.guard.address)
        scan_in_numpy(0, segment.vectors, np.arange(5), np.zeros((1, 4)), best)
        for rows in ALL_ROWS, np.array([899]):
            with pytest.raises(CorruptIndexError, match="vectors"):
                scan_in_numpy(0, segment.vectors, rows, np.zeros((1, 4)), best)


@pytest.mark.parametrize("version", [1, 2])
def test_no_proof_rests_on_unchecked_bytes_of_an_earlier_format(version, tmp_path):
    shutil.unpack_archive(FIXTURES / f"format-{version}-bbd.tar.xz", tmp_path, filter="data")
    path = min(tmp_path.glob("*l2*")) / "index"
    for name in "vectors", "kind/bounds", "kind/leaves":
        with flipped(*stored_arrays(path)[name][:2]), pytest.raises(CorruptIndexError, match=name):
            annidx.open(path).search(np.zeros(20))
