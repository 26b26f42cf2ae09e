"""Ends a command that fails, or is stopped, with one line and a status."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import typer

from annidx.cli.terminal import say
from annidx.errors import AnnidxError, Remedy
from annidx.storage import system

_PIPE_CLOSED = 141  # What shells report for SIGPIPE.
_IN_FLAGS: dict[str | None, str] = {
    Remedy.OVERWRITE: "--overwrite replaces it",
    Remedy.RADIANS: "for degrees, pass --degrees",
    Remedy.UPSERT: "--upsert replaces it",
}


@contextmanager
def short_failures() -> Iterator[None]:
    with _stoppable() as signals, warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: say(f"annidx: warning: {message}")
        try:
            yield
            sys.stdout.flush()
        except (typer.TyperException, typer.Exit):
            raise
        except (Exception, KeyboardInterrupt) as error:
            if system.is_closed_pipe(error):
                # Python would try the pipe again as it exits.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                _fail("the output was closed before its end", _PIPE_CLOSED)
            # Compiled code may turn an interrupt into another error.
            if signals or isinstance(error, KeyboardInterrupt):
                number = signals[0] if signals else signal.SIGINT
                _fail("terminated" if number == signal.SIGTERM else "interrupted", 128 + number)
            if os.environ.get("ANNIDX_TRACEBACK"):
                raise
            _fail(_explain(error), 1)


@contextmanager
def _stoppable() -> Iterator[list[signal.Signals]]:
    """Make a kill unwind the stack as Ctrl-C does, which removes whatever is half made."""
    received: list[signal.Signals] = []

    def stop(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        raise KeyboardInterrupt

    def raise_again(lost: Any) -> None:
        # Python drops an exception in a finalizer or a callback, of which the compiler has many.
        if received and lost.exc_type is KeyboardInterrupt:
            threading.Timer(0.01, system.signal_self, received[:1]).start()
        else:
            old_hook(lost)

    heeded = [each for each in system.STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
    old_handlers = {number: signal.signal(number, stop) for number in heeded}
    old_hook, sys.unraisablehook = sys.unraisablehook, raise_again
    try:
        yield received
    finally:
        sys.unraisablehook = old_hook
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


def _explain(error: BaseException) -> str:
    if isinstance(error, AnnidxError):
        advice = _IN_FLAGS.get(error.remedy)
        return f"{error.problem()}; {advice}" if advice else str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {error} (ANNIDX_TRACEBACK=1 shows where)"


def _fail(message: str, status: int) -> NoReturn:
    with suppress(OSError):
        say(f"annidx: {message}")
    sys.exit(status)
