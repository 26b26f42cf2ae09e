"""The exact best documents by BM25: MaxScore, with block maxima, a window of documents at a time.

The terms come rarest first. In each window, the last ones may together be worth less than the k-th
best score so far. Only the others propose documents; those last are looked up, in the documents
that could still get in. A score is always summed in the order of the terms, so it has the same bits
in any segment.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import heap, simd
from annidx.kernels.collector import is_eligible
from annidx.text.cursors import (
    CURSOR,
    NO_DOCUMENT,
    NOT_DECODED,
    WORDS_PER_BLOCK,
    Cursor,
    Reader,
    counts_of,
    dense_entry,
    dense_holds,
    dense_word,
    most_added,
    open_cursors,
    rewind,
    seek,
    share_of,
    skip_blocks,
    term_of,
)
from annidx.text.layout import DENSE_BLOCK_BITS, Term, at, block_of, bound_of, last_document

WINDOW = 16384
"""Documents that are scored together. Every window starts with a block of the dense terms."""
_FIRST_WINDOW = 512  # Little can be skipped in it, since it starts with a low threshold.
_SEED_ENTRIES = 1024


class _Window(NamedTuple):
    low: int
    high: int
    scores: Array
    """By place in the window. Above 0 for just those documents that are `held`."""
    held: Array
    found: Array
    """Room for the places or entries that a look-up finds."""


@helper
def _bound(lists: Array, term: Term, cursor: Cursor, low: int, high: int) -> int:
    """The largest bound of the term's blocks that may hold any of these documents."""
    most = 0
    if term.is_dense:
        for block in range(low >> DENSE_BLOCK_BITS, (high - 1 >> DENSE_BLOCK_BITS) + 1):
            most = max(most, bound_of(lists, term, block))
        return most
    skip_blocks(lists, term, cursor, low)
    if cursor.entry != NOT_DECODED and seek(lists, term, cursor, low) >= high:
        return 0
    for block in range(cursor.block, term.blocks):
        most = max(most, bound_of(lists, term, block))
        if block < term.blocks - 1 and last_document(lists, term, block) >= high - 1:
            break
    return most


@helper
def _add(window: _Window, document: int, score: float, held: int) -> int:
    """Add to a document's score. Returns how many documents are then held."""
    place = np.uint64(document - window.low)
    window.held[np.uint64(held)] = place
    held += window.scores[place] == 0
    window.scores[place] += score
    return held


@routine
def _propose(reader: Reader, cursor: Cursor, window: _Window, held: int) -> tuple[int, int]:
    """Add the term to all its documents. Returns how many are then held, and how many it scored."""
    lists, term, weight, scored = reader.lists, term_of(reader, cursor), cursor.weight, 0
    if term.is_dense:
        last = window.high - 1 >> DENSE_BLOCK_BITS
        for number in range(window.low >> DENSE_BLOCK_BITS, last + 1):
            block, entry = block_of(lists, term, number), 0
            for word in range(number * WORDS_PER_BLOCK, (number + 1) * WORDS_PER_BLOCK):
                bits = dense_word(lists, term, word)
                while bits:
                    document = (word << 6) + simd.lowest_bit(bits)
                    share = share_of(reader, block.first_bit, block.count_bits, entry, document)
                    held = _add(window, document, weight * share, held)
                    bits, entry = bits & bits - 1, entry + 1
            scored += entry
        return held, scored
    target, documents = window.low, cursor.documents
    while seek(lists, term, cursor, target) < window.high:
        block, entry = block_of(lists, term, cursor.block), cursor.entry
        counts = counts_of(block, term, cursor.block)
        while at(documents, entry) < window.high:
            document = at(documents, entry)
            share = share_of(reader, counts, block.count_bits, entry, document)
            held, entry = _add(window, document, weight * share, held), entry + 1
        scored += entry - cursor.entry
        cursor.entry, target = entry, at(documents, entry - 1) + 1
    return held, scored


