"""word2vec's binary form: a line of two counts, and then each word, a space and its float32s."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from annidx.api.lazy_reads import MAX_DIM
from annidx.errors import InputError
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch
from annidx.files.text import decompressed

_COUNTS = re.compile(rb"([0-9]{1,18}) ([0-9]{1,18}) ?\n").match
_LONGEST_WORD = 4096
_BYTES_A_BATCH = 1 << 22


class BinaryWordTable(Table):
    unit = "word"
    typed = True
    id_column = "word"

    def __init__(self, path: Path, reading: ReadOptions) -> None:
        super().__init__(reading)
        self.path = path

    def remedy(self, line: int) -> str:
        return ""

    def batches(self) -> Iterator[TableBatch]:
        with self.path.open("rb") as file, decompressed(self.path, file) as stream:
            if not (counts := _COUNTS(stream.readline(64))):
                raise InputError("its first line is not a count of words and a dimension")
            promised, dim = map(int, counts.groups())
            if not 0 < dim <= MAX_DIM:
                raise InputError(f"it claims {dim:,} numbers a word; the limit is 1 to {MAX_DIM:,}")
            # The C tool ends each record with a newline, and gensim may not.
            record = re.compile(rb"(?s)\n?([^ \n]{0,%d}) (.{%d})" % (_LONGEST_WORD, 4 * dim))
            done, rest = 0, b""
            while len(rest) <= _LONGEST_WORD + 4 * dim + 1 and (
                more := stream.read(_BYTES_A_BATCH)
            ):
                data, end, found = rest + more, 0, []
                while match := record.match(data, end):
                    found.append(match.groups())
                    end = match.end()
                rest = data[end:]
                if found:
                    lines = range(done + 1, (done := done + len(found)) + 1)
                    yield TableBatch(
                        lines, _cells(found, dim), file.tell() / self.path.stat().st_size
                    )
        if done != promised or rest.strip():
            raise InputError(
                f"its first line promises {promised:,} words of {dim:,} numbers, but it has "
                f"{done:,}{' and then other bytes' if rest.strip() else ''}: is it cut short?"
            )


def _cells(records: list[tuple[bytes, ...]], dim: int) -> pa.RecordBatch:
    # The C tool cuts long words, even in the middle of a character.
    words = [word.decode(errors="backslashreplace") for word, _ in records]
    values = np.frombuffer(b"".join(vector for _, vector in records), "<f4")
    return pa.record_batch(
        {"word": words, "vector": pa.FixedSizeListArray.from_arrays(values, dim)}
    )


def looks_binary(path: Path) -> bool:
    """Whether two counts and a word come before what is neither numbers nor other text."""
    with path.open("rb") as file, decompressed(path, file) as stream:
        counts = _COUNTS(start := stream.read(2 * _LONGEST_WORD))
    if not counts:
        return False
    dim = int(counts[2])
    values = start[counts.end() :].partition(b" ")[2][: 4 * dim]
    in_digits = re.fullmatch(rb"[-+0-9.,eE\s]*", values[: 2 * dim - 1])
    as_text = values.decode(errors="replace")[:-1]
    return not in_digits and bool(re.search("[\0-\x08\x0e-\x1f\ufffd]", as_text))
