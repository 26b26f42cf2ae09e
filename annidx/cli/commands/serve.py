"""The serve command."""

from annidx.cli import options
from annidx.cli.commands import common
from annidx.cli.options import flag


def serve(
    path: options.IndexPath,
    host: str = flag("Any address but loopback needs a token.", default="127.0.0.1"),
    port: int = flag("The port to listen on.", default=8000, min=0, max=65535),
    token: str | None = flag("Answer only requests with this bearer token.", envvar="ANNIDX_TOKEN"),
    writable: bool = flag("Allow upserts and deletes.", "--writable", default=False),
    workers: int = flag("Processes, which share one mapped copy.", default=1, min=1),
) -> None:
    """Answer searches over HTTP.

    \b
    Examples:
      annidx serve towns.annidx
      ANNIDX_TOKEN=... annidx serve towns.annidx --writable --workers 4
    """
    from annidx.server import serve as listen

    common.open_index(path).close()
    listen(path, host=host, port=port, token=token, writable=writable, workers=workers)
