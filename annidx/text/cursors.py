"""Reading the entries of a query's terms, in order of document.

A sparse term's cursor holds the documents of one block, decoded. A dense term's bits need none.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.text.layout import (
    BLOCK_ENTRIES,
    DENSE_BLOCK_BITS,
    WHOLE_SHARE,
    Block,
    Term,
    at,
    block_of,
    eight_bytes,
    last_document,
    read_bits,
    share,
    term_at,
    term_from,
    weighted,
)

NO_DOCUMENT = 2**31 - 1
NOT_DECODED = -1
WORDS_PER_BLOCK = 1 << DENSE_BLOCK_BITS - 6
"""The 64-bit words of a dense block's bits."""
_ROUNDING_MARGIN = 1 + 1e-9

CURSOR = np.dtype(
    [
        ("heads", np.int64),
        ("frequency", np.int64),
        ("weight", np.float64),
        ("block", np.int64),
        ("entry", np.int64),  # In the block, or NOT_DECODED.
        # The block whose positions were read last, and the occurrences before one of its entries.
        ("counted_block", np.int64),
        ("counted_entries", np.int64),
        ("counted", np.int64),
        ("documents", np.int32, (BLOCK_ENTRIES + 2,)),  # They end with NO_DOCUMENT.
    ]
)
Cursor = Any
"""The annotation for a record of that type."""


class Reader(NamedTuple):
    """A segment's postings, as one query scores them."""

    lists: Array
    lengths: Array
    length_bits: int
    weights: Array
    documents: int
    per_mean: float


@helper
def rewind(cursor: Cursor) -> None:
    cursor.block, cursor.entry, cursor.counted_block = 0, NOT_DECODED, -1


@routine
def open_cursors(
    reader: Reader, addresses: Array, frequencies: Array, documents: int, cursors: Array
) -> None:
    """`frequencies` and `documents` are counted over all the segments."""
    for number in range(len(cursors)):
        cursor, term = cursors[number], term_at(reader.lists, addresses[number], reader.documents)
        cursor.heads, cursor.frequency, cursor.weight = term.heads, term.frequency, 0.0
        if frequencies[number] and term.frequency:
            odds = (documents - frequencies[number] + 0.5) / (frequencies[number] + 0.5)
            cursor.weight = math.log1p(odds)
        rewind(cursor)


@helper
def term_of(reader: Reader, cursor: Cursor) -> Term:
    return term_from(cursor.heads, cursor.frequency, reader.documents)


@helper
def most_added(cursor: Cursor, bound: int, scale: float) -> float:
    """The most that the term adds under a stored bound, which `scale` fits to the mean length."""
    return cursor.weight * _ROUNDING_MARGIN * bound / (bound + (WHOLE_SHARE - bound) * scale)


@helper
def sparse_size(term: Term, block: int) -> int:
    return min(BLOCK_ENTRIES, term.frequency - block * BLOCK_ENTRIES)


@helper
def counts_of(block: Block, term: Term, number: int) -> int:
    """The bit at which a block's counts start. A dense block has gaps of no bits."""
    return block.first_bit + sparse_size(term, number) * block.gap_bits


@helper
def share_of(reader: Reader, counts: int, width: int, entry: int, document: int) -> float:
    """The `share` of an entry, in a block whose counts of this width start at this bit."""
    weights, bits = reader.weights, reader.length_bits
    if len(weights) == 1:
        count = weights[0] * (read_bits(reader.lists, counts + entry * width, width) + 1)
        length = weights[0] * read_bits(reader.lengths, document * bits, bits)
    else:
        count = weighted(reader.lists, counts, entry, width, weights)
        length = weighted(reader.lengths, 0, document, bits, weights)
    return share(count, length, reader.per_mean)


@helper
def skip_blocks(lists: Array, term: Term, cursor: Cursor, target: int) -> None:
    """Move a sparse term's cursor past the blocks that end before the target."""
    while cursor.block < term.blocks - 1 and last_document(lists, term, cursor.block) < target:
        cursor.block, cursor.entry = cursor.block + 1, NOT_DECODED


@helper
def step_back(reader: Reader, cursor: Cursor, target: int) -> None:
    """Let the next target be as early as this one."""
    term = term_of(reader, cursor)
    while cursor.block and last_document(reader.lists, term, cursor.block - 1) >= target:
        cursor.block, cursor.entry = cursor.block - 1, NOT_DECODED
    cursor.entry = min(cursor.entry, 0)


@routine
def decode(lists: Array, term: Term, cursor: Cursor) -> None:
    number, documents = cursor.block, cursor.documents
    size = sparse_size(term, number)
    if size:
        block = block_of(lists, term, number)
        document = last_document(lists, term, number - 1) if number else -1
        for entry in range(size):
            document += read_bits(lists, block.first_bit + entry * block.gap_bits, block.gap_bits)
            document += 1
            documents[np.uint64(entry)] = document
    documents[size], cursor.entry = NO_DOCUMENT, 0


@helper
def dense_word(lists: Array, term: Term, word: int) -> int:
    """The bits of 64 documents."""
    return eight_bytes(lists, term.documents + 8 * word)


@helper
def dense_holds(lists: Array, term: Term, document: int) -> bool:
    return at(lists, term.documents + (document >> 3)) >> (document & 7) & 1 != 0


@helper
def dense_entry(lists: Array, term: Term, document: int) -> int:
    """How many entries of its block come before a document."""
    word = document >> 6
    entry = simd.bit_count(dense_word(lists, term, word) & (1 << (document & 63)) - 1)
    for earlier in range(WORDS_PER_BLOCK - 1):
        other = (word & -WORDS_PER_BLOCK) + earlier
        entry += simd.bit_count(dense_word(lists, term, other)) * (other < word)
    return entry


@helper
def seek(lists: Array, term: Term, cursor: Cursor, target: int) -> int:
    """The first document from the target on that holds a sparse term. Targets must not fall."""
    skip_blocks(lists, term, cursor, target)
    if cursor.entry == NOT_DECODED:
        decode(lists, term, cursor)
    entry, documents = cursor.entry, cursor.documents
    while at(documents, entry) < target:
        entry += 1
    cursor.entry = entry
    return at(documents, entry)


@routine
def next_document(reader: Reader, cursor: Cursor, target: int) -> int:
    """`seek`, for any term."""
    term = term_of(reader, cursor)
    if not term.is_dense:
        return seek(reader.lists, term, cursor, target)
    wanted = -1 << (target & 63)
    for word in range(target >> 6, term.blocks * WORDS_PER_BLOCK):
        bits = dense_word(reader.lists, term, word) & wanted
        if bits:
            return (word << 6) + simd.lowest_bit(bits)
        wanted = -1
    return NO_DOCUMENT


@helper
def holds(reader: Reader, cursor: Cursor, document: int) -> bool:
    term = term_of(reader, cursor)
    if term.is_dense:
        return dense_holds(reader.lists, term, document)
    return seek(reader.lists, term, cursor, document) == document


@helper
def entry_of(lists: Array, term: Term, cursor: Cursor, document: int) -> tuple[int, int]:
    """The block and entry of a document that has just been found to hold the term."""
    if term.is_dense:
        return document >> DENSE_BLOCK_BITS, dense_entry(lists, term, document)
    return cursor.block, cursor.entry
