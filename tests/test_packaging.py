"""The package works from a wheel, imports lightly, and keeps its layers."""

import ast
import os
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MODULES = sorted(path.relative_to(ROOT) for path in ROOT.glob("annidx/**/*.py"))
INNER_MODULES = [module for module in MODULES if module != Path("annidx/__init__.py")]

# From the bottom up. A part may import from its own layer and those below.
LAYERS = [
    {"errors"},
    {"jit"},
    {"kernels"},
    {"text"},
    {"payloads"},
    {"kinds"},
    {"plugins"},
    {"storage"},
    {"engine"},
    {"search"},
    {"api", "index"},
    {"classify"},
    {"files", "protocol"},
    {"client"},
    {"vector_stores"},
    {"cli", "server", "sklearn", "langchain", "llamaindex", "ray", "__main__"},
]
LEVEL = {part: level for level, layer in enumerate(LAYERS) for part in layer}
# Beside the public API, the ways in may use these rules, which hold no state of an index.
SHARED = (
    "annidx.errors.",
    "annidx.api.checks.columns.",
    "annidx.api.checks.vector_fields.check_declared.",
    "annidx.api.checks.vector_fields.unknown_field.",
    "annidx.api.coordinates.",
    "annidx.api.copies.",
    "annidx.api.fields.",
    "annidx.api.folders.",
    "annidx.api.lazy_reads.",
    "annidx.api.packed_column.",
    "annidx.api.readiness.",
    "annidx.api.searching.",
    "annidx.api.sparse_rows.",
    "annidx.api.sending.",
    "annidx.api.transactions.",
    "annidx.api.vector_field.",
    "annidx.kernels.blas.",
    "annidx.kernels.metrics.",
    "annidx.kernels.resources.",
    "annidx.kernels.threads.",
    "annidx.payloads.conversion.",
    "annidx.payloads.facets.",
    "annidx.payloads.frames.",
    "annidx.payloads.ordering.",
    "annidx.payloads.filter_parser.",
    "annidx.payloads.paths.",
    "annidx.payloads.projection.",
    "annidx.search.fusion.",
    "annidx.search.merging.",
    "annidx.search.options.",
    "annidx.search.pages.",
    "annidx.search.refining.",
    "annidx.search.request.",
    "annidx.search.results.as_batch.",
    "annidx.search.results.by_query.",
    "annidx.storage.system.",
)
ONLY_IMPORTERS = {
    "lmdb": {"storage"},
    "msgpack": {"storage"},
    "numba": {"jit", "kernels"},
    "llvmlite": {"jit", "kernels"},
}


def python(*arguments, cwd, path):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=cwd, env=environment, text=True
    )


def imports_of(module):
    """Every dotted name that a module imports, anywhere in it."""
    for node in ast.walk(ast.parse((ROOT / module).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def breaches(module):
    part = Path(module.parts[1]).stem
    is_way_in = LEVEL[part] > LEVEL["api"]
    for name in imports_of(module):
        package, target, *_ = [*name.split("."), None]
        if package != "annidx":
            allowed = part in ONLY_IMPORTERS.get(package, {part})
        elif target not in LEVEL:  # The public API, which is above everything that it is made of.
            allowed = is_way_in or target == "__version__"
        elif is_way_in and LEVEL[target] <= LEVEL["api"]:
            allowed = f"{name}.".startswith(SHARED)
        else:
            allowed = LEVEL[target] <= LEVEL[part]
        if not allowed:
            yield f"{module} imports {name}"


def test_imports_point_down():
    assert [breach for module in INNER_MODULES for breach in breaches(module)] == []


def test_no_imports_form_a_circle():
    def dotted(module):
        return ".".join(module.with_suffix("").parts).removesuffix(".__init__")

    known = set(map(dotted, INNER_MODULES))
    needs = {
        dotted(module): {
            name if name in known else name.rpartition(".")[0] for name in imports_of(module)
        }
        for module in INNER_MODULES
    }
    order = list(TopologicalSorter(needs).static_order())  # It raises an error that names a circle.
    assert order.index("annidx.engine.segment") < order.index("annidx.index")


def test_one_module_knows_the_operating_system():
    signs = r"sys\.platform|os\.(name|pread|pwrite|register_at_fork|kill)\b|fcntl|msvcrt|win32"
    knowing = [each for each in MODULES if re.search(signs, (ROOT / each).read_text("utf-8"))]
    assert knowing == [Path("annidx/storage/system.py")]


def test_importing_loads_nothing_heavy():
    program = "import sys; old = {*sys.modules}; import annidx; print(*{*sys.modules} - old)"
    loaded = {name.partition(".")[0] for name in python("-c", program, cwd=ROOT, path=ROOT).split()}
    assert loaded - sys.stdlib_module_names - {"numpy"} == {"annidx"}


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir", "--no-compile"]
    python("-m", "pip", "install", "-q", *offline, f"--target={folder}", ROOT, cwd=folder, path="")
    return folder


def test_the_wheel_holds_the_package_and_nothing_else(installed):
    assert (installed / "annidx/py.typed").exists()
    assert sorted(path.relative_to(installed) for path in installed.rglob("*.py")) == MODULES


def test_the_wheel_works_outside_the_checkout(installed, tmp_path):
    program = """
import annidx
annidx.build([[0, 0], [3, 4]], path="a.annidx", ids=["near", "far"], kind="flat").close()
distances, ids = annidx.open("a.annidx").search([0, 0], k=2)
print(annidx.__file__, *ids, *distances, sep="\\n")
"""
    printed = python("-c", program, cwd=tmp_path, path=installed).splitlines()
    assert printed == [str(installed / "annidx/__init__.py"), "near", "far", "0.0", "5.0"]
