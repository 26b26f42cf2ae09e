"""Which column of a table played which part. An index keeps this, to match later files to it."""

import dataclasses
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

ValueType = Literal["as is", "text", "integer", "number", "boolean", "object"]

METADATA_KEY = "cli"


@dataclass(frozen=True)
class Layout:
    """The parts of a table's columns. Its fields are stored, so they must keep their meaning."""

    columns: list[str] = field(default_factory=list)
    """Every column, in the file's order."""
    named: bool = True
    """False if the file had no header, so that the names are only positions."""
    vector: list[str] = field(default_factory=list)
    whole_vectors: bool = False
    """Whether the one column of `vector` holds whole vectors."""
    id: str | None = None
    label: str | None = None
    payload: dict[str, ValueType] = field(default_factory=dict)
    """A column of type "object" stands alone, and holds whole payloads."""
    ignored: list[str] = field(default_factory=list)
    degrees: bool = False
    fields: dict[str, str] = field(default_factory=dict)
    """The column of each vector field that has one of its own."""

    @property
    def is_export(self) -> bool:
        vectors = list(self.fields.values()) or (["vector"] if self.vector == ["vector"] else [])
        return bool(vectors) and self.columns == ["id", *vectors, "payload"]

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Self | None:
        stored = metadata.get(METADATA_KEY)
        if not isinstance(stored, dict):
            return None
        known = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in stored.items() if name in known})

    def to_metadata(self) -> dict[str, Any]:
        return {METADATA_KEY: dataclasses.asdict(self)}


def plain_name(name: str) -> str:
    """A column's name without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


class Names:
    """Finds names as they are spelt or, failing that, in another letter case or spacing."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = {name: name for name in names}
        self._plain = {plain_name(name).casefold(): name for name in reversed(self._exact)}

    def find(self, name: str) -> str | None:
        return self._exact.get(name, self._plain.get(plain_name(name).casefold()))

    def first(self, candidates: Iterable[str]) -> str | None:
        """The first of the candidates that is among the names."""
        return next(filter(None, map(self.find, candidates)), None)
