"""Numbering the words of many texts. A vocabulary is three arrays, part of the on-disk format:

spelling         uint8   the words in UTF-8, joined
spelling_starts  uint32  word w is spelling[spelling_starts[w] : spelling_starts[w + 1]]
table            int32   word numbers or −1, by hash with linear probing; a power of two long
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, helper, kernel
from annidx.text.words import CJK, fold, stems

UNKNOWN = -1
_CHUNK_BYTES = 1 << 18
_SEPARATOR, _LETTER, _IN_PAIRS = 0, 1, 2
_FNV_PRIME, _LOW_32_BITS = 16_777_619, (1 << 32) - 1


class Vocabulary(NamedTuple):
    spelling: Array
    spelling_starts: Array
    table: Array


def _packed(words: Sequence[bytes]) -> tuple[Array, Array]:
    """Byte strings, joined, and where each starts."""
    starts = np.fromiter(accumulate(map(len, words), initial=0), np.uint32, len(words) + 1)
    return np.frombuffer(b"".join(words), np.uint8), starts


def number_words(texts: Iterable[str], language: str | None) -> tuple[Vocabulary, Array, Array]:
    """The vocabulary, the number of every word of the texts in turn, and each text's length."""
    spelling, starts, table = np.empty(0, np.uint8), np.zeros(1, np.uint32), np.empty(0, np.int32)
    size, numbers, lengths = 0, [np.empty(0, np.int32)], [np.empty(0, np.uint32)]
    for chunk in _chunks(texts):
        text, text_starts = _packed(chunk)
        most = len(text) // 2 + len(chunk)  # Words. Pairs spell each character twice.
        spelling = _with_room(spelling, int(starts[size]) + 2 * len(text))
        starts = _with_room(starts, size + most + 1)
        if len(table) <= 1.5 * size + most:
            table = _table_of(spelling, starts[: size + 1], 2 * size + most)
        found, counts = np.empty(most, np.int32), np.empty(len(chunk), np.uint32)
        size = _number(text, text_starts, _classes(), spelling, starts, table, size, found, counts)
        numbers.append(found[: counts.sum()].copy())
        lengths.append(counts)
    spelling, starts = spelling[: starts[size]].copy(), starts[: size + 1].copy()
    if language is not None:
        spelt, distinct = spelling.tobytes(), dict[str, int]()
        words = stems([spelt[a:b].decode() for a, b in pairwise(starts.tolist())], language)
        stem_of = np.array([distinct.setdefault(word, len(distinct)) for word in words], np.int32)
        for piece in numbers:
            piece[:] = stem_of[piece]
        spelling, starts = _packed([word.encode() for word in distinct])
        spelling = spelling.copy()  # A read-only array would be compiled for separately.
    table = _table_of(spelling, starts, int(1.3 * len(starts)))
    return Vocabulary(spelling, starts, table), np.concatenate(numbers), np.concatenate(lengths)


def _chunks(texts: Iterable[str]) -> Iterator[list[bytes]]:
    chunk, size = [], 0
    for text in texts:
        chunk.append(fold(text).encode())
        if (size := size + len(chunk[-1]) + 1) >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    yield chunk


def _with_room(array: Array, size: int) -> Array:
    return array if len(array) >= size else np.concatenate([array, np.empty(size, array.dtype)])


def _table_of(spelling: Array, starts: Array, room: int) -> Array:
    table = np.full(1 << room.bit_length(), UNKNOWN, np.int32)
    _fill_table(spelling, starts, table)
    return table


@cache
def _classes() -> Array:
    """What each code point is to a word."""
    everything = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes()
    characters = everything.decode("utf-32-le", "surrogatepass")
    classes = np.full(len(characters), _SEPARATOR, np.uint8)
    for run in re.finditer(r"\w+", characters):
        classes[run.start() : run.end()] = _LETTER
    for run in re.finditer(f"[{CJK}]+", characters):
        classes[run.start() : run.end()] *= _IN_PAIRS
    return classes


@helper
def _place(text: Array, start: int, stop: int, spelling: Array, starts: Array, table: Array) -> int:
    """Where the table has this word, or would put it."""
    code = 0
    for at in range(start, stop):
        code = ((code ^ text[at]) * _FNV_PRIME) & _LOW_32_BITS
    place = (code ^ code >> 15) & (len(table) - 1)
    while table[place] != UNKNOWN:
        first = np.int64(starts[table[place]])
        if starts[table[place] + 1] - first == stop - start:
            at = start
            while at < stop and text[at] == spelling[first + at - start]:
                at += 1
            if at == stop:
                break
        place = (place + 1) & (len(table) - 1)
    return place


@kernel
def _fill_table(spelling: Array, starts: Array, table: Array) -> None:
    for word in range(len(starts) - 1):
        start, stop = _span(starts, word)
        table[_place(spelling, start, stop, spelling, starts, table)] = word


@helper
def number_of(
    text: Array, start: int, stop: int, spelling: Array, starts: Array, table: Array
) -> int:
    """Of the word that this part of the text spells, or UNKNOWN."""
    return table[_place(text, start, stop, spelling, starts, table)]


@helper
def _span(starts: Array, number: int) -> tuple[int, int]:
    return np.int64(starts[number]), np.int64(starts[number + 1])  # type: ignore[return-value]


@helper
def _character(text: Array, at: int, stop: int, classes: Array) -> tuple[int, int]:
    """The class of the UTF-8 character that starts here, and where the next one does."""
    if at >= stop:
        return _SEPARATOR, at
    point, size = np.int64(text[at]), 1
    if point >= 0x80:
        size = 2 if point < 0xE0 else 3 if point < 0xF0 else 4
        point &= 0x7F >> size
        for more in range(1, size):
            point = point << 6 | text[at + more] & 0x3F
    return np.int64(classes[point]), at + size  # type: ignore[return-value]


@kernel
def _number(
    text: Array,
    text_starts: Array,
    classes: Array,
    spelling: Array,
    starts: Array,
    table: Array,
    size: int,
    numbers: Array,
    lengths: Array,
) -> int:
    """Number the words, adding new ones to a vocabulary of this size. Returns its new size."""
    count = 0
    for document in range(len(lengths)):
        at, stop = _span(text_starts, document)
        before, is_paired = count, False
        while at < stop:
            start = at
            sort, at = _character(text, at, stop, classes)
            if sort == _SEPARATOR:
                continue
            end = at
            following, beyond = _character(text, at, stop, classes)
            if sort == _LETTER:
                while following == _LETTER:
                    end = at = beyond
                    following, beyond = _character(text, at, stop, classes)
            elif following == _IN_PAIRS:
                end, is_paired = beyond, True
            elif is_paired:  # The last of a run, which has been in a pair already.
                is_paired = False
                continue
            place = _place(text, start, end, spelling, starts, table)
            if table[place] == UNKNOWN:
                for offset in range(end - start):
                    spelling[starts[size] + offset] = text[start + offset]
                starts[size + 1] = starts[size] + end - start
                table[place] = size
                size += 1
            numbers[count] = table[place]
            count += 1
        lengths[document] = count - before
    return size
