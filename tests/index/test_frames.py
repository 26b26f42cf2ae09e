"""Data frames as payloads, and results as data frames."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import annidx

ROWS = [[0.0], [1.0], [3.0]]
PAYLOADS = [{"id": "a", "n": 2**60 + 1, "text": "red fox"}, None, {"n": 3, "tags": ["x"]}]


@pytest.fixture(scope="module")
def index():
    return annidx.build(ROWS, ids=[10, 11, 12], payloads=PAYLOADS, kind="flat")


@pytest.mark.parametrize("table", [pd.DataFrame, pa.Table.from_pandas])
def test_a_frame_gives_a_payload_for_each_row(table, monkeypatch):
    monkeypatch.setattr("annidx.payloads.frames._ROWS_AT_ONCE", 2)
    frame = pd.DataFrame(
        {
            "n": [2**60 + 1, 2, 3],
            "price": [0.5, np.nan, 2.0],
            "shop": pd.Categorical(["a", None, "b"]),
            "stock": pd.array([1, None, 3], "Int64"),
            "day": pd.to_datetime(["2024-03-01", None, "2024-03-03"]),
        }
    )
    index = annidx.build(ROWS, payloads=table(frame), kind="flat")
    assert index.get([0, 1, 2]).payloads == [
        {"n": 2**60 + 1, "price": 0.5, "shop": "a", "stock": 1, "day": "2024-03-01T00:00:00"},
        {"n": 2, "price": None, "shop": None, "stock": None, "day": None},
        {"n": 3, "price": 2.0, "shop": "b", "stock": 3, "day": "2024-03-03T00:00:00"},
    ]


def test_rows_go_by_position_in_every_write():
    index = annidx.build(ROWS[:2], payloads=pd.DataFrame({7: [1, 2]}, index=[1, 0]), kind="flat")
    index.add(ROWS[2:], payloads=pd.DataFrame(index=[0]))
    index.update([0], pd.DataFrame({"b": [True]}))
    assert index.get([0, 1, 2]).payloads == [{"7": 1, "b": True}, {"7": 2}, {}]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": [1, 2]}), "3 vectors but 2 payloads"),
        (pd.DataFrame(np.ones((3, 2)), columns=["a", "a"]), "several columns named 'a'"),
        (pd.DataFrame({"a": [1, np.inf, 3]}), "row 1, at key 'a'"),
    ],
)
def test_a_bad_frame_is_refused(frame, message):
    with pytest.raises(annidx.InputError, match=message):
        annidx.build(ROWS, payloads=frame)


def test_one_answer_as_a_frame(index):
    frame = index.search([0.0], 3).to_frame()
    assert list(frame) == ["rank", "id", "distance", "payload.id", "n", "text", "tags"]
    assert frame[["rank", "id", "distance"]].to_numpy().tolist() == [
        [1, 10, 0],
        [2, 11, 1],
        [3, 12, 3],
    ]
    assert frame["n"].tolist() == [2**60 + 1, pd.NA, 3]


def test_a_batch_as_a_frame(index):
    frame = index.search([[0.0], [3.0]], 2).to_frame()
    assert frame[["query", "rank", "id"]].to_numpy().tolist() == [
        [0, 1, 10],
        [0, 2, 11],
        [1, 1, 12],
        [1, 2, 11],
    ]
    assert frame["tags"][2] == ["x"]
    nothing = index.search([[0.0], [3.0]], 2, among=[]).to_frame()
    assert (len(nothing), list(nothing)) == (0, ["query", "rank", "id", "distance"])


def test_items_and_rankings_as_frames(index):
    frame = index.get([12, 10]).to_frame()
    assert (frame["id"].tolist(), np.stack(frame["vector"]).tolist()) == ([12, 10], [[3], [0]])
    ranking = annidx.Ranking(np.array([2.5]), np.array([7]), [{"score": 1}]).to_frame()
    assert ranking.to_dict("records") == [{"rank": 1, "id": 7, "score": 2.5, "payload.score": 1}]


def test_the_length_of_pairs_is_their_number(index):
    assert [len(index.pairs(radius)) for radius in (0.5, 1, 2, 3)] == [0, 1, 2, 3]
    pairs = pickle.loads(pickle.dumps(index.pairs(2)))
    first, second, distances = pairs._replace(distances=pairs.distances * 2)
    assert (first.tolist(), second.tolist(), distances.tolist()) == ([10, 11], [11, 12], [2, 4])
    assert pairs.to_frame().to_dict("list") == {
        "first": [10, 11],
        "second": [11, 12],
        "distance": [1, 2],
    }
