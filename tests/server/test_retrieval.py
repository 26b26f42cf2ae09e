"""Text, groups, pages and the other routes of a retrieval backend."""

import math
import warnings

import pytest
from fastapi.testclient import TestClient

from annidx.api.fields import UnknownFieldWarning
from annidx.server import bodies, create_app
from tests.server.test_routes import post


def test_text_and_hybrid_search(client, index):
    post(client, "/items/update", ids=[7, 9], payloads=[{"t": "errors"}, {"t": "error E1042"}])
    assert post(client, "/index_text", fields=["t"], language="english")["text_fields"] == ["t"]
    found = post(client, "/search/text", text="E1042 error", fields=["t"], offset=1)
    score = index.search_text("E1042 error").scores[1]
    assert found == {"ids": [7], "scores": [score], "payloads": [{"t": "errors"}]}
    query = {"vector": [0, 0], "text": "E1042", "group_by": "odd", "omit_fields": ["t"]}
    found = post(client, "/search/hybrid", weight=0.4, **query)
    assert (found["ids"], found["payloads"]) == ([9, 0], [{"odd": True}, {"odd": False}])


def test_facets_orders_and_updates_by_filter(client, monkeypatch):
    assert post(client, "/items/update", where={"odd": True}, payloads={"n": 1}) == {"updated": 10}
    assert post(client, "/items/facets", field="odd") == {
        "values": [False, True],
        "counts": [10] * 2,
    }
    assert post(client, "/items/facets", field="odd", where={"n": 1})["values"] == [True]
    assert "warnings" in post(client, "/items/facets", field="od")
    assert post(client, "/items/page", order_by="-odd", after=17, limit=2)["ids"] == [19, 0]
    monkeypatch.setattr(bodies, "MAX_ADDED_BYTES", 50)
    for where in {}, {"od": {"$ne": 1}}, {"odd": True}:
        reply = client.post("/items/update", json={"where": where, "payloads": {"n": 2}})
        assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, ["body", "where"])
    assert post(client, "/items/count", where={"n": 2}) == {"count": 0}


def test_a_limit_on_distance_and_diversity(client):
    found = post(client, "/search/batch", vectors=[[0, 0], [0, 9]], max_distance=1)
    assert [one["ids"] for one in found["results"]] == [[0, 1], []]
    found = post(client, "/search", id=0, k=2, diversity=0.9, depth=6)
    assert (found["ids"], found["payloads"]) == ([1, 6], [{"odd": True}, {"odd": False}])
    found = post(client, "/search/batch", vectors=[[0, 0], [19, 0]], k=2, diversity=0.9)
    assert [one["ids"] for one in found["results"]] == [[0, 7], [19, 12]]
    assert found["results"][1]["payloads"] == [{"odd": True}, {"odd": False}]


def test_weights_matches_fusions_and_statistics(client, index):
    post(client, "/items/update", ids=[7, 8], payloads=[{"t": "red fox"}, {"t": "fox, red"}])
    assert post(client, "/index_text", fields={"t": 2.5})["text_fields"] == {"t": 2.5}
    assert post(client, "/search/text", text="red fox", match="phrase")["ids"] == [7]
    for fusion in "score", "rank":
        options = {"match": "phrase", "fusion": fusion}
        found = post(client, "/search/hybrid", vector=[1, 0], text="fox red", **options)
        expected = index.search_hybrid([1, 0], "fox red", **options)
        for name in "ids", "scores", "distances", "text_scores":
            assert found[name] == getattr(expected, name).tolist()
    counts = post(client, "/text/statistics", text="red", where={"odd": True})
    assert counts == {"documents": 1, "length": 5, "frequencies": {"red": 1}}
    found = post(client, "/search/text", text="red", statistics=counts, k=1)
    assert found["scores"] == pytest.approx([math.log(4 / 3) * 2.5 / 3.7])


def test_terms_and_highlights(client):
    assert post(client, "/text/analyze", text="Café 猫") == {"terms": ["café", "cafe", "猫"]}
    assert post(client, "/text/highlight", text="🙂 Café", query="cafe") == {"spans": [[2, 6]]}
    assert post(client, "/text/highlight", text="tea", query="cafe") == {"spans": []}


def test_stored_ids_exclusions_and_pairs(client):
    assert post(client, "/search", id=0, k=2, exclude=[1])["ids"] == [2, 3]
    found = post(client, "/search/batch", ids=[0, 19], k=1, exclude=[[1], [17]])["results"]
    assert [one["ids"] for one in found] == [[2], [18]]
    assert client.post("/search", json={"id": 99}).status_code == 404
    pairs = post(client, "/search/pairs", radius=2, where={"odd": True})
    assert (pairs["first"], pairs["second"][0], pairs["distances"][0]) == ([*range(1, 19, 2)], 3, 2)


