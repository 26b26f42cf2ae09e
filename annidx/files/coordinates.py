"""Puts the columns of a place in the order that haversine takes: latitude, then longitude."""

import re
from collections.abc import Iterable, Mapping

from annidx.api.coordinates import has_longitude_first
from annidx.errors import InputError

_holds_longitude_first = re.compile(r"(?i)(lon|lng|long|longitude)[\W_]*lat").search


def named_pair(names: Iterable[str], spellings: Mapping[str, str]) -> list[str] | None:
    """The latitude and the longitude, if exactly one of each is among these columns."""
    spelt = {name: spellings.get(name, name) for name in names}
    latitudes = [name for name in spelt if has_longitude_first(["", spelt[name]])]
    longitudes = [name for name in spelt if has_longitude_first([spelt[name], ""])]
    return latitudes + longitudes if len(latitudes) == len(longitudes) == 1 else None


def latitude_first(names: list[str], spellings: Mapping[str, str], *, stated: bool) -> list[str]:
    """The vector's columns in order. Unless the user `stated` them, x and y are in doubt."""
    if len(names) == 1 and _holds_longitude_first(names[0]):
        raise InputError(
            f"the column {names[0]!r} seems to hold the longitude first, but haversine takes the "
            "latitude first: split it into columns named lat and lon"
        )
    if not stated and [name.strip().lower() for name in names] == ["x", "y"]:
        raise InputError(
            "on a map x is the longitude, but haversine takes the latitude first: "
            "name the vector's columns in that order, as y,x or x,y"
        )
    return names[::-1] if has_longitude_first([spellings.get(n, n) for n in names]) else names
