"""The examples of the README and the docs run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *<!-- not run -->\n)? *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def script_of(page):
    """The page's Python blocks as one program, each line where the page has it."""
    script = ""
    for block in BLOCK.finditer(page):
        if not block[1]:
            script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
            script += dedent(block[2])
    return script


def read(page):
    return (ROOT / page).read_text("utf-8")


def test_blocks_are_found_in_place():
    page = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n"
    page += "```sh\nc\n```\n  ```python\n  d\n  ```"
    assert script_of(page) == "\na\n" + "\n" * 9 + "d\n"


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(read(page))])
def test_examples_run(page, tmp_path):
    # In a process of its own, since an example may register a kind or start a cluster.
    (tmp_path / "examples.py").write_text(script_of(read(page)), "utf-8")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run([sys.executable, "examples.py"], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^):#\s]+)[)#]", BLOCK.sub("", read(page)))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_guide_quotes_its_program():
    quoted = "".join(block[2] for block in BLOCK.finditer(read("docs/guide.md"))).splitlines()
    assert quoted
    assert set(quoted) <= set(read("bench/_guide.py").splitlines())
