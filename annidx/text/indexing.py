"""Making the postings of some texts."""

from collections.abc import Iterable

import numpy as np

from annidx.jit.decorators import Array, kernel
from annidx.text.layout import (
    DENSE_BUCKET_BITS,
    PADDING,
    WHOLE_SHARE,
    Lists,
    set_bits,
    share,
    word_in,
)
from annidx.text.vocabulary import number_words

_FEWEST_PER_BUCKET = 16
_DENSE_WASTE = 4  # A look-up without bisection is worth so many times the room.


def build_postings(texts: Iterable[str], language: str | None) -> dict[str, Array]:
    """A `Vocabulary`, `Lists`, and as `lengths` the words in each document, with `PADDING`."""
    vocabulary, words, lengths = number_words(texts, language)
    starts = _starts(np.bincount(words, minlength=len(vocabulary.spelling_starts) - 1))
    occurrences = np.empty(len(words), np.uint32)
    _invert(words, lengths, starts.copy(), occurrences)
    del words
    frequencies, largest = np.zeros((2, len(starts) - 1), np.int64)
    _tally(occurrences, starts, frequencies, largest)
    lists = _empty_lists(frequencies, largest, len(lengths))
    per_mean = np.count_nonzero(lengths) / max(1, len(occurrences))
    _pack(occurrences, starts, lengths, per_mean, lists, sizes := np.zeros_like(lists.bounds, "u4"))
    lists = lists._replace(bucket_starts=_starts(sizes))
    narrow = np.pad(lengths, (0, PADDING)).astype(np.min_scalar_type(lengths.max(initial=0)))
    return {**vocabulary._asdict(), **lists._asdict(), "lengths": narrow}


def _starts(sizes: Array) -> Array:
    starts = np.zeros(len(sizes) + 1, np.uint32)
    np.cumsum(sizes, out=starts[1:])
    return starts


def _bit_lengths(values: Array) -> Array:
    return np.frexp(values)[1].astype(np.int64)


def _empty_lists(frequencies: Array, largest_counts: Array, documents: int) -> Lists:
    count_bits = _bit_lengths(largest_counts)
    place_bits = _bit_lengths(np.minimum(_FEWEST_PER_BUCKET * documents // frequencies, documents))
    sparse, dense = frequencies * (place_bits + count_bits), documents * count_bits
    is_dense = dense <= _DENSE_WASTE * sparse
    first_bytes = _starts(np.where(is_dense, dense, sparse) + 7 >> 3)
    first_buckets = _starts(
        1 + (documents - 1 >> np.where(is_dense, DENSE_BUCKET_BITS, place_bits))
    )
    return Lists(
        np.zeros(first_bytes[-1] + PADDING, np.uint8),
        first_bytes[:-1],
        np.where(is_dense, 0, place_bits).astype(np.uint8),
        count_bits.astype(np.uint8),
        first_buckets,
        np.zeros(first_buckets[-1] + 1, np.uint32),
        np.zeros(first_buckets[-1], np.uint8),
    )


@kernel
def _invert(words: Array, lengths: Array, next_places: Array, occurrences: Array) -> None:
    """Write the document of every occurrence, in order of word."""
    start = 0
    for document in range(len(lengths)):
        for at in range(start, start + lengths[document]):
            occurrences[next_places[words[at]]] = document
            next_places[words[at]] += 1
        start += lengths[document]


@kernel
def _tally(occurrences: Array, starts: Array, frequencies: Array, largest_counts: Array) -> None:
    for word in range(len(frequencies)):
        last, count = -1, 0
        for document in occurrences[starts[word] : starts[word + 1]]:
            count = count + 1 if document == last else 1
            frequencies[word] += count == 1
            largest_counts[word], last = max(largest_counts[word], count), document


@kernel
def _pack(
    occurrences: Array, starts: Array, lengths: Array, per_mean: float, lists: Lists, sizes: Array
) -> None:
    """Fill the entries and the bounds, and count the entries of each bucket in `sizes`."""
    for number in range(len(starts) - 1):
        word, documents = word_in(lists, number), occurrences[starts[number] : starts[number + 1]]
        width, written, count = word.place_bits + word.count_bits, 0, 0
        for at in range(len(documents)):
            document, count = documents[at], count + 1
            if at + 1 < len(documents) and documents[at + 1] == document:
                continue
            entry = (document & (1 << word.place_bits) - 1) << word.count_bits | count
            position = written if word.place_bits else document
            set_bits(lists.entries, word.first_bit + position * width, entry)
            bucket = word.first_bucket + (document >> word.bucket_bits)
            bound = int(WHOLE_SHARE * share(count, lengths[document], per_mean)) + 1
            lists.bounds[bucket] = max(lists.bounds[bucket], bound)
            sizes[bucket] += 1
            written, count = written + 1, 0
