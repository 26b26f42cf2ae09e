"""The postings of a segment, as they are stored beside its vocabulary, and the terms of BM25.

A *document* is the text of an item, and they are numbered in order of id. Each word cuts them into
*buckets* of equal size, a power of two at which it has some dozens of *entries* in each. An entry
is a document's place in its bucket, above the word's count in it, in as few bits as that word
needs. So any entry is found without decoding another.

A *dense* word, which many documents hold, has no places but a count for every document.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd

DENSE_BUCKET_BITS = 10
WHOLE_SHARE = 255
"""The bound that stands for a word's whole weight."""
PADDING = 8
"""Bytes after the last number of a packed array, since numbers are read eight bytes at a time."""

_K1, _B = 1.2, 0.75


class Lists(NamedTuple):
    entries: Array
    """uint8: of each word in turn, ascending, packed from the lowest bit up."""
    first_bytes: Array
    """uint32: where each word's entries start."""
    place_bits: Array
    """uint8: for each word, or 0 if it is dense."""
    count_bits: Array
    """uint8: for each word."""
    first_buckets: Array
    """uint32: word w has the buckets from first_buckets[w] up to first_buckets[w + 1]."""
    bucket_starts: Array
    """uint32: how many entries all the earlier buckets hold. A count of 0 is no entry."""
    bounds: Array
    """uint8: more than any `share` in each bucket, at the segment's own mean length."""


class Word(NamedTuple):
    """What `Lists` says of one word."""

    first_bit: int
    place_bits: int
    count_bits: int
    bucket_bits: int
    first_bucket: int
    first_entry: int
    frequency: int
    """How many documents hold it."""


@helper
def _at(values: Array, place: int) -> int:
    """As an int64. Sums of narrower unsigned numbers would become floats beside signed ones."""
    return np.int64(values[np.uint64(place)])  # type: ignore[return-value]


@helper
def word_in(lists: Lists, number: int) -> Word:
    place_bits, first = _at(lists.place_bits, number), _at(lists.first_buckets, number)
    start = _at(lists.bucket_starts, first)
    return Word(
        8 * _at(lists.first_bytes, number),
        place_bits,
        _at(lists.count_bits, number),
        place_bits if place_bits else DENSE_BUCKET_BITS,
        first,
        start,
        _at(lists.bucket_starts, _at(lists.first_buckets, number + 1)) - start,
    )


@helper
def share(count: int, length: int, per_mean_length: float) -> float:
    """Of a word's weight, what it adds to the score of a document."""
    return count / (count + _K1 * (1 - _B) + _K1 * _B * per_mean_length * length)


@helper
def _eight_bytes(packed: Array, bit: int) -> int:
    return simd.total(simd.reinterpret(simd.load(packed, bit >> 3, 8), np.int64))


@helper
def read_bits(packed: Array, bit: int, width: int) -> int:
    return _eight_bytes(packed, bit) >> (bit & 7) & (1 << width) - 1


@helper
def set_bits(packed: Array, bit: int, value: int) -> None:
    joined = _eight_bytes(packed, bit) | value << (bit & 7)
    simd.store(packed, bit >> 3, simd.reinterpret(simd.splat(joined, 1), np.uint8))


@helper
def entries_between(lists: Lists, word: Word, first: int, last: int) -> tuple[int, int]:
    """The span of the word's entries in the buckets from one document's to another's."""
    starts, shift = lists.bucket_starts, word.bucket_bits
    start = _at(starts, word.first_bucket + (first >> shift)) - word.first_entry
    return start, _at(starts, word.first_bucket + (last >> shift) + 1) - word.first_entry


@helper
def count_in(lists: Lists, word: Word, document: int) -> int:
    """How often the document holds the word."""
    if not word.place_bits:
        bit = word.first_bit + document * word.count_bits
        return read_bits(lists.entries, bit, word.count_bits)
    at, stop = entries_between(lists, word, document, document)
    size, width = stop - at, word.place_bits + word.count_bits
    if not size:
        return 0
    wanted = document & (1 << word.place_bits) - 1
    while size > 1:
        half = size >> 1
        bit = word.first_bit + (at + half) * width + word.count_bits
        at += half * (read_bits(lists.entries, bit, word.place_bits) <= wanted)
        size -= half
    entry = read_bits(lists.entries, word.first_bit + at * width, width)
    return (entry >> word.count_bits == wanted) * (entry & (1 << word.count_bits) - 1)


@routine
def unpack(lists: Lists, word: Word, low: int, high: int, places: Array, counts: Array) -> int:
    """List the word's documents from `low` up to `high`, less `low`, and return their number.

    The two arrays need room for one more than there can be.
    """
    entries, found, width = lists.entries, np.uint64(0), word.place_bits + word.count_bits
    if not word.place_bits:
        for place in range(high - low):
            count = read_bits(entries, word.first_bit + (low + place) * width, width)
            places[found], counts[found] = place, count
            found += np.uint64(count > 0)
        return np.int64(found)  # type: ignore[return-value]
    for first in range(low >> word.place_bits << word.place_bits, high, 1 << word.place_bits):
        start, stop = entries_between(lists, word, first, first)
        for at in range(start, stop):
            entry = read_bits(entries, word.first_bit + at * width, width)
            place = first - low + (entry >> word.count_bits)
            places[found], counts[found] = place, entry & (1 << word.count_bits) - 1
            found += np.uint64(np.uint64(place) < np.uint64(high - low))
    return np.int64(found)  # type: ignore[return-value]
