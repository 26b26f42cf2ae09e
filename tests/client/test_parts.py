"""A call that takes many requests gives what it gives in the library, errors included."""

import datetime as dt
import inspect
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import annidx
from annidx import VectorField
from annidx.client import RemoteIndex, commits, reading
from annidx.server import bodies, search_handlers
from tests.fields.model import held
from tests.stores import points

COUNT = 12
BODY = points(COUNT)
TERMS = sparse.csr_array(np.arange(COUNT * 5.0).reshape(-1, 5) % 7)
TOKENS = [points(1 + n % 3, 2, seed=n) for n in range(COUNT)]
TEXTS = [f"w{n % 3} w{n % 5}" for n in range(COUNT)]
PAYLOADS = [{"n": n, "t": text} for n, text in enumerate(TEXTS)]
COLUMNS = {"body": BODY, "terms": TERMS, "tokens": [None, *TOKENS[1:]]}
NAMES = [f"é{n}" for n in range(COUNT)]
NEW = [f"new{n}" for n in range(COUNT)]
BAD = np.where(np.arange(COUNT)[:, None] == 9, np.nan, BODY)


@pytest.fixture(autouse=True)
def _small_requests(monkeypatch):
    monkeypatch.setenv("ANNIDX_COMPILE", "auto")  # Carrying vectors needs no kernel.
    for module, name, limit in (
        (reading, "MOST_QUERIES", 11),
        (reading, "MOST_ITEMS", 5),
        (commits, "MOST_ROWS", 5),
        (commits, "MOST_LISTED_ROWS", 5),
        (commits, "REQUEST_BYTES", 1000),
        (search_handlers, "SLICE_BYTES", 100_000),
        (bodies, "MAX_NEIGHBORS", 40),
        (bodies, "MAX_K", 5),
    ):
        monkeypatch.setattr(module, name, limit)


def both(tenants):
    settings = {"ids": NAMES, "payloads": PAYLOADS, "text_fields": ["t"]}
    settings |= {"kind": "flat", "metric": "ip"}
    return annidx.build(COLUMNS, **settings), tenants.serving(annidx.build)(COLUMNS, **settings)


@pytest.fixture(scope="module")
def unchanged(tenants):
    return both(tenants)


def spelt(value):
    """With its type, and those of its parts."""
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, spelt(value.tolist())
    if isinstance(value, list | tuple):
        return type(value), list(map(spelt, value))
    if isinstance(value, dict):
        return {key: spelt(item) for key, item in value.items()}
    if isinstance(value, annidx.Result | annidx.Ranking | annidx.Items):
        names = [name for name in dir(value) if name[0] != "_" and name not in ("to_frame", "of")]
        return type(value), {name: spelt(getattr(value, name)) for name in names}
    return type(value), repr(value)


def outcome(call, index):
    try:
        return spelt(call(index))
    except annidx.AnnidxError as error:
        return type(error), str(error), error.argument, error.row, error.remedy


