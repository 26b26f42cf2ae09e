"""scikit-learn's neighbour estimators, with annidx doing the search.

They keep scikit-learn's parameters and rules, and add `eps` and `recall`. `algorithm` picks the
kind of index: "brute" is `flat`, "kd_tree" is `bbd` and "ball_tree" is `ring`.
"""

from annidx.errors import needs_extra

with needs_extra("sklearn"):
    from sklearn import neighbors as _theirs

    from annidx.sklearn.classifier import KNeighborsClassifier
    from annidx.sklearn.unsupervised import KNeighborsTransformer, NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsTransformer", "NearestNeighbors"]

# Some of imbalanced-learn's samplers tell these two by `isinstance`.
_theirs.KNeighborsClassifier.register(KNeighborsClassifier)
_theirs.NearestNeighbors.register(NearestNeighbors)
