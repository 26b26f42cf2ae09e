"""Real servers, in processes of their own, on loopback."""

import json
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import annidx
from bench._http import call, server
from tests.stores import needs_posix

TOKEN = {"Authorization": "Bearer secret"}


def post(port, route, **body):
    status, reply = call(port, route, body, **TOKEN)
    assert status == 200, reply
    return json.loads(reply)


@pytest.mark.parametrize("workers", [1, 2])
def test_workers_serve_one_index_while_it_is_written_and_rebuilt(
    index, tmp_path, monkeypatch, workers
):
    monkeypatch.setenv("WEB_CONCURRENCY", "3")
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


def test_workers_end_when_their_parent_is_killed(index, tmp_path):
    index.save(tmp_path / "index")
    code = f"import annidx.server as s; s.serve({str(tmp_path / 'index')!r}, port=0, workers=2)"
    command = [sys.executable, "-c", code]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            started = (line for line in process.stderr if "startup complete" in line)
            next(started), next(started)
        finally:
            process.kill()
        assert process.communicate(timeout=60)[1].count("Finished server process") == 2


@needs_posix("on Windows, sending SIGTERM kills a process outright")
def test_sigterm_ends_it_despite_a_stalled_upload_and_a_thread_at_work(index, tmp_path):
    index.save(tmp_path / "index")
    code = """
import threading
from annidx import cli
from annidx.cli.commands import serve
from annidx.server import launch, transfer
launch._UVICORN["timeout_graceful_shutdown"] /= 50
serve._CLOSING_SECONDS, transfer.STALL_SECONDS = 0.1, 600
threading.Thread(target=threading.Event().wait).start()
cli.main()
"""
    command = [sys.executable, "-c", code, "serve", str(tmp_path / "index"), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            lines = (re.search(r"127\.0\.0\.1:(\d+)", line) for line in process.stderr)
            with socket.create_connection(("127.0.0.1", int(next(filter(None, lines))[1]))) as link:
                link.sendall(
                    b"POST /search HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
                    b"Content-Type: application/json\r\nContent-Length: 9\r\n\r\n"
                )
                assert link.recv(100).startswith(b"HTTP/1.1 100")
                process.send_signal(signal.SIGTERM)
                assert "Cancel 1 running task" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
