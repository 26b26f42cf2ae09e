"""The list of commands, and what happens when one fails."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

import annidx
from annidx.cli.commands import change, classify, inspect, search, serve
from annidx.cli.terminal import say

_EXAMPLES = """\b
Examples:
  annidx build towns.csv towns.annidx --id-column name
  annidx search towns.annidx --vector 35.0,135.8 -k 3
  annidx train people.csv people.model --label-column sex --scale minmax
  annidx predict people.model visitors.csv -o guesses.csv
  annidx search --help
"""

_REMEDIES = {
    "convert degrees with numpy.radians": "for degrees, pass --degrees",
    "upsert replaces it": "--upsert replaces it",
    "overwrite=True": "--overwrite",
}


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with _short_failures():
            return super().invoke(ctx)


app = typer.Typer(
    cls=_Commands,
    epilog=_EXAMPLES,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _command in (
    change.build,
    change.add,
    change.delete,
    search.search,
    inspect.export,
    inspect.info,
    inspect.verify,
    change.compact,
    inspect.diagnose,
    classify.train,
    classify.predict,
    classify.evaluate,
    serve.serve,
):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"annidx {annidx.__version__}")
        raise typer.Exit


@app.callback()
def _annidx(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Nearest-neighbour search and classification, from your own files."""


@contextmanager
def _short_failures() -> Iterator[None]:
    """End any failure with one line and a status. ANNIDX_TRACEBACK=1 shows the rest."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Data in a file or a pipe is always UTF-8.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    # Like Ctrl-C, a kill then unwinds the stack, and so removes what is half made.
    on_terminate = signal.signal(
        signal.SIGTERM, lambda number, _: _fail("terminated", 128 + number)
    )
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"annidx: warning: {message}")
            yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        _fail("the output was closed before its end", 128 + signal.SIGPIPE)
    except (typer.TyperException, typer.Exit):
        raise
    except Exception as error:
        if os.environ.get("ANNIDX_TRACEBACK"):
            raise
        _fail(_explain(error), 1)
    finally:
        signal.signal(signal.SIGTERM, on_terminate)


def _explain(error: Exception) -> str:
    if isinstance(error, annidx.AnnidxError):
        message = str(error)
        for in_python, here in _REMEDIES.items():
            message = message.replace(in_python, here)
        return message
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {error} (ANNIDX_TRACEBACK=1 shows where)"


def _fail(message: str, status: int) -> NoReturn:
    with suppress(BrokenPipeError):
        say(f"annidx: {message}")
    sys.exit(status)
