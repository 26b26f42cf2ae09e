"""The analyzer: from a text to its terms.

Words end where Unicode's rules say (UAX 29). Each word takes one *position*, or one for each of its
parts, and in a script without spaces each cluster takes one. Several terms can start at a position,
and a term can *span* several: `maxRetry` gives `maxretry` over two, and `max` and `retry` over one.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from itertools import chain, count, repeat
from operator import add
from reprlib import repr as brief
from typing import TypeAlias

from annidx.errors import InputError, needs_extra
from annidx.text.characters import classes_of, fold, plain

RULES = 1
"""Raise this when any text gets other terms or positions. Stored postings are then made again."""
LONGEST_WORD = 255
"""Characters, not counting marks. A longer word is cut into several. Of a longer run of symbols,
each of which can stand for several words, the rest is dropped."""
_MOST_MARKS = 30  # On one letter, as in Unicode's stream-safe format. Further ones are dropped.

WORD, FURTHER, CLUSTER, PAIR = range(4)
"""The roles of a term: a word as it is spelt; its plain spelling or a part; and, in a run of two
or more clusters, one or two of them."""

Term: TypeAlias = tuple[str, int, int, int, int, int]
"""Its text, position, span and role, and where it starts and stops in the string."""
Stem: TypeAlias = Callable[[str], str]
_Terms: TypeAlias = Generator[Term, None, int]
"""Yields terms in order of position, and returns the next free position."""

# These patterns are over the alphabet of `classes_of`.
_IN_WORD = r"""(?:hx*+"(?=x*+h)|[Aalh](?:x*+[:.'](?=x*+[Aalh]))?|0(?:x*+[,.'](?=x*+0))?|_)x*+"""
_segments = re.compile(
    rf"[^Aalh0_cjtpfs]*+(?:(?P<word>(?:{_IN_WORD}){{1,{LONGEST_WORD}}})|(?P<east>[cj][cjx]*)"
    rf"|(?P<south>[tpf][tpfxz]*)|(?P<symbols>s{{1,{LONGEST_WORD}}})s*|\Z)"
).finditer
_parts = re.compile(r"(?:[A0]x*+)+?(?=Ax*+ax*+a)|(?=[Aalh0])[Al0x]*[alh0x]*").finditer
_larger_parts = [  # Those between punctuation, and those between connectors too.
    re.compile(pattern).finditer for pattern in ("[Aalh0_][Aalh0_x]*", "[Aalh0][Aalh0x]*")
]
_clusters = {
    "east": re.compile(r"[cj](?:x*+j){0,2}x*").finditer,
    "south": re.compile(r"(?:p[xz]*+){0,2}[tpf](?:[xz]*+f){0,2}(?:[xz]*x)?").finditer,
}
_excess_marks = re.compile(rf"(?<![xz])[xz]{{{_MOST_MARKS}}}([xz]+)").finditer

SIMPLE_WORD = r"([A-Z]?[a-z0-9]{1,200}+|[A-Z0-9]{1,200}+)[.,;:]?"
simple_word = re.compile(SIMPLE_WORD).fullmatch
"""Matches the most usual texts whose only term is the first group, in lower case and stemmed."""


def stemmer(language: str | None) -> Stem:
    """A function that stems a term. Threads cannot share one."""
    if language is None:
        return str
    with needs_extra("stemming"):
        import Stemmer

    if language not in (known := Stemmer.algorithms()):
        problem = f"language must be None or one of {', '.join(known)}, not {brief(language)}"
        raise InputError(problem, argument="language")
    stem = Stemmer.Stemmer(language, 0).stemWord
    return lambda term: stem(term) or term


def analyzer_recipe(language: str | None) -> dict[str, object]:
    """Everything that decides the terms of a text, as JSON values."""
    from uniseg import unidata_version

    recipe = {"rules": RULES, "unicode": [unicodedata.unidata_version, unidata_version]}
    return recipe if language is None else recipe | {"stemmer": [language, _stemmer_version()]}


def _stemmer_version() -> str:
    """Empty without the extra, which a search by vector does not need."""
    version = ""
    with suppress(ImportError):
        import Stemmer

        version = Stemmer.version()
        # That stayed the same over releases that changed stems. A frozen program may lack this one.
        version += f" {_release_of('PyStemmer')}"
    return version


_release_of = cache(metadata.version)


def terms_of(text: str, stem: Stem) -> Iterator[Term]:
    """The terms in order of position. Time and memory are linear in the text."""
    classes, position = classes_of(text), 0
    for segment in _segments(classes):
        if (sort := segment.lastgroup) is None:
            return
        start, stop = segment.span(sort)
        if sort == "word":
            position = yield from _of_word(text, classes, start, stop, position, stem)
        elif sort == "symbols":
            for part in _spelt_out(text[start:stop]):
                yield stem(part), position, 1, WORD, start, stop
                position += 1
        elif classes.count("c", start, stop) == stop - start > 1 and unicodedata.is_normalized(
            "NFKC", run := text[start:stop]
        ):
            yield from _of_plain_run(run, start, position)
            position += len(run)
        else:
            clusters = _clusters[sort](classes, start, stop)
            position = yield from _of_run(text, classes, clusters, position, sort == "south")


def _of_word(text: str, classes: str, start: int, stop: int, position: int, stem: Stem) -> _Terms:
    parts = list(map(re.Match.span, _parts(classes, start, stop)))
    if not parts:
        return position
    if parts == [(start, stop)]:
        for at, term in enumerate(_spellings(_folded(text, classes, start, stop), stem)):
            yield term, position, 1, FURTHER if at else WORD, start, stop
        return position + 1
    stretches = {(start, stop), *parts}
    for find in _larger_parts:
        stretches.update(map(re.Match.span, find(classes, start, stop)))
    starts, role, given = [first for first, _ in parts], WORD, set()
    for first, last in sorted(stretches, key=lambda stretch: (stretch[0], -stretch[1])):
        at = bisect_left(starts, first)
        span = bisect_left(starts, last) - at
        for term in _spellings(_folded(text, classes, first, last), stem) if span else ():
            if (term, at) not in given:  # A stemmer can make the whole equal its first part.
                given.add((term, at))
                yield term, position + at, span, role, first, last
                role = FURTHER
    return position + len(parts)


def _spellings(folded: str, stem: Stem) -> tuple[str, ...]:
    exact = stem(folded)
    if (bare := plain(folded)) in (folded, "") or (bare := stem(bare)) == exact:
        return (exact,)
    return exact, bare


def _of_run(
    text: str, classes: str, clusters: Iterator[re.Match[str]], position: int, needs_vowel: bool
) -> _Terms:
    """Where a word `needs_vowel`, a bare consonant is no term unless it is the whole run."""
    first_position, before, before_start, before_stop = position, "", 0, 0
    for start, stop in map(re.Match.span, clusters):
        is_short = stop - start == 1
        cluster = _fold_one(text[start]) if is_short else _folded(text, classes, start, stop)
        if before:
            if len(before) > needs_vowel:
                yield before, position, 1, CLUSTER, before_start, before_stop
            yield before + cluster, position, 2, PAIR, before_start, stop
            position += 1
        before, before_start, before_stop = cluster, start, stop
    if position == first_position:
        yield before, position, 1, WORD, before_start, before_stop
    elif len(before) > needs_vowel:
        yield before, position, 1, CLUSTER, before_start, before_stop
    return position + 1


def _of_plain_run(run: str, start: int, position: int) -> Iterator[Term]:
    """`_of_run`, several times faster, where each cluster is one character that is folded."""
    texts = run, map(add, run, run[1:])
    singles, pairs = (
        zip(text, count(position), repeat(span), repeat(role), count(start), count(start + span))
        for text, span, role in zip(texts, (1, 2), (CLUSTER, PAIR), strict=True)
    )
    # A character comes before the pair that it starts. The last one starts none, and is left over.
    return chain(chain.from_iterable(map(reversed, zip(pairs, singles, strict=False))), singles)


_fold_one = lru_cache(1 << 14)(fold)


def _folded(text: str, classes: str, start: int, stop: int) -> str:
    kept = ""
    if stop - start > _MOST_MARKS:
        for marks in _excess_marks(classes, start, stop):
            kept, start = kept + text[start : marks.start(1)], marks.end()
    return fold(kept + text[start:stop])


@lru_cache(64)
def _spelt_out(symbols: str) -> list[str]:
    folded = "".join(f" {one} " if " " in one else one for one in map(_fold_one, symbols))
    return re.findall(r"[^\W_]+", folded)
