"""Scoring one document at a time: those of a list, or those that hold all of a query or its phrase.

The scores have the same bits as those of `annidx.text.bm25`.
"""

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import heap
from annidx.kernels.collector import is_eligible
from annidx.text.bm25 import would_enter
from annidx.text.cursors import (
    CURSOR,
    NO_DOCUMENT,
    WORDS_PER_BLOCK,
    Cursor,
    Reader,
    counts_of,
    dense_word,
    entry_of,
    holds,
    most_added,
    next_document,
    open_cursors,
    share_of,
    sparse_size,
    term_of,
)
from annidx.text.layout import at, bit_count, block_of, bound_of, read_bits

END_OF_COVER = -1


@helper
def _next_candidate(reader: Reader, cursors: Array, covers: Array, target: int) -> int:
    """The first document from the target on that holds a term of each cover."""
    one = 0
    while one < len(covers) and target != NO_DOCUMENT:
        first, nearest = one, NO_DOCUMENT
        while covers[one] != END_OF_COVER:
            nearest, one = (
                min(nearest, next_document(reader, cursors[covers[one]], target)),
                one + 1,
            )
        # The rarest cover comes first, so it leads again whenever another one moves the target.
        one = 0 if nearest != target and first else one + 1
        target = nearest
    return target


@helper
def _is_covered(reader: Reader, cursors: Array, covers: Array, document: int) -> bool:
    is_held = False
    for term in covers:
        if term != END_OF_COVER:
            is_held = is_held or holds(reader, cursors[term], document)
        elif not is_held:
            return False
        else:
            is_held = False
    return True


@helper
def _occurrences_in(reader: Reader, counts: int, width: int, first: int, stop: int) -> int:
    """How many occurrences these entries of a block have."""
    columns = len(reader.weights)
    total = stop - first if columns == 1 else 0
    for one in range(first * columns, stop * columns if width else 0):
        total += read_bits(reader.lists, counts + one * width, width)
    return total


@routine
def _occurrences(reader: Reader, cursor: Cursor, document: int) -> tuple[int, int, int, int]:
    """For a document that holds the term: their first bit, their number, and their two widths."""
    lists, term = reader.lists, term_of(reader, cursor)
    number, entry = entry_of(lists, term, cursor, document)
    block, size = block_of(lists, term, number), sparse_size(term, number)
    if term.is_dense:
        size = 0
        for word in range(number * WORDS_PER_BLOCK, (number + 1) * WORDS_PER_BLOCK):
            size += bit_count(dense_word(lists, term, word))
    if cursor.counted_block != number:
        cursor.counted_block, cursor.counted_entries, cursor.counted = number, 0, 0
    counts, width = counts_of(block, term, number), block.position_bits + block.span_bits
    cursor.counted += _occurrences_in(
        reader, counts, block.count_bits, cursor.counted_entries, entry
    )
    cursor.counted_entries = entry
    first = counts + size * len(reader.weights) * block.count_bits + cursor.counted * width
    count = _occurrences_in(reader, counts, block.count_bits, entry, entry + 1)
    return first, count, width, block.span_bits


@routine
def _holds_phrase(
    reader: Reader, cursors: Array, steps: Array, lanes: Array, marks: Array, document: int
) -> bool:
    """Follow the steps through the document's positions.

    `marks[lanes[q], p]` is stamped with the document and q once the query up to its position q is
    found to end at the document's position p. The stamps differ, so nothing is ever cleared.
    """
    stamp, furthest = (document + 1) * len(lanes), 0
    for one in range(len(steps)):
        start, stop, term, overlap = steps[one, 0], steps[one, 1], steps[one, 2], steps[one, 3]
        if start > furthest:
            return False
        if not holds(reader, cursors[term], document):
            continue
        bit, count, width, span_bits = _occurrences(reader, cursors[term], document)
        for occurrence in range(count):
            both = read_bits(reader.lists, bit + occurrence * width, width)
            position, span = both >> span_bits, (both & (1 << span_bits) - 1) + 1
            if start == 0 or marks[lanes[start], position] == stamp + start:
                if stop == len(lanes) - 1:
                    return True
                marks[lanes[stop], position + span - overlap] = stamp + stop
                furthest = max(furthest, stop)
    return False


@kernel
def find_matching(
    lists: Array,
    lengths: Array,
    length_bits: int,
    weights: Array,
    rows: Array,
    addresses: Array,
    frequencies: Array,
    order: Array,
    documents: int,
    per_mean: float,
    bound_scale: float,
    eligible: Array,
    least: float,
    keys: Array,
    best: Array,
    listed: Array,
    covers: Array,
    steps: Array,
    lanes: Array,
    marks: Array,
) -> None:
    """`find_best`, of the documents that hold a term of each cover, and the phrase if it has steps.

    If any documents are `listed`, only they count. Each cover ends with END_OF_COVER.
    """
    reader = Reader(lists, lengths, length_bits, weights, len(rows), per_mean)
    cursors, bounds = np.empty(len(order), CURSOR), np.zeros(len(order) + 1)
    open_cursors(reader, addresses, frequencies, documents, cursors)
    for t in range(len(order) - 1, -1, -1):
        term, bound = term_of(reader, cursors[order[t]]), 0
        for number in range(term.blocks):
            bound = max(bound, bound_of(lists, term, number))
        bounds[t] = bounds[t + 1] + most_added(cursors[order[t]], bound, bound_scale)
    keys[:], best[:] = -least, NO_DOCUMENT

    document, taken = -1, 0
    while True:
        if not len(listed):
            document = _next_candidate(reader, cursors, covers, document + 1)
            if document == NO_DOCUMENT:
                break
        elif taken == len(listed):
            break
        else:
            document, taken = at(listed, taken), taken + 1
            if not _is_covered(reader, cursors, covers, document):
                continue
        score = 0.0
        for t in range(len(order)):
            if score + bounds[t] < -keys[0]:
                break
            cursor = cursors[order[t]]
            if holds(reader, cursor, document):
                term = term_of(reader, cursor)
                number, entry = entry_of(lists, term, cursor, document)
                block = block_of(lists, term, number)
                counts = counts_of(block, term, number)
                score += cursor.weight * share_of(reader, counts, block.count_bits, entry, document)
        if (
            score > 0
            and would_enter(-score, document, keys, best)
            and is_eligible(eligible, rows[document])
            and (not len(steps) or _holds_phrase(reader, cursors, steps, lanes, marks, document))
        ):
            heap.replace_top(keys, best, len(keys), -score, document)
    heap.sort(keys, best, len(keys))


@kernel
def count_holders(
    lists: Array, documents: int, addresses: Array, listed: Array, counts: Array
) -> None:
    """Count, for each term, the `listed` documents that hold it."""
    reader = Reader(lists, lists, 8, np.ones(1), documents, 1.0)
    cursors = np.empty(1, CURSOR)
    for number in range(len(addresses)):
        counts[number] = 0
        open_cursors(reader, addresses[number:], counts[number:], documents, cursors)
        one = 0
        while one < len(listed):
            document, stride = next_document(reader, cursors[0], listed[one]), 1
            counts[number] += document == listed[one]
            while one + 2 * stride < len(listed) and listed[one + 2 * stride] <= document:
                stride *= 2
            one += stride
