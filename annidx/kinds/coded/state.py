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
GAUGES = 5

QUERY_BITS = 32  # A row or leaf, and the query that wants it, share one integer.
QUERY_MASK = 2**QUERY_BITS - 1


class Visits(NamedTuple):
    """Leaves about to be scanned. Preparing several together hides the latency of each."""

    pairs: Array
    weights: Array
    terms: Array  # From `heads.aim`.


class Pool(NamedTuple):
    """Rows that their heads did not rule out, waiting to be refined."""

    pairs: Array
    squares: Array  # A floor under the squared gap on the coordinates read so far.
    nearness: Array  # Minus the squared lower bound, so that the best is the largest.


class Job(NamedTuple):
    metric: int
    space: Space
    codes: Codes
    vectors: Array
    eligible: Array
    queries: Array
    best: Best
    eps: float
    # A search by recall assumes that tails are not parallel, and that most slack goes unused.
    tail_credit: float  # 2 · (1 − the cosine assumed between tails); 0 is safe.
    slack_share: float  # 1 is safe.
    points: Array
    tails: Array
    gauges: Array
    visits: Visits
    pool: Pool


@helper
def follow_limit(job: Job, query: int) -> None:
    """Bring the query's gauges up to date with the collector."""
    gauges, reach = job.gauges[query], limit(job.best, query)
    margin, score = gauges[MARGIN], gauges[SCORE]
    gauges[REACH] = gauges[RELAXED] = to_space(job.metric, job.space, margin, score, reach)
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
