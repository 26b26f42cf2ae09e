"""Damage to a closed index gives an error that names the file: no signal, and no wrong items."""

import mmap
import os
import pickle
import shutil
from contextlib import contextmanager, suppress

import lmdb
import numpy as np
import pytest

import annidx
from annidx import CorruptIndexError
from annidx.storage import catalog
from tests.stores import contents, every_kind, in_child, points, small_leaves, stored_arrays


def make(path, kind="flat"):
    ids, payloads = [f"id {n}" for n in range(60)], [{"n": n} for n in range(60)]
    settings = small_leaves(kind)
    with annidx.build(points(60), path=path, ids=ids, payloads=payloads, **settings) as index:
        index.add(points(2), ids=["a", "b"], payloads=payloads[:2])
        index.delete(["id 3"])
        index.add(points(1), ids=["c"])
    return next(path.glob("*.segment"))


@contextmanager
def flipped(file, offset, bits=0xFF):
    def flip():
        with file.open("r+b", buffering=0) as stream:
            stream.seek(offset)
            (byte,) = stream.read(1)
            stream.seek(offset)
            stream.write(bytes([byte ^ bits]))

    flip()
    yield
    flip()


def test_a_lost_file_is_named(tmp_path):
    for file in make(tmp_path), tmp_path / catalog.CATALOG, tmp_path / catalog.CHANGES:
        whole = file.read_bytes()
        file.unlink()
        with pytest.raises(CorruptIndexError, match=f"{file.name} is missing"):
            annidx.open(tmp_path)
        file.write_bytes(whole)


def test_verify_finds_a_changed_byte_anywhere_in_a_segment(tmp_path):
    make(tmp_path)
    index = annidx.open(tmp_path)
    for file, start, size in stored_arrays(tmp_path).values():
        for offset in start, start + size - 1, start + size, file.stat().st_size - 1:
            with flipped(file, offset, 1), pytest.raises(CorruptIndexError, match=file.name):
                index.verify()
    index.verify()


@every_kind
def test_vectors_that_became_nan_give_no_made_up_answer(kind, tmp_path):
    make(tmp_path, kind)
    file, offset, _ = stored_arrays(tmp_path)["vectors"]
    np.memmap(file, np.float32, "r+", offset, 60 * 4)[:] = np.nan
    index = annidx.open(tmp_path)
    for query in points(1)[0], points(2):
        with pytest.raises(CorruptIndexError, match=file.name):
            index.search(query)


@pytest.mark.parametrize("count", [60, 300], ids=["items move", "payloads are replaced"])
def test_damage_is_never_copied_under_a_new_checksum(count, tmp_path):
    annidx.build(points(count), path=tmp_path / "a", kind="flat").delete([0])
    file, offset, _ = stored_arrays(tmp_path / "a")["vectors"]
    with flipped(file, offset + 20, 1):
        index = annidx.open(tmp_path / "a", writable=True)
        for copy in (
            lambda: index.update(range(1, count), [{"a": 1}] * (count - 1)),
            index.compact,
            lambda: index.save(tmp_path / "b"),
            lambda: pickle.dumps(index.snapshot()),
            index.verify,
        ):
            with pytest.raises(CorruptIndexError, match=file.name):
                copy()


def test_any_changed_byte_of_the_catalog_is_named_or_harmless(tmp_path):
    make(tmp_path)
    file, before = tmp_path / catalog.CATALOG, contents(annidx.open(tmp_path))
    with lmdb.open(str(file), subdir=False, lock=False, readonly=True) as env, env.begin() as txn:
        records, page = [key + value for key, value in txn.cursor()], env.stat()["psize"]
    whole = file.read_bytes()
    last = max(start for start in range(0, len(whole), page) if records[-2] in whole[start:][:page])
    headers = [*range(160), *range(page, page + 160), *range(last, last + 32)]
    named = 0
    for offset in [*headers, *np.flatnonzero(np.frombuffer(whole, np.uint8))[::7].tolist()]:
        with flipped(file, offset):
            try:
                after = contents(annidx.open(tmp_path))
            except CorruptIndexError as error:
                named, after = named + 1, before if file.name in str(error) else error
        assert after == before
    assert named > 100


def test_a_changed_byte_of_any_record_is_found(tmp_path):
    make(tmp_path)
    index, file = annidx.open(tmp_path), tmp_path / catalog.CATALOG

    def put(key, value):
        with lmdb.open(str(file), subdir=False, lock=False) as env, env.begin(write=True) as txn:
            txn.put(key, value)

    with lmdb.open(str(file), subdir=False, lock=False) as env, env.begin() as txn:
        records = dict(txn.cursor())
    assert len(records) == 6
    for key, value in records.items():
        put(key, value[:-1] + bytes([value[-1] ^ 1]))
        with pytest.raises(CorruptIndexError, match=f"{file.name}.*{key.decode()}"):
            index.verify()
        put(key, value)


def test_a_catalog_is_not_cut_short_unnoticed_even_by_an_unused_page(tmp_path):
    index, file = annidx.build(points(5), path=tmp_path, kind="flat"), tmp_path / catalog.CATALOG
    for _ in range(12):
        index.add(points(1))
        whole = file.read_bytes()
        os.truncate(file, len(whole) - 1)
        with pytest.raises(CorruptIndexError, match=file.name):
            annidx.open(tmp_path)
        file.write_bytes(whole)


def test_damage_that_only_a_write_would_meet_kills_nothing(tmp_path):
    make(tmp_path)
    file, flags_of_the_free_list, has_duplicates = tmp_path / catalog.CATALOG, 44, 4

    def write():
        with suppress(CorruptIndexError):
            annidx.open(tmp_path, writable=True).delete(["a"])

    with (
        flipped(file, flags_of_the_free_list, has_duplicates),
        flipped(file, mmap.PAGESIZE + flags_of_the_free_list, has_duplicates),
    ):
        in_child(write)


def test_a_catalog_that_lost_its_last_commit_is_noticed(tmp_path):
    index = annidx.build(points(5), path=tmp_path / "a", kind="flat")
    index.delete([0])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    index.delete([1])
    shutil.copy(tmp_path / "b" / catalog.CATALOG, tmp_path / "a")
    with pytest.raises(CorruptIndexError, match="last commit is missing"):
        annidx.open(tmp_path / "a")


@pytest.mark.parametrize("name", [catalog.CATALOG, catalog.CHANGES, "*.segment"])
@pytest.mark.parametrize("harm", [os.unlink, lambda file: os.truncate(file, 3)])
def test_overwrite_replaces_a_damaged_index(name, harm, tmp_path):
    make(tmp_path)
    harm(next(tmp_path.glob(name)))
    with pytest.raises(annidx.IndexExistsError):
        annidx.build(points(5), path=tmp_path, kind="flat")
    annidx.build(points(5), path=tmp_path, kind="flat", overwrite=True).verify()
    assert len(list(tmp_path.glob("*.segment"))) == 2  # Its ids and its vectors.


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, suppress(annidx.FormatVersionError):
        patch.setattr(catalog, "FORMAT_VERSION", 99)
        make(tmp_path)
    with pytest.raises(annidx.FormatVersionError, match=r"version 99.*upgrade"):
        annidx.open(tmp_path)