def test_counting_listing_and_warnings(client):
    assert post(client, "/items/count", where={"odd": True}) == {"count": 10}
    page = post(
        client, "/items/page", where={"odd": True}, after=3, limit=1, with_vectors=True, fields=[]
    )
    assert page == {"ids": [5], "payloads": [{}], "vectors": [[5, 0]]}
    assert "'od'" in post(client, "/search", vector=[0, 0], where={"od": True})["warnings"][0]
    assert "among or exclude" in post(client, "/items/count", where={"id": 1})["warnings"][0]


def test_unknown_fields_raise_no_python_warning_in_the_server_alone(index):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        client = TestClient(create_app(index, writable=True))
        assert "fields names 'txet'" in post(client, "/index_text", fields=["txet"])["warnings"][0]
        post(client, "/search/batch", ids=[0], where={"od": 1}, group_by="odds")
        post(client, "/items/page", where={"od": 1})
        assert [each for each in caught if each.category is UnknownFieldWarning] == []
        index.count({"od": 1})
        assert caught[-1].category is UnknownFieldWarning


def test_one_short_answer_shortens_no_other(client):
    found = post(client, "/search/batch", vectors=[[0, 0]] * 2, k=3, exclude=[[*range(19)], []])
    assert [one["ids"] for one in found["results"]] == [[19], [0, 1, 2]]


def test_a_radius_around_stored_items(client):
    assert post(client, "/search", id=0, radius=2)["ids"] == [1, 2]
    found = post(client, "/search/batch", ids=[0, 19], radius=1)
    assert [one["ids"] for one in found["results"]] == [[1], [18]]


def test_the_language_stays_unless_it_is_given(client):
    post(client, "/index_text", fields=["odd"], language="english")
    assert post(client, "/index_text", fields=["odd", "t"])["language"] == "english"
    assert post(client, "/index_text", fields=["odd"], language=None)["language"] is None


def test_calibrating_and_converting(client):
    assert post(client, "/calibrate", queries=[[n, 1] for n in range(100)])["sample_queries"] == 100
    assert post(client, "/compact", kind="flat")["requested_kind"] == "flat"


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("/search", {"vector": [0, 0], "id": 1}, "vector"),
        ("/search", {"id": "1"}, "id"),
        ("/search", {"id": 1, "radius": 1, "recall": 0.9}, "recall"),
        ("/search/batch", {"vectors": [[0, 0]], "radius": 1, "offset": 1}, "offset"),
        ("/search/batch", {"vectors": [[0, 0]], "ids": [1]}, "vectors"),
        ("/search/batch", {}, "vectors"),
        ("/search/batch", {"ids": [1], "exclude": [[1], [2]]}, "exclude"),
        ("/search/text", {"text": "a"}, "text"),
        ("/search/pairs", {"radius": 99}, "radius"),
        ("/items/page", {"after": "1"}, "after"),
        ("/items/update", {"ids": [1], "payloads": []}, "payloads"),
        ("/search/text", {"text": "a", "match": "near"}, "match"),
        ("/text/statistics", {"text": "a"}, "text"),
        ("/text/highlight", {"text": "a", "query": "a" * 100_001}, "query"),
        ("/index_text", {"fields": {"t": 0}}, "fields"),
        ("/index_text", {"fields": "t"}, "fields"),
        ("/index_text", {"fields": ["t"], "language": "x"}, "language"),
        ("/calibrate", {"queries": [[1, 1]]}, "queries"),
        ("/compact", {"kind": "x"}, "kind"),
    ],
)
def test_a_bad_field_is_named(client, index, route, body, field, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_NEIGHBORS", 100)
    reply = client.post(route, json=body)
    assert (reply.status_code, reply.json()["detail"][0]["loc"]) == (422, ["body", field])
    if field in ("payloads", "language", "queries", "kind"):
        assert TestClient(create_app(index)).post(route, json=body).status_code == 403


def test_an_unknown_field_to_group_by_is_warned_of(client):
    assert "group_by names 'od'" in post(client, "/search", id=0, group_by="od")["warnings"][0]
    assert "warnings" not in post(client, "/search", id=0, group_by="odd")


@pytest.mark.parametrize(
    ("choice", "payload"),
    [
        ({"fields": ["by.name", "n"]}, {"by": {"name": "A"}, "by.name": 0, "n": 1}),
        ({"fields": ["refs.url", "n.x"]}, {"refs": [{"url": "u"}]}),
        ({"fields": ["by"], "omit_fields": ["by.mail"]}, {"by": {"name": "A"}}),
        ({"omit_fields": ["by", "by.name", "refs.url"]}, {"refs": [{"page": 2}, 5], "n": 1}),
    ],
)
def test_fields_may_be_dotted(client, choice, payload):
    by, refs = {"name": "A", "mail": "a@"}, [{"url": "u", "page": 2}, 5]
    payloads = [{"by": by, "by.name": 0, "refs": refs, "n": 1}, None]
    post(client, "/items/update", ids=[0, 1], payloads=payloads, replace=True)
    assert post(client, "/items/get", ids=[0, 1], **choice)["payloads"] == [payload, None]
