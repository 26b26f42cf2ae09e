"""Warnings that reject rules or calibration rows do not suit the model that they are given to."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from annidx.classify.cautions import caution
from annidx.classify.features import Array
from annidx.classify.neighbors import Neighbors
from annidx.classify.thresholds import Rule

_SAMPLE, _FEWEST = 200, 20


def warn_of_misfit_rules(
    min_confidence: float | None,
    reject_distance: float | None,
    settings: Mapping[str, Any],
    neighbors: Neighbors,
    threads: int | None,
) -> None:
    """A rule from `thresholds` knows its settings. A plain distance is tried on some rows."""
    chosen_under: dict[str, Any] = {}
    for rule in min_confidence, reject_distance:
        if isinstance(rule, Rule):
            chosen_under |= rule.settings
    if differing := [name for name, value in chosen_under.items() if settings[name] != value]:
        then, now = (
            ", ".join(f"{name}={values[name]!r}" for name in differing)
            for values in (chosen_under, settings)
        )
        caution(
            f"the reject rules were chosen under {then}, but this model has {now}, so they will "
            "not give the rates that were asked; with max_error or max_reject, fit chooses its own"
        )
    if isinstance(reject_distance, Rule) or reject_distance in (None, math.inf):
        return
    if len(neighbors.ids) >= _FEWEST:
        usual = _usual_distances(neighbors, threads)
        if (share := np.mean(usual >= reject_distance)) > 0.5:
            caution(
                f"reject_distance={reject_distance:g} would reject about {share:.0%} of the "
                f"training rows, whose median distance to a neighbour is {np.median(usual):.4g} "
                f"under scale={settings['scale']!r}; was it chosen under another scale or metric?"
            )


def warn_of_fitted_rows(nearest: Array, neighbors: Neighbors, threads: int | None) -> None:
    """Discrete rows often coincide, so compare with how often the training rows themselves do."""
    copies = np.count_nonzero(nearest == 0)
    if not copies or neighbors.metric == "ip" or len(neighbors.ids) < 2:
        return
    usual, share = _usual_distances(neighbors, threads) == 0, copies / len(nearest)
    pooled = (copies + usual.sum()) / (len(nearest) + len(usual))
    deviation = math.sqrt(pooled * (1 - pooled) * (1 / len(nearest) + 1 / len(usual)))
    if share - usual.mean() > 3 * deviation:
        caution(
            f"{copies:,} of the {len(nearest):,} calibration rows are also training rows; the "
            "guarantee of predict_set holds only if calibrate is given rows that were not fitted"
        )


def _usual_distances(neighbors: Neighbors, threads: int | None) -> Array:
    """From a sample of the rows to their nearest others."""
    count = min(_SAMPLE, len(neighbors.ids))
    ids = np.random.default_rng(0).choice(neighbors.ids, count, replace=False)
    return neighbors.nearest_others(ids, 1, threads=threads).distances[:, 0]
