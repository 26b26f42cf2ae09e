"""Text files, in any usual encoding and line ending, compressed or not."""

import bz2
import codecs
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from annidx.errors import InputError

BLOCK = 1 << 22
"""Characters read at a time."""
MAX_LINE = 1 << 26

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp932"]
_SAMPLE = 100_000  # With the rest of its line, this is within what chardet examines.


def decompressed(path: Path, file: IO[bytes]) -> IO[bytes]:
    decompress = _DECOMPRESSORS.get(path.suffix.lower())
    return decompress(file) if decompress else file


class Lines:
    """An open text file that counts its lines. Every line ends in one newline."""

    def __init__(self, stream: IO[str], share: Callable[[], float]) -> None:
        self._stream, self.share, self.count = stream, share, 0

    def read(self, at_least: int = 0) -> str:
        """Whole lines, of at least this many characters if the file has them."""
        start, end = self._stream.read(at_least), self._stream.readline(MAX_LINE)
        if len(end) == MAX_LINE:
            raise InputError(
                f"a line is longer than the limit of {MAX_LINE:,} characters; "
                "a large table needs a line for each row, as in JSON Lines"
            )
        text = start + end if self.count else (start + end).removeprefix("\ufeff")
        if text and not text.endswith("\n"):
            text += "\n"
        self.count += text.count("\n")
        return text

    def blocks(self, size: int | None = None) -> Iterator[tuple[int, str]]:
        """Runs of whole lines, each with the number of its first."""
        while (first := self.count + 1) and (block := self.read(BLOCK if size is None else size)):
            yield first, block


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.encoding = encoding or self._detect_encoding()
        try:
            "".encode(self.encoding)
            self.encoding = codecs.lookup(self.encoding).name
        except LookupError:
            raise InputError(f"--encoding does not know {encoding!r}") from None
        guessed = not encoding and not self.encoding.startswith("utf")
        self.notes = [f"decoded as {self.encoding} (--encoding names another)"] if guessed else []

    @contextmanager
    def open(self) -> Iterator[Lines]:
        size = max(self.path.stat().st_size, 1)
        with (
            self.path.open("rb") as file,
            io.TextIOWrapper(decompressed(self.path, file), self.encoding) as stream,
        ):
            try:
                yield Lines(stream, lambda: file.tell() / size)
            except UnicodeError as error:
                raise InputError(
                    f"it is not {self.encoding} text ({getattr(error, 'reason', error)}): "
                    "name its encoding with --encoding, or its format with --input-format"
                ) from None

    def start(self) -> str:
        with self.open() as lines:
            return lines.read(1000)

    def filled_lines(self, wants: Callable[[int], bool]) -> Iterator[tuple[dict[int, str], float]]:
        """Runs of the wanted lines that are not empty, by number, and the share read so far."""
        with self.open() as lines:
            for first, block in lines.blocks():
                numbered = enumerate(block.split("\n"), first)
                if run := {line: text for line, text in numbered if text.strip() and wants(line)}:
                    yield run, lines.share()

    def _detect_encoding(self) -> str:
        """From the file's start. Later bytes that do not fit it are refused as they are read."""
        with self.path.open("rb") as file, decompressed(self.path, file) as stream:
            start = stream.read(_SAMPLE) + stream.readline(_SAMPLE)
        found = chardet.detect_all(start, ignore_threshold=True, include_encodings=_ENCODINGS)
        names = [codecs.lookup(each["encoding"] or "utf-8").name for each in found]
        # Among a table's digits, a few letters are too little evidence to choose between these.
        if names[:2] in (["cp1252", "cp932"], ["cp932", "cp1252"]):
            raise InputError(
                "it is not UTF-8, and may be Western or Japanese text: "
                "settle it with --encoding cp1252 or --encoding cp932"
            )
        return names[0].replace("ascii", "utf-8")
