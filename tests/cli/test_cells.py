"""Cells in Arrow agree with Python's values."""

import re

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from annidx.files.cells import matches, to_arrow, trimmed
from annidx.files.columns import Column

columns = st.lists(st.none() | st.text("a7[ \t\u00a0\u3000é花", max_size=3), min_size=1, max_size=5)


def sliced(cells):
    return pa.array([" before", *cells, "after "], pa.string())[1:-1]


@given(columns)
def test_trimming(cells):
    assert trimmed(sliced(cells)).to_pylist() == [(cell or "").strip() or None for cell in cells]


@given(columns)
def test_matching(cells):
    expected = [bool(re.match(r"[a\[]7", cell or "")) for cell in cells]
    assert matches(sliced(cells), r"^[a\[]7").tolist() == expected


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(" 7a", max_size=3)


@given(st.lists(scalars | st.dictionaries(st.just("a"), scalars) | st.just([1, True]), min_size=1))
def test_values_of_any_mix_of_types_come_back_from_arrow(values):
    assert repr(Column(to_arrow(values), verbatim=True).values) == repr(values)
