"""What `KNNClassifier.decide` returns."""

from dataclasses import dataclass
from typing import Any

from annidx.classify.features import Array
from annidx.payloads.frames import to_frame


@dataclass(frozen=True, eq=False)
class Decision:
    """The answers to some queries and their grounds, with a row for each query."""

    __module__ = "annidx"  # Pickles name it by its public home.

    labels: Array
    """The best guess, also where it is rejected."""
    rejected: Array
    """Whether a rule rejects the row."""
    reasons: Array
    """The first rule that rejects: "distance", "tie", "confidence", or "" for none."""
    proba: Array
    """Each class's share of the vote, in the order of `classes`."""
    distances: Array
    """The distances to the neighbours, nearest first, in scaled units."""
    ids: Array
    """The neighbours' row numbers in the training data."""
    classes: Array
    """The model's `classes_`."""

    def to_frame(self) -> Any:
        """Make a pandas frame with a row for each query.

        Returns:
            The columns `label`, `rejected`, `reason`, `confidence`, the nearest neighbour's
                `distance`, and each class's share, named as in `p(cat)`.

        Examples:
            >>> model = annidx.KNNClassifier(k=1).fit([[0], [9]], ["cat", "dog"])
            >>> list(model.decide([[2]]).to_frame())
            ['label', 'rejected', 'reason', 'confidence', 'distance', 'p(cat)', 'p(dog)']
        """
        columns = {"label": self.labels, "rejected": self.rejected, "reason": self.reasons}
        columns |= {"confidence": self.proba.max(axis=1), "distance": self.distances[:, 0]}
        names = (f"p({label})" for label in self.classes.tolist())
        return to_frame(columns | dict(zip(names, self.proba.T, strict=True)))
