"""The postings of a segment, as they are stored beside its vocabulary, and the terms of BM25.

A *document* is the text of an item, and they are numbered in order of id. A *sparse* word lists its
documents. A *dense* one, which a quarter of them hold, has a count for each and an empty list.
"""

from typing import NamedTuple

from annidx.kernels.compiler import Array, helper

BLOCK = 64
"""Entries that share a bound, whichever words they are of."""
WINDOW = 8192
"""Documents that are scored together."""
COUNT_BITS = 8
LARGE = (1 << COUNT_BITS) - 1
"""A count that stands for itself or any above it."""
DOCUMENT_BITS = 24

_K1, _B = 1.2, 0.75


class Lists(NamedTuple):
    lengths: Array
    """uint32: the words in each document."""
    starts: Array
    """uint32: word w has entries[starts[w] : starts[w + 1]]."""
    entries: Array
    """uint32: a document's number, above COUNT_BITS that count the word in it. They ascend."""
    block_ends: Array
    """uint32: the last entry of each block."""
    block_bounds: Array
    """float32: the least `damping` ÷ count in each block, at the segment's own mean length."""
    dense_words: Array
    """int64, ascending."""
    dense_counts: Array
    """uint8: for each dense word, its count in each document."""
    dense_bounds: Array
    """float32: for each dense word, a bound like a block's for each window."""
    large_keys: Array
    """int64, ascending: a word's number above DOCUMENT_BITS for a document's, where it is LARGE."""
    large_counts: Array
    """int64: the true counts of those."""


@helper
def damping(length: int, per_mean_length: float) -> float:
    """A word adds its weight × count ÷ (count + this) to the score of a document."""
    return _K1 * (1 - _B) + _K1 * _B * per_mean_length * length