GOOD_READS = [
    lambda i: i.search(BODY, 3),
    lambda i: i.search(BODY.tolist(), 10**9, where={"n": {"$in": np.arange(7)}}),
    lambda i: i.search(BODY, 4, exclude=[NAMES[:n] for n in range(COUNT)], offset=1),
    lambda i: i.search(BODY, 4, exclude=set(NAMES[:3]), group_by="t", diversity=0.5),
    lambda i: i.search(TERMS, 3, using="terms", max_distance=-40),
    lambda i: i.search(TOKENS, 3, using="tokens"),
    lambda i: i.search(TOKENS[2], 3, using="tokens"),
    lambda i: i.search({1: Decimal(2), np.int8(3): 1}, 2, using="terms"),
    lambda i: i.search_radius(BODY, 0.0),
    lambda i: i.count_radius(BODY, 0.0, among=iter(NAMES[:9])),
    lambda i: i.neighbors(NAMES, 2, using="terms", progress=True),
    lambda i: i.search_text(TEXTS, 3, statistics=i.text_statistics(TEXTS, where={"n": 1})),
    lambda i: i.search_text("w1 \ud800"),
    lambda i: i.search_hybrid(TERMS, TEXTS, 2, using="terms"),
    lambda i: i.search_fused({"tokens": TOKENS, "body": BODY}, TEXTS, 3, weights={"text": 2}),
    lambda i: i.pairs(-50, using="terms"),
    lambda i: i.get(NAMES[::-1]),
    lambda i: i.get(["absent"] * 6 + NAMES[1:], missing="skip"),
    lambda i: i.page(limit=10**9, order_by="-t", after="é2"),
    lambda i: sorted(id_ for items in i.items({"n": {"$gt": 1}}) for id_ in items.ids),
    lambda i: i.facets("t", {"n": {"$lt": np.inf, "$ne": dt.date(2024, 1, 1)}}, limit=10**30),
    lambda i: [UUID(int=1) in i, "é1" in i, 1 in i, None in i, i.unknown_fields({"x": 1})],
    lambda i: [i.dim, i.metric, i.kind, i.dtype, i.id_type, i.vector_fields, i.metadata, len(i)],
    lambda i: [i.writable, i.lock_timeout, i.verify(), sorted(i.info())],
]
BAD_READS = [
    lambda i: i.search(BAD, 1),
    lambda i: i.search(BODY, exclude=[[]] * 3),
    lambda i: i.search(BODY[0], among=[dt.date(2024, 1, 1)]),
    lambda i: i.search([[1j] * 4]),
    lambda i: i.search(iter(BODY)),
    lambda i: i.search(TERMS),
    lambda i: i.search(BODY, using="terms"),
    lambda i: i.search([{"a": 1}], using="terms"),
    lambda i: i.search_text([*TEXTS[:11], 7]),
    lambda i: i.search_hybrid(BODY, TEXTS[:5]),
    lambda i: i.neighbors(NAMES, using="tokens"),
    lambda i: i.get([*NAMES, "absent"]),
    lambda i: i.get([*NAMES, "\ud800"]),
    lambda i: i.get(b"ab"),
    lambda i: i.analyze(None),
]


def is_refusal(outcome):
    return isinstance(outcome[0], type) and issubclass(outcome[0], Exception)


@pytest.mark.parametrize("call", GOOD_READS + BAD_READS)
def test_a_read(unchanged, call):
    local, remote = (outcome(call, index) for index in unchanged)
    assert remote == local
    assert is_refusal(local) == (call in BAD_READS), local


def test_items_leaves_out_what_stopped_matching_before_its_batch_was_read(tenants):
    remote = both(tenants)[1]
    batches = remote.items({"n": {"$gt": 7}})
    remote.update(NAMES[8:10], [{"n": 0}, {"n": 99}])
    remote.delete([NAMES[10]])
    assert sorted(payload["n"] for items in batches for payload in items.payloads) == [11, 99]


def frame(columns):
    return pd.DataFrame(BODY, columns=list(columns))


