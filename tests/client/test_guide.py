"""The guide to a server with tenants, followed step by step with the server in its own process."""

import re
import shlex

from bench._http import server
from tests.manual import BLOCK, ROOT


def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANNIDX_COMPILE", "auto")
    page, names = (ROOT / "docs/guide/serving.md").read_text("utf-8"), {}
    making, *using = (block[2] for block in BLOCK.finditer(page))
    exec(making, names)
    (tmp_path / "tokens.json").write_text(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])
    *command, _ = shlex.split(re.search(r"^annidx (serve tenants .*)", page, re.MULTILINE)[1])
    code = f"import os; os.chdir({str(tmp_path)!r}); from annidx.cli import main\n"
    with server(f"import annidx\n{code}main([*{command}, str(port)])") as port:
        for block in using:
            exec(block.replace(":8000", f":{port}"), names)
        names["operator"].close()
    assert [path.name for path in (tmp_path / "tenants").iterdir()] == ["acme"]
