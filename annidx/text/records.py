"""Checking just the records of a query's terms, in lists that do not stay in memory."""

from typing import Any

import numpy as np

from annidx.jit.decorators import Array, brief_kernel
from annidx.text.layout import (
    BLOCK_ENTRIES,
    DENSE_BLOCK_BITS,
    PADDING,
    UNKNOWN,
    block_of,
    term_at,
)
from annidx.text.vocabulary import first_slot

_FREQUENCY_BYTES = 5  # At most.
_MOST_COUNT_BITS = 32


@brief_kernel
def _first_slot(term: Array, seed: int, slots: int) -> int:
    return first_slot(term, 0, len(term) - 1, seed, slots)


@brief_kernel
def _bodies_start(lists: Array, address: int, documents: int) -> int:
    return term_at(lists, address, documents).bodies


@brief_kernel
def _bodies_end(lists: Array, address: int, documents: int, weights: int) -> int:
    """Or beyond: the last block is taken to be full, and each count the largest that fits."""
    term = term_at(lists, address, documents)
    last = block_of(lists, term, term.blocks - 1)
    entries = min(term.frequency, 1 << DENSE_BLOCK_BITS if term.is_dense else BLOCK_ENTRIES)
    occurrences = weights << min(last.count_bits, _MOST_COUNT_BITS)
    bits = last.gap_bits + weights * last.count_bits
    bits += occurrences * (last.position_bits + last.span_bits)
    return (last.first_bit + entries * bits >> 3) + 1 + PADDING


def check_records(
    lists: Any, table: Array, seed: int, documents: int, weights: int, terms: Array
) -> None:
    """Check all of `lists` that a look-up of these joined terms reads, and a search for them."""
    for term in np.split(terms, np.flatnonzero(terms == 0) + 1)[:-1]:
        slot = _first_slot(term, seed, len(table))
        while (start := table.item(slot)) != UNKNOWN:
            address = start + len(term)
            if lists[start : address + _FREQUENCY_BYTES][: len(term)].tobytes() == term.tobytes():
                bodies = _bodies_start(lists.unchecked, address, documents)
                lists.check(address, bodies)
                lists.check(bodies, _bodies_end(lists.unchecked, address, documents, weights))
                break
            slot = (slot + 1) % len(table)
