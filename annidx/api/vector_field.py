"""`VectorField`: the settings of one of an item's vectors."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass

from numpy.typing import DTypeLike

from annidx.engine.settings import DEFAULT_FIELD

__all__ = ["DEFAULT_FIELD", "VectorField", "ranking_metric"]


@dataclass(frozen=True)
class VectorField:
    """How one vector field is stored and searched.

    A setting that is left out comes from the arguments of `build` or `create` where those suit the
    type, and otherwise from the data. So sparse vectors get `l2` unless you ask for `ip`, and
    multi-vectors get `ip`.

    Args:
        type: "dense", "sparse" or "multi".
        dim: The number of values in a vector or a token, or of a sparse field's columns.
        metric: As in `build`.
        kind: As in `build`.
        dtype: As in `build`.
        options: As in `build`.

    Examples:
        >>> fields = {"body": annidx.VectorField(dim=384), "terms": annidx.VectorField("sparse")}
        >>> annidx.create(metric="ip", vector_fields=fields).vector_fields["terms"].metric
        'ip'
    """

    __module__ = "annidx"  # Pickles name it by its public home.

    type: str = "dense"
    _: KW_ONLY
    dim: int | None = None
    metric: str | None = None
    kind: str | None = None
    dtype: DTypeLike | None = None
    options: Mapping[str, int] | None = None


def ranking_metric(field: VectorField) -> str:
    """That whose rules a settled field's distances follow. MaxSim's are negated scores."""
    return "ip" if field.type == "multi" else str(field.metric)