GOOD_WRITES = [
    lambda i: i.add(COLUMNS, ids=iter(NEW), payloads=pd.DataFrame(PAYLOADS)),
    lambda i: i.upsert({"tokens": np.ones((COUNT, 3, 2))}, ids=NAMES[:6] * 2, payloads=PAYLOADS),
    lambda i: i.upsert({"terms": {1: 2.0}, "tokens": TOKENS[2]}, ids=["one"]),
    lambda i: i.upsert({}, ids=NEW[:7], payloads=({"d": dt.date.max, "f": 1.0} for _ in range(7))),
    lambda i: i.upsert({"body": iter([BODY[:7], BODY[7:]])}, ids=[f"{n}?" for n in NEW]),
    lambda i: i.update(NAMES[:6] * 2, PAYLOADS[::-1]),
    lambda i: i.update(payloads={"u": 2**64 - 1}, where={"n": {"$gt": 6}}),
    lambda i: i.add_vector_field("next", VectorField(dtype=np.float32, metric="cosine")),
    lambda i: i.set_vectors(NAMES, {"next": frame("abcd"), "body": [None] * COUNT}),
    lambda i: i.drop_vector_field("tokens"),
    lambda i: i.delete([*NEW[3:], *NEW[3:], "absent"]),
    lambda i: i.delete(where={"n": 11}),
    lambda i: (i.set_metadata({"a": [1.0] * 20}), i.metadata),
    lambda i: (i.index_text({"t": 2}), i.compact(), i.calibrate(None), i.info()["text_fields"]),
    lambda i: (i.add({"body": []}, ids=[]), i.delete([]), i.update([], [])),
]
BAD_WRITES = [
    lambda i: i.upsert({"body": BAD}, ids=NAMES),
    lambda i: i.add({"body": BODY}, ids=[*(name + "!" for name in NEW[:11]), "é3"]),
    lambda i: i.upsert({"body": BODY}, ids=NAMES, payloads=[*PAYLOADS[:11], {"x": b""}]),
    lambda i: i.upsert({"body": BODY}, ids=NAMES, payloads=iter(PAYLOADS[:11])),
    lambda i: i.upsert({"body": BODY}, ids=NAMES[:11]),
    lambda i: i.upsert({"body": BODY, "terms": TERMS[:11]}, ids=NAMES),
    lambda i: i.upsert({"bdy": BODY}, ids=NAMES),
    lambda i: i.upsert({"next": frame("abdc")}, ids=NAMES),
    lambda i: i.upsert(BODY, ids=NAMES),
    lambda i: i.add({"body": BODY}),
    lambda i: i.update([*NAMES[:11], "absent"], PAYLOADS),
    lambda i: i.set_vectors(NAMES, {"body": BODY, "terms": None}),
    lambda i: i.add_vector_field("x", VectorField(dtype="O,(")),
    lambda i: i.delete(where={"verison": {"$ne": 2}}),
    lambda i: i.index_text("t"),
]


def test_writes(tenants):
    local, remote = both(tenants)
    for number, call in enumerate(GOOD_WRITES + BAD_WRITES):
        before, expected = held(local), outcome(call, local)
        assert outcome(call, remote) == expected, number
        assert held(remote) == held(local)
        assert is_refusal(expected) == (call in BAD_WRITES), expected
        assert held(local) == before or not is_refusal(expected)
    assert not list(tenants.folder.root.glob("*/.uploads/*"))


def test_ids_are_given_out_in_order_across_the_parts(tenants):
    index = tenants.serving(annidx.build)(BODY, kind="flat")
    assert index.add(BODY, payloads=PAYLOADS).tolist() == [*range(COUNT, 2 * COUNT)]
    with pytest.raises(annidx.InputError) as refusal:
        index.add(BODY, ids=[*range(100, 111), 100])
    assert (refusal.value.row, len(index)) == (11, 2 * COUNT)


def test_the_payloads_of_a_large_answer_come_from_every_segment(tenants, monkeypatch):
    monkeypatch.undo()
    index = tenants.serving(annidx.build)(points(200), kind="flat")
    for first, count in (200, 150), (350, 5):
        index.add(points(count, seed=first), payloads=[{"n": first + n} for n in range(count)])
    found = index.search(BODY, 300)
    assert found.payloads == [[{"n": n} if n >= 200 else None for n in ids] for ids in found.ids]


def test_a_reply_that_is_too_long_is_asked_for_in_halves(unchanged, monkeypatch):
    local, remote = unchanged
    monkeypatch.setattr(bodies, "MAX_REPLY_BYTES", 700)
    for call in lambda i: i.get(NAMES), lambda i: i.page(), lambda i: i.search(BODY, 3):
        assert outcome(call, remote) == outcome(call, local)
    monkeypatch.setattr(bodies, "MAX_NEIGHBORS", 8)
    with pytest.raises(annidx.InputError, match="a reply may hold 8 neighbours"):
        remote.search(BODY[0], 9)


def test_the_client_has_the_members_and_arguments_of_an_index():
    for name in {name for name in dir(annidx.Index) if name[0] != "_"} - {"snapshot", "save"}:
        own, theirs = getattr(RemoteIndex, name), getattr(annidx.Index, name)
        if callable(theirs):
            ours, wanted = (inspect.signature(one).parameters.values() for one in (own, theirs))
            assert [(p.name, p.kind, p.default) for p in ours] == [
                (p.name, p.kind, p.default) for p in wanted
            ]
