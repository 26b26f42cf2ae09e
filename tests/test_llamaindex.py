"""The store under a real `VectorStoreIndex`."""

import asyncio
import enum
import stat
from datetime import date

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from llama_index.core import Document, StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.base.embeddings.base_sparse import BaseSparseEmbedding
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.retrievers import VectorIndexRetriever
from llama_index.core.schema import (
    ImageDocument,
    ImageNode,
    NodeRelationship,
    RelatedNodeInfo,
    TextNode,
)
from llama_index.core.vector_stores import (
    MetadataFilter,
    MetadataFilters,
    SimpleVectorStore,
    VectorStoreQuery,
)

import annidx
from annidx.llamaindex import AnnidxVectorStore
from tests.server.test_deadlines import locked
from tests.stores import needs_posix

pytestmark = pytest.mark.filterwarnings("error::annidx.api.fields.UnknownFieldWarning")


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


def test_a_limit_on_distance_and_diversity():
    index = filled(AnnidxVectorStore())

    def sources(**options):
        found = index.as_retriever(similarity_top_k=2, vector_store_kwargs=options).retrieve("x")
        return [each.node.ref_doc_id for each in found]

    assert sources() == ["a", "a"]
    assert sources(max_distance=0.1, offset=1) == ["a"]
    assert sources(diversity=0.9)[1] != "a"


async def test_an_index_on_a_server_answers_as_a_local_one(tenants, tmp_path):
    remote = tenants.serving(annidx.create)(id_type=str, metric="cosine", dtype="float32")
    here, there = (filled(AnnidxVectorStore(index=one, text_search=True)) for one in (None, remote))
    filters = MetadataFilters(filters=[MetadataFilter(key="tags", value="q", operator="contains")])
    for options in (
        {"filters": filters},
        *({"vector_store_query_mode": m} for m in ("mmr", "hybrid")),
    ):
        found = [await one.as_retriever(**options).aretrieve("yy E1042") for one in (here, there)]
        local, served = ([(hit.node.ref_doc_id, hit.score) for hit in hits] for hits in found)
        assert served == local != []
    there.vector_store.delete_nodes(filters=filters)
    assert [node.ref_doc_id for node in there.vector_store.get_nodes()] == ["c"]
    there.storage_context.persist(tmp_path)
    assert not list(tmp_path.glob("*.annidx"))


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
    strict = {"vector_store_kwargs": {"match": "all"}}
    assert sources(index, "z errors", vector_store_query_mode="text_search", **strict) == ""
    strict["vector_store_kwargs"]["fusion"] = "rank"
    assert sources(index, "z errors", vector_store_query_mode="hybrid", **strict)[0] == "c"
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
    assert "blank" not in [found.node_id for found in retriever.retrieve("x y z")]
    assert store.get_nodes(["blank"])[0].embedding == [0, 0, 0]
    assert [found.score for found in retriever.retrieve("")] == [0] * 4


class Terms(BaseSparseEmbedding):
    """The lengths of a text's words."""

    def _get_text_embedding(self, text):
        return {len(word): 1.0 for word in text.split()}

    async def _aget_text_embedding(self, text):
        return self._get_text_embedding(text)

    _get_query_embedding, _aget_query_embedding = _get_text_embedding, _aget_text_embedding


def test_further_models_fill_further_fields(tmp_path):
    fields = {"terms": annidx.VectorField("sparse", metric="ip")}
    settings = {"using": "letters", "embed_models": {"terms": Terms()}}
    holding(node("a"), node("bb", (0, 1, 0)), vector_fields=fields, **settings).persist(
        tmp_path / "s"
    )
    store = AnnidxVectorStore.from_persist_path(tmp_path / "s", **settings)

    def found(**options):
        return store.query(VectorStoreQuery([1, 0, 0], 2, query_str="12", **options))

    assert found().ids == found(mode="hybrid", alpha=0.9).ids == ["a", "bb"]
    assert found(mode="sparse").ids == found(mode="hybrid", alpha=0.1).ids == ["bb", "a"]
    assert found(embedding_field="terms").similarities == [0.75, 0.5]
    assert found(mode="text_search").ids == []
    assert store.get_nodes(["bb"])[0].embedding == [0, 1, 0]


def node(id_, embedding=(1, 0, 0), **metadata):
    return TextNode(id_=id_, text=id_, embedding=list(embedding), metadata=metadata)


def holding(*nodes, **settings):
    store = AnnidxVectorStore(**settings)
    store.add(nodes)
    return store


def all_of(*parts, condition="and"):
    return MetadataFilters(filters=list(parts), condition=condition)


def ids_in(store):
    return "".join(sorted(each.node_id for each in store.get_nodes()))


def test_deleting_nothing_in_particular_deletes_nothing():
    foreign = AnnidxVectorStore()
    foreign.client.add([[1, 0, 0]], ids=["a"])
    for store in holding(node("a", n=1)), AnnidxVectorStore(), foreign:
        before = len(store.client)
        for ref_doc_id in None, "None", "", "absent":
            store.delete(ref_doc_id)
        store.delete_nodes([])
        store.delete_nodes([], all_of())
        assert len(store.client) == before
    AnnidxVectorStore().delete_nodes(filters=all_of(one("n", "!=", 1)))


