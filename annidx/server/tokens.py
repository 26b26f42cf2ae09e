"""Tokens, and the collections that each may read or write.

No message here quotes anything from the file, since any of its strings might be a token.
"""

import json
import logging
import os
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

from annidx.errors import InputError
from annidx.protocol.access import check_token
from annidx.server import names

MAX_FILE_BYTES = 16 << 20
RELOAD_SECONDS = 1.0

_ENTRY = '{"collections": ["a", "b-*"], "write": false}'
_logger = logging.getLogger("annidx.server")


class Grant(NamedTuple):
    names: frozenset[str]
    prefixes: tuple[str, ...]
    may_write: bool

    def covers(self, name: str) -> bool:
        return name in self.names or name.startswith(self.prefixes)

    @property
    def covers_all(self) -> bool:
        return "" in self.prefixes


EVERYTHING = Grant(frozenset(), ("",), may_write=True)


class Tokens:
    """One token that may do everything, those of a file, or both.

    They are looked up by their digests, so the time that this takes tells nothing of any token.
    """

    def __init__(self, token: str | None, file: str | os.PathLike[str] | None = None) -> None:
        self._own = {} if token is None else {_digest(check_token(token).encode()): EVERYTHING}
        self._file = None if file is None else Path(file).expanduser().absolute()
        self._stamp, self._checked_at = self._file_stamp(), monotonic()
        self._listed = {} if self._file is None else read_tokens(self._file)

    def grant_of(self, offered: bytes) -> Grant | None:
        if self._file and monotonic() - self._checked_at >= RELOAD_SECONDS:
            self._follow(self._file)
        return self._own.get(digest := _digest(offered)) or self._listed.get(digest)

    def _follow(self, file: Path) -> None:
        self._checked_at = monotonic()
        if (stamp := self._file_stamp()) != self._stamp:
            self._stamp = stamp
            try:
                self._listed = read_tokens(file)
            except InputError as error:  # As when an editor has written only half of it.
                _logger.error("%s; the tokens stay as they were", error)

    def _file_stamp(self) -> object:
        try:
            found = self._file and self._file.stat()
        except OSError:
            return None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


def _digest(token: bytes) -> bytes:
    return sha256(token).digest()


def read_tokens(file: Path) -> dict[bytes, Grant]:
    """By the digest of each token."""
    try:
        entries, grants = _parsed(file), dict[bytes, Grant]()
        if type(entries) is not tuple:
            raise InputError(f"it must be an object that maps each token to one like {_ENTRY}")
        for number, (token, entry) in enumerate(entries, 1):
            try:
                if (digest := _digest(check_token(token).encode())) in grants:
                    raise InputError("it has the same token as an earlier one")
                grants[digest] = _grant(entry)
            except InputError as error:
                raise InputError(f"in entry {number}, {error}") from None
    except InputError as error:
        raise InputError(f"the tokens file {file}: {error}", argument="tokens") from None
    return grants


def _parsed(file: Path) -> Any:
    """An object is a tuple of pairs, so that a key which is given twice can be seen."""
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"it has over {MAX_FILE_BYTES:,} bytes")
    try:
        return json.loads(content, object_pairs_hook=tuple)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"it is not JSON: {error.msg.removesuffix(' at')} at {place}") from None
    except UnicodeDecodeError:
        raise InputError("its encoding must be UTF-8 or UTF-16") from None
    except (ValueError, RecursionError):
        raise InputError("it holds a number that is too long, or is nested too deep") from None


def _grant(entry: Any) -> Grant:
    given = dict(entry) if type(entry) is tuple else {}
    if not {"collections"} <= given.keys() <= {"collections", "write"} or len(given) < len(entry):
        raise InputError(f"the token must map to an object with only the keys of {_ENTRY}")
    patterns, may_write = given["collections"], given.get("write", False)
    if type(may_write) is not bool:
        raise InputError('"write" must be true or false, without quotes')
    if type(patterns) is not list:
        raise InputError('"collections" must be a list of names')
    for number, pattern in enumerate(patterns, 1):
        if type(pattern) is not str or not (
            names.is_prefix(pattern[:-1]) if pattern.endswith("*") else names.is_name(pattern)
        ):
            problem = f'item {number} of "collections" is neither a name nor its start and a *'
            raise InputError(f"{problem}: {names.RULE}")
    prefixes = tuple(pattern[:-1] for pattern in patterns if pattern.endswith("*"))
    return Grant(frozenset(patterns), prefixes, may_write)
