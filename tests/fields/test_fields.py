"""Named vector fields: their settings, reads, writes and refusals."""

import gc
import json
import os
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx import InputError, VectorField
from annidx.engine import builder, field_view
from annidx.engine.ids import TextIds, id_arrays
from annidx.engine.limits import MAX_VECTOR_FIELDS
from annidx.engine.merge import scheduler
from annidx.engine.rows import objects
from annidx.storage.arrays import Arrays
from tests.fields.model import held
from tests.stores import points

BODY, TITLE = points(300, 4), points(300, 3, seed=1)
PAYLOADS = [{"n": n % 10, "doc": n // 3, "words": f"w{n % 7} w{n % 11}"} for n in range(300)]
TITLED = np.flatnonzero(np.arange(300) % 4)
TITLES = [row if n % 4 else None for n, row in enumerate(TITLE)]


def built(**options):
    return annidx.build(
        {"body": BODY, "title": TITLES},
        kind="flat",
        payloads=PAYLOADS,
        text_fields=["words"],
        vector_fields={"title": VectorField(metric="cosine")},
        **options,
    )


@pytest.fixture(scope="module")
def index():
    return built()


@pytest.fixture(scope="module")
def titles_alone():
    payloads = [PAYLOADS[n] for n in TITLED]
    options = {"kind": "flat", "metric": "cosine", "text_fields": ["words"]}
    return annidx.build(TITLE[TITLED], ids=TITLED, payloads=payloads, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"where": {"n": {"$lt": 4}}},
        {"among": range(40), "where": {"n": 1}},
        {"exclude": range(100), "offset": 3},
        {"group_by": "n"},
        {"group_by": "n", "k": 500},
        {"max_distance": 0.1},
        {"diversity": 0.5},
        {"recall": 0.9},
    ],
)
def test_a_field_answers_as_an_index_of_it_alone(index, titles_alone, options):
    for call, query in ("search", TITLE[0]), ("search", TITLE[:3]), ("neighbors", 1):
        found = getattr(index, call)(query, using="title", **options)
        expected = getattr(titles_alone, call)(query, **options)
        pairs = zip(found, expected, strict=True) if type(found) is list else [(found, expected)]
        for own, true in pairs:
            assert own.ids.tolist() == true.ids.tolist()
            assert own.distances.tolist() == true.distances.tolist()
            assert own.payloads == true.payloads


def test_every_call_that_measures_takes_a_field(index, titles_alone):
    q, where = TITLE[0], {"n": {"$gt": 2}}
    within = index.search_radius(q, 0.1, using="title", where=where).ids.tolist()
    assert within == titles_alone.search_radius(q, 0.1, where=where).ids.tolist() != []
    assert index.count_radius(q, 0.1, using="title", where=where) == len(within)
    found, expected = index.pairs(0.01, using="title"), titles_alone.pairs(0.01)
    assert len(found)
    assert np.array_equal(found, expected)
    assert index.search(BODY[4], 1).ids.tolist() == [4]  # The default is the first field.


