"""Kills a writer and a merger again and again under live readers, and checks that nothing is lost.

The writer takes numbered steps, each one transaction that rewrites one of a few groups of items.
The contents after any step follow from its number, so a reader can check a snapshot in full.
With several vector fields, it also sets vectors, and adds and drops a field.
The writer merges on its own threads, and another process merges and compacts beside it.
"""

import argparse
import random
import signal
import tempfile
import time
from itertools import count

import numpy as np

import annidx
from annidx.engine.merge import jobs, scheduler
from annidx.kinds.graph import kind as graph
from tests import naive
from tests.fields.model import plain
from tests.stores import CAN_FORK, PROCESSES, count_files, points, started

GROUPS, LARGEST_GROUP, READERS = 12, 200, 2
STANDING = points(1500, seed=2**31) + 1  # Rows that make `graph` link the others, not rebuild.
FIELD_STEPS = 7  # A field is there for so many steps, and then gone for as many.
ACKNOWLEDGED, STOP, READS = range(3)
KILLED = -getattr(signal, "SIGKILL", signal.SIGTERM)  # The exit code, on Windows too.


def shrink_graphs():
    """So that a few rows have a graph, whose patches are soon joined."""
    graph.FEWEST_ROWS, graph.FEWEST_DIM, jobs.MOST_PATCHES = 64, 1, 3


def items_of(step):
    """Mostly a few, which go to the write buffer, and sometimes enough to flush and merge."""
    size = random.Random(step).choice([1, 2, 3, 5, 8, 30, LARGEST_GROUP])
    return np.arange(size) + step % GROUPS * LARGEST_GROUP, points(size, seed=step)


def take_step(index, step):
    ids, vectors = items_of(step)
    with index.transaction():
        index.upsert(vectors, ids=ids, payloads=[{"step": step}] * len(ids))
        index.delete(where={"step": step - GROUPS})
        if "some" in (fields := index.vector_fields):
            if (is_due := "passing" in further_vectors(step, step)) != ("passing" in fields):
                if is_due:
                    index.add_vector_field("passing", annidx.VectorField("sparse"))
                else:
                    index.drop_vector_field("passing")
            index.set_vectors(ids, further_vectors(step, step))


def further_vectors(step, last):
    """Those that the items of a step have once the last step has been taken."""
    ids, vectors = items_of(step)
    columns = {"some": [list(-row) if at % 3 else None for at, row in enumerate(vectors)]}
    if last // FIELD_STEPS % 2:
        is_new = step // FIELD_STEPS == last // FIELD_STEPS
        columns["passing"] = [{step: float(id_ + 1)} if is_new else None for id_ in ids]
    return columns


def check_fields(view, steps):
    last = steps[-1]
    assert list(view.vector_fields)[1:] == list(further_vectors(last, last)), f"step {last} is torn"
    for step in steps:
        ids = items_of(step)[0]
        for name, column in further_vectors(step, last).items():
            held = view.get(ids).named_vectors[name]
            assert list(map(plain, held)) == column, f"step {last} is torn"
            if filled := [at for at, row in enumerate(column) if row is not None]:
                found = view.search(column[filled[0]], len(ids), using=name, where={"step": step})
                assert sorted(found.ids) == list(ids[filled])


def check(index):
    """The last step taken, once it is clear that the index holds just what that step left."""
    with index.snapshot() as view:
        last = max(payload["step"] for batch in view.items() for payload in batch.payloads)
        steps = range(last - GROUPS + 1, last + 1)
        ids, vectors = map(np.concatenate, zip(*map(items_of, steps), strict=True))
        if view.kind == "graph":
            ids = np.append(ids, GROUPS * LARGEST_GROUP + np.arange(len(STANDING)))
            vectors = np.vstack([vectors, STANDING])
        assert len(view) == len(ids), f"step {last} is torn"
        assert np.array_equal(view.get(ids).vectors, vectors), f"step {last} is torn"
        if "some" in view.vector_fields:
            check_fields(view, steps)
        nearest = np.sort(naive.distances(vectors, vectors[0]))[:10]
        np.testing.assert_allclose(view.search(vectors[0]).distances, nearest, rtol=1e-9)
        found = view.search(vectors[0], recall=0.9)
        true = naive.distances(view.get(found.ids).vectors, vectors[0])
        np.testing.assert_allclose(found.distances, true, rtol=1e-9)
    return last


