"""The exact best documents by BM25: MaxScore, with block maxima, a window of documents at a time.

The words come rarest first. In each window, the last ones may together be worth less than the k-th
best score so far. Only the others propose documents; those last are looked up, in the documents
that could still get in. A score is always summed in the order of the words, so it has the same bits
in any segment.
"""

import numpy as np

from annidx.kernels import heap
from annidx.kernels.compiler import Array, helper, kernel, routine
from annidx.text.layout import BLOCK, COUNT_BITS, DOCUMENT_BITS, LARGE, WINDOW, Lists, damping

NO_DOCUMENT = 1 << DOCUMENT_BITS
_ROUNDING_MARGIN = 1 + 1e-6  # The bounds are float32.
_ENTRIES_PER_BISECTION = 8
_SEED_ENTRIES = 1024


@helper
def _first_from(values: Array, start: int, stop: int, wanted: int) -> int:
    """The place of the first of these ascending values that is at least `wanted`."""
    size = stop - start
    while size > 1:
        half = size >> 1
        start += half * (values[start + half - 1] < wanted)
        size -= half
    return start + (size == 1 and values[start] < wanted)


@routine
def _large_count(keys: Array, counts: Array, word: int, document: int) -> int:
    return counts[_first_from(keys, 0, len(keys), word << DOCUMENT_BITS | document)]


@helper
def _share(lists: Lists, word: int, document: int, stored: int, per_mean: float) -> float:
    """Of the word's weight, given its count in the document as that is stored."""
    count = float(stored)
    if stored == LARGE:
        count = float(_large_count(lists.large_keys, lists.large_counts, word, document))
    return count / (count + damping(lists.lengths[document], per_mean))


@helper
def _stored_count(entries: Array, start: int, stop: int, document: int) -> int:
    at = _first_from(entries, start, stop, document << COUNT_BITS)
    return entries[at] & LARGE if at < stop and entries[at] >> COUNT_BITS == document else 0


@routine
def _offer(keys: Array, best: Array, score: float, document: int) -> None:
    if -score < keys[0] or (-score == keys[0] and document < best[0]):
        heap.replace_top(keys, best, len(keys), -score, document)


