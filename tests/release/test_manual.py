"""A program that follows a release's manual keeps working: its examples run on today's code."""

import tarfile

import pytest

from tests.cli.conftest import run  # noqa: F401 (a fixture)
from tests.manual import PAGES, run_commands, run_python, script_of
from tests.release.make_fixtures import RECORDS

MANUALS = sorted(RECORDS.glob("*-manual.tar.xz"))
# The one example that needs a step of the changelog. Its page calls the contract provisional.
UPGRADE = "from annidx.kinds.contract import", "from annidx.plugins import"
COMMAND_PAGES = "README.md", "cli.md", "command-line.md"


def pages_of(manual):
    with tarfile.open(manual) as archive:
        pages = (name for name in archive.getnames() if name.endswith(".md"))
        return {
            name.removeprefix("./"): archive.extractfile(name).read().decode() for name in pages
        }


def changed_examples():
    """Those that today's manual still holds, line for line, are run by the tests of the docs."""

    def code(page):
        return list(filter(None, script_of(page).splitlines()))

    today = list(map(code, PAGES.values()))
    return [
        pytest.param(page, id=f"{manual.name}/{name}")
        for manual in MANUALS
        for name, page in pages_of(manual).items()
        if code(page) and code(page) not in today
    ]


@pytest.mark.parametrize("page", changed_examples())
def test_python_examples_still_run(page, tmp_path):
    run_python(page.replace(*UPGRADE), tmp_path)


def changed_commands():
    return [
        pytest.param(manual, name, id=f"{manual.name}/{name}")
        for manual in MANUALS
        for name, page in pages_of(manual).items()
        if name.endswith(COMMAND_PAGES) and "\nannidx " in page and page != PAGES.get(name)
    ]


@pytest.mark.parametrize(("manual", "name"), changed_commands())
def test_commands_still_print_their_data(manual, name, run, tmp_path):  # noqa: F811
    with tarfile.open(manual) as archive:
        archive.extractall(tmp_path, filter="data")
    outcomes = list(run_commands(pages_of(manual)[name], run))
    assert outcomes
    for shown, outcome in outcomes:
        # The notes on standard error are for people, and their wording may change.
        assert not shown or not outcome.out or shown in outcome.out or shown.endswith(outcome.out)
