"""Receipts, by which a write that is sent twice is applied once.

A *writer* has a random name, numbers its writes, and sends one at a time. The receipt for its last
write is committed with that write, so it holds for every process and after any crash.
"""

from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, TypeAlias

MOST_WRITERS = 512

Receipts: TypeAlias = Mapping[str, list[Any]]
"""By writer, oldest first: the number of a write, its time in seconds, and its result."""


def with_receipts(old: Receipts, newer: Iterable[Receipts]) -> Receipts:
    joined = None
    for receipts in newer:
        for writer, receipt in receipts.items():
            joined = dict(old) if joined is None else joined
            joined.pop(writer, None)
            joined[writer] = receipt
    if joined is None:
        return old
    return dict(islice(joined.items(), max(0, len(joined) - MOST_WRITERS), None))


def added_since(old: Receipts, new: Receipts) -> Receipts:
    if new is old:
        return {}
    return {writer: receipt for writer, receipt in new.items() if old.get(writer) is not receipt}
