"""Keeps each suite's last results, and makes the benchmarks page from them."""

import json
import re
from dataclasses import asdict
from datetime import date
from importlib import metadata
from inspect import getdoc
from pathlib import Path
from sys import modules, version
from typing import Any

from threadpoolctl import threadpool_info

from bench.harness.report import Plot, Table, show
from bench.harness.sources import SOURCES

_NAMED_PACKAGES = {
    "numpy": "numpy",
    "numba": "numba",
    "faiss": "faiss-cpu",
    "hnswlib": "hnswlib",
    "pynanoflann": "pynanoflann",
    "pykdtree": "pykdtree",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "lancedb": "lancedb",
    "ray": "ray",
}


def describe_machine() -> str:
    """The processor, and the versions of what this process has used."""
    from cpuinfo import get_cpu_info

    import annidx

    cpu = get_cpu_info()
    simd = [flag for flag in ("avx2", "avx512f", "avx512_vnni") if flag in cpu.get("flags", ())]
    blas = {pool["architecture"] for pool in threadpool_info() if pool.get("architecture")}
    facts = [f"{cpu['count']} logical cores", *simd, *(f"{name} BLAS" for name in sorted(blas))]
    versions = [f"annidx {annidx.__version__}", f"Python {version.split()[0]}"] + [
        f"{package} {metadata.version(package)}"
        for module, package in _NAMED_PACKAGES.items()
        if module in modules
    ]
    processor = cpu.get("brand_raw", cpu["arch"])
    return f"{date.today()} on {processor} ({', '.join(facts)}), with {', '.join(versions)}"


def save_results(
    root: Path, suite: str, about: str, items: list[Table | Plot], machine: str
) -> None:
    record = {
        "about": about,
        "machine": machine,
        "tables": [asdict(item) for item in items if isinstance(item, Table)],
        "plots": [asdict(item) for item in items if isinstance(item, Plot)],
    }
    text = json.dumps(record, ensure_ascii=False, default=lambda scalar: scalar.item())
    (root / "bench/results").mkdir(parents=True, exist_ok=True)
    (root / f"bench/results/{suite}.json").write_text(text + "\n", "utf-8")


def write_page(root: Path, suites: list[str]) -> Path:
    """Write docs/benchmarks.md and its plots, from the results kept for these suites."""
    files = {suite: root / f"bench/results/{suite}.json" for suite in suites}
    records = {
        suite: json.loads(file.read_bytes()) for suite, file in files.items() if file.exists()
    }
    (root / "docs/figures").mkdir(parents=True, exist_ok=True)
    preface = Path(__file__).with_name("preface.md").read_text("utf-8")
    sets = "\n".join(f"| {name} | {getdoc(source)} |" for name, source in SOURCES.items())
    parts = [preface.format(targets=_targets(records), sets=sets)]
    for suite, record in records.items():
        parts.append(f"## {record['about']}\n")
        parts.append(f"`tools/bench {suite}`, run {record['machine']}.\n")
        parts += [Table(**table).markdown() for table in record["tables"]]
        for number, plot in enumerate(record["plots"], 1):
            figure = f"figures/bench-{suite}-{number}.png"
            Plot(**plot).draw(root / "docs" / figure)
            parts.append(f"### {plot['title']}\n\n![{plot['title']}]({figure})\n")
    page = root / "docs/benchmarks.md"
    page.write_text("\n".join(parts), "utf-8")
    return page


def _targets(records: dict[str, Any]) -> str:
    tables = [Table(**table) for record in records.values() for table in record["tables"]]
    targets = [(table.title, *target) for table in tables for target in table.targets()]
    missed = [
        f"- [{title}](#{_anchor(title)}), {which}: {show(target)}"
        for title, which, target in targets
        if not target["met"]
    ]
    summary = f"{len(targets) - len(missed)} of {len(targets)} targets are met."
    return "\n".join([f"{summary} These are missed:\n", *missed]) if missed else summary


def _anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
