"""`diagnose`: how hard some vectors are to search, before any index is built."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from annidx.api.checks.arguments import check_settings
from annidx.api.checks.columns import looks_like
from annidx.api.checks.streams import read_stream
from annidx.api.checks.vectors import Vectors
from annidx.engine.rows import PIECE_BYTES
from annidx.engine.settings import Settings
from annidx.errors import InputError
from annidx.jit.decorators import Array
from annidx.kinds.auto import SAMPLE_ROWS, choose_name
from annidx.kinds.survey import sample_rows, survey

_MOST_ROWS, _MOST_VALUES, _PROBES = 1 << 16, 1 << 23, 256


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """What a sample says about some vectors. Copies of a vector count as one point.

    Under `ip`, whose scores have no ratios, the figures are those of `l2`.

    Attributes:
        intrinsic_dim: The number of dimensions that the data fills around a point; 0 for a single
            point. It is an underestimate above about 10.
        contrast: The mean of `typical` over the mean of `nearest`. Near 1, all distances crowd
            together, and no tree can prune.
        kind: The kind that "auto" picks.
        nearest: The distances from up to 256 points to their nearest neighbours in the sample.
        typical: The distances from those points to random others.
    """

    __module__ = "annidx"  # Pickles name it by its public home.

    intrinsic_dim: float
    contrast: float
    kind: str
    nearest: Array = field(repr=False)
    typical: Array = field(repr=False)


def diagnose(vectors: ArrayLike, *, metric: str = "l2") -> Diagnosis:
    """Estimate how hard some vectors are to search. The same vectors give the same answer.

    Args:
        vectors: Dense vectors. Every row is checked, and up to 65,536 are measured.
        metric: The metric that they will be searched under.

    Returns:
        Their intrinsic dimension, their contrast, and the kind that "auto" would pick.

    Examples:
        >>> rng = np.random.default_rng(0)
        >>> sheet = rng.random((2000, 2)) @ rng.normal(size=(2, 50))
        >>> round(annidx.diagnose(sheet).intrinsic_dim)
        2
    """
    if isinstance(vectors, Iterator):
        vectors = read_stream(vectors, None).vectors
    if (field_type := looks_like(vectors)) != "dense":
        raise InputError(f"diagnose takes dense vectors, not {field_type} ones", argument="vectors")
    given = Vectors(vectors)
    if not len(given):
        raise InputError("vectors is empty, so there is nothing to diagnose")
    settings = given.settle(check_settings("auto", metric, None, int, None, None))
    assert settings.dim is not None
    most = min(_MOST_ROWS, max(SAMPLE_ROWS, _MOST_VALUES // settings.dim))
    sample, for_auto = _gather(given, settings, [most, SAMPLE_ROWS])
    found = survey(sample, settings.metric, _PROBES)
    return Diagnosis(
        intrinsic_dim=found.fine_dim,
        contrast=float(found.typical.mean() / found.nearest.mean()) if len(found.nearest) else 1.0,
        kind=choose_name(len(given), settings.dim, settings.metric, lambda: for_auto),
        nearest=found.nearest,
        typical=found.typical,
    )


def _gather(given: Vectors, settings: Settings, sizes: list[int]) -> list[Array]:
    """A sample of each size, in the stored dtype, from one pass that checks every row."""
    wanted = [sample_rows(len(given), size) for size in sizes]
    samples: list[list[Array]] = [[] for _ in sizes]
    step = 1 + PIECE_BYTES // settings.row_bytes
    for start in range(0, len(given), step):
        piece = given.stored(start, min(start + step, len(given)), settings)
        for sample, rows in zip(samples, wanted, strict=True):
            sample.append(piece[rows[(start <= rows) & (rows < start + step)] - start])
    return [np.concatenate(sample) for sample in samples]
