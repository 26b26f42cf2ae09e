"""From a request's bytes to its `Body`, claiming the memory first.

Parsed, JSON can take a hundred times its size. So a long body is counted against the limits before
it is parsed, and a batch of vectors becomes an array without ever being a list of lists.
"""

import codecs
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from fastapi import HTTPException
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from annidx.api.lazy_reads import MAX_DIM
from annidx.server import bodies
from annidx.server.job import Job
from annidx.server.refusals import bad_field, fault, invalid_json, too_large

UNCOUNTED_BYTES = 64 << 10
MOST_GROWTH = 100
"""How many times its encoded size a value can take as Python objects."""

# Bytes, with the copies that the index makes.
_PER_NUMBER, _PER_VALUE, _PER_CONTAINER, _PER_BYTE = 24, 250, 250, 8
_MAX_FAULTS, _MAX_UNKNOWN = 20, 1000
_COUNTED_AT_ONCE = 256 << 10
_NOT_PUNCTUATION = bytes(set(range(256)) - set(b"{}[:,"))
_ROW = TypeAdapter[list[Any]](bodies.Vector, config={"strict": True, "allow_inf_nan": False})
_OPENS_A_TABLE = re.compile(rb"\[\s*\[\s*+(?!\[)").match
_NO_NUMBER = re.compile(rb"null").search  # An item without a vector.
_HAS_A_COLUMN = re.compile(rb'\{\s*"[0-9]').search
_OF_VECTORS = {"vector", "vectors", "queries"}
_NEXT_ROW = re.compile(rb"[\[,]([^\]]*+\])")


def parse(model: type[bodies.Body], job: Job) -> bodies.Body:
    raw = job.body
    if raw.startswith(codecs.BOM_UTF8):
        del raw[: len(codecs.BOM_UTF8)]
    try:
        if len(raw) > UNCOUNTED_BYTES:
            body = _parse_long(model, job)
        else:
            job.keep(MOST_GROWTH * len(raw))
            body = model.model_validate_json(raw)
    except ValidationError as error:
        raise _refusal(error) from None
    if _HAS_A_COLUMN(raw):
        for name in body.model_fields_set & _OF_VECTORS:
            _refuse_repeated_columns(model, raw, name)
    return body


def _refuse_repeated_columns(model: type[bodies.Body], raw: bytearray, name: str) -> None:
    """Pydantic keeps the last value of a repeated key, so valid sparse vectors are read again."""
    repeats = []

    def marked(pairs: list[tuple[str, Any]]) -> Any:
        """A sparse vector becomes the column that it repeats, or None."""
        if not all(type(value) in (int, float) for _, value in pairs):
            return dict(pairs)
        if len(dict(pairs)) == len(pairs):
            return None
        repeats.append(Counter(key for key, _ in pairs).most_common(1)[0][0])
        return repeats[-1]

    try:
        text = bytes(getattr(_splitter(model).decode(raw), name))
        vectors = _HAS_A_COLUMN(text) and json.loads(text, object_pairs_hook=marked)
    except (ValueError, RecursionError):  # As in `_parse_long`, a payload may hold NaN.
        vectors = json.loads(raw, object_pairs_hook=marked)[name]
    for place, column in _strings_in(vectors, [name]) if repeats else ():
        raise HTTPException(422, [fault(place, f"it repeats the column {column}", "value_error")])


