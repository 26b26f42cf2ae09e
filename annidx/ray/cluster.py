"""The caller's Ray cluster, and errors on their way back from it."""

from typing import Any

import ray
from ray.exceptions import RayTaskError

from annidx.errors import AnnidxError, InputError


def check_connected() -> None:
    """Left to itself, Ray would start a cluster on the first remote call."""
    if not ray.is_initialized():
        raise InputError(
            "annidx.ray uses the cluster that you have connected to, and there is none: "
            "call ray.init() first"
        )


def gather(references: list[Any]) -> list[Any]:
    """The values, or the first failure. Our own errors come without Ray's wrapping."""
    try:
        return ray.get(references)
    except RayTaskError as error:
        cause: BaseException = error
        while isinstance(cause, RayTaskError):  # Once for each task that it passed through.
            cause = cause.cause
        if isinstance(cause, AnnidxError):
            raise cause from None
        raise
