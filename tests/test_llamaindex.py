"""The store under a real `VectorStoreIndex`."""

import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters

import annidx
from annidx.llamaindex import AnnidxVectorStore


class Letters(BaseEmbedding):
    """How often a text has x, y and z."""

    def _get_text_embedding(self, text):
        return [text.count(letter) + 0.01 for letter in "xyz"]

    def _get_query_embedding(self, query):
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query):
        return self._get_text_embedding(query)


DOCUMENTS = {
    "a": ("xx " * 30, {"n": 1, "tags": ["p", "q"], "doc_id": "mine"}),
    "b": ("yy error E1042", {"n": 2, "tags": ["q"], "title": "Codes"}),
    "c": ("zz y", {"n": 3, "tags": []}),
}
SPLIT = [TokenTextSplitter(chunk_size=25, chunk_overlap=0, tokenizer=str.split)]


def filled(store):
    documents = [
        Document(id_=id_, text=text, metadata=about) for id_, (text, about) in DOCUMENTS.items()
    ]
    context = StorageContext.from_defaults(vector_store=store)
    return VectorStoreIndex.from_documents(
        documents, context, embed_model=Letters(), transformations=SPLIT
    )


def test_rows_can_be_narrow():
    store = AnnidxVectorStore(dtype="float16")
    found = filled(store).as_retriever(similarity_top_k=1).retrieve("z")
    assert (store.client.dtype, found[0].text) == ("float16", "zz y")


def sources(index, query, **options):
    found = index.as_retriever(similarity_top_k=9, **options).retrieve(query)
    return "".join(one.node.ref_doc_id for one in found)


def test_documents_are_stored_found_and_deleted(tmp_path):
    filled(AnnidxVectorStore(tmp_path))
    store = AnnidxVectorStore(tmp_path)
    index = VectorStoreIndex.from_vector_store(store, Letters(), transformations=SPLIT)
    first, second = index.as_retriever(similarity_top_k=2).retrieve("y")
    assert (first.text, first.metadata) == DOCUMENTS["b"]
    assert 1 >= first.score > 0.99 > second.score
    assert sources(index, "y") == "bcaa"
    assert (
        sources(index, "y", doc_ids=["a", "c"], vector_store_kwargs={"group_by": "ref_doc_id"})
        == "ca"
    )
    index.delete_ref_doc("a")
    assert sources(index, "y") == "bc"


def test_text_and_hybrid_modes():
    index = filled(AnnidxVectorStore(language="english"))
    assert sources(index, "z errors", vector_store_query_mode="text_search") == "b"
    assert sources(index, "z errors", vector_store_query_mode="hybrid", hybrid_top_k=2) == "bc"
    assert sources(index, "z errors", vector_store_query_mode="hybrid", alpha=1)[0] == "c"
    with pytest.raises(annidx.InputError, match="mode must be"):
        sources(index, "z", vector_store_query_mode="svm")


def one(key, operator, value=None):
    return MetadataFilter(key=key, operator=operator, value=value)


def test_filters():
    index = filled(AnnidxVectorStore())
    either = MetadataFilters(filters=[one("n", "==", 1), one("n", ">", 2)], condition="or")
    for parts, condition, expected in [
        ([one("n", "<=", 2), one("n", "!=", 1)], "and", "b"),
        ([one("n", "in", [1, 2]), one("n", "nin", [2])], "and", "aa"),
        ([either, one("tags", "is_empty")], "and", "c"),
        ([either, one("tags", "any", ["r"])], "not", "b"),
        ([one("tags", "all", ["p", "q"]), one("title", "text_match", "ode")], "or", "baa"),
        ([one("tags", "contains", "q"), one("doc_id", "==", "mine")], "and", "aa"),
        ([], "or", "bcaa"),
    ]:
        filters = MetadataFilters(filters=parts, condition=condition)
        assert sources(index, "y", filters=filters) == expected, filters
    with pytest.raises(annidx.InputError, match="text_match_insensitive"):
        sources(
            index, "y", filters=MetadataFilters(filters=[one("n", "text_match_insensitive", "")])
        )


def test_nodes_by_id_and_by_filter_and_persisting(tmp_path):
    filled(store := AnnidxVectorStore()).storage_context.persist(tmp_path)
    later = MetadataFilters(filters=[one("n", ">", 1)])
    ids = [node.node_id for node in store.get_nodes()]
    assert {node.ref_doc_id for node in store.get_nodes([*ids, "absent"], later)} == {"b", "c"}
    with pytest.raises(annidx.InputError):
        store.delete_nodes()
    store.delete_nodes(ids, later)
    assert [node.ref_doc_id for node in store.get_nodes(ids)] == ["a", "a"]
    store.clear()
    saved = AnnidxVectorStore(tmp_path / "default__vector_store.annidx")
    assert (len(store.get_nodes()), len(saved.get_nodes())) == (0, 4)


def test_a_where_of_the_callers_narrows_the_filters():
    options = {"doc_ids": ["a", "c"], "vector_store_kwargs": {"where": {"n": {"$gt": 1}}}}
    assert sources(filled(AnnidxVectorStore()), "y", **options) == "c"


def test_a_zero_embedding_and_an_empty_query():
    index = filled(store := AnnidxVectorStore())
    store.add([TextNode(id_="blank", text="?", embedding=[0, 0, 0])])
    retriever = index.as_retriever(similarity_top_k=9)
    last = retriever.retrieve("x y z")[-1]
    assert (last.node_id, last.score, last.metadata) == ("blank", 0, {})
    assert store.get_nodes(["blank"])[0].embedding == [0, 0, 0]
    assert [found.score for found in retriever.retrieve("")] == [0] * 5
