"""The exact best documents by BM25: MaxScore, with block maxima, a window of documents at a time.

The words come rarest first. In each window, the last ones may together be worth less than the k-th
best score so far. Only the others propose documents; those last are looked up, in the documents
that could still get in. A score is always summed in the order of the words, so it has the same bits
in any segment.
"""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.kernels import heap
from annidx.kernels.collector import is_eligible
from annidx.text.layout import (
    WHOLE_SHARE,
    Lists,
    Word,
    count_in,
    entries_between,
    read_bits,
    share,
    unpack,
    word_in,
)

NO_DOCUMENT = 2**31 - 1
WINDOW = 8192
"""Documents that are scored together."""
_FIRST_WINDOW = 512  # Little can be skipped in it, since it starts with a low threshold.
_ROUNDING_MARGIN = 1 + 1e-9
_ENTRIES_PER_LOOK_UP = 6
_SEED_ENTRIES = 1024
_LISTED = 1e-300  # A score that marks a document as held, and is lost in any sum.


class _Window(NamedTuple):
    scores: Array
    """By place in the window. Above 0 for just those documents that are `held`."""
    held: Array
    places: Array
    """With `counts`, room to unpack a word."""
    counts: Array
    lengths: Array
    length_bits: int
    per_mean: float


@helper
def _share(window: _Window, document: int, count: int) -> float:
    length = read_bits(window.lengths, document * window.length_bits, window.length_bits)
    return share(count, length, window.per_mean)


@helper
def _bound(lists: Lists, word: Word, low: int, high: int, scale: float) -> float:
    """The largest share that the word can have in these documents."""
    most = 0
    for bucket in range(low >> word.bucket_bits, (high - 1 >> word.bucket_bits) + 1):
        most = max(most, lists.bounds[word.first_bucket + bucket])
    return _ROUNDING_MARGIN * most / (most + (WHOLE_SHARE - most) * scale)


@routine
def _propose(window: _Window, weight: float, low: int, unpacked: int, held: int) -> int:
    """Add the word to all its documents. Returns how many are then held."""
    for at in range(unpacked):
        place = window.places[at]
        window.held[held] = place
        held += window.scores[place] == 0
        window.scores[place] += weight * _share(window, low + place, window.counts[at])
    return held


@routine
def _keep_hopeful(window: _Window, held: int, most_to_come: float, threshold: float) -> int:
    kept = 0
    for at in range(held):
        place = window.held[at]
        stays = window.scores[place] + most_to_come >= threshold
        window.held[kept] = place
        window.scores[place] *= stays
        kept += stays
    return kept


@routine
def _look_up(lists: Lists, word: Word, window: _Window, low: int, high: int, held: int) -> int:
    """Like `unpack`, for only the documents that are held."""
    start, stop = entries_between(lists, word, low, high - 1)
    found = 0
    if word.place_bits and stop - start < held * _ENTRIES_PER_LOOK_UP:
        for at in range(unpack(lists, word, low, high, window.places, window.counts)):
            place = window.places[at]
            window.places[found], window.counts[found] = place, window.counts[at]
            found += window.scores[place] > 0
        return found
    for at in range(held):
        count = count_in(lists, word, low + window.held[at])
        window.places[found], window.counts[found] = window.held[at], count
        found += count > 0
    return found


@routine
def _collect(
    window: _Window, low: int, held: int, rows: Array, eligible: Array, keys: Array, best: Array
) -> None:
    """Offer the documents that are held, and let go of them."""
    for at in range(held):
        place = window.held[at]
        key, document, window.scores[place] = -window.scores[place], low + place, 0.0
        if key > keys[0] or key == -_LISTED or (key == keys[0] and document > best[0]):
            continue
        if is_eligible(eligible, rows[document]):
            heap.replace_top(keys, best, len(keys), key, document)


