"""The shortcuts on Arrow's text agree with Python's strings."""

import re

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from annidx.cli.readers.cells import first_bytes, matches, trimmed

columns = st.lists(st.none() | st.text("a7[ \t\u00a0\u3000é花", max_size=3), min_size=1, max_size=5)


def sliced(cells):
    return pa.array([" before", *cells, "after "], pa.string())[1:-1]


@given(columns)
def test_trimming(cells):
    assert trimmed(sliced(cells)).to_pylist() == [(cell or "").strip() or None for cell in cells]


@given(columns)
def test_no_first_byte_is_missed(cells):
    assert first_bytes(sliced(cells)) >= {cell.encode()[0] for cell in cells if cell}


@given(columns, st.sampled_from([b"", b"a["]))
def test_matching(cells, initials):
    expected = [bool(re.match(r"[a\[]7", cell or "")) for cell in cells]
    assert matches(sliced(cells), r"^[a\[]7", initials).tolist() == expected
