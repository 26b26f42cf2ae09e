"""The sparse and the multi-vector sets, cached on disk."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from bench.harness.data import Array, cached, load, passage_texts
from bench.harness.sources import definition_of, synsets, token_states

QUERIES = 1000
_PASSAGES, _GLOSSES, _WORDS = 1_000_000, 25_000, 300


class SparseSet(NamedTuple):
    name: str
    train: Any
    test: Any

    @property
    def fingerprint(self) -> str:
        """Names what is cached about exactly these rows."""
        return hashlib.sha256(self.train.indices.tobytes() + self.train.data.tobytes()).hexdigest()[
            :16
        ]

    def queries_as_dicts(self) -> list[dict[int, float]]:
        rows = (self.test[[at]] for at in range(self.test.shape[0]))
        return [dict(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in rows]


def tf_idf(joined: int) -> SparseSet:
    """Unit TF-IDF rows, each of so many passages. The queries are made alike from held-out ones."""

    def write(path: Path) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        load("passages")
        texts = passage_texts("train", _PASSAGES), passage_texts("test", QUERIES * joined)
        train, test = (
            [" ".join(own[at : at + joined]) for at in range(0, len(own), joined)] for own in texts
        )
        model = TfidfVectorizer(dtype=np.float32)
        rows = sparse.vstack([model.fit_transform(train), model.transform(test)]).sorted_indices()
        sparse.save_npz(path, rows, compressed=False)

    rows = sparse.csr_array(sparse.load_npz(cached(f"tfidf-{joined}.npz", write)))
    train, test = rows[:-QUERIES], rows[-QUERIES:]
    name = "passages" if joined == 1 else f"{joined} passages joined"
    return SparseSet(name, train[np.diff(train.indptr) > 0], test[np.diff(test.indptr) > 0])


class TokenSet(NamedTuple):
    train: list[Array]
    test: list[Array]
    words: list[Array]
    """Queries unlike the rows: the words that some of the stored definitions define."""


def gloss_tokens() -> TokenSet:
    """The unit token states of all-MiniLM-L6-v2 for a sample of WordNet's definitions."""

    def write(path: Path) -> None:
        lines = np.random.default_rng(0).permutation(np.array(synsets(), object))
        texts = list(map(definition_of, lines[: _GLOSSES + QUERIES]))
        texts += [line.split()[4].replace("_", " ") for line in lines[:_WORDS]]
        found = {
            row: own / np.linalg.norm(own, axis=1, keepdims=True)
            for rows, states in token_states(texts)
            for row, own in zip(rows, states, strict=True)
        }
        each = [found[row] for row in range(len(texts))]
        np.savez(path, tokens=np.vstack(each), sizes=list(map(len, each)))

    with np.load(cached("gloss-tokens.npz", write)) as file:
        each = np.split(file["tokens"], np.cumsum(file["sizes"])[:-1])
    return TokenSet(each[:_GLOSSES], each[_GLOSSES:-_WORDS], each[-_WORDS:])