@pytest.mark.parametrize("node_ids", [None, ["a"]])
@pytest.mark.parametrize("typo", [one("m", "!=", 2), one("m", "is_empty"), one("m", "all", [])])
def test_a_misspelt_key_deletes_nothing(node_ids, typo):
    store = holding(node("a", n=1))
    with pytest.raises(annidx.InputError, match="'m'"):
        store.delete_nodes(node_ids, all_of(one("n", "==", 1), typo))
    assert ids_in(store) == "a"


@pytest.mark.parametrize(
    "filters",
    [
        all_of(),
        all_of(all_of(), one("n", "==", 2), condition="or"),
        all_of(one("n", "all", [])),
        all_of(one("n", "nin", [])),
        all_of(one("n", "any", []), condition="not"),
        all_of(one("n", "contains", "")),
        all_of(one("n", "text_match_insensitive", "")),
    ],
)
def test_filters_without_a_condition_delete_nothing(filters):
    store = holding(node("a", n=1))
    with pytest.raises(annidx.InputError, match="clear"):
        store.delete_nodes(filters=filters)
    assert ids_in(store) == "a"


def test_an_empty_list_of_ids_admits_no_node():
    store = holding(node("a"))
    for limit in {"doc_ids": []}, {"node_ids": []}:
        assert store.query(VectorStoreQuery([1, 0, 0], **limit)).ids == []


def test_an_image_does_not_hide_the_texts():
    def texts(retriever):
        return sorted(found.text for found in retriever.retrieve("x"))

    documents = [Document(text="x"), Document(text="y"), ImageDocument(text="z")]
    context = StorageContext.from_defaults(vector_store=(store := AnnidxVectorStore()))
    index = VectorStoreIndex.from_documents(
        documents, context, embed_model=Letters(), transformations=SPLIT
    )
    assert texts(index.as_retriever(similarity_top_k=9)) == ["x", "y", "z"]
    index.insert_nodes([ImageNode(id_="second", text="zz")])
    assert texts(index.as_retriever(similarity_top_k=9)) == ["x", "y", "z", "zz"]
    store._listed_ids.clear()  # As when the index is loaded by another process.
    assert texts(index.as_retriever(similarity_top_k=9)) == ["x", "y", "z", "zz"]
    assert texts(VectorIndexRetriever(index, similarity_top_k=9, node_ids=["second"])) == ["zz"]


def test_names_with_dots_are_different_stores(tmp_path):
    for id_ in "12":
        holding(node(id_)).persist(str(tmp_path / f"notes.v{id_}"))
    for id_ in "12":
        assert ids_in(AnnidxVectorStore.from_persist_path(tmp_path / f"notes.v{id_}")) == id_
    with pytest.raises(annidx.IndexNotFoundError):
        AnnidxVectorStore.from_persist_path(tmp_path / "notes.v3")


@pytest.mark.parametrize("on_disk", [False, True])
def test_an_index_loads_from_its_persist_dir(tmp_path, on_disk):
    folder = tmp_path / "saved"
    filled(AnnidxVectorStore(tmp_path / "own" if on_disk else None)).storage_context.persist(folder)
    for _ in range(2):
        store = AnnidxVectorStore.from_persist_dir(folder)
        context = StorageContext.from_defaults(persist_dir=folder, vector_store=store)
        index = load_index_from_storage(context, embed_model=Letters(), transformations=SPLIT)
        assert sources(index, "y") == "bcaa"
        context.persist(folder)


@needs_posix("Windows has no permission bits")
def test_a_saved_store_is_no_more_readable_than_it_was(tmp_path):
    def modes(folder):
        return {stat.S_IMODE(each.stat().st_mode) & 0o077 for each in (folder, *folder.rglob("*"))}

    holding(node("a")).persist(str(tmp_path / "notes"))
    private = tmp_path / "notes.annidx"
    for each in private, *private.rglob("*"):
        each.chmod(0o700 if each.is_dir() else 0o600)
    holding(node("b")).persist(str(tmp_path / "notes"))
    AnnidxVectorStore(private).persist(str(tmp_path / "copy"))
    assert modes(private) == modes(tmp_path / "copy.annidx") == {0}


class Colour(enum.Enum):
    RED = "red"


def test_metadata_of_other_types_and_under_the_stores_own_keys():
    source = RelatedNodeInfo(node_id="d", metadata={"n": np.int64(3)})
    own = {"_node_content": node("wrong").to_json(), "_node_type": "IndexNode", "_text": "t"}
    given = node("a", colour=Colour.RED, n=np.int64(3), v=np.arange(2), on=date(2024, 1, 2), **own)
    given.relationships[NodeRelationship.SOURCE] = source
    filters = all_of(one("colour", "==", "red"), one("n", ">", 2), one("v", "contains", 1))
    [found] = holding(given).query(VectorStoreQuery([1, 0, 0], filters=filters)).nodes
    assert (found.node_id, found.text, found.ref_doc_id) == ("a", "a", "d")
    assert found.metadata == {"colour": "red", "n": 3, "v": [0, 1], "on": "2024-01-02", **own}
    with pytest.raises(ValueError, match="object, which is no JSON value"):
        holding(node("a", thing=object()))


