"""Telling a latitude from a longitude by the names of their columns."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LATITUDE = re.compile(r"lat|.*latitud.*")
_LONGITUDE = re.compile(r"lon|lng|long|.*longitud.*")


def has_longitude_first(columns: Sequence[str] | None) -> bool:
    """Whether two columns, such as `lon, lat` or `startLng, startLat`, are the wrong way round."""
    if not columns or len(columns) != 2:
        return False
    first, second = map(_axis, columns)
    return first > second


def _axis(name: str) -> int:
    """−1 for a latitude, 1 for a longitude, and 0 if the name does not tell."""
    words = [word.lower() for word in _WORD.findall(name)]
    return any(map(_LONGITUDE.fullmatch, words)) - any(map(_LATITUDE.fullmatch, words))
