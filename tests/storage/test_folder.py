"""Paths: what is an index, what is left alone, and what open handles follow."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

import annidx
from annidx.engine import folder_store
from tests.stores import in_child, needs_posix, points


def build(path, count=5, dim=4, **more):
    return annidx.build(points(count, dim), path=path, kind="flat", **more)


@pytest.fixture
def untrusting(monkeypatch):
    monkeypatch.setattr(folder_store, "TRUST_SECONDS", 0)


def test_a_path_that_is_no_index_is_left_alone(tmp_path):
    file = tmp_path / "notes.txt"
    file.write_text("mine")
    for path in tmp_path, file, file / "below", tmp_path / "absent":
        with pytest.raises(annidx.IndexNotFoundError, match="no index at"):
            annidx.open(path, writable=True)
    for path in tmp_path, file:
        with pytest.raises(annidx.IndexExistsError, match="choose another path"):
            build(path, overwrite=True)
        with pytest.raises(annidx.IndexExistsError, match="choose another path"):
            annidx.create(path=path, exist_ok=True)
    with pytest.raises(annidx.StorageError, match="cannot create"):
        build(file / "below")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "mine")


def test_any_spelling_of_a_path_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "empty").mkdir()
    paths = ["a/b/c", "町 の/", b"bytes", "~/home", tmp_path / "empty"]
    indexes = [build(path) for path in paths]
    assert [len(annidx.open(path)) for path in paths] == [5] * 5
    assert (tmp_path / "home").is_dir()
    monkeypatch.chdir("a")
    assert [index.add(points(1)).tolist() for index in indexes] == [[5]] * 5


def test_open_handles_follow_an_overwrite(tmp_path):
    writer = build(tmp_path, metadata={"old": True})
    reader, view = annidx.open(tmp_path), writer.snapshot()
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(annidx.IndexExistsError, match="overwrite=True"):
        build(tmp_path)
    build(tmp_path, 2, 7, metric="cosine", ids=["a", "b"], overwrite=True)
    writer.add(points(1, 7), ids=["c"])
    assert (reader.dim, reader.metric, reader.metadata) == (7, "cosine", {})
    assert sorted(reader.search(points(1, 7)[0]).ids) == ["a", "b", "c"]
    assert len(view.search(points(1)[0]).ids) == 5
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_exist_ok_opens_an_index_unless_it_differs(tmp_path):
    annidx.create(path=tmp_path, metric="euclidean", exist_ok=True).add([[1, 2]])
    assert len(annidx.create(path=tmp_path, exist_ok=True)) == 1
    assert annidx.create(2, path=tmp_path, dtype=float, exist_ok=True).writable
    different = {
        "dim": 3,
        "metric": "ip",
        "kind": "ring",
        "id_type": str,
        "dtype": "float32",
        "options": {"seed": 1},
    }
    for name, value in different.items():
        with pytest.raises(annidx.InputError, match=f"has {name}"):
            annidx.create(path=tmp_path, exist_ok=True, **{name: value})


@pytest.mark.usefixtures("untrusting")
@needs_posix("Windows cannot move a folder whose files are open")
def test_a_reader_follows_a_folder_or_link_that_is_replaced_from_outside(tmp_path):
    link, first, second = (tmp_path / name for name in ("link", "first", "second"))
    build(first, 5), build(second, 6)
    link.symlink_to(first)
    direct, linked = annidx.open(first), annidx.open(link)
    link.unlink()
    link.symlink_to(second)
    assert (len(direct), len(linked)) == (5, 6)
    shutil.rmtree(first)
    with pytest.raises(annidx.IndexNotFoundError):
        len(direct)
    second.rename(first)
    assert len(direct) == 6


@needs_posix("Windows cannot move a folder whose files are open")
def test_a_write_never_lands_in_a_folder_that_was_swapped_under_it(tmp_path):
    index = build(tmp_path / "live")
    build(tmp_path / "next", 6)

    def swap_inside():
        with index.transaction():
            index.delete([0])
            (tmp_path / "live").rename(tmp_path / "old")
            (tmp_path / "next").rename(tmp_path / "live")

    with pytest.raises(annidx.StorageError, match="replaced"):
        swap_inside()
    index.verify()
    assert (len(index), len(annidx.open(tmp_path / "old"))) == (6, 5)


@needs_posix("needs fork and modes")
def test_reading_needs_no_write_permission(request):
    folder = tempfile.TemporaryDirectory()  # Only its owner can reach `tmp_path`.
    request.addfinalizer(folder.cleanup)
    path = Path(folder.name)
    with build(path) as index:
        index.add(points(1))
        expected = index.search(points(2)).ids.tolist()
    for file in path.iterdir():
        file.chmod(0o444)
    path.chmod(0o555)

    def read():
        if os.geteuid() == 0:  # Permissions do not bind root.
            os.setuid(65534)
        reader = annidx.open(path)
        reader.verify()
        assert reader.search(points(2)).ids.tolist() == expected
        with pytest.raises(annidx.ReadOnlyError, match="no permission"):
            annidx.open(path, writable=True)

    in_child(read)


@needs_posix("needs /dev/fd")
def test_closing_lets_go_of_every_file(tmp_path):
    def open_files():
        return len(os.listdir("/dev/fd"))  # noqa: PTH208

    before = open_files()
    with build(tmp_path, payloads=[{"a": 1}] * 5) as index:
        index.add(points(500))
        assert index.search(points(1)[0], where={"a": 1}).payloads == [{"a": 1}] * 5
        index.search(points(1)[0])
    assert open_files() <= before


def test_the_catalog_stays_small_under_many_commits(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_store, "LONGEST_LOG", 10)
    index = build(tmp_path, 1000)
    before = index.info()["bytes"]
    for number in range(100):
        index.delete([number])
    assert index.info()["bytes"] == before
    assert len(annidx.open(tmp_path)) == 900
