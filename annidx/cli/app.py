"""The list of commands."""

import io
import sys
import warnings
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import annidx
from annidx.cli.commands import change, classify, fields, inspect, search, serve, text
from annidx.cli.failures import short_failures
from annidx.cli.options import for_typer

_EXAMPLES = """\b
Examples:
  annidx build towns.csv towns.annidx --id-column name
  annidx search towns.annidx --vector 35.0,135.8 -k 3
  annidx train people.csv people.model --label-column sex --scale minmax
  annidx predict people.model visitors.csv -o guesses.csv
  annidx search --help
"""


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """A later number overrides an earlier one, but a second filter or name would be lost."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        rest = super().parse_args(ctx, args)
        for option, count in Counter(given).items():
            is_number = type(ctx.params.get(option.name)) in (int, float)
            if count > 1 and not (option.multiple or is_number):
                ctx.fail(f"{option.opts[0]} may be given only once.")
        return rest

    def invoke(self, ctx: Any) -> Any:
        from annidx.api.fields import UnknownFieldWarning

        # The commands report these themselves, by the name of the option.
        with warnings.catch_warnings(action="ignore", category=UnknownFieldWarning):
            return super().invoke(ctx)


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Data in a file or a pipe is always UTF-8.
            encoding, newline = (None, None) if sys.stdout.isatty() else ("utf-8", "\n")
            sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace", newline=newline)
        with short_failures():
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
    change.update,
    fields.set_vectors,
    fields.add_vector_field,
    fields.drop_vector_field,
    search.search,
    search.pairs,
    inspect.page,
    inspect.count,
    inspect.facets,
    inspect.export,
    inspect.info,
    inspect.verify,
    inspect.warm,
    change.compact,
    change.index_text,
    text.analyze,
    text.highlight,
    change.calibrate,
    change.backup,
    inspect.diagnose,
    classify.train,
    classify.predict,
    classify.evaluate,
    serve.serve,
):
    app.command(cls=_Command)(for_typer(_command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"annidx {annidx.__version__}")
        raise typer.Exit


_FLAG = typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")


@app.callback()
def _annidx(version: Annotated[bool, _FLAG] = False) -> None:
    """Nearest-neighbour search and classification, from your own files."""
