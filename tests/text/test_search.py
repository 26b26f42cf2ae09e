"""Text search through the public API, against a naive BM25."""

import pickle
import sys
import unicodedata
from itertools import product
from unittest.mock import patch

import numpy as np
import pytest
import uniseg
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx import InputError
from annidx.engine import builder, components
from annidx.search import batch
from annidx.text import analyzer, indexing, postings
from annidx.text.bm25 import WINDOW
from annidx.text.query import MATCHES
from tests.naive_text import bm25, first_of_each_group
from tests.storage.test_damage import flipped
from tests.stores import on_a_line, stored_arrays


def assert_best(found, scores, k):
    best = sorted(scores.values(), reverse=True)[:k]
    assert found.scores.tolist() == pytest.approx(best, rel=1e-12)
    assert [scores[id_] for id_ in found.ids.tolist()] == pytest.approx(best, rel=1e-12)
    ranked = list(zip(-found.scores, found.ids.tolist(), strict=True))
    assert ranked == sorted(set(ranked))


def built(texts, **more):
    payloads = [{"body": text, "n": n, "doc": n // 3} for n, text in enumerate(texts)]
    vectors = on_a_line(range(len(texts)))
    return annidx.build(vectors, payloads=payloads, kind="flat", text_fields=["body"], **more)


texts = st.lists(
    st.sampled_from(["a", "B", "aB", "é", "runs", "running", "東京都", "c " * 300, "!"]), max_size=4
)
texts = texts.map(" ".join)
values = texts | st.lists(texts | st.integers(0, 1), max_size=2) | st.none()
payloads = st.none() | st.fixed_dictionaries(
    {}, optional={"title": values, "in": st.fixed_dictionaries({"body": values})}
)
ids = st.integers(0, 15)
writes = st.one_of(
    st.tuples(st.just("upsert"), st.dictionaries(ids, payloads, min_size=1)),
    st.tuples(st.just("update"), st.dictionaries(ids, payloads)),
    st.tuples(st.just("delete"), st.lists(ids, max_size=4)),
    st.tuples(st.just("compact"), st.none()),
    st.tuples(
        st.just("index_text"),
        st.tuples(
            st.sampled_from([["title"], ["in.body", "title"], {"title": 2.5, "in.body": 1}]),
            st.sampled_from([None, "english"]),
        ),
    ),
)


@pytest.mark.filterwarnings("ignore:fields names")
@given(st.lists(writes, min_size=3, max_size=10), texts, st.integers(1, 8))
def test_scores_are_a_naive_bm25_after_any_history(history, query, k):
    fields, language, held = ["title", "in.body"], None, {}
    index = annidx.create(1, kind="flat", dtype="float32", text_fields=fields)
    for write, what in history:
        with patch.object(builder, "BUFFER_ROWS", 4):
            if write == "upsert":
                index.upsert([[0]] * len(what), ids=list(what), payloads=list(what.values()))
                held |= what
            elif write == "update":
                what = {id_: payload for id_, payload in what.items() if id_ in held}
                index.update(list(what), list(what.values()), replace=True)
                held |= what
            elif write == "delete":
                index.delete(what)
                held = {id_: payload for id_, payload in held.items() if id_ not in what}
            elif write == "compact":
                index.compact()
            else:
                fields, language = what
                index.index_text(fields, language)
        for text, match in product([query, "a b", "b run e c 京都"], MATCHES):
            if match == "any" or len(text) < 100:  # The twin tries every spelling of the query.
                expected = bm25(held, fields, text, language, match)
                assert_best(index.search_text(text, k, match=match), expected, k)


@pytest.fixture(scope="module")
def corpus():
    """Several windows of Zipf's law, with a second segment of longer texts, and deletions."""
    rng, first = np.random.default_rng(0), WINDOW + 500
    sizes = [*rng.integers(0, 12, first), *rng.integers(40, 90, 300)]
    words = iter((rng.zipf(1.3, sum(sizes)) % 3000).tolist())
    texts = [" ".join(f"w{next(words)}" for _ in range(size)) for size in sizes]
    texts[WINDOW] = "w40 " * 400
    held = {n: {"body": text, "n": n} for n, text in enumerate(texts)}
    vectors, stored = on_a_line(range(len(texts))), list(held.values())
    index = annidx.build(
        vectors[:first], payloads=stored[:first], kind="flat", metric="l1", text_fields=["body"]
    )
    index.add(vectors[first:], payloads=stored[first:])
    index.delete(range(1, len(texts), 9))
    return index, {n: payload for n, payload in held.items() if n % 9 != 1}


@pytest.mark.parametrize(
    "query", ["w1 w2", "w40 w3 w1 w9", " ".join(f"w{n * n}" for n in range(16))]
)
def test_skipping_loses_nothing(corpus, query):
    index, held = corpus
    scores = bm25(held, ["body"], query)
    words = {id_: f" {held[id_]['body']} " for id_ in scores}
    for match, parts in ("all", query.split()), ("phrase", [query]):
        admitted = {n: scores[n] for n in scores if all(f" {one} " in words[n] for one in parts)}
        assert_best(index.search_text(query, match=match), admitted, 10)
        for among in range(0, 20_000, 2), range(0, 20_000, 128):
            eligible = {id_: score for id_, score in admitted.items() if id_ in among}
            assert_best(index.search_text(query, match=match, among=among), eligible, 10)
    for k in 1, 10, 500:
        assert_best(index.search_text(query, k), scores, k)
        for among in range(0, 20_000, 2), range(0, 20_000, 128):
            eligible = {id_: score for id_, score in scores.items() if id_ in among}
            assert_best(index.search_text(query, k, among=among), eligible, k)
    pages = [index.search_text(query, 7, offset=start).ids for start in range(0, 70, 7)]
    assert np.concatenate(pages).tolist() == index.search_text(query, 70).ids.tolist()


def test_common_words_are_mostly_skipped(corpus, monkeypatch):
    index, read, find_best = corpus[0], [], postings.find_best
    monkeypatch.setattr(postings, "find_best", lambda *given: read.append(find_best(*given)))
    index.search_text(query := "w1 w2 w3 w4 w60")
    assert 0 < sum(read) < sum(index.text_statistics(query).frequencies.values()) / 5


def test_equal_scores_go_to_the_smaller_id_in_any_segment(monkeypatch):
    monkeypatch.setattr(builder, "BUFFER_ROWS", 4)
    index = annidx.create(1, kind="flat", dtype="float32", id_type=str, text_fields=["body"])
    for names in "zyxwvutsrqponm", "cdefg", "hb":
        index.add([[0]] * len(names), ids=list(names), payloads=[{"body": "same"}] * len(names))
    assert index.search_text("same", 3).ids.tolist() == ["b", "c", "d"]


def test_text_is_stored_with_the_vectors(tmp_path):
    writer = built(["Running late", "an error"], path=tmp_path / "a", language="english")
    reader = annidx.open(tmp_path / "a")
    writer.add([9], payloads=[{"body": "he runs", "title": "error"}])
    with pytest.raises(ZeroDivisionError), writer.transaction():  # noqa: PT012
        writer.index_text([])
        raise ZeroDivisionError
    assert reader.search_text("run").ids.tolist() == [0, 2]
    writer.index_text(["title"])
    writer.save(tmp_path / "b")
    for index in reader, annidx.open(tmp_path / "b"), pickle.loads(pickle.dumps(reader.snapshot())):
        found = pickle.loads(pickle.dumps(index.search_text("error")))
        assert (found.ids.tolist(), found.payloads[0]["body"]) == ([2], "he runs")
        assert (index.info()["text_fields"], index.info()["language"]) == (["title"], "english")
    with pytest.raises(InputError, match="has text_fields"):
        annidx.create(path=tmp_path / "a", kind="flat", text_fields=["body"], exist_ok=True)
    writer.index_text([])
    with pytest.raises(InputError, match="index_text"):
        reader.search_text("error")


@pytest.mark.parametrize(
    ("module", "name", "other"),
    [
        (analyzer, "RULES", 0),
        (analyzer, "_stemmer_version", lambda: "2.2.0"),
        (unicodedata, "unidata_version", "13.0.0"),
        (uniseg, "unidata_version", "13.0.0"),
    ],
)
def test_postings_of_another_analyzer_are_made_again(tmp_path, monkeypatch, module, name, other):
    with monkeypatch.context() as earlier:
        earlier.setattr(module, name, other)
        earlier.setattr(indexing, "stemmer", lambda language: lambda term: term[:2])
        built(["a university", "added"], path=tmp_path, language="english").close()
    files = set(tmp_path.iterdir())
    with annidx.open(tmp_path) as reader:
        assert [one.ids.tolist() for one in reader.search_text(["university", "add"])] == [[0], [1]]
    assert set(tmp_path.iterdir()) == files
    with annidx.open(tmp_path, writable=True) as writer:
        writer.set_metadata({"any": "write"})
    monkeypatch.setattr(components, "build_postings", None)
    assert annidx.open(tmp_path).search_text("university").ids.tolist() == [0]


def test_damaged_postings_are_named_before_a_kernel_reads_them(tmp_path):
    built(TEXTS, path=tmp_path).close()
    stored = {name: place for name, place in stored_arrays(tmp_path).items() if "text/" in name}
    assert stored
    for name, (file, offset, _) in stored.items():
        damage = pytest.raises(annidx.CorruptIndexError, match=f"{file.name}.*{name}")
        with flipped(file, offset), damage:
            annidx.open(tmp_path).search_text("red")


TEXTS = [f"{'red ' * (n % 5)} {'fox ' * (n % 7)} w{n}" for n in range(60)]


def test_filters_groups_and_batches():
    index = built(TEXTS)
    ranked = index.search_text("red fox", 60).ids.tolist()
    left = [id_ for id_ in ranked[5:] if id_ >= 10]
    options = {"where": {"n": {"$gte": 10}}, "group_by": "doc", "offset": 2, "threads": 2}
    found = index.search_text(
        ["red fox", "w12 w13", "?"], 6, exclude=[ranked[:5], [], []], **options
    )
    expected = first_of_each_group(left, lambda id_: id_ // 3)[2:8]
    assert [one.ids.tolist() for one in found] == [expected, [], []]


def test_statistics_make_the_scores_of_two_indexes_those_of_one():
    halves = built(TEXTS[:10]), built(TEXTS[10:])
    first, second = (half.text_statistics("red w3") for half in halves)
    scores = [half.search_text("red w3", 60, statistics=first + second).scores for half in halves]
    assert sorted(np.concatenate(scores)) == sorted(built(TEXTS).search_text("red w3", 60).scores)


@pytest.mark.parametrize("below", [0, 1, 25, 60])
def test_statistics_under_a_filter_are_those_of_an_index_of_its_items(below):
    index = built(TEXTS * 2)
    index.delete(range(60, 70))
    index.add([[0]], payloads=[{"body": "red", "n": 200}])
    where, alone = {"n": {"$lt": below}}, built(TEXTS[:below] or [""])
    statistics = index.text_statistics(["red w0", "fox"], where=where)
    assert statistics == alone.text_statistics("red w0 fox")
    found = index.search_text("red w0 fox", where=where, statistics=statistics)
    assert found.scores.tolist() == alone.search_text("red w0 fox").scores.tolist()


def test_a_weight_multiplies_the_counts_and_length_of_its_field(tmp_path):
    payloads = [{"title": "fox", "body": "a b"}, {"title": "a", "body": "fox fox"}]
    weights = {"title": 3, "body": 0.5}
    annidx.build([[0], [1]], payloads=payloads, path=tmp_path, text_fields=weights).close()
    with annidx.create(path=tmp_path, text_fields=weights, exist_ok=True) as index:
        assert index.info()["text_fields"] == weights
        assert index.text_statistics("fox") == annidx.TextStatistics(2, 8, {"fox": 2})
        assert index.search_text("fox").scores == pytest.approx(
            np.log(1.2) * np.r_[3 / 4.2, 1 / 2.2]
        )
        index.index_text(list(weights))
        assert index.info()["text_fields"] == ["title", "body"]
        assert index.search_text("fox").ids.tolist() == [1, 0]


def test_a_phrase_stays_within_one_string():
    payloads = [{"a": "red", "b": "fox"}, {"a": ["red", "fox"]}, {"b": ["x", "Red,\nfox!"]}]
    index = annidx.build([[0]] * 3, payloads=payloads, text_fields=["a", "b"])
    assert index.search_text("red fox", match="phrase").ids.tolist() == [2]
    assert len(index.search_text("red fox", match="all").ids) == 3


def test_analyze_and_highlight_use_the_language_of_the_index():
    index = built(["a"], language="english")
    assert index.analyze("Running maxRetries") == ["run", "maxretri", "max", "retri"]
    assert index.highlight("He ﬁnally runs, running", "run") == [(10, 14), (16, 23)]


def test_too_many_results_are_refused(monkeypatch):
    monkeypatch.setattr(batch, "MAX_RESULT_ITEMS", 150)
    index = built(TEXTS)
    with pytest.raises(InputError, match="limit is 150"):
        index.search_text(["red"] * 3, 60)


@pytest.mark.parametrize(
    "counts",
    [(1, 1, {"a": 2}), (2, 1, {}), ("1", 1, {}), (1, 2**63, {}), (1, 1, {"a": 0.5}), (1, 1, [])],
)
def test_impossible_statistics_are_refused(counts):
    with pytest.raises(InputError, match="what text_statistics returns"):
        built(["a"]).search_text("a", statistics=annidx.TextStatistics(*counts))


def test_texts_without_words_are_never_found():
    index = built(["", "?!"])
    assert index.search_text("a").ids.tolist() == []
    index.add([5], payloads=[{"body": "a"}])
    assert [index.search_text(text).ids.tolist() for text in ("a", "")] == [[2], []]


def test_an_empty_index_finds_nothing():
    index = annidx.create(text_fields=["body"])
    assert len(index.search_hybrid([1], "a", group_by="x", exclude=[1]).ids) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda index: index.search_text(None), "must not be None"),
        (lambda index: index.search_text(["a", 1]), "row 1 of the queries must be a string"),
        (lambda index: index.search_text("a" * 100_001), "limit is 100,000"),
        (lambda index: index.search_text(" ".join(map(str, range(1025)))), "limit is 1,024"),
        (lambda index: index.search_hybrid([[1], [2]], "a"), "a text for each row"),
        (lambda index: index.search_hybrid([1], "a", weight=1.5), "from 0 to 1"),
        (lambda index: index.search_hybrid([1], "a", depth=0), "depth"),
        (lambda index: index.search_text("a", match="near"), "one of 'any', 'all', 'phrase'"),
        (lambda index: index.search_text("a " * 1025, match="phrase"), "phrase of 1,025 words"),
        (lambda index: index.search_hybrid([1], "a", fusion="sum"), "one of 'rank', 'score'"),
        (lambda index: index.analyze(b"a"), "text must be a string"),
        (lambda index: index.highlight("a", ["a"]), "the query must be a string"),
        (lambda index: index.index_text({"body": 0}), "the weight of 'body' in fields must be"),
        (lambda index: index.index_text({"body": True}), "from 0.001 to 1,000"),
        (lambda index: index.index_text({"body": float("nan")}), "from 0.001 to 1,000"),
        (lambda index: index.index_text("body"), "a list of field names"),
        (lambda index: index.index_text([1]), "the name of a field"),
        (lambda index: index.index_text(["body"], "klingon"), "one of .*english"),
        (lambda index: index.index_text([], "english"), "no effect"),
    ],
)
def test_bad_input_changes_nothing(call, message):
    index = built(["a"])
    with pytest.raises(InputError, match=message):
        call(index)
    assert index.search_text("a").ids.tolist() == [0]


def test_stemming_names_its_extra(tmp_path, monkeypatch):
    built(["a"], language="english", path=tmp_path).close()
    monkeypatch.setitem(sys.modules, "Stemmer", None)
    assert annidx.open(tmp_path).search([0], where={"n": 0}).ids.tolist() == [0]
    with pytest.raises(annidx.MissingExtraError, match=r"\.\[stemming\]"):
        built(["a"], language="english")
