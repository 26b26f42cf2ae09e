"""Lost replies, busy servers and transactions: whatever happens, a write is applied once."""

import asyncio
import json
import logging
import os
import pickle
import socket
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.responses import Response

import annidx
from annidx.api.fields import UnknownFieldWarning
from annidx.client import AccessError, ServerTimeoutError, UnavailableError, commits, transport
from annidx.client.commits import one_call
from annidx.engine import receipts
from annidx.protocol.messages import MEDIA_TYPE, Decoder, MalformedError, encode
from annidx.server import create_app
from tests.servers import TOKEN, listening
from tests.stores import in_child


class Network:
    """Between a client and the two workers of a server, which take requests by turns."""

    def __init__(self, path):
        self.index = annidx.create(1, path=path, kind="flat", dtype="float32")
        self.workers = [
            create_app(annidx.open(path, writable=True), writable=True) for _ in range(2)
        ]
        self.faults, self.requests = [], []

    async def __call__(self, scope, receive, send):
        async def heard():
            message = await receive()
            self.requests[-1][1] += message.get("body", b"")
            return message

        async def lose(message):
            pass

        self.requests.append([scope["path"].rpartition("/")[2], b""])
        self.workers.reverse()
        fault = self.faults.pop(0) if self.faults else None
        if isinstance(fault, Response):
            await fault(scope, receive, send)
        elif fault is None:
            await self.workers[0](scope, heard, send)
        else:
            await self.workers[0](scope, heard, lose)
            if callable(fault):
                await asyncio.to_thread(fault)
            if fault == "silence":
                await receive()
            elif fault == "drop":
                send.__self__.transport.abort()
            else:
                await Response("Bad Gateway", 502)(scope, receive, send)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with listening(network := Network(tmp_path_factory.mktemp("served"))) as url:
        network.url = url
        yield network


