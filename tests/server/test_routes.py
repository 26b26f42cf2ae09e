import json
import shutil
import time

import numpy as np
import pytest
import schemathesis
from fastapi import FastAPI
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, given, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis import checks

import annidx
from annidx.server import bodies, create_app, search_handlers
from annidx.server.app import worker_app
from annidx.server.sites import OneIndex
from annidx.server.tokens import Tokens
from tests.stores import needs_posix

JSON = {"Content-Type": "application/json"}


def post(client, route, **body):
    reply = client.post(route, json=body)
    assert reply.status_code == 200, reply.text
    return json.loads(reply.text, parse_constant=pytest.fail)


def fields_named(reply):
    assert reply.status_code == 422, reply.text
    return {fault["loc"][1] for fault in reply.json()["detail"]}


def test_a_search_gives_ids_distances_eps_and_payloads(client):
    assert post(client, "/search", vector=[3.25, 0], k=2) == {
        "ids": [3, 4],
        "distances": [0.25, 0.75],
        "eps": 0.0,
        "payloads": [{"odd": True}, {"odd": False}],
    }


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({}, list(range(10))),
        ({"k": 2.0}, [0, 1]),
        ({"k": 50}, list(range(20))),
        ({"k": 2, "where": {"odd": True}}, [1, 3]),
        ({"among": [17, 5, 99]}, [5, 17]),
        ({"among": []}, []),
        ({"radius": 12}, list(range(13))),
        ({"radius": 12, "k": 2, "where": {"odd": False}}, [0, 2]),
        ({"k": 1} | dict.fromkeys(["eps", "recall", "radius", "where", "among"]), [0]),
    ],
)
def test_options_apply_alike_to_one_vector_and_to_a_batch(client, options, ids):
    one = post(client, "/search", vector=[0, 0], **options)
    batch = post(client, "/search/batch", vectors=[[5, 5], [0, 0]], **options)
    assert one["ids"] == ids
    assert len(batch["results"]) == 2
    assert batch["results"][1] == one


def test_eps_and_recall_reach_the_index_and_an_infinite_eps_is_null(index, client, monkeypatch):
    asked = []

    def unproved(_, request):
        asked.append((request.eps, request.recall))
        return annidx.Result(np.zeros(1), np.zeros(1, np.int64), np.inf, [None])

    monkeypatch.setattr(search_handlers, "ask", unproved)
    post(client, "/search", vector=[0, 0], eps=0.5)
    assert post(client, "/search", vector=[0, 0], recall=0.9)["eps"] is None
    assert asked == [(0.5, None), (0.0, 0.9)]


def test_items_are_upserted_got_and_deleted(client, index):
    big = 2**63 - 1
    items = {"ids": [big, 3], "vectors": [[0.1, 1], [2, 2]], "payloads": [{"名": "花子"}, None]}
    assert post(client, "/items/upsert", **items) == {"ids": [big, 3]}
    assert post(client, "/items/get", ids=[big, 3]) == items
    assert post(client, "/items/delete", ids=[3, 99]) == {"deleted": 1}
    assert post(client, "/items/delete", where={"odd": True}) == {"deleted": 9}
    assert post(client, "/items/get", ids=[3, 2], missing="skip")["ids"] == [2]
    assert client.post("/items/get", json={"ids": [3]}).status_code == 404
    assert "path" not in client.get("/info").json()
    assert client.get("/info").json()["count"] == len(index) == 11


def test_an_empty_index_of_strings_is_filled_through_the_server():
    client = TestClient(create_app(annidx.create(id_type=str), writable=True))
    assert post(client, "/search", vector=[1, 2])["ids"] == []
    post(client, "/items/upsert", ids=["007", "a/b"], vectors=[[1, 2], [5, 5]])
    assert client.get("/health").json() == {"status": "ok"}
    assert post(client, "/search", vector=[1, 2])["ids"] == ["007", "a/b"]


