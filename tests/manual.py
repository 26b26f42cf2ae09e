"""Finds the examples on a page of the manual, and runs them."""

import os
import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parent.parent
PAGES = {
    page.relative_to(ROOT).as_posix(): page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCK = re.compile(r"^( *<!-- not run -->\n)? *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_COMMANDS = re.compile(
    r"(?<!<!-- not run -->\n)^```sh\n([^`]*)^```\n(?:\n```text\n([^`]*)^```)?", re.MULTILINE
)


def script_of(page):
    """The page's Python blocks as one program, each line where the page has it."""
    script = ""
    for block in BLOCK.finditer(page):
        if not block[1]:
            script += "\n" * (page.count("\n", 0, block.start(2)) - script.count("\n"))
            script += dedent(block[2])
    return script


def run_python(page, folder):
    """In this process, which has its imports and kernels loaded, unless that would change it."""
    script = script_of(page)
    (folder / "examples.py").write_text(script, "utf-8")
    if "register_kind" in script:
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "examples.py"], cwd=folder, env=environment, check=True)
    else:
        with chdir(folder):
            exec(compile(script, folder / "examples.py", "exec"), names := {})
        names.clear()  # Lets go of the open indexes now, and not in the middle of another test.


def run_commands(page, run):
    """Yields what each group of commands is shown to print, and the last one's outcome."""
    for script, shown in _COMMANDS.findall(page):
        if outcomes := [run(line) for line in re.findall(r"^annidx (.*)", script, re.MULTILINE)]:
            yield shown, outcomes[-1]
