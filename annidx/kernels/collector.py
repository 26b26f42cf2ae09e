"""The collector that every kind fills: the best rows so far, for each query of a batch.

A kind asks `threshold` how near a row must be to matter, `offer`s the rows that may be, and reports
through `discard` the bound of any region that only eps let it skip. The same three calls serve a
top-k search, a radius search and a count, and carry one threshold across all segments.

Rows are ranked by distance and then by number, so an exact search has one order whatever its k and
whichever row it meets first. The threshold therefore lies just past the k-th distance.
"""

from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel, routine
from annidx.jit.fallback import interpreted
from annidx.kernels import heap, simd
from annidx.kernels.checksums import ROWS, is_sound, read_ahead
from annidx.kernels.distances import distance
from annidx.kernels.metrics import IP


class Collector(NamedTuple):
    distances: Array
    """With `rows`, a heap of k places for each query."""
    rows: Array
    tally: Array
    """The columns below, for each query."""
    base: int
    """What to add to the row numbers of the segment that is being searched."""
    guard: int
    """The address of that segment's `annidx.kernels.checksums.Guard`, or 0."""

    def part(self, queries: slice) -> "Collector":
        """The same collector, for only these queries."""
        return Collector(
            self.distances[queries], self.rows[queries], self.tally[queries], self.base, self.guard
        )


THRESHOLD = 0  # Only rows strictly nearer than this matter.
FOUND = 1  # Rows accepted. All but k have been pushed out again.
TIGHTENS = 2  # Whether the threshold follows the k-th best, or stays at a radius.
DISCARDED = 3  # The smallest bound of anything skipped while it was under the threshold.
DAMAGED = 4  # Whether the search has read bytes that fail their checksum.
DISTANCES = 5  # Work: true distances computed.
BYTES = 6  # Work: bytes of rows, codes and nodes read.

_FRESH = np.array([[np.inf, 0.0, 1.0, np.inf, 0.0, 0.0, 0.0]])


def new_collector(
    queries: int, k: int, radius: float | None = None, *, count: bool = False
) -> Collector:
    """A collector for the k nearest, within an inclusive radius if one is given.

    With `count`, the threshold stays at the radius, so that FOUND counts all within it. Only then
    may k be 0.
    """
    tally = _FRESH.repeat(queries, 0)
    if radius is not None:
        tally[:, THRESHOLD] = np.nextafter(radius, np.inf)
        tally[:, TIGHTENS] = not count
    return Collector(np.empty((queries, k)), np.empty((queries, k), np.int64), tally, 0, 0)


@helper
def threshold(best: Collector, query: int) -> float:
    """Rows at this distance or beyond cannot enter the answer."""
    return best.tally[query, THRESHOLD]


@helper
def threshold_from(best: Collector, query: int, row: int) -> float:
    """The threshold for the rows from this one on, which may be too late to win a tie."""
    if _is_full(best, query) and best.base + row > best.rows[query, 0]:
        return best.distances[query, 0]
    return threshold(best, query)


@helper
def _is_full(best: Collector, query: int) -> bool:
    """Whether the top of the heap is the k-th best row, and sets the threshold."""
    return best.tally[query, FOUND] >= best.rows.shape[1] > 0 and best.tally[query, TIGHTENS] != 0


@helper
def _just_past(gap: float) -> float:
    """The next larger float. Adding zero turns −0 into 0."""
    bits = np.float64(gap + 0.0).view(np.int64)
    return np.int64(bits + (1 if bits >= 0 else -1)).view(np.float64)


@helper
def relax(metric: int, reach: float, eps: float) -> float:
    """The bound from which eps allows a region to be skipped, given the threshold."""
    if metric == IP:
        return reach * (1.0 + eps) if reach < 0.0 else reach
    return reach / (1.0 + eps)


