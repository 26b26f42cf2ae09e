import asyncio
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.indexing import InMemoryRecordManager
from langchain_core.indexing import index as index_documents
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import annidx
from annidx.langchain import AnnidxVectorStore
from tests.server.test_deadlines import locked

pytestmark = pytest.mark.filterwarnings("error::annidx.api.fields.UnknownFieldWarning")


class TestInMemory(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self):
        return AnnidxVectorStore(self.get_embeddings())


class TestStored(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        return AnnidxVectorStore(self.get_embeddings(), path=tmp_path / "store")


def remote(tenants, **settings):
    return tenants.serving(annidx.create)(id_type=str, metric="cosine", dtype="float32", **settings)


class TestOnAServer(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tenants):
        return AnnidxVectorStore(self.get_embeddings(), index=remote(tenants))


async def test_an_index_on_a_server_answers_as_a_local_one(tenants, tmp_path):
    here, there = (with_zeros(text_search=True, index=index) for index in (None, remote(tenants)))
    for search in (
        lambda store: store.similarity_search_with_relevance_scores("east", filter={"pair": 0}),
        lambda store: store.max_marginal_relevance_search("west", k=2),
        lambda store: store.hybrid_search_with_score("east unheard", diversity=0.5),
        lambda store: store.similarity_search_with_score("", k=9),
    ):
        assert search(there) == search(here)
    with there.index.transaction():
        await there.adelete(["a"])
        assert len(there.index) == 5
    assert len(there.index) == 4
    for bad, problem in (
        ({"index": "http://localhost"}, "index must be"),
        ({"index": there.index, "path": tmp_path}, "not both"),
        ({"index": there.index, "metric": "l2"}, "uses the metric 'cosine'"),
    ):
        with pytest.raises(annidx.InputError, match=problem):
            AnnidxVectorStore(Words(), **bad)


class Coordinates(Embeddings):
    """Reads "3 4" as the vector (3, 4)."""

    def embed_query(self, text):
        return [float(word) for word in text.split()]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


TEXTS = ["10 0", "10 1", "5 5", "0 10", "-10 0"]


def filled(**settings):
    metadatas = [{"rank": rank} for rank in range(5)]
    return AnnidxVectorStore.from_texts(TEXTS, Coordinates(), metadatas, ids=[*"abcde"], **settings)


def ids_of(documents):
    return "".join(document.id for document in documents)


def test_rows_are_float32_unless_a_dtype_is_given():
    assert filled().index.dtype == "float32"
    store = filled(dtype="int8")
    assert store.index.dtype == "int8"
    assert ids_of(store.similarity_search("1 0.1", k=2)) == "ba"


def test_filters_apply_before_the_top_k_in_every_search():
    store, options = filled(), {"k": 2, "filter": {"rank": {"$gte": 3}}}
    assert ids_of(store.similarity_search("1 0", **options)) == "de"
    assert ids_of(store.similarity_search_by_vector([1, 0], **options)) == "de"
    assert ids_of(store.max_marginal_relevance_search("1 0", fetch_k=2, **options)) == "de"
    assert ids_of(asyncio.run(store.amax_marginal_relevance_search("1 0", **options))) == "de"
    assert ids_of(store.as_retriever(search_kwargs=options).invoke("1 0")) == "de"
    assert ids_of(store.similarity_search("1 0", among=["e", "c"], filter={})) == "ce"


@pytest.mark.parametrize(
    ("method", "first", "keywords", "message"),
    [
        ("similarity_search", "1 0", {"where": {"rank": 1}}, "where= is filter="),
        ("similarity_search", "1 0", {"namespace": "n"}, "'namespace'"),
        ("similarity_search", "1 0", {"mode": "text", "recall": 0.9}, "takes no recall"),
        ("max_marginal_relevance_search", "1 0", {"weight": 1}, "takes no weight"),
        ("add_texts", ["1 1"], {"namespace": "n"}, "'namespace'"),
        ("add_texts", ["1 1"], {"batch_size": 0}, "batch_size"),
        ("add_texts", ["1 1"], {"metadatas": [{"_zero_embedding": 1}]}, "store's own"),
        ("add_documents", [Document("1 1")], {"namespace": "n"}, "'namespace'"),
        ("delete", ["a"], {"namespace": "n"}, "'namespace'"),
        ("delete", ["a"], {"where": {"rank": 9}}, "where= is filter="),
    ],
)
def test_no_argument_is_ignored(method, first, keywords, message):
    store = filled(text_search=True)
    with pytest.raises(annidx.InputError, match=message):
        getattr(store, method)(first, **keywords)
    with pytest.raises(annidx.InputError, match=message):
        asyncio.run(getattr(store, "a" + method)(first, **keywords))
    assert len(store.index) == 5


@pytest.mark.parametrize(
    "setting",
    [{"language": "english"}, {"kind": "ring"}, {"dtype": "float16"}, {"options": {"leaf": 8}}],
)
def test_a_setting_that_an_existing_index_lacks_is_refused(tmp_path, setting):
    filled(path=tmp_path, text_search=True)
    with pytest.raises(annidx.InputError, match=next(iter(setting))):
        AnnidxVectorStore(Coordinates(), path=tmp_path, **setting)


class OnlyAsync(Embeddings):
    embed_query = embed_documents = None

    def __init__(self):
        self.batches = []

    async def aembed_query(self, text):
        return Coordinates().embed_query(text)

    async def aembed_documents(self, texts):
        self.batches.append(len(texts))
        return Coordinates().embed_documents(texts)


async def test_async_methods_use_the_models_own():
    model, documents = OnlyAsync(), [Document(text, id=text) for text in TEXTS]
    store = await AnnidxVectorStore.afrom_documents(
        documents, model, batch_size=2, text_search=True
    )
    assert model.batches == [2, 2, 1]
    for search_type in "similarity", "similarity_score_threshold", "mmr":
        options = {"k": 1, "score_threshold": 0.5}
        retriever = store.as_retriever(search_type=search_type, search_kwargs=options)
        assert ids_of(await retriever.ainvoke("1 1")) == "5 5"
    assert ids_of(await store.asimilarity_search("5 5", k=1, mode="hybrid")) == "5 5"


async def test_async_methods_let_the_loop_run_and_join_a_transaction():
    store = filled()
    with locked(store.index):
        writes = asyncio.gather(store.aadd_texts(["1 1"], ids=["f"]), store.adelete(["a"]))
        assert ids_of(await store.asimilarity_search("1 0", k=1)) == "a"
        assert not writes.done()
    await writes
    with suppress(ZeroDivisionError), store.index.transaction():
        await store.adelete(["b"])
        assert ids_of(await store.aget_by_ids([*"abf"])) == "f"
        raise ZeroDivisionError
    assert ids_of(store.get_by_ids([*"abf"])) == "bf"


def test_eps_and_recall_reach_the_index():
    store = filled()
    assert ids_of(store.as_retriever(search_kwargs={"k": 1, "recall": 0.9}).invoke("1 0")) == "a"
    with pytest.raises(annidx.InputError, match="recall"):
        store.similarity_search("1 0", eps=0.5, recall=0.9)


def test_scores_are_distances_and_cosine_relevance_is_the_similarity():
    store = filled()
    distances = [score for _, score in store.similarity_search_with_score("0 1", k=2)]
    assert distances == pytest.approx([0, 1 - 0.5**0.5])
    options = {"k": 5, "score_threshold": 0.7}
    retriever = store.as_retriever(search_type="similarity_score_threshold", search_kwargs=options)
    assert ids_of(retriever.invoke("1 0")) == "abc"


@pytest.mark.parametrize("metric", ["cosine", "l2", "ip"])
def test_relevance_falls_with_distance_within_0_and_1(metric):
    found = filled(metric=metric).similarity_search_with_relevance_scores("10 -1", k=5)
    scores = [score for _, score in found]
    assert 1 >= scores[0] > scores[1] > scores[2] > scores[3] >= scores[4] >= 0


def test_maximal_marginal_relevance_passes_over_a_near_twin():
    store = filled()
    assert ids_of(store.max_marginal_relevance_search("10 2", k=2, lambda_mult=1)) == "ba"
    assert ids_of(store.max_marginal_relevance_search("10 2", k=2, fetch_k=3)) == "bc"
    assert AnnidxVectorStore(Coordinates()).max_marginal_relevance_search("1 0") == []


def test_a_store_reopens_by_path_with_its_own_settings(tmp_path):
    filled(path=tmp_path / "store", metric="l2", kind="flat").index.close()
    store = AnnidxVectorStore(Coordinates(), path=tmp_path / "store", writable=False)
    assert store.similarity_search_with_score("5 8", k=1) == [
        (Document("5 5", id="c", metadata={"rank": 2}), 3.0)
    ]
    with pytest.raises(annidx.ReadOnlyError):
        store.add_texts(["1 1"])
    with pytest.raises(annidx.InputError, match="'l2', not 'cosine'"):
        AnnidxVectorStore(Coordinates(), path=tmp_path / "store", metric="cosine")
    with pytest.raises(annidx.IndexNotFoundError):
        AnnidxVectorStore(Coordinates(), path=tmp_path / "absent", writable=False)


def test_an_index_built_elsewhere_needs_string_ids_and_its_text_key(tmp_path):
    annidx.build([[1.0, 0]], path=tmp_path / "a", ids=["x"], payloads=[{"body": "hello"}]).close()
    store = AnnidxVectorStore(Coordinates(), path=tmp_path / "a", text_key="body")
    assert store.similarity_search("1 0") == [Document("hello", id="x")]
    with pytest.raises(annidx.InputError, match=r"text_key.*'body'"):
        AnnidxVectorStore(Coordinates(), path=tmp_path / "a").similarity_search("1 0")
    annidx.build([[1.0, 0]], path=tmp_path / "b").close()
    with pytest.raises(annidx.InputError, match="integer ids"):
        AnnidxVectorStore(Coordinates(), path=tmp_path / "b")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"texts": "1 1"}, "single str"),
        ({"ids": ["x"]}, "2 texts but 1 ids"),
        ({"ids": "xy"}, "single str"),
        ({"metadatas": [{}]}, "2 texts but 1 metadatas"),
        ({"metadatas": [{}, {"page_content": "x"}]}, "row 1.*text_key"),
        ({"metadatas": [{}, {"when": object()}]}, "row 1"),
        ({"texts": ["1 1", None]}, "row 1"),
    ],
)
def test_bad_documents_are_refused_whole(arguments, message):
    store = filled()
    with pytest.raises(annidx.InputError, match=message):
        store.add_texts(**{"texts": ["1 1", "2 3"]} | arguments)
    assert len(store.index) == 5