VALUES = ["", "a", "ab", "B", None, [], [""], [None], ["a"], ["ab", "b"], [[]]]
SHAPES = [node(f"{n:02}", (1, n, 0), f=value, n=n) for n, value in enumerate(VALUES)]
SHAPES.append(node("missing", (1, -1, 0), n=-1))
WORDS = st.sampled_from(["", "a", "b", "ab"])
CONDITIONS = st.one_of(
    st.builds(one, st.just("f"), st.just("contains"), WORDS),
    st.builds(one, st.just("f"), st.sampled_from(["any", "all"]), st.lists(WORDS, min_size=1)),
    st.builds(one, st.just("n"), st.sampled_from([">", "!="]), st.integers(0, 9)),
    st.just(one("f", "is_empty")),
)


@settings(max_examples=80)
@given(st.lists(CONDITIONS, min_size=1, max_size=3), st.sampled_from(["and", "or", "not"]))
def test_filters_match_what_they_do_in_the_simple_store(parts, condition):
    filters, store, simple = (
        all_of(*parts, condition=condition),
        holding(*SHAPES),
        SimpleVectorStore(),
    )
    simple.add(SHAPES)
    query = VectorStoreQuery([1, 0.1, 0], 99, filters=filters)
    expected = simple.query(query).ids
    assert store.query(query).ids == expected
    assert {each.node_id for each in store.get_nodes(filters=filters)} == {*expected}
    try:
        store.delete_nodes(filters=filters)
    except annidx.InputError:  # Every string contains the empty one.
        assert any(each.value == "" or "" in np.atleast_1d(each.value).tolist() for each in parts)
        expected = []
    assert {each.node_id for each in store.get_nodes()} == {n.node_id for n in SHAPES} - {*expected}


def test_a_match_that_ignores_case():
    store = holding(node("a", f="Éclair"), node("b", f="cake"), node("c", f=1))
    [found] = store.get_nodes(filters=all_of(one("f", "text_match_insensitive", "éC")))
    assert found.node_id == "a"


@pytest.mark.parametrize("options", [{}, {"mmr_threshold": 0.2}])
def test_maximal_marginal_relevance_is_the_simple_stores(options):
    rows = np.random.default_rng(0).normal(size=(60, 3)).tolist()
    nodes, simple = [node(str(n), row) for n, row in enumerate(rows)], SimpleVectorStore()
    simple.add(nodes)
    query = VectorStoreQuery([1, 2, 3], 5, mode="mmr")
    found, expected = holding(*nodes).query(query, **options), simple.query(query, **options)
    assert [each.node_id for each in found.nodes] == found.ids == expected.ids
    assert found.similarities == pytest.approx(expected.similarities, abs=1e-6)
    assert AnnidxVectorStore().query(query).ids == []


async def test_async_methods_let_the_loop_run_while_another_writer_has_the_lock():
    store = holding(node("a"), node("b"))
    with locked(store.client):
        writes = asyncio.gather(
            store.async_add([node("c")]), store.adelete_nodes(["a"]), store.adelete("absent")
        )
        assert len((await store.aquery(VectorStoreQuery([1, 0, 0], 9))).ids) == 2
        assert not writes.done()
    await writes
    assert ids_in(store) == "bc"
    with store.client.transaction():
        await store.aclear()
        assert await store.aget_nodes() == []


def test_no_argument_is_ignored(tmp_path):
    store = holding(node("a"), node("b"), path=tmp_path)

    def query(kwargs=None, **fields):
        return store.query(
            VectorStoreQuery([1, 0, 0], 9, query_str="a b", **fields), **kwargs or {}
        )

    for call, name in [
        (lambda: store.add([node("c")], namespace="n"), "namespace"),
        (lambda: store.delete("d", namespace="n"), "namespace"),
        (lambda: asyncio.run(store.adelete_nodes(["a"], namespace="n")), "namespace"),
        (lambda: query({"namespace": "n"}), "namespace"),
        (lambda: query(alpha=0.3), "alpha"),
        (lambda: query(embedding_field="title"), "no vector field 'title'"),
        (lambda: query({"weight": 1}, mode="hybrid", alpha=0), "weight"),
        (lambda: AnnidxVectorStore(tmp_path, language="english"), "language"),
        (lambda: AnnidxVectorStore(language="english", text_search=False), "language"),
        (lambda: AnnidxVectorStore(writable=False), "writable"),
    ]:
        with pytest.raises(annidx.InputError, match=name):
            call()
    assert ids_in(store) == "ab"
    assert query({"among": ["a", "b"]}, node_ids=["b"]).ids == ["b"]
