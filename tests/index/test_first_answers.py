"""What a new process does with an empty cache of kernels, and what `warm` leaves it to do."""

import os
import pickle
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import annidx
from annidx.engine.components import CALIBRATION
from annidx.jit import decorators
from annidx.kinds.quantize.search import tree
from tests.kinds import inputs

CASES = [
    ("auto", "l2", 24, np.float32, int),
    ("cluster", "cosine", 70, np.float16, str),
    ("flat", "ip", 20, np.float64, int),
    ("flat", "l1", 20, np.float32, int),
    ("flat", "hamming", 8, np.uint8, int),
    ("bbd", "haversine", 2, np.float64, str),
    ("bbd", "linf", 3, np.float32, int),
]


def in_new_process(function, *arguments, **variables):
    program = (
        f"import pickle, sys; from {__name__} import {function.__name__} as function;"
        "pickle.dump(function(*sys.argv[1:]), sys.stdout.buffer)"
    )
    environment = os.environ | {"ANNIDX_COMPILE": "auto", **variables}
    command, root = [sys.executable, "-c", program, *arguments], Path(__file__).parents[2]
    return pickle.loads(subprocess.check_output(command, env=environment, cwd=root))


def loaded_kernels():
    modules = [module for name, module in sys.modules.items() if name.startswith("annidx.")]
    values = [value for module in modules for value in vars(module).values()]
    kernels = [
        one for one in values if isinstance(vars_of(one).get("_cache"), decorators.KernelCache)
    ]
    return {f"{one.__name__}{types}" for one in kernels for types in one.signatures}


def vars_of(value):
    with suppress(TypeError):
        return vars(value)
    return {}


def rows_for(metric, dim, dtype, count=1140):
    rng = np.random.default_rng(0)
    if metric == "hamming":
        return rng.integers(0, 256, (count, dim), dtype)
    return (inputs.ordinary(metric, count) if dim == 2 else rng.normal(size=(count, dim))).astype(
        dtype
    )


def session(index, rows, ids):
    """Every sort of answer, before and after some writes."""
    answers = []
    for _ in range(2):
        one, batch = index.search(rows[0], 5), index.search(rows[:9], 3)
        radius = one.distances[-1]
        results = [
            one,
            batch,
            index.search(rows[1], 5, recall=0.9),
            index.search(rows[1], 4, where={"odd": 1}, recall=0.9),
            index.search(rows[:2], 2, among=ids[100:107]),
            index.neighbors(ids[200], 3),
            index.search_radius(rows[0], radius),
        ]
        answers += [[np.asarray(part).tolist() for part in (*r, r.eps)] for r in results]
        answers += [index.count_radius(rows[:3], radius).tolist(), index.get(ids[99:105]).payloads]
        index.upsert(rows[:20], ids=ids[:20])
        index.delete(ids[40:60])
    return answers


def built(kind, metric, dim, dtype, id_type):
    rows = rows_for(metric, dim, dtype)
    ids, payloads = list(map(id_type, range(len(rows)))), [{"odd": n % 2} for n in range(1100)]
    settings = {"kind": kind, "metric": metric, "dtype": None if metric == "hamming" else dtype}
    return annidx.build(rows[40:], ids=ids[40:], payloads=payloads, **settings), rows, ids


def errors(index, rows, ids):
    for value in (
        np.nan,
        -np.inf,
        1e200,
        {"cosine": 0.0, "haversine": 7.0}.get(index.metric, np.inf),
    ):
        wrong = np.vstack([rows[:2], np.full(rows.shape[1], value)])
        upsert = partial(index.upsert, ids=ids[:3])
        for call, given in (upsert, wrong), (index.search, wrong), (index.search, wrong[2]):
            with pytest.raises(annidx.InputError) as caught:
                call(given)
            yield str(caught.value)


def answers_and_errors():
    found = []
    for case in CASES:
        index, rows, ids = built(*case)
        index.verify()
        arrays = {n: a for file in index._store.read().files for n, a in file.unchecked.items()}
        found += [{name: one.tobytes() for name, one in arrays.items() if name != "kind/leak"}]
        found += session(index, rows, ids)
        found += errors(index, rows, ids) if index.metric != "hamming" else []
    return found, loaded_kernels()


def test_small_jobs_compile_nothing_and_give_what_the_kernels_give(tmp_path):
    cold, loaded = in_new_process(answers_and_errors, NUMBA_CACHE_DIR=str(tmp_path))
    assert not loaded
    assert not list(tmp_path.rglob("*.nbc"))
    for ours, theirs in zip(cold, answers_and_errors()[0], strict=True):
        assert ours == theirs


def loaded_after_warming(number):
    index, rows, ids = built(*CASES[int(number)])
    annidx.warm(index)
    before, os.environ["ANNIDX_COMPILE"] = loaded_kernels(), "always"
    session(index, rows, ids)
    index.compact()
    session(index, rows, ids)
    return before, loaded_kernels() - before


@pytest.mark.parametrize("number", [0, 5])
def test_warm_leaves_nothing_to_compile(number):
    before, since = in_new_process(loaded_after_warming, str(number))
    assert before
    assert not since


def test_warm_changes_nothing_and_takes_any_index(tmp_path):
    annidx.build(rows_for("l2", 4, np.float32, 5), path=tmp_path / "x", kind="flat").close()
    for index in annidx.open(tmp_path / "x"), annidx.create(kind="flat"):
        before = index.info()
        annidx.warm(index)
        assert index.info() == before
    with pytest.raises(annidx.InputError, match="warm takes an open index, not str"):
        annidx.warm("x")


def test_warming_for_reads_covers_recall_under_a_wide_filter():
    index = annidx.build(rows_for("l2", 24, np.float32, 3000), kind="cluster")
    with mock.patch.object(tree, "leaf_shares", wraps=tree.leaf_shares) as kernel:
        annidx.warm(index, writes=False)
    assert kernel.called


def build_and_ask(path):
    rows = rows_for("l2", 16, np.float32, 12_000)
    with annidx.build(rows, path=path, kind="cluster") as index:
        index.add(rows[:1] + 1)
        index.compact()
        return index.search(rows[0], recall=0.8).eps, loaded_kernels()


def test_a_small_build_leaves_calibrating_to_a_process_that_has_the_kernel(tmp_path):
    path, cache = str(tmp_path / "index"), str(tmp_path / "cache")
    assert in_new_process(build_and_ask, path, NUMBA_CACHE_DIR=cache) == (0.0, set())

    def segment():
        return annidx.open(path)._store.read().parts[0].segment

    assert segment().lacking == [CALIBRATION]
    in_memory = segment().calibrated.arrays
    annidx.open(path, writable=True).compact()
    assert not segment().lacking
    assert segment().calibrated.arrays["probes"].tolist() == in_memory["probes"].tolist()
