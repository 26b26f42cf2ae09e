"""The forms that sparse rows and tokens may take, and the refusal of bad ones."""

from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import annidx
from annidx import InputError, VectorField
from annidx.engine.limits import MAX_NONZEROS, MAX_TOKENS
from tests.ragged.twins import same

MATRIX = np.array([[0, 2.0, 0, -1], [0, 0, 0, 0], [3, 0, 0, 4]])
DICTS = [{1: 2.0, 3: -1.0}, {}, {0: 3.0, 3: 4.0}]
TOKEN = [1.0, 2.0]


def raw(values, columns, starts):
    matrix = sparse.csr_array((len(starts) - 1, 4))
    matrix.data, matrix.indices, matrix.indptr = map(np.array, (values, columns, starts))
    return matrix


@pytest.mark.parametrize(
    "given",
    [
        *(
            sparse.coo_array(MATRIX).asformat(name)
            for name in ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]
        ),
        sparse.csr_matrix(MATRIX.astype(np.int64)),
        raw([-1, 2, 0, 4, 3.0], [3, 1, 2, 3, 0], [0, 2, 3, 5]),
        [{np.int32(3): np.float32(-1), 1: 2}, {2: 0}, {3: 4, 0: 3}],
        list(sparse.csr_matrix(MATRIX)),
        [sparse.coo_array(row) for row in MATRIX],
        pd.Series(DICTS, index=[5, 6, 7]),
    ],
    ids=lambda given: type(given).__name__,
)
def test_forms_of_sparse_rows(given):
    index = annidx.build(given, metric="ip")
    assert index.get([0, 1, 2]).vectors.tolist() == DICTS
    assert index.search(given, 1).distances.tolist() == [[-5], [0], [-25]]


def test_one_sparse_query_and_one_item():
    index, row = annidx.build(sparse.csr_array(MATRIX), metric="l2"), MATRIX[2]
    assert (index.dim, annidx.build(DICTS).dim) == (4, 2**32)
    for query in DICTS[2], sparse.coo_array(row), sparse.csr_matrix(row):
        assert index.search(query, 1).ids.tolist() == [2]
        assert index.search([query], 1).ids.tolist() == [[2]]
        assert index.get(index.add(query)).vectors.tolist() == DICTS[2:]


def test_what_is_given_is_neither_changed_nor_kept():
    matrix, tokens = raw([1.0, 2.0], [3, 1], [0, 2]), np.ones((2, 3, 2))
    index = annidx.build({"terms": sparse.vstack([matrix] * 2), "tokens": tokens}, metric="ip")
    index.search(matrix)
    assert matrix.indices.tolist() == [3, 1]
    tokens[:] = index.get([0]).named_vectors["tokens"][0][:] = 0
    assert index.get([0]).named_vectors["tokens"][0].all()


