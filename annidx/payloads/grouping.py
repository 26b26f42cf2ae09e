"""The groups that a field makes of a segment's rows, read from its columns."""

from collections.abc import Hashable, Set

import numpy as np

from annidx.payloads.columns import Columns, Mask, Tag, fingerprint
from annidx.payloads.paths import group_key

_ALONE = -1
_TAGS = len(Tag)


class Grouping:
    """Gives the keys of `annidx.payloads.paths.group_of`, without decoding a payload for each."""

    def __init__(self, columns: Columns, field: str) -> None:
        self._columns, self._field = columns, field
        self._groups = {group.tag.value: group for group in columns.groups(field.encode())}
        terms, held = np.full(columns.count, _ALONE, np.int32), np.zeros(columns.count, np.intp)
        for tag, group in self._groups.items():
            rows, ranks = group.postings()
            held += np.bincount(rows, minlength=columns.count)
            if tag not in (Tag.NULL, Tag.OPAQUE):
                terms[rows] = ranks * _TAGS + tag
        terms[held > 1] = _ALONE
        self._terms = terms.data

    def key(self, row: int) -> Hashable:
        if (term := self._terms[row]) == _ALONE:
            return None
        rank, tag = divmod(term, _TAGS)
        value = self._groups[tag].value(rank)
        if type(value) is bytes:
            return value.decode()
        if tag == Tag.LONG:
            return self._columns.long_strings(self._field, row)[0]
        return group_key(bool(value)) if tag == Tag.BOOL else value

    def members(self, keys: Set[Hashable]) -> Mask:
        """The rows of these groups."""
        texts = {key for key in keys if isinstance(key, str)}
        terms: dict[int, Set[Hashable]] = {
            Tag.STRING: set(map(str.encode, texts)),
            Tag.LONG: set(map(fingerprint, texts)),
            Tag.BOOL: {flag for flag in (False, True) if group_key(flag) in keys},
        }
        numbers = {key for key in keys if isinstance(key, int | float)}
        mask = np.zeros(self._columns.count, np.bool_)
        for tag, group in self._groups.items():
            marked = np.zeros_like(mask)
            group.mark(group.among(terms.get(tag, numbers)), marked)
            if tag == Tag.LONG:
                marked[marked] = [self.key(row) in keys for row in np.flatnonzero(marked).tolist()]
            mask |= marked
        return mask & (np.asarray(self._terms) != _ALONE)
