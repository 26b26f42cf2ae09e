"""The JSON of requests and replies, and the limits on it. Field names are public and fixed."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
)
from pydantic_core import core_schema
from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

from annidx.api.lazy_reads import MAX_DIM
from annidx.search.request import DEFAULT_FUSION, DEFAULT_K

MAX_BODY_BYTES = 64 << 20
MAX_NUMBERS = 20_000_000  # In the vectors of one batch.
MAX_VALUES = 4_000_000  # In the rest of a body, counting keys too.
MAX_CONTAINERS = 500_000  # The arrays and objects among them.
MAX_KEYS = 100_000  # Of one object. Each read of a payload hashes them all in one step.
MAX_REPLY_BYTES = 256 << 20
MAX_UPDATED_BYTES = 128 << 20  # Of the stored items that one update writes again.
MAX_ADDED_BYTES = 1 << 30  # An update's change, times the items that its filter matches.
MAX_BATCH = 10_000
MAX_K = 10_000
MAX_NEIGHBORS = 1_000_000  # In one reply.
MAX_AMONG = 1_000_000
MAX_ANALYZED, MAX_HIGHLIGHTED = 100_000, 1_000_000  # Characters.
MAX_FIELDS = MAX_NAME_LENGTH = 1000

BRANCH = "\0branch"


def _either(first: Any, second: Any, message: str) -> GetPydanticSchema:
    """A union that reports one error, and not one for each of its members."""
    return GetPydanticSchema(
        lambda _, handler: core_schema.custom_error_schema(
            handler(first | second), "wrong_type", custom_error_message=message
        )
    )


def _list_or_object(as_list: Any, as_object: Any) -> GetPydanticSchema:
    """A union whose errors keep their places. Each member adds `BRANCH` to them."""
    return GetPydanticSchema(
        lambda _, handler: core_schema.union_schema(
            [(handler(as_list), BRANCH), (handler(as_object), BRANCH)], mode="left_to_right"
        )
    )


def _by_column(entries: dict[str, Any]) -> dict[int, Any]:
    return {int(column): value for column, value in entries.items()}


def _whole(value: object) -> object:
    """JSON has one type of number, so 3.0 is 3."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Id = Annotated[Any, _either(int, str, "An id is an integer or a string")]
# Integers stay integers, since the bytes of a hamming vector must be.
Number = Annotated[Any, _either(int, float, "Input should be a finite number")]
Ids = Annotated[list[Id], Field(max_length=MAX_BATCH, fail_fast=True)]
Vector = Annotated[list[Number], Field(min_length=1, max_length=MAX_DIM, fail_fast=True)]
Vectors = Annotated[list[Vector], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)]
_NumberOrToken = Annotated[Any, _either(int | float, Vector, "Input should be a finite number")]
_Sparse = Annotated[
    dict[Annotated[str, Field(pattern=r"^(0|[1-9][0-9]{0,9})$")], Number],
    AfterValidator(_by_column),
]
AnyVector = Annotated[
    Any,
    _list_or_object(
        Annotated[list[_NumberOrToken], Field(min_length=1, max_length=MAX_DIM, fail_fast=True)],
        _Sparse,
    ),
]
"""Numbers; a list of numbers for each token; or an object from a column's number to its value."""
Queries = Annotated[list[AnyVector], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)]
_Column = Annotated[
    list[AnyVector | None], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)
]
Columns = Annotated[
    Any, _list_or_object(_Column, Annotated[dict[str, _Column], Field(max_length=MAX_FIELDS)])
]
Payload = dict[str, Any] | None
Payloads = Annotated[list[Payload], Field(max_length=MAX_BATCH, fail_fast=True)]
Filter = Annotated[
    dict[str, Any] | None, Field(description="A Mongo-style filter on payload fields.")
]
ManyIds = Annotated[list[Id], Field(max_length=MAX_AMONG, fail_fast=True)]
Name = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Names = Annotated[list[Name], Field(max_length=MAX_FIELDS, fail_fast=True)]
Weights = Annotated[dict[Name, float], Field(max_length=MAX_FIELDS)]
TextFields = Annotated[
    Any, _either(Names, Weights, "Give a list of names, or an object of weights")
]
Using = Annotated[Name | None, Field(description="A vector field; by default, the first.")]
Count = Annotated[int, Field(ge=1, le=MAX_K), BeforeValidator(_whole)]


class Body(BaseModel):
    # A misspelt "where" must not become an unfiltered search.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Filtered(Body):
    where: Filter = None


class Shaped(Body):
    fields: Names | None = Field(None, description="Give only these payload fields.")
    omit_fields: Names | None = Field(None, description="Leave out these.")


class Selection(Filtered, Shaped):
    k: Count | None = Field(
        None, description=f"{DEFAULT_K} by default; with a radius, all within it."
    )
    among: ManyIds | None = None
    exclude: ManyIds | None = None
    group_by: str | None = Field(None, description="Give one item for each value of this field.")
    offset: Annotated[int, Field(ge=0, le=MAX_K), BeforeValidator(_whole)] = 0


class Accuracy(Selection):
    eps: float | None = Field(
        None, ge=0, description="Allow distances up to 1 + eps times the true ones."
    )
    recall: float | None = Field(None, gt=0, le=1, description="The mean recall, instead of eps.")
    max_distance: float | None = Field(None, description="Give nothing that is farther.")
    diversity: float | None = Field(
        None, ge=0, le=1, description="How much to prefer items unlike those before them."
    )
    depth: Count | None = Field(None, description="How many to vary among, or of each to fuse.")


class SearchOptions(Accuracy):
    using: Using = None
    radius: float | None = Field(None, description="Find what is this near, exactly.")


class Search(SearchOptions):
    vector: AnyVector | None = None
    id: Id | None = Field(None, description="A stored item, instead of a vector.")


