"""Reads files as `build` does, without building."""

import pytest

from annidx import InputError
from annidx.cli.commands.common import as_list
from annidx.files.items import ReadRequest
from annidx.files.options import ReadOptions
from annidx.files.reading import read_items


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return path


def read(path, **options):
    return read_items(path, ReadRequest(ReadOptions(**options), payloads=True))


def contents(path, **options):
    """The ids, vectors and payloads, as plain lists."""
    items = read(path, **options)
    ids = None if items.ids is None else as_list(items.ids)
    return ids, items.vectors.tolist(), items.payloads and list(items.payloads)


def refusal(path, **options):
    with pytest.raises(InputError) as caught:
        read(path, **options)
    return str(caught.value)
