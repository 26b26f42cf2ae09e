import importlib
import sys

import numba
import pytest

import annidx
from annidx.jit.fallback import compiling, entry_for

SOURCE = """
from annidx.jit.decorators import kernel
from annidx.jit.fallback import Declined, with_fallback

def slowly(seconds):
    if seconds < 0:
        raise Declined
    return "fallback"

@with_fallback(slowly, lambda call: call.seconds, price=10)
@kernel
def work(seconds):
    return 1
"""


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives the kernel as a new process would find it."""
    (tmp_path / "deferred_toy.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.delenv("ANNIDX_COMPILE")

    def fresh():
        importlib.import_module("deferred_toy")
        return sys.modules.pop("deferred_toy").work

    return fresh


def test_it_is_compiled_once_that_pays_and_from_then_on_used_at_once(fresh):
    work = fresh()
    assert entry_for(work, 0) is None
    assert [work(4), work(4), work(4), work(0)] == ["fallback", "fallback", 1, 1]
    assert entry_for(work, 0)(0) == 1
    assert [fresh()(0), fresh()(0.0)] == [1, "fallback"]


@pytest.mark.parametrize("seconds", [11, -1], ids=["too long", "declined"])
def test_one_call_can_be_reason_enough(fresh, seconds):
    assert fresh()(seconds) == 1


def test_compiling_can_be_insisted_on(fresh, monkeypatch):
    work = fresh()
    with compiling():
        assert work(0) == 1
    assert work(0.0) == "fallback"
    monkeypatch.setenv("ANNIDX_COMPILE", "yes")
    with pytest.raises(annidx.InputError, match="ANNIDX_COMPILE must be 'auto' or 'always'"):
        work(0.0)
    monkeypatch.setenv("ANNIDX_COMPILE", "always")
    assert work(0.0) == 1
