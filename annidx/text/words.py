"""What a word is. `annidx.text.vocabulary` finds the same ones in compiled code."""

import re
import unicodedata
from reprlib import repr as brief

from annidx.errors import InputError, needs_extra

CJK = (
    "\u1100-\u11ff\u3005-\u3007\u3040-\u30ff\u3130-\u318f\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff"
    "\ua960-\ua97f\uac00-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff"
)
"""Han, kana and Hangul, as the inside of a character class."""

_runs = re.compile(rf"([^\W{CJK}]+)|([^\W](?:(?=[{CJK}])\w)*)").findall
_ascii_words = re.compile(r"\w+", re.ASCII).findall


def fold(text: str) -> str:
    return text.lower() if text.isascii() else unicodedata.normalize("NFKC", text).casefold()


def words(text: str) -> list[str]:
    """Runs of word characters, where a run of Chinese, Japanese or Korean gives its pairs."""
    if text.isascii():
        return _ascii_words(text.lower())
    found = []
    for word, run in _runs(fold(text)):
        if word:
            found.append(word)
        else:
            found += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
    return found


def stems(given: list[str], language: str | None) -> list[str]:
    if language is None:
        return given
    with needs_extra("stemming"):
        import Stemmer

    if language not in (known := Stemmer.algorithms()):
        problem = f"language must be None or one of {', '.join(known)}, not {brief(language)}"
        raise InputError(problem, argument="language")
    return Stemmer.Stemmer(language, 0).stemWords(given)  # Threads cannot share a stemmer.
