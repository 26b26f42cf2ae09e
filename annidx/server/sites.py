"""What a server serves: one index, or a folder of collections."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import NamedTuple, Protocol

from fastapi import HTTPException
from starlette.types import Scope

import annidx
from annidx.server import names
from annidx.server.bodies import Fault
from annidx.server.collection_folder import LOCK_TIMEOUT, CollectionFolder, no_such_collection
from annidx.server.guard import GRANT

COLLECTION = "/collections/{name}"
_IN_A_COLLECTION = re.compile("/collections/([^/]+)(.*)")
_READ_ONLY = "this server is read-only; start it as writable to allow this"


class Target(NamedTuple):
    """The index that a request is for."""

    name: str
    """That of its collection, or empty on a server of one index."""
    is_writable: bool
    """Whether this server would let the request's sender write to it."""
    opened: Callable[[], AbstractContextManager[annidx.Index]]
    """It may read the disk, so it is not for the event loop."""


class Site(Protocol):
    prefix: str
    """What the routes of an index start with."""
    lock_timeout: float

    def target(self, scope: Scope, writes: bool) -> Target:
        """Or the refusal of a request that may not have it."""

    def route_of(self, path: str) -> tuple[str, str]:
        """The path as routes spell it, and the name that this takes the place of."""


class OneIndex:
    prefix = ""

    def __init__(self, index: annidx.Index, writable: bool) -> None:
        if writable and not index.writable:
            raise annidx.InputError("a writable server needs an index opened with writable=True")
        annidx.warm(index, writes=writable)  # Now: a mounted application has no start-up event.
        self._target = Target("", writable, lambda: nullcontext(index))
        self.lock_timeout = index.lock_timeout

    def target(self, scope: Scope, writes: bool) -> Target:
        if writes and not self._target.is_writable:
            raise HTTPException(403, _READ_ONLY)
        return self._target

    def route_of(self, path: str) -> tuple[str, str]:
        return path, ""


class Collections:
    prefix, lock_timeout = COLLECTION, LOCK_TIMEOUT

    def __init__(self, folder: CollectionFolder) -> None:
        self.folder = folder

    def target(self, scope: Scope, writes: bool) -> Target:
        """No refusal depends on what is on the disk, so none tells whether a collection exists."""
        grant, name = scope[GRANT], scope["path_params"]["name"]
        if writes and not (self.folder.is_writable and grant.may_write):
            raise HTTPException(403, _READ_ONLY if grant.may_write else "this token may only read")
        if not names.is_name(name):
            raise HTTPException(
                422, [Fault(loc=["path", "name"], msg=names.RULE, type="value_error")]
            )
        if not grant.covers(name):
            if scope["method"] == "PUT":
                raise HTTPException(403, f"this token may not make a collection named {name!r}")
            raise no_such_collection(name)
        is_writable = self.folder.is_writable and grant.may_write
        return Target(name, is_writable, partial(self.folder.opened, name, writes))

    def route_of(self, path: str) -> tuple[str, str]:
        if not (found := _IN_A_COLLECTION.fullmatch(path)):
            return path, ""
        return COLLECTION + found[2], found[1]
