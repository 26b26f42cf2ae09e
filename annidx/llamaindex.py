"""A LlamaIndex vector store on an annidx index."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

import annidx
from annidx.api.fields import check_destructive
from annidx.client import RemoteIndex
from annidx.errors import InputError, needs_extra
from annidx.payloads.conversion import plain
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

with needs_extra("llamaindex"):
    from fsspec.implementations.local import LocalFileSystem
    from llama_index.core.bridge.pydantic import PrivateAttr
    from llama_index.core.indices.query.embedding_utils import get_top_k_mmr_embeddings
    from llama_index.core.schema import BaseNode, ImageNode, IndexNode, MetadataMode
    from llama_index.core.vector_stores.types import (
        DEFAULT_PERSIST_DIR,
        DEFAULT_PERSIST_FNAME,
        BasePydanticVectorStore,
        MetadataFilters,
        VectorStoreQuery,
        VectorStoreQueryResult,
    )
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict
    from pydantic_core import to_jsonable_python

    from annidx.vector_stores.metadata_filters import ids_under, keys_of, translate

__all__ = ["AnnidxVectorStore"]

_TEXT, _DOCUMENT, _CONTENT, _TYPE = "_text", "ref_doc_id", "_node_content", "_node_type"
# A `VectorStoreIndex` keeps its own list of the nodes of these types, and of no others.
_LISTED_TYPES = ImageNode, IndexNode
_MMR_CANDIDATES = 1000
# For each mode, the optional fields of a query that it uses.
_MODES = {
    "default": ("embedding_field",),
    "mmr": ("mmr_threshold", "embedding_field"),
    "text_search": ("sparse_top_k",),
    "sparse": ("sparse_top_k",),
    "hybrid": ("alpha", "sparse_top_k", "hybrid_top_k", "embedding_field"),
}
_SAME_OPTIONS = {
    "alpha": "weight",
    "sparse_top_k": "depth",
    "mmr_threshold": "mmr_threshold",
    "embedding_field": "using",
}
_OPTIONAL_FIELDS = (
    "alpha",
    "sparse_top_k",
    "hybrid_top_k",
    "mmr_threshold",
    "output_fields",
    "embedding_field",
)


class AnnidxVectorStore(BasePydanticVectorStore):
    """A LlamaIndex vector store in an annidx index. It keeps each node's text.

    Args:
        path: The index's folder. The index is opened if it exists, and created if not. None keeps
            it in memory.
        index: In place of `path`, an open index with string ids, or one from `annidx.connect`.
        metric: By default "cosine" for a new index. An existing index refuses any value but its
            own, here and in `kind`, `dtype`, `options` and `language`.
        kind: As in `annidx.create`.
        dtype: As in `annidx.create`, but float32 by default.
        options: As in `annidx.create`.
        text_search: A new index has text search unless this is False. True adds it to an existing
            index that has none.
        language: The stemmer of the text search. Giving one adds text search, as True does.
        writable: False opens an existing index without write permission.
        using: The vector field for the nodes' own embeddings.
        embed_models: LlamaIndex's dense or sparse embedding models, by the name of the further
            field that each fills from the nodes' texts.
        vector_fields: The settings of fields that are not plain dense ones.

    Examples:
        The example of each method starts from this store.

        >>> from llama_index.core.schema import TextNode
        >>> store = annidx.llamaindex.AnnidxVectorStore()
        >>> store.add([TextNode(id_="a", text="green tea", embedding=[0.6, 0.8])])
        ['a']
    """

    stores_text: bool = True
    _index: Any = PrivateAttr()
    _using: str = PrivateAttr()
    _models: dict[str, Any] = PrivateAttr()
    _listed_ids: set[str] = PrivateAttr(default_factory=set)
    """The ids of the nodes of `_LISTED_TYPES` that were added through this object."""

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        index: "annidx.Index | RemoteIndex | None" = None,
        metric: str | None = None,
        kind: str = "auto",
        dtype: DTypeLike | None = None,
        options: dict[str, Any] | None = None,
        text_search: bool | None = None,
        language: str | None = None,
        writable: bool = True,
        using: str | None = None,
        embed_models: Mapping[str, Any] | None = None,
        vector_fields: Mapping[str, "annidx.VectorField"] | None = None,
    ) -> None:
        super().__init__(stores_text=True)
        if language is not None and text_search is False:
            raise InputError("language needs text search, which is turned off", argument="language")
        text = {"text_fields": None if text_search is False else [_TEXT], "language": language}
        self._models = dict(embed_models or {})
        names, settings = [using, *self._models], {"kind": kind, "dtype": dtype, "options": options}
        self._index = open_or_create(
            index, path, metric, writable, names, vector_fields, **settings, **text
        )
        self._using = field_name(self._index, using)
        if self._using in self._models:
            problem = f"the field {self._using!r} is for the nodes' own embeddings"
            raise InputError(problem, argument="embed_models")
        if text_search or language is not None:
            ensure_text_search(self._index, _TEXT, language)

    @classmethod
    def from_persist_path(
        cls, persist_path: str | os.PathLike[str], fs: Any = None, **fields: Any
    ) -> Self:
        """Open the store that `persist` saved under a name. Later writes go straight to it.

        Args:
            persist_path: The name that `persist` was given.
            fs: None, or the local file system.
            **fields: The constructor's `using`, `embed_models` and `vector_fields`.

        Returns:
            The store.

        Examples:
            >>> store.persist("notes")
            >>> len(annidx.llamaindex.AnnidxVectorStore.from_persist_path("notes").client)
            1
        """
        refuse_unknown(fields, "loading", ("using", "embed_models", "vector_fields"))
        path = _persisted_at(persist_path, fs)
        annidx.open(path).close()  # The constructor would create a store that is missing.
        return cls(path, writable=os.access(path, os.W_OK), **fields)

    @classmethod
    def from_persist_dir(
        cls,
        persist_dir: str | os.PathLike[str] = DEFAULT_PERSIST_DIR,
        namespace: str = "default",
        fs: Any = None,
        **fields: Any,
    ) -> Self:
        """Open the store that `StorageContext.persist` saved in a folder.

        Args:
            persist_dir: The folder.
            namespace: The store's name in the storage context.
            fs: None, or the local file system.
            **fields: As in `from_persist_path`.

        Returns:
            The store.

        Examples:
            >>> from llama_index.core import StorageContext
            >>> StorageContext.from_defaults(vector_store=store).persist("saved")
            >>> len(annidx.llamaindex.AnnidxVectorStore.from_persist_dir("saved").client)
            1
        """
        path = Path(persist_dir, f"{namespace}__{DEFAULT_PERSIST_FNAME}")
        return cls.from_persist_path(path, fs, **fields)

    @classmethod
    def class_name(cls) -> str:
        return "AnnidxVectorStore"

    @property
    def client(self) -> "annidx.Index":
        """The index underneath, for transactions, backups and the rest."""
        return self._index

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add or replace nodes, all or none."""
        refuse_unknown(kwargs, "add")
        ids = [node.node_id for node in nodes]
        columns = {self._using: [node.get_embedding() for node in nodes]}
        if self._models and nodes:
            texts = [node.get_content(MetadataMode.EMBED) for node in nodes]
            columns |= {
                n: model.get_text_embedding_batch(texts) for n, model in self._models.items()
            }
        embeddings.upsert(self.client, columns, ids, list(map(_payload, nodes)))
        self._listed_ids.update(node.node_id for node in nodes if isinstance(node, _LISTED_TYPES))
        return ids

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        """Delete the nodes of one document. A node without a source belongs to no document."""
        refuse_unknown(delete_kwargs, "delete")
        if ref_doc_id is not None:
            self.client.delete(where={_DOCUMENT: {"$eq": ref_doc_id, "$exists": True}})

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        with embeddings.view_of(self.client) as view:
            items = view.get(_matching_ids(view, node_ids, filters), missing="skip")
        nodes = list(map(_node, items.payloads))
        zeros = [0.0] * (embeddings.field_of(self.client, self._using).dim or 0)
        vectors = items.named_vectors[self._using]
        for node, payload, vector in zip(nodes, items.payloads, vectors, strict=True):
            is_zero = vector is None or embeddings.MARK in (payload or ())
            node.embedding = (zeros[:] or None) if is_zero else vector.tolist()
        return nodes

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        """Delete the nodes that have these ids and match these filters. `clear` deletes all."""
        refuse_unknown(delete_kwargs, "delete_nodes")
        with self.client.transaction() as index:
            # The index lets a test for a missing field pass, which is what `is_empty` becomes.
            named = {key: {"$eq": None} for key in keys_of(filters)}
            if len(index) and (unknown := index.unknown_fields(named)):
                problem = f"the filters name {unknown[0]!r}, a key that no node has"
                raise InputError(problem, argument="filters", remedy="nothing was deleted")
            if node_ids is not None:
                index.delete(_matching_ids(index, node_ids, filters))
            else:
                matches = translate(index, filters)
                check_destructive(index, matches.possible)
                index.delete(where=matches.sure)
                index.delete(matches.passed)

    def clear(self) -> None:
        self.client.clear()

    def persist(self, persist_path: str, fs: Any = None) -> None:
        """Save a copy under this name, with the suffix .annidx added or in place of .json.

        An index on a server is stored there already, so nothing is saved of it.
        """
        if isinstance(self._index, RemoteIndex):
            return
        path, own = _persisted_at(persist_path, fs), self.client.info()["path"]
        if own is None or path.resolve() != Path(own).resolve():
            path.parent.mkdir(exist_ok=True, parents=True)
            self.client.save(path, overwrite=True)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """`kwargs`, such as `recall` and `group_by`, go to the index's search."""
        _check_arguments(query, kwargs)
        with embeddings.view_of(self.client) as view:
            options = kwargs | self._eligible(view, query, kwargs)
            if query.embedding_field is not None:
                options["using"] = query.embedding_field
            if query.mode == "mmr":
                options.setdefault("mmr_threshold", query.mmr_threshold)
                name = options.setdefault("using", self._using)
                vector = self._embedding(view, query, name)
                return _diverse(view, vector, query.similarity_top_k, **options)
            found = embeddings.answer(view, request := self._request(view, query, options))
            if isinstance(found, annidx.Result):
                field = embeddings.field_of(view, request.using)
                scores = [relevance(field, each) for each in found.distances.tolist()]
            else:
                scores = found.scores.tolist()
        return VectorStoreQueryResult(list(map(_node, found.payloads)), scores, found.ids.tolist())

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await off_the_loop(self.client, partial(self.add, nodes, **kwargs))

    async def adelete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        await off_the_loop(self.client, partial(self.delete, ref_doc_id, **delete_kwargs))

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await off_the_loop(self.client, partial(self.get_nodes, node_ids, filters))

    async def adelete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        delete = partial(self.delete_nodes, node_ids, filters, **delete_kwargs)
        await off_the_loop(self.client, delete)

    async def aclear(self) -> None:
        await off_the_loop(self.client, self.clear)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await off_the_loop(self.client, partial(self.query, query, **kwargs))

    def _request(
        self, view: "annidx.Index", query: VectorStoreQuery, options: dict[str, Any]
    ) -> Request:
        k, text = query.similarity_top_k, query.query_str or ""
        if query.mode in ("text_search", "sparse"):
            k, fields = query.sparse_top_k or k, view.vector_fields
            sparse = [name for name in self._models if fields[name].type == "sparse"]
            if query.mode == "text_search" or not sparse:
                return request_for(options, text=text, k=k)
            options.setdefault("using", sparse[0])
        if query.mode != "hybrid":
            name = options.setdefault("using", self._using)
            return request_for(options, q=self._embedding(view, query, name), k=k)
        if query.sparse_top_k is not None:
            options["depth"] = max(query.sparse_top_k, k, query.hybrid_top_k or 0)
        if query.alpha is not None:
            options["weight"] = query.alpha
        k = query.hybrid_top_k or k
        if "using" in options or not self._models:
            name = options.setdefault("using", self._using)
            return request_for(options, q=self._embedding(view, query, name), text=text, k=k)
        queries = {
            name: self._embedding(view, query, name) for name in (self._using, *self._models)
        }
        if "weight" in options and "weights" not in options:
            others = [*self._models, *["text"] * bool(view.info()["text_fields"])]
            share = Request(q=(), text="", weight=options.pop("weight")).weight
            options["weights"] = dict.fromkeys(others, (1 - share) / len(others))
            options["weights"][self._using] = share
        return fused_request(view, options, queries, text, k)

    def _embedding(self, view: "annidx.Index", query: VectorStoreQuery, name: str) -> Any:
        """The query's own, unless the field has a model."""
        field = embeddings.field_of(view, name)
        if name in self._models:
            if query.query_str is None:
                raise InputError(f"the field {name!r} needs the query's text", argument="query")
            return embeddings.as_vector(self._models[name].get_query_embedding(query.query_str))
        if query.query_embedding is not None:
            return query.query_embedding
        if query.query_str != "" or field.metric != "cosine":
            raise InputError("the query has no embedding", argument="query")
        return [0.0] * (field.dim or 1)  # A retriever does not embed an empty query.

    def _eligible(
        self, view: "annidx.Index", query: VectorStoreQuery, kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        """The `where`, `among` and `exclude` that hold both the query's limits and the caller's."""
        matches = translate(view, query.filters)
        documents = (
            None if query.doc_ids is None else {_DOCUMENT: {"$in": query.doc_ids, "$exists": True}}
        )
        parts = [part for part in (matches.possible, documents, kwargs.get("where")) if part]
        options: dict[str, Any] = {"where": {"$and": parts} if parts else None}
        if query.node_ids is not None and not self._means_every_node(view, query):
            among = kwargs.get("among")
            options["among"] = query.node_ids if among is None else {*query.node_ids} & _set(among)
        if matches.failed:
            options["exclude"] = matches.failed | _set(kwargs.get("exclude"))
        return options

    def _means_every_node(self, view: "annidx.Index", query: VectorStoreQuery) -> bool:
        """Whether `node_ids` is the list that `as_retriever` passes when it means no limit.

        That is the list of the index's image and index nodes, so it is usually empty. A retriever
        always gives a `query_str`.
        """
        if query.query_str is None:
            return False
        given = set(query.node_ids or ())
        if not given or given == self._listed_ids:
            return True
        where = {_TYPE: {"$in": [each.class_name() for each in _LISTED_TYPES]}}
        if view.unknown_fields(where) or not 0 < (count := view.count(where)) <= len(given):
            return False
        types = [each[_TYPE] for each in view.get(given, missing="skip").payloads if each]
        return len(types) == count and {*types} <= {*where[_TYPE]["$in"]}


def _check_arguments(query: VectorStoreQuery, kwargs: dict[str, Any]) -> None:
    mode = getattr(query.mode, "value", query.mode)
    if mode not in _MODES:
        problem = f"the query's mode must be one of {', '.join(_MODES)}, not {mode}"
        raise InputError(problem, argument="mode")
    given = [name for name in _OPTIONAL_FIELDS if getattr(query, name) is not None]
    refuse_unknown(given, f"a query of the mode {mode!r}", _MODES[mode])
    for field, option in _SAME_OPTIONS.items():
        if field in given and option in kwargs:
            problem = f"give either the query's {field} or the keyword {option}, not both"
            raise InputError(problem, argument=option)


def _diverse(
    view: "annidx.Index",
    vector: list[float],
    k: int,
    mmr_threshold: float | None,
    mmr_prefetch_k: int = _MMR_CANDIDATES,
    **options: Any,
) -> VectorStoreQueryResult:
    """LlamaIndex's own maximal marginal relevance, over the nearest nodes."""
    if mmr_threshold is not None and not 0 <= mmr_threshold <= 1:
        problem = f"mmr_threshold must be from 0 to 1, not {mmr_threshold}"
        raise InputError(problem, argument="mmr_threshold")
    if k < 1:
        raise InputError(f"similarity_top_k must be at least 1, not {k}", argument="query")
    request = request_for(options, q=vector, k=max(k, mmr_prefetch_k))
    refuse_unless_dense(embeddings.field_of(view, request.using))
    items = view.get(embeddings.answer(view, request).ids, missing="skip")
    if not len(items.ids):
        return VectorStoreQueryResult([], [], [])
    vectors = np.vstack([vector, items.named_vectors[request.using]]).astype(float)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    query, *candidates = vectors / np.where(lengths, lengths, 1)
    scores, places = get_top_k_mmr_embeddings(
        query, candidates, np.dot, k, mmr_threshold=mmr_threshold
    )
    nodes = [_node(items.payloads[place]) for place in places]
    return VectorStoreQueryResult(nodes, list(map(float, scores)), items.ids[places].tolist())


def _persisted_at(persist_path: str | os.PathLike[str], fs: Any) -> Path:
    if fs is not None and not isinstance(fs, LocalFileSystem):
        raise InputError("an index can be kept only on a local file system", argument="fs")
    path = Path(persist_path)
    name = path.stem if path.suffix in (".json", ".annidx") else path.name
    return path.with_name(f"{name}.annidx")


def _payload(node: BaseNode) -> dict[str, Any]:
    """The metadata, for filters, beside the whole node as LlamaIndex serializes it."""
    relationships = {
        kind: [*map(_serializable, other)] if isinstance(other, list) else _serializable(other)
        for kind, other in node.relationships.items()
    }
    record = node_to_metadata_dict(_serializable(node, relationships=relationships), True)
    own = {name: record[name] for name in (_CONTENT, _TYPE)}
    own |= {_DOCUMENT: node.ref_doc_id, _TEXT: node.get_content(MetadataMode.NONE)}
    return record | _filterable(node.metadata) | own


def _serializable(holder: Any, **changes: Any) -> Any:
    """A copy of a node, or of a link to one, whose metadata holds only JSON values."""
    metadata = to_jsonable_python(holder.metadata, inf_nan_mode="null", fallback=_from_numpy)
    return holder.model_copy(update={"metadata": metadata, **changes})


def _from_numpy(value: Any) -> Any:
    converted = value.tolist() if isinstance(value, np.ndarray) else plain(value)
    if converted is value:
        problem = f"a node's metadata holds a {type(value).__name__}, which is no JSON value"
        raise InputError(problem, argument="nodes")
    return converted


def _filterable(value: Any) -> Any:
    """A payload's own rules come first, so that dates and decimals compare as they do elsewhere."""
    if isinstance(value, Mapping):
        return {str(plain(key)): _filterable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_filterable, value))
    if isinstance(value := plain(value), str | int | float | None):
        return value
    return to_jsonable_python(value, inf_nan_mode="null", fallback=_from_numpy)


def _node(payload: Any) -> BaseNode:
    return metadata_dict_to_node(payload, payload[_TEXT])


def _matching_ids(
    index: "annidx.Index", node_ids: list[str] | None, filters: MetadataFilters | None
) -> list[str]:
    if node_ids is not None and filters is None:
        return node_ids
    matches = translate(index, filters)
    matching = [id_ for id_ in ids_under(index, matches.possible) if id_ not in matches.failed]
    if node_ids is None:
        return matching
    eligible = _set(node_ids).intersection(matching)
    return [id_ for id_ in node_ids if id_ in eligible]


def _set(ids: Iterable[str] | None) -> set[str]:
    if isinstance(ids, str):
        raise InputError("ids must be given as a list, not as a single str")
    return set(() if ids is None else ids)
