"""What a word finds, in every script, through the public API."""

from itertools import product

import pytest

from annidx.text.query import MATCHES
from tests.text.test_search import built

TEXTS = [
    *("मेरा दिल खुश है", "दाल और चावल", "ฉันกินข้าวทุกวัน", "ข่าววันนี้", "ดื่มน้ำเย็น"),
    *("我的猫很可爱", "可以爱", "Le café noir", "cafe racer", "İstanbul'da", "جَاءَ الوَلَدُ"),
    *("Windows™ 11", "Donau\xaddampf\xadschiff", "spin_lock_irqsave", "maxRetryCount", "_really_"),
    *("JavaScript engines", "plain javascript", "os.getEnv_name"),
]


@pytest.fixture(scope="module")
def index():
    return built(TEXTS)


def found(index, query, match="any"):
    return [payload["body"] for payload in index.search_text(query, match=match).payloads]


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("दिल", ["मेरा दिल खुश है"]),
        ("ข้าว", ["ฉันกินข้าวทุกวัน"]),
        ("น้ำ", ["ดื่มน้ำเย็น"]),
        ("猫", ["我的猫很可爱"]),
        ("cafe", ["cafe racer", "Le café noir"]),
        ("café", ["Le café noir", "cafe racer"]),
        ("istanbul", ["İstanbul'da"]),
        ("ISTANBUL", ["İstanbul'da"]),
        ("الولد", ["جَاءَ الوَلَدُ"]),
        ("windows", ["Windows™ 11"]),
        ("Windows 11", ["Windows™ 11"]),
        ("donaudampfschiff", ["Donau\xaddampf\xadschiff"]),
        ("irqsave", ["spin_lock_irqsave"]),
        ("spin_lock", ["spin_lock_irqsave"]),
        ("retry", ["maxRetryCount"]),
        ("MAXRETRYCOUNT", ["maxRetryCount"]),
        ("getenv", ["os.getEnv_name"]),
        ("GETENV_NAME", ["os.getEnv_name"]),
        ("really", ["_really_"]),
        ("JavaScript", ["JavaScript engines", "plain javascript"]),
    ],
)
def test_a_word_finds_just_these(index, query, expected, match):
    assert found(index, query, match) == expected


@pytest.mark.parametrize(
    ("query", "with_all", "with_phrase"),
    [
        ("可爱", 1, 1),
        ("可爱 猫", 1, 0),
        ("猫 很可爱", 1, 1),
        ("กินข้าว", 1, 1),
        ("cafe noir", 1, 1),
        ("noir café", 1, 0),
        ("lock irqsave", 1, 1),
        ("lock_spin", 1, 0),
        ("javascript engines", 1, 1),
        ("plain JavaScript", 1, 1),
        ("plain engines", 0, 0),
    ],
)
def test_all_and_phrase(index, query, with_all, with_phrase):
    assert [len(found(index, query, match)) for match in ("all", "phrase")] == [
        with_all,
        with_phrase,
    ]


def test_a_version_comes_before_those_with_the_same_digits():
    index = built(["Version {}.{}.{}".format(*digits) for digits in product(range(10), repeat=3)])
    assert found(index, "2.7.1")[0] == "Version 2.7.1"
    assert found(index, "2.7.1", "phrase") == ["Version 2.7.1"]


def test_a_letter_with_very_many_marks_is_stored_and_found():
    text = "a" + "\u0301\u0316" * 49_999
    assert found(built([text, "b"]), text) == [text]