def test_deleting_takes_ids_or_a_filter_and_never_everything():
    store = filled()
    store.delete(filter={"rank": {"$lt": 2}})
    store.delete([])
    with pytest.raises(annidx.InputError, match="clear"):
        store.delete()
    for meaningless in {}, {"rnak": {"$ne": 2}}, {"rank": {"$nin": []}}:
        with pytest.raises(annidx.InputError, match=r"clear|'rnak'"):
            store.delete(filter=meaningless)
    assert ids_of(store.get_by_ids([*"edcba"])) == "edc"
    assert AnnidxVectorStore(Coordinates()).delete(filter={"rank": 1})


def test_langchains_indexing_keeps_the_store_in_step():
    store, records = AnnidxVectorStore(Coordinates()), InMemoryRecordManager("test")
    for texts in (TEXTS[:3], TEXTS[2:], []):
        documents = [Document(text) for text in texts]
        index_documents(documents, records, store, cleanup="full", key_encoder="sha256")
        assert [each.page_content for each in store.similarity_search("1 0", k=5)] == texts


def test_text_and_hybrid_search_on_a_store_that_had_none(tmp_path):
    filled(path=tmp_path)
    store = AnnidxVectorStore(Coordinates(), path=tmp_path, text_search=True)
    [(document, score)] = store.text_search_with_score("1")
    assert (document.id, score) == ("b", store.index.search_text("1").scores[0])
    assert ids_of(store.similarity_search("5 90", k=1)) == "d"
    assert ids_of(store.hybrid_search("5 90", k=2)) == "cd"
    options = {"mode": "hybrid", "k": 2, "filter": {"rank": {"$ne": 2}}, "exclude": ["d"]}
    assert ids_of(store.as_retriever(search_kwargs=options).invoke("5 90")) == "ba"
    with pytest.raises(annidx.InputError, match="mode must be"):
        store.similarity_search("1 0", mode="fuzzy")


