"""Runs docs/coming-from.md as printed, and checks it: `python -m bench._coming_from`.

It needs the `bench` extra. Each peer is embedded, in a temporary folder, with its telemetry off.
"""

import os
import re
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

PAGE = Path(__file__).parent.parent / "docs/coming-from.md"
PEERS = "faiss-cpu", "scikit-learn", "chromadb", "qdrant-client", "lancedb"


def steps() -> list[tuple[str, str]]:
    """Each library's part of each block, under the name of its section and library."""
    found = []
    for section in re.split(r"^##+ ", PAGE.read_text("utf-8"), flags=re.M):
        title = section.partition("\n")[0].lstrip("# ")
        for block in re.findall(r"```python\n(.*?)```", section, re.S):
            for code in filter(None, re.split(r"^(?=# )", block, flags=re.M)):
                library = re.match(r"(?:# (.*))?", code)[1]
                found.append((f"{title}: {library}" if library else title, code))
    return found


def check_found(names: dict[str, Any], is_filtered: bool) -> None:
    order = np.argsort(np.linalg.norm(names["vectors"] - names["query"], axis=1))
    true = [row for row in order if not is_filtered or names["payloads"][row]["year"] >= 2020]
    np.testing.assert_equal([int(id_) for id_ in names.pop("found")], true[:5])


def check_moved(names: dict[str, Any], has_payloads: bool) -> None:
    """The copy has the same items as our own index, which took the same writes."""
    with names.pop("moved") as moved:
        ours = names["index"].page(limit=1000)
        theirs = moved.get([moved.id_type(id_) for id_ in ours.ids.tolist()])
        np.testing.assert_equal(len(moved), len(ours))
    np.testing.assert_allclose(theirs.vectors, ours.vectors, rtol=1e-6)
    if has_payloads:
        np.testing.assert_equal([{"year": one["year"]} for one in theirs.payloads], ours.payloads)


def check_distances(names: dict[str, Any]) -> None:
    """The page's table of metrics, for one stored vector."""
    chroma, qdrant, models, faiss = (
        names[name] for name in ("chroma", "qdrant", "models", "faiss")
    )
    x, q = np.array([[3, 4]], np.float32), np.array([2, 0], np.float32)
    squared, cos, product = 17, 0.6, 6
    table = names["lancedb"].connect("one.lance").create_table("one", [{"vector": x[0]}])
    for space, in_lance, true in (
        ("l2", "l2", squared),
        ("cosine", "cosine", 1 - cos),
        ("ip", "dot", 1 - product),
    ):
        settings = {"configuration": {"hnsw": {"space": space}}, "embedding_function": None}
        collection = chroma.create_collection(f"one-{space}", **settings)
        collection.add(ids=["x"], embeddings=x)
        [[of_chroma]] = collection.query(query_embeddings=[q], n_results=1)["distances"]
        [row] = table.search(q).distance_type(in_lance).to_list()
        np.testing.assert_allclose([of_chroma, row["_distance"]], true, rtol=1e-5)
    for name, true in ("Euclid", squared**0.5), ("Cosine", cos), ("Dot", product):
        qdrant.create_collection(name, models.VectorParams(size=2, distance=name))
        qdrant.upload_collection(name, vectors=x)
        np.testing.assert_allclose(qdrant.query_points(name, q).points[0].score, true, rtol=1e-5)
    for metric, true in (faiss.METRIC_L2, squared), (faiss.METRIC_INNER_PRODUCT, product):
        np.testing.assert_allclose(faiss.knn(q[None], x, 1, metric)[0], true)


def main() -> None:
    os.environ["ANONYMIZED_TELEMETRY"] = "False"  # Chroma's. The others send none when embedded.
    print(*(f"{peer} {version(peer)}" for peer in PEERS), sep=", ")
    names: dict[str, Any] = {}
    with TemporaryDirectory() as folder, chdir(folder):
        for title, code in steps():
            exec(code, names)
            if "found" in names:
                check_found(names, is_filtered="filter" in title)
            if "moved" in names:
                check_moved(names, has_payloads="faiss" not in title)
            print("ok", title)
        check_distances(names)
        print("ok", "Distances")
        names["qdrant"].close()


if __name__ == "__main__":
    main()
