"""Every route against every sort of token, and the file that holds the tokens."""

import json
import logging

import pytest
from fastapi.testclient import TestClient

import annidx
from annidx.client.commits import one_call
from annidx.protocol.messages import MEDIA_TYPE, encode
from annidx.server import monitoring, serve, tokens
from annidx.server.app import unguarded_app, worker_app
from annidx.server.collection_folder import CollectionFolder
from annidx.server.sites import COLLECTION, Collections
from annidx.server.tokens import Tokens

GRANTS = {
    "k-reader": {"collections": ["acme"]},
    "k-writer": {"collections": ["other", "acme"], "write": True},
    "k-prefix-reader": {"collections": ["ac*"], "write": False},
    "k-prefix-writer": {"collections": ["acme*"], "write": True},
    "k-all-reader": {"collections": ["*"]},
    "k-neighbour": {"collections": ["acm", "acme2", "acme-*", "other"], "write": True},
    "k-nothing": {"collections": [], "write": True},
}
READERS = {"k-reader", "k-prefix-reader", "k-all-reader"}
WRITERS = {"k-writer", "k-prefix-writer", "k-admin"}
STRANGERS = [None, "k-unknown", "k-reade", "K-READER"]

# What each route needs, and a request that it answers.
OF_THE_SERVER = {"/collections": "token", "/metrics": "token", "/openapi.json": "token"}
OF_THE_SERVER |= {"/health": None}
OF_A_COLLECTION = {
    ("GET", "/info"): ("read", None),
    ("GET", "/health"): ("read", None),
    ("GET", "/metrics"): ("read", None),
    ("GET", "/openapi.json"): ("read", None),
    ("POST", "/search"): ("read", {"vector": [0]}),
    ("POST", "/search/batch"): ("read", {"vectors": [[0]]}),
    ("POST", "/search/text"): ("read", {"text": "a"}),
    ("POST", "/search/hybrid"): ("read", {"vector": [0], "text": "a"}),
    ("POST", "/search/fused"): ("read", {"queries": {"vector": [0]}}),
    ("POST", "/search/pairs"): ("read", {"radius": 1}),
    ("POST", "/text/analyze"): ("read", {"text": "a"}),
    ("POST", "/text/highlight"): ("read", {"text": "a", "query": "a"}),
    ("POST", "/text/statistics"): ("read", {"text": "a"}),
    ("POST", "/items/count"): ("read", {}),
    ("POST", "/items/facets"): ("read", {"field": "t"}),
    ("POST", "/items/page"): ("read", {}),
    ("POST", "/items/get"): ("read", {"ids": [0]}),
    ("POST", "/items/upsert"): ("write", {"ids": [1], "vectors": [[1]]}),
    ("POST", "/items/delete"): ("write", {"ids": [0]}),
    ("POST", "/items/update"): ("write", {"ids": [0], "payloads": [{"t": "b"}]}),
    ("POST", "/index_text"): ("write", {"fields": ["t", "u"]}),
    ("POST", "/calibrate"): ("write", {"queries": None}),
    ("POST", "/compact"): ("write", {"kind": "auto"}),
    ("POST", "/items/set_vectors"): ("write", {"ids": [0], "vectors": {"spare": [[1]]}}),
    ("POST", "/vector_fields/add"): ("write", {"name": "new"}),
    ("POST", "/vector_fields/drop"): ("write", {"name": "spare"}),
    ("POST", "/binary/read"): ("read", encode(["count", {"where": None}])),
    ("POST", "/binary/write"): ("write", encode(["0" * 32, 1, 0.0, []]) + one_call("clear", {})),
    ("POST", "/binary/upload"): ("write", encode(["0" * 32, 1, None])),
    ("POST", "/binary/rebuild"): ("write", encode(["index_text", {"fields": []}])),
    ("PUT", ""): ("write", {"overwrite": True}),
    ("DELETE", ""): ("write", None),
}


def fill(path):
    settings = {"kind": "flat", "payloads": [{"t": "a"}], "text_fields": ["t"]}
    vectors = {"vector": [[0.0]], "spare": [[0.0]]}
    annidx.build(vectors, path=path, dtype="float32", overwrite=True, **settings).close()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tenants")
    (root / "tokens.json").write_text(json.dumps(GRANTS))
    fill(root / "acme")
    return root


@pytest.fixture(scope="module")
def client(root):
    site = Collections(CollectionFolder(root, writable=True))
    with TestClient(worker_app(site, Tokens("k-admin", root / "tokens.json"))) as client:
        yield client


