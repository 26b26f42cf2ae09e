"""Reciprocal rank fusion of a vector search and a text search."""

from collections.abc import Hashable, Sequence

_DAMPING = 60
_LEAST_DEPTH = 100


def default_depth(stop: int) -> int:
    """How many of each search to fuse, to give the ranks up to `stop`."""
    return max(_LEAST_DEPTH, stop)


def fuse(
    by_vector: Sequence[Hashable], by_text: Sequence[Hashable], weight: float
) -> list[tuple[float, int]]:
    """A score for each distinct key, best first, with its place in the two lists taken together.

    Of a key's two places, it gives the one that added more. Ties go to the vector search.
    """
    fused = {key: (weight / (_DAMPING + at + 1), at) for at, key in enumerate(by_vector)}
    for at, key in enumerate(by_text):
        share, place = (1 - weight) / (_DAMPING + at + 1), len(by_vector) + at
        if (other := fused.get(key)) is not None:
            share, place = share + other[0], place if share > other[0] else other[1]
        fused[key] = share, place
    return sorted(fused.values(), key=lambda entry: -entry[0])
