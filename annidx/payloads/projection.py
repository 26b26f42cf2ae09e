"""Choosing and omitting the fields of payloads, by key or by dotted path as filters name them."""

from collections.abc import Callable, Iterable
from typing import Any


def shaper(fields: list[str] | None, omitted: list[str] | None) -> Callable[[Any], Any] | None:
    """A function of a payload, or None if payloads stay whole."""
    if fields is None and not omitted:
        return None
    kept, dropped = None if fields is None else _Paths(fields), _Paths(omitted or ())
    return lambda payload: dropped.omit(payload if kept is None else kept.choose(payload))


class _Paths:
    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = set(paths)
        self._dotted = [path for path in self._paths if "." in path]
        self._heads = {path.partition(".")[0] for path in self._dotted}
        self._inner: dict[str, _Paths] = {}

    def choose(self, value: Any) -> Any:
        if type(value) is list:
            return [self.choose(item) for item in value if type(item) is dict]
        return value and {
            key: item if key in self._paths else self._under(key).choose(item)
            for key, item in value.items()
            if key in self._paths or self._leads_into(key, item)
        }

    def omit(self, value: Any) -> Any:
        if type(value) is list:
            return [self.omit(item) if type(item) is dict else item for item in value]
        return value and {
            key: self._under(key).omit(item) if self._leads_into(key, item) else item
            for key, item in value.items()
            if key not in self._paths
        }

    def _leads_into(self, key: str, item: Any) -> bool:
        if type(item) not in (dict, list) or key.partition(".")[0] not in self._heads:
            return False
        return key in self._inner or any(path.startswith(f"{key}.") for path in self._dotted)

    def _under(self, key: str) -> "_Paths":
        if key not in self._inner:
            below = (path for path in self._dotted if path.startswith(f"{key}."))
            self._inner[key] = _Paths(path[len(key) + 1 :] for path in below)
        return self._inner[key]
