"""How well text and hybrid search rank

On real text with known answers. Nothing here is timed.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import annidx
from bench.harness import Array, Cell, Run, Table, at_least
from bench.harness.data import cached
from bench.harness.labelled import (
    SCRIPTS,
    WITHOUT_SPACES,
    WordSearches,
    perl_faq,
    python_faq,
    word_searches,
)
from bench.harness.sources import embed, embed_statically
from bench.harness.text_peers import LanceWords

QUERIES = 100
RANKS = 100
_LEVEL = 0.99  # A hundred queries cannot tell nearer figures apart.
_MODELS = {"all-MiniLM-L6-v2": embed, "WordLlama": embed_statically}
_TOKENIZERS = "simple", "whitespace", "icu", "icu/split", "ngram"


def tables(run: Run) -> Iterator[Table]:
    yield Table(
        "Words in six scripts",
        f"The texts are LibreOffice's translated messages, and the queries {QUERIES} of their "
        "words, at random. A text is right if it holds the word, whatever its case, French accents "
        "or Arabic vowel points. In Thai and Chinese, a word is the translation of one English "
        "word, and may stand anywhere in a text. Precision and recall are means over all the "
        'results, with `match="phrase"`. R-precision is the share of right texts among the first '
        "R results of a default search, where R texts are right. LanceDB has the best of five "
        "tokenizers, with and without folding to ASCII, and of its two strict queries, chosen for "
        "each script by F1, and separately by R-precision. Neither side stems.",
        [
            *("script", "texts", "precision", "recall", "LanceDB's best", "its precision"),
            *("its recall", "F1 ÷ LanceDB's", "R-precision", "LanceDB's"),
        ],
        [_script(run, code) for code in SCRIPTS],
    )
    yield Table(
        "Fusion",
        f"Mean reciprocal rank (MRR) of the right answer among the first {RANKS}. The queries are "
        "the questions of Python's and Perl's FAQs, and the items are the answers that their "
        "authors wrote, without the question. all-MiniLM-L6-v2 is a transformer, and WordLlama a "
        "weaker model with a fixed vector for each token. Nothing is stemmed.",
        [
            *("set", "questions", "model", "vectors", "text", "`rank`", "`score`"),
            *("default ÷ the better alone", "`score`, weight 0.7"),
        ],
        [
            _fusion(name, answers, model)
            for name, answers in (("Python's FAQ", python_faq()), ("Perl's FAQ", perl_faq()))
            for model in _MODELS
        ],
    )


def _precision_and_recall(data: WordSearches, find: Callable[[str, int], list[int]]) -> Array:
    shares = []
    for word, right in data.holders.items():
        hits = len(right.intersection(found := find(word, len(data.texts))))
        shares.append((hits / max(1, len(found)), hits / len(right)))
    return np.mean(shares, axis=0)


def _r_precision(data: WordSearches, find: Callable[[str, int], list[int]]) -> float:
    shares = (
        len(right.intersection(find(word, len(right)))) / len(right)
        for word, right in data.holders.items()
    )
    return float(np.mean(list(shares)))


def _f1(shares: Array) -> float:
    return float(2 * shares.prod() / (shares.sum() or 1))


def _script(run: Run, code: str) -> list[Cell]:
    data = word_searches(code, QUERIES // 10 if run.quick else QUERIES)
    payloads = [{"body": text} for text in data.texts]
    index = annidx.build(
        np.zeros((len(payloads), 1)), kind="flat", payloads=payloads, text_fields=["body"]
    )

    def find(word: str, k: int, match: str = "any") -> list[int]:
        return index.search_text(word, k, match=match).ids.tolist()

    ours, theirs, their_ranking = (
        _precision_and_recall(data, partial(find, match="phrase")),
        {},
        0.0,
    )
    for tokenizer in _TOKENIZERS:
        for folds in (False, True) if code == "fr" else (False,):  # It folds only Latin letters.
            lance = LanceWords(run.folder, data.texts, tokenizer, folds)
            their_ranking = max(their_ranking, _r_precision(data, lance.any))
            queries = [lance.all, lance.phrase][
                : 1 + (code in WITHOUT_SPACES and lance.has_phrases)
            ]
            for query in queries:
                name = f"{tokenizer}, {query.__name__}{', folded' * folds}"
                theirs[name] = _precision_and_recall(data, query)
    best = max(theirs, key=lambda name: _f1(theirs[name]))
    ratio = at_least(_f1(ours) / _f1(theirs[best]), _LEVEL)
    figures = *ours.tolist(), best, *theirs[best].tolist(), ratio
    return [SCRIPTS[code], len(data.texts), *figures, _r_precision(data, find), their_ranking]


def _embedded(texts: list[str], model: str) -> Array:
    def write(path: Path) -> None:
        np.save(path, _MODELS[model](texts))

    return np.load(cached(f"{model}/{zlib.crc32(repr(texts).encode()):08x}.npy", write))


def _fusion(name: str, answers: dict[str, str], model: str) -> list[Cell]:
    questions, texts = list(answers), list(answers.values())
    queries, payloads = _embedded(questions, model), [{"body": text} for text in texts]
    index = annidx.build(
        _embedded(texts, model), metric="cosine", payloads=payloads, text_fields=["body"]
    )

    def mrr(found: list) -> float:
        ranks = (np.flatnonzero(one.ids == right) + 1 for right, one in enumerate(found))
        return float(np.mean([(1 / rank).sum() for rank in ranks]))

    hybrid = partial(index.search_hybrid, queries, questions, RANKS)
    by_vector = mrr([index.search(query, RANKS) for query in queries])
    alone = by_vector, mrr(index.search_text(questions, RANKS))
    fused = [mrr(hybrid(fusion=fusion)) for fusion in ("rank", "score")]
    gain = at_least(mrr(hybrid()) / max(alone), 1)
    return [name, len(questions), model, *alone, *fused, gain, mrr(hybrid(weight=0.7))]
