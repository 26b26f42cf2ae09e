from fastapi.testclient import TestClient

import annidx
from annidx.server import create_app
from tests.server.test_routes import post


def test_an_index_of_bytes_takes_any_query_and_only_bytes_as_rows(monkeypatch):
    monkeypatch.setenv("ANNIDX_COMPILE", "auto")  # The tests of kinds cover the kernels for bytes.
    monkeypatch.setattr(annidx, "warm", lambda *_, **__: None)
    index = annidx.build([[0, 0], [200, 0]], dtype="uint8")
    with TestClient(create_app(index, writable=True)) as client:
        assert post(client, "/search", vector=[300.5, 0], k=1)["distances"] == [100.5]
        post(client, "/items/upsert", ids=[2], vectors=[[255, 1]])
        assert post(client, "/items/get", ids=[2])["vectors"] == [[255, 1]]
        refused = client.post("/items/upsert", json={"ids": [3], "vectors": [[256, 1]]})
        assert (refused.status_code, "from 0 to 255" in refused.text) == (422, True)
