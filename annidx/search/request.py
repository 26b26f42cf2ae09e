"""One search with all its options, which every way in builds and any index answers.

A request checks all that needs no index, once, when it is made: each value, and which options go
together. It can then be pickled, sent to shards, and copied with `changed`.
"""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from reprlib import repr as brief
from typing import Any, Final, Self

from annidx.engine.limits import MAX_EXCLUDED, MAX_OFFSET, MAX_TEXT_QUERIES, MAX_VECTOR_FIELDS
from annidx.errors import InputError
from annidx.payloads.filter_parser import parse_filter
from annidx.search import options
from annidx.text.query import MATCHES

DEFAULT_K = 10
FUSIONS = "rank", "score"
DEFAULT_FUSION: Final = "score"
_EVEN, _TEXT, _MOST_WEIGHT = 0.5, "text", 1e100


@dataclass(slots=True, kw_only=True)
class Request:
    """The options mean what they do in `Index.search` and its siblings."""

    q: Any = None
    ids: Any = None
    """Stored items as the queries, in place of `q`. Each is left out of its own answer."""
    using: Any = None
    """The vector field of `q` or `ids`. None is the first."""
    others: Any = None
    """In a fused search, and in no other, a dict of the queries for any further fields."""
    text: Any = None
    k: Any = None
    """None means `DEFAULT_K` or, with a radius, all within it."""
    radius: Any = None
    eps: Any = 0.0
    recall: Any = None
    where: Any = None
    among: Any = None
    exclude: Any = None
    group_by: Any = None
    offset: Any = 0
    max_distance: Any = None
    diversity: Any = None
    match: Any = None
    fusion: Any = None
    weight: Any = None
    weights: Any = None
    depth: Any = None
    statistics: Any = None
    threads: Any = None
    progress: bool = False

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combination()

    def changed(self, **values: Any) -> Self:
        """A copy with other values, which the caller vouches for."""
        request = object.__new__(type(self))  # `copy.copy` takes five times as long.
        for name in self.__slots__:
            setattr(request, name, getattr(self, name))
        for name, value in values.items():
            setattr(request, name, value)
        return request

    @property
    def is_hybrid(self) -> bool:
        """Whether it fuses searches."""
        return self.others is not None or (self.text is not None and self.q is not None)

    @property
    def queries(self) -> dict[Any, Any]:
        """The query vectors, by field."""
        return {} if self.q is None else {self.using: self.q, **(self.others or {})}

    @property
    def shares(self) -> list[float]:
        """The weight of each of the `queries`, and then of the text. They add up to 1."""
        if self.others is None:
            weight = _EVEN if self.weight is None else self.weight
            return [weight, 1 - weight]
        weights = [(self.weights or {}).get(name, 1.0) for name in self._fused_names]
        return [weight / sum(weights) for weight in weights]

    @property
    def _fused_names(self) -> list[str]:
        return [*self.queries, *([] if self.text is None else [_TEXT])]

    def query_at(self, at: int) -> Self:
        """For one query of a batch, by vector or by text alone."""
        if self.text is None:
            batch = self.q.tocsr() if hasattr(self.q, "tocsr") else self.q  # Some cannot be sliced.
            return self.changed(q=batch[at : at + 1])
        return self.changed(text=self.text[at])

    @property
    def is_refined(self) -> bool:
        """Whether `annidx.search.refining` must answer it."""
        return self.max_distance is not None or self.diversity is not None

    @property
    def ranks(self) -> slice:
        """The ranks that are wanted, counted from 0."""
        return slice(self.offset, None if self.k is None else self.offset + self.k)

    @property
    def expected_fields(self) -> list[str]:
        """Those that it names, and that some item should have."""
        grouped = [] if self.group_by is None else [self.group_by]
        return [*(() if self.where is None else self.where.expected), *grouped]

    @property
    def passes_over_items(self) -> bool:
        """Whether some of the best eligible items may have to be left out."""
        return self.exclude is not None or self.group_by is not None or self.offset > 0

    def _check_values(self) -> None:
        # The usual values are recognised without a call, since a search can take microseconds.
        if self.k is None:
            self.k = DEFAULT_K if self.radius is None else None
        elif type(self.k) is not int or self.k < 1:
            self.k = options.positive("k", self.k)
        if type(self.eps) is not float or self.eps or self.recall is not None:
            self.eps, self.recall = options.check_accuracy(self.eps, self.recall)
        if type(self.offset) is not int or self.offset:
            if not (options.is_whole(self.offset) and 0 <= self.offset <= MAX_OFFSET):
                wanted = f"a whole number from 0 to {MAX_OFFSET:,}"
                raise options.must_be("offset", wanted, self.offset)
            self.offset = int(self.offset)
        if self.radius is not None:
            self.radius = _reach("radius", self.radius)
        if self.max_distance is not None:
            self.max_distance = _reach("max_distance", self.max_distance)
        if self.diversity is not None:
            self.diversity = _share("diversity", self.diversity)
        if self.where is not None:
            self.where = parse_filter(self.where)
        if self.ids is not None:
            self.ids = options.bounded("ids", self.ids)
        if self.text is not None:
            self.text = options.bounded("text", self.text, MAX_TEXT_QUERIES)
        if self.among is not None:
            self.among = options.bounded("among", self.among)
        if self.exclude is not None:
            self.exclude = options.bounded("exclude", self.exclude, MAX_EXCLUDED)
        if self.group_by is not None:
            self.group_by = options.check_field("group_by", self.group_by)
        if self.match is not None:
            self.match = options.one_of("match", self.match, MATCHES)
        if self.fusion is not None:
            self.fusion = options.one_of("fusion", self.fusion, FUSIONS)
        if self.weight is not None:
            self.weight = _share("weight", self.weight)
        if self.using is not None and not isinstance(self.using, str):
            raise options.must_be("using", "the name of a vector field", self.using)
        if self.weights is not None:
            self.weights = self._checked_weights()
        if self.depth is not None:
            self.depth = options.positive("depth", self.depth)
        if self.threads is not None:
            self.threads = options.positive("threads", self.threads)

    def _checked_weights(self) -> dict[str, float]:
        if not isinstance(self.weights, Mapping):
            raise options.must_be("weights", 'a dict by field name and "text"', self.weights)
        names, weights = self._fused_names, {}
        for name, given in self.weights.items():
            if names.count(name) != 1:
                problem = "both a field and the text" if name in names else "no search of this call"
                raise InputError(
                    f"weights names {brief(name)}, which is {problem}", argument="weights"
                )
            weights[name] = options.real_number(given)
            if not 0 <= weights[name] <= _MOST_WEIGHT:
                problem = f"the weight of {name!r} must be a number from 0 to {_MOST_WEIGHT:g}"
                raise InputError(f"{problem}, not {brief(given)}", argument="weights")
        if not any(weights.get(name, 1) for name in names):
            raise InputError("weights must not all be 0", argument="weights")
        return weights

    def _check_combination(self) -> None:
        is_fused = self.others is not None
        if is_fused:
            self._refuse("a fused search", "ids", "radius", "weight")
        elif self.weights is not None:
            self._refuse("a search that is not fused", "weights")
        if self.q is not None and self.ids is not None:
            raise InputError("give either query vectors or stored ids, not both", argument="q")
        if self.text is None:
            if self.q is None and self.ids is None:
                raise InputError("give a query: a vector, a stored id or a text", argument="q")
            self._refuse("a search without text", "match", "weight", "statistics")
            if not is_fused:
                self._refuse("a search without text", "fusion")
            if self.depth is not None and self.diversity is None and not is_fused:
                self._refuse("a search with neither text nor diversity", "depth")
        elif self.q is None:
            unused: tuple[str, ...] = "ids", "using", "eps", "recall", "radius", "weight"
            unused += () if is_fused else ("fusion", "depth")
            self._refuse("a search by text without a vector", *unused, "max_distance", "diversity")
        if self.radius is not None:
            unused = "eps", "recall", "text", "exclude", "group_by", "offset", "max_distance"
            self._refuse("a search by radius", *unused, "diversity")

    def _refuse(self, search: str, *names: str) -> None:
        for name in names:
            value = getattr(self, name)
            if value is not None and (name not in ("eps", "offset") or value):
                raise InputError(f"{search} takes no {name}", argument=name)


def fused_queries(queries: object) -> dict[str, Any]:
    """The `q`, `using` and `others` of a fused search, from its dict of queries by field."""
    if not isinstance(queries, Mapping) or not all(isinstance(name, str) for name in queries):
        raise options.must_be("queries", "a dict with a query for each field's name", queries)
    if len(queries) > MAX_VECTOR_FIELDS:
        raise InputError(f"queries names more than {MAX_VECTOR_FIELDS} fields", argument="queries")
    for name, query in queries.items():
        if query is None:
            raise InputError(f"the query for {name!r} must not be None", argument="queries")
    others = dict(queries)
    first = next(iter(others), None)
    return {"q": others.pop(first, None), "using": first, "others": others}


def _reach(name: str, value: object) -> float:
    if math.isnan(reach := options.real_number(value)):
        raise options.must_be(name, "a number", value)
    return math.inf if reach == sys.float_info.max else reach  # A search steps just past it.


def _share(name: str, value: object) -> float:
    if not 0 <= (share := options.real_number(value)) <= 1:
        raise options.must_be(name, "a number from 0 to 1", value)
    return share


def ask(index: Any, request: Request) -> Any:
    """What the matching public method of this `Index` or `ShardedIndex` would return."""
    return index._answer(request)
