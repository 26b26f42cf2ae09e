"""Finding the cheapest setting at which a peer reaches a recall, and racing annidx against that."""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench.harness.approximate import Peer
from bench.harness.data import Array, Dataset, cached
from bench.harness.timing import Searcher
from bench.harness.truth import K, recall_of

QUERIES = 1000
"""Recall is measured on this many of the first queries."""

_LADDER = sorted({round(1.12**step) for step in range(88)})
_STRIDE = 6
_HOPELESS_SECONDS = 0.003  # For one query. An exact search takes about as long.


class Tuned(NamedTuple):
    searcher: Searcher
    recall: float
    setting: int | None = None


def delivered(searcher: Searcher, batch: int, score: Callable[[Array], float]) -> float:
    """annidx's recall, in calls made just as they are timed."""
    search, inputs = searcher.side(batch)
    return score(np.vstack([search(queries).ids for queries in inputs[: max(1, QUERIES // batch)]]))


def tune(
    peer: Peer,
    wanted: float,
    k: int = K,
    within: tuple[Dataset, Callable[[Array], float]] | None = None,
) -> Tuned:
    """The least setting that reaches the recall or, failing that, the last one that was tried.

    Under a filter, `within` gives the eligible rows as a set, and the recall of some answers.
    """
    data, score = within or (peer.data, lambda rows: recall_of(peer.data, rows))

    def trial(setting: int) -> Any:
        def write(path: Any) -> None:
            peer.search(peer.queries[:1], k, setting)  # Loads it.
            start = time.process_time()
            rows = peer.search(peer.queries[:QUERIES], k, setting)
            seconds = (time.process_time() - start) / len(rows)
            path.write_text(json.dumps([score(rows), seconds]))

        name = f"{peer.name}/{data.fingerprint}-k{k}-{setting}.json"
        return json.loads(cached(name, write, quiet=True).read_text())

    ladder = [setting for setting in _LADDER if setting in peer.settings(k)]
    low, high = -1, 0
    while trial(ladder[high])[0] < wanted:
        is_hopeless = within is None and trial(ladder[high])[1] > _HOPELESS_SECONDS
        if is_hopeless or high == len(ladder) - 1:
            low = high - 1
            break
        low, high = high, min(high + _STRIDE, len(ladder) - 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if trial(ladder[middle])[0] < wanted else (low, middle)
    return Tuned(peer.searcher(ladder[high], k), trial(ladder[high])[0], ladder[high])
