import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annidx.jit.decorators import kernel
from annidx.kernels.collector import FOUND, THRESHOLD, discard, finish, new_collector, offer, relax
from annidx.kernels.metrics import IP, L2

gap_lists = st.lists(st.sampled_from([-2.0, 0.0, 1.0, 1.5, 3.0]) | st.floats(-4, 4), max_size=30)


@kernel
def fill(best, query, gaps, bounds):
    for row in range(len(gaps)):
        offer(best, query, gaps[row], row)
    for bound in bounds:
        discard(best, query, bound)


@kernel
def relaxed(metric, reach, eps):
    return relax(metric, reach, eps)


def collect(best, gaps, bounds=(), metric=L2, eps=np.inf):
    """Fill the last query alone, and return its (distance, row) pairs and its certificate."""
    fill(best, len(best.tally) - 1, np.array(gaps, float), np.array(bounds, float))
    proved = np.empty(len(best.tally))
    finish(metric, best, eps, proved)
    assert not best.tally[:-1, FOUND].any()
    pairs = list(zip(best.distances[-1], best.rows[-1], strict=True))
    return pairs[: int(best.tally[-1, FOUND])], proved[-1]


def nearest(gaps, k, radius=np.inf, base=0):
    return sorted((gap, base + row) for row, gap in enumerate(gaps) if gap <= radius)[:k]


@given(gap_lists, st.integers(1, 8))
def test_the_k_nearest_are_kept_and_ties_go_to_the_first_offered(gaps, k):
    best = new_collector(2, k)._replace(base=100)
    assert collect(best, gaps) == (nearest(gaps, k, base=100), 0.0)
    assert best.tally[-1, THRESHOLD] == np.nextafter(
        sorted(gaps)[k - 1] if len(gaps) >= k else np.inf, np.inf
    )


@given(gap_lists, st.integers(0, 8), st.sampled_from([-2.0, 0.0, 1.5, np.inf]))
def test_a_radius_is_inclusive_and_a_count_ignores_k(gaps, k, radius):
    counter = new_collector(2, k, radius, count=True)
    assert collect(counter, gaps)[0] == nearest(gaps, k, radius)
    assert counter[2][-1, FOUND] == sum(gap <= radius for gap in gaps)
    assert collect(new_collector(2, k + 1, radius), gaps)[0] == nearest(gaps, k + 1, radius)


@pytest.mark.parametrize(
    ("metric", "last", "bounds", "eps", "proved"),
    [
        (L2, 3.0, [], 1.0, 0.0),
        (L2, 3.0, [3.0], 1.0, 0.0),
        (L2, 3.0, [2.5, 2.0, 9.0], 1.0, 0.5),
        (L2, 3.0, [2.0], 0.25, 0.25),
        (L2, 3.0, [0.0], np.inf, np.inf),
        (L2, 0.0, [-1.0], np.inf, 0.0),
        (IP, -2.0, [-3.0], 1.0, 0.5),
        (IP, -2.0, [-1.0], 1.0, 0.0),
        (IP, 2.0, [2.0], 1.0, 0.0),
        (IP, 2.0, [1.0], np.inf, np.inf),
    ],
)
def test_the_certificate_follows_the_smallest_discarded_bound(metric, last, bounds, eps, proved):
    assert collect(new_collector(1, 2), [last - 1, last], bounds, metric, eps)[1] == proved


def test_eps_shrinks_a_distance_and_raises_only_a_positive_score():
    assert [relaxed(L2, reach, 0.5) for reach in (0.0, 3.0, np.inf)] == [0.0, 2.0, np.inf]
    assert [relaxed(IP, reach, 0.5) for reach in (-2.0, 3.0, np.inf)] == [-3.0, 3.0, np.inf]
