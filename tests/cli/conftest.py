import json
import shlex
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest
import typer.main

from annidx.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"
# Typer would make every command's options anew for each line, which takes longer than most lines.
_get_command_once = cache(typer.main.get_command)


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a folder that holds the sample files."""
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ANNIDX_TRACEBACK", "")
    monkeypatch.setattr(typer.main, "get_command", _get_command_once)

    def run(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        outcome = Outcome(*capsys.readouterr())
        assert stop.value.code == status, outcome.err
        assert "unexpected" not in outcome.err
        return outcome

    return run


@pytest.fixture
def fail(run):
    """Runs a command line that must fail and write no data. Returns its last message."""

    def fail(line):
        outcome = run(line, status=1)
        assert not outcome.out
        return outcome.err.splitlines()[-1]

    return fail
