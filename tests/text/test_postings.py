"""The packed postings, against counting the words of each text."""

from collections import Counter

import numpy as np
import pytest

from annidx.jit.decorators import kernel
from annidx.kernels.scan import ALL_ROWS
from annidx.storage.arrays import Arrays
from annidx.text.indexing import build_postings
from annidx.text.layout import DENSE_BUCKET_BITS, WHOLE_SHARE, count_in, unpack, word_in
from annidx.text.postings import LiveCounts, Postings, joined

SIZE = 2100
COUNTS = {
    "everywhere": dict.fromkeys(range(SIZE), 1),
    "often": {n: 1 + n % 9 for n in range(0, SIZE, 3)},
    "spread": {n: 1 + n % 2 for n in range(0, SIZE, 41)},
    "bunched": dict.fromkeys(range(1000, 1040), 1),
    "ends": {0: 1, SIZE - 1: 256},
    "repeated": {7: 70_000},
}


@kernel
def read_both_ways(lists, number, low, high, looked_up, places, counts):
    word = word_in(lists, number)
    for document in range(low, high):
        looked_up[document - low] = count_in(lists, word, document)
    return unpack(lists, word, low, high, places, counts)


def postings_of(texts):
    arrays = Arrays(build_postings(texts, None) | {"rows": np.arange(len(texts))}).unchecked
    return Postings(arrays, arrays["rows"])


@pytest.fixture(scope="module")
def postings():
    return postings_of(
        ["".join(f"{word} " * COUNTS[word].get(n, 0) for word in COUNTS) for n in range(SIZE)]
    )


def look_up(postings, word, live=ALL_ROWS):
    frequency = np.zeros(1, np.int64)
    return LiveCounts(postings, live).look_up(joined([word]), frequency).item(), frequency.item()


@pytest.mark.parametrize("word", COUNTS)
def test_every_count_is_found_again(postings, word):
    number, frequency = look_up(postings, word)
    assert frequency == len(COUNTS[word])
    assert (postings.lists.place_bits[number] == 0) == (word in ("everywhere", "often"))
    for low, high in (0, SIZE), (7, 8), (1010, 1030), (1025, SIZE):
        expected = [COUNTS[word].get(n, 0) for n in range(low, high)]
        looked_up, places, counts = np.zeros((3, high - low + 1), np.uint32)
        found = read_both_ways(postings.lists, number, low, high, looked_up, places, counts)
        assert looked_up[:-1].tolist() == expected
        assert places[:found].tolist() == np.flatnonzero(expected).tolist()
        assert counts[:found].tolist() == list(filter(None, expected))


@pytest.mark.parametrize("word", COUNTS)
def test_each_bound_is_the_next_above_the_shares_in_its_bucket(postings, word):
    lengths, lists = sum(map(Counter, COUNTS.values()), Counter()), postings.lists
    number, mean = look_up(postings, word)[0], lengths.total() / SIZE
    bounds = lists.bounds[lists.first_buckets[number] : lists.first_buckets[number + 1]]
    shift, largest = int(lists.place_bits[number]) or DENSE_BUCKET_BITS, np.zeros(len(bounds))
    for n, count in COUNTS[word].items():
        share = count / (count + 1.2 * (0.25 + 0.75 * lengths[n] / mean))
        largest[n >> shift] = max(largest[n >> shift], share)
    assert bounds.tolist() == (np.floor(WHOLE_SHARE * largest) + (largest > 0)).tolist()


@pytest.mark.parametrize("step", [2, 1025])
def test_deleted_documents_are_not_counted(postings, step):
    live = np.arange(SIZE) % step > 0
    live.flags.writeable = False
    for word, counts in COUNTS.items():
        assert look_up(postings, word, live)[1] == live[list(counts)].sum()
    assert look_up(postings, "absent", live) == (-1, 0)


def test_an_entry_takes_under_three_bytes():
    numbers = np.random.default_rng(0).zipf(1.2, (5000, 16)) % 2000
    lists = postings_of([" ".join(map(str, row)) for row in numbers.tolist()]).lists
    assert sum(array.nbytes for array in lists) < 3 * lists.bucket_starts[-1]
