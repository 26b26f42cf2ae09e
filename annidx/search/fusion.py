"""Reciprocal rank fusion of a vector search and a text search."""

from collections.abc import Hashable, Sequence
from itertools import count, islice
from operator import itemgetter
from sys import maxsize

_DAMPING = 60
_LEAST_DEPTH = 100


def default_depth(stop: int) -> int:
    """How many of each search to fuse, to give the ranks up to `stop`."""
    return max(_LEAST_DEPTH, stop)


def fuse(
    by_vector: Sequence[Hashable], by_text: Sequence[Hashable], weight: float, stop: int = maxsize
) -> list[tuple[float, int]]:
    """The scores of the best `stop` keys, each with its place in the two lists taken together.

    Of a key's two places, it gives the one that added more. Ties go to the vector search.
    """
    only_in_text, fused = dict(zip(by_text, count())), []
    # A key that one list alone holds cannot pass those before it there.
    for at, key in enumerate(by_vector):
        if key in only_in_text:
            other = only_in_text.pop(key)
            near, matching = weight / (_DAMPING + at + 1), (1 - weight) / (_DAMPING + other + 1)
            fused.append((near + matching, len(by_vector) + other if matching > near else at))
        elif at < stop:
            fused.append((weight / (_DAMPING + at + 1), at))
    for at in islice(only_in_text.values(), stop):
        fused.append(((1 - weight) / (_DAMPING + at + 1), len(by_vector) + at))
    return sorted(fused, key=itemgetter(0), reverse=True)[:stop]
