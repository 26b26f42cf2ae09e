"""The kind in the manual, packaged as the manual says, and what is refused as a kind."""

import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import annidx
from annidx.kernels.metrics import find_metric
from annidx.kinds import registry
from annidx.kinds.contract import build_kind

ROOT = Path(__file__).parent.parent
PAGE = (ROOT / "docs/reference/plugins.md").read_text("utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
POINTS = np.random.default_rng(0).random((600, 2))


def offer(site, package, entry):
    """Leave in `site` what an installer would."""
    record = site / f"{package.replace('-', '_')}-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(f"[annidx.kinds]\n{entry}\n")
    return record


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    (site / "annidx_slabs.py").write_text(EXAMPLE)
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(registry, "_registered", {})
    yield site
    sys.modules.pop("annidx_slabs", None)


@pytest.fixture
def slabs():
    return importlib.import_module("annidx_slabs").Slabs


def python(site, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(site)}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def test_the_example_passes_the_exam(site):
    offer(site, "annidx-slabs", "slabs = annidx_slabs:Slabs")
    exam = python(site, "-m", "pytest", "-q", "tests/kinds/test_contract.py", "-k", "slabs-l2")
    assert exam.returncode == 0, exam.stdout


def test_an_entry_point_serves_another_process_and_is_named_once_gone(site, tmp_path):
    record, path = offer(site, "annidx-slabs", "slabs = annidx_slabs:Slabs"), tmp_path / "index"
    annidx.build(POINTS, path=path, kind="slabs", options={"leaf_size": 20}).close()
    program = (
        f"i = annidx.open({str(path)!r}); print(i.kind, i.search({POINTS[7].tolist()}).ids[0])"
    )
    assert python(site, "-c", f"import annidx; {program}").stdout == "slabs 7\n"

    (record / "entry_points.txt").unlink()
    registry._registered.clear()
    with pytest.raises(annidx.MissingExtraError, match="'slabs': install the package annidx-slabs"):
        annidx.open(path)


def test_a_kind_registered_by_hand_is_named_until_it_is_registered_again(slabs, tmp_path):
    assert annidx.register_kind(slabs) is slabs
    with annidx.build(POINTS, path=tmp_path / "index", kind="slabs") as index:
        index.delete([7])
    registry._registered.clear()
    with pytest.raises(annidx.MissingExtraError, match=r"module annidx_slabs.* class Slabs"):
        annidx.open(tmp_path / "index")

    annidx.register_kind(slabs)
    with annidx.open(tmp_path / "index") as index:
        index.verify()
        true = np.linalg.norm(POINTS - POINTS[7], axis=1).argsort()
        assert index.search(POINTS[7], 5).ids.tolist() == true[1:6].tolist()


def test_other_missing_kinds_say_where_they_came_from():
    with pytest.raises(annidx.MissingExtraError, match="class Mine, of the program that built it"):
        registry.find_stored_kind("mine", "__main__:Mine")
    with pytest.raises(annidx.FormatVersionError, match="newer annidx"):
        registry.find_stored_kind("lattice", registry.provider(registry.find_kind("flat")))


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"name": "flat"}, "taken by annidx"),
        ({"name": "auto"}, "taken by annidx"),
        ({"name": "slabs"}, "taken by annidx_slabs:Slabs"),
        ({"name": "two words"}, "Faulty.name must"),
        ({"name": None}, "Faulty.name must"),
        ({"metrics": "l2"}, "Faulty.metrics must"),
        ({"metrics": set()}, "Faulty.metrics must"),
        ({"metrics": {"euclidean"}}, "Faulty.metrics must"),
        ({"options": {"leaf_size": 8}}, "Faulty.options must"),
        ({"search": annidx.Kind.search}, "Faulty must define search"),
    ],
)
def test_a_faulty_kind_is_refused(slabs, members, complaint):
    annidx.register_kind(slabs)
    with pytest.raises(annidx.InputError, match=complaint):
        annidx.register_kind(type("Faulty", (slabs,), {"name": "faulty", **members}))
    assert registry.kind_names() == [*registry.BUILT_IN, "slabs"]


