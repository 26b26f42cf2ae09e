"""No client, and no other writer, keeps a request waiting for good."""

import asyncio
import json
import math
import threading
from contextlib import contextmanager

import pytest

import annidx
from annidx.server import create_app, routing, transfer
from annidx.server.job import Job
from annidx.server.memory import pools_within
from tests.server.test_guards import UPSERT, in_process

WRITES = {
    "/items/upsert": UPSERT,
    "/items/delete": {"ids": [1]},
    "/items/update": {"ids": [1], "payloads": [{"odd": 0}]},
    "/index_text": {"fields": ["t"]},
    "/compact": {"kind": "flat"},
}


@contextmanager
def locked(index):
    """By another thread."""
    held, done = threading.Event(), threading.Event()

    def hold():
        with index.transaction():
            held.set()
            done.wait(60)

    (thread := threading.Thread(target=hold)).start()
    try:
        assert held.wait(60)
        yield
    finally:
        done.set()
        thread.join()


async def exchange(application, route, messages, *, reads=True):
    """What is sent to a client that sends these messages, and then nothing more."""
    headers = [(b"host", b"localhost"), (b"content-type", b"application/json")]
    scope = {"type": "http", "method": "POST", "path": route, "headers": headers}
    sent = []

    async def send(message):
        sent.append(message)
        if "body" in message and not reads:
            await asyncio.Future()

    await application(scope | {"query_string": b""}, messages.get, send)
    return sent


def sending(body, **more):
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": json.dumps(body).encode(), **more})
    return messages


async def assert_unchanged(client):
    """Each lane's requests take turns, so all before these have ended."""
    assert (await client.post("/items/delete", json={"ids": [99]})).json() == {"deleted": 0}
    info = (await client.post("/calibrate", json={"queries": None})).json()
    assert (info["count"], info["text_fields"], info["requested_kind"]) == (20, [], "auto")
    found = await client.post("/items/get", json={"ids": [1]})
    assert found.json()["payloads"] == [{"odd": True}]


async def test_the_waits_of_writes_do_not_add_up(index, monkeypatch):
    """All are answered while the first of each lane still waits for the lock."""
    monkeypatch.setattr(routing, "_LEAST_PATIENCE", 0.05)
    monkeypatch.setattr(annidx.Index, "lock_timeout", 0.05)
    hasty = in_process(create_app(index, writable=True))
    with locked(index):
        writes = [hasty.post(route, json=body) for route, body in [*WRITES.items()] * 3]
        replies = await asyncio.wait_for(asyncio.gather(*writes), 20)
    assert {(each.status_code, each.headers["Retry-After"]) for each in replies} == {(503, "1")}
    for route, body in ("/items/delete", {"ids": []}), ("/calibrate", {"queries": None}):
        while (await hasty.post(route, json=body)).status_code != 200:
            pass
    monkeypatch.undo()
    await assert_unchanged(in_process(create_app(index, writable=True)))


@pytest.mark.parametrize("route", WRITES)
async def test_nothing_is_written_for_a_client_that_has_left(index, monkeypatch, route):
    application, waits, transaction = (
        create_app(index, writable=True),
        threading.Event(),
        index.transaction,
    )
    with locked(index):
        monkeypatch.setattr(index, "transaction", lambda: waits.set() or transaction())
        messages = sending(WRITES[route])
        request = asyncio.create_task(exchange(application, route, messages))
        assert await asyncio.to_thread(waits.wait, 60)
        messages.put_nowait({"type": "http.disconnect"})
        await asyncio.wait_for(request, 20)
    await assert_unchanged(in_process(application))


async def test_a_write_that_has_begun_is_answered_however_late(index, monkeypatch):
    application, begun, go_on = (
        create_app(index, writable=True),
        threading.Event(),
        threading.Event(),
    )
    upsert = index.upsert

    def slow(*given, **rest):
        begun.set()
        assert go_on.wait(60)
        return upsert(*given, **rest)

    monkeypatch.setattr(index, "upsert", slow)
    messages = sending(UPSERT)
    request = asyncio.create_task(exchange(application, "/items/upsert", messages))
    assert await asyncio.to_thread(begun.wait, 60)
    messages.put_nowait({"type": "http.disconnect"})
    await asyncio.sleep(0.01)
    go_on.set()
    assert ((await request)[0]["status"], 99 in index) == (200, True)


async def test_a_stalled_upload_or_reader_is_dropped(index, monkeypatch):
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.02)
    monkeypatch.setattr(transfer, "PIECE_BYTES", 10)
    application = create_app(index)
    sent = await exchange(application, "/search", sending({}, more_body=True))
    assert sent[0]["status"] == 408
    sent = await exchange(application, "/search", sending({"vector": [0, 0]}), reads=False)
    assert [message.get("more_body") for message in sent] == [None, True]


async def test_a_long_body_is_allowed_the_time_to_parse_it(monkeypatch):
    monkeypatch.setattr(transfer, "monotonic", lambda: 0.0)
    job, scope = (
        Job(pools_within(math.inf), deadline=30.0),
        {"headers": [(b"content-type", b"application/json")]},
    )
    scope["query_string"] = b""
    await transfer.read_body(scope, sending("x" * (2**20 - 2)).get, job)
    assert job.deadline == 30.5


async def test_a_trickle_does_not_put_the_deadline_off(index, monkeypatch):
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.05)

    async def trickle():
        for _ in range(100):
            await asyncio.sleep(0.01)
            yield b" "

    client, headers = in_process(create_app(index)), {"Content-Type": "application/json"}
    assert (await client.post("/search", content=trickle(), headers=headers)).status_code == 408