@pytest.mark.parametrize(
    "form", [list, np.array, lambda rows: np.array(rows).tolist(), lambda rows: pd.Series(rows)]
)
def test_forms_of_tokens(form):
    rows = list(np.arange(12.0).reshape(3, 2, 2))
    index = annidx.build(form(rows), metric="ip")
    assert same(index.get([0, 1, 2]).vectors, rows)
    assert index.search(form(rows), 1).ids.tolist() == [[2]] * 3
    assert index.search([[1, 0], [0, -1]], 1).distances.tolist() == [-1]
    assert same(index.get(index.add(rows[1])).vectors, rows[1:2])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{0: 1}, {2: np.nan}], "holds NaN, in column 2"),
        ([{0: 1}, {3: 1, 2: -np.inf}], "holds an infinity, in column 2"),
        ([{0: 1}, {2: 1e200}], "beyond ±1e.150, in column 2"),
        ([{0: 1}, {2: 10**400}], "in column 2, which is too large"),
        ([{0: 1}, {2: "1"}], "'1' in column 2, which is no real number"),
        ([{0: 1}, {2: 1j}], "no real number"),
        ([{0: 1}, {2: np.complex64(1j)}], "no real number"),
        ([{0: 1}, {"2": 1}], "column '2', which is no int"),
        ([{0: 1}, {1.5: 1}], "column 1.5, which is no int"),
        ([{0: 1}, {-1: 1}], "column -1, but columns go from 0 to 3"),
        ([{0: 1}, {4: 1}], "column 4, but columns go from 0 to 3"),
        ([{0: 1}, {2**70: 1}], "but columns go from 0"),
        ([{0: 1}, {}], "is a zero vector, which has no direction"),
        ([{0: 1}, {1: 1e-200}], "shorter than 1e-150"),
        ([{0: 1}, [1, 2]], "takes a SciPy sparse matrix, or a dict"),
        ([{0: 1}, sparse.eye_array(4)], "a matrix of 4 rows"),
        (raw([1, 1, 1, 1], [0, 2, 1, 2], [0, 1, 4]), "repeats the column 2; sum_duplicates"),
        (sparse.coo_array(([1, 1, 1], ([1, 0, 1], [2, 0, 2])), (2, 4)), "repeats the column 2"),
        (raw([1, 1], [0, 9], [0, 1, 2]), "column 9"),
        ([[TOKEN], []], "has no tokens"),
        ([[TOKEN], np.empty((0, 2))], "has no tokens"),
        ([[TOKEN], [TOKEN, [1, np.nan]]], "holds NaN, in column 1 of token 1"),
        ([[TOKEN], np.ma.masked_equal([TOKEN], 2)], "holds NaN"),
        ([[TOKEN], [TOKEN, [0, 0]]], "as its token 1, a zero vector"),
        ([[TOKEN], [TOKEN, [1]]], "token 1 of the tokens has 1 values"),
        ([[TOKEN], [[1, "a"]]], "no real number"),
        ([[TOKEN], [[1, 2, 3]]], "has tokens of 3 values"),
        ([[TOKEN], TOKEN], r"has the shape \(2,\)"),
        ([[TOKEN], np.ones((MAX_TOKENS + 1, 2))], "16,385 tokens, and the limit .* is 16,384"),
    ],
)
def test_a_bad_row_is_refused_by_row_and_field(rows, message):
    is_multi = isinstance(rows, list) and isinstance(rows[0], list)
    field = VectorField("multi", dim=2) if is_multi else VectorField("sparse", dim=4)
    index = annidx.create(metric="cosine", vector_fields={"own": field})
    with pytest.raises(InputError, match=f"in the field 'own', row 1 .*{message}") as caught:
        index.add({"own": rows})
    assert (caught.value.row, caught.value.argument, len(index)) == (1, "vectors", 0)
    with pytest.raises(InputError, match=f"row 1 .*{message}") as caught:
        index.search(rows)
    assert (caught.value.row, caught.value.argument) == (1, "q")


