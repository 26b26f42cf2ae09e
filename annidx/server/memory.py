"""The memory that requests in flight may take together.

Bodies have one pool, and the work on them and its replies another. A request that waits for a pool
holds none of it, unless a small claim, so no two can wait for each other.
"""

import asyncio
import math
import threading
from dataclasses import dataclass
from time import monotonic

from annidx.server.refusals import busy

MAX_WAITING = 256
FULL_SIZE = 2_000_000_000
"""The bytes that a worker needs for pools of their full size."""
_POLL_SECONDS = 0.05


class Pool:
    """Small claims have a share of their own, so that no large request holds up a usual one."""

    def __init__(self, *, small_up_to: int, for_small: int, for_large: int) -> None:
        self.small_up_to, self.largest = small_up_to, for_large
        self.free = [for_small, for_large]
        self.waiting: set[Claim] = set()
        self.lock = threading.Lock()


class Claim:
    """One request's part of a pool. A request that needs more than all of it runs alone."""

    __slots__ = ("_pool", "size")

    def __init__(self, pool: Pool) -> None:
        self._pool, self.size = pool, 0

    def grow(self, size: int) -> bool:
        """Whether there was room to hold at least this much."""
        return size <= self.size or self._resize(min(size, self._pool.largest))

    def shrink(self, size: int) -> None:
        if size < self.size:
            self._resize(size)  # If the small claims have no room for it, it stays as it is.

    async def wait_for(self, size: int, deadline: float) -> None:
        """Whoever fits goes first. Polling serves any number of event loops and threads."""
        waiting = self._pool.waiting
        try:
            while not self.grow(size):
                waiting.add(self)
                if len(waiting) > MAX_WAITING or monotonic() >= deadline:
                    raise busy("other requests have the memory that this one needs")
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            waiting.discard(self)

    def _resize(self, size: int) -> bool:
        pool = self._pool
        with pool.lock:
            old, new = self.size > pool.small_up_to, size > pool.small_up_to
            if size > pool.free[new] + self.size * (old == new):
                return False
            pool.free[old] += self.size
            pool.free[new] -= size
            self.size = size
            return True


@dataclass(frozen=True)
class Memory:
    bodies: Pool
    work: Pool
    total: float = math.inf
    """The bytes that the whole worker may use."""


def pools_within(total: float) -> Memory:
    """The pools of a worker that may use so many bytes. Each always holds two small claims."""

    def pool(small_up_to: int, for_small: int, for_large: int) -> Pool:
        share = min(1.0, total / FULL_SIZE)
        small, large = (max(int(share * size), 2 * small_up_to) for size in (for_small, for_large))
        return Pool(small_up_to=small_up_to, for_small=small, for_large=large)

    return Memory(pool(256 << 10, 32 << 20, 128 << 20), pool(8 << 20, 96 << 20, 384 << 20), total)
