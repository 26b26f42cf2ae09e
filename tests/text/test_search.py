"""Text and hybrid search through the public API, against a naive BM25."""

import pickle
import sys
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx import InputError
from annidx.engine import builder
from annidx.search import batch
from annidx.search.fusion import fuse
from annidx.text import postings
from annidx.text.bm25 import WINDOW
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
    st.sampled_from(["a", "B", "runs", "running", "東京都", "c " * 300, "!"]), max_size=4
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
            st.sampled_from([["title"], ["in.body", "title"]]), st.sampled_from([None, "english"])
        ),
    ),
)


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
        for text in query, "a b run c 京都":
            assert_best(index.search_text(text, k), bm25(held, fields, text, language), k)


@pytest.fixture(scope="module")
def corpus():
    """Several windows of Zipf's law, with a second segment of longer texts, and deletions."""
    rng, first = np.random.default_rng(0), 2 * WINDOW + 500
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


@pytest.mark.parametrize("group_by", [None, "doc"])
def test_hybrid_search_is_the_reciprocal_rank_fusion_of_the_two(group_by):
    index, options, expected = built(TEXTS), {"exclude": [27], "group_by": group_by}, {}
    near, matching = index.search([30.2], 9, **options), index.search_text("fox", 9, **options)
    for share, found in (0.3, near), (0.7, matching):
        for rank, key in enumerate(found.ids // (3 if group_by else 1), 1):
            expected[key] = expected.get(key, 0) + share / (60 + rank)
    assert len(expected) < 18
    best = sorted(expected, key=expected.get, reverse=True)[1:13]
    options |= {"weight": 0.3, "depth": 9, "offset": 1}
    [batched] = index.search_hybrid([[30.2]], ["fox"], 12, **options)
    for scores, ids in batched, index.search_hybrid([30.2], "fox", 12, **options):
        assert (ids // (3 if group_by else 1)).tolist() == best
        assert scores.tolist() == pytest.approx([expected[key] for key in best])


keys = st.lists(st.integers(0, 12), unique=True)


@given(keys, keys, st.sampled_from([0, 0.3, 0.5, 1]), st.integers(1, 14))
def test_fusion_leaves_out_only_keys_that_cannot_win(by_vector, by_text, weight, stop):
    scores = dict.fromkeys(both := by_vector + by_text, 0)
    for share, ranked in (weight, by_vector), (1 - weight, by_text):
        for rank, key in enumerate(ranked, 1):
            scores[key] += share / (60 + rank)
    found = [(both[place], score) for score, place in fuse(by_vector, by_text, weight, stop)]
    assert found == sorted(scores.items(), key=lambda entry: -entry[1])[:stop]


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


def test_stemming_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "Stemmer", None)
    with pytest.raises(annidx.MissingExtraError, match=r"\.\[stemming\]"):
        built(["a"], language="english")