def _strings_in(value: Any, place: list[Any]) -> Iterator[tuple[list[Any], str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, list | dict):
        for step, own in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings_in(own, [*place, step])


def _parse_long(model: type[bodies.Body], job: Job) -> bodies.Body:
    job.keep(len(job.body))
    name = "queries" if model is bodies.Calibrate else "vectors"
    try:
        texts = msgspec.structs.asdict(_splitter(model).decode(job.body))
    except (ValueError, RecursionError) as error:
        # Pydantic names a fault better, and takes the NaN that Python writes into payloads.
        try:
            return model.model_validate(_load(job.body, job))
        except HTTPException as refusal:
            raise invalid_json(str(error)) if refusal.status_code == 413 else refusal from None
    batch = memoryview(texts.get(name, b""))
    if not _OPENS_A_TABLE(batch) or _NO_NUMBER(batch):
        return model.model_validate(_load(job.body, job))
    others = {key: text for key, text in texts.items() if text} | {name: [[0]]}
    body = model.model_validate(_load(msgspec.json.encode(others), job))
    setattr(body, name, _vectors(name, batch, job))
    return body


@cache
def _splitter(model: type[bodies.Body]) -> msgspec.json.Decoder[Any]:
    """It finds the text of each field without parsing it, and stops at an unknown field."""
    fields = [(name, msgspec.Raw, msgspec.Raw()) for name in model.model_fields]
    return msgspec.json.Decoder(msgspec.defstruct("Fields", fields, forbid_unknown_fields=True))


def load_json(text: bytes | bytearray, job: Job) -> Any:
    """Any JSON value, within the limits."""
    if len(text) > UNCOUNTED_BYTES:
        _count(text, job)
    else:
        job.borrow(MOST_GROWTH * len(text))
    return _from_json(text)


def _load(text: bytes | bytearray, job: Job) -> dict[str, Any]:
    _count(text, job)
    fields = _from_json(text)
    # Pydantic would make an error of every unknown key.
    if not isinstance(fields, dict) or len(fields) > _MAX_UNKNOWN:
        message = "Input should be an object with this route's fields"
        raise HTTPException(422, [fault([], message, "model_type")])
    return fields


def _from_json(text: bytes | bytearray) -> Any:
    try:
        return from_json(text)
    except ValueError as error:
        raise invalid_json(str(error).partition(" at line ")[0]) from None


def _count(text: bytes | bytearray, job: Job) -> None:
    marks = _punctuation(text)
    containers, keys = marks.count(b"[") + marks.count(b"{"), marks.count(b":")
    if containers > bodies.MAX_CONTAINERS:
        raise too_large(bodies.MAX_CONTAINERS, "arrays and objects beside a batch's vectors")
    if (values := containers + keys + marks.count(b",")) > bodies.MAX_VALUES:
        raise too_large(bodies.MAX_VALUES, "values and keys beside a batch's vectors")
    if keys > bodies.MAX_KEYS and _most_keys(marks) > bodies.MAX_KEYS:
        raise too_large(bodies.MAX_KEYS, "keys in one object")
    job.keep_for_body(_PER_VALUE * values + _PER_CONTAINER * containers + _PER_BYTE * len(text))


def _punctuation(text: bytes | bytearray) -> bytearray:
    """The braces, opening brackets, colons and commas that are outside strings.

    It stops once there are more than any body within the limits has.
    """
    marks, at, is_quoted = bytearray(), 0, False
    while at < len(text) and len(marks) <= 2 * bodies.MAX_VALUES:
        piece = bytes(text[at : at + _COUNTED_AT_ONCE])
        parts = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"')
        marks += b"".join(parts[is_quoted::2]).translate(None, _NOT_PUNCTUATION)
        is_quoted ^= len(parts) % 2 == 0
        at += len(piece) + parts[-1].endswith(b"\\")
    return marks


def _most_keys(marks: bytearray) -> int:
    """In any one object. The parser stops at a brace that closes nothing, and so does this."""
    unclosed, most = [0], 0
    for run in re.finditer(rb"([{}])(:*)", marks.translate(None, b"[,")):
        if run[1] == b"{":
            unclosed.append(0)
        else:
            unclosed.pop()
        if not unclosed:
            break
        unclosed[-1] += len(run[2])
        most = max(most, unclosed[-1])
    return most


def _vectors(name: str, batch: memoryview, job: Job) -> Any:
    """Integers stay integers, unless there is any other number."""
    rows = list(islice(_NEXT_ROW.finditer(batch), bodies.MAX_BATCH + 1))
    if len(rows) > bodies.MAX_BATCH:
        raise bad_field(name, f"a batch may have {bodies.MAX_BATCH:,} vectors")
    vectors: Any = None
    for number, row in enumerate(found[1] for found in rows):
        if (dim := 1 + row.count(b",")) > MAX_DIM:
            raise bad_field(name, f"row {number} has over {MAX_DIM:,} values")
        if vectors is None:
            if dim * len(rows) > bodies.MAX_NUMBERS:
                raise too_large(bodies.MAX_NUMBERS, "numbers in its vectors")
            job.keep_for_body(_PER_NUMBER * dim * len(rows))
            vectors = np.zeros((len(rows), dim), np.int64)
        try:
            values = np.array(_ROW.validate_json(row))
            if dim != (first := vectors.shape[1]):
                raise bad_field(name, f"row {number} has {dim} values, but row 0 has {first}")
            if values.dtype != np.int64:
                vectors = vectors.astype(np.float64, copy=False)
            vectors[number] = values
        except ValidationError as error:
            raise _refusal(error, name, number) from None
        except OverflowError:
            raise bad_field(name, f"row {number} holds a number beyond float64") from None
    return vectors


def _refusal(error: ValidationError, *place: str | int) -> HTTPException:
    errors = error.errors(include_input=False)
    # Of a list and an object, the one that was given has the fault, if either was.
    telling = [each for each in errors if not _is_other_branch(each)] or errors[:1]
    faults = []
    for each in telling[:_MAX_FAULTS]:
        steps = [step for step in each["loc"] if step != bodies.BRANCH]
        faults.append(fault([*place, *steps], each["msg"], each["type"]))
    return HTTPException(422, faults)


def _is_other_branch(error: Any) -> bool:
    return error["loc"][-1:] == (bodies.BRANCH,) and error["type"] in ("list_type", "dict_type")
