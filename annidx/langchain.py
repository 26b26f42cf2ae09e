"""A LangChain vector store on an annidx index."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

import annidx
from annidx.errors import InputError, needs_extra
from annidx.vector_stores import open_or_create, relevance

with needs_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

__all__ = ["AnnidxVectorStore"]


class AnnidxVectorStore(VectorStore):
    """Documents in an index at `path`, opened if it is there, or in memory.

    A document is an item whose payload is its metadata, plus its text under `text_key`.
    `metric` ("cosine" by default), `dtype` (float32), `kind` and `options` are those of
    `annidx.create`; an existing index keeps its own. Every search takes `filter` (a `where` filter
    on the metadata), and the other options of `Index.search`. `text_search` indexes the texts'
    words, stemmed in `language`.
    """

    def __init__(
        self,
        embedding: Embeddings,
        *,
        path: str | os.PathLike[str] | None = None,
        metric: str | None = None,
        kind: str = "auto",
        dtype: DTypeLike | None = None,
        options: dict[str, Any] | None = None,
        text_key: str = "page_content",
        writable: bool = True,
        text_search: bool = False,
        language: str | None = None,
    ) -> None:
        self._embedding = embedding
        self._text_key = text_key
        self._index = open_or_create(
            path, metric, writable, kind=kind, dtype=dtype, options=options
        )
        if (text_search or language) and not self._index.info()["text_fields"]:
            self._index.index_text([text_key], language)

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """A store with these texts added. Other arguments go to the constructor."""
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def index(self) -> "annidx.Index":
        """The index underneath, for transactions, backups and the rest."""
        return self._index

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add or replace documents, all or none. One without an id gets a random UUID."""
        texts = _listed(texts, "texts")
        given_ids = _one_each(ids, "ids", texts)
        rows = enumerate(_one_each(metadatas, "metadatas", texts))
        payloads = [self._payload(row, texts[row], metadata or {}) for row, metadata in rows]
        ids = [str(uuid.uuid4()) if given is None else given for given in given_ids]
        if texts:
            self._index.upsert(self._embedding.embed_documents(texts), ids=ids, payloads=payloads)
        return ids

    def delete(
        self, ids: list[str] | None = None, *, filter: dict[str, Any] | None = None, **kwargs: Any
    ) -> bool:
        """Delete by `ids` or by `filter`. To delete everything, call `store.index.clear()`."""
        if (ids is None) == (filter is None):
            raise InputError(
                "give either ids or filter; to delete everything, call store.index.clear()"
            )
        self._index.delete(ids, where=filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        items = self._index.get(ids, missing="skip")
        return self._documents(items.ids, items.payloads)

    def calibrate(self, queries: Iterable[str]) -> None:
        """Make `recall` hold for queries like these 100 or more."""
        self._index.calibrate(list(map(self._embedding.embed_query, _listed(queries, "queries"))))

    def similarity_search(
        self, query: str, k: int = 4, *, mode: str = "vector", **kwargs: Any
    ) -> list[Document]:
        """`mode` may also be "text" or "hybrid", which is how a retriever asks for those."""
        if mode == "vector":
            return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)
        if mode not in ("text", "hybrid"):
            raise InputError(f"mode must be 'vector', 'text' or 'hybrid', not {mode!r}")
        search = self.text_search_with_score if mode == "text" else self.hybrid_search_with_score
        return [document for document, _ in search(query, k, **kwargs)]

    def hybrid_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        """The best by meaning and by keywords together, as in `Index.search_hybrid`."""
        return self.similarity_search(query, k, mode="hybrid", **kwargs)

    def hybrid_search_with_score(
        self, query: str, k: int = 4, *, filter: Any = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        embedding = self._embedding.embed_query(query)
        return self._scored(self._index.search_hybrid(embedding, query, k, where=filter, **kwargs))

    def text_search_with_score(
        self, query: str, k: int = 4, *, filter: Any = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The best by keywords, each with its BM25 score: larger is better."""
        return self._scored(self._index.search_text(query, k, where=filter, **kwargs))

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        result = _search(self._index, embedding, k, **kwargs)
        return self._documents(result.ids, result.payloads)

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The nearest documents, each with its distance: smaller is nearer."""
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return self._scored(_search(self._index, embedding, k, **kwargs))

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self.max_marginal_relevance_search_by_vector(
            self._embedding.embed_query(query), k, fetch_k, lambda_mult, **kwargs
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        if not 0 <= lambda_mult <= 1:
            raise InputError(f"lambda_mult must be from 0 to 1, not {lambda_mult}")
        with self._index.snapshot() as view:
            items = view.get(_search(view, embedding, max(k, fetch_k), **kwargs).ids)
            candidates = self._documents(items.ids, items.payloads)
        vectors = items.vectors.tolist()
        chosen = maximal_marginal_relevance(np.asarray(embedding), vectors, lambda_mult, k)
        return [candidates[position] for position in chosen]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return partial(relevance, self._index.metric)

    def _payload(self, row: int, text: str, metadata: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(text, str):
            fault = f": a text must be a str, not {type(text).__name__}"
            raise InputError.at_row(row, fault, argument="texts")
        if self._text_key in metadata:
            fault = f": the metadata key {self._text_key!r} is where the text is kept"
            remedy = "rename it, or give the store another text_key"
            raise InputError.at_row(row, fault, argument="metadatas", remedy=remedy)
        return {**metadata, self._text_key: text}

    def _scored(self, found: "annidx.Result | annidx.Ranking") -> list[tuple[Document, float]]:
        scores, ids = found
        return list(zip(self._documents(ids, found.payloads), scores.tolist(), strict=True))

    def _documents(self, ids: Iterable[str], payloads: Iterable[Any]) -> list[Document]:
        documents = []
        for id_, payload in zip(ids, payloads, strict=True):
            metadata = dict(payload or {})
            text = metadata.pop(self._text_key, None)
            if not isinstance(text, str):
                raise InputError(
                    f"item {id_!r} has no text under {self._text_key!r}; "
                    f"set text_key to one of its fields: {list(metadata)}"
                )
            documents.append(Document(text, id=id_, metadata=metadata))
        return documents


def _search(
    index: "annidx.Index", embedding: list[float], k: int, *, filter: Any = None, **options: Any
) -> "annidx.Result":
    """LangChain's name for `where` is `filter`."""
    return index.search(embedding, k, where=filter, **options)


def _listed(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str | dict):
        raise InputError(f"{name} must be a list, not a single {type(values).__name__}")
    return list(values)


def _one_each(values: Iterable[Any] | None, name: str, texts: list[str]) -> list[Any]:
    values = [None] * len(texts) if values is None else _listed(values, name)
    if len(values) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(values)} {name}")
    return values
