"""What a token may look like, and which hosts are this machine."""

import ipaddress
import re
from functools import lru_cache

from annidx.errors import InputError

ERROR_HEADER = "Annidx-Error"
"""In a 503, it names the class of the error that the index raised."""


def check_token(token: object) -> str:
    if not (isinstance(token, str) and re.fullmatch("[!-~]+", token)):
        problem = "the token must be one or more visible ASCII characters, without spaces"
        raise InputError(problem, argument="token")
    return token


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Judged by the name alone, since what DNS answers can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
