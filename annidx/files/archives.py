"""An export as an .npz file: `ids`, each field's arrays, the payloads and the index's settings.

`payloads` is the UTF-8 of one JSON value for each item, a line each, and `annidx` that of the
settings. Nothing is pickled.
"""

import json
import zipfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

import annidx
from annidx.errors import InputError
from annidx.files import exports, field_arrays
from annidx.files.items import FieldSpool, VectorSpool
from annidx.files.wording import to_json

SETTINGS, PAYLOADS = "annidx", "payloads"
_BYTES_A_STEP = 1 << 24


def write_archive(
    file: IO[bytes], index: "annidx.Index", batches: Iterable[Any], settings: dict[str, Any]
) -> None:
    fields, ids, payloads = index.vector_fields, [np.empty(0, index.id_type)], VectorSpool()
    spools = {name: FieldSpool() for name in fields}
    for batch in batches:
        ids.append(batch.ids)
        payloads.add(_bytes("".join(f"{to_json(one)}\n" for one in batch.payloads))[:, None])
        for name, column in exports.packed(batch, fields).items():
            spools[name].add(column)
    text = np.asarray(payloads.mapped(), np.uint8).reshape(-1)
    arrays = {"ids": _ids(np.concatenate(ids)), PAYLOADS: text}
    arrays[SETTINGS] = _bytes(json.dumps(settings))
    for name, spool in spools.items():
        own = field_arrays.to_arrays(exports.column_of(name), spool.mapped())
        if taken := own.keys() & arrays.keys():
            raise InputError(f"two fields need the array {min(taken)!r}: export as Parquet")
        arrays |= own
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_payloads(text: NDArray[np.uint8], count: int) -> Iterator[Any]:
    steps = range(0, len(text), _BYTES_A_STEP)
    ends = [at + 1 + np.flatnonzero(text[at : at + _BYTES_A_STEP] == ord("\n")) for at in steps]
    if text.dtype != np.uint8 or sum(map(len, ends)) != count:
        raise InputError(f"the array {PAYLOADS!r} does not have a line of JSON for each item")
    return (
        _payload(row, text[start:stop])
        for row, (start, stop) in enumerate(pairwise(np.concatenate([[0], *ends])))
    )


def _payload(row: int, line: NDArray[np.uint8]) -> Any:
    try:
        return json.loads(line.tobytes())
    except (ValueError, RecursionError):
        raise InputError.at_row(row, ": its payload is not JSON") from None


def _bytes(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def _ids(ids: NDArray[Any]) -> NDArray[Any]:
    if ids.dtype != object:
        return ids
    for id_ in ids:
        if id_.endswith("\0"):
            raise InputError(f"the id {id_!r} would lose its end in an array: export as Parquet")
    return ids.astype(str)
