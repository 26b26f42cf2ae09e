"""Shards on a real local cluster. Ray is imported only once the `sharding` fixture has run."""

import datetime
import itertools
import json
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import annidx
from annidx.search.results import by_query
from bench._local_ray import local_cluster
from tests import naive
from tests.fields.model import held

ROOT = Path(__file__).parent.parent
STORED = ROOT / "tests" / "stored_shards"

POINTS = np.random.default_rng(0).normal(size=(900, 6)).astype(np.float32)
QUERIES = np.random.default_rng(1).normal(size=(25, 6))
PAYLOADS = [{"row": row} for row in range(len(POINTS))]


@pytest.fixture(scope="module")
def sharding():
    """The module `annidx.ray`, connected."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_DATA_PARQUET_FOOTER_NUM_ACTORS", "1")  # Not 8 processes for each read.
        patch.setenv("ANNIDX_COMPILE", "auto")  # Merging answers needs no kernel.
        with local_cluster(cpus=2):
            import annidx.ray

            yield annidx.ray


@pytest.fixture(scope="module")
def points(sharding, tmp_path_factory):
    """More shards than CPUs. Tests leave it as they found it."""
    path = tmp_path_factory.mktemp("points")
    settings = {"kind": "bbd", "options": {"leaf_size": 8}, "payloads": PAYLOADS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("annidx.ray.arrays._BLOCK_BYTES", 400 * POINTS[0].nbytes)
        index = sharding.build(POINTS, path=path, shards=3, **settings)
    with index:
        yield index


def parquet(folder, *tables):
    import ray

    folder.mkdir(exist_ok=True)
    for number, table in enumerate(tables):
        pq.write_table(pa.table(table), folder / f"{number:02}.parquet")
    return ray.data.read_parquet(str(folder))


@pytest.mark.parametrize(("k", "eps"), [(7, 0.0), (7, 2.0), (1000, 0.0)])
def test_the_merged_answer_keeps_the_guarantee(points, k, eps):
    points._each(lambda _: os.environ.update(ANNIDX_COMPILE="always"))  # NumPy is always exact.
    result = points.search(QUERIES, k, eps)
    points._each(lambda _: os.environ.update(ANNIDX_COMPILE="auto"))
    for query, found, ids, proved in zip(QUERIES, *result, result.eps, strict=True):
        naive.assert_guarantee(POINTS, query, "l2", k, found, ids, proved)
    assert (result.eps <= eps).all()
    assert result.eps.any() == (eps > 0)
    assert result.payloads == [[{"row": id_} for id_ in ids] for ids in result.ids.tolist()]


def test_one_query_gives_flat_arrays_and_recall_reaches_the_shards(points):
    result = points.search(POINTS[40], 3, recall=0.9)
    assert (result.ids.shape, result.ids[0], result.payloads[0]) == ((3,), 40, {"row": 40})
    assert type(result.eps) is float
    with pytest.raises(annidx.InputError, match="recall") as refusal:
        points.search(POINTS[40], 3, 0.5, recall=0.9)
    assert type(refusal.value) is annidx.InputError


def test_filters_apply_before_the_top_k(points):
    assert sorted(points.search(QUERIES[0], 5, where={"row": {"$gte": 897}}).ids) == [897, 898, 899]
    assert sorted(points.search(QUERIES[0], among=(id_ for id_ in (4, 25, 9999))).ids) == [4, 25]
    assert points.search(QUERIES, among=[]).ids.shape == (len(QUERIES), 0)
    assert points.count({"row": {"$lt": 10}}) == 10


def test_radius_search_finds_everything_in_order(points):
    results = points.search_radius(QUERIES, 1.5)
    for query, result in zip(QUERIES, results, strict=True):
        true = naive.distances(POINTS, query)
        assert result.ids.tolist() == np.argsort(true)[: (true <= 1.5).sum()].tolist()
    assert points.count_radius(QUERIES, 1.5).tolist() == [len(each.ids) for each in results]
    assert points.search_radius(QUERIES[0], 9, k=4).ids.tolist() == list(
        points.search(QUERIES[0], 4).ids
    )


def test_neighbors_leave_each_item_out_of_its_own_answer(points, monkeypatch):
    monkeypatch.setattr("annidx.ray.selection._QUERIES_AT_ONCE", 2)
    whole, ids = annidx.build(POINTS, kind="flat", payloads=PAYLOADS), [5, 899, 40]
    near = whole.neighbors(ids, 3).ids
    for asked, options in [
        (ids, {}),
        (40, {"offset": 2, "exclude": near[2, :1]}),
        (ids, {"exclude": near, "where": {"row": {"$gte": 5}}}),
        (ids, {"exclude": set(near[:, 0].tolist())}),
        (ids, {"among": [5, 6, 7]}),
    ]:
        found, expected = (
            points.neighbors(asked, 4, **options),
            whole.neighbors(asked, 4, **options),
        )
        assert type(found) is type(expected)
        for one, wanted in zip(by_query(found), by_query(expected), strict=True):
            np.testing.assert_allclose(list(one), list(wanted), rtol=1e-12)
            assert one.payloads == wanted.payloads
    with pytest.raises(annidx.IdNotFoundError, match="900"):
        points.neighbors([1, 900])
    with pytest.raises(annidx.InputError, match="3 queries but 2 lists"):
        points.neighbors(ids, exclude=near[:2])


def test_pairs_span_the_shards(points, monkeypatch, capsys):
    monkeypatch.setattr("annidx.ray.pairs._PAGE", 150)
    distances = np.array([naive.distances(POINTS, point) for point in POINTS[:800]])[:, :800]
    first, second = np.nonzero(np.triu(distances <= 0.9, 1))
    found = points.pairs(0.9, where={"row": {"$lt": 800}}, progress=True)
    assert (found.first.tolist(), found.second.tolist()) == (first.tolist(), second.tolist())
    np.testing.assert_allclose(found.distances, distances[first, second], rtol=1e-6)
    assert "800/800" in capsys.readouterr().err
    with pytest.raises(annidx.InputError, match="radius"):
        points.pairs(-1)
    monkeypatch.setattr("annidx.ray.pairs.MAX_PAIRS", len(first) - 1)
    with pytest.raises(annidx.InputError, match="smaller radius"):
        points.pairs(0.9)


def test_facets_orders_and_refined_searches_are_those_of_one_index(points):
    whole, some = annidx.build(POINTS, kind="flat", payloads=PAYLOADS), {"row": {"$lt": 20}}
    for index in whole, points:
        assert index.update(payloads={"low": True}, where=some) == 20
        with pytest.raises(annidx.InputError, match="nothing is updated"):
            index.update(payloads={}, where={"rwo": {"$ne": 1}})
    for read in (
        lambda index: [index.facets(field, limit=3) for field in ("low", "row")],
        lambda index: index.page(order_by="-row", after=500, limit=5).ids.tolist(),
        lambda index: index.page(order_by="low", after=17, limit=5).ids.tolist(),
        lambda index: index.search(QUERIES[:2], 4, diversity=0.7).ids.tolist(),
        lambda index: [one.ids.tolist() for one in index.neighbors([1, 2], max_distance=1.3)],
    ):
        assert read(points) == read(whole)
    assert points.update(range(20), PAYLOADS[:20], replace=True) == 20


def test_the_class_has_a_public_name(sharding, points):
    assert type(points) is sharding.ShardedIndex
    assert repr(type(points)) == "<class 'annidx.ray.ShardedIndex'>"


def test_warming_runs_in_the_shards(points, monkeypatch):
    def warm(index, *, writes):
        raise annidx.InputError(f"{type(index).__name__}, {writes}")

    monkeypatch.setattr(annidx, "warm", warm)
    with pytest.raises(annidx.InputError, match=r"^Index, False"):
        points.warm(writes=False)


def test_get_keeps_the_order_asked(points):
    ids = [899, 3, 450, 3, 0]
    items = points.get(ids)
    assert (items.ids.tolist(), items.payloads) == (ids, [PAYLOADS[id_] for id_ in ids])
    assert np.array_equal(items.vectors, POINTS[ids])
    assert points.get([1000, 2], missing="skip").ids.tolist() == [2]
    with pytest.raises(annidx.IdNotFoundError, match="1000"):
        points.get([2, 1000])


def test_endless_ids_are_refused_and_closing_finishes_the_merges(sharding, tmp_path):
    vectors = np.tile(POINTS, (60, 1))  # Too many for a write to do its own merges.
    with pytest.raises(annidx.InputError, match="900 vectors but 901 ids"):
        sharding.build(POINTS, path=tmp_path, shards=1, ids=itertools.count())
    with sharding.build(vectors, path=tmp_path, shards=1, kind="flat") as index:
        with pytest.raises(annidx.InputError, match="900 vectors but 901 ids"):
            index.upsert(POINTS, ids=itertools.count())
        index.upsert(POINTS, ids=range(-900, 0))
        [before] = index.info()["shards"]
    assert (before["unindexed"], annidx.open(before["path"]).info()["unindexed"]) == (900, 0)


def test_writes_keep_ids_unique_and_a_refused_one_changes_no_shard(points):
    ids, far = np.arange(890, 910), np.full((20, 6), 50.0)
    with pytest.raises(annidx.InputError, match="row 19"):
        points.upsert(np.vstack([far[1:], np.full(6, np.nan)]), ids=ids)
    assert (len(points), points.count_radius(far[0], 1)) == (900, 0)

    assert points.upsert(far, ids=ids, payloads=[{"far": True}] * 20).tolist() == ids.tolist()
    assert sorted(points.search_radius(far[0], 1).ids) == ids.tolist()
    assert (len(points), 905 in points) == (910, True)
    assert points.delete([905, 906, 5000]) == 2
    assert points.delete(where={"far": True}) == 18
    points.upsert(POINTS[890:], ids=range(890, 900), payloads=PAYLOADS[890:])
    points.compact()
    points.verify()
    assert (points.info()["count"], 905 in points) == (900, False)


def test_a_killed_actor_comes_back_and_the_search_completes(points):
    import ray

    before, actor = points.search(QUERIES), points._shards.actors[1]
    process_of = lambda: ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))  # noqa: E731
    killed = process_of()
    os.kill(killed, signal.SIGKILL)
    assert np.array_equal(points.search(QUERIES).ids, before.ids)
    assert process_of() != killed


def test_a_rebuild_is_atomic_and_open_handles_follow_it(sharding, tmp_path):
    path, bad = tmp_path / "set", POINTS.copy()
    bad[640, 2] = np.nan
    index = sharding.build(POINTS[:50], path=path, shards=1)
    with pytest.raises(annidx.IndexExistsError, match="overwrite"):
        sharding.build(POINTS, path=path, shards=1)
    with pytest.raises(annidx.InputError, match="row 640"):
        sharding.build(bad, path=path, shards=2, overwrite=True)
    assert len(list(path.glob("build-*"))) == 1

    # One row leaves a shard empty, which must still take the others' settings.
    frame = pd.DataFrame({"x": [3.0], "y": [4.0]}, dtype="float32")
    with ThreadPoolExecutor(1) as pool:
        rebuilt = pool.submit(sharding.build, frame, path=path, shards=2, ids=["a"], overwrite=True)
        while not rebuilt.done():
            assert len(index) in (50, 1)
            time.sleep(0.02)
    rebuilt.result().close()
    assert len(list(path.glob("build-*"))) == 1
    index.upsert([[0.1, 0]] * 8, ids=[*"bcdefghi"])
    assert index.get([*"bcdefghi"]).vectors.dtype == index.dtype == np.float32
    assert index.search(frame, 1).ids.tolist() == [["a"]]
    assert list(zip(*index.pairs(0)[:2], strict=True)) == list(
        itertools.combinations("bcdefghi", 2)
    )
    with pytest.raises(annidx.InputError, match="column"):
        index.upsert(frame[["y", "x"]], ids=["j"])
    index.close()
    with pytest.raises(annidx.ClosedError):
        len(index)


def test_parquet_rows_are_never_fetched(sharding, tmp_path, monkeypatch):
    import ray

    day = datetime.date(2020, 1, 2)
    tables = [
        {"embedding": list(POINTS[rows]), "row": rows, "day": pa.array([day] * len(rows))}
        for rows in np.split(np.arange(900), [10, 800, 820])
    ]
    dataset, fetched, get = parquet(tmp_path / "in", *tables), [], ray.get

    def watched(references, **options):
        values = get(references, **options)
        fetched.extend(values if isinstance(values, list) else [values])
        return values

    monkeypatch.setattr(ray, "get", watched)
    index = sharding.build(
        dataset, path=tmp_path / "set", shards=2, metric="cosine", id_column="row"
    )
    assert fetched
    assert not any(isinstance(value, sharding.rows.Rows) for value in fetched)
    assert not any("embedding" in getattr(value, "column_names", ()) for value in fetched)

    items = index.get(range(900))
    assert np.array_equal(items.vectors, POINTS)
    assert items.payloads == [{"day": "2020-01-02"}] * 900
    assert (index.metric, index.dtype) == ("cosine", np.float32)


def rows_of(dataset, vector_columns=None, id_column=None):
    from annidx.ray.cluster import gather
    from annidx.ray.datasets import read_dataset

    return gather(read_dataset(dataset, vector_columns, id_column, None, "l2", {}).blocks)


def test_rows_are_numbered_only_where_their_order_is_known(sharding, tmp_path):
    import ray

    (tmp_path / "a.txt").write_text("1\n")
    with pytest.raises(annidx.InputError, match="no order"):
        rows_of(ray.data.read_text(str(tmp_path)))
    dataset = from_tables({"x": [5.0, 3.0]}, {"x": [4.0], "late": ["kept"]})
    blocks = rows_of(dataset, "x")
    assert [(rows.ids.tolist(), rows.vectors["vector"].vectors.tolist()) for rows in blocks] == [
        ([0, 1], [[5], [3]]),
        ([2], [[4]]),
    ]
    assert blocks[1].payloads == [{"late": "kept"}]


def test_places_filters_and_a_private_rebuild(sharding, tmp_path):
    london, paris = np.radians([[-0.1278, 51.5074], [2.3522, 48.8566]])
    dataset = from_tables({"lon": london[:1], "lat": london[1:]})
    settings = {"path": tmp_path, "metric": "haversine", "overwrite": True}
    (tmp_path / "lost+found").mkdir()
    with sharding.layout.publishing(tmp_path, 1, overwrite=False):
        pass
    (tmp_path / "shards.json").chmod(0o600)
    with sharding.build(dataset, shards=2, **settings) as index:
        made = [tmp_path / "shards.json", *tmp_path.glob("build-*"), *tmp_path.glob("build-*/**/*")]
        assert not any(path.stat().st_mode & 0o077 for path in made)
        index.upsert(pd.DataFrame([paris], columns=["lon", "lat"]), ids=[1])
        assert int(index.neighbors(0, 1).distances[0] * 6371) == 343
        assert [shard["count"] for shard in index.info()["shards"]] == [1, 1]

        index.update([1], pd.DataFrame({"rare": [2]}))
        with pytest.warns(UserWarning, match="'rar'"):
            assert index.count({"rar": 2}) == 0
        with pytest.raises(annidx.InputError, match="'rar'"):
            index.delete(where={"rar": {"$ne": 2}})
        assert index.delete(where={"rare": {"$ne": 2}}) == 1
        assert index.page().ids.tolist() == [1]


def test_a_build_task_is_handed_its_rows_and_a_share_of_the_cpus(sharding, tmp_path, monkeypatch):
    import ray

    @ray.remote
    def describe(path, source, settings, *parts):
        kinds = [type(part).__name__ for part in parts]
        raise annidx.InputError(f"{kinds} and {settings['threads']} thread")

    monkeypatch.setattr("annidx.ray.building._build_shard", describe)
    monkeypatch.setattr(ray, "cancel", lambda *_, **__: pytest.fail("it cancelled a task"))
    with pytest.raises(annidx.InputError, match=r"\['Rows'\] and 1 thread"):
        sharding.build(POINTS, path=tmp_path / "set", shards=3)
    assert not (tmp_path / "set").exists()


def from_tables(*tables):
    import ray

    return ray.data.from_arrow([pa.table(table) for table in tables])


def test_every_form_of_vector_column_gives_the_same_rows(sharding):
    import ray

    two = np.array([[1.0, 2], [3, 4]])
    for dataset in (
        from_tables({"v": pa.array(two.tolist(), pa.list_(pa.float32(), 2))}),
        from_tables(
            {"v": pa.array([[1, 2], [3, 4]], pa.large_list(pa.uint8())), "tags": [["a"], []]}
        ),
        from_tables({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(two)}),
        from_tables({"x": two[:, 0], "y": two[:, 1]}),
        from_tables({"v": two[:, None].tolist(), "price": [0.5, 0.7]}),
        ray.data.from_numpy(two),
        ray.data.from_pandas(pd.DataFrame(two, columns=["x", "y"])),
    ):
        assert rows_of(dataset)[0].vectors["vector"].vectors.tolist() == two.tolist()
    for tokens in np.ones((2, 3, 4)), [np.ones((1, 4)), np.ones((5, 4))]:
        cells = ray.data.from_pandas(pd.DataFrame({"t": list(tokens)}))
        assert rows_of(cells, {"t": "t"})[0].vectors["t"].vectors.values.shape == (6, 4)


def test_times_take_the_forms_that_python_gives_them(sharding):
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
    [rows] = rows_of(
        from_tables(
            {
                "v": [[1.0]],
                "at": [noon],
                "time": [noon.time()],
                "took": [datetime.timedelta(seconds=90)],
            }
        )
    )
    [stored] = annidx.build(rows.vectors, payloads=rows.payloads).get([0]).payloads
    assert stored == {"at": "2024-01-01T12:00:00+00:00", "time": "12:00:00", "took": "0:01:30"}


@pytest.mark.parametrize(
    ("second", "columns", "message"),
    [
        ({"v": [[1.0, 2], [1.0]]}, {}, "row 3 has 1 values"),
        ({"v": [[1.0, 2], None]}, {}, "row 3 has no value in column 'v'"),
        ({"v": [[1.0, 2], [None, 2]]}, {}, "row 3 lacks a value"),
        ({"name": ["c", None]}, {"id_column": "name"}, "row 3 has no value in column 'name'"),
        ({}, {"id_column": "Name"}, "no column 'Name'"),
        ({}, {"vector_columns": "name"}, "vector_columns must"),
        ({}, {"id_column": "v"}, "name them in vector_columns"),
    ],
)
def test_a_bad_cell_or_column_is_named(sharding, second, columns, message):
    first = {"v": [[1.0, 2], [3.0, 4]], "name": ["a", "b"]}
    with pytest.raises(annidx.InputError, match=message):
        rows_of(from_tables(first, first | second), **columns)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shards": 0}, "shards"),
        ({"metric": "taxi"}, "metric"),
        ({"kind": "lattice"}, "kind"),
        ({"vectors": [[1, 2], [3]]}, "row 1"),
        ({"vectors": np.empty((0, 2))}, "empty"),
        ({"ids": [7, 7]}, "7"),
        ({"payloads": [{}]}, "each of the 2"),
        ({"id_column": "name"}, "only in a Dataset"),
    ],
)
def test_a_refused_build_leaves_nothing(sharding, tmp_path, arguments, message):
    usual = {"vectors": POINTS[:2], "path": tmp_path / "set", "shards": 1}
    with pytest.raises(annidx.InputError, match=message):
        sharding.build(**usual | arguments)
    assert not (tmp_path / "set").exists()


def test_a_build_spares_other_folders_and_other_builds(sharding, tmp_path):
    annidx.build(POINTS[:2], path=tmp_path / "plain").close()
    with pytest.raises(annidx.IndexExistsError, match="not a set of shards"):
        sharding.build(POINTS, path=tmp_path / "plain", shards=2, overwrite=True)
    with pytest.raises(annidx.IndexNotFoundError):
        sharding.open(tmp_path / "plain")
    with sharding.layout.publishing(tmp_path / "set", 1, overwrite=False):
        with pytest.raises(annidx.LockTimeoutError):
            sharding.build(POINTS, path=tmp_path / "set", shards=2)
        with pytest.raises(annidx.IndexNotFoundError):
            sharding.open(tmp_path / "set")


def test_a_stored_set_of_format_1_routes_as_it_did_and_opens_only_whole(sharding, tmp_path):
    """The shards are rebuilt where that set had them: their own format has fixtures of its own."""
    shutil.copy(STORED / "shards.json", tmp_path)
    held = json.loads((STORED / "held.json").read_bytes())
    for folder, ids in held.items():
        annidx.build([[ord(id_[0])] for id_ in ids], path=tmp_path / folder, ids=ids).close()
    names = sorted(id_ for ids in held.values() for id_ in ids)
    index = sharding.open(tmp_path)
    assert index.search([0], 100).ids.tolist() == names
    index.upsert(np.zeros((len(names), 1)), ids=names)
    assert len(index) == index.count_radius([0], 0) == 26

    shutil.rmtree(next(tmp_path.glob("build-*/1")))
    time.sleep(0.1)  # An index looks for its folder at most every 50 ms.
    for use in (lambda: index.search([0]), lambda: sharding.open(tmp_path)):
        with pytest.raises(annidx.CorruptIndexError, match=r"/1 is missing"):
            use()


def test_the_shard_of_an_integer_id_never_changes(sharding):
    # SplitMix64's first output from seed 0 is its finaliser of its increment.
    increment = np.array([0x9E3779B97F4A7C15 - 2**64])
    assert len(sharding.layout.rows_by_shard(increment, 1000)[0xE220A8397B1DCDAF % 1000]) == 1
    sizes = [len(rows) for rows in sharding.layout.rows_by_shard(np.arange(4000) * 1024, 4)]
    assert min(sizes) > 900


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ('"format_version": 1', '"format_version": 2', annidx.FormatVersionError),
        ('"shards": 2', '"shards": 1', annidx.CorruptIndexError),
        ("}", "", annidx.CorruptIndexError),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(sharding, tmp_path, old, new, error):
    (tmp_path / "shards.json").write_text((STORED / "shards.json").read_text().replace(old, new))
    with pytest.raises(error, match=r"shards\.json"):
        sharding.open(tmp_path)


def test_it_never_starts_a_cluster(sharding, monkeypatch):
    monkeypatch.setattr("ray.is_initialized", lambda: False)
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("it started a cluster"))
    for use in (lambda: sharding.open(STORED), lambda: sharding.build([[1]], path="x", shards=1)):
        with pytest.raises(annidx.InputError, match=r"ray\.init"):
            use()


def test_the_examples_in_the_docs(sharding, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parquet(tmp_path / "documents", {"name": ["007", "花子"], "v": [[1.0, 0], [0, 1]], "n": [1, 2]})
    guide = (ROOT / "docs/guide/frameworks.md").read_text("utf-8").partition("## Ray")[2]
    page, names = guide + (ROOT / "docs/reference/ray.md").read_text("utf-8"), {}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    result = names["index"].search([0, 1])
    assert (result.ids.tolist(), result.payloads) == (["花子", "007"], [{"n": 2}, {"n": 1}])


def test_text_groups_and_pages_are_those_of_one_index(sharding, tmp_path):
    texts = [f"{'red ' * (n % 5)} {'fox ' * (n % 7)} w{n}" for n in range(60)]
    payloads = [{"body": text, "doc": n % 11 or None} for n, text in enumerate(texts)]
    settings = {"payloads": payloads, "kind": "flat", "text_fields": ["body"]}
    whole = annidx.build(POINTS[:60], **settings)
    with sharding.build(POINTS[:60], path=tmp_path, shards=2, **settings) as shards:
        with pytest.raises(annidx.InputError, match="row 1"):
            shards.update([1, 2], [{"body": "lost"}, {"body": b""}])
        for index in whole, shards:
            index.update([3, 4, 5], [{"body": "red red"}] * 3)
            index.index_text({"body": 2}, "english")
            index.calibrate(POINTS[:100])
        own = [range(50), []]  # The first query leaves a shard fewer than k.
        for call in (
            lambda index: index.search(QUERIES[:2], 8, exclude=own),
            lambda index: index.search(QUERIES[0], 5, group_by="doc", offset=2),
            lambda index: index.neighbors([3, 20], 11, group_by="doc"),
            lambda index: index.search_text("red foxes", 9, group_by="doc", offset=1),
            lambda index: index.search_text("red fox", 30, match="phrase"),
            lambda index: index.search_hybrid(QUERIES[0], "red fox", match="all", fusion="rank"),
            lambda index: index.search_text(["red", "w7 fox"], exclude=own)[1],
            lambda index: index.search_hybrid(QUERIES[0], "red", depth=9, group_by="doc", offset=1),
            lambda index: index.search_hybrid(QUERIES[:2], ["red", "fox"], weight=0.3, exclude=own)[
                0
            ],
        ):
            found, expected = call(shards), call(whole)
            np.testing.assert_allclose(list(found), list(expected), rtol=1e-12)
            assert found.payloads == expected.payloads
            if getattr(expected, "text_scores", None) is not None:
                np.testing.assert_allclose(found.text_scores, expected.text_scores, rtol=1e-12)
                np.testing.assert_allclose(found.distances, expected.distances, rtol=1e-12)
        some = {"where": {"doc": 3}}
        assert shards.text_statistics("red no", **some) == whole.text_statistics("red no", **some)
        assert (shards.analyze("Foxes"), shards.highlight("a fox", "foxes")) == (["fox"], [(2, 5)])
        assert shards.page({"doc": 3}, limit=3, after=3).ids.tolist() == [14, 25, 36]
        shards.update([7], [{"rare": 1}])
        assert shards.unknown_fields({"rare": 1, "dok": 1}) == ["dok"]
        shards.compact(kind="auto")
        about = [(one["requested_kind"], one["sample_queries"]) for one in shards.info()["shards"]]
        assert about == [("auto", 100)] * 2


def test_shards_of_narrow_rows(sharding, tmp_path):
    stored = POINTS[:50].astype(np.float16)
    with sharding.build(POINTS[:40], path=tmp_path, shards=1, dtype="float16") as index:
        index.upsert(POINTS[40:50], ids=range(40, 50))
        assert index.get([0]).vectors.dtype == index.dtype == np.float16
        naive.assert_guarantee(stored, QUERIES[0], "l2", 10, *index.search(QUERIES[0]), 0.0)


def test_shards_take_several_fields(sharding, tmp_path):
    count, fields = 30, {"terms": annidx.VectorField("sparse", metric="ip")}
    columns = {
        "body": POINTS[:count],
        "rare": [None] * (count - 1) + [[1.0, 2.0]],
        "terms": [{row % 4: row + 1.0} if row % 5 else None for row in range(count)],
        "tokens": [POINTS[row : row + 1 + row % 3] for row in range(count)],
    }
    settings = {"payloads": PAYLOADS[:count], "vector_fields": fields}
    one = annidx.build(columns, **settings)
    with sharding.build(columns, path=tmp_path / "set", shards=2, **settings) as index:
        for each in one, index:
            each.add_vector_field("new", annidx.VectorField())
            each.set_vectors([3, 4], {"new": [[1, 2, 3], None], "terms": [None, {1: 9.5}]})
            each.upsert({"tokens": [POINTS[:2]], "rare": [[3, 4]]}, ids=[99])
            each.drop_vector_field("body")
        assert index.vector_fields == one.vector_fields
        assert held(SimpleNamespace(items=lambda: [index.page()])) == held(one)
        queries = {"terms": {1: 1.0, 2: 0.3}, "tokens": QUERIES[:2]}
        for call in (
            methodcaller("search", [0, 0]),
            methodcaller("neighbors", [1, 2], 3, using="terms", where={"row": {"$gt": 4}}),
            methodcaller("search", QUERIES[:2], 3, using="tokens", diversity=0.5),
            methodcaller("search_fused", queries, k=5, weights={"terms": 2}),
            methodcaller("pairs", -400, using="terms"),
        ):
            np.testing.assert_allclose(list(call(index)), list(call(one)))
        with pytest.raises(annidx.IdNotFoundError, match="0 has no vector in the field 'terms'"):
            index.neighbors(0, using="terms")
        for id_ in range(4):  # One of the shards has no vector to settle the dimension.
            with pytest.raises(annidx.InputError, match="dimension 3"):
                index.set_vectors([id_], {"new": [[1, 2]]})
        with pytest.raises(annidx.InputError, match="no vector field 'body'"):
            index.drop_vector_field("body")

    import ray

    pairs = [row and {"indices": [*row], "values": [*row.values()]} for row in columns["terms"]]
    tokens = [own.tolist() for own in columns["tokens"]]
    cells = pa.table({"terms": pairs, "t": tokens, "rare": columns["rare"], "row": range(count)})
    named = {"terms": "terms", "tokens": "t", "rare": "rare"}
    dataset = ray.data.from_arrow([cells[:10], cells[10:]])
    options = {"vector_columns": named, "vector_fields": fields}
    with sharding.build(dataset, path=tmp_path / "data", shards=2, **options) as index:
        one = annidx.build({name: columns[name] for name in named}, **settings)
        assert held(SimpleNamespace(items=lambda: [index.page()])) == held(one)
