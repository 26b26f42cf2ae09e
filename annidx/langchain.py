"""A LangChain vector store on an annidx index."""

import asyncio
import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

import annidx
from annidx.errors import InputError, needs_extra
from annidx.search.fusion import BEST_RANK_SCORE
from annidx.vector_stores import zero_embeddings
from annidx.vector_stores.common import (
    ensure_text_search,
    off_the_loop,
    open_or_create,
    refuse_unknown,
    relevance,
    request_for,
)

with needs_extra("langchain"):
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance

__all__ = ["AnnidxVectorStore"]

# A retriever hands all its arguments to the search, whichever search they were meant for.
_NOT_FOR_THE_INDEX = ("fetch_k", "lambda_mult", "verbose", "batch_size")


class AnnidxVectorStore(VectorStore):
    """Documents in an index at `path`, opened if it is there, or in memory.

    A document is an item whose payload is its metadata, plus its text under `text_key`.
    `metric` ("cosine" by default), `dtype` (float32), `kind` and `options` are those of
    `annidx.create`; an existing index must agree with those that are given.

    Every search takes `filter` (a `where` filter on the metadata), and the other options of
    `Index.search`. `text_search` indexes the texts' words, stemmed in `language`.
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
        if text_search or language is not None:
            ensure_text_search(self._index, text_key, language)

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        batch_size: int | None = None,
        verbose: bool = False,
        **kwargs: Any,
    ) -> Self:
        """A store with these texts added, as by `add_texts`. The rest go to the constructor."""
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids, batch_size=batch_size)
        return store

    @classmethod
    async def afrom_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        batch_size: int | None = None,
        verbose: bool = False,
        **kwargs: Any,
    ) -> Self:
        store = await asyncio.to_thread(cls, embedding, **kwargs)
        await store.aadd_texts(texts, metadatas, ids=ids, batch_size=batch_size)
        return store

    @classmethod
    def from_documents(
        cls, documents: list[Document], embedding: Embeddings, **kwargs: Any
    ) -> Self:
        return super().from_documents(documents, embedding, **_with_ids(documents, kwargs))

    @classmethod
    async def afrom_documents(
        cls, documents: list[Document], embedding: Embeddings, **kwargs: Any
    ) -> Self:
        return await super().afrom_documents(documents, embedding, **_with_ids(documents, kwargs))

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def index(self) -> "annidx.Index":
        """The index underneath, for transactions, backups and the rest."""
        return self._index

    def add_documents(self, documents: list[Document], **kwargs: Any) -> list[str]:
        return super().add_documents(documents, **_with_ids(documents, kwargs))

    async def aadd_documents(self, documents: list[Document], **kwargs: Any) -> list[str]:
        return await super().aadd_documents(documents, **_with_ids(documents, kwargs))

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add or replace documents, all or none. One without an id gets a random UUID.

        With a `batch_size`, the model embeds that many texts at a time.
        """
        batches, ids, payloads = self._prepare(texts, metadatas, ids, **kwargs)
        vectors = [each for batch in batches for each in self._embedding.embed_documents(batch)]
        if ids:
            zero_embeddings.upsert(self._index, vectors, ids, payloads)
        return ids

    async def aadd_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        batches, ids, payloads = self._prepare(texts, metadatas, ids, **kwargs)
        embed = self._embedding.aembed_documents
        vectors = [each for batch in batches for each in await embed(batch)]
        if ids:
            await self._off_the_loop(zero_embeddings.upsert, self._index, vectors, ids, payloads)
        return ids

    def delete(
        self, ids: list[str] | None = None, *, filter: dict[str, Any] | None = None, **kwargs: Any
    ) -> bool:
        """Delete by `ids` or by `filter`. To delete everything, call `store.index.clear()`."""
        _refuse_where(kwargs)
        refuse_unknown(kwargs, "delete")
        if (ids is None) == (filter is None):
            raise InputError(
                "give either ids or filter; to delete everything, call store.index.clear()"
            )
        self._index.delete(ids, where=filter)
        return True

    async def adelete(self, ids: list[str] | None = None, **kwargs: Any) -> bool:
        return await self._off_the_loop(self.delete, ids, **kwargs)

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return await self._off_the_loop(self.get_by_ids, ids)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        items = self._index.get(ids, missing="skip")
        return self._documents(items.ids, items.payloads)

    def calibrate(self, queries: Iterable[str]) -> None:
        """Calibrate `recall` on a sample of at least 100 queries."""
        embeddings = map(self._embedding.embed_query, _listed(queries, "queries"))
        self._index.calibrate([each for each in embeddings if not zero_embeddings.is_zero(each)])

    def similarity_search(
        self, query: str, k: int = 4, *, mode: str = "vector", **kwargs: Any
    ) -> list[Document]:
        """`mode` may also be "text" or "hybrid", which is how a retriever asks for those."""
        embedding = None if mode == "text" else self._embedding.embed_query(query)
        return [document for document, _ in self._search(mode, query, embedding, k, **kwargs)]

    async def asimilarity_search(
        self, query: str, k: int = 4, *, mode: str = "vector", **kwargs: Any
    ) -> list[Document]:
        embedding = None if mode == "text" else await self._embedding.aembed_query(query)
        found = await self._off_the_loop(self._search, mode, query, embedding, k, **kwargs)
        return [document for document, _ in found]

    def hybrid_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        """The best by meaning and by keywords together, as in `Index.search_hybrid`."""
        return self.similarity_search(query, k, mode="hybrid", **kwargs)

    def hybrid_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return self._search("hybrid", query, self._embedding.embed_query(query), k, **kwargs)

    def text_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The best by keywords, each with its BM25 score: larger is better."""
        return self._search("text", query, None, k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        found = self.similarity_search_with_score_by_vector(embedding, k, **kwargs)
        return [document for document, _ in found]

    async def asimilarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return await self._off_the_loop(self.similarity_search_by_vector, embedding, k, **kwargs)

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The nearest documents, each with its distance: smaller is nearer."""
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, **kwargs)

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        embedding = await self._embedding.aembed_query(query)
        return await self._off_the_loop(self._nearest, self._index, embedding, k, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return self._nearest(self._index, embedding, k, **kwargs)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self.max_marginal_relevance_search_by_vector(
            self._embedding.embed_query(query), k, fetch_k, lambda_mult, **kwargs
        )

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return await self.amax_marginal_relevance_search_by_vector(
            await self._embedding.aembed_query(query), k, fetch_k, lambda_mult, **kwargs
        )

    async def amax_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        search = self.max_marginal_relevance_search_by_vector
        return await self._off_the_loop(search, embedding, k, fetch_k, lambda_mult, **kwargs)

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
            found = self._nearest(view, embedding, max(k, fetch_k), **kwargs)
            candidates = [document for document, _ in found]
            if not candidates:
                return []
            items = view.get([str(document.id) for document in candidates])
        vectors = _directed(zero_embeddings.embeddings_of(items), spare_axis=-2).tolist()
        query = _directed(np.array([embedding]), spare_axis=-1)
        chosen = maximal_marginal_relevance(query, vectors, lambda_mult, k)
        return [candidates[position] for position in chosen]

    def _similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        return self._with_relevance(query, self._embedding.embed_query(query), k, **kwargs)

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        embedding = await self._embedding.aembed_query(query)
        return await self._off_the_loop(self._with_relevance, query, embedding, k, **kwargs)

    def _with_relevance(
        self, query: str, embedding: list[float], k: int, /, mode: str = "vector", **kwargs: Any
    ) -> list[tuple[Document, float]]:
        merit: Callable[[float], float] = partial(_fused_relevance, kwargs.get("fusion"))
        if mode == "hybrid":
            found = self._search(mode, query, embedding, k, **kwargs)
        else:
            found = self._nearest(self._index, embedding, k, mode=mode, **kwargs)
            merit = self._select_relevance_score_fn()
        return [(document, merit(score)) for document, score in found]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return partial(relevance, self._index.metric)

    async def _off_the_loop(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return await off_the_loop(self._index, partial(call, *args, **kwargs))

    def _prepare(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None,
        ids: list[str] | None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> tuple[list[list[str]], list[str], list[dict[str, Any]]]:
        """The texts in batches for the model, and the documents' ids and payloads."""
        refuse_unknown(kwargs, "add_texts", {"verbose"})
        if batch_size is not None and (type(batch_size) is not int or batch_size < 1):
            problem = f"batch_size must be a whole number of at least 1, not {batch_size!r}"
            raise InputError(problem, argument="batch_size")
        texts = _listed(texts, "texts")
        given_ids = _one_each(ids, "ids", texts)
        rows = enumerate(_one_each(metadatas, "metadatas", texts))
        payloads = [self._payload(row, texts[row], metadata or {}) for row, metadata in rows]
        ids = [str(uuid.uuid4()) if given in (None, "") else given for given in given_ids]
        step = batch_size or len(texts) or 1
        return [texts[start : start + step] for start in range(0, len(texts), step)], ids, payloads

    def _payload(self, row: int, text: str, metadata: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(text, str):
            fault = f": a text must be a str, not {type(text).__name__}"
            raise InputError.at_row(row, fault, argument="texts")
        if self._text_key in metadata:
            fault = f": the metadata key {self._text_key!r} is where the text is kept"
            remedy = "rename it, or give the store another text_key"
            raise InputError.at_row(row, fault, argument="metadatas", remedy=remedy)
        if zero_embeddings.MARK in metadata:
            fault = f": the metadata key {zero_embeddings.MARK!r} is the store's own"
            raise InputError.at_row(row, fault, argument="metadatas", remedy="rename it")
        return {**metadata, self._text_key: text}

    def _search(
        self,
        mode: str,
        query: str,
        embedding: Any,
        k: int,
        /,
        score_threshold: float | None = None,
        **kwargs: Any,
    ) -> list[tuple[Document, float]]:
        index = self._index
        if mode == "vector":
            return self._nearest(index, embedding, k, score_threshold=score_threshold, **kwargs)
        if mode not in ("text", "hybrid"):
            raise InputError(f"mode must be 'vector', 'text' or 'hybrid', not {mode!r}")
        request = request_for(_options(**kwargs), q=embedding, text=query, k=k)
        merit = partial(_fused_relevance, request.fusion)
        return self._scored(zero_embeddings.answer(index, request), score_threshold, merit)

    def _nearest(
        self,
        index: "annidx.Index",
        embedding: list[float],
        k: int,
        *,
        mode: str = "vector",
        score_threshold: float | None = None,
        **kwargs: Any,
    ) -> list[tuple[Document, float]]:
        if mode != "vector":
            problem = f"this search goes by distances, so its mode must be 'vector', not {mode!r}"
            remedy = "use search_type='similarity', which also takes score_threshold"
            raise InputError(problem, argument="mode", remedy=remedy)
        found = zero_embeddings.answer(index, request_for(_options(**kwargs), q=embedding, k=k))
        return self._scored(found, score_threshold, self._select_relevance_score_fn())

    def _scored(
        self,
        found: "annidx.Result | annidx.Ranking",
        threshold: float | None,
        merit: Callable[[float], float] = float,
    ) -> list[tuple[Document, float]]:
        scores, ids = found
        pairs = zip(self._documents(ids, found.payloads), scores.tolist(), strict=True)
        return [pair for pair in pairs if threshold is None or merit(pair[1]) >= threshold]

    def _documents(self, ids: Iterable[str], payloads: Iterable[Any]) -> list[Document]:
        documents = []
        for id_, payload in zip(ids, payloads, strict=True):
            metadata = dict(payload or {})
            metadata.pop(zero_embeddings.MARK, None)
            text = metadata.pop(self._text_key, None)
            if not isinstance(text, str):
                raise InputError(
                    f"item {id_!r} has no text under {self._text_key!r}; "
                    f"set text_key to one of its fields: {list(metadata)}"
                )
            documents.append(Document(text, id=id_, metadata=metadata))
        return documents


def _fused_relevance(fusion: str | None, score: float) -> float:
    """Under "rank", the score as a share of the best possible one. Any other score as it is."""
    return min(1.0, score / BEST_RANK_SCORE) if fusion == "rank" else score


def _options(filter: Any = None, **kwargs: Any) -> dict[str, Any]:
    """LangChain's arguments as the index takes them."""
    others = {name: value for name, value in kwargs.items() if name not in _NOT_FOR_THE_INDEX}
    _refuse_where(others)
    return dict(where=filter, **others)


def _refuse_where(kwargs: dict[str, Any]) -> None:
    if "where" in kwargs:
        raise InputError("LangChain's name for where= is filter=", argument="where")


def _directed(vectors: NDArray[Any], spare_axis: int) -> NDArray[Any]:
    """LangChain's cosine fails on zeros, so they point along one of two axes that are added."""
    padded = np.pad(vectors.astype(float), ((0, 0), (0, 2)))
    padded[:, spare_axis] = ~vectors.any(axis=1)
    return padded


def _with_ids(documents: list[Document], kwargs: dict[str, Any]) -> dict[str, Any]:
    """No ids, or an empty list of them, leaves the documents their own."""
    ids = kwargs.get("ids")
    given = [] if ids is None else _listed(ids, "ids")
    return kwargs | {"ids": given or [document.id for document in documents]}


def _listed(values: Iterable[Any], name: str) -> list[Any]:
    if isinstance(values, str | dict):
        raise InputError(f"{name} must be a list, not a single {type(values).__name__}")
    return list(values)


def _one_each(values: Iterable[Any] | None, name: str, texts: list[str]) -> list[Any]:
    values = ([] if values is None else _listed(values, name)) or [None] * len(texts)
    if len(values) != len(texts):
        raise InputError(f"there are {len(texts)} texts but {len(values)} {name}")
    return values
