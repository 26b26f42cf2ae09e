"""Gives MkDocs the README, the changelog, the commands' help and the server's routes."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import typer
from mkdocs.plugins import event_priority
from mkdocs.structure.files import File

from annidx.cli.app import app
from annidx.server.app import unguarded_app
from annidx.server.collection_folder import CollectionFolder
from annidx.server.monitoring import Monitor
from annidx.server.sites import COLLECTION, Collections

DOCS = Path(__file__).parent
ABOUT_ROUTES = f"""The routes of an index are shown as a server of one index has them. On a server
of collections, each starts with `{COLLECTION}`. [The server's page](../server.md) has the rules
that all of them follow. The examples of replies show only their shapes."""


@event_priority(100)  # Before the plug-in that reads the OpenAPI document.
def on_files(files, config):
    made = {
        "index.md": from_the_root("README.md"),
        "CHANGELOG.md": from_the_root("CHANGELOG.md"),
        "reference/openapi.json": json.dumps(routes()),
    }
    for name, content in made.items():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown, page, **others):
    return markdown + commands() if page.file.src_uri == "reference/commands.md" else markdown


def from_the_root(name):
    return (DOCS.parent / name).read_text("utf-8").replace("](docs/", "](")


def commands():
    group = typer.main.get_command(app)
    parent, page = typer.Context(group, info_name="annidx", terminal_width=96), ""
    for name, command in group.commands.items():
        text = command.get_help(typer.Context(command, info_name=name, parent=parent))
        page += f"\n## annidx {name}\n\n```text\n{text}\n```\n"
    return page


def routes():
    """The server's own OpenAPI document, with the routes in groups and an example for each."""
    with TemporaryDirectory() as folder:
        site = Collections(CollectionFolder(folder, writable=True, resident=None, workers=1))
        document = unguarded_app(site, Monitor(), has_tokens=True, workers=1).openapi()
    examples = json.loads((DOCS / "route_examples.json").read_bytes())
    paths = {}
    for full, methods in document["paths"].items():
        path = full.removeprefix(COLLECTION) or full
        for method, route in methods.items():
            if path != full:
                del route["parameters"]
            if "requestBody" in route:
                route["requestBody"]["content"]["application/json"]["example"] = examples[path]
            start = path.split("/")[1]
            is_group = start in ("search", "text", "items", "collections")
            route |= {"summary": path, "tags": [start.capitalize() if is_group else "The index"]}
            paths.setdefault(path, {}).setdefault(method, route)
    document["info"] |= {"title": "Routes", "description": ABOUT_ROUTES}
    return document | {"paths": paths}
