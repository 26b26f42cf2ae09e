import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import annidx
from annidx.engine.row_sets import RowSet
from annidx.search.plan import plan_for
from tests.stores import points

SIZE = 200


@given(st.lists(st.lists(st.integers(0, SIZE - 1), min_size=1, max_size=5), max_size=6))
def test_a_row_set_is_a_set(steps):
    rows, model = RowSet(SIZE), set()
    for step in steps:
        grown = RowSet.from_record(SIZE, *rows.union(np.array(step)).to_record())
        assert grown.since(rows).tolist() == sorted(set(step) - model)
        rows, model = grown, model | set(step)
        assert (rows.count, rows.rows.tolist()) == (len(model), sorted(model))
        assert np.flatnonzero(rows.holds(np.arange(SIZE))).tolist() == sorted(model)
        assert np.flatnonzero(~rows.others).tolist() == sorted(model)


def test_a_few_deletes_and_a_short_list_of_ids_need_no_mask():
    index = annidx.build(points(10_000), kind="flat")
    index.delete([3])
    assert sorted(index.search(points(1)[0], among=[5, 3, 5, -1, 9]).ids) == [5, 9]
    snapshot = index._store.read()
    assert "others" not in vars(snapshot.flushed[0].deleted_rows)
    assert plan_for(snapshot, None, np.array([9, 3])).by_part(snapshot)[0][2].tolist() == [9]
