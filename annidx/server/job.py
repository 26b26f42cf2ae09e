"""One request, as the event loop and the thread that works on it share it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from fastapi import HTTPException

import annidx
from annidx.api.fields import unknown_fields_noted
from annidx.errors import AnnidxError
from annidx.server.memory import Claim, Memory
from annidx.server.refusals import busy
from annidx.server.sites import Target

_FIRST_CLAIM = 256 << 10  # Most requests need no second.
_TOO_LATE = "the request did not get its turn in time"

Encoded = bytes | bytearray


class CrowdedError(Exception):
    """The work must be dropped, and done again once there is room for it."""


class Job:
    """The work says what memory it is about to use, before it does."""

    needed = _borrowed = 0
    _is_running = _is_writing = _is_withdrawn = _is_over = False
    target: Target
    index: annidx.Index
    """The target's, while work that needs it runs."""

    def __init__(self, memory: Memory, deadline: float) -> None:
        self.body = bytearray()
        self.for_body, self.for_work = Claim(memory.bodies), Claim(memory.work)
        self._all_memory = memory.total
        self.deadline = deadline
        """For the work to begin."""
        self.unknown_fields: list[tuple[str, str]] = []
        """What the index would have warned of. Python would log each, and remember it for good."""
        self._lock = threading.Lock()

    # On the thread

    def run(self, work: "Callable[[Job], Encoded]") -> Encoded | Exception:
        """The reply, or the reason for which there is none."""
        with self._lock:
            if self._is_withdrawn or monotonic() > self.deadline:
                return busy(_TOO_LATE)
            self._is_running = True
        self.needed = self._borrowed = size = 0
        self.unknown_fields = []
        noting = unknown_fields_noted.set(self.unknown_fields)
        try:
            self._claim()
            reply = work(self)
            size = len(reply)
            return reply
        except (HTTPException, CrowdedError, AnnidxError, MemoryError) as error:
            error.__context__ = error.__cause__ = None  # Frames would keep all that was parsed.
            return error.with_traceback(None)
        finally:
            unknown_fields_noted.reset(noting)
            vars(self).pop("index", None)  # A reply that is read slowly must not keep it open.
            self.for_work.shrink(size)
            with self._lock:
                self._is_running = False
                if self._is_over:
                    self._release()

    def keep(self, size: int) -> None:
        """So many more bytes will be in use until the work ends."""
        self.needed += size
        if self.needed > self.for_work.size:
            self._claim()

    def keep_for_body(self, size: int) -> None:
        """Like `keep`, but refuse a body that could exhaust a small container even if run alone."""
        if self.needed + size > self._all_memory:
            detail = "this server has too little memory for such a body; send several requests"
            raise HTTPException(413, detail)
        self.keep(size)

    def borrow(self, size: int) -> None:
        """So many bytes will be in use for one step."""
        if size > self._borrowed:
            more, self._borrowed = size - self._borrowed, size
            self.keep(more)

    @contextmanager
    def step(self) -> Iterator[None]:
        """What the block keeps is free again when it ends."""
        needed, borrowed, claimed = self.needed, self._borrowed, self.for_work.size
        yield
        self.needed, self._borrowed = needed, borrowed
        self.for_work.shrink(claimed)

    def begin_write(self) -> None:
        """From here on the work is neither withdrawn nor done again."""
        with self._lock:
            if self._is_withdrawn:
                raise busy(_TOO_LATE)
            self._is_writing = True

    def _claim(self) -> None:
        size = max(self.needed, _FIRST_CLAIM)
        if not (self.for_work.grow(size) or self._is_writing):
            self.needed = size
            raise CrowdedError

    # In the event loop

    def withdraw(self) -> bool:
        """Whether that was in time to keep it from writing."""
        with self._lock:
            self._is_withdrawn = True
            return not self._is_writing

    def drop_body(self) -> None:
        self.body = bytearray()
        self.for_body.shrink(0)

    def end(self) -> None:
        """Its memory is free as soon as no thread works on it."""
        with self._lock:
            self._is_withdrawn = self._is_over = True
            if not self._is_running:
                self._release()

    def _release(self) -> None:
        self.drop_body()
        self.for_work.shrink(0)
