"""Scoring one document at a time: those of a list, or those that hold all of a query or its phrase.

The scores have the same bits as those of `annidx.text.bm25`.
"""

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import heap, simd
from annidx.kernels.collector import is_eligible
from annidx.text.bm25 import would_enter
from annidx.text.cursors import (
    CURSOR,
    NO_DOCUMENT,
    WORDS_PER_BLOCK,
    Cursor,
    Reader,
    counts_of,
    dense_holds,
    dense_word,
    entry_of,
    holds,
    most_added,
    next_document,
    open_cursors,
    seek,
    share_of,
    sparse_size,
    step_back,
    term_of,
)
from annidx.text.layout import WHOLE_SHARE, at, block_of, bound_of, read_bits

END_OF_COVER = -1
_BATCH = 256


@helper
def _rarest_cover(cursors: Array, covers: Array) -> tuple[int, int]:
    """Where it starts, and how many entries its terms have."""
    rarest, fewest, start, entries = 0, NO_DOCUMENT << 16, 0, 0
    for one in range(len(covers)):
        if covers[one] != END_OF_COVER:
            entries += cursors[covers[one]].frequency
            continue
        if entries < fewest:
            rarest, fewest = start, entries
        start, entries = one + 1, 0
    return rarest, fewest


@routine
def _next_batch(reader: Reader, cursors: Array, cover: Array, target: int, batch: Array) -> int:
    """List the next documents from the target on that hold a term of the cover."""
    lists, size, cursor = reader.lists, 0, cursors[cover[0]]
    term = term_of(reader, cursor)
    if cover[1] != END_OF_COVER:
        while size < len(batch):
            nearest, one = NO_DOCUMENT, 0
            while cover[one] != END_OF_COVER:
                nearest = min(nearest, next_document(reader, cursors[cover[one]], target))
                one += 1
            if nearest == NO_DOCUMENT:
                break
            batch[size], size, target = nearest, size + 1, nearest + 1
    elif term.is_dense:  # Each batch ends with a word of its bits.
        for word in range(target + 63 >> 6, term.blocks * WORDS_PER_BLOCK):
            bits = dense_word(lists, term, word)
            while bits:
                batch[np.uint64(size)] = (word << 6) + simd.lowest_bit(bits)
                bits, size = bits & bits - 1, size + 1
            if size + 64 > len(batch):
                break
    elif seek(lists, term, cursor, target) != NO_DOCUMENT:
        size, documents = sparse_size(term, cursor.block), cursor.documents
        for entry in range(size):
            batch[entry] = documents[entry]
        cursor.entry = size
    return size


@routine
def _keep_covered(
    reader: Reader, cursors: Array, covers: Array, skipped: int, batch: Array, size: int
) -> int:
    """Keep the documents that hold a term of each cover, but the one that starts at `skipped`."""
    lists = reader.lists
    for turn in range(2):  # Dense terms come first, since testing one is reading a bit.
        stop = -1
        while size and stop + 1 < len(covers):
            start = stop = stop + 1
            while covers[stop] != END_OF_COVER:
                stop += 1
            term, kept = term_of(reader, cursors[covers[start]]), 0
            is_quick = term.is_dense and stop == start + 1
            if start == skipped or is_quick == (turn == 1):
                continue
            for other in range(start, stop):  # An earlier cover may have had the same term.
                step_back(reader, cursors[covers[other]], at(batch, 0))
            for one in range(size):
                document = at(batch, one)
                batch[np.uint64(kept)] = document
                if is_quick:
                    kept += dense_holds(lists, term, document)
                    continue
                for other in range(start, stop):
                    if holds(reader, cursors[covers[other]], document):
                        kept += 1
                        break
            size = kept
    return size


@helper
def _score(
    reader: Reader, cursors: Array, order: Array, bounds: Array, least: float, document: int
) -> float:
    """The document's score, or a smaller number once it is sure to be under `least`."""
    lists, score = reader.lists, 0.0
    for t in range(len(order)):
        if score + bounds[t] < least:
            break
        cursor = cursors[order[t]]
        if holds(reader, cursor, document):
            term = term_of(reader, cursor)
            number, entry = entry_of(lists, term, cursor, document)
            block = block_of(lists, term, number)
            counts = counts_of(block, term, number)
            score += cursor.weight * share_of(reader, counts, block.count_bits, entry, document)
    return score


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
            size += simd.bit_count(dense_word(lists, term, word))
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
    # Sifting runs a batch ahead of scoring, so each has its own cursors. The lead has a third.
    cursors, bounds = np.empty((3, len(order)), CURSOR), np.zeros(len(order) + 1)
    leading, sifting, scoring = cursors[0], cursors[1], cursors[2]
    for own in range(len(cursors)):
        open_cursors(reader, addresses, frequencies, documents, cursors[own])
    lead, candidates = _rarest_cover(leading, covers)
    if len(listed):
        lead, candidates = -1, len(listed)
    for t in range(len(order) - 1, -1, -1):
        term, bound = term_of(reader, scoring[order[t]]), WHOLE_SHARE
        if term.blocks < candidates:  # Otherwise a tighter bound would cost more than it saves.
            bound = 0
            for number in range(term.blocks):
                bound = max(bound, bound_of(lists, term, number))
        bounds[t] = bounds[t + 1] + most_added(scoring[order[t]], bound, bound_scale)
    keys[:], best[:] = -least, NO_DOCUMENT

    batch, target, taken = np.empty(_BATCH, np.int64), 0, 0
    while True:
        if len(listed):
            size = min(_BATCH, len(listed) - taken)
            for one in range(size):
                batch[one] = listed[taken + one]
        else:
            size = _next_batch(reader, leading, covers[lead:], target, batch)
        if not size:
            break
        target, taken = batch[size - 1] + 1, taken + size
        for one in range(_keep_covered(reader, sifting, covers, lead, batch, size)):
            document = batch[one]
            score = _score(reader, scoring, order, bounds, -keys[0], document)
            if (
                score > 0
                and would_enter(-score, document, keys, best)
                and is_eligible(eligible, rows[document])
                and (
                    not len(steps) or _holds_phrase(reader, scoring, steps, lanes, marks, document)
                )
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
