"""Time annidx beside its peers. A full run of a suite updates docs/benchmarks.md."""

import argparse
import importlib
import inspect
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from annidx import InputError
from bench.harness import BenchError, Run, Table, data, machine, page

ROOT = Path(__file__).parent.parent
_LEADING = [
    "recall",
    "states",
    "graph",
    "out_of_core",
    "exact",
    "eps",
    "variations",
    "auto",
    "bandwidth",
    "build",
    "startup",
]


def all_suites() -> list[str]:
    """In the order of the page."""
    modules = pkgutil.iter_modules([str(ROOT / "bench")])
    names = {module.name for module in modules if not module.ispkg and module.name[0] != "_"}
    return [name for name in _LEADING if name in names] + sorted(names.difference(_LEADING))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/bench", description=__doc__)
    suites = all_suites()
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(suites)}")
    parser.add_argument("--quick", action="store_true", help="a rough look, only printed")
    parser.add_argument("--data", type=Path, help="your own .npz or HDF5 file; only printed")
    parser.add_argument("--metric", help="the metric of your own file")
    parser.add_argument("--page", action="store_true", help="only rewrite the page from results")
    parser.add_argument("--shared", type=Path, help=argparse.SUPPRESS)  # Given to each child.
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.suites).difference(suites):
        parser.error(f"no suite {', '.join(sorted(unknown))}; choose from {', '.join(suites)}")
    if arguments.metric and not arguments.data:
        parser.error("--metric needs --data")
    return arguments


def run_suite(name: str, arguments: argparse.Namespace) -> None:
    suite = importlib.import_module(f"bench.{name}")
    if arguments.data and not getattr(suite, "TAKES_OWN_DATA", False):
        print(f"Skipping {name}, which measures only its own data", file=sys.stderr)
        return
    own = data.read(arguments.data, arguments.metric) if arguments.data else None
    is_full = not (arguments.quick or own)  # Targets, and the page, concern the whole sets.
    about, items, start = inspect.getdoc(suite) or name, [], time.monotonic()
    about = about.replace(".\n", "\n", 1) if "\n" in about else about.removesuffix(".")
    print(f"## {about}\n", flush=True)
    with tempfile.TemporaryDirectory(dir=arguments.shared) as folder:
        for item in suite.tables(Run(Path(folder), arguments.shared, arguments.quick, own)):
            items.append(item)
            if isinstance(item, Table):
                print((item if is_full else item.without_targets()).markdown(), flush=True)
    ran = machine.describe()
    if is_full:
        page.save_results(ROOT, name, about, items, ran)
    print(f"Took {time.monotonic() - start:.0f} s, {ran}.\n", file=sys.stderr)


def run_children(arguments: argparse.Namespace) -> list[str]:
    """Run each suite in a fresh process, so that none inherits threads or memory; list failures."""
    options = ["--quick"] if arguments.quick else []
    if arguments.data:
        data.read(arguments.data, arguments.metric)  # Refuse a bad file once, not in every suite.
        options += [f"--data={arguments.data.resolve()}", f"--metric={arguments.metric or ''}"]
    with tempfile.TemporaryDirectory(prefix="annidx-bench-") as shared:
        command = [sys.executable, "-m", "bench", f"--shared={shared}", *options]
        suites = arguments.suites or all_suites()
        env = machine.best_blas() | os.environ
        return [name for name in suites if subprocess.call([*command, name], cwd=ROOT, env=env)]


def main() -> None:
    arguments = parse_arguments()
    if arguments.shared:
        run_suite(arguments.suites[0], arguments)
        return
    failed = [] if arguments.page else run_children(arguments)
    if not (arguments.quick or arguments.data):
        print(f"Wrote {page.write_page(ROOT, all_suites())}", file=sys.stderr)
    if failed:
        raise BenchError(f"these suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    try:
        main()
    except (BenchError, InputError) as error:
        sys.exit(f"bench: {error}")
