"""The terms of a text, against known answers and against a library's word boundaries."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from uniseg.wordbreak import words as unicode_words

from annidx.text import characters
from annidx.text.analyzer import LONGEST_WORD, WORD, simple_word, stemmer, terms_of
from annidx.text.characters import classes_of, fold
from annidx.text.query import MATCHES, highlights, parse_query
from tests.manual import ROOT


def analyzed(text, language=None):
    return [term[0] for term in terms_of(text, stemmer(language))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Error E1042: can't open(x.y)", "error e1042 can't can t open x.y x y"),
        (' "a" AND -b* ___ 🙂 \ud800', "a and b"),
        ("ＳＴＲＡßＥ ﬁn cafe\u0301 Ǆ", "strasse fin café cafe dž dz"),
        ("Łódź Søren cœur don’t", "łódź lodz søren soren cœur coeur don’t don't don t"),
        ("İstanbul ısparta ΟΔΌΣ", "i\u0307stanbul istanbul ısparta isparta οδόσ οδοσ"),
        ("ёж мой за\u0301мок", "ёж еж мой за\u0301мок замок"),
        ("الوَلَدُ أحمد كتـاب שָׁלוֹם", "الوَلَدُ الولد أحمد احمد كتـاب كتاب שָׁלוֹם שלום"),
        ("मेरा दिल ज़रा தமிழ்", "मेरा दिल ज़रा தமிழ்"),
        ("Donau\xaddampf a\u200db x\u200by oui\u202f!", "donaudampf ab x y oui"),
        ("Windows™ x² note¹ 1ª a©b CO₂", "windows x note 1 a b co2"),
        ("5㎏ ①a ⓗⓘ ½ ﷺ", "5 kg 1 a hi 1 2 صلى الله عليه وسلم"),
        ("spin_lock _really_ 4.2.1", "spin_lock spin lock _really_ really 4.2.1 4 2 1"),
        ("os.getEnv a.b_cD", "os.getenv os getenv get env a.b_cd a b_cd b cd c d"),
        ("x.__y__ a__.b", "x __y__ y a__ a b"),
        ("maxRetry HTTPServer URLs", "maxretry max retry httpserver http server urls"),
        (
            "utf8Decode e\u0301tatFinal",
            "utf8decode utf8 decode étatfinal etatfinal état etat final",
        ),
        ("東京都 猫、犬", "東 東京 京 京都 都 猫 犬"),
        ("x用ｹﾞｰ 𠮷野 ⽂字", "x 用 用ゲ ゲ ゲー ー 𠮷 𠮷野 野 文 文字 字"),
        ("한국x " + unicodedata.normalize("NFD", "한국"), "한 한국 국 x 한 한국 국"),
        ("ข้าว ไป ก กิน\u200bปลา", "ข้า ข้าว ไป ก กิ กิน นป ปลา ลา"),
        ("ເຂົ້າ ខ្មែរ မြန်မာ", "ເຂົ້າ ខ្ ខ្មែ មែ មែរ မြ မြန် န် န်မာ မာ"),
    ],
)
def test_terms(text, expected):
    assert analyzed(text) == [unicodedata.normalize("NFC", term) for term in expected.split()]


def test_the_manual_shows_the_true_terms_of_each_script():
    table = (ROOT / "docs/reference/text.md").read_text("utf-8").split("| Text | Terms |\n")[1]
    rows = [line.strip(" |").split(" | ") for line in table.split("\n\n")[0].splitlines()[1:]]
    assert len(rows) > 6
    for *_, text, terms in rows:
        assert analyzed(text) == terms.replace("`", "").split()


def test_every_spelling_and_part_is_stemmed():
    assert analyzed("Running John's openFiles", "english") == [
        *("run", "john", "s"),
        *("openfil", "open", "file"),
    ]
    assert set(analyzed("generalite", "french")) < set(analyzed("généralité", "french"))


@given(st.text("aZéא1٣_:,;.'’\"- \n\u0301\xad\u200dदि🙂", max_size=12))
def test_words_end_where_unicode_says(text):
    # The analyzer leaves out two rules: a Hebrew word keeps no apostrophe at its end, and no word
    # keeps an emoji after a joiner.
    text = (text.replace("א", "אa") if "'" in text else text).replace("\u200d🙂", "🙂")
    expected = [word for word in unicode_words(text) if any(map(str.isalnum, word))]
    found = [text[term[4] : term[5]] for term in terms_of(text, str) if term[3] == WORD]
    assert found == expected


def test_the_ascii_table_is_that_of_unicode():
    for character in set(map(chr, range(128))) - set("'\""):
        assert classes_of(character) == characters._class_of(character)


@given(st.text("aZ09.,;:_? ", min_size=1, max_size=5))
def test_a_simple_word_gives_one_term(text):
    if word := simple_word(text):
        assert analyzed(text) == [word[1].lower()]
    for match in MATCHES:  # The "-" takes the query off the quick path.
        quick, plain = (parse_query(f"{text} b {text} {end}", str, match) for end in ("", "-"))
        np.testing.assert_equal(quick, plain)


@given(st.text() | st.text("aB_.é\u0301\u200bこ한ᅡกเาั㍿ﷺ²\0"))
def test_any_text_gives_terms_in_order_without_gaps(text):
    end = before = 0
    for term, position, span, _, start, stop in terms_of(text, str):
        assert term
        assert not {"\0", " "} & set(term)
        assert before <= position <= end
        assert 0 <= start < stop <= len(text)
        before, end = position, max(end, position + span)


def test_every_character_that_folds_gives_whole_terms():
    changed = [c for c in map(chr, range(0x20000)) if unicodedata.decomposition(c)]
    assert all(
        term and " " not in term for term in analyzed(" ".join(f"{c} a{c}" for c in changed))
    )


@given(st.text("東京こー한𠮷", min_size=2), st.text("a 猫"))
def test_a_plain_run_gives_what_any_other_would(run, before):
    plain, marked = (list(terms_of(f"{before} {run}{end}", str)) for end in ("", "\u200d"))
    assert plain == [(*term[:5], min(term[5], len(before) + 1 + len(run))) for term in marked]


def test_a_long_run_of_ligatures_gives_few_terms():
    assert analyzed("ﷺ" * 100_000) == ["صلى", "الله", "عليه", "وسلم"] * LONGEST_WORD


def test_a_long_word_is_cut():
    assert list(map(len, analyzed("a" * 600))) == [LONGEST_WORD, LONGEST_WORD, 90]
    assert parse_query("a" * 600, str).terms == ["a" * LONGEST_WORD, "a" * 90]


@pytest.mark.parametrize("letter", ["a", "東", "ก", "ᄀ"])
@pytest.mark.parametrize("between", ["", "\u200d", "ﾞ"])
def test_normalizing_never_meets_a_long_run_of_marks(monkeypatch, letter, between):
    """It sorts each run by insertion, which takes quadratic time."""
    text, given = letter + f"\u0301{between}\u0316" * 50_000 + " b", []
    classes_of(text)
    monkeypatch.setattr("annidx.text.analyzer.fold", lambda part: given.append(part) or fold(part))
    assert analyzed(text)[-1] == "b"
    assert 0 < sum(map(len, given)) < 100


@pytest.mark.parametrize(
    ("text", "query", "expected"),
    [
        ("Die Straße, die ﬁne STRASSE", "strasse fine", ["Straße", "ﬁne", "STRASSE"]),
        ("İstanbul'da cafe\u0301 x", "istanbul café", ["İstanbul", "cafe\u0301"]),
        ("ﷺ Donau\xaddampf Windows™", "donaudampf windows", ["Donau\xaddampf", "Windows"]),
        ("maxRetryCount spin_lock", "retry spin_lock", ["Retry", "spin_lock"]),
        ("𠮷我的猫很可爱ｹﾞ", "猫 可爱 ゲ", ["猫", "可爱", "ｹﾞ"]),
        ("ฉันกินข้าวทุกวัน", "ข้าว", ["ข้าว"]),
        ("nothing", "else", []),
    ],
)
def test_highlights_are_spans_of_the_text_as_given(text, query, expected):
    spans = highlights(text, parse_query(query, str).terms, str)
    assert [text[start:stop] for start, stop in spans] == expected
