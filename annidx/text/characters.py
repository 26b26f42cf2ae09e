"""What each character is to a word, and the folded and plain spellings of a word.

`classes_of` gives one ASCII character for each character of a text, so that the rules for words are
regular expressions over a small alphabet, and their matches are spans of the user's own string.

    A a l   an upper-case, lower-case or caseless letter of a script with spaces
    h       a Hebrew letter
    0 _     a digit; a connector, such as the underscore
    : , .   punctuation that may stand between letters; between digits; between either
    ' "     the two ASCII quotes, which have rules of their own
    x z     a mark or invisible character, which belongs to the one before; a zero-width space
    c j     a Chinese, Japanese or Korean character; a Korean vowel or final written on its own
    t p f   a letter of Thai or a script like it; a vowel written before one; a vowel after one
    s       a symbol that stands for letters or digits, such as ㎏ or ①
    space   anything else
"""

import re
import unicodedata
from collections.abc import Callable
from string import ascii_lowercase, ascii_uppercase, digits

_CHARACTERS_AT_ONCE = 1 << 16  # Other threads run between the steps.
_BY_WORD_BREAK = {
    "Hebrew_Letter": "h",
    "Numeric": "0",
    "ExtendNumLet": "_",
    "MidLetter": ":",
    "MidNum": ",",
    "MidNumLet": ".",
}
_VOWELS_BEFORE = "เแโใไເແໂໃໄ"
_VOWELS_AFTER = "ะาำๅະາຳ"
_NARROW_SPACE, _ZERO_WIDTH_SPACE = "\u202f", "\u200b"

# Accents; the vowel points of Hebrew, Arabic and Syriac; and Arabic's stretching stroke.
_OPTIONAL_MARK = re.compile(
    "[\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f\u0483-\u0487"
    "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"
    "\u0610-\u061a\u0640\u064b-\u065f\u0670\u06d6-\u06dc\u06df-\u06e8\u06ea-\u06ed\u08ca-\u08ff"
    "\u0730-\u074a]"
)
_LATIN_LETTER = re.compile(r"LATIN SMALL LETTER (?:DOTLESS )?([A-Z])(?: WITH .*)?")
_PLAIN_SPELLINGS = {"æ": "ae", "œ": "oe", "’": "'", "‘": "'", "ʼ": "'", "ٱ": "ا"}
_LETTERS_OF_THEIR_OWN = "йїўѓќ"


class _Table(dict[int, str]):
    """A table for `str.translate` that works out each character when it is first met."""

    def __init__(self, work_out: Callable[[str], str]) -> None:
        self._work_out = work_out

    def __missing__(self, point: int) -> str:
        value = self[point] = self._work_out(chr(point))
        return value


def _class_of(character: str) -> str:
    # These tables take a tenth of a second to import, which ASCII text never pays.
    from uniseg.derived import alphabetic, default_ignorable_code_point
    from uniseg.linebreak import line_break
    from uniseg.wordbreak import word_break

    rule, category = word_break(character).value, unicodedata.category(character)
    form, folded = unicodedata.decomposition(character), fold(character)
    if character == _ZERO_WIDTH_SPACE:
        return "z"
    if rule in ("Extend", "Format", "ZWJ") or default_ignorable_code_point(character):
        return "x"
    if character == _NARROW_SPACE or form.startswith("<super>"):
        return " "
    if form.startswith("<sub>") and folded.isdigit():
        return "0"
    if rule in _BY_WORD_BREAK:
        return _BY_WORD_BREAK[rule]
    is_symbol = category[0] == "S" or category == "No"
    if folded != character and (is_symbol or " " in folded):
        if len(folded) == 1 and classes_of(folded) == "c":  # Such as a radical, in text from a PDF.
            return "c"
        return "s" if any(map(str.isalnum, folded)) else " "
    if is_symbol or not alphabetic(character):
        return " "
    if (breaking := line_break(folded[0]).value) == "SA":
        return "p" if character in _VOWELS_BEFORE else "f" if character in _VOWELS_AFTER else "t"
    if breaking in ("JV", "JT"):
        return "j"
    if rule != "ALetter" or unicodedata.east_asian_width(folded[0]) == "W":
        return "c"
    if character == "ß":  # Words in capitals keep it.
        return "l"
    return "a" if character.islower() else "A" if character.istitle() else "l"


def _if_visible(character: str) -> str:
    from uniseg.derived import default_ignorable_code_point

    return "" if default_ignorable_code_point(character) else character


def _plain_spelling(character: str) -> str:
    if character in _LETTERS_OF_THEIR_OWN:
        return character
    bare = unicodedata.normalize(
        "NFC", _OPTIONAL_MARK.sub("", unicodedata.normalize("NFD", character))
    )
    if len(bare) == 1 and (latin := _LATIN_LETTER.fullmatch(unicodedata.name(bare, ""))):
        return latin[1].lower()  # Unicode does not take ø, ł or ı apart.
    return _PLAIN_SPELLINGS.get(bare, bare)


_classes, _visible, _plain = _Table(_class_of), _Table(_if_visible), _Table(_plain_spelling)
_classes.update({point: chr(point) if chr(point) in "_:,.'\"" else " " for point in range(128)})
_classes.update({ord(";"): ","})
for _characters, _class in (ascii_uppercase, "A"), (ascii_lowercase, "a"), (digits, "0"):
    _classes.update(dict.fromkeys(map(ord, _characters), _class))


def classes_of(text: str) -> str:
    if len(text) <= _CHARACTERS_AT_ONCE:
        return text.translate(_classes)
    starts = range(0, len(text), _CHARACTERS_AT_ONCE)
    return "".join(text[at : at + _CHARACTERS_AT_ONCE].translate(_classes) for at in starts)


def fold(text: str) -> str:
    """Unicode's NFKC_Casefold. Its time is quadratic in a run of marks, so keep those short."""
    if text.isascii():
        return text.lower()
    compatible = unicodedata.normalize("NFKC", text.translate(_visible))
    return unicodedata.normalize("NFKC", compatible.casefold())


def plain(folded: str) -> str:
    """The spelling without accents and optional vowel points."""
    return folded if folded.isascii() else folded.translate(_plain)
