"""The serve command."""

import os
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Annotated

from typer import Argument

from annidx.cli import options
from annidx.cli.commands import common
from annidx.cli.options import flag
from annidx.errors import InputError

_CLOSING_SECONDS = 3


def serve(
    path: Annotated[
        Path, Argument(metavar="INDEX", help="The folder of an index, or of collections.")
    ],
    collections: bool = flag(
        "Serve each index in the folder, under /collections/NAME.", "--collections", default=False
    ),
    tokens: Path | None = flag("Which collections each token may use, as JSON.", metavar="FILE"),
    host: str = flag("Any address but loopback needs a token.", default="127.0.0.1"),
    port: int = flag("The port to listen on.", default=8000, min=0, max=65535),
    token: str | None = flag("Answer only requests with this bearer token.", envvar="ANNIDX_TOKEN"),
    writable: bool = flag("Allow writes.", "--writable", default=False),
    workers: int = flag("Processes, which share one mapped copy.", default=1, min=1),
    resident: bool | None = options.RESIDENT,
) -> None:
    """Answer searches over HTTP.

    \b
    Examples:
      annidx serve towns.annidx
      ANNIDX_TOKEN=... annidx serve towns.annidx --writable --workers 4
      annidx serve tenants --collections --tokens tokens.json --writable
    """
    from annidx.server import serve as listen

    if not collections:
        if tokens:
            raise InputError("--tokens needs --collections; one index takes one --token")
        common.open_index(path).close()
    _bound_closing()
    listen(
        path,
        host=host,
        port=port,
        token=token,
        writable=writable,
        workers=workers,
        resident=resident,
        collections=collections,
        tokens=tokens,
    )


def _bound_closing() -> None:
    """The server passes SIGTERM on once its requests have had their time. Python would then wait
    for any merge or batch, though leaving them loses nothing."""
    if not callable(unwind := signal.getsignal(signal.SIGTERM)):
        return

    def stop(number: int, frame: FrameType | None) -> None:
        timer = threading.Timer(_CLOSING_SECONDS, os._exit, [0])
        timer.daemon = True
        timer.start()
        unwind(number, frame)

    signal.signal(signal.SIGTERM, stop)
