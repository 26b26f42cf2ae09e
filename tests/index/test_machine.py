"""Random writes, transactions, reopenings and filtered searches, against a plain dict."""

import math
import pickle
import shutil
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import annidx
from annidx.engine import builder, folder_store
from annidx.engine.merge import policy, scheduler
from annidx.kinds.registry import kind_names
from annidx.payloads.filter_parser import parse_filter
from tests import naive
from tests.naive_filter import matches
from tests.stores import PROCESSES, contents, points, small_leaves

pytestmark = pytest.mark.filterwarnings("ignore::annidx.api.fields.UnknownFieldWarning")
numbers = st.integers(0, 60)
some_numbers = st.lists(numbers, max_size=25)
vectors = st.lists(st.integers(-4, 4).map(float), min_size=3, max_size=3)
payloads = st.none() | st.fixed_dictionaries(
    {}, optional={"n": st.integers(0, 3), "tags": st.lists(st.sampled_from("ab"), max_size=2)}
)
filters = st.sampled_from(
    [{"n": 1}, {"n": {"$gte": 1}}, {"n": {"$ne": 0}}, {"tags": "a"}, {"$or": [{"n": 3}, {"x": 0}]}]
)
new_items = st.lists(st.tuples(numbers, vectors, payloads), min_size=1, max_size=20)


class Abandon(Exception):
    pass


