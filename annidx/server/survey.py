"""What a JSON body holds, found without parsing it.

Parsed, JSON takes up to a hundred times its size, and no other thread runs meanwhile. A survey
takes a piece at a time. It may misjudge invalid JSON, but only past where a parser stops.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from annidx.api.lazy_reads import MAX_DIM
from annidx.server import bodies
from annidx.server.refusals import bad_field, invalid_json, too_large

PIECE_BYTES = 256 << 10
_DEEPEST = 200  # As for the parser.
_LONGEST_KEY = 16 << 10  # With its spaces.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_SPACE = rb"[ \t\r\n]{0,4096}+"
_BATCH = re.compile(rb'"(vectors|queries)"%s:%s(\[)%s(?=\[)' % (_SPACE, _SPACE, _SPACE))
_AFTER_ROW = re.compile(rb"%s(?:(\])|,%s(?=\[))" % (_SPACE, _SPACE))


@dataclass
class Batch:
    """Where a body's array of vectors is."""

    name: str
    start: int
    stop: int = 0
    rows: list[slice] = field(default_factory=list)
    dim: int = 0


class Cut(NamedTuple):
    """A comma, at which the body can be parsed in two."""

    at: int
    inside: bytes
    """The brackets that are open there."""


@dataclass
class Survey:
    batch: Batch | None = None
    cuts: list[Cut] = field(default_factory=list)
    values: int = 0
    """Outside the batch, with keys. An empty array or object counts twice."""
    containers: int = 0


def survey(body: bytearray) -> Survey:
    """Refuses a body as soon as it is past a limit."""
    found, at, inside, is_quoted = Survey(), 0, b"", False
    next_cut = PIECE_BYTES // 2
    while at < len(body):
        if inside == b"{" and not (is_quoted or found.batch) and (key := _BATCH.match(body, at)):
            found.batch = _batch(body, key)
            at = found.batch.stop
            continue
        key = _BATCH.search(body, at + 1, at + PIECE_BYTES + _LONGEST_KEY)
        piece = bytes(body[at : key.start() if key else at + PIECE_BYTES])
        piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        parts = piece.split(b'"')
        if comma := at + len(piece) > next_cut and _last_comma(parts, is_quoted):
            piece = piece[:comma]
            parts = piece.split(b'"')
        bare = b"".join(parts[is_quoted::2])
        is_quoted ^= len(parts) % 2 == 0
        at += len(piece) + piece.endswith(b"\\")
        inside = _unclosed(inside + bare.translate(None, _NOT_BRACKETS))
        if comma and inside:
            found.cuts.append(Cut(at, inside))
            next_cut = at + PIECE_BYTES // 2

        opened = bare.count(b"[") + bare.count(b"{")
        found.containers += opened
        found.values += opened + bare.count(b",") + bare.count(b":")
        if found.containers > bodies.MAX_CONTAINERS:
            raise too_large(bodies.MAX_CONTAINERS, "arrays and objects beside a batch's vectors")
        if found.values > bodies.MAX_VALUES:
            raise too_large(bodies.MAX_VALUES, "values and keys beside a batch's vectors")
    return found


def _last_comma(parts: list[bytes], is_quoted: bool) -> int:
    """Its place outside the strings of a text that was split at its quotes, or else 0."""
    for number in reversed(range(is_quoted, len(parts), 2)):
        if (place := parts[number].rfind(b",")) >= 0:
            return sum(map(len, parts[:number])) + number + place
    return 0


def _unclosed(brackets: bytes) -> bytes:
    for _ in range(_DEEPEST):
        before, brackets = brackets, brackets.replace(b"[]", b"").replace(b"{}", b"")
        if brackets == before:
            break
    if len(brackets) > _DEEPEST or brackets.strip(b"[{"):
        raise invalid_json(f"its brackets do not match, or are over {_DEEPEST} deep")
    return brackets


def _batch(body: bytearray, key: re.Match[bytes]) -> Batch:
    batch, start = Batch(key[1].decode(), key.start(2)), key.end()
    while True:
        row, stop = len(batch.rows), body.find(b"]", start) + 1
        if row == bodies.MAX_BATCH:
            raise bad_field(batch.name, f"a batch may have {bodies.MAX_BATCH:,} vectors")
        after = _AFTER_ROW.match(body, stop) if stop else None
        # Without a string or a closing bracket in it, a row holds little more than its commas say.
        if after is None or body.find(b'"', start, stop) >= 0:
            raise bad_field(batch.name, f"row {row}, or the next, is not an array of numbers")
        if (numbers := 1 + body.count(b",", start, stop)) > MAX_DIM:
            raise bad_field(batch.name, f"row {row} has over {MAX_DIM:,} values")
        if row and numbers != batch.dim:
            raise bad_field(
                batch.name, f"row {row} has {numbers} values, but row 0 has {batch.dim}"
            )
        batch.rows.append(slice(start, stop))
        batch.dim = numbers
        if numbers * len(batch.rows) > bodies.MAX_NUMBERS:
            raise too_large(bodies.MAX_NUMBERS, "numbers in its vectors")
        start = batch.stop = after.end()
        if after[1]:
            return batch
