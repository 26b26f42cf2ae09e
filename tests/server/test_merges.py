from fastapi.testclient import TestClient

import annidx
from annidx.kinds.flat.kind import Flat
from annidx.server import create_app
from tests.stores import points


def test_a_failed_merge_shows_in_the_metrics_and_names_no_path(monkeypatch):
    def fail(*_):
        raise OSError("cannot write to /srv/private")

    index = annidx.create(4, kind="flat")
    client = TestClient(create_app(index), base_url="http://localhost")
    assert "annidx_merge_failures_total 0.0" in client.get("/metrics").text
    monkeypatch.setattr(Flat, "build", fail)
    index.add(points(200))
    for _ in range(2):
        lines = client.get("/metrics").text.splitlines()
        assert {"annidx_merge_failures_total 1.0", "annidx_unindexed_items 200.0"} <= set(lines)
    assert client.get("/info").json()["merge_error"] == "OSError"
