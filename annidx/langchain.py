"""A LangChain vector store on an annidx index."""

import asyncio
import os
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

import annidx
from annidx.client import RemoteIndex
from annidx.errors import InputError, needs_extra
from annidx.search.fusion import BEST_RANK_SCORE
from annidx.search.request import Request
from annidx.vector_stores import embeddings
from annidx.vector_stores.common import (
    ensure_text_search,
    field_name,
    fused_request,
    off_the_loop,
    open_or_create,
    refuse_unknown,
    refuse_unless_dense,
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
_MODES = "vector", "text", "hybrid", "fused"


class AnnidxVectorStore(VectorStore):
    """A LangChain vector store in an annidx index.

    A document is an item with a string id. Its payload is its metadata, which must be JSON values,
    plus its text.

    Args:
        embedding: Any LangChain `Embeddings`, or a dict with a model for each vector field. Reopen
            a store with the model that filled it.
        path: The index's folder. The index is opened if it exists, and created if not. None keeps
            it in memory.
        index: In place of `path`, an open index with string ids, or one from `annidx.connect`.
        metric: By default "cosine" for a new index. An existing index refuses any value but its
            own, here and in `kind`, `dtype` and `options`.
        kind: As in `annidx.create`.
        dtype: As in `annidx.create`, but float32 by default.
        options: As in `annidx.create`.
        text_key: The payload field that holds a document's text. No metadata key may have this
            name.
        writable: False opens an existing index without write permission.
        text_search: Whether to add text search to an index that has none.
        language: Adds text search with this stemmer. An index whose text is stemmed otherwise, or
            not at all, refuses it.
        vector_fields: The settings of fields that are not plain dense ones. An existing index gains
            any of these that it lacks.

    Examples:
        The example of each method starts from this store.

        >>> from langchain_core.embeddings import DeterministicFakeEmbedding
        >>> embedding = DeterministicFakeEmbedding(size=8)
        >>> store = annidx.langchain.AnnidxVectorStore(embedding, text_search=True)
        >>> store.add_texts(["green tea", "black coffee"], ids=["a", "b"])
        ['a', 'b']
    """

    def __init__(
        self,
        embedding: Embeddings | Mapping[str, Any],
        *,
        path: str | os.PathLike[str] | None = None,
        index: "annidx.Index | RemoteIndex | None" = None,
        metric: str | None = None,
        kind: str = "auto",
        dtype: DTypeLike | None = None,
        options: dict[str, Any] | None = None,
        text_key: str = "page_content",
        writable: bool = True,
        text_search: bool = False,
        language: str | None = None,
        vector_fields: Mapping[str, "annidx.VectorField"] | None = None,
    ) -> None:
        models: dict[Any, Any] = (
            dict(embedding) if isinstance(embedding, Mapping) else {None: embedding}
        )
        if not models:
            raise InputError("embedding must have at least one model", argument="embedding")
        self._text_key, names = text_key, list(models)
        self._index = open_or_create(
            index,
            path,
            metric,
            writable,
            names,
            vector_fields,
            kind=kind,
            dtype=dtype,
            options=options,
        )
        self._models = {field_name(self._index, name): model for name, model in models.items()}
        self._first = next(iter(self._models))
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
        return self._models[self._first]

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
        columns = {
            name: [each for batch in batches for each in model.embed_documents(batch)]
            for name, model in self._models.items()
        }
        if ids:
            embeddings.upsert(self._index, columns, ids, payloads)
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
        columns = {
            name: [each for batch in batches for each in await model.aembed_documents(batch)]
            for name, model in self._models.items()
        }
        if ids:
            await self._off_the_loop(embeddings.upsert, self._index, columns, ids, payloads)
        return ids

    def embed_missing(self, using: str | None = None, *, batch_size: int = 256) -> int:
        """Embed the documents that have no vector in a field. Others may go on writing meanwhile.

        Args:
            using: The field to fill. By default, that of the first model.
            batch_size: How many documents are read, embedded and committed at a time.

        Returns:
            How many documents gained a vector.

        Examples:
            >>> models = {"vector": embedding, "large": DeterministicFakeEmbedding(size=16)}
            >>> store = annidx.langchain.AnnidxVectorStore(
            ...     models, index=store.index, vector_fields={"large": annidx.VectorField()}
            ... )
            >>> store.embed_missing("large")
            2
        """
        index, name, after, count = self._index, self._name(using), None, 0

        def lacking(items: "annidx.Items") -> dict[Any, str]:
            documents = zip(
                self._documents(items.ids, items.payloads), items.named_vectors[name], strict=True
            )
            return {one.id: one.page_content for one, vector in documents if vector is None}

        model, field = self._model(name), embeddings.field_of(index, name)
        while page := index.page(limit=batch_size, after=after):
            after, texts = page.ids[-1], lacking(page)
            if texts:
                made = embeddings.column(model.embed_documents(list(texts.values())), field)
                with index.transaction():
                    now = lacking(index.get(list(texts), missing="skip"))
                    new = {
                        id_: vector
                        for (id_, text), vector in zip(texts.items(), made, strict=True)
                        if vector is not None and now.get(id_) == text
                    }
                    index.set_vectors(list(new), {name: list(new.values())})
                count += len(new)
        return count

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

    def calibrate(self, queries: Iterable[str], using: str | None = None) -> None:
        """Calibrate `recall` on a sample of your questions.

        Args:
            queries: At least 100 questions, as texts.
            using: The field that they are for. By default, that of the first model.

        Examples:
            >>> store.calibrate([f"question {number}" for number in range(100)])
        """
        name = self._name(using)
        made = map(self._model(name).embed_query, _listed(queries, "queries"))
        sample = embeddings.column(made, embeddings.field_of(self._index, name))
        self._index.calibrate([each for each in sample if each is not None], using=name)

    def similarity_search(
        self, query: str, k: int = 4, *, mode: str = "vector", **kwargs: Any
    ) -> list[Document]:
        """`mode` may also be "text", "hybrid" or "fused", as a retriever asks for those."""
        embedding = self._embed(query, mode, kwargs)
        return [document for document, _ in self._search(mode, query, embedding, k, **kwargs)]

    async def asimilarity_search(
        self, query: str, k: int = 4, *, mode: str = "vector", **kwargs: Any
    ) -> list[Document]:
        embedding = await self._aembed(query, mode, kwargs)
        found = await self._off_the_loop(self._search, mode, query, embedding, k, **kwargs)
        return [document for document, _ in found]

    def fused_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Search with every model, and by keywords if the index has text search, and fuse them.

        Args:
            query: The question.
            k: How many documents to return.
            **kwargs: `filter`, `score_threshold` and the options of `Index.search_fused`.

        Returns:
            The best documents, each with its fused score. Larger is better.

        Examples:
            >>> [(document, score)] = store.fused_search_with_score("tea", 1, weights={"text": 2})
            >>> document.id
            'a'
        """
        return self._search("fused", query, self._embed(query, "fused", kwargs), k, **kwargs)

    def hybrid_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        """Search by meaning and by keywords together.

        Args:
            query: The question.
            k: How many documents to return.
            **kwargs: `filter`, `score_threshold` and the options of `Index.search_hybrid`.

        Returns:
            The best documents.

        Examples:
            >>> store.hybrid_search("black coffee", k=1)[0].id
            'b'
        """
        return self.similarity_search(query, k, mode="hybrid", **kwargs)

    def hybrid_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Search as `hybrid_search` does, and give the scores too.

        Args:
            query: The question.
            k: How many documents to return.
            **kwargs: As in `hybrid_search`.

        Returns:
            The best documents, each with its fused score. Larger is better.

        Examples:
            >>> [(document, score)] = store.hybrid_search_with_score("black coffee", k=1)
            >>> document.id, score
            ('b', 1.0)
        """
        return self._search("hybrid", query, self._embed(query, "hybrid", kwargs), k, **kwargs)

    def text_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Search by keywords alone.

        Args:
            query: The words to look for.
            k: How many documents to return.
            **kwargs: `filter`, `score_threshold` and the options of `Index.search_text`.

        Returns:
            The best documents, each with its BM25 score. Larger is better.

        Examples:
            >>> [document.id for document, score in store.text_search_with_score("tea")]
            ['a']
        """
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
        embedding = self._embed(query, "vector", kwargs)
        return self.similarity_search_with_score_by_vector(embedding, k, **kwargs)

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        embedding = await self._aembed(query, "vector", kwargs)
        return await self._off_the_loop(self._nearest, self._index, embedding, k, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Search from an embedding that you already have.

        Args:
            embedding: The query's vector.
            k: How many documents to return.
            **kwargs: `filter`, `score_threshold` and the options of `Index.search`.

        Returns:
            The nearest documents, each with its distance. Smaller is nearer.

        Examples:
            >>> vector = embedding.embed_query("green tea")
            >>> [(document, distance)] = store.similarity_search_with_score_by_vector(vector, k=1)
            >>> document.id
            'a'
        """
        return self._nearest(self._index, embedding, k, **kwargs)

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self.max_marginal_relevance_search_by_vector(
            self._embed(query, "vector", kwargs), k, fetch_k, lambda_mult, **kwargs
        )

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return await self.amax_marginal_relevance_search_by_vector(
            await self._aembed(query, "vector", kwargs), k, fetch_k, lambda_mult, **kwargs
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
        name = self._name(kwargs.get("using"))
        with embeddings.view_of(self._index) as view:
            refuse_unless_dense(embeddings.field_of(view, name))
            found = self._nearest(view, embedding, max(k, fetch_k), **kwargs)
            by_id = {str(document.id): document for document, _ in found}
            if not (items := view.get(list(by_id), missing="skip")):
                return []
        candidates = [by_id[id_] for id_ in items.ids]
        rows = _directed(items.named_vectors[name], spare_axis=-2).tolist()
        query = _directed(np.array([embedding]), spare_axis=-1)
        chosen = maximal_marginal_relevance(query, rows, lambda_mult, k)
        return [candidates[position] for position in chosen]

    def _similarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        embedding = self._embed(query, kwargs.get("mode", "vector"), kwargs)
        return self._with_relevance(query, embedding, k, **kwargs)

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        embedding = await self._aembed(query, kwargs.get("mode", "vector"), kwargs)
        return await self._off_the_loop(self._with_relevance, query, embedding, k, **kwargs)

    def _with_relevance(
        self, query: str, embedding: Any, k: int, /, mode: str = "vector", **kwargs: Any
    ) -> list[tuple[Document, float]]:
        merit: Callable[[float], float] = partial(_fused_relevance, kwargs.get("fusion"))
        if mode in ("hybrid", "fused"):
            found = self._search(mode, query, embedding, k, **kwargs)
        else:
            found = self._nearest(self._index, embedding, k, mode=mode, **kwargs)
            merit = self._select_relevance_score_fn(kwargs.get("using"))
        return [(document, merit(score)) for document, score in found]

    def _select_relevance_score_fn(self, using: str | None = None) -> Callable[[float], float]:
        return partial(relevance, embeddings.field_of(self._index, self._name(using)))

    def _name(self, using: str | None) -> str:
        return self._first if using is None else using

    def _model(self, name: str) -> Any:
        if not isinstance(name, str) or name not in self._models:
            listed = ", ".join(map(repr, self._models))
            problem = f"the store has no model for the field {name!r}, only for {listed}"
            raise InputError(problem, argument="using")
        return self._models[name]

    def _embed(self, query: str, mode: str, options: dict[str, Any]) -> Any:
        """Nothing for a text search, a dict by field for a fused one, and else one embedding."""
        if mode == "fused":
            return {name: model.embed_query(query) for name, model in self._models.items()}
        name = self._name(options.get("using"))
        return None if mode == "text" else self._model(name).embed_query(query)

    async def _aembed(self, query: str, mode: str, options: dict[str, Any]) -> Any:
        if mode == "fused":
            return {name: await model.aembed_query(query) for name, model in self._models.items()}
        name = self._name(options.get("using"))
        return None if mode == "text" else await self._model(name).aembed_query(query)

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
        if embeddings.MARK in metadata:
            fault = f": the metadata key {embeddings.MARK!r} is the store's own"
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
        if mode not in _MODES:
            raise InputError(f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
        if mode == "fused":
            queries = {name: embeddings.as_vector(own) for name, own in embedding.items()}
            request = fused_request(index, _options(**kwargs), queries, query, k)
        elif mode == "hybrid":
            request = self._request(embedding, kwargs, text=query, k=k)
        else:
            request = request_for(_options(**kwargs), text=query, k=k)
        merit = partial(_fused_relevance, request.fusion)
        return self._scored(embeddings.answer(index, request), score_threshold, merit)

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
        request = self._request(embedding, kwargs, k=k)
        merit = self._select_relevance_score_fn(request.using)
        return self._scored(embeddings.answer(index, request), score_threshold, merit)

    def _request(self, embedding: Any, kwargs: dict[str, Any], **others: Any) -> Request:
        options = _options(**kwargs) | {"using": self._name(kwargs.get("using"))}
        return request_for(options, q=embeddings.as_vector(embedding), **others)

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
            metadata.pop(embeddings.MARK, None)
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


def _directed(rows: NDArray[Any], spare_axis: int) -> NDArray[Any]:
    """LangChain's cosine fails on zeros, so they point along one of two axes that are added."""
    padded = np.pad(rows.astype(float), ((0, 0), (0, 2)))
    padded[:, spare_axis] = ~rows.any(axis=1)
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