@pytest.mark.parametrize("search_type", ["similarity", "similarity_score_threshold"])
@pytest.mark.parametrize("fusion", [{}, {"fusion": "rank"}])
def test_a_threshold_means_something_in_a_hybrid_search(search_type, fusion):
    store = filled(text_search=True)

    def retriever(threshold):
        options = {"mode": "hybrid", "match": "all", "score_threshold": threshold, **fusion}
        return store.as_retriever(search_type=search_type, search_kwargs=options)

    best = store.get_by_ids(["b"])[0].page_content
    assert len(retriever(0.3).invoke(best)) > 1
    assert ids_of(retriever(0.9).invoke(best)) == "b"
    assert ids_of(asyncio.run(retriever(0.9).ainvoke(best))) == "b"


def test_calibrating_by_questions():
    store = filled()
    store.calibrate(f"{n} 1" for n in range(100))
    assert store.index.info()["sample_queries"] == 100


@pytest.mark.parametrize("search_type", ["similarity", "similarity_score_threshold", "mmr"])
def test_every_retriever_takes_the_arguments_of_the_others(search_type):
    options = {"k": 5, "fetch_k": 5, "lambda_mult": 1.0, "score_threshold": 0.7}
    retriever = filled().as_retriever(search_type=search_type, search_kwargs=options)
    assert ids_of(retriever.invoke("1 0", verbose=False)) == "abc"
    assert ids_of(asyncio.run(retriever.ainvoke("1 0", batch_size=2))) == "abc"


