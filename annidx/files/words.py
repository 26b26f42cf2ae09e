"""Word vectors as GloVe, word2vec and fastText write them: a word, then numbers between spaces.

Nothing is quoted, and the word may be a comma, a quote or a number.
"""

import re
import statistics
from collections.abc import Iterator
from itertools import islice

import pyarrow as pa

from annidx.errors import InputError
from annidx.files.heading import HEAD_ROWS
from annidx.files.numbers import is_number, is_plain_number
from annidx.files.options import ReadOptions
from annidx.files.table import Table, TableBatch
from annidx.files.text import TextFile

_split = re.compile("[^ \t\n]+").findall  # Any other space may be part of a word.


class WordTable(Table):
    typed = narrow = True
    id_column = "word"

    def __init__(self, file: TextFile, reading: ReadOptions) -> None:
        super().__init__(reading)
        self.file = file
        self.notes += file.notes
        wanted = (item for run, _ in file.filled_lines(self.wants) for item in run.items())
        head = dict(islice(wanted, HEAD_ROWS))
        rows = list(map(_split, head.values()))
        self.dim = statistics.mode(len(row) - 1 for row in rows[1:] or rows or [[""]])
        self.promised: int | None = None
        counts = len(rows) > 1 and rows[0][1:] == [str(self.dim)] and rows[0][0].isdecimal()
        if counts and (self.dim > 1 or not is_number(rows[1][0])):
            self.promised = int(rows.pop(0)[0])
            self.first_line = min(head) + 1
        self.plausible = self.promised is not None or (
            self.dim > 0
            and all("\t" not in line.strip() for line in head.values())
            and not all(is_number(row[0]) or row[0][-1] in ",;|" for row in rows)
            and len(rows[0]) > self.dim
            and all(map(is_plain_number, rows[0][-self.dim :]))
        )
        """Whether it looks like word vectors rather than another kind of text."""

    def batches(self) -> Iterator[TableBatch]:
        count = 0
        for run, share in self.file.filled_lines(self.wants):
            count += len(run)
            words, vectors = zip(*map(self._word_and_numbers, run.values()), strict=True)
            yield TableBatch(list(run), pa.record_batch({"word": words, "vector": vectors}), share)
        if self.promised is not None and count + len(self.ignored) < self.promised:
            raise InputError(
                f"its first line promises {self.promised:,} words, but it has {count:,}; "
                "if it was cut short on purpose, pass --skip-rows 1"
            )

    def _word_and_numbers(self, text: str) -> tuple[str, str]:
        text = text.strip(" \t").replace("\t", " ")
        word, _, numbers = text.partition(" ")
        if numbers.count(" ") >= self.dim:  # A few of GloVe's words, such as ". . .", have spaces.
            parts = _split(text)
            if len(parts) > self.dim + 1 and not is_plain_number(parts[-self.dim - 1]):
                word, numbers = " ".join(parts[: -self.dim]), " ".join(parts[-self.dim :])
        return word, f"[{numbers}]"
