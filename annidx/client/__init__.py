"""An index on a server, used as one in this process is."""

from annidx.client.errors import AccessError, ServerTimeoutError, UnavailableError
from annidx.client.remote_index import RemoteIndex
from annidx.errors import needs_extra

__all__ = ["AccessError", "RemoteIndex", "ServerTimeoutError", "UnavailableError", "connect"]


def connect(
    url: str, *, token: str | None = None, timeout: float = 60.0, retries: int = 3
) -> RemoteIndex:
    """Use an index on a server. This checks at once that the index is there.

    Args:
        url: A server's address, such as "http://127.0.0.1:8000", or a collection's, which ends in
            "/collections/NAME".
        token: The bearer token, if the server needs one. No message or log shows it, but a pickle
            of the index holds it.
        timeout: The seconds to wait for the server in each attempt. A write has as much again for
            each part that it uploads. `compact`, `calibrate`, `index_text` and `verify` have at
            least an hour.
        retries: How often to try again after a failed connection, or a proxy's 502, 503 or 504. A
            write is also sent again after a timeout. A busy server is asked up to ten more times
            within `timeout`, unless this is 0.

    Returns:
        An object with the members of `Index`.

    Examples:
        >>> index = annidx.connect("http://127.0.0.1:8000", token="s3cret")  # doctest: +SKIP
        >>> distances, ids = index.search([0.6, 0.8], k=5)  # doctest: +SKIP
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
