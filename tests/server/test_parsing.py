"""A long body is counted before it is parsed, and means what a short one would."""

import json
import math
import re

import pytest
from fastapi import HTTPException
from hypothesis import given, settings
from hypothesis import strategies as st

from annidx.server import bodies, parsing
from annidx.server.job import Job
from annidx.server.memory import pools_within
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
    job = Job(pools_within(math.inf), math.inf)
    job.body += text.encode()
    try:
        body = parsing.parse(bodies.Upsert, job)
    except HTTPException as error:
        return error.status_code
    if len(set(map(len, body.vectors))) > 1:
        return 422  # The index refuses these.
    return body.ids, [[*map(float, row)] for row in body.vectors], json.dumps(body.payloads)


@settings(max_examples=200)
@given(upserts())
def test_a_long_body_means_what_a_short_one_does(text):
    whole = parsed(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "UNCOUNTED_BYTES", 0)
        assert parsed(text) == whole


@given(VALUES, st.integers(1, 20))
def test_counting_skips_strings_whatever_the_size_of_its_pieces(text, size):
    bare = re.sub(r'"(\\.|[^"\\])*"', "", text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parsing, "_COUNTED_AT_ONCE", size)
        assert parsing._punctuation(text.encode()).decode() == re.sub("[^{}[:,]", "", bare)


@pytest.fixture
def pieces(monkeypatch):
    """The length of each long text that the parser gets."""
    lengths, from_json = [], parsing.from_json

    def noted(text):
        lengths.extend([len(text)] * (len(text) > parsing.UNCOUNTED_BYTES))
        return from_json(text)

    monkeypatch.setattr(parsing, "from_json", noted)
    return lengths


@pytest.mark.parametrize(
    ("start", "item", "end", "status", "words"),
    [
        (b'{"vectors": [', b"[0],", b"[0]]}", 422, "10,000 vectors"),
        (b'{"vectors": [[', b"0,", b"0]]}", 422, "65,536 values"),
        (b'{"among": [', b"0,", b"0]}", 413, "4,000,000 values"),
        (b'{"vec\\u0074ors": [', b"[0],", b"[0]]}", 422, "10,000 vectors"),
        (b'{"vectors": [', b"0,", b"[0]]}", 413, "4,000,000 values"),
        (b'{"vectors": [[0],', b"0,", b"0]}", 422, "65,536 values"),
        (b'{"vectors": [[', b"0,", b"NaN]]}", 422, "malformed"),
        (b'{"vectors": [[0]], "among": [', b"0,", b"0]}", 413, "4,000,000 values"),
        (b'{"where": {"\\"": [', b"{},", b"0]}}", 413, "500,000 arrays"),
        (b'{"where": ', b"[", b"", 422, "recursion"),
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


def test_a_full_batch_comes_back_whole(client):
    ids = list(range(bodies.MAX_BATCH))
    payloads = [{"text": 'a "b", [c] \\' * 5, "tags": [id_, {"x": None}]} for id_ in ids]
    post(client, "/items/upsert", ids=ids, payloads=payloads, vectors=[[id_, 0.5] for id_ in ids])
    assert post(client, "/items/get", ids=ids) == {
        "ids": ids,
        "vectors": [[id_, 0.5] for id_ in ids],
        "payloads": payloads,
    }


@pytest.mark.parametrize(
    ("last", "place"),
    [([1, True], [9999, 1]), ([1], []), ([1, "2"], [9999, 1]), ([1, 10**400], [])],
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


def test_a_payloads_nan_is_null_in_a_body_of_any_length(client, index):
    for padding in "", " " * 70_000:
        body = '{"ids": [1], "vectors": [[1, 2]], "payloads": [{"a": NaN}]}' + padding
        assert client.post("/items/upsert", content=body, headers=JSON).status_code == 200
        assert index.get([1]).payloads == [{"a": None}]


def test_an_object_may_have_only_so_many_keys(client, pieces):
    half = dict.fromkeys(range(bodies.MAX_KEYS // 2 + 1))
    payload = half | {"inner": [{"a": 1}]} | {f"_{key}": 0 for key in half}
    reply = client.post("/items/update", json={"ids": [1], "payloads": [payload]})
    assert (reply.status_code, "100,000 keys" in reply.text, pieces) == (413, True, [])
    post(client, "/items/update", ids=[1], payloads=[half | {"inner": half}])
