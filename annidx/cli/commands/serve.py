"""The serve command."""

from typing import Annotated

from typer import Option

from annidx.cli import options
from annidx.cli.commands import common


def serve(
    path: options.IndexPath,
    host: Annotated[str, Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    token: Annotated[
        str | None,
        Option(envvar="ANNIDX_TOKEN", help="Answer only requests with this bearer token."),
    ] = None,
    writable: Annotated[bool, Option("--writable", help="Allow upserts and deletes.")] = False,
    workers: Annotated[int, Option(min=1, help="Processes, which share one mapped copy.")] = 1,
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