def test_hamming_vectors_are_lists_of_bytes():
    index = annidx.build(np.array([[255, 0], [1, 0]], np.uint8), metric="hamming")
    client = TestClient(create_app(index, writable=True))
    post(client, "/items/upsert", ids=[2], vectors=[[3, 128]])
    assert post(client, "/search", vector=[3, 0])["distances"] == [1, 1, 6]
    for bad in (256, 0.5, -1, 1e300):
        assert fields_named(client.post("/search", json={"vector": [bad, 0]})) == {"vector"}


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("/search", "{}", "vector"),
        ("/search", '{"vector": [1, 2, 3]}', "vector"),
        ("/search", '{"vector": [1, NaN]}', "vector"),
        ("/search", '{"vector": [1, 1e999]}', "vector"),
        ("/search", '{"vector": [1, 1e200]}', "vector"),
        ("/search", '{"vector": [1, "2"]}', "vector"),
        ("/search", '{"vector": [1, 2], "k": 0}', "k"),
        ("/search", '{"vector": [1, 2], "k": true}', "k"),
        ("/search", '{"vector": [1, 2], "k": 2.5}', "k"),
        ("/search", '{"vector": [1, 2], "k": 10001}', "k"),
        ("/search", '{"vector": [1, 2], "eps": -1}', "eps"),
        ("/search", '{"vector": [1, 2], "eps": 1, "recall": 0.9}', "recall"),
        ("/search", '{"vector": [1, 2], "recall": 95}', "recall"),
        ("/search", '{"vector": [1, 2], "radius": -1}', "radius"),
        ("/search", '{"vector": [1, 2], "where": {"a": {"$like": 1}}}', "where"),
        ("/search", '{"vector": [1, 2], "filter": {"a": 1}}', "filter"),
        ("/search", '{"vector": [1, 2], "among": ["a"]}', "among"),
        ("/search", '{"vector": [1, 2], "among": [1.5]}', "among"),
        ("/search/batch", '{"vectors": [[1, 2], [3]]}', "vectors"),
        ("/search/batch", '{"vectors": []}', "vectors"),
        ("/items/get", '{"ids": ["a"]}', "ids"),
        ("/items/upsert", '{"ids": [1, 2], "vectors": [[1, 2]]}', "ids"),
        ("/items/upsert", '{"ids": [9223372036854775808], "vectors": [[1, 2]]}', "ids"),
        ("/items/upsert", '{"ids": [1], "vectors": [[1]]}', "vectors"),
        ("/items/upsert", '{"ids": [1], "vectors": [[1, 2]], "payloads": []}', "payloads"),
        (
            "/items/upsert",
            '{"ids": [1], "vectors": [[1, 2]], "payloads": [{"a": 99999999999999999999999}]}',
            "payloads",
        ),
        ("/items/delete", "{}", "ids"),
        ("/items/delete", '{"where": {}}', "where"),
        ("/items/delete", '{"where": {"odd": true, "verison": {"$ne": 2}}}', "where"),
        ("/items/delete", '{"where": {"odd": {"$nin": []}}}', "where"),
        ("/items/delete", '{"where": {"$not": {"odd": {"$in": []}}}}', "where"),
        ("/items/delete", '{"ids": null, "where": null}', "ids"),
        ("/items/delete", '{"ids": [1], "where": {"odd": true}}', "where"),
    ],
)
def test_a_bad_field_is_named_and_changes_nothing(client, index, route, body, field):
    assert fields_named(client.post(route, content=body, headers=JSON)) == {field}
    assert len(index) == 20
    assert index.get([1]).vectors.tolist() == [[1, 0]]


@pytest.mark.parametrize(
    "body", [b"", b"{", b"[]", b"\xff", b'{"where": ' + b"[" * 100_000, rb'{"\ud800": 1}']
)
def test_a_body_that_is_no_json_object_gets_a_422(client, body):
    reply = client.post("/search", content=body, headers=JSON)
    assert reply.status_code == 422
    assert reply.json()["detail"][0]["loc"] == ["body"]


def test_a_byte_order_mark_and_a_charset_are_accepted(client):
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    reply = client.post(
        "/search", content='{"vector": [7, 0]}'.encode("utf-8-sig"), headers=headers
    )
    assert reply.json()["ids"][0] == 7


def test_batches_and_replies_have_limits(client, monkeypatch):
    def search(count, **options):
        return client.post("/search/batch", json={"vectors": [[0, 0]] * count, **options})

    assert fields_named(search(bodies.MAX_BATCH + 1)) == {"vectors"}
    assert fields_named(search(101, k=10_000)) == {"k"}
    assert search(100, k=10_000).status_code == 200
    monkeypatch.setattr(bodies, "MAX_NEIGHBORS", 10)
    assert search(2, radius=4).status_code == 200
    assert fields_named(search(2, radius=5)) == {"radius"}


def of_a_worker(index, token, writable):
    return worker_app(OneIndex(index, writable), Tokens(token))


