"""From a request's messages to calls, and from their results or errors to a reply."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache, partial
from inspect import signature
from typing import Any

from fastapi import HTTPException

from annidx.errors import IdNotFoundError, InputError
from annidx.kernels.resources import usable_cpus
from annidx.protocol import faults
from annidx.protocol.messages import Decoder, MalformedError, encode
from annidx.server.encoding import check_reply_size
from annidx.server.job import Encoded, Job
from annidx.server.parsing import load_json
from annidx.server.route import Work, with_index

GROWTH = 16
"""How many times its size a message may take once the index has read it."""

_MOST_UNKNOWN, _LONGEST_NAME = 100, 1000


def messages_of(body: bytearray, job: Job) -> Decoder:
    return Decoder(body, partial(load_json, job=job))


def call(message: Any, methods: Mapping[str, Callable[..., Any]], job: Job) -> Any:
    """A message is a method's name and a dict of its arguments."""
    try:
        name, arguments = message
        method = methods[name]
        _check_names(method, *arguments.keys())
    except (TypeError, ValueError, KeyError, AttributeError):
        raise MalformedError("no call") from None
    return method(job, **arguments)


@lru_cache(maxsize=256)
def _check_names(method: Callable[..., Any], *names: str) -> None:
    if sum(map(len, names)) > _LONGEST_NAME:  # They would be remembered.
        raise ValueError("no arguments")
    signature(method).bind(None, **dict.fromkeys(names))


def threads_within(threads: Any) -> Any:
    return min(threads, usable_cpus()) if type(threads) is int else threads


def work_of(endpoint: Callable[[Job], Iterable[Any]]) -> Work:
    """The reply has a message for each value that the endpoint gives, and one of unknown fields."""

    def answer(job: Job) -> Encoded:
        reply, size = bytearray(), 0

        def admit(more: int) -> None:
            nonlocal size
            check_reply_size(size := size + more)
            job.keep(more)

        try:
            for value in endpoint(job):
                reply += encode(value, admit)
        except MalformedError:
            raise HTTPException(400, "the body is not what annidx.connect sends") from None
        except InputError as error:
            raise HTTPException(422, faults.describe(error)) from None
        except IdNotFoundError as error:
            raise HTTPException(404, faults.describe(error)) from None
        unknown = list(dict.fromkeys(job.unknown_fields))[:_MOST_UNKNOWN]
        reply += encode([(subject, field[:_LONGEST_NAME]) for subject, field in unknown])
        return reply

    return with_index(answer)
