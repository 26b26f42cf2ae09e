"""Making the postings of some texts."""

from collections.abc import Iterable

import numpy as np

from annidx.kernels.compiler import Array, kernel
from annidx.text.layout import BLOCK, COUNT_BITS, DOCUMENT_BITS, LARGE, WINDOW, Lists, damping
from annidx.text.vocabulary import number_words

_ENTRY_BYTES = 4


def build_postings(texts: Iterable[str], language: str | None) -> dict[str, Array]:
    """A `Vocabulary`, `Lists`, and as `frequencies` how many documents hold each word."""
    vocabulary, words, lengths = number_words(texts, language)
    count, size = len(lengths), len(vocabulary.spelling_starts) - 1
    frequencies = np.zeros(size, np.uint32)
    _count_documents(words, lengths, np.full(size, -1, np.int32), frequencies)

    is_dense = frequencies > count // _ENTRY_BYTES
    dense_words, starts = np.flatnonzero(is_dense), np.zeros(size + 1, np.uint32)
    np.cumsum(np.where(is_dense, 0, frequencies), out=starts[1:])
    places = starts[:-1].astype(np.int64)
    places[dense_words] = ~np.arange(len(dense_words))
    entries = np.empty(starts[-1], np.uint32)
    dense_counts = np.zeros((len(dense_words), count), np.uint8)
    large = np.empty((len(words) // LARGE, 2), np.int64)
    filled = _invert(words, lengths, np.zeros(size, np.int32), places, entries, dense_counts, large)
    large = large[np.argsort(large[:filled, 0])]

    block_ends = entries[
        np.minimum(np.arange(BLOCK, len(entries) + BLOCK, BLOCK), len(entries)) - 1
    ]
    block_bounds = np.full(len(block_ends), np.inf, np.float32)
    dense_bounds = np.full((len(dense_words), -(-count // WINDOW)), np.inf, np.float32)
    per_mean = np.count_nonzero(lengths) / max(1, len(words))
    _bound(lengths, per_mean, entries, block_bounds, dense_counts, dense_bounds)
    dense = dense_words, dense_counts, dense_bounds
    lists = Lists(lengths, starts, entries, block_ends, block_bounds, *dense, *large.T)
    return {**vocabulary._asdict(), **lists._asdict(), "frequencies": frequencies}


@kernel
def _count_documents(words: Array, lengths: Array, last_seen: Array, frequencies: Array) -> None:
    start = 0
    for document in range(len(lengths)):
        for at in range(start, start + lengths[document]):
            frequencies[words[at]] += last_seen[words[at]] != document
            last_seen[words[at]] = document
        start += lengths[document]


@kernel
def _invert(
    words: Array,
    lengths: Array,
    counts: Array,
    places: Array,
    entries: Array,
    dense_counts: Array,
    large: Array,
) -> int:
    """`places` has each word's next entry, or ~ its dense row. Returns how many were `large`."""
    start = filled = 0
    for document in range(len(lengths)):
        stop = start + lengths[document]
        for at in range(start, stop):
            counts[words[at]] += 1
        for at in range(start, stop):
            word = np.int64(words[at])
            count, place = counts[word], places[word]
            if count == 0:
                continue
            counts[word] = 0
            if count >= LARGE:
                large[filled, 0], large[filled, 1] = word << DOCUMENT_BITS | document, count
                filled += 1
            if place < 0:
                dense_counts[~place, document] = min(count, LARGE)
            else:
                entries[place] = document << COUNT_BITS | min(count, LARGE)
                places[word] += 1
        start = stop
    return filled


@kernel
def _bound(
    lengths: Array,
    per_mean: float,
    entries: Array,
    block_bounds: Array,
    dense_counts: Array,
    dense_bounds: Array,
) -> None:
    for at in range(len(entries)):
        count = entries[at] & LARGE
        ratio = (count < LARGE) * damping(lengths[entries[at] >> COUNT_BITS], per_mean) / count
        block_bounds[at // BLOCK] = min(block_bounds[at // BLOCK], ratio)
    for word in range(len(dense_counts)):
        for document in range(len(lengths)):
            count = dense_counts[word, document]
            ratio = (count < LARGE) * damping(lengths[document], per_mean) / count
            window = document // WINDOW
            dense_bounds[word, window] = min(dense_bounds[word, window], ratio)