@pytest.mark.parametrize("make", [create_app, of_a_worker])
def test_refusals_and_failures_answer_in_json(index, monkeypatch, make):
    application = make(index, token="t", writable=False)
    assert TestClient(application).post("/search", json={"id": 1}).status_code == 401
    client = TestClient(
        application, raise_server_exceptions=False, headers={"Authorization": "Bearer t"}
    )
    replies = [client.get("/docs"), client.get("/search"), client.post("/compact", json={})]
    replies += [client.post("/search", json=body) for body in ({"id": 99}, {"k": 0})]
    monkeypatch.setattr(search_handlers, "ask", lambda *_: 1 / 0)
    replies.append(client.post("/search", json={"vector": [1]}))
    index.close()
    replies.append(client.post("/items/count", json={}))
    assert [reply.status_code for reply in replies] == [404, 405, 403, 404, 422, 500, 503]
    assert all(reply.json()["detail"] for reply in replies)


@needs_posix("Windows cannot remove a folder whose files are mapped")
def test_a_lost_index_is_unhealthy_and_its_path_is_not_told(tmp_path):
    annidx.build([[1.0]], path=tmp_path / "secret").close()
    client = TestClient(create_app(annidx.open(tmp_path / "secret")))
    shutil.rmtree(tmp_path / "secret")
    time.sleep(0.1)  # An index looks for its folder at most every 50 ms.
    for reply in client.get("/health"), client.post("/search", json={"vector": [1]}):
        assert reply.status_code == 503
        assert "secret" not in reply.json()["detail"]


def test_it_is_warm_without_lifespan_events_and_health_never_searches(tmp_path, monkeypatch):
    index = annidx.build([[1.0]], path=tmp_path / "index")
    searched, search = [], annidx.Index.search

    def noted(self, *arguments, **options):
        searched.append(self.metric)
        return search(self, *arguments, **options)

    monkeypatch.setattr(annidx.Index, "search", noted)
    client = TestClient(create_app(index))
    assert set(searched) == {"l2"}
    searched.clear()
    segments = index.info()["segments"]
    index.clear()
    assert (index.info()["segments"], client.get("/health").status_code) == (segments - 1, 200)
    annidx.build([[1.0, 2.0]], path=tmp_path / "index", metric="cosine", overwrite=True).close()
    assert client.get("/health").status_code == 200
    assert not searched


def test_options_in_the_url_are_refused(client, index):
    reply = client.post("/items/delete?tenant=a", json={"where": {"odd": True}})
    assert (reply.status_code, len(index)) == (422, 20)


def test_a_mounted_app_serves_guards_and_counts(index):
    outer = FastAPI()
    outer.mount("/vectors", create_app(index, token="t"))
    assert TestClient(outer).get("/vectors/health").status_code == 200
    assert TestClient(outer).get("/vectors/info").status_code == 401
    client = TestClient(outer, headers={"Authorization": "Bearer t"})
    assert post(client, "/vectors/search", vector=[2, 0], k=1)["ids"] == [2]
    assert client.get("/vectors/openapi.json").json()["security"] == [{"token": []}]
    client.get("/vectors/made-up")

    families = text_string_to_metric_families(client.get("/vectors/metrics").text)
    counts = {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }
    assert counts["annidx_items",] == 20
    for labels in ("/search", "200"), ("/info", "401"), ("other", "404"):
        assert counts["annidx_request_duration_seconds_count", *labels] == 1


MAIN_ROUTES = ["/search", "/search/batch", "/items/get", "/items/upsert", "/items/delete"]
FUZZED = [*MAIN_ROUTES, "/search/text", "/search/hybrid", "/search/pairs", "/items/count"]
FUZZED += ["/items/page", "/items/update", "/index_text", "/calibrate", "/compact"]
FUZZED += ["/search/fused", "/items/set_vectors", "/vector_fields/add", "/vector_fields/drop"]
FUZZED += ["/items/facets", "/text/analyze", "/text/highlight", "/text/statistics"]


@pytest.mark.parametrize("route", FUZZED)
def test_schemathesis_finds_no_500_and_no_undocumented_reply(index, route):
    index.index_text(["odd"])
    schema = schemathesis.openapi.from_asgi("/openapi.json", create_app(index, writable=True))
    assert {*FUZZED} == {path for path, how in schema.raw_schema["paths"].items() if "post" in how}
    modes = schemathesis.GenerationMode
    operation, count = schema[route]["POST"], 50 if route in MAIN_ROUTES else 15

    @settings(max_examples=count, suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy() | operation.as_strategy(generation_mode=modes.NEGATIVE))
    def fuzz(case):
        case.call_and_validate(
            checks=[
                checks.not_a_server_error,
                checks.content_type_conformance,
                checks.response_schema_conformance,
            ]
        )

    fuzz()
