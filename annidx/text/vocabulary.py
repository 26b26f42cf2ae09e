"""Numbering byte strings in the order in which they are first met."""

import secrets

import numpy as np

from annidx.jit.decorators import Array, helper, lean_kernel

IN_STRING, BETWEEN = 1, 0
"""What a byte can be to `Vocabulary.number`. A negative value is a mark, which is passed on."""
_EMPTY = -1
_NUMBERS_AT_ONCE = 1 << 18
_FNV_PRIME = 0x100000001B3
_AT, _SIZE = 0, 1


class Vocabulary:
    """String n is `spelling[starts[n] : starts[n + 1]]`, which ends with a zero byte."""

    def __init__(self, byte_classes: Array) -> None:
        self.size, self._classes = 0, byte_classes
        self.spelling, self.starts = np.empty(0, np.uint8), np.zeros(1, np.int64)
        self._table = np.empty(0, np.int32)
        self._seed = secrets.randbits(62)  # So that no text can be written to collide.

    def number(self, text: bytes) -> list[Array]:
        """The number of each string of the text in turn, and its marks, in several arrays."""
        given, found = np.frombuffer(text, np.uint8), []
        state = np.array([0, self.size])
        if len(self.spelling) <= (most := int(self.starts[self.size]) + len(text)):
            self.spelling = _grown(self.spelling, 2 * most + 1, int(self.starts[self.size]))
        while state[_AT] < len(text):
            if self.size == len(self.starts) - 1:
                self._grow(min(len(text), _NUMBERS_AT_ONCE) // 4)
            numbers = np.empty(min(len(text), _NUMBERS_AT_ONCE), np.int32)
            arrays = self.spelling, self.starts, self._table
            count = _number(given, self._classes, *arrays, self._seed, state, numbers)
            found.append(numbers[:count].copy())
            self.size = int(state[_SIZE])
        return found

    def since(self, first: int) -> list[str]:
        """The strings from this number on."""
        spelt = self.spelling[self.starts[first] : self.starts[self.size]]
        return str(spelt.data, "utf-8").split("\0")[:-1]

    def _grow(self, least: int) -> None:
        slots = 1 << (2 * max(self.size, least, 8)).bit_length()
        self.starts = _grown(self.starts, slots * 5 // 8, self.size + 1)
        self._table = np.full(slots, _EMPTY, np.int32)
        _fill(self.spelling, self.starts, self.size, self._table, self._seed)


def _grown(array: Array, size: int, used: int) -> Array:
    larger = np.empty(size, array.dtype)
    larger[:used] = array[:used]
    return larger


@helper
def first_slot(text: Array, start: int, stop: int, seed: int, slots: int) -> int:
    """Where a hash table with linear probing starts to look for this part of the text."""
    code = seed
    for at in range(start, stop):
        code = (code ^ text[np.uint64(at)]) * _FNV_PRIME
    code = (code ^ code >> 29) * 0x2545F4914F6CDD1D
    return (code >> 33 & 0x7FFFFFFF) * slots >> 31


@helper
def spells(stored: Array, first: int, text: Array, start: int, stop: int) -> bool:
    """Whether the string that starts at `first` and ends with a zero is this part of the text."""
    while start < stop and stored[np.uint64(first)] == text[np.uint64(start)]:
        first, start = first + 1, start + 1
    return start == stop and stored[np.uint64(first)] == 0


@lean_kernel
def _fill(spelling: Array, starts: Array, size: int, table: Array, seed: int) -> None:
    for number in range(size):
        slot = first_slot(spelling, starts[number], starts[number + 1] - 1, seed, len(table))
        while table[slot] != _EMPTY:
            slot = slot + 1 & len(table) - 1
        table[slot] = number


@lean_kernel
def _number(
    text: Array,
    classes: Array,
    spelling: Array,
    starts: Array,
    table: Array,
    seed: int,
    state: Array,
    numbers: Array,
) -> int:
    """Go on until the text ends, or `numbers` or `starts` is full. Returns how many it wrote."""
    at, size, count = state[_AT], state[_SIZE], 0
    while at < len(text) and count < len(numbers) and size < len(starts) - 1:
        start, byte_class = at, classes[text[at]]
        at += 1
        if byte_class != IN_STRING:
            numbers[count] = byte_class
            count += byte_class != BETWEEN
            continue
        while at < len(text) and classes[text[np.uint64(at)]] == IN_STRING:
            at += 1
        slot = first_slot(text, start, at, seed, len(table))
        while table[slot] != _EMPTY and not spells(spelling, starts[table[slot]], text, start, at):
            slot = slot + 1 & len(table) - 1
        if table[slot] == _EMPTY:
            for offset in range(at - start):
                spelling[starts[size] + offset] = text[start + offset]
            spelling[starts[size] + at - start] = 0
            starts[size + 1] = starts[size] + at - start + 1
            table[slot] = size
            size += 1
        numbers[count] = table[slot]
        count += 1
    state[_AT], state[_SIZE] = at, size
    return count
