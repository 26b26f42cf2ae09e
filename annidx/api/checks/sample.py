"""The sample of queries for which `recall` is calibrated."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from annidx.api.checks.vectors import check_queries, is_sliceable
from annidx.engine.settings import Settings
from annidx.engine.validity import to_prepared
from annidx.errors import InputError

FEWEST_QUERIES = 100
# Every checkpoint holds the sample.
_MOST_QUERIES, _MOST_VALUES = 1024, 1 << 20
_ROWS_PER_CHECK, _MOST_CHECKED = 4096, 1 << 27


def with_sample(settings: Settings, given: Any, name: str) -> Settings:
    """The settings with a bounded sample of these queries, or with none."""
    if given is None:
        return replace(settings, sample_queries=None)
    if settings.field_type.is_ragged:
        problem = f"a {settings.field_type.name} field judges each query alone, and takes no sample"
        raise InputError(problem, argument=name)
    chosen = None
    if is_sliceable(given) and len(given.shape) == 2 and math.prod(given.shape) > _MOST_CHECKED:
        # Reading them all could take hours, so only those that are kept are checked.
        count = given.shape[0]
        chosen = np.sort(np.random.default_rng(0).choice(count, min(count, _MOST_QUERIES), False))
        given = np.array([given[row] for row in chosen.tolist()])
    try:
        queries = np.atleast_2d(check_queries(given, settings))
        for start in range(0, len(queries), _ROWS_PER_CHECK):
            to_prepared(queries[start : start + _ROWS_PER_CHECK], settings.metric, start)
        if len(queries) < FEWEST_QUERIES:
            raise InputError(
                f"calibrating takes at least {FEWEST_QUERIES} queries, not {len(queries)}"
            )
    except InputError as error:
        error.argument = name
        raise error if chosen is None else error.renumbered(chosen.__getitem__) from None
    count, dim = queries.shape
    most = min(count, _MOST_QUERIES, max(FEWEST_QUERIES, _MOST_VALUES // dim))
    sample = queries[np.random.default_rng(0).choice(count, most, replace=False)]
    return replace(settings, dim=dim, sample_queries=np.ascontiguousarray(sample))
