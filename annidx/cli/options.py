"""Options that several commands share."""

import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from annidx.errors import InputError
from annidx.metrics import METRICS

_LONGEST_RANGE = 100_000

InputFormat = Literal[
    "csv", "jsonl", "xlsx", "parquet", "glove", "npy", "npz", "fvecs", "bvecs", "hdf5"
]
OutputFormat = Literal["table", "csv", "tsv", "json", "jsonl", "npz"]

File = Annotated[
    Path, Argument(metavar="FILE", help="A table or an array of vectors; - is standard input.")
]
IndexPath = Annotated[Path, Argument(metavar="INDEX", help="The folder of an index.")]

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what is there.")]
Threads = Annotated[int | None, Option(min=1, help="Threads to use; by default, all.")]
Kind = Annotated[str, Option(help="auto, flat, cluster, bbd, ring, or a plug-in's.")]
Metric = Annotated[
    str | None,
    Option(help=f"{', '.join(METRICS)}. By default l2, or what an HDF5 file states."),
]
Eps = Annotated[
    float | None, Option(help="Allow distances of up to 1 + eps times the true ones, for speed.")
]
Recall = Annotated[
    float | None, Option(help="Find this share of the true neighbours on average, such as 0.95.")
]
Where = Annotated[
    str | None,
    Option(metavar="JSON", help="""A filter on payloads, such as '{"country": "JP"}'."""),
]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw it, as .png, .svg or .pdf.")]
Vectors = Annotated[
    list[str] | None,
    Option("--vector", metavar="NUMBERS", help="A query, such as 180.5,61. May be repeated."),
]
Output = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write .csv, .tsv, .json, .jsonl or .npz."),
]
Format = Annotated[
    OutputFormat | None, Option("--format", help="The output's format, whatever its name.")
]


@dataclass(frozen=True)
class Reading:
    """What the user says about a file. Whatever is None is worked out from the file."""

    id_column: Annotated[
        str | None, Option(metavar="NAME", help="The ids; by default a column named id.")
    ] = None
    no_id_column: Annotated[
        bool | None, Option("--no-id-column", help="Count the ids instead.")
    ] = None
    vector_columns: Annotated[
        list[str] | None,
        Option(
            "--vector-columns",
            "--columns",
            metavar="NAMES",
            help="The vector: x,y or first..last, by name or by number from 1.",
        ),
    ] = None
    vector_column: Annotated[
        str | None, Option(metavar="NAME", help="One column that holds whole vectors.")
    ] = None
    payload_columns: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="The payload; by default, the other columns."),
    ] = None
    ignore_columns: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Leave these out.")
    ] = None
    degrees: Annotated[
        bool | None,
        Option("--degrees", help="For haversine: the angles are in degrees."),
    ] = None

    input_format: Annotated[
        InputFormat | None, Option(help="The file's format, whatever its name.")
    ] = None
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Such as utf-8, utf-16, cp1252 or cp932.")
    ] = None
    delimiter: Annotated[
        str | None, Option(metavar="CHAR", help="What separates cells; also tab or space.")
    ] = None
    decimal: Annotated[
        Literal[".", ",", "point", "comma"] | None,
        Option(metavar="MARK", help="The decimal mark, point or comma: it settles 1,234."),
    ] = None
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a row names the columns.")
    ] = None
    skip_rows: Annotated[int | None, Option(metavar="N", help="Leave out the first N lines.")] = (
        None
    )
    ignore_lines: Annotated[
        str | None, Option(metavar="LINES", help="Leave out these lines, such as 2,1040.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")] = None
    dataset: Annotated[
        str | None, Option(metavar="NAME", help="The array of an .npz or HDF5 file.")
    ] = None

    def given(self) -> list[str]:
        """The names of the fields that were set."""
        return [name for name, value in vars(self).items() if value not in (None, [])]


def with_reading(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command every field of `Reading` as an option, gathered into its `reading`."""
    own = inspect.signature(command).parameters.values()
    fields = dataclasses.fields(Reading)
    parameters = [parameter for parameter in own if parameter.name != "reading"] + [
        inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=field.type
        )
        for field in fields
    ]

    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        reading = Reading(**{field.name: values.pop(field.name) for field in fields})
        command(reading=reading, **values)

    vars(gathered)["__signature__"] = inspect.Signature(parameters)
    return gathered


def parse_object(text: str, option: str, example: str) -> dict[str, Any]:
    """The JSON object that was typed after an option."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"{option} takes a JSON object, such as '{example}', not {text[:80]!r}")
    return value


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


def exactly_one(given: dict[str, object]) -> None:
    """Refuse a command that has none, or several, of these alternatives."""
    if sum(value not in (None, []) for value in given.values()) != 1:
        *others, last = given
        raise InputError(f"give exactly one of {', '.join(others)} or {last}")
