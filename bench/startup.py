"""Start-up.

Each figure is the processor time of new Python processes, from start to exit. The kernel cache is
either empty, or was filled by `annidx warm`. Files are in the page cache.
"""

import os
import re
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.harness import BenchError, Dataset, Run, Table, at_most
from bench.harness.truth import true_distances

ROOT = Path(__file__).parents[1]
STORED = [("cluster", "glosses"), ("flat", "fashion"), ("bbd", "cities"), ("ring", "cities")]
PROGRAM = "import annidx; print(annidx.open({path!r}).search({query}).distances[0])"
ROUNDS = 5

Job = Callable[[Path, Path], float]
"""Takes a kernel cache and an empty folder to work in, and gives its seconds."""


def tables(run: Run) -> Iterator[Table]:
    rows = []
    for name, job in (
        ("The README's Python example", readme_python),
        ("The README's `annidx build` and `search`", readme_commands),
    ):
        folder = run.folder / job.__name__
        folder.mkdir()
        job(run.folder / "unused", folder)
        [index] = folder.glob("*.annidx")
        rows.append([name, *measure(job, index, 1.5, run)])
    for kind, name in STORED:
        data = run.load(name)
        path = run.build(data, kind)[0]
        figures = measure(first_answer(path, data), path, 2, run)
        rows.append([f"Open `{kind}` on {name}, and answer one query", *figures])
    yield Table(
        "Time to the first answer",
        f"Seconds, as the median of {ROUNDS} runs. The last column is that of `annidx warm` on the "
        "same index, from an empty cache.",
        ["Job", "Empty cache", "Filled cache", "Ratio", "Filling it"],
        rows,
    )


def measure(job: Job, index: Path, most_ratio: float, run: Run) -> list:
    def once(cache: Path | None) -> float:
        with TemporaryDirectory(dir=run.folder) as empty, TemporaryDirectory(dir=run.folder) as at:
            return job(cache or Path(empty), Path(at))

    with TemporaryDirectory(dir=run.folder) as filled:
        filling, _ = python(["-m", "annidx", "warm", str(index)], Path(filled), run.folder)
        rounds = [(once(None), once(Path(filled))) for _ in range(ROUNDS)]
    cold, warm = map(statistics.median, zip(*rounds, strict=True))
    return [cold, warm, at_most(cold / warm, most_ratio), filling]


def python(arguments: list[str], cache: Path, folder: Path) -> tuple[float, str]:
    """The processor seconds of one process, and what it printed."""
    settings = {"NUMBA_CACHE_DIR": str(cache), "ANNIDX_COMPILE": "auto", "PYTHONPATH": str(ROOT)}
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | settings,
        cwd=folder,
        capture_output=True,
        text=True,
    )
    if printed.returncode:
        raise BenchError(printed.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, printed.stdout


def readme_python(cache: Path, folder: Path) -> float:
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[0]
    return python(["-c", example], cache, folder)[0]


def readme_commands(cache: Path, folder: Path) -> float:
    shutil.copytree(ROOT / "examples", folder / "examples")
    lines = re.findall(
        r"^annidx (?:build|search) .*", (ROOT / "README.md").read_text("utf-8"), re.M
    )
    return sum(python(["-m", *shlex.split(line)], cache, folder)[0] for line in lines)


def first_answer(path: Path, data: Dataset) -> Job:
    program = PROGRAM.format(path=str(path), query=data.test[0].tolist())
    true = true_distances(data)[0, 0]

    def job(cache: Path, folder: Path) -> float:
        seconds, printed = python(["-c", program], cache, folder)
        if abs(float(printed) - true) > 1e-9 * true + 1e-15:
            raise BenchError(f"the first answer on {data.name} is wrong")
        return seconds

    return job
