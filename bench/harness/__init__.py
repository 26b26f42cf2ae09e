"""What suites share: data, ground truth, timing and tables."""

from bench.harness.data import EMBEDDINGS, HIGH, LOW, Array, Dataset
from bench.harness.errors import BenchError
from bench.harness.report import Cell, Plot, Table, at_least, at_most
from bench.harness.run import Run
from bench.harness.timing import Searcher, Side, cost_of, race, time_modes, time_queries
from bench.harness.truth import K, check_answers, recall_of

__all__ = [
    "EMBEDDINGS",
    "HIGH",
    "LOW",
    "Array",
    "BenchError",
    "Cell",
    "Dataset",
    "K",
    "Plot",
    "Run",
    "Searcher",
    "Side",
    "Table",
    "at_least",
    "at_most",
    "check_answers",
    "cost_of",
    "race",
    "recall_of",
    "time_modes",
    "time_queries",
]
