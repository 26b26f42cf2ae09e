"""How a table builds its segments."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from annidx.engine.field_types import DENSE, FieldType
from annidx.jit.decorators import Array
from annidx.kernels.metrics import METRICS, Metric
from annidx.kinds.contract import Kind

DEFAULT_FIELD = "vector"


@dataclass(frozen=True, slots=True, eq=False)
class Settings:
    """Compared by identity, because to NumPy the dtype float64 equals None, an unsettled one."""

    metric: Metric
    kind: type[Kind] | None
    """None lets each segment have the kind that suits it."""
    options: Mapping[str, int]
    """Only those that were given."""
    id_type: type[int] | type[str]
    # The first vectors settle the next two, and the first data frame the last.
    dim: int | None
    dtype: np.dtype[Any] | None
    columns: list[str] | None = None
    sample_queries: Array | None = None
    """What `recall` is calibrated for, if not the stored rows."""
    text_fields: Mapping[str, float] = field(default_factory=dict)
    """The weight of each."""
    language: str | None = None
    created: Mapping[str, Any] = field(default_factory=dict)
    """What `create` was given for the settings that later writes can change."""
    name: str = DEFAULT_FIELD
    """That of the table's vector field. It is empty for a table that holds only items."""
    field_type: FieldType = DENSE
    holds_items: bool = True
    """Whether the table has every item, with its payload, or only the vectors of one field."""

    @property
    def kind_name(self) -> str:
        return self.kind.name if self.kind else "auto"

    @property
    def given_text_fields(self) -> list[str] | dict[str, float]:
        """As a user would give them: a list, unless any has a weight other than 1."""
        is_plain = all(weight == 1 for weight in self.text_fields.values())
        return list(self.text_fields) if is_plain else dict(self.text_fields)

    def equals(self, other: "Settings") -> bool:
        """By value, as when one of them was read from the catalog."""
        return self is other or self._values() == other._values()

    def _values(self) -> list[object]:
        def plain(value: object) -> object:
            if isinstance(value, np.ndarray):
                return value.dtype.str, value.tobytes()
            return value.str if isinstance(value, np.dtype) else value

        return [plain(getattr(self, each.name)) for each in fields(self)]

    def options_of(self, kind: type[Kind]) -> dict[str, int]:
        return {name: value for name, value in self.options.items() if name in kind.options}

    @property
    def ranking_metric(self) -> Metric:
        """That whose rules its distances follow. MaxSim's are scores negated, even under cosine."""
        return self.metric if self.field_type.is_symmetric else METRICS["ip"]

    @property
    def row_bytes(self) -> int:
        return self.field_type.row_bytes(self.dim, self.dtype, self.metric)

    @property
    def first_kind(self) -> type[Kind]:
        """The kind of a segment that is not yet indexed."""
        return self.kind or self.field_type.plain_kind()
