"""Texts whose right answers are known: two FAQs, and LibreOffice's messages in six scripts."""

import gettext
import re
import unicodedata
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bench.harness.sources import installed

SCRIPTS = {
    "hi": "Devanagari (Hindi)",
    "th": "Thai",
    "ar": "Arabic",
    "zh-cn": "Chinese",
    "ru": "Cyrillic (Russian)",
    "fr": "Accented Latin (French)",
}
WITHOUT_SPACES = "th", "zh-cn"
_FEWEST_HOLDERS, _MOST_HOLDERS = 3, 500
_IGNORED_MARKS = {"ar": "[\u064b-\u0652]", "fr": "[\u0300-\u036f]"}


def python_faq() -> dict[str, str]:
    """Each question of Python's FAQ, with the answer that its authors wrote."""
    (folder,) = installed("python3.11-doc")
    heading = r"(?m)^(\S.*)\n(?:-{4,}|={4,})$"
    return _answers([file.read_text() for file in sorted(folder.glob("faq/*.txt"))], heading)


def perl_faq() -> dict[str, str]:
    """Each question of Perl's FAQ, with the answer that its authors wrote."""
    (folder,) = installed("perl-doc")
    files = sorted({file.resolve() for file in folder.glob("*/pod/perlfaq[1-9].pod")})
    return _answers([file.read_text() for file in files], r"(?m)^=head[12] (.*)$")


def _answers(pages: list[str], heading: str) -> dict[str, str]:
    sections = {}
    for page in pages:
        parts = re.split(heading, page)
        sections |= zip(parts[1::2], parts[2::2], strict=True)
    return {
        title: text.strip() for title, text in sections.items() if "?" in title and text.strip()
    }


class WordSearches(NamedTuple):
    texts: list[str]
    holders: dict[str, set[int]]
    """For each query, the texts that hold it."""


def word_searches(code: str, count: int) -> WordSearches:
    """LibreOffice's translated messages, and some of their words, chosen at random."""
    (folder,) = installed(f"libreoffice-l10n-{code}")
    english = {}
    for file in sorted(folder.glob("LC_MESSAGES/*.mo")):
        with file.open("rb") as stream:
            for key, text in gettext.GNUTranslations(stream)._catalog.items():
                if key and isinstance(key, str) and not text.isascii():
                    # These two characters mark a menu's shortcut key.
                    english[re.sub("[~_]", "", text)] = key.rpartition("\x04")[2].strip("~_")
    texts, holders = list(english), defaultdict(set)
    if code in WITHOUT_SPACES:  # The translation of one English word is taken to be a word.
        for word in texts:
            if english[word].isalpha() and _runs(word) == [word] and not re.search("[ -~]", word):
                holders[word] = {at for at, text in enumerate(texts) if word in text}
    else:
        by_key = defaultdict(set)
        for at, text in enumerate(texts):
            for word in _runs(text.lower()):
                key = re.sub(_IGNORED_MARKS.get(code, "$^"), "", unicodedata.normalize("NFD", word))
                by_key[key].add(at)
                holders[word] = by_key[key]
    usable = [
        word
        for word, found in holders.items()
        if _FEWEST_HOLDERS <= len(found) <= _MOST_HOLDERS and not word.isascii()
    ]
    chosen = np.random.default_rng(0).permutation(usable)[:count].tolist()
    return WordSearches(texts, {word: holders[word] for word in chosen})


def _runs(text: str) -> list[str]:
    """Runs of letters, marks and digits."""
    runs = groupby(text, lambda character: unicodedata.category(character)[0] in "LMN")
    return ["".join(run) for is_word, run in runs if is_word]