@routine
def _look_up(reader: Reader, cursor: Cursor, window: _Window, held: int) -> int:
    """Add the term to those of its documents that are held. Returns how many it scored."""
    lists, term, weight, scored = reader.lists, term_of(reader, cursor), cursor.weight, 0
    low, scores, found = window.low, window.scores, window.found
    if term.is_dense:
        for one in range(held):
            document = found[np.uint64(scored)] = low + at(window.held, one)
            scored += dense_holds(lists, term, document)
        for one in range(scored):
            document = at(found, one)
            block = block_of(lists, term, document >> DENSE_BLOCK_BITS)
            entry = dense_entry(lists, term, document)
            share = share_of(reader, block.first_bit, block.count_bits, entry, document)
            scores[np.uint64(document - low)] += weight * share
        return scored
    target, documents = low, cursor.documents
    while seek(lists, term, cursor, target) < window.high:
        block, entry, hits = block_of(lists, term, cursor.block), cursor.entry, 0
        while at(documents, entry) < window.high:
            document = at(documents, entry)
            found[np.uint64(hits)] = entry
            hits, entry = hits + (scores[np.uint64(document - low)] > 0), entry + 1
        cursor.entry, target = entry, at(documents, entry - 1) + 1
        counts = counts_of(block, term, cursor.block)
        for one in range(hits):
            document = at(documents, at(found, one))
            share = share_of(reader, counts, block.count_bits, at(found, one), document)
            scores[np.uint64(document - low)] += weight * share
        scored += hits
    return scored


@routine
def _keep_hopeful(window: _Window, held: int, most_to_come: float, threshold: float) -> int:
    kept = 0
    for one in range(held):
        place = window.held[np.uint64(one)]
        if window.scores[place] + most_to_come >= threshold:
            window.held[np.uint64(kept)] = place
            kept += 1
        else:
            window.scores[place] = 0.0
    return kept


@helper
def would_enter(key: float, document: int, keys: Array, best: Array) -> bool:
    """Whether a document with this negated score belongs in the heap of the best."""
    return key < keys[0] or (key == keys[0] and document < best[0])


@routine
def _collect(
    window: _Window, held: int, rows: Array, eligible: Array, keys: Array, best: Array
) -> None:
    """Offer the documents that are held, and let go of them."""
    for one in range(held):
        place = window.held[one]
        key, document, window.scores[place] = -window.scores[place], window.low + place, 0.0
        if would_enter(key, document, keys, best) and is_eligible(eligible, rows[document]):
            heap.replace_top(keys, best, len(keys), key, document)


@kernel
def find_best(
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
) -> int:
    """Write the best documents that score at least `least`, and return how many entries it scored.

    `keys` gets their negated scores, ascending. Of equal ones the earlier document wins, and places
    that are left over get NO_DOCUMENT. The terms have these `addresses`, and are taken in this
    `order`. Only documents whose `rows` are `eligible` count.
    """
    reader = Reader(lists, lengths, length_bits, weights, len(rows), per_mean)
    cursors, terms, size = np.empty(len(order), CURSOR), np.empty(len(order), np.int64), 0
    open_cursors(reader, addresses, frequencies, documents, cursors)
    for number in order:
        terms[size] = number
        size += cursors[number].weight > 0
    bounds, span = np.zeros(size + 1), min(WINDOW, len(rows))
    scores, room = np.zeros(span), np.empty((2, span + 1), np.uint32)
    keys[:], best[:], work = -least, NO_DOCUMENT, 0

    for t in range(size):
        cursor = cursors[terms[t]]
        if cursor.frequency >= len(keys):
            # The k-th best score for one rare term alone is a threshold to start from.
            for low in range(0, len(rows), WINDOW):
                window = _Window(low, min(low + WINDOW, len(rows)), scores, room[0], room[1])
                held, scored = _propose(reader, cursor, window, 0)
                _collect(window, held, rows, eligible, keys, best)
                work += scored
                if work >= _SEED_ENTRIES + len(keys):
                    break
            keys[:], best[:] = keys[0], NO_DOCUMENT
            rewind(cursor)
            break

    high = 0
    while size and high < len(rows):
        low, high = high, min(high + min(max(high, _FIRST_WINDOW), WINDOW), len(rows))
        window = _Window(low, high, scores, room[0], room[1])
        threshold, proposing, held = -keys[0], size, 0
        for t in range(size - 1, -1, -1):  # bounds[t] is the most that the terms from t on can add.
            cursor = cursors[terms[t]]
            bound = _bound(lists, term_of(reader, cursor), cursor, low, high)
            bounds[t] = bounds[t + 1] + most_added(cursor, bound, bound_scale)
            if bounds[t] < threshold:
                proposing = t
        for t in range(size):
            cursor = cursors[terms[t]]
            if t < proposing:
                held, scored = _propose(reader, cursor, window, held)
            else:
                # Looking up a sparse term costs the same however many documents are held.
                is_dense = term_of(reader, cursor).is_dense
                if is_dense or held * len(rows) < cursor.frequency * (high - low):
                    held = _keep_hopeful(window, held, bounds[t], threshold)
                if not held:
                    break
                scored = _look_up(reader, cursor, window, held)
            work += scored
        _collect(window, held, rows, eligible, keys, best)
    heap.sort(keys, best, len(keys))
    return work
