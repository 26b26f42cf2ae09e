"""The parts of a write that is too large for one request, kept until its last request commits it.

They lie in a hidden folder of the index, so every worker finds them and they go when it does.
"""

import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import time
from typing import Any

import annidx
from annidx.protocol.messages import MalformedError

ABANDONED_SECONDS = 3600.0

_WRITER = re.compile("[0-9a-f]{32}")
_FOLDER = ".uploads"


def check_writer(writer: Any, number: Any) -> None:
    if not (type(writer) is str and _WRITER.fullmatch(writer) and _is_count(number)):
        raise MalformedError("no writer")


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


@cache
def _for_indexes_in_memory() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="annidx-")


class Upload:
    def __init__(self, index: annidx.Index, writer: str, number: int) -> None:
        check_writer(writer, number)
        self._all = Path(index.info()["path"] or _for_indexes_in_memory().name, _FOLDER)
        self._own = self._all / f"{writer}-{number}"

    def keep(self, part: int, content: memoryview) -> None:
        if not _is_count(part):
            raise MalformedError("no part")
        try:
            self._all.mkdir(0o700, exist_ok=True)
            self._own.mkdir(exist_ok=True)
            if not part:
                self._discard_abandoned()
            (self._own / str(part)).write_bytes(content)
        except OSError as error:
            raise annidx.StorageError(error.errno, f"cannot keep an upload: {error}") from error

    def parts(self, checksums: list[int]) -> Iterator[bytearray]:
        for part, checksum in enumerate(checksums):
            try:
                content = bytearray((self._own / str(part)).read_bytes())
            except OSError as error:
                raise annidx.StorageError(f"a part of an upload is lost: {error}") from error
            if zlib.crc32(content) != checksum:
                raise annidx.StorageError(f"the part {self._own / str(part)} is damaged")
            yield content

    def discard(self) -> None:
        shutil.rmtree(self._own, ignore_errors=True)

    def _discard_abandoned(self) -> None:
        for upload in self._all.iterdir():
            with suppress(FileNotFoundError):
                if upload.stat().st_mtime < time() - ABANDONED_SECONDS:
                    shutil.rmtree(upload, ignore_errors=True)