@kernel
def find_best(
    lists: Lists,
    lengths: Array,
    length_bits: int,
    rows: Array,
    numbers: Array,
    frequencies: Array,
    order: Array,
    documents: int,
    per_mean: float,
    bound_scale: float,
    eligible: Array,
    listed: Array,
    least: float,
    keys: Array,
    best: Array,
) -> int:
    """Write the best documents that score at least `least`, and return how many counts were scored.

    `keys` gets their negated scores, ascending. Of equal ones the earlier document wins, and places
    that are left over get NO_DOCUMENT. The words have these `numbers`, negative if unknown, and are
    taken in this `order`. If there are `listed` documents, only they are scored; otherwise those
    whose `rows` are `eligible`. `bound_scale` makes the stored bounds hold at `per_mean`.
    """
    words, weights, size = np.empty(len(order), np.int64), np.empty(len(order)), 0
    for at in order:
        if numbers[at] >= 0 and frequencies[at]:
            odds = (documents - frequencies[at] + 0.5) / (frequencies[at] + 0.5)
            words[size], weights[size], size = numbers[at], math.log1p(odds), size + 1
    bounds, span = np.zeros(size + 1), min(WINDOW, len(rows))
    room = np.empty((3, span + 1), np.uint32)
    window = _Window(np.zeros(span), room[0], room[1], room[2], lengths, length_bits, per_mean)
    keys[:], best[:], work = -least, NO_DOCUMENT, 0

    for w in range(0 if len(listed) else size):
        word = word_in(lists, words[w])
        if word.frequency >= len(keys):
            # The k-th best score for one rare word alone is a threshold to start from.
            for low in range(0, len(rows), WINDOW):
                high = min(low + WINDOW, len(rows))
                held = unpack(lists, word, low, high, window.places, window.counts)
                _propose(window, weights[w], low, held, 0)
                _collect(window, low, held, rows, eligible, keys, best)
                work += held
                if work >= _SEED_ENTRIES + len(keys):
                    break
            keys[:], best[:] = keys[0], NO_DOCUMENT
            break

    high = next_listed = 0
    while size and high < len(rows):
        low, high = high, min(high + min(max(high, _FIRST_WINDOW), WINDOW), len(rows))
        threshold, proposing, held = -keys[0], size, 0
        for w in range(size - 1, -1, -1):  # bounds[w] is the most that the words from w on can add.
            most = _bound(lists, word_in(lists, words[w]), low, high, bound_scale)
            bounds[w] = bounds[w + 1] + weights[w] * most
            if bounds[w] < threshold or len(listed):
                proposing = w
        while next_listed < len(listed) and listed[next_listed] < high:
            window.held[held] = listed[next_listed] - low
            window.scores[window.held[held]] = _LISTED
            held, next_listed = held + 1, next_listed + 1
        for w in range(size):
            word = word_in(lists, words[w])
            if w < proposing:
                found = unpack(lists, word, low, high, window.places, window.counts)
            else:
                held = _keep_hopeful(window, held, bounds[w], threshold)
                if not held:
                    break
                found = _look_up(lists, word, window, low, high, held)
            held = _propose(window, weights[w], low, found, held)
            work += found
        _collect(window, low, held, rows, eligible, keys, best)
    heap.sort(keys, best, len(keys))
    return work


@kernel
def count_deleted(lists: Lists, number: int, rows: Array, live: Array, deleted: Array) -> int:
    """How many of the `deleted` documents, those whose rows are not live, hold the word."""
    word, found = word_in(lists, number), 0
    if not word.place_bits or len(deleted) * _ENTRIES_PER_LOOK_UP < word.frequency:
        for document in deleted:
            found += count_in(lists, word, document) > 0
        return found
    places, counts = (
        np.empty(word.frequency + 1, np.uint32),
        np.empty(word.frequency + 1, np.uint32),
    )
    for at in range(unpack(lists, word, 0, len(rows), places, counts)):
        found += not live[rows[places[at]]]
    return found
