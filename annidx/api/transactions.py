"""What a caller needs beyond `transaction()`, to hand work to a thread or to take it from afar."""

from collections.abc import Callable
from dataclasses import replace
from time import time
from typing import Any

from annidx.engine import receipts
from annidx.engine.transaction import own_draft
from annidx.errors import StorageError
from annidx.index import Index

_CLOCK_SLACK_SECONDS = 2.0


def in_transaction(index: Index) -> bool:
    """Whether the caller is in a `transaction()` block, which only its own thread can use."""
    return own_draft(index._store.drafts) is not None


def apply_once(index: Index, writer: str, number: int, age: float, write: Callable[[], Any]) -> Any:
    """Within a transaction, make a writer's write unless it has been made. Returns its result.

    `age` is the seconds since an attempt that may have arrived, or 0 if there was none.
    """
    held = index._store.read().receipts
    if receipt := held.get(writer):
        if number == receipt[0]:
            return receipt[2]
        if number < receipt[0]:
            raise StorageError("a write came after a later one of its writer, which gave it up")
    elif age and len(held) >= receipts.MOST_WRITERS:
        oldest = next(iter(held.values()))[1]
        if oldest > time() - age - _CLOCK_SLACK_SECONDS:
            raise StorageError("the write may stand: so many came since that its receipt is gone")
    result = write()
    with index._writing() as (_, draft):
        kept = receipts.with_receipts(draft.snapshot.receipts, [{writer: [number, time(), result]}])
        draft.snapshot = replace(draft.snapshot, receipts=kept)
    return result
