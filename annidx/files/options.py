"""What a user may say about a file that is to be read."""

import re
from dataclasses import dataclass
from typing import Literal

from annidx.errors import InputError

_LONGEST_RANGE = 100_000

InputFormat = Literal[
    "csv", "jsonl", "xlsx", "parquet", "glove", "word2vec", "npy", "npz", "hdf5",
    "fvecs", "bvecs", "ivecs", "fbin", "u8bin", "i8bin",
]  # fmt: skip


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file. Whatever is None is worked out from the file."""

    id_column: str | None = None
    no_id_column: bool | None = None
    vector_columns: list[str] | None = None
    vector_column: str | None = None
    payload_columns: list[str] | None = None
    ignore_columns: list[str] | None = None
    degrees: bool | None = None
    skip_zero_vectors: bool | None = None
    input_format: InputFormat | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ",", "point", "comma"] | None = None
    header: bool | None = None
    skip_rows: int | None = None
    ignore_lines: str | None = None
    sheet: str | None = None
    orient: Literal["columns", "index"] | None = None
    dataset: str | None = None

    def __post_init__(self) -> None:
        if self.id_column is not None and self.no_id_column:
            raise InputError("give --id-column or --no-id-column, not both")

    def given(self) -> list[str]:
        """The names of the fields that were set."""
        return [name for name, value in vars(self).items() if value not in (None, [])]


def flag_of(field: str) -> str:
    """The command line's name for a field of `ReadOptions`."""
    return f"--{field.replace('_', '-')}"


def parse_numbers(text: str, option: str) -> list[int]:
    """Whole numbers and ranges, such as 2,5..9."""
    numbers: list[int] = []
    for part in text.split(","):
        if not (match := re.fullmatch(r"\s*([0-9]+)(?:(?:\.\.|-)([0-9]+))?\s*", part)):
            raise InputError(f"{option} takes whole numbers, such as 2,5..9, not {text!r}")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if not 0 < span.stop - span.start <= _LONGEST_RANGE:
            raise InputError(f"a range of {option} takes 1 to {_LONGEST_RANGE:,} numbers")
        numbers += span
    return numbers