@kernel
def find_best(
    lists: Lists,
    words: Array,
    weights: Array,
    per_mean: float,
    bound_scale: float,
    rows: Array,
    eligible: Array,
    listed: Array,
    keys: Array,
    best: Array,
) -> int:
    """Fill a heap of negated scores and documents, and return how many counts were read.

    It starts as NO_DOCUMENT at the least score that matters. Of equal scores, the earlier document
    wins. If there are `listed` documents, only they are scored; otherwise those whose `rows` are
    `eligible`, or all if that is empty. `bound_scale` makes the stored bounds hold at `per_mean`.
    """
    entries, size, work = lists.entries, len(words), 0
    cursors, bounds = np.empty((6, size), np.int64), np.zeros(size + 1)
    starts, stops, blocks, dense, firsts, lasts = (
        cursors[0], cursors[1], cursors[2], cursors[3], cursors[4], cursors[5]
    )  # fmt: skip
    seeded = len(listed) > 0
    for w in range(size):
        starts[w], stops[w] = lists.starts[words[w]], lists.starts[words[w] + 1]
        blocks[w], dense[w] = starts[w] // BLOCK, -1
        if starts[w] == stops[w]:
            dense[w] = _first_from(lists.dense_words, 0, len(lists.dense_words), words[w])
        elif not seeded and stops[w] - starts[w] >= len(keys):
            # The k-th best score for one rare word alone is a threshold to start from.
            seeded = True
            for at in range(starts[w], min(stops[w], starts[w] + _SEED_ENTRIES + len(keys))):
                document = entries[at] >> COUNT_BITS
                score = weights[w] * _share(
                    lists, words[w], document, entries[at] & LARGE, per_mean
                )
                if score > -keys[0] and (len(eligible) == 0 or eligible[rows[document]]):
                    _offer(keys, best, score, document)
                work += 1
            for at in range(len(keys)):
                keys[at], best[at] = keys[0], NO_DOCUMENT

    span = min(WINDOW, len(lists.lengths))
    scores, is_held = np.zeros(span), np.zeros(span, np.bool_)
    held, next_listed = np.empty(span + 1, np.int64), 0
    for low in range(0, len(lists.lengths), WINDOW):
        high, threshold = min(low + WINDOW, len(lists.lengths)), -keys[0]
        proposing = size
        for w in range(size - 1, -1, -1):  # bounds[w] is the most that the words from w on can add.
            if dense[w] >= 0:
                least = lists.dense_bounds[dense[w], low // WINDOW]
            else:
                block = blocks[w]
                least, firsts[w] = lists.block_bounds[block], max(starts[w], block * BLOCK)
                while (block + 1) * BLOCK < stops[w] and lists.block_ends[
                    block
                ] >> COUNT_BITS < high:
                    block += 1
                    least = min(least, lists.block_bounds[block])
                blocks[w], lasts[w] = block, min(stops[w], (block + 1) * BLOCK)
            bounds[w] = bounds[w + 1] + _ROUNDING_MARGIN * weights[w] / (1 + least * bound_scale)
            if bounds[w] < threshold or len(listed):
                proposing = w

        count = 0
        while next_listed < len(listed) and listed[next_listed] < high:
            held[count] = listed[next_listed] - low
            is_held[held[count]] = True
            count, next_listed = count + 1, next_listed + 1
        for w in range(size):
            word, weight, proposes = words[w], weights[w], w < proposing
            if not proposes:
                kept = 0
                for at in range(count):
                    place = held[at]
                    stays = scores[place] + bounds[w] >= threshold
                    held[kept], is_held[place] = place, stays
                    scores[place] *= stays
                    kept += stays
                count = kept
                if count == 0:
                    break
            if dense[w] >= 0:
                counts, visits = lists.dense_counts[dense[w]], high - low if proposes else count
                for at in range(visits):
                    place = at if proposes else held[at]
                    stored = counts[low + place]
                    scores[place] += weight * _share(lists, word, low + place, stored, per_mean)
                    held[count] = place
                    count += not is_held[place]
                    is_held[place] = True
                work += visits
                continue
            first, last = firsts[w], lasts[w]
            if not proposes and count * _ENTRIES_PER_BISECTION < last - first:
                for at in range(count):
                    place = held[at]
                    stored = _stored_count(entries, first, last, low + place)
                    if stored > 0:
                        scores[place] += weight * _share(lists, word, low + place, stored, per_mean)
                work += count
                continue
            first = _first_from(entries, first, min(first + BLOCK, last), low << COUNT_BITS)
            last = _first_from(entries, max(first, last - BLOCK), last, high << COUNT_BITS)
            for at in range(first, last):
                place, stored = (entries[at] >> COUNT_BITS) - low, entries[at] & LARGE
                if proposes or is_held[place]:
                    scores[place] += weight * _share(lists, word, low + place, stored, per_mean)
                    held[count] = place
                    count += not is_held[place]
                    is_held[place] = True
            work += last - first

        for at in range(count):
            place = held[at]
            score, scores[place], is_held[place] = scores[place], 0.0, False
            matters = score >= -keys[0] and score > 0
            if matters and (len(eligible) == 0 or eligible[rows[low + place]]):
                _offer(keys, best, score, low + place)
    return work


@kernel
def count_holders(lists: Lists, word: int, documents: Array) -> int:
    """How many of these ascending documents hold the word."""
    entries, found = lists.entries, 0
    start, stop = np.int64(lists.starts[word]), np.int64(lists.starts[word + 1])
    if start == stop:
        counts = lists.dense_counts[_first_from(lists.dense_words, 0, len(lists.dense_words), word)]
        for document in documents:
            found += counts[document] > 0
    elif len(documents) < stop - start:
        for document in documents:
            found += _stored_count(entries, start, stop, document) > 0  # type: ignore[arg-type]
    else:
        for at in range(start, stop):
            place = _first_from(documents, 0, len(documents), entries[at] >> COUNT_BITS)
            found += place < len(documents) and documents[place] == entries[at] >> COUNT_BITS
    return found
