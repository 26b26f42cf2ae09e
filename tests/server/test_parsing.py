"""A long body is surveyed and parsed in pieces, and means what it would if parsed whole."""

import json
import math

import pytest
from fastapi import HTTPException
from hypothesis import given, settings
from hypothesis import strategies as st

from annidx.server import bodies, loading, parsing, survey
from annidx.server.job import Job
from annidx.server.memory import Memory
from tests.server.test_routes import JSON, post

TEXTS = st.text('"\\,:[]{}aé', max_size=6) | st.just('"vectors":[[1]]')
KEYS = st.sampled_from(["a", "b", "vectors"]) | TEXTS


def array_of(items):
    return "[" + ", ".join(items) + "]"


def object_of(pairs):
    """Its keys may repeat."""
    return "{" + ",".join(f"{json.dumps(key)} :{value}" for key, value in pairs) + "}"


def objects(values):
    return st.lists(st.tuples(KEYS, values), max_size=4).map(object_of)


VALUES = st.recursive(
    (st.none() | st.integers(-9, 9) | TEXTS | st.just([[1], [2]])).map(json.dumps),
    lambda inner: st.lists(inner, max_size=4).map(array_of) | objects(inner),
    max_leaves=12,
)
ROWS = st.lists(
    st.lists(st.sampled_from(["1", "0.5", "1" * 25]), min_size=2, max_size=2), min_size=1
)


@st.composite
def upserts(draw):
    fields = [
        ("ids", '[1, "a,"]'),
        ("payloads", array_of(draw(st.lists(objects(VALUES), max_size=3)))),
        ("vectors", array_of(map(array_of, draw(ROWS)))),
    ]
    text = object_of(draw(st.permutations(fields)))
    if draw(st.booleans()):
        at = draw(st.integers(0, len(text)))
        text = text[:at] + draw(st.sampled_from(["", *',"\\[]{}:'])) + text[at + 1 :]
    return text


def parsed(text):
    job = Job(Memory(), math.inf)
    job.body += text.encode()
    try:
        body = parsing.parse(bodies.Upsert, job)
    except HTTPException as error:
        return error.status_code
    if len(set(map(len, body.vectors))) > 1:
        return 422  # The index refuses these.
    return body.ids, [[*map(float, row)] for row in body.vectors], json.dumps(body.payloads)


@settings(max_examples=200)
@given(upserts(), st.integers(1, 40))
def test_pieces_of_any_size_give_what_the_whole_does(text, size):
    whole = parsed(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "UNSURVEYED_BYTES", 0)
        patch.setattr(survey, "PIECE_BYTES", size)
        assert parsed(text) == whole


@pytest.fixture
def pieces(monkeypatch):
    """The length of each text that the parser gets from a long body."""
    lengths, from_json = [], loading.from_json
    monkeypatch.setattr(
        loading, "from_json", lambda raw: lengths.append(len(raw)) or from_json(raw)
    )
    return lengths


@pytest.mark.parametrize(
    ("start", "item", "end", "status", "words"),
    [
        (b'{"vectors": [', b"[0],", b"[0]]}", 422, "10,000 vectors"),
        (b'{"vectors": [[', b"0,", b"0]]}", 422, "65,536 values"),
        (b'{"vector": [', b"0,", b"0]}", 413, "4,000,000 values"),
        (b'{"vec\\u0074ors": [', b"[0],", b"[0]]}", 413, "500,000 arrays"),
        (b'{"where": {"\\"": [', b"{},", b"0]}}", 413, "500,000 arrays"),
        (b'{"where": ', b"[", b"", 422, "200 deep"),
    ],
)
def test_a_body_of_too_many_values_is_never_parsed(client, pieces, start, item, end, status, words):
    reply = client.post("/search/batch", content=start + item * 4_100_000 + end, headers=JSON)
    assert (reply.status_code, pieces) == (status, [])
    assert words in reply.text


def test_the_numbers_of_a_batch_have_a_limit(client, pieces, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_NUMBERS", 39_999)
    reply = client.post("/calibrate", json={"queries": [[0] * 400] * 100})
    assert (reply.status_code, pieces) == (413, [])


def test_a_full_batch_is_parsed_in_short_steps(client, index, pieces):
    ids = list(range(bodies.MAX_BATCH))
    payloads = [{"text": 'a "b", [c] \\' * 5, "tags": [id_, {"x": None}]} for id_ in ids]
    post(client, "/items/upsert", ids=ids, payloads=payloads, vectors=[[id_, 0.5] for id_ in ids])
    assert len(pieces) > 3
    assert max(pieces) < 2 * survey.PIECE_BYTES
    assert post(client, "/items/get", ids=ids) == {
        "ids": ids,
        "vectors": [[id_, 0.5] for id_ in ids],
        "payloads": payloads,
    }


@pytest.mark.parametrize(
    ("last", "place"), [([1, True], [9999, 1]), ([1], []), ([1, "2"], []), ([1, 10**400], [])]
)
def test_a_bad_row_of_a_long_batch_is_named(client, last, place):
    reply = client.post("/search/batch", json={"vectors": [[1000, 1000]] * 9999 + [last]})
    [fault] = reply.json()["detail"]
    assert fault["loc"] == ["body", "vectors", *place]
    assert place or "row 9999" in fault["msg"]


@pytest.mark.parametrize("body", [{"k" * 10**6: 1}, {str(key): 1 for key in range(20_000)}])
def test_a_refusal_stays_short(client, body):
    reply = client.post("/search", json={"vector": [0, 0]} | body)
    assert (reply.status_code, len(reply.content) < 1000) == (422, True)


def test_a_long_body_may_have_only_one_batch():
    assert parsed('{"ids": [], "vectors": [[1]], "vectors": [[2]]}' + " " * 70_000) == 422


def test_an_object_may_have_only_so_many_keys(client):
    payload = dict.fromkeys(range(bodies.MAX_KEYS + 1))
    reply = client.post("/items/update", json={"ids": [1], "payloads": [payload]})
    assert (reply.status_code, "100,000 keys" in reply.text) == (413, True)
