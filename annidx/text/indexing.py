"""Making the postings of some documents.

The analyzer is Python, and too slow to read every text. So a kernel cuts the texts into *pieces* at
the ASCII characters that no word can hold, and the analyzer reads each distinct piece once.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from string import ascii_letters, digits
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array, lean_kernel
from annidx.text.analyzer import Stem, simple_word, stemmer, terms_of
from annidx.text.layout import PADDING, at
from annidx.text.packing import SPAN_BITS, pack
from annidx.text.vocabulary import BETWEEN, IN_STRING, Vocabulary

Document = Sequence[Sequence[str]]
"""The strings of each field."""

_CHUNK_BYTES = 1 << 18
_TERMS_AT_ONCE = 1 << 15
_END_OF_STRING, _END_OF_FIELD = -1, -2
_STRING_BYTE, _FIELD_BYTE = b"\xff", b"\xfe"  # UTF-8 has neither.

_IN_PIECES = np.full(256, IN_STRING, np.int8)
_IN_PIECES[:128] = BETWEEN
_IN_PIECES[list(f"{ascii_letters}{digits}_.,;:'\"".encode())] = IN_STRING
_IN_PIECES[[*_STRING_BYTE, *_FIELD_BYTE]] = _END_OF_STRING, _END_OF_FIELD
_IN_TERMS = np.full(256, IN_STRING, np.int8)
_IN_TERMS[0] = BETWEEN


class _Pieces(NamedTuple):
    """Piece n has the terms from `starts[n]` up to `starts[n + 1]`."""

    starts: Array
    terms: Array
    spans: Array
    advances: Array
    """The positions from each term to the next one, or to the end of its piece."""


def build_postings(
    documents: Iterable[Document], field_weights: Sequence[float], language: str | None
) -> dict[str, Array]:
    """The arrays that `annidx.text.layout` describes."""
    weights, columns = np.unique(np.array(field_weights, np.float64), return_inverse=True)
    terms = Vocabulary(_IN_TERMS)
    stream, pieces = _analyzed(documents, terms, stemmer(language))
    spelling, spelling_starts = terms.spelling, terms.starts[: terms.size + 1]
    del terms

    count = np.count_nonzero(stream == _END_OF_FIELD) // len(columns)
    lengths = np.zeros((count + PADDING, len(weights)), np.int64)
    ends = np.zeros(len(spelling_starts), np.int64)
    most_positions = _count(stream, pieces, columns, lengths, ends)
    np.cumsum(ends, out=ends)
    occurrences = np.empty(ends[-1], np.int64)
    shifts = (len(weights) - 1).bit_length(), most_positions.bit_length()
    assert SPAN_BITS + sum(shifts) + int(count).bit_length() < 64
    _invert(stream, pieces, columns, *shifts, ends, occurrences)
    del stream, pieces

    lengths = lengths.astype(np.min_scalar_type(lengths.max()))
    seed = zlib.crc32(spelling[: spelling_starts[-1]].data)  # No text can aim at its own checksum.
    lists, table = pack(
        spelling, spelling_starts, occurrences, ends, shifts, lengths, weights, seed
    )
    facts = np.array([seed, most_positions], np.int64)
    return {"lists": lists, "table": table, "weights": weights, "lengths": lengths, "facts": facts}


def _chunks(documents: Iterable[Document]) -> Iterator[bytes]:
    chunk, size = [], 0
    for document in documents:
        for strings in document:
            if len(strings) == 1:
                field = strings[0].encode()
            else:
                field = _STRING_BYTE.join(map(str.encode, strings))
            chunk.append(field)
            size += len(field) + 1
        if size >= _CHUNK_BYTES:
            yield _FIELD_BYTE.join([*chunk, b""])
            chunk, size = [], 0
    yield _FIELD_BYTE.join([*chunk, b""])


def _analyzed(
    documents: Iterable[Document], terms: Vocabulary, stem: Stem
) -> tuple[Array, _Pieces]:
    """The number of every piece in turn, with the marks between them, and each piece's terms."""
    pieces, stream, sizes = Vocabulary(_IN_PIECES), [np.empty(0, np.int32)], [0]
    numbers, spans, advances = bytearray(), bytearray(), bytearray()
    for chunk in _chunks(documents):
        known = pieces.size
        stream += pieces.number(chunk)
        found = _terms_of_pieces(pieces.since(known), stem, sizes, spans, advances)
        while some := list(islice(found, _TERMS_AT_ONCE)):
            numbers += np.concatenate(terms.number("\0".join(some).encode())).tobytes()
    del pieces
    shapes = np.frombuffer(spans, np.uint8), np.frombuffer(advances, np.uint8)
    return np.concatenate(stream), _Pieces(
        np.array(sizes), np.frombuffer(numbers, np.int32), *shapes
    )


def _terms_of_pieces(
    pieces: list[str], stem: Stem, starts: list[int], spans: bytearray, advances: bytearray
) -> Iterator[str]:
    """Yields the text of each term, and appends the rest of `_Pieces` to these three."""
    for piece in pieces:
        if word := simple_word(piece):
            yield stem(word[1].lower())
            spans.append(1)
            advances.append(1)
        else:
            before = end = 0
            for term, position, span, _, _, _ in terms_of(piece, stem):
                yield term
                spans.append(span)
                if end:
                    advances.append(position - before)
                before = position
                if position + span > end:
                    end = position + span
            if end:
                advances.append(end - before)
        starts.append(len(spans))


@lean_kernel
def _count(stream: Array, pieces: _Pieces, columns: Array, lengths: Array, ends: Array) -> int:
    """Count the terms of each document, and the occurrences of each term one place further on.

    Returns the most positions that a document has.
    """
    document = field = position = most_positions = 0
    for piece in stream:
        if piece >= 0:
            start, stop = at(pieces.starts, piece), at(pieces.starts, piece + 1)
            lengths[document, columns[field]] += stop - start
            for one in range(start, stop):
                ends[at(pieces.terms, one) + 1] += 1
                position += at(pieces.advances, one)
            continue
        position, field = position + 1, field + (piece == _END_OF_FIELD)
        if field == len(columns):
            most_positions = max(most_positions, position)
            document, field, position = document + 1, 0, 0
    return most_positions


@lean_kernel
def _invert(
    stream: Array,
    pieces: _Pieces,
    columns: Array,
    column_bits: int,
    position_bits: int,
    next_places: Array,
    occurrences: Array,
) -> None:
    """Write every occurrence, in order of term, as `annidx.text.packing` takes them."""
    document = field = position = 0
    for piece in stream:
        if piece >= 0:
            for one in range(at(pieces.starts, piece), at(pieces.starts, piece + 1)):
                term = at(pieces.terms, one)
                place = (document << position_bits | position) << SPAN_BITS | pieces.spans[one] - 1
                occurrences[next_places[term]] = place << column_bits | columns[field]
                next_places[term] += 1
                position += at(pieces.advances, one)
            continue
        # A position is left free after each string, so that no phrase runs across two.
        position, field = position + 1, field + (piece == _END_OF_FIELD)
        if field == len(columns):
            document, field, position = document + 1, 0, 0
