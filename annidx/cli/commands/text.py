"""The commands that show how an index reads a text."""

from typing import Annotated

from typer import Argument

import annidx
from annidx.cli import options
from annidx.cli.output import Destination

_Text = Annotated[str, Argument(metavar="TEXT", help="Any text.")]


def analyze(path: options.IndexPath, text: _Text, as_json: bool = options.JSON) -> None:
    """Print the terms that the index makes of a text.

    \b
    Example:
      annidx analyze notes.annidx "Café maxRetry"
    """
    with annidx.open(path) as index:
        terms = index.analyze(text)
    if as_json:
        Destination.choose(None, None, as_json).write_records([{"terms": terms}], batch=False)
    else:
        print(*terms)


def highlight(
    path: options.IndexPath,
    text: _Text,
    query: Annotated[str, Argument(metavar="QUERY", help="The words to look for.")],
    as_json: bool = options.JSON,
) -> None:
    """Print the spans of a text that a query matches.

    \b
    Example:
      annidx highlight notes.annidx "Le café noir" cafe
    """
    with annidx.open(path) as index:
        spans = index.highlight(text, query)
    destination = Destination.choose(None, None, as_json)
    if as_json:
        destination.write_records([{"spans": spans}], batch=False)
    else:
        rows = ({"start": start, "end": end, "text": text[start:end]} for start, end in spans)
        destination.write_rows(["start", "end", "text"], rows)
