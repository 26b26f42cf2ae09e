"""An index on a server, used as one in this process is."""

from annidx.client.errors import AccessError, ServerTimeoutError, UnavailableError
from annidx.client.remote_index import RemoteIndex
from annidx.errors import needs_extra

__all__ = ["AccessError", "RemoteIndex", "ServerTimeoutError", "UnavailableError", "connect"]


def connect(
    url: str, *, token: str | None = None, timeout: float = 60.0, retries: int = 3
) -> RemoteIndex:
    """The index that a server has at this address. It is asked at once whether it is there.

    Args:
        url: A server's, such as "http://127.0.0.1:8000", or a collection's, which ends in
            "/collections/NAME".
        token: The bearer token, if the server needs one.
        timeout: The seconds to wait for the server, in each attempt at a request.
        retries: How many times to try again if the connection fails. A write is applied once,
            however often it is sent.
    """
    with needs_extra("client"):
        from annidx.client.transport import Transport

    index = RemoteIndex(Transport(url, token, timeout, retries))
    try:
        index._settings()
    except BaseException:
        index.close()
        raise
    return index
