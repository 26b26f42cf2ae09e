"""A text query: its terms, and what an item must hold to match all of it or the phrase."""

from collections.abc import Iterable
from itertools import count
from typing import NamedTuple

from annidx.text.analyzer import CLUSTER, PAIR, WORD, Stem, simple_word, terms_of

MATCHES = "any", "all", "phrase"


class Step(NamedTuple):
    """A term that leads from one position of the query to a later one.

    An item matches all of the query if its terms make a path from the first position to the last.
    It holds the phrase if they also follow each other in its text.
    """

    start: int
    stop: int
    term: int
    overlap: int
    """1 for a pair of clusters that shares its second with the next pair."""


class TextQuery(NamedTuple):
    terms: list[str]
    """The distinct ones, in order."""
    words: int
    """How many distinct words it has. In a script without spaces, each pair counts as one."""
    match: str = "any"
    steps: tuple[Step, ...] = ()
    """In order of start. There are none under "any"."""
    positions: int = 0
    """Where the last step stops."""

    def covers(self) -> list[tuple[int, ...]]:
        """Sets of terms. There is a path of steps just where an item holds one term of each."""
        by_position: list[list[int]] = [[] for _ in range(self.positions)]
        for start, stop, term, _ in self.steps:
            for position in range(start, stop):
                by_position[position].append(term)
        return list(dict.fromkeys(map(tuple, by_position)))


def parse_query(text: str, stem: Stem, match: str = "any") -> TextQuery:
    if all(simple := list(map(simple_word, text.split()))):
        return _of_simple_words([stem(word[1].lower()) for word in simple if word], match)
    found = list(terms_of(text, stem))
    numbers = {term: at for at, term in enumerate(dict.fromkeys([one[0] for one in found]))}
    words = len({one[0] for one in found if one[3] in (WORD, PAIR)})
    if match == "any":
        return TextQuery(list(numbers), words)
    pairs, steps = {one[1] for one in found if one[3] == PAIR}, []
    for term, position, span, role, _, _ in found:
        if role != CLUSTER:
            overlap = int(role == PAIR and position + 1 in pairs)
            steps.append(Step(position, position + span - overlap, numbers[term], overlap))
    positions = max((step.stop for step in steps), default=0)
    return TextQuery(list(numbers), words, match, tuple(steps), positions)


def _of_simple_words(words: list[str], match: str) -> TextQuery:
    """The usual query, several times faster."""
    terms = list(dict.fromkeys(words))
    if match == "any":
        return TextQuery(terms, len(terms))
    numbers = dict(zip(terms, count()))
    steps = [Step(at, at + 1, numbers[word], 0) for at, word in enumerate(words)]
    return TextQuery(terms, len(terms), match, tuple(steps), len(words))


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
