"""The manual's examples run, and its site builds without a broken link."""

import json
import re

import pytest
from fastapi.testclient import TestClient
from mkdocs.commands.build import build
from mkdocs.config import load_config

from annidx.cli.app import app
from annidx.server.app import worker_app
from annidx.server.collection_folder import CollectionFolder
from annidx.server.sites import COLLECTION, Collections
from tests.manual import BLOCK, PAGES, ROOT, run_python, script_of
from tests.test_docstrings import public_calls


def test_blocks_are_found_in_place():
    page = "```python\na\n```\n<!-- not run -->\n```python\nb\n```\n"
    page += "```sh\nc\n```\n  ```python\n  d\n  ```"
    assert script_of(page) == "\na\n" + "\n" * 9 + "d\n"


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if script_of(page)])
def test_examples_run(name, tmp_path):
    run_python(PAGES[name], tmp_path)


def test_our_own_calls_beside_the_peers_run(tmp_path):
    data, *tasks = (block[2] for block in BLOCK.finditer(PAGES["docs/coming-from.md"]))
    ours = re.findall(r"^# annidx\n(.*?)^# ", "".join(tasks), re.MULTILINE | re.DOTALL)
    assert len(ours) == 4
    run_python(f"```python\n{data}{''.join(ours)}```", tmp_path)


def test_the_guide_quotes_its_program():
    quoted = "".join(block[2] for block in BLOCK.finditer(PAGES["docs/guide/documents.md"]))
    assert quoted
    assert set(quoted.splitlines()) <= {*(ROOT / "bench/_guide.py").read_text("utf-8").splitlines()}


def test_the_examples_of_the_routes_are_answered(tmp_path):
    examples = json.loads((ROOT / "docs/route_examples.json").read_bytes())
    folder = CollectionFolder(tmp_path, writable=True, resident=None, workers=1)
    client = TestClient(worker_app(Collections(folder), None), base_url="http://localhost")
    assert client.put("/collections/drinks", json=examples.pop(COLLECTION)).is_success
    for route, body in examples.items():
        reply = client.post(f"/collections/drinks{route}", json=body)
        assert reply.is_success, (route, reply.text)
        assert "warnings" not in reply.json()
    folder.close()


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda one: one.callback.__name__)
def test_the_help_of_each_command_has_an_example(command):
    assert f"annidx {command.callback.__name__.replace('_', '-')} " in command.callback.__doc__


def test_the_site_builds_strictly_and_its_search_finds_every_call(tmp_path):
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path)))
    entries = json.loads((tmp_path / "search/search_index.json").read_bytes())["docs"]
    anchors = {entry["location"].partition("#")[2] for entry in entries}
    names = {tuple(anchor.split(".")[-count:]) for anchor in anchors for count in (1, 2)}
    assert {tuple(call.__name__ for call in calls) for calls in public_calls()} - names == set()
    assert "annidx-build" in anchors
    assert "/search/hybrid" in {entry["title"] for entry in entries}