def test_groups_that_crowd_each_other_out_are_masked_in_a_field():
    line = np.arange(1300, dtype=np.float32)[:, None]
    payloads = [{"g": n // 1200} for n in range(1300)]
    index = annidx.build({"a": -line, "b": [None, *line[1:]]}, kind="flat", payloads=payloads)
    assert index.search([0], 2, using="b", group_by="g").ids.tolist() == [1, 1200]


def test_items_come_back_with_none_where_they_have_no_vector(index):
    items = index.get([1, 4])
    assert items.vectors is items.named_vectors["body"]
    assert np.array_equal(items.vectors, BODY[[1, 4]])
    assert items.named_vectors["title"][0].tolist() == TITLE[1].tolist()
    assert items.named_vectors["title"][1] is None
    assert index.get([1, 2]).named_vectors["title"].shape == (2, 3)
    assert list(items.to_frame())[:3] == ["id", "body", "title"]
    copy, page = annidx.create(vector_fields=index.vector_fields), index.page(limit=300)
    copy.add(page.named_vectors, ids=page.ids, payloads=page.payloads)
    assert held(copy) == held(index)


def test_an_item_without_any_vector_is_found_by_text_and_filters():
    index = annidx.build(
        pd.Series([[1.0, 0.0], np.nan]), payloads=[{"t": "fox"}, {"t": "dog"}], text_fields=["t"]
    )
    assert index.add({}, payloads=[{"t": "dog days"}]).tolist() == [2]
    assert index.search([0, 0], 5).ids.tolist() == [0]
    assert index.search_text("dog").ids.tolist() == [1, 2]
    assert index.page({"t": "dog"}).vectors == [None]
    found = index.search_hybrid([0, 0], "dog", weight=0.1)
    assert found.ids.tolist() == [1, 2, 0]
    assert np.isnan(found.distances).tolist() == [True, True, False]
    with pytest.raises(annidx.IdNotFoundError, match="1 has no vector in the field 'vector'"):
        index.neighbors([0, 1])


def test_each_field_takes_what_suits_it_from_the_call():
    index = annidx.build(
        {"a": BODY, "bits": np.ones((300, 2), np.uint8)},
        metric="cosine",
        kind="bbd",
        dtype="float32",
        options={"leaf_size": 500},
        vector_fields={"bits": {"metric": "hamming", "kind": "flat"}, "later": VectorField(dim=9)},
    )
    like = {"metric": "cosine", "kind": "bbd", "dtype": "float32", "options": {"leaf_size": 500}}
    assert index.vector_fields == {
        "a": VectorField(dim=4, **like),
        "bits": VectorField(dim=2, metric="hamming", kind="flat", dtype="uint8", options={}),
        "later": VectorField(dim=9, **like),
    }
    assert (index.dim, index.metric, index.kind) == (4, "cosine", "bbd")
    index.add_vector_field("new", VectorField())
    assert index.vector_fields["new"] == VectorField(metric="cosine", kind="bbd", options={})
    assert len(index.search([1.0, 2.0], using="new").ids) == 0
    fields = json.loads(json.dumps(index.info()))["vector_fields"]
    assert [field["count"] for field in fields.values()] == [300, 300, 0, 0]


def test_one_field_needs_no_name_and_keeps_one_table():
    assert "vector_fields" not in annidx.build({"vector": BODY}).info()
    index = annidx.build({"body": BODY}, payloads=PAYLOADS)
    index.add(BODY[0])
    index.set_vectors([1], [[9, 9, 9, 9]])
    assert index.search([9, 9, 9, 9], 1, using="body").payloads == [PAYLOADS[1]]
    assert list(index._store.read().tables) == ["body"]


def test_the_first_vectors_settle_the_fields_of_a_blank_index(tmp_path):
    index = annidx.create(path=tmp_path, metric="ip", text_fields=["words"])
    index.add({"body": BODY[0], "title": TITLE[0]}, payloads=PAYLOADS[:1])
    index = annidx.create(path=tmp_path, metric="ip", text_fields=["words"], exist_ok=True)
    assert [(one.dim, one.metric) for one in index.vector_fields.values()] == [(4, "ip"), (3, "ip")]
    assert index.search_text("w0").ids.tolist() == [0]


def test_the_line_that_created_an_index_goes_on_opening_it(tmp_path):
    def create(**fields):
        return annidx.create(path=tmp_path, vector_fields=fields, exist_ok=True)

    index = create(old=VectorField(dim=2), other=VectorField(dim=3))
    index.add_vector_field("new", VectorField(dim=5))
    index.drop_vector_field("old")
    assert list(create(old=VectorField(dim=2), other=VectorField()).vector_fields) == [
        "other",
        "new",
    ]
    with pytest.raises(InputError, match=r"the field 'new' of the index at .* has dim 5, not 4"):
        create(new=VectorField(dim=4))
    with pytest.raises(InputError, match="has no vector field 'mew'"):
        create(mew=VectorField())


def test_adding_a_field_copies_nothing_and_dropping_one_frees_its_files(tmp_path):
    index = annidx.build(BODY, path=tmp_path, payloads=PAYLOADS)
    before, stored = set(tmp_path.glob("*.segment")), BODY[7].tobytes()
    index.add_vector_field("new", VectorField())
    assert set(tmp_path.glob("*.segment")) == before
    index.set_vectors(range(300), {"new": TITLE})
    index.update(range(300), [{"n": 0}] * 300)
    assert index.info()["vector_fields"]["vector"]["deleted"] == 0
    assert any(stored in file.read_bytes() for file in tmp_path.glob("*.segment"))
    index.drop_vector_field("vector")
    assert index.search(TITLE[7], 1, where={"n": 0}).ids.tolist() == [7]
    if os.name == "posix":
        assert not any(stored in file.read_bytes() for file in tmp_path.glob("*.segment"))


def test_compact_and_calibrate_take_a_field():
    index = built()
    index.compact(kind="bbd", using="title")
    index.calibrate(TITLE, using="title")
    fields = index.info()["vector_fields"].values()
    assert [(one["kind"], one["sample_queries"]) for one in fields] == [("flat", 0), ("bbd", 300)]
    index.index_text(["n"])
    assert held(index) == held(built())
    assert not len(index.search_text("w1").ids)


def test_every_table_is_merged_in_the_background(tmp_path, monkeypatch):
    monkeypatch.setattr(builder, "BUFFER_ROWS", 4)
    monkeypatch.setattr(scheduler, "SMALL_INDEX_BYTES", 0)
    with annidx.create(path=tmp_path, kind="flat") as index:
        for at in range(0, 300, 10):
            some = slice(at, at + 10)
            index.add({"body": BODY[some], "title": TITLES[some]}, payloads=PAYLOADS[some])
    index = annidx.open(tmp_path)
    assert (index.info()["unindexed"], index.info()["merge_failures"]) == (0, 0)
    assert index.info()["segments"] < 10
    assert held(index) == held(built())


def test_a_filter_is_carried_again_only_where_a_write_has_changed_something(monkeypatch):
    index, carried, mask = built(), [], field_view._FieldPart.mask

    def counted(part, *arguments):
        carried.append(len(part.segment))
        return mask(part, *arguments)

    monkeypatch.setattr(field_view._FieldPart, "mask", counted)
    for _ in range(3):
        index.search(BODY[0], where={"n": 1})
        index.add({"body": BODY[0]})
    assert carried == [300, 1, 2]


def test_a_result_keeps_no_vectors_alive_and_a_snapshot_no_cycle():
    index = built()
    gc.disable()
    try:
        found = index.search(TITLE[1], 1, using="title", where={"n": 1})
        rows = weakref.ref(index._store.read().fields["title"].flushed[0].segment)
        index.clear()
        assert rows() is None
    finally:
        gc.enable()
    assert found.payloads == [PAYLOADS[1]]


def test_verify_notices_a_vector_without_its_item():
    index = built()
    index._store._snapshot = index._store.read().without(np.array([1]))
    with pytest.raises(annidx.CorruptIndexError, match="the field 'body' has an item"):
        index.verify()


ids = st.lists(st.text("abé", max_size=4), min_size=1, max_size=60, unique=True)


@given(ids, ids)
def test_string_ids_are_joined_as_a_dict_would(own, wanted):
    table, other = (Arrays(id_arrays(objects(one))) for one in (own, wanted))
    order, rows = other.checked("id_order"), {id_: row for row, id_ in enumerate(own)}
    found = TextIds(table).find_all(TextIds(other), order)
    assert found.tolist() == [rows.get(wanted[at], -1) for at in order]


ONE = {"body": BODY[:1]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda i: i.add({"titel": TITLE}), "no vector field 'titel'; it has 'body', 'title'"),
        (lambda i: i.add(BODY), "vectors must be a dict"),
        (lambda i: i.add({}), "ids or payloads must be a list"),
        (lambda i: i.add({**ONE, "title": TITLE}), "'title' has 300 rows, but 'body' has 1"),
        (lambda i: i.add({"title": BODY}), "'title' has dimension 3"),
        (lambda i: i.add({"title": [None, [1, 1, 1], [0, 0, 0]]}), "'title', row 2 is a zero"),
        (lambda i: i.add({"title": [None, [1, 1, 1], [1]]}), "row 2 .* 1 values, but row 1 has"),
        (lambda i: i.add({"title": [1, None, 1]}), "'title', row 1 .* holds None"),
        (lambda i: i.add({**ONE, "title": [[1, np.nan, 1]]}), "'title', row 0 holds NaN"),
        (lambda i: i.upsert({"title": [[0, 0, 0], None]}, ids=[1, 1]), "row 0 is a zero"),
        (lambda i: i.add({"body": [{1: 2.0}]}), "'body', which is dense, the vectors are sparse"),
        (lambda i: i.add({"": BODY}), "1 to 255 printable characters"),
        (lambda i: i.set_vectors([1, 2], ONE), "1 vectors but 2 ids"),
        (lambda i: i.set_vectors([1], {**ONE, "title": None}), "a vector or None for each id"),
        (lambda i: i.add_vector_field("body", VectorField()), "already has a vector field"),
        (lambda i: i.add_vector_field("x", "dense"), "'x', the settings must be a VectorField"),
        (lambda i: i.add_vector_field("x", VectorField("thick")), "'x', type must be one of"),
        (lambda i: i.add_vector_field("x", VectorField(dim=0)), "'x', dim must be"),
        (lambda i: i.add_vector_field("x", {"size": 3}), "'size' is no setting"),
        (lambda i: i.drop_vector_field("x"), "no vector field 'x'"),
        (lambda i: i.drop_vector_field(None), "must not be None"),
        (lambda i: i.search(BODY[0], using="x"), "no vector field 'x'"),
        (lambda i: i.search(BODY[0], using=["body"]), r"no vector field \['body'\]"),
        (lambda i: i.search(BODY[0], using="title"), "the field 'title' has dimension 3"),
        (lambda i: i.compact(kind="bbd", using="x"), "no vector field 'x'"),
        (lambda i: annidx.build(BODY).drop_vector_field("vector"), "only vector field"),
        (lambda i: annidx.build(BODY).search(BODY[0], using="x"), "it has 'vector'"),
        (lambda i: annidx.create(4).add(ONE), "no vector field 'body'"),
        (lambda i: annidx.build(ONE, vector_fields=["body"]), "vector_fields must be a dict"),
        (lambda i: annidx.build(ONE, kind="graph", metric="l1"), "cannot serve"),
        (lambda i: annidx.build(dict.fromkeys(map(str, range(65)), BODY)), "the limit is 64"),
    ],
)
def test_bad_input_is_refused_by_field_and_row(index, call, message):
    before = index._store.read()
    with pytest.raises(InputError, match=message):
        call(index)
    assert index._store.read() is before


def test_the_limit_on_fields_holds_one_at_a_time():
    names = map(str, range(MAX_VECTOR_FIELDS))
    index = annidx.create(vector_fields=dict.fromkeys(names, VectorField()), kind="flat")
    with pytest.raises(InputError, match="the limit is 64"):
        index.add_vector_field("more", VectorField())
    with pytest.raises(annidx.IdNotFoundError):
        index.set_vectors([1], {"0": [[1.0]]})


def test_an_item_that_has_left_a_large_group_is_not_passed_over_with_it():
    rows = np.arange(1500.0)[:, None]
    index = annidx.build({"a": rows, "b": rows}, kind="flat", payloads=[{"g": 0}] * 1500)
    index.update([1499], [{"g": 1}])
    assert index.search([0], 2, group_by="g").ids.tolist() == [0, 1499]
