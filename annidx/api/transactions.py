"""What a caller must know before it hands an index's work to another thread."""

from annidx.engine.transaction import own_draft
from annidx.index import Index


def in_transaction(index: Index) -> bool:
    """Whether the caller is in a `transaction()` block, which only its own thread can use."""
    return own_draft(index._store.drafts) is not None
