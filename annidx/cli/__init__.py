"""The `annidx` command. Everything in this package but `main` is private."""

import sys
from collections.abc import Sequence

from annidx.errors import MissingExtraError, needs_extra

__all__ = ["main"]


def main(args: Sequence[str] | None = None) -> None:
    """Run one command, by default that of `sys.argv`, and exit with its status."""
    try:
        with needs_extra("cli"):
            from annidx.cli.app import app
    except MissingExtraError as error:
        sys.exit(f"annidx: {error}")
    except KeyboardInterrupt:
        print("annidx: interrupted", file=sys.stderr)
        sys.exit(130)
    # On Windows, Typer would take `*` or `$name` in a query for a pattern or a variable.
    app(args, prog_name="annidx", windows_expand_args=False)