class Machine(RuleBasedStateMachine):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.folder = kind, Path(tempfile.mkdtemp())
        self.items, self.metadata = {}, {}
        self.transaction = self.committed = self.view = None

    def teardown(self):
        if self.transaction:
            self.transaction.close()
        shutil.rmtree(self.folder, ignore_errors=True)  # Windows keeps what is still mapped.

    def ids(self, numbers):
        return [number * 3 - 20 if self.id_type is int else f"é{number}" for number in numbers]

    def expected(self):
        return [(id_, *item) for id_, item in sorted(self.items.items())], self.metadata

    def eligible(self, where, among):
        return [
            id_
            for id_, (_, payload) in self.items.items()
            if (where is None or matches(where, payload)) and (among is None or id_ in among)
        ]

    def matrix(self, ids):
        return np.array([self.items[id_][0] for id_ in ids]).reshape(-1, 3)

    @initialize(stored=st.sampled_from([True, True, False]), id_type=st.sampled_from([int, str]))
    def create(self, stored, id_type):
        self.path, self.id_type = self.folder / "index" if stored else None, id_type
        self.index = annidx.create(
            3, path=self.path, id_type=id_type, dtype="float32", **small_leaves(self.kind)
        )
        self.reader = annidx.open(self.path) if stored else None

    @rule(items=new_items, replacing=st.booleans())
    def insert(self, items, replacing):
        numbers, vectors, payloads = zip(*items, strict=True)
        ids = self.ids(numbers)
        if replacing or (len(set(ids)) == len(ids) and self.items.keys().isdisjoint(ids)):
            write = self.index.upsert if replacing else self.index.add
            assert write(vectors, ids=ids, payloads=payloads).tolist() == ids
            self.items.update(zip(ids, zip(vectors, payloads, strict=True), strict=True))
        else:
            with pytest.raises(annidx.InputError):
                self.index.add(vectors, ids=ids, payloads=payloads)

    @rule(first=numbers, count=st.integers(1, 30))
    def upsert_a_run(self, first, count):
        numbers = range(first, first + count)
        self.insert([(n, [n % 7, n % 5, first], {"n": n % 4}) for n in numbers], replacing=True)

    @rule(chosen=st.lists(st.sampled_from([0, 1, 60]), min_size=1, max_size=4), vector=vectors)
    def upsert_one_at_a_time(self, chosen, vector):
        for number in chosen:
            self.insert([(number, vector, {"n": number})], replacing=True)

    @rule(chosen=some_numbers | filters)
    def delete(self, chosen):
        where, ids = (chosen, None) if isinstance(chosen, dict) else (None, self.ids(chosen))
        doomed = self.eligible(where, ids)
        held = {field for _, payload in self.items.values() for field in payload or ()}
        is_misspelt = self.items and not held.issuperset(parse_filter(where).fields)
        try:
            assert self.index.delete(ids, where=where) == len(doomed)
        except annidx.InputError:
            assert is_misspelt
            return
        assert not (is_misspelt and doomed)
        for id_ in doomed:
            del self.items[id_]

    @rule(step=st.integers(1, 4), change=payloads)
    def update(self, step, change):
        ids = sorted(self.items)[::step]
        self.index.update(ids, [change] * len(ids), replace=True)
        self.items.update((id_, (self.items[id_][0], change)) for id_ in ids)

    @rule(action=st.sampled_from(["compact", "compact", "metadata", "metadata", "clear"]))
    def maintain(self, action):
        if action == "compact":
            self.index.compact()
        elif action == "metadata":
            self.metadata = {"items": len(self.items)}
            self.index.set_metadata(self.metadata)
        else:
            self.index.clear()
            self.items.clear()
        self.index.verify()

    @rule(commit=st.booleans())
    def begin_or_end(self, commit):
        if not self.transaction:
            self.transaction, self.committed = ExitStack(), self.expected()
            self.transaction.enter_context(self.index.transaction())
            return
        with suppress(Abandon), self.transaction:
            if not commit:
                items, self.metadata = self.committed
                self.items = {id_: tuple(item) for id_, *item in items}
                raise Abandon
        self.transaction = None

    @precondition(lambda self: not self.transaction)
    @rule(through_a_copy=st.booleans())
    def reopen(self, through_a_copy):
        if through_a_copy and self.path:
            self.index.save(self.path, overwrite=True)
        pickled = pickle.dumps(self.index)
        self.index.close()
        self.index = pickle.loads(pickled)

    @rule()
    def take_a_snapshot(self):
        if self.view:
            assert contents(self.view[0]) == self.view[1]
        self.view = self.index.snapshot(), self.expected()

    @rule(
        query=vectors,
        k=st.integers(1, 12),
        eps=st.sampled_from([0.0, 0.0, 1.0]),
        where=st.none() | filters,
        among=st.none() | some_numbers,
    )
    def search(self, query, k, eps, where, among):
        among = among and self.ids(among)
        ids = self.eligible(where, among)
        one = self.index.search(query, k, eps, where=where, among=among)
        batch = self.index.search([query, query], k, eps, where=where, among=among)
        for distances, found, proved, payloads in (
            (one.distances, one.ids, one.eps, one.payloads),
            (batch.distances[1], batch.ids[1], batch.eps[1], batch.payloads[1]),
        ):
            rows = [ids.index(id_) for id_ in found]
            naive.assert_guarantee(self.matrix(ids), query, "l2", k, distances, rows, proved)
            assert proved <= eps
            assert payloads == [self.items[id_][1] for id_ in found]

        near = np.array(ids, object)[naive.distances(self.matrix(ids), query) <= 4]
        assert set(self.index.search_radius(query, 4, where=where, among=among).ids) == set(near)
        assert self.index.count_radius(query, 4, where=where, among=among) == len(near)
        assert self.index.count(where) == len(self.eligible(where, None))

    @invariant()
    def everyone_sees_what_they_should(self):
        assert contents(self.index) == self.expected()
        assert len(self.index) == len(self.items)
        assert set(self.index.get(self.ids(range(90)), missing="skip").ids) == set(self.items)
        nearest = np.sort(naive.distances(self.matrix(self.items), [0, 1, 2]))[:5]
        np.testing.assert_allclose(self.index.search([0, 1, 2], k=5).distances, nearest, rtol=1e-9)
        if self.reader:
            committed = self.committed if self.transaction else self.expected()
            assert contents(self.reader) == committed


class MachineWithMerges(Machine):
    """Rebuilds start and are published only when a rule says so, with any writes in between.

    They claim no segment, so they also run into each other, which claims would mostly prevent.
    """

    def __init__(self):
        super().__init__("flat")
        self.rebuilds = []

    def teardown(self):
        for claims, *_ in self.rebuilds:
            claims.close()
        super().teardown()

    @rule(what=st.sampled_from(["merge", "merge", "compact", "settings"]), then=some_numbers)
    def start_a_rebuild(self, what, then):
        if self.transaction:
            self.begin_or_end(commit=True)
        store = self.index._store
        claims, before = store.claims(), store.read()
        if what == "compact":
            after = builder.compact(before, claims.write_arrays)
        elif what == "settings":
            other = replace(before.settings, columns=None if before.settings.columns else [*"xyz"])
            after = builder.convert(before, other, claims.write_arrays)
        elif parts := policy.next_job(before, list(before.flushed), math.inf, in_background=False):
            after = builder.rebuilt(before, parts, claims.write_arrays, in_background=True)
        else:
            return
        self.rebuilds.append((claims, before, after))
        self.delete(then[::2])
        if then[1::2]:
            self.insert([(n, [n % 3, 1, 2], None) for n in then[1::2]], replacing=True)

    @precondition(lambda self: self.rebuilds)
    @rule(which=numbers)
    def publish_a_rebuild(self, which):
        if self.transaction:
            self.begin_or_end(commit=True)
        rebuild = self.rebuilds.pop(which % len(self.rebuilds))
        self.published.append(self.index._merger._publish(*rebuild, in_background=False))
        self.index.verify()


