"""Whatever is written in whatever order, the graph stays sound and leads to the live rows."""

import pickle

import numpy as np
import pytest

import annidx
from annidx.engine.merge import scheduler
from tests.graph.harness import QUERIES, ROWS

pytestmark = pytest.mark.usefixtures("walks_preferred")
POOL = ROWS[:, :32]


def write_at_random(index, held, rng):
    ids = rng.choice(6000, rng.choice([5, 200, 600, 2500]), replace=False)
    present, vectors = [id_ for id_ in ids.tolist() if id_ in held], rng.choice(POOL, len(ids))
    match rng.choice(["upsert"] * 8 + ["delete"] * 3 + ["update", "other", "other"]):
        case "upsert":
            index.upsert(vectors, ids=ids, payloads=[{"n": id_ % 3} for id_ in ids.tolist()])
            held.update(zip(ids.tolist(), vectors, strict=True))
        case "delete":
            index.delete(present)
            for id_ in present:
                del held[id_]
        case "update":
            index.update(present, [{"word": "a"}] * len(present))
        case _ if len(ids) == 5:
            index.clear()
            held.clear()
        case _ if len(ids) == 200:
            index.calibrate(QUERIES[:, :32] if rng.random() < 0.5 else None)
        case _:
            index.compact()


def assert_sound(index, held):
    with index.snapshot() as view:
        view.verify()
        assert len(view) == len(held)
        for where in [None, {"n": 1}][: 2 * (len(held) > 100)]:
            queries = QUERIES[:30, :32]
            found = [view.search(query, recall=0.9, where=where) for query in queries]
            for query, (distances, ids) in zip(queries, found, strict=True):
                rows = np.array([held[id_] for id_ in set(ids.tolist())])
                true = (
                    -(rows @ query) if view.metric == "ip" else np.linalg.norm(rows - query, axis=1)
                )
                np.testing.assert_allclose(distances, np.sort(true), rtol=1e-4, atol=1e-4)
                assert where is None or (ids % 3 == 1).all()
            kth = view.search(queries, where=where).distances[:, -1:]
            assert np.mean([own.distances for own in found] <= kth) > 0.75


@pytest.mark.filterwarnings("ignore:the filter names")
@pytest.mark.parametrize(("seed", "metric"), [(0, "l2"), (1, "ip")])
def test_any_writes(seed, metric, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "SMALL_INDEX_BYTES", 0)
    rng, held = np.random.default_rng(seed), {}
    for _ in range(3):
        with annidx.create(32, path=tmp_path, kind="graph", metric=metric, exist_ok=True) as index:
            for _ in range(10):
                write_at_random(index, held, rng)
                assert_sound(index, held)
            assert not index.info()["merge_failures"]


def test_a_pickled_index_keeps_its_graph():
    index = annidx.build(POOL[:3000], kind="graph", payloads=[{"n": n % 3} for n in range(3000)])
    index.add(POOL[3000:3300])
    index._merger.settle()
    copy = pickle.loads(pickle.dumps(index))
    assert copy._store.read().graph.size == 3300
    assert_sound(copy, dict(enumerate(POOL[:3300])))
