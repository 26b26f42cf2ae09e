"""No write and no copy makes an index more readable than its user left it."""

import os

import pytest

import annidx
from tests.stores import needs_posix, points

pytestmark = needs_posix("Windows has no modes")


@pytest.fixture(autouse=True)
def _usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def built(path, file_mode=0o644, folder_mode=0o755):
    annidx.build(points(300), path=path, kind="flat").close()
    for file in path.iterdir():
        file.chmod(file_mode)
    path.chmod(folder_mode)
    return annidx.open(path, writable=True)


def modes(path):
    return path.stat().st_mode & 0o777, {file.stat().st_mode & 0o777 for file in path.iterdir()}


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_writes_keep_the_mode_of_the_files(mode, tmp_path):
    index = built(tmp_path, mode)
    for write in (
        lambda: index.add(points(1)),
        lambda: index.add(points(500)),
        lambda: index.update(range(801), [{"a": "b"}] * 801),
        index.compact,
        lambda: annidx.build(points(9), path=tmp_path, kind="flat", overwrite=True),
    ):
        write()
        assert modes(tmp_path) == (0o755, {mode})


@pytest.mark.parametrize(
    ("source", "copy"),
    [
        ((0o644, 0o755), (0o755, {0o644})),
        ((0o600, 0o755), (0o755, {0o600})),
        ((0o644, 0o700), (0o700, {0o600})),
    ],
)
def test_a_copy_is_as_private_as_its_source(source, copy, tmp_path):
    index = built(tmp_path / "source", *source)
    for name, each in ("saved", index), ("snapshot", index.snapshot()):
        each.save(tmp_path / name)
        assert modes(tmp_path / name) == copy


def test_a_copy_is_as_private_as_what_it_replaces(tmp_path):
    built(tmp_path / "backup", 0o600)
    built(tmp_path / "source").save(tmp_path / "backup", overwrite=True)
    assert modes(tmp_path / "backup") == (0o755, {0o600})


@pytest.mark.skipif(getattr(os, "geteuid", lambda: 1)() != 0, reason="needs to change owners")
def test_new_files_keep_the_owner_and_the_group(tmp_path):
    index = built(tmp_path, 0o640)
    for file in tmp_path.iterdir():
        os.chown(file, 1234, 5678)
    index.add(points(500))
    index.close()
    assert {(file.stat().st_uid, file.stat().st_gid) for file in tmp_path.iterdir()} == {
        (1234, 5678)
    }