@pytest.fixture
def network(served, monkeypatch):
    monkeypatch.setattr(transport, "FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(transport, "LONGEST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr("annidx.client.reading.SETTINGS_SECONDS", 600)
    served.index.clear()
    served.faults.clear()
    return served


@pytest.fixture
def remote(network):
    with annidx.connect(network.url) as remote:
        network.requests.clear()
        yield remote


def routes(network):
    return [route for route, _ in network.requests]


def test_a_write_whose_reply_is_lost_is_applied_once_and_gives_its_first_result(network, remote):
    network.faults += "drop", "gateway"
    added = remote.add([[1], [2]], payloads=[{"old": True}] * 2)
    assert (routes(network), network.index.page().ids.tolist()) == (["write"] * 3, added.tolist())

    def meanwhile():
        network.index.add([[3]], payloads=[{"old": True}])
        network.index.add_vector_field("other", annidx.VectorField())
        network.index.drop_vector_field("other")
        network.index.compact()

    network.faults.append(meanwhile)
    assert (remote.delete(where={"old": True}), len(network.index)) == (2, 1)


def test_an_uploaded_write_is_applied_once(network, remote, monkeypatch):
    monkeypatch.setattr(commits, "MOST_ROWS", 1)
    monkeypatch.setattr(commits, "REQUEST_BYTES", 1)
    seen = []
    network.faults += "drop", None, lambda: seen.append(len(network.index)), None, "drop"
    assert len(remote.add([[1], [2], [3]])) == len(network.index) == 3
    assert (routes(network), seen) == (["upload"] * 4 + ["write"] * 2, [0])


def test_a_part_that_is_lost_or_damaged_stores_nothing(network, remote, monkeypatch, caplog):
    def calls(spoil):
        yield from (one_call("add", {"vectors": [[1.0]], "ids": None}) for _ in range(2))
        [part] = folder.glob("*/0")
        spoil(part)

    monkeypatch.setattr(commits, "REQUEST_BYTES", 1)
    folder = network.index._store.path / ".uploads"
    (abandoned := folder / "abandoned").mkdir(parents=True)
    os.utime(abandoned, (0, 0))
    for spoil in lambda part: part.unlink(), lambda part: part.write_bytes(b"\0"):
        with pytest.raises(annidx.StorageError):
            remote._commits.commit(calls(spoil))
        assert (len(network.index), list(folder.iterdir())) == (0, [])


def test_a_request_that_comes_late_is_not_applied(network, remote):
    network.faults += [Response(status_code=504)]
    remote.upsert([[1]], ids=[1])
    remote.upsert([[2]], ids=[1])
    with pytest.raises(annidx.StorageError):
        remote._transport.ask("write", network.requests[1][1])
    assert network.index.get([1]).vectors.tolist() == [[2]]


def test_a_write_whose_receipt_has_been_pushed_out_is_not_made_again(network, remote, monkeypatch):
    def crowd():
        for _ in range(2):
            with annidx.connect(network.url) as other:
                other.delete([-1])

    monkeypatch.setattr(receipts, "MOST_WRITERS", 2)
    network.faults.append(crowd)
    with pytest.raises(annidx.StorageError, match="the write may stand"):
        remote.add([[1]])
    assert len(network.index) == 1


def test_retries_end_and_the_error_says_whether_the_write_may_stand(network, remote):
    network.faults += ["drop"] * 4
    with pytest.raises(UnavailableError, match="may stand"):
        remote.add([[1]])
    assert len(network.index) == 1
    busy = Response('{"detail": "busy"}', 503, {"Retry-After": "1"})
    network.faults += [busy] * 6
    remote.add([[1]])
    network.faults += [busy] * (transport.MOST_BUSY_REPLIES + 1)
    with pytest.raises(annidx.LockTimeoutError, match=r"^busy$"):
        remote.add([[1]])
    network.requests.clear()
    network.faults += [Response(status_code=500)]
    with pytest.raises(UnavailableError, match="500"):
        len(remote)
    with pytest.raises(annidx.InputError):
        remote.add([[1, 2]])
    assert (routes(network), len(network.index)) == (["read", "write"], 2)


def test_a_slow_read_is_not_repeated_but_a_slow_write_is(network, remote):
    remote._transport.timeout, network.faults = 0.2, ["silence"]
    with pytest.raises(ServerTimeoutError, match=r"0\.2 s"):
        remote.count()
    deadline = time.monotonic() + 60
    while network.faults and time.monotonic() < deadline:  # A busy server may not have heard yet.
        time.sleep(0.01)
    assert routes(network) == ["read"]
    remote._transport._retries, network.faults = 100, ["silence"]
    assert len(remote.add([[1]])) == len(network.index) == 1


def test_a_transaction_is_one_request_when_its_block_ends(network, remote):
    payloads = [{"n": 1}]

    def fail(last_step):
        with remote.transaction():
            remote.delete([1])
            last_step()

    with remote.transaction() as same:
        assert same.upsert([[1]], ids=[1], payloads=payloads).tolist() == [1]
        payloads[0]["n"] = 2
        assert (remote.add([[2]]), remote.update([1], [{"m": 1}])) == (None, None)
        with pytest.raises(ZeroDivisionError):
            fail(lambda: 1 / 0)
        with remote.transaction():
            remote.set_metadata({"a": 1})
        assert not network.requests
        with ThreadPoolExecutor(1) as other_thread:
            assert other_thread.submit(remote.delete, [1]).result() == 0
    assert routes(network) == ["write"] * 2
    with pytest.raises(annidx.InputError, match="NaN"):
        fail(lambda: remote.upsert([[np.nan]], ids=[2]))
    assert (remote.get([1]).payloads, len(remote)) == ([{"n": 1, "m": 1}], 2)
    assert remote.metadata == {"a": 1}


def test_threads_children_and_pickles_have_writers_of_their_own(network, remote):
    remote.add([[0]])
    with ThreadPoolExecutor(4) as pool:
        added = list(pool.map(lambda n: remote.add([[n]]).item(), range(8)))
    assert remote.get(added).vectors.ravel().tolist() == list(range(8))
    pickle.loads(pickle.dumps(remote)).add([[1]])
    in_child(lambda: remote.add([[1]]))
    remote.add([[1]])
    assert len(remote) == 12


def test_vectors_travel_in_binary_and_warnings_come_back(network, remote):
    remote.add([[0.1]], payloads=[{"n": 1}])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        remote.search([0.1], where={"m": 1})
    assert [(each.category, each.filename) for each in caught] == [(UnknownFieldWarning, __file__)]
    assert [np.float64(0.1).tobytes() in body for _, body in network.requests] == [True, True]


def test_what_goes_wrong_in_connecting_is_named_without_the_token(tenants, network, caplog):
    caplog.set_level(logging.DEBUG)
    annidx.create(path=(path := tenants.new_path())).close()
    url = f"{tenants.url}/collections/{path.name}"
    network.faults.append(Response("<html>"))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        for address, token, error, problem in (
            (url, None, AccessError, "needs a valid token"),
            (url, TOKEN + "x", AccessError, "needs a valid token"),
            (url, TOKEN + "\n", annidx.InputError, "visible ASCII"),
            (url + "x", TOKEN, annidx.IndexNotFoundError, "no collection"),
            (tenants.url, TOKEN, annidx.IndexNotFoundError, "ends in /collections/NAME"),
            (f"{url}?token={TOKEN}", None, annidx.InputError, "pass a token as token="),
            ("127.0.0.1:8000", TOKEN, annidx.InputError, "an address such as"),
            (network.url, TOKEN, UnavailableError, "no annidx server"),
            (f"http://127.0.0.1:{unheard.getsockname()[1]}", TOKEN, ConnectionError, "failed"),
        ):
            with pytest.raises(error, match=problem) as refusal:
                annidx.connect(address, token=token)
            assert TOKEN not in str(refusal.value)
    with annidx.connect(url + "/", token=TOKEN) as remote:
        assert TOKEN not in repr(remote) + caplog.text
        (path / "annidx.catalog").write_bytes(b"damaged")
        with pytest.raises(annidx.CorruptIndexError) as damage:
            remote.verify()
        assert str(path) not in str(damage.value)
    for use in len, pickle.dumps, lambda index: index.clear(), lambda index: index.metric:
        with pytest.raises(annidx.ClosedError):
            use(remote)


def test_connecting_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx", None)
    monkeypatch.delitem(sys.modules, "annidx.client.transport")
    with pytest.raises(annidx.MissingExtraError, match="'client' extra"):
        annidx.connect("http://127.0.0.1:0")


def test_a_read_only_server_refuses_writes():
    with listening(create_app(annidx.create(1))) as url, annidx.connect(url) as remote:
        assert not remote.writable
        for write in remote.clear, remote.compact, lambda: remote.add([[1]]):
            with pytest.raises(annidx.ReadOnlyError, match="read-only"):
                write()


SORTS = st.sampled_from([*Decoder.SORTS, "items"])
ATOMS = st.sampled_from([None, 0, 1, 2, -1, 8, 2**40, 0.5, "<f4", "|i1", "|O8", "list", "a"])
HEADS = st.recursive(
    ATOMS | st.just({"array": ["<i8", [2]]}),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(SORTS, inner, max_size=1),
    max_leaves=8,
)


@settings(max_examples=200)
@given(HEADS)
def test_any_head_is_a_value_or_is_refused_as_malformed(head):
    text = json.dumps(head).encode()
    body = bytearray(len(text).to_bytes(4, "little") + text + bytes(64))
    with suppress(MalformedError):
        assert getattr(next(Decoder(body)), "nbytes", 0) <= len(body)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("read", b""),
        ("read", encode(["save", {"path": "x"}])),
        ("read", encode(["count", {"job": 1}])),
        ("read", encode(["search", {"q": [1.0], "self": 1}])),
        ("read", encode(["search", {"q": np.ones(9)}])[:-16]),
        ("write", encode(["../" + "0" * 29, 1, 0.0, [0]])),
        ("write", encode(["0" * 32, 1, 0.0, []]) + one_call("close", {})),
        ("upload", encode(["0" * 32, 1, "../x"])),
        ("rebuild", encode(["clear", {}])),
    ],
    ids=range(9),
)
def test_what_the_client_would_never_send_is_refused(remote, route, body):
    reply = remote._transport._send(route, body, 60)
    assert (reply.status_code, reply.request.headers["content-type"]) == (400, MEDIA_TYPE)
