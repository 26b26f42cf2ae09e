"""The checks that need no index, for a client that must make them before it can send a call."""

from annidx.api.checks.columns import by_field, count_items, read_columns
from annidx.api.checks.ids import check_ids, check_new_ids, is_one_id
from annidx.api.checks.intake import check_payloads, cleaned
from annidx.api.checks.sparse import from_scipy, is_scipy
from annidx.api.checks.streams import read_stream
from annidx.api.checks.vector_fields import check_field as check_vector_field
from annidx.api.checks.vector_fields import in_field
from annidx.api.checks.vectors import as_numbers, column_names, is_sliceable, row_labels, with_gaps
from annidx.engine.rows import objects
from annidx.payloads.values import clean_change, clean_metadata

__all__ = [
    "as_numbers",
    "by_field",
    "check_ids",
    "check_new_ids",
    "check_payloads",
    "check_vector_field",
    "clean_change",
    "clean_metadata",
    "cleaned",
    "column_names",
    "count_items",
    "from_scipy",
    "in_field",
    "is_one_id",
    "is_scipy",
    "is_sliceable",
    "objects",
    "read_columns",
    "read_stream",
    "row_labels",
    "with_gaps",
]
