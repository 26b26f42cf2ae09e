"""From a request's bytes to its `Body`, claiming the memory first."""

import codecs
from typing import Any

import numpy as np
from fastapi import HTTPException
from pydantic import TypeAdapter, ValidationError

from annidx.server.bodies import Body, Vector
from annidx.server.job import Job
from annidx.server.loading import LEFT_OUT, load
from annidx.server.refusals import bad_field, fault
from annidx.server.survey import Batch, survey

UNSURVEYED_BYTES = 64 << 10
MOST_GROWTH = 100
"""How many times its encoded size a value can take as Python objects."""

# Bytes, with the copies that the index makes.
_PER_NUMBER, _PER_VALUE, _PER_CONTAINER, _PER_BYTE = 24, 250, 250, 8
_MAX_FAULTS, _MAX_UNKNOWN = 20, 1000
_ROW: TypeAdapter[list[Any]] = TypeAdapter(Vector, config={"strict": True, "allow_inf_nan": False})


def parse(model: type[Body], job: Job) -> Body:
    raw = job.body
    if raw.startswith(codecs.BOM_UTF8):
        del raw[: len(codecs.BOM_UTF8)]
    if len(raw) > UNSURVEYED_BYTES:
        return _parse_long(model, job)
    job.keep(MOST_GROWTH * len(raw))
    try:
        return model.model_validate_json(raw)
    except ValidationError as error:
        raise _refusal(error) from None


def _parse_long(model: type[Body], job: Job) -> Body:
    """A batch's vectors become an array, a row at a time."""
    found = survey(job.body)
    batch = found.batch or Batch("", 0)
    job.keep(
        _PER_NUMBER * batch.dim * len(batch.rows)
        + _PER_VALUE * found.values
        + _PER_CONTAINER * found.containers
        + _PER_BYTE * (len(job.body) - (batch.stop - batch.start))
    )
    fields = load(job.body, found)
    # Pydantic would make an error of every unknown key.
    if not isinstance(fields, dict) or len(fields) > _MAX_UNKNOWN:
        message = "Input should be an object with this route's fields"
        raise HTTPException(422, [fault([], message, "model_type")])
    if batch.rows:
        if fields[batch.name] != LEFT_OUT:
            raise bad_field(batch.name, "this field comes twice")
        fields[batch.name] = [[0]]
    try:
        body = model.model_validate(fields)
    except ValidationError as error:
        raise _refusal(error) from None
    if batch.rows:
        setattr(body, batch.name, _vectors(job.body, batch))
    return body


def _vectors(raw: bytearray, batch: Batch) -> Any:
    """Integers stay so, unless there is any other number."""
    vectors: Any = np.zeros((len(batch.rows), batch.dim), np.int64)
    for number, place in enumerate(batch.rows):
        try:
            row = np.array(_ROW.validate_json(raw[place]))
            if row.dtype != np.int64:
                vectors = vectors.astype(np.float64, copy=False)
            vectors[number] = row
        except ValidationError as error:
            raise _refusal(error, batch.name, number) from None
        except OverflowError:
            raise bad_field(batch.name, f"row {number} holds a number beyond float64") from None
    return vectors


def _refusal(error: ValidationError, *place: str | int) -> HTTPException:
    errors = error.errors(include_input=False)[:_MAX_FAULTS]
    faults = [fault([*place, *each["loc"]], each["msg"], each["type"]) for each in errors]
    return HTTPException(422, faults)