def test_a_threshold_applies_to_text_scores_and_other_searches_refuse_their_mode():
    store = filled(text_search=True, batch_size=2, verbose=True)
    [(_, best), (_, next_best), *_] = store.text_search_with_score("1 10")
    options = {"mode": "text", "fetch_k": 9, "score_threshold": (best + next_best) / 2}
    assert ids_of(store.as_retriever(search_kwargs=options).invoke("1 10")) == "b"
    with pytest.raises(annidx.InputError, match="search_type='similarity'"):
        store.as_retriever(search_type="mmr", search_kwargs=options).invoke("1 10")


def test_empty_ids_and_metadatas_are_as_good_as_none():
    store = AnnidxVectorStore(Coordinates())
    ids = store.add_texts(["1 0", "2 1"], ids=["", ""]) + store.add_texts(["3 1"], [], ids=[])
    assert len(store.index) == len({*ids} - {""}) == 3
    documents = [Document("1 0", id="own"), Document("0 1", id="")]
    assert store.add_documents(documents, ids=[])[0] == "own"
    for made in (
        AnnidxVectorStore.from_documents(documents, Coordinates(), ids=[]),
        asyncio.run(AnnidxVectorStore.afrom_documents(documents, Coordinates(), ids=None)),
    ):
        assert (len(made.index), "own" in made.index, "" in made.index) == (2, True, False)


