"""What one call of the search kernel works on."""

import math
from typing import NamedTuple

from annidx.kernels.best import Best, limit, relax
from annidx.kernels.compiler import Array, helper
from annidx.kinds.coded.layout import Codes
from annidx.kinds.coded.space import Space, to_space

# Columns of `Job.gauges`. The first three are distances in the space of the codes.
REACH = 0  # Rows beyond this cannot enter the answer.
RELAXED = 1  # Eps lets regions beyond this be skipped.
SKIPPED = 2  # The smallest bound of a region between the two that was skipped.
MARGIN, SCORE = 3, 4  # From `place_query`.
CREDIT = 5  # What a search by recall adds to a squared bound, for each product of tail norms.
GAUGES = 6

_MOST_CREDIT = 1.8  # Tails at right angles would add 2.


class Visits(NamedTuple):
    """Leaves about to be scanned. Preparing several together hides the latency of each."""

    pairs: Array
    weights: Array
    terms: Array  # From `heads.aim`.


class Sifted(NamedTuple):
    """The leaf last put through the sieve."""

    facts: Array
    dots: Array  # By visit and row.
    marks: Array  # By visit: a bit for each row, set if it survives.
    kept_facts: Array  # Those of one visit's survivors, side by side.
    kept_dots: Array


class Reading(NamedTuple):
    """A run of pooled rows whose next line has been read."""

    sums: Array  # For each, 16 parts of the squared gap on that line.
    trailers: Array  # The line's last word.
    own: Array  # Of each one's query: the tail, the credit and the reach.


class Pool(NamedTuple):
    """Rows that their heads did not rule out, waiting to be refined."""

    pairs: Array
    squares: Array  # A floor under the squared gap on the coordinates read so far.
    nearness: Array  # Minus the squared lower bound, so that the best is the largest.


class Walk(NamedTuple):
    """Where the search has been in the tree, and where it has yet to go."""

    seen: Array  # By query and node: whether the probe scanned this leaf.
    promise: Array  # By branch: minus the distance to each child that the probe has not taken.
    queue_keys: Array  # The probe's heap, of each open branch's best child.
    queue_items: Array
    path: Array  # By level of the sweep: the first child, the next, the end, the active queries.
    active: Array  # By level: those queries.
    bounds: Array  # By level and active query: the bound of each child.


class Job(NamedTuple):
    metric: int
    space: Space
    codes: Codes
    vectors: Array
    eligible: Array
    queries: Array
    best: Best
    eps: float
    # A search by recall assumes that tails use up some of the reach, and that slack goes unused.
    trim: float  # The share of the squared reach left to the tail; 0 is safe.
    slack_share: float  # 1 is safe.
    points: Array
    tails: Array
    gauges: Array
    visits: Visits
    sifted: Sifted
    reading: Reading
    pool: Pool
    vanguard: Pool  # The best of a pool, sent ahead to set a first limit.
    walk: Walk


@helper
def pair(place: int, owner: int) -> int:
    """One integer for a row or node, and the query or branch that wants it."""
    return place << 32 | owner


@helper
def as_index(number: int) -> int:
    """The lowest 31 bits. The compiler then knows not to allow for a negative index."""
    return number & 0x7FFFFFFF


@helper
def unpair(both: int) -> tuple[int, int]:
    return as_index(both >> 32), as_index(both)


@helper
def follow_limit(job: Job, query: int) -> None:
    """Bring the query's gauges up to date with the collector."""
    gauges, reach = job.gauges[query], limit(job.best, query)
    margin, score = gauges[MARGIN], gauges[SCORE]
    gauges[REACH] = gauges[RELAXED] = to_space(job.metric, job.space, margin, score, reach)
    if job.trim > 0.0 and reach < math.inf:
        credit = job.trim * (gauges[REACH] / max(job.tails[query, 0], 1e-30)) ** 2
        gauges[CREDIT] = min(credit, _MOST_CREDIT)
    if job.eps > 0.0 and reach < math.inf:
        relaxed = relax(job.metric, reach, job.eps)
        gauges[RELAXED] = to_space(job.metric, job.space, margin, score, relaxed)


@helper
def skips(job: Job, query: int, bound: float) -> bool:
    """Whether to skip a region with this bound, which is recorded if only eps allows it."""
    gauges = job.gauges[query]
    if bound <= gauges[RELAXED]:
        return False
    if bound <= gauges[REACH]:
        gauges[SKIPPED] = min(gauges[SKIPPED], bound)
    return True
