"""scikit-learn's neighbour estimators, with annidx doing the search.

They are subclasses of scikit-learn's own, so they keep its parameters and rules. Those that find k
neighbours add `eps` and `recall`. What annidx does not serve is left to scikit-learn, and `engine_`
says which ran.
"""

from annidx.errors import needs_extra

with needs_extra("sklearn"):
    from sklearn import neighbors as _theirs

    from annidx.sklearn.mixins import KSearch, RadiusSearch, with_accuracy

__all__ = [
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "RadiusNeighborsClassifier",
    "RadiusNeighborsRegressor",
    "RadiusNeighborsTransformer",
]


@with_accuracy
class NearestNeighbors(KSearch, RadiusSearch, _theirs.NearestNeighbors):
    """`sklearn.neighbors.NearestNeighbors`, with `eps` and `recall` as in `Index.search`."""


@with_accuracy
class KNeighborsClassifier(KSearch, _theirs.KNeighborsClassifier):
    """`sklearn.neighbors.KNeighborsClassifier`, with `eps` and `recall` as in `Index.search`."""


@with_accuracy
class KNeighborsRegressor(KSearch, _theirs.KNeighborsRegressor):
    """`sklearn.neighbors.KNeighborsRegressor`, with `eps` and `recall` as in `Index.search`."""


@with_accuracy
class KNeighborsTransformer(KSearch, _theirs.KNeighborsTransformer):
    """`sklearn.neighbors.KNeighborsTransformer`, with `eps` and `recall` as in `Index.search`."""


@with_accuracy
class LocalOutlierFactor(KSearch, _theirs.LocalOutlierFactor):
    """`sklearn.neighbors.LocalOutlierFactor`, with `eps` and `recall` as in `Index.search`."""


class RadiusNeighborsClassifier(RadiusSearch, _theirs.RadiusNeighborsClassifier):
    """`sklearn.neighbors.RadiusNeighborsClassifier`. A search by radius is always exact."""


class RadiusNeighborsRegressor(RadiusSearch, _theirs.RadiusNeighborsRegressor):
    """`sklearn.neighbors.RadiusNeighborsRegressor`. A search by radius is always exact."""


class RadiusNeighborsTransformer(RadiusSearch, _theirs.RadiusNeighborsTransformer):
    """`sklearn.neighbors.RadiusNeighborsTransformer`. A search by radius is always exact."""
