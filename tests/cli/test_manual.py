"""The commands in the README and the manual run, and print what they are shown to print."""

import os
import shutil
from pathlib import Path

import pytest

from tests.manual import ROOT, run_commands


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_shell_examples(run, page):
    shutil.copytree(ROOT / "examples", "examples")
    for shown, outcome in run_commands((ROOT / page).read_text("utf-8"), run):
        assert shown in outcome.err.replace(os.sep, "/") + outcome.out
    assert page == "README.md" or Path("parts.model").is_dir()