@routine
def _accept(best: Collector, query: int, gap: float, row: int) -> None:
    distances, rows, tally = (best.distances[query], best.rows[query], best.tally[query])
    k, found = len(distances), int(tally[FOUND])
    if found < k:
        heap.push(distances, rows, found, gap, best.base + row)
    elif k > 0 and heap.is_above(distances[0], rows[0], gap, best.base + row):
        heap.replace_top(distances, rows, k, gap, best.base + row)
    tally[FOUND] = found + 1
    if found + 1 >= k and tally[TIGHTENS]:
        tally[THRESHOLD] = _just_past(distances[0])


@helper
def offer(best: Collector, query: int, gap: float, row: int) -> None:
    """Propose an eligible row at its true distance. Each row may be offered once."""
    if gap < threshold(best, query):
        _accept(best, query, gap, row)


@helper
def discard(best: Collector, query: int, bound: float) -> None:
    """Record that rows were skipped of which we know only that they are at least this far."""
    tally = best.tally
    tally[query, DISCARDED] = min(tally[query, DISCARDED], bound)


@helper
def spend(best: Collector, query: int, distances: int, bytes_read: int) -> None:
    """Count work, which tests and benchmarks read."""
    tally = best.tally
    tally[query, DISTANCES] += distances
    tally[query, BYTES] += bytes_read


@helper
def is_eligible(eligible: Array, row: int) -> bool:
    """An empty mask admits every row."""
    return len(eligible) == 0 or eligible[row]


@helper
def check_part(
    best: Collector, query: int, file: int, array: Array, first: int, count: int
) -> None:
    """Check some elements of a stored array before a search relies on them."""
    if best.guard:
        address = simd.address_of(array) + first * array.itemsize
        if not is_sound(best.guard, file, address, count * array.itemsize):
            best.tally[query, DAMAGED] = 1.0


@helper
def request_part(best: Collector, file: int, array: Array, first: int, count: int) -> None:
    """Start reading elements that will soon be needed, if the index does not stay in memory."""
    if best.guard:
        address = simd.address_of(array) + first * array.itemsize
        read_ahead(best.guard, file, address, count * array.itemsize)


@helper
def request_rows(best: Collector, vectors: Array, first: int, count: int) -> None:
    request_part(best, ROWS, vectors, first * vectors.shape[1], count * vectors.shape[1])


@helper
def check_rows(best: Collector, query: int, vectors: Array, first: int, count: int) -> None:
    check_part(best, query, ROWS, vectors, first * vectors.shape[1], count * vectors.shape[1])


@helper
def measure(
    metric: int, vectors: Array, row: int, queries: Array, query: int, best: Collector
) -> None:
    """Offer one eligible row at its true distance."""
    check_rows(best, query, vectors, row, 1)
    offer(best, query, distance(metric, vectors[row], queries[query]), row)
    spend(best, query, 1, vectors.strides[0])


@helper
def finish_one(metric: int, best: Collector, query: int, eps: float) -> float:
    """Sort the query's min(FOUND, k) rows, and return the eps that its search proved.

    Pass the eps that was asked for, or infinity after a search by recall.
    """
    distances, rows, tally = best.distances, best.rows, best.tally
    last = distances[query, 0] if _is_full(best, query) else tally[query, THRESHOLD]
    heap.sort(distances[query], rows[query], min(int(tally[query, FOUND]), distances.shape[1]))
    bound = tally[query, DISCARDED]
    if bound >= last or (metric != IP and last <= 0.0):
        return 0.0
    if metric == IP:
        return min(bound / last - 1.0, eps) if last < 0.0 else eps
    return min(last / bound - 1.0, eps) if bound > 0.0 else eps


@interpreted(lambda call: 3e-6 * (call.best.rows.size + 5 * len(call.proved)))
@kernel
def finish(metric: int, best: Collector, eps: float, proved: Array) -> None:
    for query in range(len(proved)):
        proved[query] = finish_one(metric, best, query, eps)