@pytest.mark.parametrize("thing", ["slabs", dict, None])
def test_only_a_kind_can_be_registered(thing):
    with pytest.raises(annidx.InputError, match=r"subclass of annidx\.Kind"):
        annidx.register_kind(thing)


def test_a_class_may_be_defined_again(slabs):
    annidx.register_kind(slabs)
    again = annidx.register_kind(importlib.reload(sys.modules["annidx_slabs"]).Slabs)
    assert registry.find_kind("slabs") is again is not slabs


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        (["mine = no_such_module:Mine"], "failed to load: No module named 'no_such_module'"),
        (["mine = annidx_slabs:np"], "subclass of annidx.Kind"),
        (["mine = annidx_slabs:Slabs"], "leads to a kind named 'slabs'"),
        (["mine = one:Mine", "mine = two:Mine"], "offered as one:Mine and as two:Mine"),
        (["other = one:Other"], "unknown kind 'mine'; choose from auto, flat.* other"),
    ],
)
def test_a_faulty_entry_point_is_explained(site, entries, complaint):
    for number, entry in enumerate(entries):
        offer(site, f"package{number}", entry)
    with pytest.raises(annidx.AnnidxError, match=complaint):
        annidx.build(POINTS, kind="mine")


@pytest.mark.parametrize(
    ("built", "complaint"),
    [
        ((np.zeros(600, int), {}), "each row once"),
        ((np.arange(599), {}), "each row once"),
        ((np.arange(600.0), {}), "each row once"),
        ((None, {"size": 3}), "'size', which is no array"),
        ((None, {"names": np.array(["a"], object)}), "'names', which is no array"),
    ],
)
def test_a_faulty_build_is_refused(slabs, built, complaint):
    faulty = type("Faulty", (slabs,), {"build": lambda *_: built})
    with pytest.raises(annidx.InputError, match=complaint):
        build_kind(faulty, POINTS, find_metric("l2"), {})


@pytest.mark.parametrize("rows", [[-1], [600], [0.5], [True]])
def test_rows_that_do_not_exist_cannot_be_offered(slabs, rows):
    def search(self, *given):
        for query in self.each_query(*given):
            query.offer([])
            assert query.limit == np.inf
            query.offer(rows)

    annidx.register_kind(type("Wild", (slabs,), {"search": search}))
    with pytest.raises(IndexError, match="from 0 to 599"):
        annidx.build(POINTS, kind="slabs").search([0, 0])


def first_rows(self, queries, best, eligible, _):
    for query in self.each_query(queries, best, eligible, 0.0):
        assert query.k in (3, 5)
        query.offer(np.arange(3))


def test_a_search_by_recall_proves_nothing_unless_the_kind_says_so(slabs):
    annidx.register_kind(type("Rough", (slabs,), {"search_probably": first_rows}))
    index = annidx.build(POINTS, kind="slabs")
    assert index.search([2, 2], 3, recall=0.5).eps == np.inf
    assert (index.search(POINTS[:4] + 2, 3, recall=0.5).eps == np.inf).all()


@pytest.mark.parametrize("query", [[2, 2], [[2, 2], [0, 3]]])
def test_too_few_rows_are_made_up_for_under_recall_and_blamed_on_the_kind_otherwise(slabs, query):
    rough = annidx.register_kind(type("Rough", (slabs,), {"search_probably": first_rows}))
    index = annidx.build(POINTS, kind="slabs")
    assert index.search(query, 5, recall=0.5).ids.tolist() == index.search(query, 5).ids.tolist()
    rough.search = first_rows
    with pytest.raises(annidx.InputError, match="kind 'slabs' left out rows"):
        index.search(query, 5)
