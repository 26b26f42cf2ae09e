"""What only a real process shows: its imports, signals, pipes and terminal."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import annidx
from annidx.storage.system import STOP_SIGNALS

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2]), "TERM": "xterm"}
MAIN = "from annidx.cli import main; main()"


def start(arguments, before="pass", **streams):
    """The command, after some lines of Python."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": ENVIRONMENT} | streams
    return subprocess.Popen([sys.executable, "-c", f"{before}\n{MAIN}", *arguments], **streams)


def without(*modules):
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))"


@pytest.mark.parametrize("arguments", [["--help"], ["build", "-h"]])
def test_help_has_examples_and_needs_nothing_heavy(arguments):
    process = start(arguments, without("numba", "numpy", "pyarrow"))
    assert b"  annidx build towns.csv" in process.communicate()[0]
    assert process.returncode == 0


def test_python_m():
    command = [sys.executable, "-m", "annidx", "--version"]
    assert annidx.__version__ in subprocess.check_output(command, env=ENVIRONMENT, text=True)


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("typer", ["--help"], "cli"),
        ("pyarrow", ["build", "towns.csv", "a"], "cli"),
        ("matplotlib", ["diagnose", "towns.csv", "--plot", "a.png"], "plot"),
        ("fastapi", ["serve", "a"], "server"),
    ],
)
def test_a_missing_extra_is_named(run, module, arguments, extra):
    process = start(arguments, without(module))
    [message] = process.communicate()[1].decode().splitlines()
    assert f'in a clone, run pip install ".[{extra}]"' in message
    is_installed = any(metadata.distributions(name="annidx"))  # Which lists the extra's packages.
    assert ('; anywhere else, pip install "' in message) == is_installed
    assert "annidx[" not in message
    assert process.returncode == 1


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_a_signal_while_building_leaves_nothing(run, number):
    np.save("a.npy", np.eye(3))
    before = set(Path().iterdir())
    signal_on_first_sync = f"""
import os, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
sync = os.fsync
def stop(file):
    os.fsync = sync
    signal.raise_signal({number.value})
os.fsync = stop
"""
    process = start(["build", "a.npy", "a"], signal_on_first_sync)
    messages = process.communicate()[1].decode().splitlines()
    assert messages[1:] in (["annidx: interrupted"], ["annidx: terminated"])
    assert process.returncode == 128 + number
    assert set(Path().iterdir()) == before


def test_an_interrupt_that_python_drops_still_stops_the_command():
    signal_in_a_finalizer = """
import annidx, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
class Dropper:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)
def slow_open(path):
    Dropper()
    time.sleep(60)
annidx.open = slow_open
"""
    assert start(["info", "a"], signal_in_a_finalizer).communicate()[1].splitlines() == [
        b"annidx: interrupted"
    ]


@pytest.mark.parametrize("arguments", [["export", "a"], ["info", "a"]])
def test_a_closed_pipe_is_no_crash(run, arguments):
    annidx.build(np.ones((2000, 8)), path="a", kind="flat").close()
    reader, writer = os.pipe()
    os.close(reader)
    process = start(arguments, stdout=writer)
    os.close(writer)
    assert process.communicate()[1].splitlines() == [
        b"annidx: the output was closed before its end"
    ]
    assert process.returncode == 141


def test_arguments_and_data_keep_their_bytes_on_every_system(run):
    payloads = [{"note": "花子"}, {"note": "$PATH"}]
    annidx.build([[1.0], [2.0]], path="a", payloads=payloads, kind="flat").close()
    where = json.dumps({"note": {"$ne": "$PATH"}})
    data = start(["export", "a", "--where", where]).communicate()[0]
    assert data.decode() == '{"id": 0, "vector": [1.0], "payload": {"note": "花子"}}\n'


def test_progress_goes_to_a_terminal_and_data_stays_clean(run):
    pty = pytest.importorskip("pty", reason="needs a pseudo-terminal", exc_type=ImportError)
    annidx.build([[1.0]], path="a", ids=["花子"]).close()
    ours, theirs = pty.openpty()
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    process = start(["export", "a"], stderr=theirs, env=ENVIRONMENT | ascii_locale)
    data = process.communicate()[0]
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert data.decode() == '{"id": "花子", "vector": [1.0], "payload": null}\n'
    assert b"Exporting" in shown
