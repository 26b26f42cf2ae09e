"""The postings of a segment as they are stored, and the formula of BM25.

A *document* is the text of an item, and they are numbered in order of id. The arrays are:

    lists    uint8    a record for each term, described below
    table    uint32   where each record starts, or 0, by the term's hash with linear probing
    weights  float64  the distinct weights of the fields
    lengths  any      for each document and weight, how many terms the fields of that weight hold
    facts    int64    the seed of the hash, and the most positions that a document has

A term has an *entry* for each document that holds it, and the entries come in *blocks*. A *sparse*
term's blocks have 128 entries. A *dense* term, which many documents hold, has a block for each 256
documents. A record is:

    the term in UTF-8, and a zero byte
    its frequency, which is the number of its entries, seven bits to a byte
    a head for each block: 32 bits, with the block's bound and the widths of its numbers
    for each block but the first, 32 bits: how far after the record's first head its body starts
    if sparse, for each block but the last, 32 bits: its last document
    if dense, a bit for each document
    a body for each block, whose numbers are packed from the lowest bit up:
        if sparse, for each entry, how many documents were passed over since the one before
        for each entry and weight, the term's count; less 1 if there is only one weight
        for each occurrence, its position, above its span less 1
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels import simd

BLOCK_ENTRIES = 128
DENSE_BLOCK_BITS = 8
WHOLE_SHARE = 255
"""The bound that stands for a term's whole weight."""
PADDING = 8
"""Bytes after the last number of a packed array, since numbers are read eight bytes at a time."""
UNKNOWN = 0
"""The address of a term that no document holds."""

_DENSE_FROM_ONE_IN = 32
_K1, _B = 1.2, 0.75


class Term(NamedTuple):
    """Where the parts of a record start, in bytes."""

    frequency: int
    is_dense: bool
    blocks: int
    heads: int
    offsets: int
    documents: int
    """The last documents of the blocks, or the bit for each document."""
    bodies: int


class Block(NamedTuple):
    """Where a body starts, in bits, and the widths of its numbers."""

    first_bit: int
    gap_bits: int
    count_bits: int
    position_bits: int
    span_bits: int


@helper
def at(values: Array, place: int) -> int:
    """An element as an int64, without the test for a negative index."""
    return np.int64(values[np.uint64(place)])  # type: ignore[return-value]


@helper
def eight_bytes(packed: Array, byte: int) -> int:
    return simd.total(simd.reinterpret(simd.load(packed, byte, 8), np.int64))


@helper
def four_bytes(packed: Array, byte: int) -> int:
    return eight_bytes(packed, byte) & 0xFFFFFFFF


@helper
def read_bits(packed: Array, bit: int, width: int) -> int:
    return eight_bytes(packed, bit >> 3) >> (bit & 7) & (1 << width) - 1


@helper
def term_from(heads: int, frequency: int, documents: int) -> Term:
    is_dense = frequency > BLOCK_ENTRIES and frequency * _DENSE_FROM_ONE_IN >= documents
    if is_dense:
        blocks = (documents - 1 >> DENSE_BLOCK_BITS) + 1
        size = blocks << DENSE_BLOCK_BITS - 3
    else:
        blocks = (frequency + BLOCK_ENTRIES - 1) // BLOCK_ENTRIES
        size = 4 * (blocks - 1)
    listing = heads + 8 * blocks - 4
    return Term(frequency, is_dense, blocks, heads, heads + 4 * blocks, listing, listing + size)


@helper
def term_at(lists: Array, address: int, documents: int) -> Term:
    """The term whose frequency is stored at this address."""
    frequency = shift = 0
    while address != UNKNOWN:
        byte = at(lists, address)
        frequency, shift, address = frequency | (byte & 127) << shift, shift + 7, address + 1
        if byte < 128:
            break
    return term_from(address, frequency, documents)


@helper
def head_of(block: Block, bound: int) -> int:
    widths = block.gap_bits | block.count_bits << 6 | block.position_bits << 12
    return (widths | block.span_bits << 18) << 8 | bound


@helper
def bound_of(lists: Array, term: Term, block: int) -> int:
    """More than `WHOLE_SHARE` times any `share` in the block, at the segment's own mean length."""
    return at(lists, term.heads + 4 * block)


@helper
def block_of(lists: Array, term: Term, block: int) -> Block:
    widths = four_bytes(lists, term.heads + 4 * block) >> 8
    first = term.heads + four_bytes(lists, term.offsets + 4 * block - 4) if block else term.bodies
    return Block(8 * first, widths & 63, widths >> 6 & 63, widths >> 12 & 63, widths >> 18)


@helper
def last_document(lists: Array, term: Term, block: int) -> int:
    """Of any block of a sparse term but its last."""
    return four_bytes(lists, term.documents + 4 * block)


@helper
def weighted(packed: Array, first_bit: int, number: int, width: int, weights: Array) -> float:
    """The weighted sum of one of several rows of counts, which have a column for each weight."""
    total, bit = 0.0, first_bit + number * width * len(weights)
    for column in range(len(weights)):
        total += weights[column] * read_bits(packed, bit + column * width, width)
    return total


@helper
def share(count: float, length: float, per_mean_length: float) -> float:
    """What a term adds to the score of a document, as a share of the term's whole weight."""
    return count / (count + _K1 * (1 - _B) + _K1 * _B * per_mean_length * length)
