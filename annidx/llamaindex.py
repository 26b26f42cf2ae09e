"""A LlamaIndex vector store on an annidx index."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import DTypeLike

import annidx
from annidx.errors import InputError, needs_extra
from annidx.vector_stores import zero_embeddings
from annidx.vector_stores.common import open_or_create, relevance

with needs_extra("llamaindex"):
    from llama_index.core.bridge.pydantic import PrivateAttr
    from llama_index.core.schema import BaseNode, MetadataMode
    from llama_index.core.vector_stores.types import (
        BasePydanticVectorStore,
        MetadataFilter,
        MetadataFilters,
        VectorStoreQuery,
        VectorStoreQueryResult,
    )
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict

__all__ = ["AnnidxVectorStore"]

_TEXT, _DOCUMENT = "_text", "ref_doc_id"
_OPERATORS = {
    "==": "$eq",
    "!=": "$ne",
    ">": "$gt",
    ">=": "$gte",
    "<": "$lt",
    "<=": "$lte",
    "in": "$in",
    "nin": "$nin",
    "any": "$in",
    "contains": "$eq",
    "text_match": "$contains",
}


class AnnidxVectorStore(BasePydanticVectorStore):
    """Nodes in an index at `path`, opened if it is there, or in memory.

    `metric` ("cosine" by default), `dtype` (float32), `kind`, `options` and `language` are those of
    `annidx.create`; an existing index keeps its own. `text_search=False` leaves a new one only the
    default mode.
    """

    stores_text: bool = True
    _index: Any = PrivateAttr()

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        metric: str | None = None,
        kind: str = "auto",
        dtype: DTypeLike | None = None,
        options: dict[str, Any] | None = None,
        text_search: bool = True,
        language: str | None = None,
        writable: bool = True,
    ) -> None:
        super().__init__(stores_text=True)
        text = {"text_fields": [_TEXT] if text_search else None, "language": language}
        self._index = open_or_create(
            path, metric, writable, kind=kind, dtype=dtype, options=options, **text
        )

    @classmethod
    def class_name(cls) -> str:
        return "AnnidxVectorStore"

    @property
    def client(self) -> "annidx.Index":
        """The index underneath, for transactions, backups and the rest."""
        return self._index

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add or replace nodes, all or none."""
        ids, vectors = [node.node_id for node in nodes], [node.get_embedding() for node in nodes]
        zero_embeddings.upsert(self.client, vectors, ids, list(map(_payload, nodes)))
        return ids

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        self.client.delete(where={_DOCUMENT: ref_doc_id})

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        with self.client.snapshot() as view:
            items = view.get(_matching_ids(view, node_ids, filters), missing="skip")
        nodes = list(map(_node, items.payloads))
        for node, vector in zip(nodes, zero_embeddings.embeddings_of(items).tolist(), strict=True):
            node.embedding = vector
        return nodes

    def delete_nodes(
        self,
        node_ids: list[str] | None = None,
        filters: MetadataFilters | None = None,
        **delete_kwargs: Any,
    ) -> None:
        if node_ids is None:
            self.client.delete(where=_where(filters))
            return
        with self.client.transaction() as index:
            index.delete(_matching_ids(index, node_ids, filters))

    def clear(self) -> None:
        self.client.clear()

    def persist(self, persist_path: str, fs: Any = None) -> None:
        """Save a store that is in memory, under this name with the suffix .annidx."""
        if fs is not None and "file" not in fs.protocol:
            raise InputError("an index can be saved only on a local file system", argument="fs")
        if self.client.info()["path"] is None:
            path = Path(persist_path).with_suffix(".annidx")
            path.parent.mkdir(exist_ok=True, parents=True)
            self.client.save(path, overwrite=True)

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """`kwargs`, such as `recall` and `group_by`, go to the index's search."""
        index, k, vector = self.client, query.similarity_top_k, query.query_embedding
        if vector is None and query.mode in ("default", "hybrid"):
            if query.query_str != "" or index.metric != "cosine":
                raise InputError("the query has no embedding", argument="query")
            vector = [0.0] * (index.dim or 1)  # A retriever does not embed an empty query.
        documents = {_DOCUMENT: {"$in": query.doc_ids}} if query.doc_ids else None
        conditions = [*filter(None, (_where(query.filters), documents, kwargs.pop("where", None)))]
        where = {"$and": conditions} if conditions else None
        # A retriever passes an empty list when it means every node.
        options = {"where": where, "among": query.node_ids or None, **kwargs}
        found: annidx.Result | annidx.Ranking
        if query.mode == "default":
            found = zero_embeddings.search(index, vector, k, **options)
            scores = [relevance(index.metric, distance) for distance in found.distances.tolist()]
        elif query.mode in ("text_search", "sparse"):
            found = index.search_text(query.query_str or "", query.sparse_top_k or k, **options)
            scores = found.scores.tolist()
        elif query.mode == "hybrid":
            options.setdefault("weight", 0.5 if query.alpha is None else query.alpha)
            k = query.hybrid_top_k or k
            found = zero_embeddings.search_hybrid(
                index, vector, query.query_str or "", k, **options
            )
            scores = found.scores.tolist()
        else:
            modes = "default, text_search, sparse or hybrid"
            raise InputError(f"the query's mode must be {modes}, not {query.mode}", argument="mode")
        return VectorStoreQueryResult(list(map(_node, found.payloads)), scores, found.ids.tolist())


def _payload(node: BaseNode) -> dict[str, Any]:
    if _TEXT in node.metadata:
        raise InputError(
            f"node {node.node_id!r} has the metadata key {_TEXT!r}, where text is kept"
        )
    record = node_to_metadata_dict(node, remove_text=True)
    text = node.get_content(MetadataMode.NONE)
    return {**record, **node.metadata, _DOCUMENT: node.ref_doc_id, _TEXT: text}


def _node(payload: Any) -> BaseNode:
    return metadata_dict_to_node(payload, payload[_TEXT])


def _matching_ids(
    index: "annidx.Index", node_ids: list[str] | None, filters: MetadataFilters | None
) -> list[str]:
    if node_ids is not None and filters is None:
        return node_ids
    matching = [id_ for items in index.items(_where(filters)) for id_ in items.ids]
    return matching if node_ids is None else list(filter(set(matching).__contains__, node_ids))


def _where(filters: MetadataFilters | MetadataFilter | None) -> dict[str, Any]:
    if isinstance(filters, MetadataFilter):
        return _condition(filters.key, filters.operator.value, filters.value)
    if filters is None or not filters.filters:
        return {}
    parts = list(map(_where, filters.filters))
    if filters.condition == "not":
        return {"$not": {"$or": parts}}
    return {"$or" if filters.condition == "or" else "$and": parts}


def _condition(key: str, operator: str, value: Any) -> dict[str, Any]:
    if operator in _OPERATORS:
        return {key: {_OPERATORS[operator]: value}}
    if operator == "all":
        return {"$and": [{key: item} for item in (value if isinstance(value, list) else [value])]}
    if operator == "is_empty":
        any_value = {"$gt": ""}, {"$gte": -math.inf}, {"$gte": False}
        return {"$not": {"$or": [{key: condition} for condition in any_value]}}
    raise InputError(f"the filter on {key!r} has the unsupported operator {operator}")
