"""The errors that the server itself raises. None echoes more than a little of a request."""

from collections.abc import Iterable

from fastapi import HTTPException

from annidx.errors import InputError
from annidx.server.bodies import Fault

_LONGEST_NAME, _LONGEST_MESSAGE = 300, 2000


def fault(place: Iterable[str | int], message: str, type_: str = "value_error") -> Fault:
    steps = [step[:_LONGEST_NAME] if isinstance(step, str) else step for step in place]
    return Fault(loc=["body", *steps], msg=message[:_LONGEST_MESSAGE], type=type_)


def bad_field(field: str, message: str) -> HTTPException:
    """A 422 in the shape that FastAPI gives its own."""
    return HTTPException(422, [fault([field], message)])


class blaming:
    """Turn an `InputError` into a 422 on its argument, or on `field` if it names none.

    The keywords give the body's name for each argument that the library names otherwise.
    """

    def __init__(self, field: str, **renamed: str) -> None:
        self._field, self._renamed = field, renamed

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            name = error.argument or self._field
            raise bad_field(self._renamed.get(name, name), str(error)) from None


def invalid_json(problem: str) -> HTTPException:
    return HTTPException(422, [fault([], f"Invalid JSON: {problem}", "json_invalid")])


def too_large(most: int, what: str) -> HTTPException:
    return HTTPException(413, f"a body may hold {most:,} {what}; send several requests")


def too_long(message: str) -> HTTPException:
    """For a reply. The client takes this, like a 413, as a reason to ask for less at a time."""
    return HTTPException(422, [fault([], message, "too_long")])


def busy(reason: str) -> HTTPException:
    return HTTPException(503, f"{reason}; nothing was changed, so try again", {"Retry-After": "1"})
