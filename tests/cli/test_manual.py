"""The commands in the README and the manual run, and print what they are shown to print."""

import os
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
EXAMPLE = re.compile(
    r"(?<!<!-- not run -->\n)^```sh\n([^`]*)^```\n(?:\n```text\n([^`]*)^```)?", re.MULTILINE
)


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_shell_examples(run, page):
    shutil.copytree(ROOT / "examples", "examples")
    for script, shown in EXAMPLE.findall((ROOT / page).read_text("utf-8")):
        outcomes = [run(line) for line in re.findall(r"^annidx (.*)", script, re.MULTILINE)]
        if outcomes:
            assert shown in outcomes[-1].err.replace(os.sep, "/") + outcomes[-1].out
    assert page == "README.md" or Path("parts.model").is_dir()
