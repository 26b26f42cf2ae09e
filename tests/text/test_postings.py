"""The packed postings and their kernels, against counting the terms of each text."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annidx.kernels.scan import ALL_ROWS
from annidx.storage.arrays import Arrays
from annidx.text import indexing, vocabulary
from annidx.text.analyzer import stemmer
from annidx.text.indexing import build_postings
from annidx.text.postings import LiveCounts, Postings, Weighting, joined
from annidx.text.query import MATCHES, parse_query
from tests.naive_text import analyzed, bm25

SIZE = 9000
COUNTS = {
    "everywhere": dict.fromkeys(range(SIZE), 1),
    "often": {n: 1 + n % 9 for n in range(0, SIZE, 13)},
    "late": dict.fromkeys(range(8000, 8400), 1),
    "spread": {n: 1 + n % 2 for n in range(0, SIZE, 33)},
    "bunched": dict.fromkeys(range(1000, 1256), 1),
    "ends": {0: 1, SIZE - 1: 256},
    "repeated": {7: 70_000},
}


def postings_of(payloads, fields, language=None):
    documents = ([payload[field] for field in fields] for payload in payloads)
    arrays = build_postings(documents, list(fields.values()), language)
    arrays = Arrays(arrays | {"rows": np.arange(len(payloads))}).unchecked
    return Postings(arrays, arrays["rows"])


def scores_of(postings, text, match="any", language=None, eligible=ALL_ROWS, k=SIZE):
    query = parse_query(text, stemmer(language), match)
    frequencies = np.zeros(len(query.terms), np.int64)
    addresses = postings.look_up(joined(query.terms), frequencies)
    weighting = Weighting(postings.documents, postings.length or 1.0, frequencies)
    keys, rows = postings.best(addresses, weighting, query.condition, eligible, k, 0.0)
    return dict(zip(rows.tolist(), (-keys).tolist(), strict=True))


@pytest.fixture(scope="module")
def payloads():
    texts = ("".join(f"{word} " * COUNTS[word].get(n, 0) for word in COUNTS) for n in range(SIZE))
    return [{"body": [text]} for text in texts]


@pytest.fixture(scope="module")
def postings(payloads):
    return postings_of(payloads, {"body": 1})


@pytest.mark.parametrize("word", COUNTS)
def test_every_count_is_found_again(postings, word):
    lengths = np.zeros(SIZE)
    for counts in COUNTS.values():
        lengths[list(counts)] += list(counts.values())
    weight = np.log1p((SIZE - len(COUNTS[word]) + 0.5) / (len(COUNTS[word]) + 0.5))
    norms = 1.2 * (0.25 + 0.75 * lengths / lengths.mean())
    expected = {n: weight * count / (count + norms[n]) for n, count in COUNTS[word].items()}
    found = scores_of(postings, word)
    assert found == pytest.approx(expected, rel=1e-12)
    assert scores_of(postings, word, eligible=np.arange(SIZE)) == found
    for match in MATCHES:
        assert list(scores_of(postings, word, match, k=3).items()) == list(found.items())[:3]


@pytest.mark.parametrize(
    "phrase",
    ["everywhere often", "often often spread", "spread bunched", "late spread", "ends ends"],
)
def test_every_position_is_found_again(payloads, postings, phrase):
    expected = {n for n, payload in enumerate(payloads) if phrase in payload["body"][0]}
    assert expected
    assert set(scores_of(postings, phrase, "phrase")) == expected
    assert not scores_of(postings, f"{phrase} everywhere", "phrase")


def test_a_term_that_covers_several_parts_is_found_in_every_block():
    texts = [
        "x " + ("a_b_c", "abC", "a b c", "a c")[n // 30 % 4] if n % 10 == 0 else "x"
        for n in range(SIZE)
    ]
    postings = postings_of([{"body": [text]} for text in texts], {"body": 1})
    for query, holders in ("aBC", "abC"), ("x a_b_c", "a_b_c|a b c"), ("aB_c", "a_b_c|a b c|abC"):
        expected = {n for n, text in enumerate(texts) if text[2:] in holders.split("|")}
        for match in "all", "phrase":
            assert set(scores_of(postings, query, match)) == expected


@pytest.mark.parametrize("step", [2, 1025])
def test_deleted_documents_are_not_counted(postings, step):
    live, frequencies = np.arange(SIZE) % step > 0, np.zeros(len(COUNTS) + 1, np.int64)
    LiveCounts(postings, live).look_up(joined([*COUNTS, "absent"]), frequencies)
    assert frequencies.tolist() == [*(live[list(counts)].sum() for counts in COUNTS.values()), 0]


words = st.sampled_from(
    [
        "a",
        "b",
        "a_b",
        "aB",
        "ab",
        "b.a.b",
        "b.aB_a",
        "aB.aB",
        "é",
        "e",
        "é_b",
        "runs",
        "run's",
        "東京",
        "京都",
        "京",
        "!",
    ]
)
texts = st.lists(words, max_size=5).map(" ".join) | st.text("ab_ -東京กาé\0", max_size=8)
fields = st.sampled_from([{"x": 1, "y": 1}, {"x": 3, "y": 1}, {"x": 0.1, "y": 2.5}, {"y": 2}])
documents = st.fixed_dictionaries({name: st.lists(texts, max_size=2) for name in "xy"})


@given(st.lists(documents, min_size=1), fields, texts, st.sampled_from([None, "english"]))
def test_scores_and_matches_are_those_of_the_naive_twin(payloads, fields, query, language):
    postings = postings_of(payloads, fields, language)
    for text in query, "a b", "a_b", "ab e", "東京都", *payloads[0]["y"]:
        for match in MATCHES:
            expected = bm25(dict(enumerate(payloads)), fields, text, language, match)
            assert scores_of(postings, text, match, language) == pytest.approx(expected, rel=1e-12)
    for text in payloads[0]["y"]:
        assert (0 in scores_of(postings, text, "phrase", language)) == bool(analyzed(text, None))


def test_the_vocabularies_grow_over_many_chunks(monkeypatch):
    monkeypatch.setattr(indexing, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(indexing, "_TERMS_AT_ONCE", 7)
    monkeypatch.setattr(vocabulary, "_NUMBERS_AT_ONCE", 5)
    rng, ideographs = np.random.default_rng(0), "".join(map(chr, range(0x4E00, 0x4F00)))
    texts = [" ".join(map(str, rng.integers(0, 900, 20))) for _ in range(100)] + [ideographs]
    payloads, query = [{"body": [text]} for text in texts], f"{texts[0]} {texts[70]} {ideographs}"
    expected = bm25(dict(enumerate(payloads)), ["body"], query)
    assert scores_of(postings_of(payloads, {"body": 1}), query) == pytest.approx(expected)


def test_an_occurrence_takes_under_three_bytes():
    numbers = np.random.default_rng(0).zipf(1.2, (5000, 16)) % 2000
    payloads = [{"body": [" ".join(map(str, row))]} for row in numbers.tolist()]
    assert postings_of(payloads, {"body": 1}).lists.nbytes < 3 * numbers.size


@pytest.mark.parametrize("unit", ["ﷺ、", "我的猫很可爱", "aB", "a\u0301\u0316"])
def test_memory_grows_in_step_with_a_long_text(postings, monkeypatch, unit):
    monkeypatch.setattr(indexing, "_TERMS_AT_ONCE", 256)
    text = unit * (60_000 // len(unit.encode()))
    analyzed(unit, None)
    tracemalloc.start()
    try:
        build_postings([[[text]]], [1], None)
        assert tracemalloc.get_traced_memory()[1] < 30 * 60_000
    finally:
        tracemalloc.stop()