def send(client, token, method, path, body=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    if isinstance(body, bytes):
        return client.post(path, content=body, headers=headers | {"Content-Type": MEDIA_TYPE})
    return client.request(method, path, json=body, headers=headers)


def test_the_table_has_every_route(root):
    site = Collections(CollectionFolder(root))
    app = unguarded_app(site, monitoring.Monitor(), has_tokens=True, workers=1)
    routes = {(method, route.path) for route in app.routes for method in route.methods - {"HEAD"}}
    listed = {(method, COLLECTION + path) for method, path in OF_A_COLLECTION}
    assert routes == listed | {("GET", path) for path in OF_THE_SERVER}


@pytest.mark.parametrize(("method", "route"), OF_A_COLLECTION)
def test_a_route_of_a_collection_against_every_token(client, root, method, route, caplog):
    def state():
        return {path.name: path.read_bytes() for path in (root / "acme").iterdir()}

    def ask(token):
        return send(client, token, method, f"/collections/acme{route}", body)

    caplog.set_level(logging.DEBUG)
    need, body = OF_A_COLLECTION[method, route]
    allowed, before = WRITERS | (READERS if need == "read" else set()), state()
    refusals = {token: ask(token) for token in [*STRANGERS, *GRANTS] if token not in allowed}
    for token, reply in refusals.items():
        only_reads = token in READERS or method == "PUT"
        assert reply.status_code == (401 if token in STRANGERS else 403 if only_reads else 404)
    assert state() == before

    # Whoever is refused gets the very same answer when there is no such collection.
    assert send(client, "k-admin", "DELETE", "/collections/acme").status_code == 200
    for token, reply in refusals.items():
        again = ask(token)
        assert (again.content, again.headers) == (reply.content, reply.headers)
        assert again.status_code == reply.status_code
    assert not (root / "acme").exists()

    fill(root / "acme")
    for token in allowed:
        assert ask(token).status_code == 200
        if need == "write":
            fill(root / "acme")
    assert "k-" not in caplog.text


@pytest.mark.parametrize("path", OF_THE_SERVER)
def test_a_route_of_the_server_tells_a_token_nothing_of_other_collections(client, root, path):
    for token in STRANGERS:
        assert send(client, token, "GET", path).status_code == (401 if OF_THE_SERVER[path] else 200)
    scoped = sorted(GRANTS.keys() - {"k-all-reader"})
    before = [send(client, token, "GET", path) for token in scoped]
    assert {reply.status_code for reply in before} == {200}
    assert send(client, "k-admin", "PUT", "/collections/secret").status_code == 200
    assert send(client, "k-admin", "POST", "/collections/secret/items/count", {}).status_code == 200
    assert [send(client, token, "GET", path).text for token in scoped] == [r.text for r in before]
    for token in "k-admin", "k-all-reader":
        assert ("secret" in send(client, token, "GET", path).text) == (path == "/collections")
    assert send(client, "k-admin", "DELETE", "/collections/secret").status_code == 200


def test_what_a_token_is_told_of_its_own(client):
    assert send(client, "k-reader", "GET", "/collections").json() == {"collections": ["acme"]}
    assert send(client, "k-neighbour", "GET", "/collections").json() == {"collections": []}
    for token, writable in ("k-reader", False), ("k-writer", True):
        assert send(client, token, "GET", "/collections/acme/info").json()["writable"] is writable
    assert "annidx_items 1.0" in send(client, "k-reader", "GET", "/collections/acme/metrics").text
    assert "annidx_collections 1.0" in send(client, "k-reader", "GET", "/metrics").text
    assert 'route="/collections/{name}/info"' in send(client, "k-admin", "GET", "/metrics").text


def test_no_token_writes_to_a_server_that_is_not_writable(root):
    client = TestClient(worker_app(Collections(CollectionFolder(root)), Tokens("k-admin")))
    for (method, route), (need, body) in OF_A_COLLECTION.items():
        if need == "write":
            reply = send(client, "k-admin", method, f"/collections/acme{route}", body)
            assert (reply.status_code, "read-only" in reply.text) == (403, True)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "not JSON.*line 1"),
        ('{"s3cret": {"collections": []},\n}', "not JSON.*line [12]"),
        ('["s3cret"]', "must be an object"),
        ('{"s3cret ": {"collections": []}}', "entry 1, the token must be"),
        ('{"s3cret": {"collections": []}, "s3cret": {"collections": []}}', "entry 2.*same token"),
        ('{"s3cret": ["a"]}', "only the keys"),
        ('{"s3cret": 1}', "only the keys"),
        ('{"a": {"collections": [], "s3cret": true}}', "only the keys"),
        ('{"s3cret": {"collections": [], "write": true, "write": false}}', "only the keys"),
        ('{"s3cret": {"collections": "a"}}', "must be a list"),
        ('{"s3cret": {"collections": ["a"], "write": "false"}}', "true or false"),
        ('{"a": {"collections": ["a", "*s3cret"]}}', "item 2 of"),
        ('{"s3cret": {"collections": ["Acme"]}}', "lower-case"),
        ("[" * 100_000, "nested too deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_without_quoting_it(tmp_path, text, problem):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(annidx.InputError, match=problem) as refusal:
        Tokens(None, tmp_path / "t.json")
    assert "s3cret" not in str(refusal.value).replace(str(tmp_path), "")
    assert refusal.value.__suppress_context__


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_is_followed_as_it_changes(tmp_path, monkeypatch, caplog, encoding):
    monkeypatch.setattr(tokens, "RELOAD_SECONDS", 0)
    (file := tmp_path / "t.json").write_text('{"old": {"collections": ["a"]}}', encoding)
    known = Tokens(None, file)
    file.write_text('{"newer": {"collect')
    assert known.grant_of(b"old").covers("a")
    assert ("stay as they were" in caplog.text, "newer" in caplog.text) == (True, False)
    file.write_text('{"newer": {"collections": ["b"]}}', encoding)
    assert (known.grant_of(b"old"), known.grant_of(b"newer").covers("b")) == (None, True)


def test_serve_refuses_tokens_that_it_cannot_apply(root, monkeypatch):
    monkeypatch.setattr("uvicorn.run", lambda *_, **__: pytest.fail("it went on to listen"))
    with pytest.raises(annidx.InputError, match="for a server of collections"):
        serve(root / "acme", tokens=root / "tokens.json")
    with pytest.raises(annidx.InputError, match="cannot be read"):
        serve(root, collections=True, tokens=root / "absent.json")
