"""Real servers, in processes of their own, on loopback."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

import annidx
from bench._http import call, server

TOKEN = {"Authorization": "Bearer secret"}


def post(port, route, **body):
    status, reply = call(port, route, body, **TOKEN)
    assert status == 200, reply
    return json.loads(reply)


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_serve_one_index_while_it_is_written_and_rebuilt(index, tmp_path, workers):
    path = tmp_path / "index"
    index.save(path)
    settings = f"port=port, token='secret', writable=True, workers={workers}"
    with server(f"import annidx.server as s; s.serve({str(path)!r}, {settings})") as port:
        assert call(port, "/info")[0] == 401

        def write_and_find(id_):
            post(port, "/items/upsert", ids=[id_], vectors=[[id_, 1]])
            return post(port, "/search", vector=[id_, 1], k=1)["ids"][0]

        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(write_and_find, range(100, 140))) == list(range(100, 140))
        # A request is counted just after its reply, so the last few may be missing yet.
        metrics = call(port, "/metrics", **TOKEN)[1].decode()
        counted = re.findall(r'_count\{route="/items/upsert",status="200"\} (\d+)', metrics)
        assert 40 - workers <= int(counted[0]) <= 40

        with annidx.open(path, writable=True) as outside:
            assert len(outside) == 60
            outside.add([[-5, 0]], ids=[500])
        assert post(port, "/search", vector=[-5, 0], k=1)["ids"] == [500]
        annidx.build([[1.0, 2.0, 3.0]], path=path, ids=["new"], overwrite=True).close()
        assert post(port, "/search", vector=[0, 0, 0])["ids"] == ["new"]
