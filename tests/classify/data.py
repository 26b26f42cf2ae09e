"""Small labelled sets."""

import numpy as np

PEOPLE = np.array([[180, 60], [170, 55], [150, 45], [150, 50], [160, 55], [150, 52]], float)
SEXES = ["M", "F", "F", "M", "M", "F"]
STRANGERS = np.array([[175, 40], [155, 65], [150, 45]], float)


def on_a_line(*places):
    return np.array(places, float)[:, None]


def two_gaussians(count, seed=0):
    """Unit Gaussians at −1 and +1, whose Bayes error is 0.158655."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=count)
    return (random.normal(size=count) + 2 * y - 1)[:, None], y


def blobs(count=300, classes=4, dim=3, seed=0):
    """Classes that overlap, with no two distances equal."""
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=count)
    return 1.5 * random.normal(size=(classes, dim))[y] + random.normal(size=(count, dim)), y


def for_metric(X, metric):
    """Rows that are valid under the metric, and about as near each other as `X`'s are."""
    if metric == "hamming":
        return np.packbits(X @ np.random.default_rng(0).normal(size=(X.shape[1], 256)) > 1, axis=1)
    return X[:, :2] / 10 if metric == "haversine" else X


def rare_positives(count=3000, seed=0):
    """3% of the rows are of class 1, and most of those lie among the others."""
    random = np.random.default_rng(seed)
    y = (random.random(count) < 0.03).astype(int)
    return random.normal(size=(count, 4)) + 0.9 * y[:, None], y
