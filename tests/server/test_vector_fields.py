"""Named, sparse and multi-vector fields in JSON."""

import pytest
from fastapi.testclient import TestClient

import annidx
from annidx.server import create_app, parsing
from tests.server.test_routes import fields_named, post

COLUMNS = {
    "body": [[1.0, 0.0], [0.0, 1.0], None],
    "terms": [{"7": 1.0}, None, {"7": 2.0, "4000000000": -1.0}],
    "tokens": [[[1.0, 0.0], [0.0, 1.0]], [[3.0, 0.0]], None],
}


@pytest.fixture(scope="module")
def served():
    fields = {"body": {}, "terms": {"type": "sparse"}, "tokens": {"type": "multi"}}
    index = annidx.create(metric="ip", dtype="float32", vector_fields=fields, text_fields=["t"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(annidx, "warm", lambda *_, **__: None)
        return TestClient(create_app(index, writable=True))


@pytest.fixture(params=["short", "long"])
def client(served, request, monkeypatch):
    monkeypatch.setenv("ANNIDX_COMPILE", "auto")  # Carrying vectors needs no kernel.
    if request.param == "long":
        monkeypatch.setattr(parsing, "UNCOUNTED_BYTES", 0)
    post(served, "/items/upsert", ids=[1, 2, 3], vectors=COLUMNS, payloads=[{"t": "a"}, None, None])
    return served


def test_items_come_back_as_they_were_sent(client):
    items = post(client, "/items/get", ids=[1, 2, 3])
    assert (items["vectors"], items["named_vectors"]) == (COLUMNS["body"], COLUMNS)
    assert post(client, "/items/page", with_vectors=True) == items
    assert post(client, "/items/get", ids=[])["named_vectors"] == {name: [] for name in COLUMNS}


def test_each_type_of_field_is_searched(client):
    for using, query, ids, distances in (
        ("body", [2, 1], [1, 2], [-2, -1]),
        ("terms", {"7": 1}, [3, 1], [-2, -1]),
        ("tokens", [[1, 0], [0, 1]], [2, 1], [-3, -2]),
    ):
        found = post(client, "/search", vector=query, using=using)
        assert (found["ids"], found["distances"]) == (ids, distances)
        assert post(client, "/search/batch", vectors=[query], using=using)["results"] == [found]
    assert post(client, "/search/pairs", radius=0, using="terms")["second"] == [3]
    found = post(client, "/search/fused", queries={"terms": {"7": 1}, "body": [1, 0]}, text="a")
    assert (found["ids"], found["named_distances"]["terms"]) == ([1, 3, 2], [-1, -2, None])
    assert post(client, "/search/hybrid", vector={"7": 1}, using="terms", text="a")["ids"]


def test_a_field_is_added_filled_and_dropped(client):
    added = post(client, "/vector_fields/add", name="new", field={"dim": 1, "metric": "l2"})
    assert added["vector_fields"]["new"]["metric"] == "l2"
    post(client, "/items/set_vectors", ids=[2, 3], vectors={"new": [[5], [1]]})
    assert post(client, "/search", vector=[0], using="new")["ids"] == [3, 2]
    assert "new" not in post(client, "/vector_fields/drop", name="new")["vector_fields"]


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("/search", {"vector": [[1, 0]]}, "vector"),
        ("/search", {"vector": {"x": 1}, "using": "terms"}, "vector"),
        ("/search", {"vector": {"7": 1}}, "vector"),
        ("/search", {"vector": 1}, "vector"),
        ("/search", {"vector": [1, 0], "using": "bdy"}, "using"),
        ("/search/batch", {"vectors": [[1, 0]], "using": "tokens"}, "vectors"),
        ("/search/fused", {"queries": {"body": [[1, 0]]}}, "queries"),
        ("/search/fused", {"queries": {}}, "queries"),
        ("/items/upsert", {"ids": [1], "vectors": {"body": [[1, "0"]]}}, "vectors"),
        ("/items/set_vectors", {"ids": [1], "vectors": {"bdy": [[1, 0]]}}, "vectors"),
        ("/vector_fields/add", {"name": "x", "field": {"metric": "l9"}}, "field"),
    ],
)
def test_a_bad_field_is_named(client, route, body, field):
    assert fields_named(client.post(route, json=body)) == {field}


@pytest.mark.parametrize("value", ["2", "NaN"])
def test_a_column_that_an_object_repeats_is_refused_but_a_payload_may_repeat_a_key(client, value):
    def upsert(second):
        body = f'"vectors": {{"terms": [null, {{"7": 1, "{second}": 2}}]}}, "ids": [1, 2]'
        body += f', "payloads": [null, {{"7": 1, "7": {value}}}]'
        headers = {"Content-Type": "application/json"}
        return client.post("/items/upsert", content=f"{{{body}}}", headers=headers)

    [fault] = upsert(7).json()["detail"]
    assert (fault["loc"][1:], fault["msg"]) == (["vectors", "terms", 1], "it repeats the column 7")
    assert upsert(8).status_code == 200
