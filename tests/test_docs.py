"""The examples of the README and the docs run, and their links lead somewhere."""

import re

import pytest

from tests.manual import BLOCK, ROOT, run_python, script_of

PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


def read(page):
    return (ROOT / page).read_text("utf-8")


def test_blocks_are_found_in_place():
    page = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n"
    page += "```sh\nc\n```\n  ```python\n  d\n  ```"
    assert script_of(page) == "\na\n" + "\n" * 9 + "d\n"


@pytest.mark.parametrize("page", [page for page in PAGES if script_of(read(page))])
def test_examples_run(page, tmp_path):
    run_python(read(page), tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^):#\s]+)[)#]", BLOCK.sub("", read(page)))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []


def test_the_guide_quotes_its_program():
    quoted = "".join(block[2] for block in BLOCK.finditer(read("docs/guide.md"))).splitlines()
    assert quoted
    assert set(quoted) <= set(read("bench/_guide.py").splitlines())
