"""A text query: its terms, and what an item must hold to match all of it or the phrase."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from annidx.jit.decorators import Array
from annidx.text.analyzer import CLUSTER, PAIR, SIMPLE_WORD, WORD, Stem, terms_of
from annidx.text.matching import END_OF_COVER

MATCHES = "any", "all", "phrase"
# The group is atomic, since a number matches in two ways and would be tried in both.
_is_simple = re.compile(rf" *+(?>{SIMPLE_WORD}[?!]?(?: +|\Z)){{0,32}}").fullmatch
_simple_words = re.compile("[a-z0-9]+").findall


class _Step(NamedTuple):
    """A term that leads from one position of the query to a later one.

    An item matches all of the query if its terms make a path from the first position to the last.
    It holds the phrase if they also follow each other in its text.
    """

    start: int
    stop: int
    term: int
    overlap: int
    """1 for a pair of clusters that shares its second with the next pair."""


class Condition(NamedTuple):
    """What an item must hold beyond any one term, as `find_matching` takes it."""

    covers: Array = np.empty(0, np.int64)
    """Sets of terms. There is a path of steps just where an item holds one term of each."""
    steps: Array = np.empty((0, 4), np.int64)
    """For a phrase, in order of start."""
    lanes: Array = np.empty(0, np.int64)
    """For each position of a phrase, a row of marks that no other position needs meanwhile."""
    lane_count: int = 0


class TextQuery(NamedTuple):
    terms: list[str]
    """The distinct ones, in order."""
    words: int
    """How many distinct words it has. In a script without spaces, each pair counts as one."""
    condition: Condition = Condition()


def parse_query(text: str, stem: Stem, match: str = "any") -> TextQuery:
    if _is_simple(text):
        simple = _simple_words(text.lower())
        return _of_simple_words(simple if stem is str else list(map(stem, simple)), match)
    found = list(terms_of(text, stem))
    numbers = dict(zip(dict.fromkeys([one[0] for one in found]), count()))
    words = len({one[0] for one in found if one[3] in (WORD, PAIR)})
    if match == "any":
        return TextQuery(list(numbers), words)
    pairs, steps = {one[1] for one in found if one[3] == PAIR}, []
    for term, position, span, role, _, _ in found:
        if role != CLUSTER:
            overlap = int(role == PAIR and position + 1 in pairs)
            steps.append(_Step(position, position + span - overlap, numbers[term], overlap))
    return TextQuery(list(numbers), words, _condition(steps, match))


def _of_simple_words(words: list[str], match: str) -> TextQuery:
    """The usual query, several times faster."""
    terms = list(dict.fromkeys(words))
    if match == "any":
        return TextQuery(terms, len(terms))
    return TextQuery(terms, len(terms), _simple_condition(tuple(map(terms.index, words)), match))


@lru_cache(256)
def _simple_condition(terms: tuple[int, ...], match: str) -> Condition:
    return _condition([_Step(at, at + 1, term, 0) for at, term in enumerate(terms)], match)


def _condition(steps: Sequence[_Step], match: str) -> Condition:
    positions = max((step.stop for step in steps), default=0)
    by_position: list[list[int]] = [[] for _ in range(positions)]
    for start, stop, term, _ in steps:
        for position in range(start, stop):
            by_position[position].append(term)
    distinct = dict.fromkeys(map(tuple, by_position))
    covers = np.array([term for cover in distinct for term in (*cover, END_OF_COVER)], np.int64)
    if match == "all" or not steps:
        return Condition(covers)
    lanes, users = np.zeros(positions + 1, np.int64), [0]  # The position that has each lane now.
    for start, stop, _, _ in steps:
        if stop not in users:
            if (earliest := min(users)) < start:
                users[users.index(earliest)] = stop
            else:
                users.append(stop)
            lanes[stop] = users.index(stop)
    return Condition(covers, np.array(steps, np.int64), lanes, len(users))


def highlights(text: str, terms: Iterable[str], stem: Stem) -> list[tuple[int, int]]:
    """The spans of the text that give any of these terms. Those that overlap are joined."""
    wanted, spans = set(terms), list[tuple[int, int]]()
    for term, _, _, _, start, stop in terms_of(text, stem):
        if term in wanted:
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(stop, spans[-1][1])
            else:
                spans.append((start, stop))
    return spans
