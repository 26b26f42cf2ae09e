"""Options that several commands share."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from typer import Argument, Option

from annidx.cli.output import made_from
from annidx.errors import InputError
from annidx.kernels.metrics import METRICS

OutputFormat = Literal["table", "csv", "tsv", "json", "jsonl", "npz"]
Match = Literal["any", "all", "phrase"]
Fusion = Literal["score", "rank"]
DType = Literal["float32", "float64", "float16", "int8", "uint8"]

File = Annotated[
    Path,
    Argument(
        metavar="FILE", help="A table, a folder of its parts, or an array; - is standard input."
    ),
]
IndexPath = Annotated[Path, Argument(metavar="INDEX", help="The folder of an index.")]


def flag(description: str, *names: str, default: object = None, **settings: Any) -> Any:
    """The default of a parameter, or of a field of a group, that makes it an option."""
    option = Option(*names, help=description, **settings)
    return dataclasses.field(default=default, metadata={"option": option})


_name, _names = partial(flag, metavar="NAME"), partial(flag, metavar="NAMES")

JSON = flag("Print JSON.", "--json", default=False)
OVERWRITE = flag("Replace what is there.", "--overwrite", default=False)
THREADS = flag("Threads to use; by default, all.", min=1)
RESIDENT = flag(
    "Whether the index is expected to stay in memory; by default, if it fits.",
    "--resident/--no-resident",
)
KIND = flag("auto, flat, cluster, graph, bbd, ring, or a plug-in's.", default="auto")
METRIC = flag(f"{', '.join(METRICS)}. By default l2, or what the file states.")
DTYPE = flag("How rows are stored; by default, float32 if the file's type fits, else float64.")
EPS = flag("Allow distances of up to 1 + eps times the true ones, for speed.")
RECALL = flag("Find this share of the true neighbours on average, such as 0.95.")
WHERE = flag("""A filter on payloads, such as '{"country": "JP"}'.""", metavar="JSON")
LANGUAGE = _name("The stemmer of the text, such as english; by default, none.")
FIELDS = flag("Give only these fields of the payloads.", metavar="NAMES")
OMIT_FIELDS = flag("Leave out these fields of the payloads.", metavar="NAMES")
USING = _name("The vector field; by default, the first.")
PLOT = flag("Draw it, as .png, .svg or .pdf.", metavar="FILE")
VECTORS = flag("A query, such as 180.5,61. May be repeated.", "--vector", metavar="NUMBERS")
OUTPUT = flag("Write .csv, .tsv, .json, .jsonl or .npz.", "--output", "-o", metavar="FILE")
FORMAT = flag("The output's format, whatever its name.", "--format")


# The flag of each field of `ReadOptions`.
_READ_FLAGS = {
    "id_column": _name("The ids; by default a column named id."),
    "no_id_column": flag("Count the ids instead.", "--no-id-column"),
    "vector_columns": _names(
        "The vector: x,y or first..last, by name or by number from 1.",
        "--vector-columns",
        "--columns",
    ),
    "vector_column": _name("One column that holds whole vectors."),
    "payload_columns": _names("The payload; by default, the other columns."),
    "ignore_columns": _names("Leave these out."),
    "degrees": flag("For haversine: the angles are in degrees.", "--degrees"),
    "skip_zero_vectors": flag(
        "Leave out rows of zeros, which cosine refuses.", "--skip-zero-vectors"
    ),
    "input_format": flag("The file's format, whatever its name."),
    "encoding": _name("Such as utf-8, utf-16, cp1252 or cp932."),
    "delimiter": flag("What separates cells; also tab or space.", metavar="CHAR"),
    "decimal": flag("The decimal mark, point or comma: it settles 1,234.", metavar="MARK"),
    "header": flag("Whether a row names the columns.", "--header/--no-header"),
    "skip_rows": flag("Leave out the first N lines.", metavar="N", min=0),
    "ignore_lines": flag("Leave out these lines, such as 2,1040.", metavar="LINES"),
    "sheet": _name("The sheet of a workbook."),
    "orient": flag("What the outer keys of pandas's to_json name: the columns, or the rows."),
    "dataset": _name("The array of an .npz or HDF5 file."),
}


def for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """Spell out each `flag`. A dataclass is a group of options, listed after the command's own."""
    own = signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in own if is_dataclass(p.annotation)}
    parameters = [parameter for parameter in own if parameter.name not in groups] + [
        Parameter(
            field.name,
            Parameter.KEYWORD_ONLY,
            default=field if field.metadata else _READ_FLAGS[field.name],
            annotation=field.type,
        )
        for field in chain.from_iterable(map(fields, groups.values()))
    ]
    for at, parameter in enumerate(parameters):
        if isinstance(field := parameter.default, dataclasses.Field):
            hint = cast(Any, Annotated)[parameter.annotation, field.metadata["option"]]
            parameters[at] = parameter.replace(default=field.default, annotation=hint)

    @wraps(command)
    def gathered(**values: Any) -> None:
        # An output that exists is among these. That does no harm, as its mode is kept anyway.
        paths = [value for value in values.values() if isinstance(value, Path)]
        for name, group in groups.items():
            values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
        with made_from(paths):
            command(**values)

    vars(gathered)["__signature__"] = Signature(parameters)
    gathered.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return gathered


def parse_object(text: str, option: str, example: str) -> dict[str, Any]:
    """The JSON object that was typed after an option."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise InputError(f"{option} has the key {key!r} twice, and one would be lost")
        return dict(pairs)

    try:
        value = json.loads(text, object_pairs_hook=without_repeats)
    except InputError:
        raise
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"{option} takes a JSON object, such as '{example}', not {text[:80]!r}")
    return value


def exactly_one(given: dict[str, object]) -> None:
    """Refuse a command that has none, or several, of these alternatives."""
    if sum(value not in (None, []) for value in given.values()) != 1:
        *others, last = given
        raise InputError(f"give exactly one of {', '.join(others)} or {last}")