REBUILDS = {
    "compact": annidx.Index.compact,
    "calibrate": lambda index: index.calibrate(points(100, 3, seed=len(index))),
    "index_text": lambda index: index.index_text([] if index.info()["text_fields"] else ["tags"]),
    "close": lambda index: None,
}


def rebuild_and_close(path, name):
    with annidx.open(path, writable=True) as index:
        REBUILDS[name](index)


class MachineWithRivals(Machine):
    """Merges run in the background, and threads and processes rebuild and close all at once."""

    def __init__(self):
        super().__init__("flat")

    @precondition(lambda self: not self.transaction)
    @rule(
        rivals=st.lists(
            st.tuples(st.sampled_from([*REBUILDS]), st.integers(0, 2)), min_size=2, max_size=4
        ),
        first=numbers,
    )
    def rebuild_at_once(self, rivals, first):
        def rival(name, place):
            if place == 0 or not self.path:
                return threading.Thread(target=REBUILDS[name], args=[self.index], daemon=True)
            kind = threading.Thread if place == 1 else PROCESSES.Process
            return kind(target=rebuild_and_close, args=[self.path, name], daemon=True)

        self.upsert_a_run(first, 25)
        running = [rival(*each) for each in rivals]
        for each in running:
            each.start()
        self.upsert_a_run(first // 2, 12)
        for each in running:
            each.join(120)
            assert not each.is_alive()
            assert not getattr(each, "exitcode", 0)
        self.index.verify()

    def teardown(self):
        if self.transaction:
            self.begin_or_end(commit=True)
        with suppress(AttributeError):  # No index was created.
            self.index.close()
        super().teardown()


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_any_mix_of_rebuilds_merges_and_closing_ends(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(builder, "BUFFER_ROWS", 10)
    monkeypatch.setattr(scheduler, "SMALL_INDEX_BYTES", 0)
    monkeypatch.setattr(policy, "_WORTH_INDEXING", 0)
    annidx.build(
        points(9), payloads=[{"a": "b"}] * 9, text_fields=["a"]
    )  # Children compile nothing.
    run_state_machine_as_test(
        MachineWithRivals, settings=settings(max_examples=12, stateful_step_count=25)
    )


def test_an_index_behaves_like_a_dict_with_merges_in_flight(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(builder, "BUFFER_ROWS", 10)
    monkeypatch.setattr(builder, "SEGMENT_ROWS", 40)
    monkeypatch.setattr(folder_store, "LONGEST_LOG", 3)
    monkeypatch.setattr(scheduler, "MOST_UNINDEXED", 3)
    monkeypatch.setattr(scheduler.Merger, "_after", lambda *_: None)
    monkeypatch.setattr(MachineWithMerges, "published", published := [], raising=False)
    # What Hypothesis draws depends on the modules that are loaded, so one round may not be enough.
    for number in range(20):
        run_state_machine_as_test(
            seed(number)(lambda: MachineWithMerges()),
            settings=settings(max_examples=25, stateful_step_count=30),
        )
        if published.count(True) > 5 and False in published:
            return
    pytest.fail(f"too few rebuilds were published, or none was dropped: {published}")


@pytest.mark.parametrize("kind", [*kind_names(), "auto"])
def test_an_index_behaves_like_a_dict(kind, monkeypatch):
    monkeypatch.setattr(builder, "BUFFER_ROWS", 10)
    monkeypatch.setattr(builder, "SEGMENT_ROWS", 40)
    monkeypatch.setattr(folder_store, "LONGEST_LOG", 3)
    run_state_machine_as_test(
        lambda: Machine(kind), settings=settings(max_examples=16, stateful_step_count=30)
    )
