"""One request for every way in: which options go together, and merging the answers of sets."""

import pickle
from itertools import count, repeat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx import InputError
from annidx.search.merging import for_each_set, merged
from annidx.search.request import Request, ask
from annidx.search.results import by_query
from tests.stores import on_a_line, points


@pytest.mark.parametrize(
    ("options", "argument"),
    [
        ({}, "q"),
        ({"q": [0], "ids": [1]}, "q"),
        ({"q": [0], "radius": 1, "recall": 0.9}, "recall"),
        ({"q": [0], "radius": 1, "eps": 0.1}, "eps"),
        ({"q": [0], "radius": 1, "exclude": []}, "exclude"),
        ({"q": [0], "radius": 1, "offset": 1}, "offset"),
        ({"q": [0], "radius": 1, "text": "a"}, "text"),
        ({"q": [0], "weight": 0}, "weight"),
        ({"text": "a", "depth": 5}, "depth"),
        ({"text": "a", "recall": 0.9}, "recall"),
        ({"text": "a", "ids": [1]}, "ids"),
        ({"q": [0], "among": range(10**10)}, "among"),
        ({"q": [0], "among": range(10**30)}, "among"),
        ({"q": [0], "where": {"a": {"$in": range(10**30)}}}, "where"),
        ({"text": repeat("a")}, "text"),
    ],
)
def test_an_option_that_cannot_be_applied_is_refused_by_name(options, argument):
    with pytest.raises(InputError) as refusal:
        Request(**options)
    assert refusal.value.argument == argument


def test_endless_ids_are_refused(monkeypatch):
    monkeypatch.setattr("annidx.search.options.MAX_ITERATED", 1000)
    index = annidx.build(points(5), kind="flat")
    for call in index.get, index.delete, index.neighbors, lambda ids: index.update(ids, []):
        for ids in count(), range(10**10), np.broadcast_to(1, 10**10):
            with pytest.raises(InputError, match="ids lists more than"):
                call(ids)


def test_a_request_can_be_sent_and_asked_twice():
    index = annidx.build(on_a_line(range(5)), kind="flat", payloads=[{"a": 1}] * 5)
    request = Request(q=[0], among=iter([1, 2, 3]), exclude={2: 0}.keys(), where={"a": 1})
    for each in request, pickle.loads(pickle.dumps(request)):
        assert ask(index, each).ids.tolist() == [1, 3]


def test_a_radius_around_stored_items_leaves_each_out():
    index = annidx.build(on_a_line([0, 0, 0, 1, 5]), kind="flat")
    found = ask(index, Request(ids=[2, 4], radius=1))
    assert [one.ids.tolist() for one in found] == [[0, 1, 3], []]
    assert [ask(index, Request(ids=id_, radius=1, k=1)).ids.tolist() for id_ in (0, 2)] == [
        [1],
        [0],
    ]


ROWS, PAYLOADS = points(30), [{"g": n % 7} if n % 4 else None for n in range(30)]


@given(
    k=st.integers(1, 40),
    options=st.fixed_dictionaries(
        {},
        optional={
            "offset": st.integers(0, 9),
            "group_by": st.just("g"),
            "exclude": st.just([[], [*range(25)]]),
        },
    )
    | st.just({"radius": 2.0}),
)
def test_the_merged_answers_of_sets_are_the_answer_of_their_union(k, options):
    def built(some):
        return annidx.build(ROWS[some], ids=range(30)[some], payloads=PAYLOADS[some], kind="flat")

    def listed(answer):
        return type(answer), [(*map(list, one), one.payloads) for one in by_query(answer)]

    request = Request(q=points(2, seed=1), k=k, **options)
    answers = [ask(built(some), for_each_set(request)) for some in (slice(20), slice(20, 30))]
    assert listed(merged(answers, request)) == listed(ask(built(slice(30)), request))


def test_the_certificate_is_the_weakest_of_the_sets():
    def result(distance, eps):
        return annidx.Result(np.array([distance]), np.array([int(distance)]), eps, [None])

    # The second set's answer loses, but it may have missed something at distance 1.
    assert merged([result(2.0, 0.0), result(3.0, 2.0)], Request(q=[0], k=1)).eps == 2.0


def test_merged_pages_of_tied_items_never_overlap():
    def page(offset):
        tops = [np.array(ids[: offset + 1]) for ids in ([5, 1], [7, 3])]
        answers = [annidx.Result(np.ones(len(ids)), ids, 0.0, []) for ids in tops]
        return merged(answers, Request(q=[0], k=1, offset=offset)).ids.item()

    assert sorted(map(page, range(4))) == [1, 3, 5, 7]
