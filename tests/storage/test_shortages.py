"""Running out of descriptors or address space is no damage, and leaves nothing behind."""

import errno
import os
from contextlib import contextmanager, suppress
from itertools import count

import lmdb
import pytest

import annidx
from tests.stores import contents, in_child, points

resource = pytest.importorskip("resource", reason="needs limits on a process")


@contextmanager
def descriptors_left(number):
    before, taken = resource.getrlimit(resource.RLIMIT_NOFILE), []
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    with suppress(OSError):
        while True:
            taken.append(os.dup(0))
    for _ in range(number):
        os.close(taken.pop())
    try:
        yield
    finally:
        for descriptor in taken:
            os.close(descriptor)
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def refusals(work):
    """Give the work one more descriptor each time, and yield whenever that is too few."""
    for number in count():
        try:
            with descriptors_left(number):
                work()
        except annidx.StorageError as error:
            found = error.errno
        else:
            return
        yield found


def test_opening_without_descriptors_is_no_damage(tmp_path):
    expected = contents(annidx.build(points(9), path=tmp_path, kind="flat"))
    assert set(refusals(lambda: annidx.open(tmp_path))) == {errno.EMFILE}
    assert contents(annidx.open(tmp_path)) == expected


def test_a_build_without_descriptors_leaves_no_folder(tmp_path):
    annidx.build(points(9), kind="flat")
    path, refused = tmp_path / "a" / "b" / "index", 0
    for number in refusals(lambda: annidx.build(points(9), path=path, kind="flat", overwrite=True)):
        assert number == errno.EMFILE
        assert not list(tmp_path.iterdir()) or len(annidx.open(path)) == 9
        refused += 1
    assert refused > 2


def test_a_refused_build_leaves_none_of_the_folders_that_it_made(tmp_path):
    (tmp_path / "mine").mkdir()
    with pytest.raises(annidx.InputError, match="NaN"):
        annidx.build([[float("nan")]], path=tmp_path / "mine" / "a" / "b", kind="flat")
    assert list(tmp_path.rglob("*")) == [tmp_path / "mine"]


def test_a_map_that_does_not_fit_is_no_damage(tmp_path, monkeypatch):
    annidx.build(points(9), path=tmp_path, kind="flat")
    real = lmdb.open

    def open_too_large():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 40, 1 << 40))
        monkeypatch.setattr(lmdb, "open", lambda *a, **k: real(*a, **k | {"map_size": 1 << 41}))
        with pytest.raises(annidx.StorageError) as refusal:
            annidx.open(tmp_path)
        assert refusal.value.errno == errno.ENOMEM

    in_child(open_too_large)
