"""Replies are bounded, and so is the memory of all requests together."""

import asyncio
import math
import tracemalloc

import pytest
from fastapi.testclient import TestClient

import annidx
from annidx.server import app, bodies, create_app, memory, replies, routing, search_handlers
from annidx.server.memory import Claim, Memory, Pool
from annidx.server.sites import OneIndex
from tests.server.test_guards import in_process
from tests.server.test_routes import fields_named, post

MB = 1 << 20
IDS = list(range(500))
BATCH = {"vectors": [[0, 0]] * 10, "k": 500}


@pytest.fixture(scope="module")
def wordy():
    """500 items with payloads of 10 KB."""
    payloads = [{"t": "a", "text": "x" * 10_000}] * 500
    return annidx.build([[id_, 0.0] for id_ in IDS], payloads=payloads, text_fields=["t"])


@pytest.fixture
def pools(monkeypatch):
    """Those of the next application. They must all be free again in the end."""
    work = Pool(small_up_to=4 * MB, for_small=8 * MB, for_large=20 * MB)
    pools = Memory(Pool(small_up_to=MB // 4, for_small=MB, for_large=2 * MB), work)
    monkeypatch.setattr(routing, "pools_within", lambda _: pools)
    yield pools
    assert (pools.bodies.free, work.free) == ([MB, 2 * MB], [8 * MB, 20 * MB])


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/search", {"vector": [0, 0], "k": 500}),
        ("/search", {"vector": [0, 0], "radius": 999}),
        ("/search", {"id": 0, "k": 500, "group_by": "none"}),
        ("/search/batch", BATCH),
        ("/search/batch", {"vectors": [[0, 0]] * 10, "radius": 999}),
        ("/search/text", {"text": "a", "k": 500}),
        ("/search/hybrid", {"vector": [0, 0], "text": "a", "k": 500}),
        ("/items/page", {"limit": 500}),
        ("/items/get", {"ids": [0] * 500}),
    ],
)
def test_a_reply_is_given_up_at_its_limit(wordy, pools, monkeypatch, route, body):
    monkeypatch.setattr(bodies, "MAX_REPLY_BYTES", MB // 2)
    client = TestClient(create_app(wordy))
    assert client.post(route, json=body | {"fields": ["t"]}).status_code == 200
    tracemalloc.start()
    try:
        reply = client.post(route, json=body)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (reply.status_code, reply.json()["detail"][0]["type"]) == (422, "too_long")
    assert peak < 2 * MB  # The payloads of one query are 5 MB.


def test_a_huge_payload_is_decoded_in_steps(client, index, monkeypatch):
    huge = {"keys": {f"é{n}": [n, None] for n in range(9000)}, "text": "花" * 50_000}
    payloads, in_steps, decode = [{"n": 1}, huge, None, huge], [], replies.decode_in_steps
    index.update(range(4), payloads, replace=True)
    monkeypatch.setattr(replies, "decode_in_steps", lambda one: in_steps.append(1) or decode(one))
    assert post(client, "/items/get", ids=[0, 1, 2, 3])["payloads"] == payloads
    assert len(in_steps) == 2


def test_requests_that_do_not_fit_together_take_turns(wordy, pools, monkeypatch):
    lowest, decode = [], replies.decode_payloads
    monkeypatch.setattr(
        replies, "decode_payloads", lambda run: lowest.append(min(pools.work.free)) or decode(run)
    )
    client, body = in_process(create_app(wordy)), {"ids": IDS * 2}

    async def together():
        return await asyncio.gather(*(client.post("/items/get", json=body) for _ in range(5)))

    answers = asyncio.run(together())
    assert {(reply.status_code, len(reply.content) // MB) for reply in answers} == {(200, 9)}
    assert 0 <= min(lowest) < 8 * MB


@pytest.mark.parametrize(
    ("pool", "route", "body"),
    [
        ("bodies", "/search", {"vector": [0, 0], "among": [10**9] * 30_000}),
        ("work", "/search", {"vector": [0, 0], "among": [1] * 30_000}),
        ("work", "/search/batch", {"vectors": [[0, 0]] * 100, "k": 500, "fields": []}),
        ("work", "/search/pairs", {"radius": 50}),
        ("work", "/items/update", {"ids": IDS, "payloads": [None] * 500}),
    ],
)
def test_a_large_request_waits_for_room_while_small_ones_pass(wordy, pools, pool, route, body):
    client, pool = in_process(create_app(wordy, writable=True)), getattr(pools, pool)
    others = Claim(pool)
    assert others.grow(pool.largest)

    async def crowded():
        large = asyncio.create_task(client.post(route, json=body))
        while not (pool.waiting or large.done()):
            await asyncio.sleep(0.001)
        small = await client.post("/search", json={"vector": [0, 0], "k": 1})
        assert not large.done()
        others.shrink(0)
        return small.status_code, (await large).status_code

    assert asyncio.run(crowded()) == (200, 200)


@pytest.mark.parametrize("limit", [(routing, "WAIT_SECONDS", 0.05), (memory, "MAX_WAITING", 0)])
def test_waiting_has_limits(wordy, pools, monkeypatch, limit):
    monkeypatch.setattr(*limit)
    others = Claim(pools.work)
    others.grow(pools.work.largest)
    reply = TestClient(create_app(wordy)).post("/search/batch", json=BATCH)
    others.shrink(0)
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")


def test_a_batch_in_slices_answers_as_a_whole_one(client, monkeypatch):
    vectors, own = [[n, 0] for n in range(5)], [[n] for n in range(5)]
    asked = [
        {"vectors": vectors, "exclude": own},
        {"ids": IDS[:5]},
        {"vectors": vectors, "radius": 2},
    ]
    whole = [post(client, "/search/batch", **body) for body in asked]
    monkeypatch.setattr(search_handlers, "SLICE_BYTES", 1)
    assert [post(client, "/search/batch", **body) for body in asked] == whole
    reply = client.post("/search/batch", json={"vectors": [*vectors, [1e200, 0]]})
    assert "row 5" in reply.json()["detail"][0]["msg"]


def test_long_ids_are_fetched_in_slices_or_refused(monkeypatch):
    ids = [f"{id_:04096}" for id_ in range(300)]
    client = TestClient(create_app(annidx.build([[0.0]] * 300, ids=ids, kind="flat")))
    assert fields_named(client.post("/search/pairs", json={"radius": 1})) == {"radius"}
    queries, ask = [], search_handlers.ask
    monkeypatch.setattr(
        search_handlers, "ask", lambda view, part: queries.append(len(part.q)) or ask(view, part)
    )
    monkeypatch.setattr(bodies, "MAX_REPLY_BYTES", MB)
    monkeypatch.setattr(search_handlers, "SLICE_BYTES", 4 * MB)
    assert client.post("/search/batch", json={"vectors": [[0]] * 3000, "k": 300}).status_code == 422
    assert queries == [3]


def test_an_update_may_write_only_so_much_again(wordy, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_UPDATED_BYTES", MB)
    client = TestClient(create_app(wordy, writable=True))
    reply = client.post("/items/update", json={"ids": [0] * 200, "payloads": [{"t": "b"}] * 200})
    assert fields_named(reply) == {"ids"}
    assert wordy.count({"t": "b"}) == 0


def test_pools_and_threads_follow_a_containers_limits(index, monkeypatch):
    lanes, json_route = [], routing.json_route
    monkeypatch.setattr(routing, "json_route", lambda lane: lanes.append(lane) or json_route(lane))
    monkeypatch.setattr(routing, "usable_cpus", lambda: 4)
    monkeypatch.setattr(routing, "usable_memory", lambda: memory.FULL_SIZE / 2)
    client = TestClient(app.worker_app(OneIndex(index, False), None, workers=2))
    assert (lanes[0].memory.work.free, lanes[0].threads._max_workers) == ([24 * MB, 96 * MB], 6)
    reply = client.post("/items/count", json={"where": {"n": {"$in": [0] * 3_000_000}}})
    assert (reply.status_code, "too little memory" in reply.text) == (413, True)
    assert memory.pools_within(math.inf).work.free == [96 * MB, 384 * MB]
