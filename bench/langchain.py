"""Semantic search through LangChain.

The example in LangChain's page, run as printed: all-MiniLM-L6-v2 embeds the docstrings of Python's
standard library, and the store is then reopened and asked for functions in other words.
"""

import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from annidx.langchain import AnnidxVectorStore
from bench.harness import BenchError, Run, Table
from bench.harness.truth import distances

PAGE = Path(__file__).parent.parent / "docs/reference/langchain.md"
SHOWN = 5

# Questions and the functions meant, model-labelled.
QUESTIONS = {
    "erase a folder and everything in it": "shutil.rmtree",
    "put a list in an unpredictable order": "random.shuffle",
    "pause the program for a while": "time.sleep",
    "does this year have a February 29th?": "calendar.isleap",
    "how much room is left on my drive": "shutil.disk_usage",
    "break a long paragraph into short lines": "textwrap.wrap",
    "largest number that divides both of two integers": "math.gcd",
    "the middle value of some measurements": "statistics.median",
}


def tables(run: Run) -> Iterator[Table]:
    example: dict[str, Any] = {}
    with contextlib.chdir(run.folder), contextlib.redirect_stdout(sys.stderr):
        exec(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[-1], example)
    model = example["store"].embeddings
    store = AnnidxVectorStore(model, path=run.folder / "library.annidx", writable=False)
    vectors = store.index.get([document.id for document in example["documents"]]).vectors

    rows, hits = [], 0
    for question, meant in QUESTIONS.items():
        found = store.similarity_search_with_score(question, SHOWN)
        truth = np.sort(distances("cosine", np.array(model.embed_query(question)), vectors))
        if not np.allclose([distance for _, distance in found], truth[:SHOWN], rtol=1e-9):
            raise BenchError(f"the answer to {question!r} is not that of a full scan")
        names = [document.id for document, _ in found]
        hits += meant in names
        rank = names.index(meant) + 1 if meant in names else None
        rows.append([question, f"`{meant}`", rank, f"`{names[0]}`"])
    yield Table(
        "Questions about the standard library",
        f"{len(vectors):,} docstrings. Each answer equals a full scan's. The questions and the "
        f"functions meant are model-labelled; a dash means not among the first {SHOWN}.",
        ["question", "meant", "its rank", "first answer"],
        rows,
    )
    if hits <= len(QUESTIONS) / 2:
        raise BenchError("most questions missed: the embeddings carry no meaning")
