"""What people see: messages and progress on standard error, tables on standard output."""

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from annidx.files.wording import Report, printable, to_json

_NARROWEST_COLUMN = 12
_CELL_CHARACTERS = 200

_bars = ExitStack()


def finite_or_none(number: float) -> float | None:
    """JSON has no infinity."""
    return number if math.isfinite(number) else None


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def progress(task: str) -> Iterator[Report]:
    """A bar on a terminal. It pulses until it is told what share of the work is done."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    with _bars:
        bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        bar_id = _bars.enter_context(bar).add_task(task, total=None)
        yield lambda share: bar.update(bar_id, total=1.0, completed=share)


def clear_progress() -> None:
    """Take the bar away early, as data is about to be shown where it stands."""
    _bars.close()


def print_table(
    header: Sequence[str], rows: Sequence[Sequence[Any]], file: IO[str] | None = None
) -> None:
    """Aligned columns. Only a terminal makes long cells wrap."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, show_header=any(header))
    for position, name in enumerate(header):
        numeric = any(header) and all(_reads_as_number(row[position]) for row in rows)
        table.add_column(
            Text(printable(name)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    console = Console(file=file)
    wraps = (file or sys.stdout).isatty()
    console.width = max(console.width, _NARROWEST_COLUMN * len(header)) if wraps else 1 << 24
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip(), file=file)


def print_facts(facts: dict[str, Any], as_json: bool) -> None:
    """Named values, one a line or as one object."""
    if as_json:
        print(to_json(facts))
    else:
        print_table(["", ""], [(name.replace("_", " "), value) for name, value in facts.items()])


def _reads_as_number(value: object) -> bool:
    return value is None or type(value) in (int, float) or str(value).endswith("%")


def _cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
    text = printable(value) if isinstance(value, str) else to_json(value)
    return text if len(text) <= _CELL_CHARACTERS else text[:_CELL_CHARACTERS] + "..."
