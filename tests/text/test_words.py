from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from annidx.text import vocabulary
from annidx.text.words import stems, words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Error E1042: can't open_file(x.y)", "error e1042 can t open_file x y"),
        ("ＳＴＲＡßＥ ﬁn cafe\u0301", "strasse fin café"),
        ("東京都に行く", "東京 京都 都に に行 行く"),
        ("iPhone用ｹｰｽ・犬 한국어x", "iphone 用ケ ケー ース 犬 한국 국어 x"),
        ("𠮷野家 🙂 \ud800", "𠮷野 野家"),
        (' "a" AND -b* ', "a and b"),
    ],
)
def test_words(text, expected):
    assert words(text) == expected.split()


def assert_numbered_alike(texts, language):
    (spelling, starts, _), numbers, lengths = vocabulary.number_words(texts, language)
    spelt = [spelling[a:b].tobytes().decode() for a, b in pairwise(starts)]
    expected = [stems(words(text), language) for text in texts]
    assert len(set(spelt)) == len(spelt)
    assert lengths.tolist() == list(map(len, expected))
    assert [spelt[number] for number in numbers] == [word for one in expected for word in one]


@given(st.lists(st.text("aB_1 .é東ー・한𠮷🙂㍿") | st.text()), st.sampled_from([None, "english"]))
@example(["runs running", "", "a", "b", "run"], "english")
def test_the_kernel_finds_the_same_words(texts, language):
    assert_numbered_alike(texts, language)


def test_a_vocabulary_grows_over_many_chunks(monkeypatch):
    monkeypatch.setattr(vocabulary, "_CHUNK_BYTES", 100)
    rng = np.random.default_rng(0)
    ideographs = "".join(map(chr, range(0x4E00, 0x5000)))
    texts = [" ".join(map(str, rng.integers(0, 3000, 20))) for _ in range(300)]
    assert_numbered_alike([*texts, ideographs], None)
