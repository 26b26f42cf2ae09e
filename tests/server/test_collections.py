"""A folder of collections: their names, their lives, and that each is on its own."""

import asyncio
import errno
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi.testclient import TestClient

import annidx
from annidx.server import collection_folder, turns
from annidx.server.app import worker_app
from annidx.server.collection_folder import CollectionFolder
from annidx.server.sites import Collections
from tests.server.test_deadlines import locked
from tests.server.test_guards import UPSERT, in_process
from tests.server.test_routes import fields_named, post
from tests.stores import needs_posix


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = CollectionFolder(tmp_path_factory.mktemp("served") / "root", writable=True)
    yield folder, worker_app(Collections(folder), None)
    folder.close()


@pytest.fixture
def folder(served):
    """It holds the empty collections a and b, both closed."""
    folder = served[0]
    for name in "ab":
        annidx.create(2, path=folder.root / name, kind="flat").close()
    yield folder
    for name in folder.list(lambda _: True):
        folder.delete(name)
    assert (folder.open_count, folder._size) == (0, 0)


@pytest.fixture
def client(served, folder):
    return TestClient(served[1])


def test_a_collection_is_made_used_and_deleted(client, folder):
    settings = {"dim": 2, "metric": "cosine", "id_type": "str", "text_fields": {"t": 2}}
    info = client.put("/collections/c.1", json=settings).json()
    assert settings.items() <= info.items()
    assert info == client.get("/collections/c.1/info").json()
    assert client.put("/collections/d").json()["dim"] is None
    assert client.get("/collections").json() == {"collections": ["a", "b", "c.1", "d"]}
    post(
        client, "/collections/c.1/items/upsert", ids=["x"], vectors=[[1, 0]], payloads=[{"t": "hi"}]
    )
    assert post(client, "/collections/c.1/search/text", text="hi")["ids"] == ["x"]
    assert annidx.open(folder.root / "c.1").get(["x"]).payloads == [{"t": "hi"}]

    assert client.put("/collections/c.1", json=settings).status_code == 409
    assert client.put("/collections/c.1", json=settings | {"exist_ok": True}).json()["count"] == 1
    other = client.put("/collections/c.1", json={"metric": "ip", "exist_ok": True})
    assert (other.status_code, str(folder.root) in other.text) == (422, False)
    assert client.put("/collections/c.1", json={"overwrite": True}).json()["count"] == 0

    assert client.delete("/collections/c.1").json() == {"deleted": "c.1"}
    for reply in client.delete("/collections/c.1"), client.get("/collections/c.1/health"):
        assert reply.status_code == 404
    assert sorted(path.name for path in folder.root.iterdir()) == ["a", "b", "d"]


@pytest.mark.parametrize(
    "settings",
    [{"metric": "l9"}, {"dim": 0}, {"path": "x"}, {"dtype": "O,("}, {"text_fields": "t"}],
)
def test_bad_settings_are_named_and_make_nothing(client, folder, settings):
    assert fields_named(client.put("/collections/c", json=settings)) == set(settings)
    assert not (folder.root / "c").exists()


def test_ids_and_word_statistics_are_a_collections_own(client):
    for name, texts in ("a", ["cat", "cat"]), ("b", ["cat", "dog"]):
        post(client, f"/collections/{name}/index_text", fields=["t"])
        items = {"ids": [1, 2], "vectors": [[0, 0]] * 2, "payloads": [{"t": t} for t in texts]}
        post(client, f"/collections/{name}/items/upsert", **items)
    counts = [post(client, f"/collections/{name}/text/statistics", text="cat") for name in "ab"]
    assert [each["frequencies"] for each in counts] == [{"cat": 2}, {"cat": 1}]


BAD_NAMES = ["A", "%2e%2e", "%2e", "..%2fx", "a%2f..%2f..%2fx", "..%5cx", "a%00", "a%0a", "a%20"]
BAD_NAMES += ["a.", ".a", "-a", "con", "nul.x", "com1", "c:", "a*", "é", "\u212a", "x" * 129]


def test_no_name_leaves_the_root_or_stands_for_another(client, folder):
    before = sorted(folder.root.parent.rglob("*"))
    for name in BAD_NAMES:
        for method, route in ("PUT", ""), ("DELETE", ""), ("GET", "/info"), ("POST", "/search"):
            reply = client.request(method, f"/collections/{name}{route}", json={})
            assert reply.status_code in (404, 422), (name, method)
            assert reply.status_code == 404 or fields_named(reply) == {"name"}
    assert sorted(folder.root.parent.rglob("*")) == before


@needs_posix("making a link takes a privilege on Windows")
def test_links_and_other_files_are_no_collections(client, folder, tmp_path, caplog):
    annidx.create(path=tmp_path / "outside").close()
    (folder.root / "link").symlink_to(tmp_path / "outside")
    (folder.root / "notes").mkdir()
    (folder.root / "notes" / "keep.txt").touch()
    folder.prepare()
    assert "link is not served" in caplog.text
    assert client.get("/collections").json() == {"collections": ["a", "b"]}
    for name in "link", "notes":
        assert client.get(f"/collections/{name}/info").status_code == 404
        assert client.delete(f"/collections/{name}").status_code == 404
        assert client.put(f"/collections/{name}", json={"overwrite": True}).status_code == 409
    annidx.open(tmp_path / "outside").verify()
    (folder.root / "link").unlink()
    (folder.root / "notes" / "keep.txt").unlink()
    (folder.root / "notes").rmdir()


