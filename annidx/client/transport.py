"""Requests to one index on a server: their time limits, their retries and their errors."""

import math
import os
import random
import weakref
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

import httpx

import annidx
from annidx import errors
from annidx.api.fields import warn_of_unknown
from annidx.client.errors import AccessError, ServerTimeoutError, TooLargeError, UnavailableError
from annidx.errors import AnnidxError, InputError
from annidx.protocol import faults
from annidx.protocol.access import ERROR_HEADER, check_token, is_loopback
from annidx.protocol.messages import MEDIA_TYPE, MalformedError, ReplyDecoder
from annidx.search.options import is_whole, must_be, real_number

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 5.0
MOST_BUSY_REPLIES = 10

_CONNECTING_SECONDS = 10.0
_IDLE_SECONDS = 4.0  # The server closes a connection after five.
_NEVER_SENT = httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError
_LOST_ON_THE_WAY = 408, 502, 503, 504
_MAY_STAND = "the write may stand, so read the index before you make it again"
_OF_THE_INDEX = {
    name: getattr(errors, name)
    for name in (
        *("IndexNotFoundError", "ReadOnlyError", "LockTimeoutError", "StorageError"),
        *("CorruptIndexError", "FormatVersionError", "MissingExtraError"),
    )
}


class Transport:
    """Threads may share one. A forked or unpickled copy makes connections of its own."""

    def __init__(self, url: str, token: str | None, timeout: float, retries: int) -> None:
        self._address = _check_url(url)
        self.url = str(self._address).rstrip("/")
        self._token = None if token is None else check_token(token)
        if not 0 < real_number(timeout) < math.inf:
            raise must_be("timeout", "a number of seconds above 0", timeout)
        if not is_whole(retries) or retries < 0:
            raise must_be("retries", "a whole number of at least 0", retries)
        self.timeout, self._retries, self._is_closed = float(timeout), int(retries), False
        self._headers = httpx.Headers({"Content-Type": MEDIA_TYPE})
        if token is not None:
            self._headers["Authorization"] = f"Bearer {token}"
        routes = "read", "write", "upload", "rebuild"
        self._urls = {route: httpx.URL(f"{self.url}/binary/{route}") for route in routes}
        self._process, self._client = os.getpid(), self._new_client()

    def __reduce__(self) -> tuple[Any, ...]:
        self.check_open()
        return Transport, (self.url, self._token, self.timeout, self._retries)

    def check_open(self) -> None:
        if self._is_closed:
            raise annidx.ClosedError("the index is closed")

    def close(self) -> None:
        self._is_closed = True
        if self._process == os.getpid():
            self._client.close()

    def ask(
        self, route: str, body: bytes | Callable[[float], bytes], timeout: float | None = None
    ) -> list[Any]:
        """The values of the reply. Every request is safe to send again.

        `body` may be a function of the seconds since an attempt that may have arrived, or of 0.
        """
        self.check_open()
        started, limit = monotonic(), timeout or self.timeout
        unanswered_at, failures, busy_replies = None, 0, 0
        while True:
            sent_at, cause = monotonic(), None
            age = 0.0 if unanswered_at is None else sent_at - unanswered_at
            try:
                reply = self._send(route, body(age) if callable(body) else body, limit)
            except httpx.RequestError as error:
                cause, failure, pause = error, self._failure(error, limit), None
                may_have_arrived = not isinstance(error, _NEVER_SENT)
                # Only a write gains by it: it learns whether it was applied.
                is_slow = may_have_arrived and isinstance(error, httpx.TimeoutException)
                may_retry = route == "write" or not is_slow
            else:
                if reply.status_code == 200:
                    return self._values(reply)
                failure, pause = self._refusal(reply, route), _pause_asked(reply)
                may_retry = pause is not None or _was_lost(reply)
                may_have_arrived = pause is None and isinstance(
                    failure, UnavailableError | annidx.StorageError
                )
            if may_have_arrived and unanswered_at is None:
                unanswered_at = sent_at
            if pause is None:
                failures += 1
                may_retry &= failures <= self._retries
                pause = FIRST_PAUSE_SECONDS * 2 ** min(failures - 1, 10)
            else:
                busy_replies += 1
                has_time = monotonic() + pause - started < limit
                may_retry = bool(self._retries) and has_time and busy_replies <= MOST_BUSY_REPLIES
            if not may_retry:
                is_in_doubt = unanswered_at is not None and isinstance(failure, OSError)
                if is_in_doubt and route in ("write", "rebuild"):
                    failure = type(failure)(failure.problem(), remedy=_MAY_STAND)
                raise failure from cause
            sleep(min(pause, LONGEST_PAUSE_SECONDS) * random.uniform(1, 1.5))

    def _new_client(self) -> httpx.Client:
        # No proxy may see what is for this machine, and loading certificates takes 20 ms.
        is_local = self._address.scheme == "http" and is_loopback(self._address.host)
        limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS)
        client = httpx.Client(limits=limits, trust_env=not is_local, verify=not is_local)
        weakref.finalize(self, client.close)  # Like an `Index`, it need not be closed.
        return client

    def _send(self, route: str, body: bytes, limit: float) -> httpx.Response:
        if self._process != os.getpid():
            self._process, self._client = os.getpid(), self._new_client()
        timeout = {"connect": min(limit, _CONNECTING_SECONDS), "read": limit, "write": limit}
        request = httpx.Request(
            "POST",
            self._urls[route],
            headers=self._headers,
            content=body,
            extensions={"timeout": timeout},
        )
        return self._client.send(request)

    def _values(self, reply: httpx.Response) -> list[Any]:
        try:
            if reply.headers.get("content-type") != MEDIA_TYPE:
                raise MalformedError
            *values, unknown = ReplyDecoder(bytearray(reply.content))
        except (MalformedError, ValueError):
            raise UnavailableError(f"what answers at {self.url} is no annidx server") from None
        for subject, field in unknown:
            warn_of_unknown(subject, [field])
        return values

    def _failure(self, error: httpx.RequestError, limit: float) -> AnnidxError:
        if isinstance(error, httpx.TimeoutException):
            seconds = min(limit, _CONNECTING_SECONDS) if isinstance(error, _NEVER_SENT) else limit
            return ServerTimeoutError(f"the server at {self.url} did not answer in {seconds:g} s")
        return UnavailableError(f"the connection to {self.url} failed: {error}")

    def _refusal(self, reply: httpx.Response, route: str) -> AnnidxError:
        status, detail = reply.status_code, None
        with suppress(ValueError, TypeError, KeyError):  # A proxy's own pages are not JSON.
            detail = reply.json()["detail"]
            if isinstance(detail, dict):
                return faults.rebuilt(
                    InputError if status == 422 else annidx.IdNotFoundError, detail
                )
            if isinstance(detail, list):
                kind = TooLargeError if detail[0]["type"] == "too_long" else InputError
                return kind(detail[0]["msg"], argument=[*detail[0]["loc"], None][1])
        reason = detail if isinstance(detail, str) else f"{status} {reply.reason_phrase}"
        if status == 401:
            return AccessError(f"the server at {self.url} needs a valid token", argument="token")
        if status == 403:
            return (AccessError if route == "read" else annidx.ReadOnlyError)(reason)
        if status == 404:
            if "collection" in reason:
                return annidx.IndexNotFoundError(reason)
            remedy = "the address of a collection ends in /collections/NAME"
            return annidx.IndexNotFoundError(f"there is no index at {self.url}", remedy=remedy)
        if status == 413:
            return TooLargeError(reason)
        if known := _OF_THE_INDEX.get(reply.headers.get(ERROR_HEADER, "")):
            return known(reason)
        if status == 503 and detail and route != "read" and "retry-after" in reply.headers:
            return annidx.LockTimeoutError(reason)
        return UnavailableError(f"the server at {self.url} answered: {reason}")


def _check_url(url: object) -> httpx.URL:
    """No message quotes it, since it may hold a secret."""
    address = None
    with suppress(httpx.InvalidURL, UnicodeError):
        address = httpx.URL(url) if isinstance(url, str | httpx.URL) else None
    if not (address and address.scheme in ("http", "https") and address.host):
        raise InputError("url must be an address such as http://127.0.0.1:8000", argument="url")
    if address.userinfo or address.query or address.fragment:
        problem = "url must have no user name, password, query or fragment"
        raise InputError(problem, argument="url", remedy="pass a token as token=")
    return address


def _pause_asked(reply: httpx.Response) -> float | None:
    """The seconds after which a busy server, which has done nothing, may be asked again."""
    seconds = reply.headers.get("retry-after", "")
    if reply.status_code == 429 or (reply.status_code == 503 and seconds):
        return float(seconds) if seconds.isascii() and seconds.isdigit() else 1.0
    return None


def _was_lost(reply: httpx.Response) -> bool:
    return reply.status_code in _LOST_ON_THE_WAY and ERROR_HEADER not in reply.headers
