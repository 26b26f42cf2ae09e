"""Writing the quantizers and the blocks of coarse codes.

Nodes with the same number of blocks are coded together, so arrays go by node, member and axis.
Copies of a node's last member fill its last block until the end, since they change no extreme.
"""

from collections.abc import Iterator

import numpy as np

from annidx.jit.decorators import Array
from annidx.kinds.quantize import layout
from annidx.kinds.quantize.layout import BLOCK, COUNT, FIRST, IS_LEAF, WORD, Codes, Shape
from annidx.kinds.quantize.transform import chunks

SMALLEST_UNIT = 1e-30
_UP = 1.0 + layout.ROUNDING
_VALUES_AT_ONCE = 1 << 16


def _stored(values: Array) -> Array:
    """As a quantizer will hold them."""
    return values.astype(np.float32).astype(np.float64)


def _squares(values: Array) -> Array:
    return np.einsum("...j,...j->...", values, values)


def _fit_cells(members: Array, scalars: Array) -> tuple[Array, Array]:
    """A centre and a step whose 16 cells on each axis enclose all the members."""
    lowest, highest = (ends.astype(np.float64) for ends in (members.min(1), members.max(1)))
    centre = _stored(0.5 * (lowest + highest))
    reach = np.maximum(highest - centre, centre - lowest)
    step = _stored(np.maximum(reach * _UP / 8, SMALLEST_UNIT) * (reach > 0))
    scalars[layout.REST_BASE] = lowest[:, -1]
    scalars[layout.REST_UNIT] = (highest[:, -1] - lowest[:, -1]) / layout.REST_MAX
    return centre[:, :-1], step[:, :-1]


def _fit_plane(centre: Array, offsets: Array, scalars: Array) -> None:
    norms = np.sqrt(_squares(centre))
    depths = np.maximum(-np.einsum("nij,nj->ni", offsets, centre).min(axis=1), 0.0)
    scalars[layout.INWARD] = 1 / np.where(norms > 1e-10, norms * _UP, np.inf)
    scalars[layout.DEPTH] = depths * scalars[layout.INWARD] * _UP


def _quantize(members: Array, centre: Array, step: Array, scalars: Array) -> tuple[Array, ...]:
    """Each member's codes, ‖decoded − centre‖², and decoded coordinates."""
    values, varies = members[..., :-1] - centre[:, None], (step > 0).astype(np.float64)
    _fit_plane(centre, values, scalars)
    values *= 1 / np.where(varies, step, np.inf)[:, None]
    values += 8 * varies[:, None]
    codes = values.astype(np.uint8)  # The step leaves room at both ends, so none overflows.
    np.subtract(codes, 7.5, out=values)
    scalars[layout.SPREAD] = np.einsum("nij,nj->ni", np.abs(values), varies).max(axis=1)
    values *= step[:, None]
    squares = _squares(values)
    values += centre[:, None]
    return codes, squares, values


def _quantize_rests(rests: Array, scalars: Array) -> tuple[Array, Array]:
    """In whole units, and decoded."""
    base, unit = scalars[[layout.REST_BASE, layout.REST_UNIT], :, None].astype(np.float64)
    units = np.minimum((rests - base) / np.where(unit, unit, np.inf) + 0.5, layout.REST_MAX)
    return units.astype(np.uint32), base + unit * np.floor(units)


def _in_units(values: Array, most: int, units: Array) -> Array:
    units[:] = np.maximum(values.max(axis=1) * _UP / most, SMALLEST_UNIT)
    return values / units[:, None]


def _farthest_squares(
    points: Array, shape: Shape, children: Array, real: Array, decoded: Array
) -> Array:
    """From each child's decoded point to the rows below it."""
    squares = np.zeros(children.shape)
    for at in zip(*real.nonzero(), strict=True):
        below = points[shape.starts[children[at]] : shape.stops[children[at]]]
        parts = chunks(len(below), 8 * below.shape[1])
        squares[at] = max(_squares(below[part] - decoded[at]).max() for part in parts)
    return squares


def _groups(nodes: Array, width: int) -> Iterator[Array]:
    sorts = 2 * -(-nodes[:, COUNT] // BLOCK) + nodes[:, IS_LEAF]
    for sort in np.unique(sorts).tolist():
        alike, most = np.flatnonzero(sorts == sort), 1 + _VALUES_AT_ONCE // (sort * 8 * width)
        yield from np.split(alike, range(most, len(alike), most))


def encode_blocks(points: Array, means: Array, shape: Shape, into: Codes) -> None:
    """Fill the quantizers and the blocks, for the nodes that are there."""
    for group in _groups(into.nodes, points.shape[1]):
        nodes = into.nodes[group]
        counts, is_leaf = nodes[:, COUNT, None], nodes[0, IS_LEAF]
        places = np.arange(counts.max() + -counts.max() % BLOCK)
        numbers, real = nodes[:, FIRST, None] + np.minimum(places, counts - 1), places < counts
        members = (points if is_leaf else means).take(numbers, axis=0)

        scalars = np.zeros((BLOCK, len(group)), np.float32)
        centre, step = _fit_cells(members, scalars)
        codes, squares, decoded = _quantize(members, centre, step, scalars)
        rests, decoded_rests = _quantize_rests(members[..., -1], scalars)
        if is_leaf:
            decoded -= members[..., :-1]
            errors = _squares(decoded) + np.square(decoded_rests - members[..., -1])
        else:
            errors = _farthest_squares(
                points, shape, numbers, real, np.dstack([decoded, decoded_rests])
            )
        squares = _in_units(squares, layout.SQUARE_MAX, scalars[layout.SQUARE_UNIT])
        errors = _in_units(np.sqrt(errors) * _UP, layout.ERROR_MAX, scalars[layout.ERROR_UNIT])
        into.quantizers[group] = np.hstack([centre, step, scalars.T])

        factors = squares.astype(np.uint32) << layout.SQUARE_SHIFT | rests << layout.REST_SHIFT
        factors |= np.ceil(errors).astype(np.uint32)
        fours = codes.view(np.uint32)
        words = np.dstack([fours[..., ::2] | fours[..., 1::2] << 4, factors])
        words[~real] = 0
        blocks = words.reshape(len(group), -1, BLOCK, words.shape[2]).swapaxes(2, 3)
        for start, own in zip(nodes[:, WORD].tolist(), blocks, strict=True):
            into.blocks[start : start + own.size] = own.ravel()