def load_kernels(kind, ready):
    """A process that is not forked takes seconds to start, and is not to be killed before then."""
    if not CAN_FORK:
        with annidx.create(kind=kind) as index:
            for step in range(3 * GROUPS):
                take_step(index, step)
            index.compact()
    ready.wait(600)


def write(path, first, shared, ready):
    scheduler.SMALL_INDEX_BYTES = 0  # As in a large index.
    index = annidx.open(path, writable=True)
    load_kernels(index.kind, ready)
    for step in count(first):
        take_step(index, step)
        shared[ACKNOWLEDGED] = step
        if step % 17 == 0:
            index.compact()
        if step % 23 == 0:
            index.save(path, overwrite=True)
        assert not index.info()["merge_failures"]


def merge(path, ready):
    load_kernels(annidx.open(path).kind, ready)
    for turn in count():
        with annidx.open(path, writable=True) as index:  # Closing takes up what others left.
            if turn % 3 == 0:
                index.compact()


def read(path, shared, number):
    index, seen = annidx.open(path), 0
    while not shared[STOP]:
        due = max(seen, shared[ACKNOWLEDGED])
        seen = check(index)
        assert seen >= due, f"a reader saw step {seen} after step {due}"
        shared[READS + number] += 1


def exit_code(process):
    process.join()
    return process.exitcode


def soak(path, kills, kind="auto", fields=False):
    """Returns how many steps were committed, and how many snapshots the readers checked."""
    shared = PROCESSES.RawArray("q", READS + READERS)
    with annidx.create(path=path, kind=kind) as index:
        if fields:
            index.add_vector_field("some", annidx.VectorField(dtype="float32"))
        if kind == "graph":  # Children inherit these settings only where they are forked.
            shrink_graphs()
            ids = GROUPS * LARGEST_GROUP + np.arange(len(STANDING))
            index.add(STANDING, ids=ids, payloads=[{"step": -100}] * len(ids))
        for step in range(3 * GROUPS):  # This also loads the kernels, which children inherit.
            take_step(index, step)
        index.compact()
        last = shared[ACKNOWLEDGED] = check(index)
    readers = [started(read, path, shared, number) for number in range(READERS)]
    try:
        for _ in range(kills):
            ready = PROCESSES.Barrier(3)
            writer = started(write, path, last + 1, shared, ready)
            victims = random.sample([writer, started(merge, path, ready)], 2)
            ready.wait(600)
            while not CAN_FORK and shared[ACKNOWLEDGED] == last and writer.is_alive():
                time.sleep(0.01)  # Each new writer costs seconds, so let it get under way.
            for victim in victims:
                time.sleep(random.uniform(0.01, 0.1))
                victim.kill()  # A child inherits handlers of SIGTERM, such as the one of Ray.
            assert list(map(exit_code, victims)) == [KILLED] * 2, "one failed by itself"
            with annidx.open(path) as index:
                index.verify()
                last = check(index)
            assert 0 <= last - shared[ACKNOWLEDGED] <= 1, "an acknowledged write is missing"
            shared[ACKNOWLEDGED] = last
    finally:
        shared[STOP] = True
        codes = [exit_code(reader) for reader in readers]
    assert codes == [0] * READERS, "a reader failed"
    with annidx.open(path, writable=True) as index:
        index.set_metadata({})
    with annidx.open(path) as index:
        assert check(index) == last
        assert not index.info()["unindexed"], "work was left owing"
        assert count_files(path) == 3 + len(index._store.read().flushed), "a file was left"
    return last + 1 - 3 * GROUPS, sum(shared[READS:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="of each of the two")
    parser.add_argument("--kind", default="auto")
    parser.add_argument("--fields", action="store_true", help="with several vector fields")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        steps, reads = soak(folder, given.kills, given.kind, given.fields)
    print(f"{2 * given.kills} kills, {steps:,} commits, {reads:,} reads: nothing lost or left")
