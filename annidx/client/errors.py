"""The errors that only an index on a server can raise."""

from annidx.errors import AnnidxError, InputError


class AccessError(AnnidxError, PermissionError):
    """The server does not accept the token, or needs one."""

    __module__ = "annidx.client"


class UnavailableError(AnnidxError, ConnectionError):
    """The server did not answer, or failed. The message says if a write may stand."""

    __module__ = "annidx.client"


class ServerTimeoutError(UnavailableError, TimeoutError):
    """The server did not answer within `timeout`."""

    __module__ = "annidx.client"


class TooLargeError(InputError):
    """A request or its reply is past a limit of the server's, which a part of it might not be."""
