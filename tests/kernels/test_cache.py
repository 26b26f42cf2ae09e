"""Each call of `run` stands for a new process: fresh modules, with only the disk in common."""

import importlib
import os
import subprocess
import sys
import threading

import numba
import pytest
from filelock import FileLock
from numba.core.compiler import CompileResult

from annidx.jit import cache

PART = """
from annidx.jit.decorators import helper

@helper
def step():
    return {}
"""
WHOLE = """
from annidx.jit.decorators import kernel
from toy_part import step

def times(factor):
    @kernel
    def advance(x):
        return factor * x + step()
    return advance
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "toy"
    folder.mkdir()
    (folder / "toy_part.py").write_text(PART.format(1))
    (folder / "toy_whole.py").write_text(WHOLE)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return folder


def run(x=10, factor=2, module="toy_whole"):
    """The kernel's result, and whether it came from the cache."""
    advance = importlib.import_module(module).times(factor)
    try:
        return advance(x), bool(advance.stats.cache_hits)
    finally:
        for name in [name for name in sys.modules if name.startswith("toy")]:
            del sys.modules[name]


def test_each_signature_and_closure_is_cached_apart(folder):
    for cached in (False, True):
        assert [run(), run(x=0.25), run(factor=3)] == [(21, cached), (1.5, cached), (31, cached)]
    assert [file.suffix for file in (folder / "__pycache__").iterdir()] == [".nbc"] * 3


def test_an_edit_to_a_helper_in_another_file_is_noticed(folder):
    assert run() == (21, False)
    (folder / "toy_part.py").write_text(PART.format(5))
    assert [run(), run()] == [(25, False), (25, True)]


@pytest.mark.parametrize(
    "middle",
    [
        "from toys.far.numbers import STEP",
        "from .far.numbers import STEP",
        "from toys.far import (\n    numbers,\n)\nSTEP = numbers.STEP",
        "import toys.far.numbers as numbers\nSTEP = numbers.STEP",
    ],
)
def test_an_edit_is_noticed_in_any_folder_that_a_kernel_reaches_and_no_other(folder, middle):
    (folder / "toys/far").mkdir(parents=True)
    (folder / "toys/whole.py").write_text(WHOLE.replace("toy_part", "toys.part"))
    (folder / "toys/part.py").write_text("from toys.middle import STEP" + PART.format("STEP"))
    (folder / "toys/middle.py").write_text(middle)
    for number, (step, cached) in enumerate([(1, False), (1, True), (5, False)]):
        (folder / "toys/far/numbers.py").write_text(f"STEP = {step}")
        (folder / "toys/unused.py").write_text(f"NUMBER = {number}")
        assert run(module="toys.whole") == (20 + step, cached)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda data: b"", id="emptied"),
        pytest.param(lambda data: data[: len(data) // 2], id="cut short"),
        pytest.param(lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:], id="one bit"),
    ],
)
def test_a_damaged_file_is_compiled_again_and_replaced(folder, damage):
    run()
    [file] = folder.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(21, False), (21, True)]


# Permissions do not stop root, so these put a file where a folder is needed, and the reverse.


def test_an_unwritable_package_is_cached_in_the_home_folder(folder):
    (folder / "__pycache__").touch()
    assert [run(), run()] == [(21, False), (21, True)]
    assert list((folder.parent / "home").rglob("*.nbc"))


def test_kernels_run_with_nowhere_to_cache_them(folder):
    (folder / "__pycache__").touch()
    (folder.parent / "home").touch()
    assert [run(), run()] == [(21, False), (21, False)]


def test_a_failed_save_leaves_nothing_behind(folder):
    run()
    [file] = folder.rglob("*.nbc")
    file.unlink()
    file.mkdir()
    assert run() == (21, False)
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("chosen", [False, True])
def test_a_filled_cache_is_used_though_it_cannot_be_written(folder, monkeypatch, chosen):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(folder.parent / "chosen") * chosen)
    assert run() == (21, False)
    assert len(list(folder.parent.glob("chosen/*/*.nbc"))) == chosen
    monkeypatch.setattr(cache, "_is_writable", lambda _: False)
    assert run() == (21, True)


def test_kernels_run_though_numba_stores_them_in_another_way(folder, monkeypatch):
    run()
    monkeypatch.delattr(CompileResult, "_rebuild")
    monkeypatch.delattr(CompileResult, "_reduce")
    assert [run(), run(x=0.25)] == [(21, False), (1.5, False)]


def test_a_kernel_that_another_process_is_compiling_is_waited_for(folder, monkeypatch):
    run()
    [file] = folder.rglob("*.nbc")
    compiled, other = file.read_bytes(), FileLock(file.with_suffix(".lock"), thread_local=False)
    file.unlink()
    other.acquire()
    locked = cache._Variants.locked

    def finish():
        file.write_bytes(compiled)
        other.release()

    def finishing_soon(*arguments):
        threading.Timer(0.1, finish).start()
        return locked(*arguments)

    monkeypatch.setattr(cache._Variants, "locked", finishing_soon)
    assert run() == (21, True)


def test_numba_without_its_compiler_is_refused():
    command = [sys.executable, "-c", "import annidx; annidx.build"]
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    errors = subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    assert "AnnidxError: annidx cannot run with NUMBA_DISABLE_JIT set" in errors
