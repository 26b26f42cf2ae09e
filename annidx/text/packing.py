"""Writing the records that `annidx.text.layout` describes.

An *occurrence* is one integer. From the highest bit down it holds the document, the position, the
span less 1, and the column of its field's weight.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import simd
from annidx.text.layout import (
    BLOCK_ENTRIES,
    DENSE_BLOCK_BITS,
    PADDING,
    UNKNOWN,
    WHOLE_SHARE,
    Block,
    Term,
    at,
    eight_bytes,
    head_of,
    share,
    term_from,
    weighted,
)
from annidx.text.vocabulary import first_slot

SPAN_BITS = 8
_SLOTS_PER_TERM = 1.4
_MOST_BYTES_PER_TERM, _MOST_BITS_PER_DOCUMENT = 16, 48


class _Source(NamedTuple):
    occurrences: Array
    column_bits: int
    document_shift: int
    lengths: Array
    length_bits: int
    weights: Array
    per_mean: float
    documents: Array
    """With `counts`, room for the entries of one block."""
    counts: Array


def pack(
    spelling: Array,
    spelling_starts: Array,
    occurrences: Array,
    ends: Array,
    shifts: tuple[int, int],
    lengths: Array,
    weights: Array,
    seed: int,
) -> tuple[Array, Array]:
    """`lists` and `table`. Term n has the occurrences up to `ends[n]`."""
    terms, (column_bits, position_bits) = len(spelling_starts) - 1, shifts
    count_bits = len(weights) * int(lengths.max()).bit_length()
    bits = len(occurrences) * (_MOST_BITS_PER_DOCUMENT + count_bits + position_bits + SPAN_BITS)
    # Far more than is needed, but pages that are never written take no memory.
    room = int(spelling_starts[-1]) + _MOST_BYTES_PER_TERM * (terms + 1) + bits // 8 + PADDING
    lists = np.zeros(room, np.uint8)
    table = np.zeros(int(_SLOTS_PER_TERM * terms) + 1, np.uint32 if room >> 32 == 0 else np.int64)
    documents, length = totals(lengths, weights)
    source = _Source(
        occurrences,
        column_bits,
        column_bits + SPAN_BITS + position_bits,
        lengths.reshape(-1).view(np.uint8),
        8 * lengths.itemsize,
        weights,
        documents / (length or 1.0),
        np.empty(1 << DENSE_BLOCK_BITS, np.int64),
        np.empty((1 << DENSE_BLOCK_BITS, len(weights)), np.int64),
    )
    size = _pack(
        source, spelling, spelling_starts, ends, len(lengths) - PADDING, seed, lists, table
    )
    lists.resize(size + PADDING, refcheck=False)
    return lists, table


def totals(lengths: Array, weights: Array) -> tuple[int, float]:
    """How many of these documents have any term, and their weighted length together."""
    by_weight = lengths.sum(axis=0, dtype=np.int64) * weights
    return int(np.count_nonzero(lengths.any(axis=1))), float(by_weight.sum())


@helper
def _write(packed: Array, bit: int, value: int) -> None:
    joined = eight_bytes(packed, bit >> 3) | value << (bit & 7)
    simd.store(packed, bit >> 3, simd.reinterpret(simd.splat(joined, 1), np.uint8))


@helper
def _width(value: int) -> int:
    bits = 0
    while value >> bits:
        bits += 1
    return bits


@helper
def _position_and_span(source: _Source, occurrence: int) -> tuple[int, int]:
    both = (occurrence & (1 << source.document_shift) - 1) >> source.column_bits
    return both >> SPAN_BITS, both & (1 << SPAN_BITS) - 1


@routine
def _pack_block(
    source: _Source, term: Term, number: int, start: int, stop: int, byte: int, lists: Array
) -> tuple[int, int]:
    """Write a block's body at this byte, from the occurrences at `start` and after.

    Returns the first occurrence that it did not take, and the byte after the body.
    """
    occurrences, documents, counts = source.occurrences, source.documents, source.counts
    columns = len(source.weights)
    before = -1
    if number and not term.is_dense:
        before = at(occurrences, start - 1) >> source.document_shift
    entries = gaps = positions = spans = 0
    end, last = start, before
    while end < stop:
        occurrence = at(occurrences, end)
        document = occurrence >> source.document_shift
        if document != last:
            if document >> DENSE_BLOCK_BITS > number if term.is_dense else entries == BLOCK_ENTRIES:
                break
            gaps |= document - last - 1
            documents[entries] = last = document
            for column in range(columns):
                counts[entries, column] = 0
            entries += 1
        counts[entries - 1, occurrence & (1 << source.column_bits) - 1] += 1
        position, span = _position_and_span(source, occurrence)
        positions, spans, end = positions | position, spans | span, end + 1

    least, stored, most = int(columns == 1), 0, -1.0
    for entry in range(entries):
        count = 0.0
        for column in range(columns):
            count += source.weights[column] * counts[entry, column]
            stored |= counts[entry, column] - least
        length = weighted(source.lengths, 0, documents[entry], source.length_bits, source.weights)
        most = max(most, share(count, length, source.per_mean))
    gap_bits = 0 if term.is_dense else _width(gaps)
    block = Block(8 * byte, gap_bits, _width(stored), _width(positions), _width(spans))
    bound = min(int(WHOLE_SHARE * most) + 1, WHOLE_SHARE) if entries else 0
    _write(lists, 8 * (term.heads + 4 * number), head_of(block, bound))
    if number:
        _write(lists, 8 * (term.offsets + 4 * number - 4), byte - term.heads)
    if not term.is_dense and number < term.blocks - 1:
        _write(lists, 8 * (term.documents + 4 * number), last)

    bit = block.first_bit
    for entry in range(entries):
        if term.is_dense:
            lists[term.documents + (documents[entry] >> 3)] |= 1 << (documents[entry] & 7)
        else:
            _write(lists, bit, documents[entry] - before - 1)
        bit, before = bit + gap_bits, documents[entry]
    for entry in range(entries if block.count_bits else 0):
        for column in range(columns):
            _write(lists, bit, counts[entry, column] - least)
            bit += block.count_bits
    for one in range(start, end):
        position, span = _position_and_span(source, at(occurrences, one))
        _write(lists, bit, position << block.span_bits | span)
        bit += block.position_bits + block.span_bits
    return end, bit + 7 >> 3


@kernel
def _pack(
    source: _Source,
    spelling: Array,
    spelling_starts: Array,
    ends: Array,
    documents: int,
    seed: int,
    lists: Array,
    table: Array,
) -> int:
    """Returns how many bytes of `lists` it used."""
    byte, start = UNKNOWN + 1, 0
    for number in range(len(spelling_starts) - 1):
        first, last = spelling_starts[number], spelling_starts[number + 1] - 1
        slot = first_slot(spelling, first, last, seed, len(table))
        while table[slot] != UNKNOWN:
            slot = slot + 1 if slot + 1 < len(table) else 0
        table[slot] = byte
        for one in range(first, last + 1):
            lists[byte], byte = spelling[one], byte + 1

        frequency, before = 0, -1
        for one in range(start, ends[number]):
            document = at(source.occurrences, one) >> source.document_shift
            frequency, before = frequency + (document != before), document
        rest = frequency
        while rest:
            lists[byte], byte, rest = rest & 127 | (rest > 127) << 7, byte + 1, rest >> 7

        term = term_from(byte, frequency, documents)
        byte = term.bodies
        for block in range(term.blocks):
            start, byte = _pack_block(source, term, block, start, ends[number], byte, lists)
    return byte