@pytest.mark.parametrize(
    ("rows", "query", "message"),
    [
        (sparse.csr_array(MATRIX), sparse.eye_array(5), "5 columns, but the index has dimension 4"),
        (DICTS, MATRIX[0], "takes a SciPy sparse matrix"),
        (DICTS, {1: np.nan}, "the query holds NaN"),
        (DICTS, raw([1], [0], [0, 1, 0, 1]), "malformed"),
        (DICTS, sparse.eye_array(2, dtype=complex), "real numbers"),
        (DICTS, sparse.csr_array(np.ones((1, MAX_NONZEROS + 1), bool)), "limit is 1,048,576"),
        ([[TOKEN]], [[1, 2, 3]], "the query has tokens of 3 values, but the index has dimension 2"),
        ([[TOKEN]], np.array(TOKEN), "a 2-D array with a row for each token"),
        ([[TOKEN]], TOKEN, "a 2-D array with a row for each token"),
        ([[TOKEN]], np.empty((0, 2)), "the query has no tokens"),
        ([[TOKEN]], "text", "not str"),
        (MATRIX, sparse.csr_array(MATRIX), "must be dense"),
        (MATRIX, [{1: 1.0}], r"row 0 of the queries holds \{1: 1.0\}, which is no real number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_query(rows, query, message):
    with pytest.raises(InputError, match=message):
        annidx.build(rows, metric="ip").search(query)


def test_settings_that_do_not_suit():
    with pytest.raises(InputError, match="too large for the index's float16, in column 1"):
        annidx.build([{1: 1e6}], dtype="float16")
    with pytest.raises(InputError, match="once it is rounded to float16"):
        annidx.build([{1: 1e-9}], dtype="float16", metric="cosine")
    with pytest.raises(InputError, match="l1"):
        annidx.build(DICTS, metric="l1")
    with pytest.raises(InputError, match="inverted"):
        annidx.build(MATRIX, kind="inverted")
    with pytest.raises(InputError, match="dense"):
        annidx.diagnose(DICTS)


def test_a_matrix_of_one_row_is_fused_as_one_query_or_as_a_batch():
    rows = sparse.coo_matrix(MATRIX)
    index, last = annidx.build({"dense": MATRIX, "terms": rows}, kind="flat"), rows.tocsr()[2]
    assert index.search_fused({"terms": last, "dense": MATRIX[2]}).ids[0] == 2
    [found] = index.search_fused({"terms": last, "dense": MATRIX[2:]})
    assert found.ids[0] == 2
    fused = index.search_fused({"terms": rows, "dense": MATRIX}, fusion="score")
    assert [found.ids[0] for found in fused] == [0, 1, 2]


def test_tokens_in_a_column_of_arrows():
    rows = [[TOKEN], [TOKEN, [3.0, 4.0]]]
    assert same(annidx.build(pa.chunked_array([rows])).get([0, 1]).vectors, rows)


def test_an_iterator_yields_sparse_rows_tokens_and_gaps(monkeypatch):
    monkeypatch.setattr("annidx.api.checks.streams._BYTES_PER_BATCH", 20)
    matrix, fields = sparse.csr_array(MATRIX), {"tokens": VectorField("multi")}

    def reused():
        row = {}
        for own in DICTS:
            row.clear()
            yield row.update(own) or row

    columns = {
        "dicts": chain([None], reused()),
        "matrices": iter([matrix[:1], None, matrix[1:]]),
        "tokens": iter([[TOKEN, TOKEN], [None, [TOKEN]], np.ones((1, 3, 2))]),
        "dense": iter([None, [TOKEN, None], TOKEN]),
    }
    index = annidx.build(columns, vector_fields=fields)
    index.add({"tokens": iter([np.ones((2, 2)), None]), "dicts": iter([None, {5: 1}])})
    found = index.get(range(6)).named_vectors
    assert found["dicts"] == [None, *DICTS, None, {5: 1}]
    assert found["matrices"] == [DICTS[0], None, *DICTS[1:], None, None]
    assert [own is not None and len(own) for own in found["tokens"]] == [2, 0, 1, 3, 2, 0]
    assert [own is not None and list(own) for own in found["dense"]] == [0, TOKEN, 0, TOKEN, 0, 0]
    assert [field.dim for field in index.vector_fields.values()] == [2**32, 4, 2, 2]
    for name, pieces, problem in (
        ("dicts", [None, [None, {}, {1: np.nan}]], "'dicts', row 3 holds NaN"),
        ("matrices", [matrix, sparse.eye_array(5)], "starts at row 3 has 5 columns"),
        ("matrices", [sparse.eye_array(3)], "3 columns, but the index has dimension 4"),
        ("tokens", [None, [TOKEN], []], "row 2 has no tokens"),
        ("tokens", [[TOKEN], None, [[1]]], "row 2 has tokens of 1 values"),
        ("dense", [None, TOKEN, [1, np.inf]], "row 2 holds an infinity"),
    ):
        with pytest.raises(InputError, match=problem):
            index.add({name: iter(pieces)})


def test_an_iterator_of_tokens_or_a_series_with_nan_is_added_item_by_item():
    index, tokens = annidx.create(vector_fields={"t": VectorField("multi")}), np.ones((2, 2))
    assert index.add(iter([tokens, tokens])).tolist() == [0, 1]
    assert index.add(pd.Series([np.nan, tokens])).tolist() == [2, 3]
    assert [own is None for own in index.get(range(4)).vectors] == [0, 0, 1, 0]
    index = annidx.create()
    index.add(iter([sparse.csr_array(MATRIX)] * 2))
    assert (len(index), index.dim) == (6, 4)


def test_a_stated_metric_that_no_field_takes_is_refused(tmp_path):
    assert annidx.build([[TOKEN]]).metric == "ip"
    assert annidx.build({"a": [TOKEN], "b": [[TOKEN]]}, metric="l2").metric == "l2"
    for _ in range(2):
        annidx.create(path=tmp_path, exist_ok=True).add([[TOKEN]])
    for call in (
        lambda: annidx.build([[TOKEN]], metric="l2"),
        lambda: annidx.create(metric="euclidean").add([[TOKEN]]),
        lambda: annidx.create(path=tmp_path, exist_ok=True, metric="l2"),
    ):
        with pytest.raises(InputError, match=r"not '?l2"):
            call()


def test_an_index_without_vectors_answers_any_query_and_takes_any_fields():
    index = annidx.create(text_fields=["text"])
    for count in 0, 1:
        assert index.search(DICTS[0]).ids.shape == (0,)
        assert index.search(sparse.csr_array(MATRIX), using="terms").ids.shape == (3, 0)
        assert index.search([[TOKEN], [TOKEN, TOKEN]]).ids.shape == (2, 0)
        assert len(index.search_fused({"terms": DICTS[0], "body": TOKEN}, "tea").ids) == count
        with pytest.raises(InputError, match="the query holds NaN"):
            index.search({1: np.nan})
        index.add({}, payloads=[{"text": "tea"}])
    index.set_vectors([1], {"terms": DICTS[:1], "body": [TOKEN]})
    assert list(index.vector_fields) == ["terms", "body"]
    assert index.search(DICTS[0]).ids.tolist() == [1]
    with pytest.raises(InputError, match="no vector field 'vector'"):
        index.search(TOKEN, using="vector")
