"""The sample of queries for which `recall` is calibrated."""

from dataclasses import replace

import numpy as np

from annidx.api.checks.vectors import check_queries
from annidx.engine.settings import Settings
from annidx.engine.validity import to_prepared
from annidx.errors import InputError

FEWEST_QUERIES = 100
# Every checkpoint holds the sample.
_MOST_QUERIES, _MOST_VALUES = 1024, 1 << 20
_ROWS_PER_CHECK = 4096


def with_sample(settings: Settings, given: object, name: str) -> Settings:
    """The settings with a bounded sample of these queries, all of which are checked, or none."""
    if given is None:
        return replace(settings, sample_queries=None)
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
        raise
    count, dim = queries.shape
    most = min(count, _MOST_QUERIES, max(FEWEST_QUERIES, _MOST_VALUES // dim))
    sample = queries[np.random.default_rng(0).choice(count, most, replace=False)]
    return replace(settings, dim=dim, sample_queries=np.ascontiguousarray(sample))
