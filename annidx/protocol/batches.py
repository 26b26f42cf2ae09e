"""Cutting a request's batch of queries into parts, and joining the answers to those."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np

import annidx
from annidx.errors import InputError
from annidx.protocol.values import Frame, Matrix
from annidx.search.request import Request
from annidx.search.results import as_batch, by_query

_WITH_A_ROW_EACH = "q", "queries", "text", "ids", "vectors", "payloads"


def batch_sizes(request: Request, type_of: Callable[[Any], str]) -> set[int | None]:
    """How many queries each of its arguments holds, or None for one that is no batch.

    The request can be cut if there is just one size. `type_of` gives the type of a named field.
    """
    sizes = {_size_of(q, using, type_of) for using, q in request.queries.items()}
    sizes |= {_length(values) for values in (request.text, request.ids) if values is not None}
    if None not in sizes and _has_own_exclusions(request):
        sizes.add(len(request.exclude))
    return sizes


def part_of(request: Request, some: slice) -> Request:
    part = request.changed()
    for name in "q", "text", "ids", *["exclude"] * _has_own_exclusions(request):
        if (values := getattr(request, name)) is not None:
            setattr(part, name, _queries_at(values, some))
    if request.others:
        part.others = {name: _queries_at(q, some) for name, q in request.others.items()}
    return part


@contextmanager
def numbered_from(first_row: int) -> Iterator[None]:
    """Make an error about a row of some part name that row as the whole does."""
    try:
        yield
    except InputError as error:
        if first_row and error.row is not None and error.argument in (*_WITH_A_ROW_EACH, None):
            raise error.renumbered(first_row.__add__) from None
        raise


def joined(answers: list[Any]) -> Any:
    """The answer to a batch, from those to its parts."""
    if len(answers) == 1:
        return answers[0]
    if isinstance(answers[0], np.ndarray):
        return np.concatenate(answers)
    if any(isinstance(answer, list) for answer in answers):
        return list(chain.from_iterable(map(by_query, answers)))
    if len({answer.ids.shape[1] for answer in answers}) > 1:
        return as_batch(list(chain.from_iterable(map(by_query, answers))))
    arrays = zip(*((answer.distances, answer.ids, answer.eps) for answer in answers), strict=True)
    distances, ids, eps = map(np.concatenate, arrays)
    return annidx.Result(
        distances, ids, eps, lambda: [own for answer in answers for own in answer.payloads]
    )


def _size_of(q: Any, using: Any, type_of: Callable[[Any], str]) -> int | None:
    if isinstance(q, Matrix):
        return None if len(q) == 1 else len(q)
    axes, first = 0, q.values if isinstance(q, Frame) else q
    while isinstance(first, list) and first:
        axes, first = axes + 1, first[0]
    axes += 1 if isinstance(first, dict | Matrix | list) else getattr(first, "ndim", 0)
    is_one = axes < 2 or (axes == 2 and type_of(using) == "multi")
    return None if is_one else len(q)


def _length(values: Any) -> int | None:
    is_list = isinstance(values, list | set) or getattr(values, "ndim", 0) > 0
    return len(values) if is_list else None


def _has_own_exclusions(request: Request) -> bool:
    exclude = request.exclude
    is_ordered = isinstance(exclude, list | np.ndarray) and bool(_length(exclude))
    return is_ordered and _length(exclude[0]) is not None


def _queries_at(values: Any, some: slice) -> Any:
    part = (list(values) if isinstance(values, set) else values)[some]
    # A matrix of one row would be one query, and no batch.
    return [part] if isinstance(part, Matrix) and len(part) == 1 else part
