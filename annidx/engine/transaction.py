"""Who owns a transaction, and so who reads its rows and may write to it.

Each write and each `transaction()` block under way has a draft. Drafts nest: the outermost holds
the writer's lock and commits to the store, and any other commits to the draft around it. Only the
innermost takes writes, so dropping one never undoes a write from outside it.

A block belongs to the thread and the context that entered it. An asyncio task starts with a copy of
its creator's context, which makes it an owner of just those blocks that it was started in.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from threading import get_ident

from annidx.engine.snapshot import Snapshot
from annidx.errors import ClosedError, LockTimeoutError

_ENDED = "the transaction around this one has ended, so nothing of this one is stored"
_UNFINISHED = "a transaction inside this one is still open, so nothing of either is stored"
_BUSY = (
    "another writer has the index, and cannot finish while this one waits: a transaction takes "
    "writes only on its own thread, from its innermost block and the tasks started in that"
)
_DROPPED = (
    "a transaction was dropped before its block ended, as by an unfinished generator: "
    "every write made while it was open is undone"
)


@dataclass(slots=True, eq=False)
class Draft:
    """What has been written so far. A write replaces the snapshot, once it has worked."""

    snapshot: Snapshot
    outer: "Draft | None"
    thread: int = field(default_factory=get_ident)
    inside: ContextVar[bool] = field(default_factory=lambda: ContextVar("inside", default=False))


def own_draft(drafts: list[Draft]) -> Draft | None:
    """The innermost that belongs to the caller."""
    for draft in drafts[::-1]:  # A copy, since other threads change the list.
        if draft.inside.get() and draft.thread == get_ident():
            return draft
    return None


@contextmanager
def drafting(
    drafts: list[Draft],
    lock: Callable[[], AbstractContextManager[Snapshot]],
    commit: Callable[[Snapshot, Snapshot], None],
) -> Iterator[Draft]:
    """Add a draft to a store's list for the block, and commit it if the block ends well."""
    outer = own_draft(drafts)
    _check_turn(drafts, outer)
    with nullcontext(outer.snapshot) if outer else lock() as before:
        draft = Draft(before, outer)
        try:
            drafts.append(draft)
            yield draft
        finally:
            if not (forked := draft not in drafts):
                drafts.remove(draft)
        if forked:
            return  # The commit is the parent's.
        if outer and outer not in drafts:
            raise ClosedError(_ENDED)
        if draft.snapshot is before:
            return
        if outer:
            outer.snapshot = draft.snapshot
        else:
            commit(before, draft.snapshot)


@contextmanager
def owning(drafts: list[Draft], draft: Draft) -> Iterator[None]:
    """Let the block, and the tasks started in it, read and write this draft."""
    before, entry, failure = draft.snapshot, draft.inside.set(True), None
    try:
        yield
        # An unfinished generator's transaction may hold writes that were meant for this one.
        if own_draft(drafts) is not draft and any(each.outer is draft for each in drafts[:]):
            raise ClosedError(_UNFINISHED)
    except BaseException as error:
        failure = type(error)
        raise
    finally:
        dropped = failure is GeneratorExit
        try:
            draft.inside.reset(entry)
        except ValueError:  # asyncio ends a dropped generator in a new task, and may cancel that.
            dropped = failure is not None and not issubclass(failure, Exception)
        if dropped and draft in drafts and draft.snapshot is not before:
            warnings.warn(_DROPPED, RuntimeWarning, stacklevel=1)


def _check_turn(drafts: list[Draft], own: Draft | None) -> None:
    """Refuse a write that could neither join the innermost draft nor outwait it."""
    live: list[Draft] = []
    for draft in drafts[:]:
        if draft.outer is None or draft.outer in live:
            live.append(draft)
    if own and own not in live:
        raise ClosedError(_ENDED)
    # A thread with a copy of the block's context, as from `asyncio.to_thread`, is awaited by it.
    in_the_way = any(draft.thread == get_ident() or draft.inside.get() for draft in live)
    if in_the_way and own is not live[-1]:
        raise LockTimeoutError(_BUSY)
