"""Keeps each suite's last results, and makes the benchmarks page from them."""

import json
from dataclasses import asdict
from inspect import getdoc
from pathlib import Path

from bench.harness.report import Plot, Table
from bench.harness.sources import SOURCES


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
    parts = [preface.format(sets=sets)]
    for suite, record in records.items():
        parts.append(f"## {record['about']}\n")
        parts.append(f"`tools/bench {suite}`, run {record['machine']}.\n")
        parts += [Table(**table).without_targets().markdown() for table in record["tables"]]
        for number, plot in enumerate(record["plots"], 1):
            figure = f"figures/bench-{suite}-{number}.png"
            Plot(**plot).draw(root / "docs" / figure)
            parts.append(f"### {plot['title']}\n\n![{plot['title']}]({figure})\n")
    page = root / "docs/benchmarks.md"
    page.write_text("\n".join(parts), "utf-8")
    return page