class Words(Embeddings):
    """East less west, and north: zeros for a text with none of them."""

    def embed_query(self, text):
        return [float(text.count("east") - text.count("west")), float(text.count("north"))]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def with_zeros(**settings):
    texts = ["east", "", "west", "east east north", "unheard"]
    metadatas = [{"pair": row // 2} for row in range(5)]
    return AnnidxVectorStore.from_texts(texts, Words(), metadatas, ids=[*"abcde"], **settings)


def as_once_stored(**settings):
    """With zero embeddings as annidx 0.2 held them."""
    store = with_zeros(**settings)
    payloads = [{**own, "_zero_embedding": True} for own in store.index.get([*"be"]).payloads]
    store.index.upsert(np.ones((2, 2)), ids=[*"be"], payloads=payloads)
    return store


@pytest.mark.parametrize("make", [with_zeros, as_once_stored])
def test_a_document_with_a_zero_embedding_is_found_only_by_its_words(make, tmp_path):
    make(path=tmp_path, text_search=True).index.close()
    store = AnnidxVectorStore(Words(), path=tmp_path, writable=False)
    found, distances = zip(*store.similarity_search_with_score("east", k=9), strict=True)
    assert (ids_of(found), distances) == ("adc", pytest.approx((0, 1 - 0.8**0.5, 2)))
    assert store.get_by_ids(["b"]) == [Document("", id="b", metadata={"pair": 0})]
    assert ids_of(store.similarity_search("east north", k=1)) == "d"
    assert ids_of(store.similarity_search("east", k=2, offset=1)) == "dc"
    assert ids_of(store.similarity_search("east", filter={"pair": 0})) == "a"
    assert ids_of(store.similarity_search("east north", k=2, diversity=0.9)) == "dc"
    assert ids_of(store.max_marginal_relevance_search("west", k=2)) == "cd"
    assert ids_of(store.hybrid_search("unheard")) == "e"
    assert ids_of(store.hybrid_search("east north unheard", k=5, weight=0.99)) == "daec"
    store = AnnidxVectorStore(Words(), path=tmp_path)
    store.add_texts(["north"], ids=["b"])
    assert store.similarity_search_with_score("north", k=1) == [(Document("north", id="b"), 0)]


def test_a_limit_on_distance_and_diversity():
    assert ids_of(filled().similarity_search("1 0", k=5, max_distance=0.5)) == "abc"
    assert ids_of(filled().similarity_search("1 0", k=2, diversity=0.9, depth=3)) == "ac"
    store = with_zeros(text_search=True)
    for k in 9, 999:
        assert ids_of(store.similarity_search("east", k=k, max_distance=0.9)) == "ad"
        assert ids_of(store.similarity_search("east", k=k, max_distance=1)) == "ad"
        assert len(store.similarity_search("", k=k, max_distance=1)) == 3
        assert not store.similarity_search("", k=k, max_distance=0.9)
    assert ids_of(store.similarity_search("east", k=2, diversity=0.9)) == "ac"
    assert ids_of(store.hybrid_search("east unheard", max_distance=0.9)) == "ad"


def test_an_empty_query_is_answered():
    store = with_zeros()
    assert [score for _, score in store.similarity_search_with_relevance_scores("")] == [0] * 3
    pages = [store.similarity_search("", k=2, offset=offset) for offset in (0, 2, 4)]
    assert sorted("".join(map(ids_of, pages))) == [*"acd"]
    for each in store, with_zeros(metric="l2"):
        assert len(each.max_marginal_relevance_search("", k=3)) == 3
    with pytest.raises(annidx.InputError, match="dimension 2"):
        store.similarity_search_by_vector([0, 0, 0])


def test_hybrid_search_finds_a_zero_embedding_by_its_words():
    store = with_zeros(text_search=True)
    [(first, score)] = store.hybrid_search_with_score(
        "west unheard", k=1, offset=1, recall=0.9, fusion="rank"
    )
    assert (first.id, score) == ("d", pytest.approx(0.5 / 62))
    with pytest.raises(annidx.InputError, match="weight"):
        store.hybrid_search("east", weight=2)


class Lengths(Words):
    def embed_query(self, text):
        return [1.0, float(len(text)), 0.0]


def test_a_store_changes_its_model(tmp_path):
    old, fields = with_zeros(path=tmp_path), {"new": annidx.VectorField(metric="l2")}
    with pytest.raises(annidx.InputError, match="no vector field 'new'"):
        AnnidxVectorStore({"new": Lengths()}, path=tmp_path)
    models = {"vector": Words(), "new": Lengths()}
    both = AnnidxVectorStore(models, path=tmp_path, vector_fields=fields)
    asyncio.run(both.aadd_texts(["north north"], ids=["f"]))
    assert [both.embed_missing("new", batch_size=2) for _ in range(2)] == [5, 0]
    assert both.embed_missing() == 0
    assert ids_of(old.similarity_search("north", k=1)) == "f"
    [(found, relevance)] = both.similarity_search_with_relevance_scores("12345678", 1, using="new")
    assert (found.id, relevance) == ("e", 0.5)
    assert ids_of(asyncio.run(both.asimilarity_search("x", k=1, using="new"))) == "b"
    both.index.drop_vector_field("vector")
    new = AnnidxVectorStore(Lengths(), path=tmp_path, metric="l2")
    assert ids_of(new.max_marginal_relevance_search("x", k=1, fetch_k=1)) == "b"
    with pytest.raises(annidx.InputError, match="'new' uses the metric 'l2', not 'ip'"):
        AnnidxVectorStore(Lengths(), path=tmp_path, vector_fields={"new": {"metric": "ip"}})
    with pytest.raises(annidx.InputError, match="no model for the field 'x'"):
        new.similarity_search("x", using="x")


class Terms(Words):
    def embed_query(self, text):
        terms = sorted({len(word) for word in text.split()})
        return SimpleNamespace(indices=terms, values=[1.0] * len(terms))


class Tokens(Words):
    def embed_query(self, text):
        return [Words().embed_query(word) for word in text.split()]


def test_sparse_and_token_models_are_searched_and_fused():
    fields = {"terms": annidx.VectorField("sparse"), "tokens": {"type": "multi", "metric": "ip"}}
    store = AnnidxVectorStore(
        {"words": Words(), "terms": Terms(), "tokens": Tokens()}, vector_fields=fields
    )
    store.add_texts(["east", "", "west north", "unheard"], ids=[*"abcd"])
    assert ids_of(store.similarity_search("1234567", k=1, using="terms")) == "d"
    assert not store.similarity_search("", using="terms")
    [(found, relevance)] = store.similarity_search_with_relevance_scores("north", 1, using="tokens")
    assert (found.id, relevance) == ("c", 0.75)
    assert ids_of(store.as_retriever(search_kwargs={"mode": "fused"}).invoke("east")) == "acd"
    [(found, _)] = store.fused_search_with_score("1234567", k=1, weights={"tokens": 0})
    assert found.id == "d"
    with pytest.raises(annidx.InputError, match="search with diversity instead"):
        store.max_marginal_relevance_search("east", using="terms")
