"""The stored arrays of a quantized tree. This is part of the file format.

Each *member* of a node (a row of a leaf, or a child of a branch) is stored as a *decoded point*
and an *error bound*, within which of that point all of the member's rows lie. For coarse coordinate
j the point is centre[j] + step[j] · (code − 7.5), and its last coordinate is the rest norm.

nodes        int64 (nodes, 4), the columns below. All branches come first, the root at 0, and the
             children of a branch are all branches or all leaves.
quantizers   float32 (nodes, 2·coarse_dim + 16): the centre, the step, then the scalars below.
blocks       uint32. For each 16 members, coarse_dim/8 groups of 16 words of codes (see
             `kernels.nibbles`), then 16 words of factors: from the top, 14 bits of
             ‖step · (code − 7.5)‖² rounded down, 10 bits of rest norm, and 8 bits of error bound
             rounded up, each in the quantizer's unit.
levels       uint32 (levels, rows, 16). Sixty int8 coordinates, then the upper halves of two
             float32s: their scale, and the norm of all that follows them.
rerank_rate  float64 (1,): the share of the rows that trial queries could not rule out by codes.

Three are stored under other names: `frames`, `lines` and `leak`.
"""

from typing import NamedTuple

from annidx.jit.decorators import Array

STORED_CODES, STORED_RERANK_RATE = ("nodes", "frames", "blocks", "lines"), "leak"

FAN_OUT = 64
BLOCK = 16
LEVEL_DIM = 60

# Columns of `nodes`. FIRST is a row in a leaf, a node in a branch; WORD is a place in `blocks`.
FIRST, COUNT, WORD, IS_LEAF = range(4)

# Scalars of a quantizer. SPREAD is the largest Σ|code − 7.5|, which bounds the weights' error.
SQUARE_UNIT, REST_BASE, REST_UNIT, ERROR_UNIT, SPREAD = range(5)
# Every member x has ⟨centre − x, centre⟩ · INWARD ≤ DEPTH, where INWARD ≤ 1 / ‖centre‖.
INWARD, DEPTH = 5, 6
SQUARE_SHIFT, REST_SHIFT = 18, 8
SQUARE_MAX, REST_MAX, ERROR_MAX = 2**14 - 1, 2**10 - 1, 2**8 - 1

# Relative room for the float32 arithmetic that compares a bound with a threshold.
ROUNDING = 2.0**-16


class Shape(NamedTuple):
    """A tree before it is coded. Children are contiguous, and divide their parent's rows."""

    first_children: Array
    child_counts: Array  # 0 for a leaf.
    starts: Array
    stops: Array


class Codes(NamedTuple):
    nodes: Array
    quantizers: Array
    blocks: Array
    levels: Array