def test_the_root_must_be_a_folder_of_indexes(folder, tmp_path):
    with pytest.raises(annidx.InputError, match="is an index itself"):
        CollectionFolder(folder.root / "a")
    with pytest.raises(annidx.IndexNotFoundError, match="no folder"):
        CollectionFolder(tmp_path / "absent")
    (tmp_path / ".annidx-removed-1" / "half").mkdir(parents=True)
    CollectionFolder(tmp_path, writable=True)
    assert list(tmp_path.iterdir()) == []


def test_the_least_recently_used_are_closed_but_never_one_in_use(folder, monkeypatch):
    def use(names, writes=False):
        for name in names:
            with folder.opened(name, writes) as index:
                len(index)
        return "".join(folder._entries)

    for name in "cd":
        annidx.create(path=folder.root / name).close()
    monkeypatch.setattr(collection_folder, "MOST_OPEN", 3)
    assert use("abcad") == "cad"
    with folder.opened("b", True) as held:
        assert use("cad") == "bad"
        held.add([[1, 1]])
    monkeypatch.setattr(collection_folder, "FEWEST_OPEN", 1)
    monkeypatch.setattr(folder, "_room", 1)
    assert use("c") == "c"
    folder._closer.submit(int).result()
    with pytest.raises(annidx.ClosedError):
        len(held)


def test_idle_collections_are_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(collection_folder, "IDLE_SECONDS", 0.01)
    annidx.create(path=tmp_path / "a").close()
    folder, deadline = CollectionFolder(tmp_path), time.monotonic() + 60
    for _ in range(2):
        with folder.opened("a", False):
            assert folder.open_count == 1
        while folder.open_count and time.monotonic() < deadline:
            time.sleep(0.005)
        assert not folder.open_count


def test_a_lack_of_descriptors_closes_the_others(client, folder, monkeypatch):
    def open_if_alone(path, real=annidx.open, **options):
        if folder.open_count > 1:
            raise annidx.StorageError(errno.EMFILE, "too many open files")
        return real(path, **options)

    monkeypatch.setattr(annidx, "open", open_if_alone)
    assert [client.get(f"/collections/{name}/health").status_code for name in "aba"] == [200] * 3


def test_damage_stops_no_other_collection_and_can_be_deleted(client, folder):
    (folder.root / "a" / "annidx.catalog").write_bytes(b"damaged")
    folder.prepare()
    reply = client.post("/collections/a/items/count", json={})
    assert (reply.status_code, str(folder.root) in reply.text) == (503, False)
    assert post(client, "/collections/b/items/count") == {"count": 0}
    assert [client.get(route).status_code for route in ("/health", "/metrics")] == [200, 200]
    assert client.get("/collections").json() == {"collections": ["a", "b"]}
    assert client.delete("/collections/a").status_code == 200


async def test_one_collections_waiting_writes_and_slow_reads_stop_no_other(
    served, folder, monkeypatch
):
    client, go_on, count = in_process(served[1]), threading.Event(), annidx.Index.count

    def slow(index, where):
        return count(index) if where is None or go_on.wait(60) else None

    monkeypatch.setattr(annidx.Index, "count", slow)
    with locked(annidx.open(folder.root / "a", writable=True)):
        sent = [("items/upsert", UPSERT), ("compact", {}), ("items/count", {"where": {}})] * 40
        held = [asyncio.create_task(client.post(f"/collections/a/{r}", json=b)) for r, b in sent]
        await asyncio.sleep(0.05)
        for route, body in ("items/upsert", UPSERT), ("compact", {}), ("items/count", {}):
            assert (await client.post(f"/collections/b/{route}", json=body)).status_code == 200
        monkeypatch.setattr(turns, "MOST_WAITING_BYTES", 100)
        assert (await client.post("/collections/a/items/upsert", json=UPSERT)).status_code == 503
        assert not any(task.done() for task in held)
        go_on.set()
    assert {reply.status_code for reply in await asyncio.gather(*held)} == {200}


@needs_posix("Windows cannot move a folder whose files are mapped")
def test_deleting_is_safe_beside_readers_and_writers(client, folder):
    def use(route, body):
        statuses = set()
        while not done.is_set():
            reply = client.post(f"/collections/a/{route}", json=body)
            statuses.add(reply.status_code)
            assert reply.status_code != 200 or reply.json()["ids"] in ([], [99])
        return statuses

    done = threading.Event()
    with ThreadPoolExecutor(2) as pool:
        users = pool.map(use, ["search", "items/upsert"], [{"vector": [0, 0]}, UPSERT])
        try:
            for _ in range(5):
                assert client.delete("/collections/a").status_code == 200
                assert client.get("/collections/a/info").status_code == 404
                assert client.put("/collections/a", json={"kind": "flat"}).status_code == 200
        finally:
            done.set()
        assert set().union(*users) <= {200, 404}
    annidx.open(folder.root / "a").verify()
