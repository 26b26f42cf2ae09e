"""Checksums by block, which NumPy and kernels check when a block is first used.

This is part of the file format. A block's checksum is Σ wordⱼ · multiplierⱼ + (number + 1) · salt,
modulo 2⁶⁴ and then modulo a prime, over its 256 words of 32 bits. Unlike a CRC, that runs at the
speed of memory in a few lines of either. The number and the salt expose a block from another place.
"""

import hashlib
import weakref
from collections.abc import Callable

import numpy as np

from annidx.jit.decorators import Array, helper, routine
from annidx.kernels import simd
from annidx.kernels.paging import PAGE_BYTES, request, request_from_python

BLOCK_BYTES, _BLOCK_BITS, _WORDS = 1024, 10, 256
_PRIME = 2**32 - 5
_MULTIPLIERS = np.frombuffer(hashlib.shake_128(b"annidx").digest(BLOCK_BYTES), "<u4") | np.uint32(1)
_BLOCKS_AT_ONCE = 1 << 14

ROWS, CODES = range(2)
"""The two files of a `Guard`: that of the vectors, and that of the kind's arrays."""
_START, _SIZE, _SUMS, _FLAGS, _SALT, _PAGER = range(6)
_COLUMNS = 6
# Looking at flags costs a quick search a tenth, so a file is checked whole once little of it is
# left: at once if this much, and after many queries if that much.
_SMALL_BYTES, _MODEST_BYTES, _MANY_QUERIES = 1 << 20, 64 << 20, 1000


def checksums(blocks: Array, numbers: Array, salt: int) -> Array:
    """Of the blocks with these numbers, given as rows of bytes."""
    sums = np.einsum("ij,j->i", blocks.view("<u4"), _MULTIPLIERS.astype(np.uint64))
    return ((sums + (numbers + 1).astype(np.uint64) * np.uint64(salt)) % _PRIME).astype("<u4")


