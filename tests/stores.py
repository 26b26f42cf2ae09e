"""What the tests of the index and of its storage share."""

import gc
import logging
import multiprocessing
import os
import traceback
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import annidx
from annidx.kinds.registry import BUILT_IN, find_kind
from annidx.storage import catalog
from annidx.storage.system import WRITER
from tests.fields.model import plain

CAN_FORK = hasattr(os, "fork")
PROCESSES = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
every_kind = pytest.mark.parametrize("kind", list(BUILT_IN))


def small_leaves(kind):
    """Arguments of `build` and `create` under which even a few rows make a real tree."""
    splits = kind == "auto" or "leaf_size" in find_kind(kind).options
    return {"kind": kind, "options": {"leaf_size": 2} if splits else None}


def points(count, dim=4, seed=0):
    return np.random.default_rng(seed).standard_normal((count, dim), np.float32)


def on_a_line(values):
    return np.array(values, np.float32)[:, None]


def contents(index):
    """Everything that an index holds, in a form that compares with `==`."""
    with index.snapshot() if isinstance(index, annidx.Index) else nullcontext(index) as view:
        items = [
            (id_, *(plain(column[at]) for column in batch.named_vectors.values()), payload)
            for batch in view.items()
            for at, (id_, payload) in enumerate(
                zip(batch.ids.tolist(), batch.payloads, strict=True)
            )
        ]
        return sorted(items, key=lambda item: item[0]), view.metadata


def needs_posix(reason):
    return pytest.mark.skipif(os.name != "posix", reason=reason)


def count_files(path):
    """Those of an index: three, and its segments. All the files of a segment count as one."""
    if os.name != "posix":
        # A removed file stays listed until its last map goes, which a logged traceback may hold.
        for handler in logging.getLogger().handlers:
            for record in getattr(handler, "records", ()):
                record.exc_info = None
        gc.collect()
    position, checkpoint, _ = catalog.read(Path(path), None)
    others = set(os.listdir(path)) - {WRITER, *position.names}  # noqa: PTH208
    return len(others) + len(checkpoint["segments"])


def stored_arrays(path):
    """For each array of the first segment, its file, its offset there and its size in bytes."""
    with annidx.open(path) as index:
        return {
            name: (path / file.name, file.entry["arrays"][name]["offset"], array.nbytes)
            for file in index._store.read().flushed[0].segment.files
            for name, array in file.unchecked.items()
        }


def started(function, *arguments):
    """A process that runs a function of a module, on any system."""
    process = PROCESSES.Process(target=function, args=arguments)
    process.start()
    return process


def fork(work):
    """Run `work` in a child process, and return its id."""
    if not CAN_FORK:
        pytest.skip("needs fork")
    child = os.fork()
    if child == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return child


def exit_code(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def in_child(work):
    assert exit_code(fork(work)) == 0