class BatchSearch(SearchOptions):
    vectors: Queries | None = None
    ids: Annotated[Ids, Field(min_length=1)] | None = None
    exclude: Annotated[list[Any], Field(max_length=MAX_AMONG)] | None = Field(
        None, description="Ids, or a list of them for each query."
    )


class Statistics(Body):
    documents: int
    length: float
    frequencies: dict[str, int]


class TextSearch(Selection):
    text: str
    match: Literal["any", "all", "phrase"] = Field("any", description="What an item must hold.")
    statistics: Statistics | None = Field(None, description="Counts to score by.")


class HybridSearch(TextSearch, Accuracy):
    vector: AnyVector
    using: Using = None
    fusion: Literal["score", "rank"] = DEFAULT_FUSION
    weight: float = Field(0.5, ge=0, le=1, description="The share of the vector search.")


class FusedSearch(Accuracy):
    queries: Annotated[dict[Name, AnyVector], Field(max_length=MAX_FIELDS)]
    text: str | None = None
    match: Literal["any", "all", "phrase"] | None = None
    statistics: Statistics | None = None
    fusion: Literal["score", "rank"] = DEFAULT_FUSION
    weights: Weights | None = Field(None, description='By field and "text"; 1 if left out.')


class Analyze(Body):
    text: str = Field(max_length=MAX_ANALYZED)


class Highlight(Body):
    text: str = Field(max_length=MAX_HIGHLIGHTED)
    query: str


class TextCount(Filtered):
    text: str


class PairSearch(Filtered):
    radius: float
    using: Using = None


class Page(Filtered, Shaped):
    limit: Count = 100
    after: Id | None = Field(None, description="The last id of the page before.")
    order_by: str | None = Field(None, description="A field; with a leading -, from the highest.")
    with_vectors: bool = False


class Facets(Filtered):
    field: str
    limit: Count = 20


class Update(Filtered):
    ids: Ids | None = None
    payloads: Annotated[
        Any, _either(Payloads, dict[str, Any], "Give one for each id or, with where, one object")
    ]
    replace: bool = False


class IndexText(Body):
    fields: TextFields
    language: str | None = Field(None, description="Null for no stemming; if left out, it stays.")


class Calibrate(Body):
    queries: Vectors | None
    using: Using = None


class Compact(Body):
    kind: str | None = None
    using: Using = None


class Get(Shaped):
    ids: Ids
    missing: Literal["raise", "skip"] = "raise"


class SetVectors(Body):
    ids: Ids
    vectors: Columns


class Upsert(SetVectors):
    payloads: Payloads | None = None


class Delete(Filtered):
    ids: Ids | None = None


class _Stored(Body):
    dim: Annotated[int, BeforeValidator(_whole)] | None = None
    kind: Name | None = None
    metric: Name | None = None
    dtype: Name | None = None
    options: dict[Name, int] | None = None


class VectorField(_Stored):
    type: Literal["dense", "sparse", "multi"] = "dense"


class FieldName(Body):
    name: Name


class NewField(FieldName):
    field: VectorField = VectorField()


class Create(_Stored):
    """The arguments of `annidx.create`."""

    vector_fields: Annotated[dict[Name, VectorField], Field(max_length=MAX_FIELDS)] | None = None
    id_type: Literal["int", "str"] = "int"
    metadata: Payload = None
    overwrite: bool = False
    exist_ok: bool = False
    text_fields: TextFields | None = None
    language: Name | None = None


class Warned(TypedDict):
    warnings: NotRequired[list[str]]


class Neighbors(Warned):
    ids: list[Id]
    distances: list[float]
    eps: Annotated[float | None, Field(description="What was proved: 0 is exact, null nothing.")]
    payloads: list[Payload]


class BatchNeighbors(Warned):
    results: list[Neighbors]


_StoredColumn = list[list[float] | list[list[float]] | dict[str, float] | None]


class StoredItems(TypedDict):
    ids: list[Id]
    vectors: _StoredColumn
    named_vectors: NotRequired[dict[str, _StoredColumn]]
    payloads: list[Payload]


class Ranking(Warned):
    ids: list[Id]
    scores: list[float]
    payloads: list[Payload]


class HybridRanking(Ranking):
    distances: Annotated[
        list[float | None], Field(description="Null for an item without a vector.")
    ]
    text_scores: list[float]


class FusedRanking(Ranking):
    named_distances: dict[str, list[float | None]]
    text_scores: NotRequired[list[float]]


class Terms(TypedDict):
    terms: list[str]


class Spans(TypedDict):
    spans: Annotated[list[list[int]], Field(description="Starts and ends, in code points.")]


class TextCounts(Warned):
    documents: int
    length: float
    frequencies: dict[str, int]


class Pairs(Warned):
    first: list[Id]
    second: list[Id]
    distances: list[float]


class Listing(Warned):
    ids: list[Id]
    vectors: NotRequired[_StoredColumn]
    named_vectors: NotRequired[dict[str, _StoredColumn]]
    payloads: list[Payload]


class Counted(Warned):
    count: int


class Upserted(TypedDict):
    ids: list[Id]


class Updated(Warned):
    ids: NotRequired[list[Id]]
    updated: NotRequired[int]


class FacetCounts(Warned):
    values: list[str | float | bool | None]
    counts: list[int]


class Deleted(Warned):
    deleted: int


class CollectionNames(TypedDict):
    collections: list[str]


class DeletedCollection(TypedDict):
    deleted: str


class Health(TypedDict):
    status: Literal["ok"]


class Fault(TypedDict):
    loc: list[str | int]
    msg: str
    type: str


class BadFields(TypedDict):
    detail: list[Fault]


class Refusal(TypedDict):
    detail: str
