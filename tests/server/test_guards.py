import asyncio
import threading

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient

import annidx
from annidx.server import bodies, create_app, serve

UPSERT = {"ids": [99], "vectors": [[1, 1]]}


def test_it_is_read_only_unless_told_otherwise(index):
    client = TestClient(create_app(index))
    assert client.post("/items/upsert", json=UPSERT).status_code == 403
    assert client.post("/items/delete", json={"ids": [1]}).status_code == 403
    assert client.get("/info").json()["writable"] is False
    assert len(index) == 20
    with index.snapshot() as view, pytest.raises(annidx.InputError, match="writable=True"):
        create_app(view, writable=True)


@pytest.mark.parametrize(
    "offered", [None, "Bearer", "Bearer secre", "Basic secret", b"Bearer \xe9"]
)
def test_everything_but_health_needs_the_token(index, offered):
    app = create_app(index, token="secret", writable=True)
    client = TestClient(app, headers={} if offered is None else {"Authorization": offered})
    for route in {*app.openapi()["paths"], "/openapi.json", "/health/x", "/x/health"} - {"/health"}:
        for reply in client.get(route), client.post(route, json=UPSERT):
            assert reply.status_code == 401
            assert reply.headers["WWW-Authenticate"] == "Bearer"
    assert client.get("/health").json() == {"status": "ok"}
    assert 99 not in index


def test_the_token_admits_any_host(index):
    client = TestClient(create_app(index, token="secret"))
    headers = {"Authorization": "bearer secret", "Host": "vectors.example"}
    assert client.get("/info", headers=headers).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Host": "localhost:8000", "Origin": "http://localhost:3000"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "site.example:8000", "Origin": "http://site.example:8000"},
        {"Host": "localhost.site.example"},
        {"Host": "127.0.0.1.site.example"},
        {"Host": "intranet"},
    ],
)
def test_a_web_page_cannot_use_a_tokenless_server(client, index, headers):
    for reply in (
        client.get("/info", headers=headers),
        client.options("/search", headers=headers),
        client.post("/items/upsert", json=UPSERT, headers=headers),
    ):
        assert reply.status_code == 403
        assert "access-control-allow-origin" not in reply.headers
    assert 99 not in index


def test_what_a_form_can_send_is_refused(client, index):
    reply = client.post(
        "/items/delete", content='{"ids": [1]}', headers={"Content-Type": "text/plain"}
    )
    assert reply.status_code == 415
    assert 1 in index


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST:1", "127.0.0.1:1", "[::1]:1", "my.example"]
)
def test_local_and_allowed_hosts_and_their_own_pages_are_admitted(index, host):
    client = TestClient(create_app(index, allowed_hosts=["My.example"]))
    headers = {"Host": host, "Origin": f"http://{host.lower()}", "Sec-Fetch-Site": "same-origin"}
    assert client.get("/info", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"host": "0.0.0.0"}, "without a token"),
        ({"host": "::"}, "without a token"),
        ({"host": ""}, "without a token"),
        ({"host": "localhost.example"}, "without a token"),
        ({"host": "0.0.0.0", "token": ""}, "the token must"),
        ({"token": "two words"}, "the token must"),
        ({"port": 65536}, "port"),
        ({"workers": 0}, "workers"),
    ],
)
def test_serve_refuses_before_it_listens(index, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr(uvicorn, "run", lambda *_, **__: pytest.fail("it went on to listen"))
    index.save(tmp_path / "index")
    with pytest.raises(annidx.InputError, match=message):
        serve(tmp_path / "index", **arguments)


def in_process(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")


@pytest.mark.parametrize(("declared", "chunks_read"), [(True, 0), (False, 65)])
def test_a_large_body_is_refused_unread_or_at_the_limit(index, declared, chunks_read):
    read = []

    async def body():
        for chunk in range(100):
            read.append(chunk)
            yield b" " * (bodies.MAX_BODY_BYTES // 64)

    async def send():
        length = {"Content-Length": str(bodies.MAX_BODY_BYTES + 1)} if declared else {}
        headers = {"Content-Type": "application/json", **length}
        return await in_process(create_app(index)).post("/search", content=body(), headers=headers)

    reply = asyncio.run(send())
    assert (reply.status_code, len(read)) == (413, chunks_read)
    assert "bytes" in reply.json()["detail"]


@pytest.mark.parametrize(
    ("method", "route", "body", "count"),
    [
        ("_answer", "/search", {"vector": [0, 0], "radius": 1}, 1),
        ("upsert", "/items/upsert", UPSERT, 40),
    ],
)
def test_slow_work_holds_up_no_other_search(index, monkeypatch, method, route, body, count):
    client = in_process(create_app(index, writable=True))
    entered, release, real = threading.Event(), threading.Event(), getattr(type(index), method)

    def stalled(*arguments, **options):
        if getattr(arguments[1], "radius", 1) is None:
            return real(*arguments, **options)
        entered.set()
        assert release.wait(60)
        return real(*arguments, **options)

    async def overtake():
        slow = [asyncio.create_task(client.post(route, json=body)) for _ in range(count)]
        await asyncio.to_thread(entered.wait, 60)
        quick = await client.post("/search", json={"vector": [0, 0]})
        assert not any(task.done() for task in slow)
        release.set()
        return [quick, *await asyncio.gather(*slow)]

    monkeypatch.setattr(type(index), method, stalled)
    assert {reply.status_code for reply in asyncio.run(overtake())} == {200}
