"""Multi-vectors and their queries as users give them: a 2-D array, with a row for each token."""

from collections.abc import Sequence
from reprlib import repr as brief
from typing import Any

import numpy as np

from annidx.api.checks.ragged import RaggedReader, first_invalid_value, listed_rows, to_dtype
from annidx.api.checks.vectors import as_numbers
from annidx.engine.limits import MAX_DIM, MAX_TOKEN_VALUES, MAX_TOKENS, MIN_DIRECTED
from annidx.engine.settings import Settings
from annidx.errors import InputError
from annidx.kernels.metrics import COSINE
from annidx.kinds.multi.rows import TokenRows
from annidx.kinds.ragged.rows import starts_of
from annidx.storage.arrays import Array

_FORM = "a 2-D array with a row for each token"


def is_multi(given: Any) -> bool:
    """Whether it looks like a list of multi-vectors."""
    return isinstance(given, TokenRows) or _depth(given) == 3


def _depth(given: Any, most: int = 4) -> int:
    """How many axes it has, to judge by the first of its parts that is not an empty list."""
    if (parts := listed_rows(given)) is None or not most:
        return len(getattr(given, "shape", ()))
    first = next((part for part in parts if not (isinstance(part, list | tuple) and not part)), ())
    return 1 + _depth(first, most - 1) if len(parts) else 1


class TokenVectors(RaggedReader):
    _rows: TokenRows | list[Array]

    def _read(self, given: Any, or_one: bool) -> None:
        if isinstance(given, TokenRows):
            self._rows, self.starts, self.dim, self.dtype = (
                given,
                given.starts,
                given.dim,
                given.dtype,
            )
            return
        depth, rows = _depth(given), listed_rows(given)
        if or_one and depth == 2:
            self.is_one, rows = True, [given]
        elif rows is None and depth == 3:
            rows = list(np.asanyarray(given))
        elif rows is None:
            shape = f"the shape {given.shape}" if depth else type(given).__name__
            raise InputError(f"a multi-vector field takes {_FORM}, or a list of those, not {shape}")
        self._read_list(rows)

    def _read_list(self, rows: Sequence[Any]) -> None:
        self._rows = arrays = [self._tokens_of(number, row) for number, row in enumerate(rows)]
        self.starts, self.dim = (
            starts_of(list(map(len, arrays))),
            arrays[0].shape[1] if arrays else 0,
        )
        self.dtype = np.result_type(*{own.dtype for own in arrays} or [np.float64])
        for number, own in enumerate(arrays):
            if own.shape[1] != self.dim:
                problem = f" has tokens of {own.shape[1]} values, but ", 0, f" has {self.dim}"
                raise InputError.at_row(number, *problem)

    def _tokens_of(self, number: int, row: Any) -> Array:
        try:
            tokens = as_numbers(row, "tokens")
        except InputError as error:
            raise self._fault(
                number, f"is not {_FORM}: {error.problem('token {}'.format)}"
            ) from None
        if tokens.ndim and not len(tokens):
            raise self._no_tokens(number)
        if tokens.ndim != 2:
            what = f"has the shape {tokens.shape}" if tokens.ndim else f"is {brief(row)}"
            raise self._fault(number, f"{what}, but must be {_FORM}")
        return tokens

    def _no_tokens(self, row: int) -> InputError:
        remedy = None if self._argument == "q" else "give None for an item without a vector"
        return self._fault(row, "has no tokens", remedy)

    def check_fit(self, dim: int | None) -> None:
        if dim is not None and self.dim != dim:
            problem = f"has tokens of {self.dim} values, but the index has dimension {dim}"
            raise self._fault(0, problem)
        if not 0 < self.dim <= MAX_DIM:
            raise self._fault(0, f"has tokens of {self.dim:,} values, not 1 to {MAX_DIM:,}")

    def _entry_bytes(self, settings: Settings) -> int:
        return 8 * self.dim

    def checked(self, start: int, stop: int, dim: int, dtype: Any, metric: int) -> TokenRows:
        starts = self.starts[start : stop + 1] - self.starts[start]
        lengths, most = starts[1:] - starts[:-1], min(MAX_TOKENS, MAX_TOKEN_VALUES // max(dim, 1))
        if not len(lengths):
            return TokenRows(dim, starts, np.empty((0, dim), dtype))
        if lengths.min() < 1:
            raise self._no_tokens(start + int(lengths.argmin()))
        if lengths.max() > most:
            problem = f"has {lengths.max():,} tokens, and the limit in this dimension is {most:,}"
            raise self._fault(start + int(lengths.argmax()), problem)
        own = self._rows[start:stop]
        given = own.values if isinstance(own, TokenRows) else np.concatenate(own)
        rows = TokenRows(dim, starts, to_dtype(given, dtype))

        def place(token: int) -> tuple[int, int]:
            return start + rows.row_of(token), token - starts[rows.row_of(token)]

        if invalid := first_invalid_value(given, rows.values):
            row, token = place(invalid[0] // dim)
            problem = f"holds {invalid[1]}, in column {invalid[0] % dim} of token {token}"
            raise self._fault(row, problem)
        if metric == COSINE:
            squares = np.einsum("ij,ij->i", rows.values, rows.values, dtype=np.float64)
            if not (is_directed := squares >= MIN_DIRECTED**2).all():
                row, token = place(at := int(is_directed.argmin()))
                raise self._undirected(row, f"has, as its token {token},", given[at], dtype)
        return rows
