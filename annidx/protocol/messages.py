"""Values as bytes. A body is one or more messages, each of which holds one value.

A message is the length of its head in four bytes, the head in JSON, and then the buffers that the
head calls for, in its order. Each part is padded to 16 bytes, so arrays are used in place.
In the head, an object has one key, which names the sort of value that it stands for.

The format is private: a client and a server agree on it if they agree on `MEDIA_TYPE`.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import partial
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

import annidx
from annidx.api.lazy_reads import JoinedPayloads, decode_payloads, encoded_payloads
from annidx.api.sending import objects
from annidx.protocol.values import (
    EncodedItems,
    Frame,
    FrameRow,
    Json,
    Matrix,
    PayloadRuns,
    UnparsedPayloads,
    Unusable,
    to_json,
    unusable,
    unusable_type,
)

MEDIA_TYPE = "application/vnd.annidx.v1"

_LENGTH_BYTES, _ALIGNMENT = 4, 16
_MOST_DEPTH, _LONGEST_AXIS = 16, 1 << 32
_FEWEST_FOR_AN_ARRAY = 8
_ADMITTED_AT_ONCE = 256 << 10
_PLAIN = frozenset({type(None), bool, int, float})


class MalformedError(Exception):
    """The bytes are no message."""


def encode(value: Any, admit: Callable[[int], object] = int) -> bytes:
    """`admit` hears of the bytes as they grow, and may raise an error to stop that."""
    encoder = _Encoder(admit)
    head = to_json(encoder.packed(value, 0)).encode()
    admit(len(head))
    start = len(head).to_bytes(_LENGTH_BYTES, "little") + head
    return b"".join([start, _padding(len(start)), *encoder.buffers])


def _padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


def _is_unicode(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def as_array(values: list[Any]) -> Any:
    """An array, if they are many and all integers or all floats. Otherwise the same list."""
    if len(values) >= _FEWEST_FOR_AN_ARRAY and (types := set(map(type, values))) <= {int, float}:
        if types == {float}:
            return np.array(values)
        if types == {int} and -(2**63) <= min(values) <= max(values) < 2**63:
            return np.array(values, np.int64)
    return values


class _Encoder:
    def __init__(self, admit: Callable[[int], object]) -> None:
        self._admit, self.buffers = admit, list[Any]()

    def packed(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if depth > _MOST_DEPTH:
            value = unusable_type(kind.__name__)("...")
        elif isinstance(value, str):
            if _is_unicode(value):
                return str.__str__(value)
            return {"text": self._buffer(value.encode(errors="surrogatepass"))}
        elif isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            return self._array(value)
        elif kind is list:
            return self._list(value, depth + 1)
        elif (packed := self._container(value, depth + 1)) is not None:
            return packed
        elif isinstance(value, np.bool_):
            return bool(value)
        elif isinstance(value, Real) and not isinstance(value, np.timedelta64):
            return int(value) if isinstance(value, Integral) else float(value)
        other = value if isinstance(value, Unusable) else unusable(value)
        return {"unusable": [type(other).__name__, repr(other).encode(errors="replace").decode()]}

    def _container(self, value: Any, depth: int) -> Any:
        def each(*values: Any) -> list[Any]:
            return [self.packed(one, depth) for one in values]

        match value:
            case Json():
                return {"json": self._buffer(value.text)}
            case annidx.Result():
                arrays = each(value.distances, value.ids, value.eps)
                return {"result": [*arrays, self._payloads(encoded_payloads(value))]}
            case annidx.Ranking():
                true = value.distances, value.text_scores, value.named_distances
                arrays = each(value.scores, value.ids, *true)
                return {"ranking": [*arrays, self._payloads(encoded_payloads(value))]}
            case EncodedItems():
                arrays = each(value.ids, value.named_vectors)
                return {"items": [*arrays, self._payloads(value.payloads)]}
            case annidx.Pairs():
                return {"pairs": each(value.first, value.second, value.distances)}
            case annidx.TextStatistics():
                return {"statistics": each(value.documents, value.length, value.frequencies)}
            case PayloadRuns():
                return {"payloads": [value.count, *map(self._buffer, value.runs)]}
            case Frame():
                sort = "row" if isinstance(value, FrameRow) else "frame"
                return {sort: each(value.columns, np.asarray(value))}
            case Matrix():
                return {"matrix": each(value.width, value.indptr, value.indices, value.data)}
            case list() | tuple():
                return self._list(value, depth)
            case np.ndarray():
                return {"objects": [value.shape, self._list(value.ravel().tolist(), depth)]}
            case Mapping():
                return {"map": each(as_array(list(value)), as_array(list(value.values())))}
            case Set():
                return {"set": self._list(list(value), depth)}
        return None

    def _list(self, values: Any, depth: int) -> Any:
        types = set(map(type, values))
        if types <= _PLAIN or (types == {str} and _is_unicode("".join(values))):
            return values
        return [self.packed(one, depth) for one in values]

    def _array(self, array: NDArray[Any]) -> Any:
        if array.dtype.itemsize > 8:  # A long double differs from one machine to the next.
            array = array.astype(np.float64)
        self._buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return {"array": [array.dtype.str, array.shape]}

    def _payloads(self, encoded: Iterable[bytes]) -> Any:
        """As the index stores them. They are counted as they are read, since any may be huge."""
        if isinstance(encoded, JoinedPayloads):
            lengths = self._array(encoded.lengths.astype(np.uint32))
            self._buffer(encoded.content)
            return lengths
        pieces, unadmitted = [], 0
        for payload in encoded:
            pieces.append(payload)
            if (unadmitted := unadmitted + len(payload)) > _ADMITTED_AT_ONCE:
                self._admit(unadmitted)
                unadmitted = 0
        self._admit(unadmitted)
        lengths = self._array(np.fromiter(map(len, pieces), np.uint32, len(pieces)))
        content = b"".join(pieces)
        self.buffers += content, _padding(len(content))
        return lengths

    def _buffer(self, content: bytes | memoryview) -> int:
        self._admit(len(content))
        self.buffers += content, _padding(len(content))
        return len(content)


class Decoder:
    """Gives the messages of a body one by one. Their arrays share its memory.

    `load` parses JSON, and may refuse what would take too much memory.
    """

    SORTS: ClassVar[tuple[str, ...]] = (
        *("array", "objects", "map", "set", "text", "json", "statistics"),
        *("payloads", "frame", "row", "matrix", "unusable"),
    )

    def __init__(self, body: bytearray, load: Callable[[bytearray], Any] = json.loads) -> None:
        self._body, self._load, self._at = body, load, 0

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._at >= len(self._body):
            raise StopIteration
        length = int.from_bytes(self._body[self._at : self._at + _LENGTH_BYTES], "little")
        try:
            head = self._take(_LENGTH_BYTES + length)
            return self._unpacked(self._load(self._body[head.start + _LENGTH_BYTES : head.stop]))
        except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
            raise MalformedError(type(error).__name__) from error

    def rest(self) -> memoryview:
        """The messages that have not been read."""
        return memoryview(self._body)[self._at :]

    def _unpacked(self, value: Any) -> Any:
        if type(value) is list:
            is_flat = {dict, list}.isdisjoint(map(type, value))
            return value if is_flat else list(map(self._unpacked, value))
        if type(value) is not dict:
            return value
        [(sort, content)] = value.items()
        if sort not in self.SORTS:
            raise ValueError(sort)
        return getattr(self, f"_{sort}")(content)

    def _take(self, size: int) -> slice:
        start = self._at
        if type(size) is not int or not 0 <= size <= len(self._body) - start:
            raise ValueError("the body is cut short")
        self._at += size + -size % _ALIGNMENT
        return slice(start, start + size)

    def _array(self, content: Any) -> NDArray[Any]:
        name, shape = content
        if not (len(name) == 3 and name[0] in "<>|" and name[1] in "fiub" and name[2] in "1248"):
            raise ValueError("no type of number")
        if not all(type(axis) is int and 0 <= axis <= _LONGEST_AXIS for axis in shape[:33]):
            raise ValueError("no shape")
        place = self._take(math.prod(shape[:33]) * int(name[2]))
        return np.ndarray(shape, name, self._body, place.start)

    def _objects(self, content: Any) -> NDArray[Any]:
        return objects(self._unpacked(content[1])).reshape(content[0])

    def _map(self, content: Any) -> dict[Any, Any]:
        keys, values = self._unpacked(content)
        return dict(zip(_listed(keys), _listed(values), strict=True))

    def _set(self, content: Any) -> set[Any]:
        return set(_listed(self._unpacked(content)))

    def _text(self, size: int) -> str:
        return self._body[self._take(size)].decode(errors="surrogatepass")

    def _json(self, size: int) -> Any:
        return self._load(self._body[self._take(size)])

    def _payloads(self, content: list[int]) -> UnparsedPayloads:
        def run(place: slice) -> list[Any]:
            if type(payloads := self._load(self._body[place])) is not list:
                raise MalformedError("payloads")
            return payloads

        count, *sizes = content
        places = list(map(self._take, sizes))
        if type(count) is not int or not 0 <= count <= sum(sizes):
            raise ValueError("no count")
        return UnparsedPayloads(count, map(run, places))

    def _statistics(self, content: Any) -> "annidx.TextStatistics":
        return annidx.TextStatistics(*self._unpacked(content))

    def _frame(self, content: Any, kind: type[Frame] = Frame) -> Frame:
        columns, values = self._unpacked(content)
        return kind(
            list(map(str, _listed(columns))), values.reshape(len(values), *values.shape[1:])
        )

    def _row(self, content: Any) -> Frame:
        return self._frame(content, FrameRow)

    def _matrix(self, content: Any) -> Matrix:
        width, *arrays = self._unpacked(content)
        kinds = [array.dtype.kind in "iu" for array in arrays[:2]]
        if not (type(width) is int and all(kinds) and {a.ndim for a in arrays} == {1}):
            raise ValueError("no matrix")
        if not len(arrays[0]):
            raise ValueError("no matrix")
        return Matrix(width, *arrays)

    def _unusable(self, content: Any) -> Unusable:
        name, spelling = content
        return unusable_type(name[:100])(str(spelling))


class ReplyDecoder(Decoder):
    """It also takes what only a server may send."""

    SORTS = (*Decoder.SORTS, "result", "ranking", "items", "pairs")

    def _result(self, content: Any) -> "annidx.Result":
        distances, ids, eps, lengths = self._unpacked(content)
        return annidx.Result(distances, ids, eps, self._stored_payloads(lengths, ids.shape))

    def _ranking(self, content: Any) -> "annidx.Ranking":
        scores, ids, *true, lengths = self._unpacked(content)
        return annidx.Ranking(scores, ids, self._stored_payloads(lengths, ids.shape), *true)

    def _items(self, content: Any) -> "annidx.Items":
        ids, named_vectors, lengths = self._unpacked(content)
        return annidx.Items.of(ids, named_vectors, self._stored_payloads(lengths, ids.shape)())

    def _pairs(self, content: Any) -> "annidx.Pairs":
        return annidx.Pairs(*self._unpacked(content))

    def _stored_payloads(self, lengths: NDArray[Any], shape: tuple[int, ...]) -> Callable[[], Any]:
        content = memoryview(self._body)[self._take(int(lengths.sum()))]
        return partial(_decoded, content, lengths, shape)


def _decoded(content: memoryview, lengths: NDArray[Any], shape: tuple[int, ...]) -> list[Any]:
    spans = pairwise([0, *lengths.cumsum().tolist()])
    encoded: Any = (content[start:stop] for start, stop in spans)
    return objects(decode_payloads(encoded)).reshape(shape).tolist()


def _listed(values: Any) -> list[Any]:
    """Narrow numbers would take fifty times their room as objects, and no client sends them."""
    if type(values) is np.ndarray and values.ndim == 1 and values.itemsize == 8:
        return values.tolist()
    if type(values) is not list:
        raise TypeError("no list")
    return values