class Blocks:
    """The blocks of a mapped file, their checksums, and which have been found sound.

    Whatever is about to be read is checked first, so this is also where it is asked of the disk.
    """

    pager = 0
    """As in `annidx.kernels.paging`."""

    def __init__(
        self, content: Array, sums: Array, salt: int, fail: Callable[[int], Exception]
    ) -> None:
        """`fail` gives the error for damage at an offset."""
        self._blocks, self._sums = content.reshape(-1, BLOCK_BYTES), sums
        self._salt, self._fail = salt, fail
        self._sound = np.zeros(len(sums), np.bool_)
        self._addresses = (content.ctypes.data, BLOCK_BYTES), (sums.ctypes.data, sums.itemsize)

    @property
    def unchecked_bytes(self) -> int:
        return BLOCK_BYTES * (len(self._sound) - int(np.count_nonzero(self._sound)))

    def check(self, start: int = 0, stop: int | None = None, *, again: bool = False) -> None:
        """Check these bytes of the file, or raise. Only `again` rereads what was found sound."""
        first = start >> _BLOCK_BITS
        end = len(self._sums) if stop is None else -(-stop >> _BLOCK_BITS)
        for at in range(first, end, _BLOCKS_AT_ONCE):
            some = slice(at, min(end, at + _BLOCKS_AT_ONCE))
            self._request_run(
                at + _BLOCKS_AT_ONCE * (at > first), min(end, at + 2 * _BLOCKS_AT_ONCE)
            )
            if again or not self._sound[some].any():
                self._check(np.arange(some.start, some.stop), self._blocks[some])
            else:
                self._check_numbers(at + np.flatnonzero(~self._sound[some]))

    def check_rows(self, offset: int, row_bytes: int, rows: Array) -> None:
        """Check these rows of the matrix that starts at an offset."""
        starts = offset + row_bytes * rows.astype(np.int64, copy=False)
        steps = np.append(np.arange(0, row_bytes, BLOCK_BYTES), row_bytes - 1)
        self._check_scattered((starts[:, None] + steps >> _BLOCK_BITS).ravel())

    def check_spans(self, starts: Array, stops: Array) -> None:
        """Check the bytes of the file from each start up to its stop."""
        firsts = starts >> _BLOCK_BITS
        counts = np.where(stops > starts, (stops - 1 >> _BLOCK_BITS) + 1 - firsts, 0)
        self._check_scattered(
            np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        )

    def span_checker(self, offset: int) -> Callable[[int, int], None]:
        """`check` for short spans of the array at an offset, and quicker once they are sound."""
        sound = self._sound.data

        def check(start: int, stop: int) -> None:
            first, last = offset + start >> _BLOCK_BITS, offset + stop >> _BLOCK_BITS
            if not (last - first < 2 and sound[first] and sound[last]):
                self.check(offset + start, offset + stop + 1)

        return check

    def for_kernels(self) -> list[int]:
        """The columns that `is_sound` reads."""
        start, sums, flags = (
            array.ctypes.data for array in (self._blocks, self._sums, self._sound)
        )
        return [start, self._blocks.size, sums, flags, self._salt, self.pager]

    def _check_scattered(self, numbers: Array) -> None:
        numbers = np.unique(numbers if self.pager else numbers[~self._sound[numbers]])
        for at in range(0, len(numbers), _BLOCKS_AT_ONCE):
            some = numbers[at : at + _BLOCKS_AT_ONCE]
            if self.pager:
                ends = np.flatnonzero(np.diff(some) > PAGE_BYTES // BLOCK_BYTES)
                lasts = [*some[ends].tolist(), some.item(-1)]
                for first, last in zip(
                    [some.item(0), *some[ends + 1].tolist()], lasts, strict=True
                ):
                    self._request_run(first, last + 1)
            self._check_numbers(some[~self._sound[some]])

    def _request_run(self, first: int, end: int) -> None:
        if self.pager and first < end:
            for start, size in self._addresses[
                : 1 if self._sound[first] and self._sound[end - 1] else 2
            ]:
                request_from_python(self.pager, start + first * size, (end - first) * size)

    def _check_numbers(self, numbers: Array) -> None:
        if len(numbers):
            self._check(numbers, self._blocks[numbers])

    def _check(self, numbers: Array, blocks: Array) -> None:
        agree = self._sound[numbers] = checksums(blocks, numbers, self._salt) == self._sums[numbers]
        if not agree.all():
            raise self._fail(BLOCK_BYTES * int(numbers[agree.argmin()]))


_guards: "weakref.WeakValueDictionary[int, Guard]" = weakref.WeakValueDictionary()


class Guard:
    """What a kernel needs to check a segment's large arrays as it reads them, and to read ahead.

    A collector carries its `address`, which is 0 once nothing is left to check or to read.
    """

    def __init__(self, rows: Blocks | None, codes: Blocks | None) -> None:
        self._files, self._table = (rows, codes), np.zeros((2, _COLUMNS), np.int64)
        self._queries, self._next_look = 0, _MANY_QUERIES
        for file, columns in zip(self._files, self._table, strict=True):
            columns[:] = file.for_kernels() if file else 0
        self.address: int = self._table.ctypes.data
        _guards[self.address] = self
        self._finish(_SMALL_BYTES)

    def count(self, queries: int) -> None:
        """Hear that so many more queries are about to be searched."""
        self._queries += queries
        if self._queries >= self._next_look:
            self._next_look = 2 * self._queries
            self._finish(_MODEST_BYTES)

    def _finish(self, most_bytes: int) -> None:
        for file, columns in zip(self._files, self._table, strict=True):
            if file and columns[_SIZE] and not file.pager and file.unchecked_bytes <= most_bytes:
                file.check()
                columns[_SIZE] = 0
        if not self._table[:, _SIZE].any():
            self.address = 0


def check_in_numpy(guard: int, vectors: Array, rows: Array) -> None:
    """For a kernel's fallback: check these rows of the vectors, or raise."""
    if guard and (file := _guards[guard]._files[ROWS]):
        offset = vectors.ctypes.data - file.for_kernels()[_START]
        if 4 * len(rows) < len(vectors):
            file.check_rows(offset, vectors.strides[0], rows)
        else:
            file.check(offset, offset + vectors.nbytes)


@routine
def _is_block_sound(file: Array, number: int) -> bool:
    words = simd.at_address(file[_START] + (number << _BLOCK_BITS), _WORDS, np.uint32)
    sums = simd.splat(np.uint64(0), 16)
    for j in range(0, _WORDS, 16):
        own = simd.convert(simd.load(words, j, 16), np.uint64)
        sums += own * simd.convert(simd.load(_MULTIPLIERS, j, 16), np.uint64)
    total = simd.total(sums) + np.uint64(number + 1) * np.uint64(file[_SALT])
    return total % np.uint64(_PRIME) == simd.at_address(file[_SUMS], number + 1, np.uint32)[number]


@routine
def read_ahead(guard: int, which: int, address: int, size: int) -> None:
    """Start reading these bytes of one of a guard's files, unless that stays in memory."""
    file = simd.at_address(guard + 8 * _COLUMNS * which, _COLUMNS, np.int64)
    start = address - file[_START]
    if file[_PAGER] and 0 <= start < file[_SIZE]:
        size, number = min(size, file[_SIZE] - start), start >> _BLOCK_BITS
        request(file[_PAGER], address, size)
        if not simd.at_address(file[_FLAGS] + number, 1, np.uint8)[0]:
            request(file[_PAGER], file[_SUMS] + 4 * number, 4 * (size >> _BLOCK_BITS) + 4)


@helper
def is_sound(guard: int, which: int, address: int, size: int) -> bool:
    """Whether these bytes of one of a guard's files are as they were written."""
    file = simd.at_address(guard + 8 * _COLUMNS * which, _COLUMNS, np.int64)
    start = address - file[_START]
    if not 0 <= start < file[_SIZE]:
        return True
    if file[_PAGER] and size > PAGE_BYTES:
        read_ahead(guard, which, address, size)
    number, last = start >> _BLOCK_BITS, min(start + size, file[_SIZE]) - 1 >> _BLOCK_BITS
    flags = simd.at_address(file[_FLAGS], last + 1, np.uint8)
    while number <= last:
        if number + 16 <= last and simd.total(simd.load(flags, number, 16)) == 16:
            number += 16
            continue
        if not flags[np.uint64(number)]:
            if not _is_block_sound(file, number):
                return False
            flags[np.uint64(number)] = 1
        number += 1
    return True
