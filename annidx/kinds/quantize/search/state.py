"""What one call of the search kernel works on."""

import math
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper
from annidx.kernels.checksums import CODES
from annidx.kernels.collector import Collector, check_part, relax, request_part, threshold_from
from annidx.kernels.metrics import IP
from annidx.kinds.quantize.layout import BLOCK, COUNT, WORD, Codes
from annidx.kinds.quantize.search.novelty import Guide
from annidx.kinds.quantize.transform import Transform, to_radius

QueryState = np.dtype(
    [
        # The first three are distances in the space of the codes.
        ("radius", float),  # Rows beyond this cannot enter the answer.
        ("relaxed", float),  # Eps lets regions beyond this be skipped.
        ("skipped", float),  # The smallest bound of a region between the two that was skipped.
        ("margin", float),  # This and the next are from `place_query`.
        ("score", float),
        ("credit", float),  # What a probe adds to a squared bound, for each product of rest norms.
        ("novelty", float),  # At least 1, and infinite if no corner may be cut.
        ("budget", float),  # The probe's, with what the query's doubt adds.
        ("error_share", float),  # Of the codes' error bounds, to allow for. Only 1 is safe.
        ("last_row", np.int64),  # No later row can enter the answer.
    ]
)

_MOST_CREDIT = 1.8  # Rests at right angles would add 2.
LIKELY_ERROR_SHARE = 0.25
_ORDINARY_DOUBT, _FULL_DOUBT = 1.1, 1.4  # Between these, a query becomes a doubtful one.


class Probing(NamedTuple):
    """How a search by recall cuts corners."""

    probe_budget: float  # See `branches.probe`. It is negative in a search that proves its answer.
    trim: float  # The share of the squared radius that the rest is assumed to take.
    usual_radius: float  # The most for which the other two were calibrated.
    haste: float  # Minus the logarithm of the budget for a doubtful query.


class Visits(NamedTuple):
    """Leaves about to be scanned. Preparing several together hides the latency of each."""

    pairs: Array
    # The rest are from `quantize_query`.
    weights: Array
    constants: Array
    dot_units: Array


class Scanned(NamedTuple):
    """The leaf whose blocks were scanned last."""

    factors: Array
    dots: Array  # By visit and row.
    marks: Array  # By visit: a bit for each row, set if it survives.
    kept_factors: Array  # Those of one visit's survivors, side by side.
    kept_dots: Array


class LevelRun(NamedTuple):
    """A run of candidates whose next level has been read."""

    sums: Array  # For each, 16 parts of the squared gap on that level.
    trailers: Array  # The level's last word.
    # The rest are those of each one's query.
    rest_norms: Array
    credits: Array
    radii: Array


class Candidates(NamedTuple):
    """Rows that their coarse codes did not rule out, waiting to be refined."""

    pairs: Array
    squares: Array  # A floor under the squared gap on the coordinates read so far.
    nearness: Array  # Minus the squared lower bound, so that the best is the largest.


class Traversal(NamedTuple):
    """Where the search has been in the tree, and where it has yet to go."""

    seen: Array  # By query and node: whether the probe scanned this leaf.
    promise: Array  # By branch: minus the distance to each child that the probe has not taken.
    queue_keys: Array  # The probe's heap, of each open branch's best child.
    queue_items: Array
    path: Array  # By depth of the sweep: the columns of `branches`.
    active: Array  # By depth: the queries that entered.
    bounds: Array  # By depth and active query: the bound of each child.


class Job(NamedTuple):
    metric: int
    transform: Transform
    codes: Codes
    vectors: Array
    eligible: Array
    queries: Array
    best: Collector
    eps: float
    probing: Probing
    guide: Guide
    points: Array  # The queries in the space of the codes.
    rest_norms: Array  # By query: after the coarse coordinates, and after each level.
    states: Array  # Of QueryState.
    visits: Visits
    scanned: Scanned
    run: LevelRun
    candidates: Candidates
    seeds: Candidates  # The best candidates, sent ahead to set a first threshold.
    traversal: Traversal


@helper
def pair(place: int, owner: int) -> int:
    """One integer for a row or node, and the query or branch that wants it."""
    return place << 32 | owner


@helper
def as_index(number: int) -> int:
    """The lowest 31 bits. The compiler then knows not to allow for a negative index."""
    return number & 0x7FFFFFFF


@helper
def place_of(both: int) -> int:
    return as_index(both >> 32)


@helper
def owner_of(both: int) -> int:
    return as_index(both)


@helper
def _words_of(job: Job, node: Array) -> int:
    return (node[COUNT] + BLOCK - 1) // BLOCK * (2 * job.visits.weights.shape[1] + BLOCK)


@helper
def check_blocks(job: Job, query: int, node: Array) -> None:
    """Check the codes of a node's members."""
    check_part(job.best, query, CODES, job.codes.blocks, node[WORD], _words_of(job, node))


@helper
def request_blocks(job: Job, node: Array) -> None:
    request_part(job.best, CODES, job.codes.blocks, node[WORD], _words_of(job, node))


@helper
def _follow_doubt(job: Job, query: int) -> None:
    """Cut fewer corners for a query that is novel, or unusually far from its neighbours."""
    state, probing = job.states[query], job.probing
    doubt = state.novelty * max(1.0, state.radius / probing.usual_radius)
    share = min(1.0, max(0.0, doubt - _ORDINARY_DOUBT) / (_FULL_DOUBT - _ORDINARY_DOUBT))
    state.budget = probing.probe_budget * (doubt * doubt) ** 2
    if share > 0.0:
        state.budget *= math.exp(-share * (probing.haste + math.log(probing.probe_budget)))
    state.error_share = min(1.0, LIKELY_ERROR_SHARE * doubt)
    # What makes a query unusually far from its neighbours may lie in the coarse part alone.
    usual = min(state.radius, probing.usual_radius)
    credit = probing.trim * (usual / max(job.rest_norms[query, 0], 1e-30)) ** 2
    state.credit = (1.0 - share) * min(credit, _MOST_CREDIT)


@helper
def follow_threshold(job: Job, query: int) -> None:
    """Bring the query's state up to date with the collector."""
    state, best, size = job.states[query], job.best, len(job.vectors)
    last = threshold_from(best, query, size)
    state.last_row = size
    if job.probing.probe_budget < 0.0:  # Only a proof must find every tie that comes earlier.
        if last == 0.0 and job.metric != IP:  # Nothing is nearer, and copies can be many.
            state.last_row = best.rows[query, 0] - best.base
        last = threshold_from(best, query, 0)
    state.radius = to_radius(job.metric, job.transform, state.margin, state.score, last)
    state.relaxed = state.radius
    if state.novelty < math.inf and last < math.inf:
        _follow_doubt(job, query)
    if job.eps > 0.0 and last < math.inf:
        relaxed = relax(job.metric, last, job.eps)
        state.relaxed = to_radius(job.metric, job.transform, state.margin, state.score, relaxed)


@helper
def skips(job: Job, query: int, bound: float) -> bool:
    """Whether to skip a region with this bound, which is recorded if only eps allows it."""
    state = job.states[query]
    if bound <= state.relaxed:
        return False
    if bound <= state.radius:
        state.skipped = min(state.skipped, bound)
    return True
