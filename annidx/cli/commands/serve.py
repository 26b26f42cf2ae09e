"""The serve command."""

import os
import signal
import threading
from types import FrameType

from annidx.cli import options
from annidx.cli.commands import common
from annidx.cli.options import flag

_CLOSING_SECONDS = 3


def serve(
    path: options.IndexPath,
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
    """
    from annidx.server import serve as listen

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
