"""Whatever people pass gives what they meant, or an error that names the cause."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import annidx
from annidx import InputError
from annidx.engine.limits import MAX_DIM, MAX_ID_BYTES
from tests.stores import contents, points

TWO = [[1.0, 2.0], [3.0, 4.0]]

BAD_BUILDS = {
    "must not have named fields": {"vectors": np.zeros(3, "f4,f4")},
    "row 1 .* has 1 values, but row 0 has 2": {"vectors": [[1, 2], [3]]},
    "is empty; annidx.create": {"vectors": []},
    "vectors is empty": {"vectors": np.empty((0, 3))},
    "each vector is empty": {"vectors": [[], []]},
    r"shape \(2,\)": {"vectors": [1, 2]},
    r"shape \(1, 1, 2, 2\)": {"vectors": np.array([[TWO]])},
    "not NoneType": {"vectors": None},
    "not str": {"vectors": "vectors.npy"},
    "row 1 .* holds '3'": {"vectors": [[1, 2], ["3", 4]]},
    "row 1 .* holds None": {"vectors": [[1, 2], [None, 4]]},
    "row 0 .* no real number": {"vectors": np.array(TWO, complex)},
    "row 1 .* holds <NA>": {"vectors": pd.DataFrame({"a": pd.array([1, None]), "b": [1, 2]})},
    "row 1 holds NaN": {"vectors": np.ma.masked_equal(TWO, 4)},
    "does not fit a float64": {"vectors": [[10**400]]},
    "row 1 holds a value beyond": {"vectors": [[1.0], [-1e151]]},
    "row 0 .* too large for the index's float32": {"vectors": [[1e39]], "dtype": "float32"},
    "the limit is 65,536": {"vectors": np.ones((1, MAX_DIM + 1))},
    "row 1 is a zero vector, which": {"vectors": [[1, 0], [0, 0]], "metric": "cosine"},
    "zero vector once": {"vectors": [[1e-60]], "metric": "cosine", "dtype": "float32"},
    "row 0 .* radians": {"vectors": [[35.7, 139.7]], "metric": "haversine"},
    "row 1 .* radians": {"vectors": [[0.1, 6.2], [0.3, 32.6]], "metric": "haversine"},
    "haversine takes 2": {"vectors": [[0, 0, 0]], "metric": "haversine"},
    "packed in uint8.* not float64": {"metric": "hamming"},
    "packed in uint8.* not bool": {"vectors": [[True]], "metric": "hamming"},
    "row 1 is not within 0 to 255": {"vectors": [[255], [256]], "metric": "hamming"},
    "unknown metric": {"metric": "L3"},
    "unknown kind": {"kind": "hnsw"},
    "cannot serve": {"kind": "bbd", "metric": "ip"},
    "'auto' has no option 'M'": {"options": {"M": 3}},
    "'bbd' has no option 'M'": {"kind": "bbd", "options": {"M": 3}},
    "'leaf_size' must be": {"options": {"leaf_size": 0}},
    "options must be a dict": {"options": 3},
    "dtype must be float32 or float64": {"dtype": "int16"},
    "dtype must be .* not 'big'": {"dtype": "big"},
    "threads must be": {"threads": 0},
    "2 vectors but 1 ids": {"ids": [1]},
    "5 of row 0 is repeated in row 1": {"ids": [5, 5]},
    "'a' of row 0 is repeated in row 1": {"ids": ["a", "a"]},
    r"pass \['ab'\]": {"ids": "ab"},
    "not bytes": {"ids": b"ab"},
    "order of the vectors": {"ids": {1, 2}},
    "row 1 of ids is 'b'": {"ids": [1, "b"]},
    "row 1 of ids is 2,": {"ids": ["a", 2]},
    "row 0 of ids is 1.0": {"ids": np.array([1.0, 2.0])},
    "row 0 of ids is True": {"ids": [True, False]},
    "row 0 of ids is np.date": {"ids": np.array([1, 2], "datetime64[ns]")},
    "one dimension": {"ids": np.array([[1], [2]])},
    "row 1 .* 64 signed bits": {"ids": np.array([1, 2**63], np.uint64)},
    "row 1 .* the limit is 4,096": {"ids": ["a", "é" * (MAX_ID_BYTES // 2 + 1)]},
    "row 1 .* not valid Unicode": {"ids": ["a", "\ud800"]},
    "2 vectors but 3 payloads": {"payloads": [None] * 3},
    "2 vectors but 1 payloads": {"payloads": lambda: iter([None])},
    "2 vectors but more payloads": {"payloads": lambda: iter([None] * 3)},
    "payloads must be a list .* not dict": {"payloads": {"a": 1, "b": 2}},
    "row 1, at key 'x'": {"payloads": [{}, {"x": object()}]},
    "metadata must be a dict": {"metadata": [1]},
}


@pytest.mark.parametrize("message", BAD_BUILDS)
def test_a_bad_build_stores_nothing(message, path):
    given = {"vectors": TWO, "kind": "auto"} | BAD_BUILDS[message]
    given = {name: value() if callable(value) else value for name, value in given.items()}
    with pytest.raises(InputError, match=message):
        annidx.build(**given, path=path)
    assert list(path.parent.iterdir()) == []


BAD_CALLS = {
    "has 2 values, but the index has dimension 1": lambda i: i.add(TWO),
    "the query has 2 values": lambda i: i.search([1, 2]),
    r"not the shape \(\)": lambda i: i.search(1.0),
    r"not the shape \(1, 1, 1\)": lambda i: i.search([[[1]]]),
    "queries must be an array": lambda i: i.search("tokyo"),
    "the query holds a value beyond": lambda i: i.search([1e200]),
    "k must be .* not 0": lambda i: i.search([1], k=0),
    "k must be .* not 2.5": lambda i: i.neighbors([1], k=2.5),
    "k must be .* not True": lambda i: i.search([1], k=True),
    "k must be .* not -1": lambda i: i.search_radius([1], 1, k=-1),
    "eps must be .* not -0.1": lambda i: i.search([1], eps=-0.1),
    "eps must be .* not nan": lambda i: i.search([1], eps=np.nan),
    "eps must be .* not inf": lambda i: i.search([1], eps=np.inf),
    "eps must be .* not '1'": lambda i: i.search([1], eps="1"),
    "recall must be .* not 0": lambda i: i.search([1], recall=0),
    "recall must be .* not 95": lambda i: i.search([1], recall=95),
    "either eps or recall": lambda i: i.search([1], eps=1, recall=0.9),
    "threads must be": lambda i: i.search([1], threads=0),
    "must not be negative": lambda i: i.search_radius([1], -1),
    "radius must be a number": lambda i: i.count_radius([1], np.nan),
    "among must be a collection": lambda i: i.search([1], among="abc"),
    "row 0 of among": lambda i: i.search([1], among=["1"]),
    "unknown operator": lambda i: i.search([1], where={"n": {"$near": 1}}),
    "a filter must be a dict": lambda i: i.items("n = 1"),
    "missing must be": lambda i: i.get([1], missing="ignore"),
    r"pass \[1\]": lambda i: i.delete(1),
    "3 of row 1 is already": lambda i: i.add([[1], [2]], ids=[30, 3]),
    "row 1 holds NaN": lambda i: i.upsert([[1], [np.nan]], ids=[1, 2]),
    "upsert needs ids": lambda i: i.upsert([[1]], ids=None),
    "0 vectors but 1 ids": lambda i: i.add([], ids=[50]),
    "either ids or where": lambda i: i.delete(),
    "and not both": lambda i: i.delete([1], where={"n": 1}),
    "empty filter": lambda i: i.delete(where={"$and": []}),
    "the metadata, at key 'x'": lambda i: i.set_metadata({"x": b""}),
    "path must name a folder": lambda i: i.save(""),
    "id_type must be": lambda _: annidx.create(id_type=float),
    "dim must be": lambda _: annidx.create(0),
    "either overwrite or exist_ok": lambda _: annidx.create(overwrite=True, exist_ok=True),
    "ids must be given": lambda _: annidx.create(id_type=str).add(TWO),
    "lock_timeout must be": lambda _: annidx.open("x", lock_timeout=-1),
}


def test_a_bad_call_changes_nothing(index):
    before = contents(index)
    for message, call in BAD_CALLS.items():
        with pytest.raises(InputError, match=message):
            call(index)
        assert contents(index) == before
    assert index.add([[1]]).tolist() == [10]


@pytest.mark.parametrize(
    ("stored", "dtypes"),
    [
        ("float32", ["float32", ">f4", "float16", "int8", "uint8", "int16", "uint16"]),
        ("float64", ["float64", "longdouble", "int32", "uint32", "int64", "bool", "object"]),
    ],
)
def test_precision_goes_by_the_dtype(stored, dtypes):
    for dtype in dtypes:
        vectors = np.eye(2).astype(dtype)
        index = annidx.build(vectors, kind="flat")
        assert index.dtype == index.get([0]).vectors.dtype == stored
        assert index.search(vectors[1]).ids.tolist() == index.search(vectors).ids[1].tolist()


def test_later_vectors_take_the_dtype_of_the_index():
    index = annidx.create()
    assert (index.dim, index.dtype) == (None, None)
    index.add(np.full((1, 2), np.finfo(np.float32).max))
    index.add([[0.1, 0.2]])
    assert index.get([1]).vectors.tolist() == [np.float32([0.1, 0.2]).tolist()]


@pytest.mark.parametrize(
    "vectors",
    [
        ((1, 2), (3, 4)),
        [np.array([1, 2]), np.array([3, 4])],
        [[Decimal(1), 2], [3, 4]],
        pd.Series(TWO),
        pd.DataFrame({"a": pd.array([1, 3]), "b": [2.0, 4.0]}),
        np.ma.array(TWO),
    ],
)
def test_any_array_like_will_do(vectors):
    index = annidx.build(vectors, kind="flat")
    assert index.get([0, 1]).vectors.tolist() == TWO
    assert index.search(vectors, k=1).distances.tolist() == [[0], [0]]


@pytest.mark.parametrize(
    "ids",
    [
        range(5, 3, -1),
        np.array([5, 4], np.uint8),
        pd.Series([5, 4], index=[1, 0]),
        [np.int32(5), 4],
        np.array(["花子", ""]),
        pd.Index(["a\0", "a"]),
        {"b": 1, "a": 2}.keys(),
    ],
)
def test_any_sequence_of_ids_will_do(ids, place):
    index = annidx.build(TWO, ids=ids, kind="flat", path=place)
    assert index.search(TWO[0]).ids.tolist() == index.get(iter(ids)).ids.tolist() == list(ids)
    assert {type(id_) for id_ in index.search(TWO[0]).ids.tolist()} == {index.id_type}


def test_poles_in_float32_are_not_taken_for_degrees():
    corners = np.radians(np.float32([[90, 180], [-90, -180], [0, 360]]))
    assert len(annidx.build(corners, metric="haversine", kind="flat")) == 3


def test_a_frame_must_keep_its_columns(path):
    frame = pd.DataFrame(TWO, columns=["height", "weight"])
    annidx.build(frame, path=path, kind="flat")
    index = annidx.open(path, writable=True)
    assert index.info()["columns"] == ["height", "weight"]
    for refused in index.add, index.search:
        with pytest.raises(InputError, match="column 0 is 'weight', but the index has 'height'"):
            refused(frame[["weight", "height"]])
    assert index.add(frame).tolist() + index.add(TWO).tolist() == [2, 3, 4, 5]


def test_the_index_keeps_its_own_copies(place):
    vectors, ids, payloads, metadata = points(3), np.arange(3), [{"a": [1]}] * 3, {"b": [2]}
    index = annidx.build(vectors, ids=ids, payloads=payloads, metadata=metadata, path=place)
    added = index.add(vectors, ids=ids + 3, payloads=payloads)
    before = repr(contents(index))
    for array in vectors, ids, added, index.get([0, 4]).vectors, *(b.ids for b in index.items()):
        array[:] = 0
    for listed in payloads[0]["a"], metadata["b"], index.metadata["b"]:
        listed.clear()
    assert repr(contents(index)) == before


def test_a_row_of_a_frame_must_have_the_columns_in_order():
    frame = pd.DataFrame(TWO, columns=["a", "b"])
    index = annidx.build(frame, kind="flat")
    for row in frame.iloc[1], pd.Series(TWO[1]):
        assert index.search(row, k=1).distances.tolist() == [0]
    with pytest.raises(InputError, match="column 0 is 'b'"):
        index.search(frame[["b", "a"]].iloc[1])


def test_a_generator_may_reuse_its_payload():
    def payloads():
        payload = {}
        for number in range(2):
            payload["n"] = number
            yield payload
            payload.clear()

    index = annidx.build(TWO, kind="flat", payloads=payloads())
    assert index.get([0, 1]).payloads == [{"n": 0}, {"n": 1}]


def test_payloads_without_vectors_are_refused(index):
    with pytest.raises(InputError, match="0 vectors but 1 payloads"):
        index.add([], payloads=[{"n": 1}])
    assert index.add([], payloads=[]).tolist() == []
