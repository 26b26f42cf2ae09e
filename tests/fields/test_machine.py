"""Random writes to several fields, with merges in flight, against a plain dict."""

import copy
import math
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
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
from annidx import VectorField
from annidx.engine import builder, folder_store
from annidx.engine.merge import policy, scheduler
from tests.fields.model import distance, held
from tests.naive_filter import matches

pytestmark = pytest.mark.filterwarnings("ignore::annidx.api.fields.UnknownFieldWarning")

FIELDS = {
    "a": VectorField(dim=3, metric="l2", dtype="float32"),
    "b": VectorField(dim=2, metric="ip", dtype="float32"),
    "sparse": VectorField("sparse", dim=3, metric="l2", dtype="float32"),
    "multi": VectorField("multi", dim=2, metric="ip", dtype="float32"),
}
numbers, seeds = st.integers(0, 50), st.integers(0, 999)
runs = st.builds(
    lambda first, count: list(range(first, first + count)), numbers, st.integers(1, 25)
)
some_numbers = runs | st.lists(numbers, min_size=1, max_size=8)
filters = st.sampled_from([{"n": 1}, {"n": {"$gte": 1}}, {"n": {"$ne": 0}}])
names = st.sampled_from(list(FIELDS))


def vector_of(name, seed):
    values = [float(seed * prime % 9 - 4) for prime in (1, 5, 7, 2, 4, 8)]
    if name == "sparse":
        return {column: value for column, value in enumerate(values[:3]) if abs(value) > 1}
    if name == "multi":
        return [values[at : at + 2] for at in range(1 + seed % 3)]
    return values[: FIELDS[name].dim]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.items, self.rebuilds = Path(tempfile.mkdtemp()), {}, []

    def teardown(self):
        for claims, *_ in self.rebuilds:
            claims.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def ids(self, numbers):
        return [number * 3 - 20 if self.id_type is int else f"é{number}" for number in numbers]

    def columns(self, count, seed, gaps):
        """With `gaps`, some rows are None and some columns are left out."""
        return {
            name: [
                None if gaps and (at + seed + n) % 3 == 0 else vector_of(name, seed + at)
                for at in range(count)
            ]
            for n, name in enumerate(self.fields)
            if not gaps or (seed + n) % 5
        }

    @initialize(
        stored=st.sampled_from([True, True, False]),
        id_type=st.sampled_from([int, str]),
        fields=st.lists(names, min_size=1, unique=True),
        count=st.integers(1, 50),
    )
    def create(self, stored, id_type, fields, count):
        self.path, self.id_type = self.folder / "index" if stored else None, id_type
        self.fields, declared = fields, {name: FIELDS[name] for name in fields}
        self.index = annidx.create(
            path=self.path, kind="flat", id_type=id_type, vector_fields=declared
        )
        self.reader = annidx.open(self.path) if stored else self.index
        self.upsert(range(count), count, gaps=False)

    @rule(chosen=some_numbers, seed=seeds, gaps=st.booleans())
    def upsert(self, chosen, seed, gaps):
        ids, columns = self.ids(chosen), self.columns(len(chosen), seed, gaps)
        payloads = [{"n": (seed + at) % 4} if at % 7 else None for at in range(len(ids))]
        assert self.index.upsert(columns, ids=ids, payloads=payloads).tolist() == ids
        for at, id_ in enumerate(ids):
            own = {name: column[at] for name, column in columns.items() if column[at] is not None}
            self.items[id_] = payloads[at], own

    @precondition(lambda self: self.items)
    @rule(step=st.integers(1, 9), seed=seeds, gaps=st.booleans())
    def set_vectors(self, step, seed, gaps):
        ids = sorted(self.items)[::step] * (1 + seed % 2)
        if columns := self.columns(len(ids), seed, gaps):
            self.index.set_vectors(ids, columns)
        for name, column in columns.items():
            for id_, vector in zip(ids, column, strict=True):
                self.items[id_][1][name] = vector
                if vector is None:
                    del self.items[id_][1][name]

    @rule(step=st.integers(1, 9), n=st.integers(0, 3))
    def update(self, step, n):
        ids = sorted(self.items)[::step]
        self.index.update(ids, [{"n": n}] * len(ids))
        self.items.update((id_, ({"n": n}, self.items[id_][1])) for id_ in ids)

    @rule(chosen=some_numbers)
    def delete(self, chosen):
        doomed = self.items.keys() & self.ids(chosen)
        assert self.index.delete(self.ids(chosen)) == len(doomed)
        self.items = {id_: item for id_, item in self.items.items() if id_ not in doomed}

    @rule(name=names)
    def add_or_drop_a_field(self, name):
        if name not in self.fields:
            self.index.add_vector_field(name, FIELDS[name])
            self.fields = [*self.fields, name]
        elif len(self.fields) > 1:
            self.index.drop_vector_field(name)
            self.fields = [other for other in self.fields if other != name]
            for _, vectors in self.items.values():
                vectors.pop(name, None)

    @rule(name=names, chosen=some_numbers, seed=seeds)
    def abandon_a_transaction(self, name, chosen, seed):
        before = copy.deepcopy((self.fields, self.items))

        def fail():
            with self.index.transaction():
                self.add_or_drop_a_field(name)
                self.upsert(chosen, seed, gaps=True)
                self.index.compact()
                assert held(self.index) == self.items
                raise ZeroDivisionError

        with pytest.raises(ZeroDivisionError):
            fail()
        self.fields, self.items = before

    @rule(action=st.sampled_from(["compact", "save", "pickle", "pickle", "clear"]))
    def maintain(self, action):
        if action == "compact":
            self.index.compact()
            assert self.index.info()["deleted"] == self.index.info()["tail"] == 0
        elif action == "save":
            self.index.save(self.path or self.folder / "copy", overwrite=True)
            assert held(annidx.open(self.path or self.folder / "copy")) == self.items
        elif action == "pickle":
            assert held(pickle.loads(pickle.dumps(self.index))) == self.items
        else:
            self.index.clear()
            self.items.clear()
        self.index.verify()

    @rule(which=numbers, compacts=st.booleans())
    def start_a_rebuild(self, which, compacts):
        claims, tables = self.index._store.claims(), [*self.index._store.read().tables.values()]
        before = tables[which % len(tables)]
        if compacts:
            self.rebuilds.append((claims, before, builder.compact(before, claims.write_arrays)))
        elif parts := policy.next_job(before, list(before.flushed), math.inf, in_background=False):
            after = builder.rebuilt(before, parts, claims.write_arrays, in_background=True)
            self.rebuilds.append((claims, before, after))

    @precondition(lambda self: self.rebuilds)
    @rule()
    def publish_a_rebuild(self):
        self.index._merger._publish(*self.rebuilds.pop(0), in_background=False)
        self.index.verify()

    def check_search(self, name, query, k, where=None, among=None, group_by=None):
        true = {
            id_: distance(FIELDS[name], vectors[name], query)
            for id_, (payload, vectors) in self.items.items()
            if name in vectors
            and (where is None or matches(where, payload))
            and (among is None or id_ in among)
        }
        best = {}
        for id_ in sorted(true, key=true.get):
            payload = group_by and self.items[id_][0]
            best.setdefault(("group", payload["n"]) if payload else id_, true[id_])
        options = {"using": name, "where": where, "among": among, "group_by": group_by}
        found = self.reader.search(query, k, **options)
        assert found.distances.tolist() == pytest.approx(list(best.values())[:k])
        assert found.distances.tolist() == pytest.approx([true[id_] for id_ in found.ids])
        assert found.payloads == [self.items[id_][0] for id_ in found.ids]
        assert self.index.search([query, query], k, **options).payloads[1] == found.payloads

    @rule(
        seed=seeds,
        k=st.integers(1, 12),
        where=st.none() | filters,
        among=st.none() | some_numbers,
        group_by=st.sampled_from([None, "n"]),
    )
    def search(self, seed, k, where, among, group_by):
        for name in self.fields:
            query = vector_of(name, seed)
            self.check_search(name, query, k, where, among and self.ids(among), group_by)

    @invariant()
    def everyone_sees_what_they_should(self):
        assert held(self.index) == held(self.reader) == self.items
        assert list(self.reader.vector_fields) == self.fields
        for name in self.fields:  # The same filter each time, since its plans outlast writes.
            self.check_search(name, vector_of(name, 1), 99, {"n": {"$gte": 2}})


@pytest.mark.parametrize("merges_by_rule", [True, False])
def test_an_index_of_several_fields_behaves_like_a_dict(merges_by_rule, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr(builder, "BUFFER_ROWS", 10)
    monkeypatch.setattr(builder, "SEGMENT_ROWS", 40)
    monkeypatch.setattr(folder_store, "LONGEST_LOG", 3)
    if merges_by_rule:
        monkeypatch.setattr(scheduler.Merger, "_after", lambda *_: None)
    run_state_machine_as_test(Machine, settings=settings(max_examples=15, stateful_step_count=30))
