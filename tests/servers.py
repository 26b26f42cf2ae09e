"""A real server of collections on loopback, which runs on a thread of the tests' own process."""

import socket
import threading
from contextlib import contextmanager
from itertools import count

import uvicorn

import annidx
from annidx.server import launch
from annidx.server.app import worker_app
from annidx.server.collection_folder import CollectionFolder
from annidx.server.sites import Collections
from annidx.server.tokens import Tokens

TOKEN = "t0ken"


@contextmanager
def listening(application):
    """Gives its address."""
    settings = launch._UVICORN | {"log_config": None, "lifespan": "off"}
    server = uvicorn.Server(uvicorn.Config(application, **settings))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


class Tenants:
    """Makes an index in the server's folder, and connects to it."""

    def __init__(self, url, folder):
        self.url, self.folder, self._numbers = url, folder, count()

    def new_path(self):
        return self.folder.root / f"index-{next(self._numbers)}"

    def connect(self, path, **options):
        return annidx.connect(f"{self.url}/collections/{path.name}", token=TOKEN, **options)

    def serving(self, make):
        """In place of `annidx.build` or `annidx.create`."""

        def served(*arguments, path=None, **options):
            make(*arguments, path=(own := self.new_path()), **options).close()
            return self.connect(own)

        return served


@contextmanager
def serving_tenants(root):
    folder = CollectionFolder(root, writable=True)
    with listening(worker_app(Collections(folder), Tokens(TOKEN))) as url:
        yield Tenants(url, folder)
    folder.close()
