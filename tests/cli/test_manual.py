"""The commands in the README and the manual run, and print what they are shown to print."""

import os
import shutil

import pytest

from tests.manual import PAGES, ROOT, run_commands


@pytest.mark.parametrize(
    "page", ["README.md", "docs/guide/command-line.md", "docs/reference/command-line.md"]
)
def test_shell_examples(run, page):
    shutil.copytree(ROOT / "examples", "examples")
    outcomes = list(run_commands(PAGES[page], run))
    assert outcomes
    for shown, outcome in outcomes:
        assert shown in outcome.err.replace(os.sep, "/") + outcome.out
