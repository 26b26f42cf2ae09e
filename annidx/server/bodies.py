"""The JSON of requests and replies, and the limits on it. Field names are public and fixed."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetPydanticSchema
from pydantic_core import core_schema
from typing_extensions import TypedDict  # Pydantic needs this one before Python 3.12.

MAX_BODY_BYTES = 64 << 20
MAX_BATCH = 10_000
MAX_K = 10_000
MAX_NEIGHBORS = 1_000_000  # In one reply.
MAX_AMONG = 1_000_000
DEFAULT_K = 10


def _either(first: type, second: type, message: str) -> GetPydanticSchema:
    """A union that reports one error, and not one for each of its members."""
    return GetPydanticSchema(
        lambda _, handler: core_schema.custom_error_schema(
            handler(first | second), "wrong_type", custom_error_message=message
        )
    )


def _whole(value: object) -> object:
    """JSON has one type of number, so 3.0 is 3."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Id = Annotated[Any, _either(int, str, "An id is an integer or a string")]
# Integers stay integers, since the bytes of a hamming vector must be.
Number = Annotated[Any, _either(int, float, "Input should be a finite number")]
Ids = Annotated[list[Id], Field(max_length=MAX_BATCH, fail_fast=True)]
Vector = Annotated[list[Number], Field(min_length=1, fail_fast=True)]
Vectors = Annotated[list[Vector], Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)]
Payload = dict[str, Any] | None
Payloads = Annotated[list[Payload], Field(max_length=MAX_BATCH, fail_fast=True)]
Filter = Annotated[
    dict[str, Any] | None, Field(description="A Mongo-style filter on payload fields.")
]


class Body(BaseModel):
    # A misspelt "where" must not become an unfiltered search.
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class SearchOptions(Body):
    k: Annotated[int, Field(ge=1, le=MAX_K), BeforeValidator(_whole)] | None = Field(
        None, description=f"{DEFAULT_K} by default; with a radius, all within it."
    )
    eps: float | None = Field(
        None, ge=0, description="Allow distances up to 1 + eps times the true ones."
    )
    recall: float | None = Field(None, gt=0, le=1, description="The mean recall, instead of eps.")
    radius: float | None = Field(None, description="Find what is this near, exactly.")
    where: Filter = None
    among: Annotated[list[Id], Field(max_length=MAX_AMONG, fail_fast=True)] | None = None


class Search(SearchOptions):
    vector: Vector


class BatchSearch(SearchOptions):
    vectors: Vectors


class Get(Body):
    ids: Ids
    missing: Literal["raise", "skip"] = "raise"


class Upsert(Body):
    ids: Ids
    vectors: Vectors
    payloads: Payloads | None = None


class Delete(Body):
    ids: Ids | None = None
    where: Filter = None


class Neighbors(TypedDict):
    ids: list[Id]
    distances: list[float]
    eps: Annotated[float | None, Field(description="What was proved: 0 is exact, null nothing.")]
    payloads: list[Payload]


class BatchNeighbors(TypedDict):
    results: list[Neighbors]


class Items(TypedDict):
    ids: list[Id]
    vectors: list[list[float]]
    payloads: list[Payload]


class Upserted(TypedDict):
    ids: list[Id]


class Deleted(TypedDict):
    deleted: int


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
