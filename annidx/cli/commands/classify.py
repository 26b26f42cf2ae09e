"""The classifier's commands."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

from typer import Argument

import annidx
from annidx.cli import options, plots
from annidx.cli.commands import common
from annidx.cli.options import flag
from annidx.cli.output import Destination
from annidx.cli.terminal import print_table, progress, say
from annidx.errors import InputError
from annidx.files.layout import Layout
from annidx.files.options import ReadOptions, parse_numbers
from annidx.files.wording import Report, counted, listed, to_json
from annidx.files.writing import Row

if TYPE_CHECKING:
    from annidx.files.items import FileItems

_DEFAULT_K = 5
_ROWS_A_STEP = 2000

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="The folder of a model.")]
Scale = Literal["minmax", "standard"]
_LABEL_COLUMN = flag("The classes; by default label, class or target.", metavar="NAME")
_SCALE = flag("Put the columns on one scale.")


@dataclass(frozen=True)
class _Rules:
    """How a model searches, votes and rejects. Whatever is None stays as the model has it."""

    weights: Literal["uniform", "distance"] | None = flag("Votes count alike, or as 1/distance.")
    eps: float | None = options.EPS
    recall: float | None = options.RECALL
    reject_distance: float | None = flag(
        "Reject a row whose nearest neighbour is this far, once scaled."
    )
    reject_ties: bool | None = flag("Reject a tied vote.", "--reject-ties/--no-reject-ties")
    min_confidence: float | None = flag("Reject a winning share below this.")
    reject_label: str | None = flag(
        "What a rejected row gets; by default, nothing.", metavar="LABEL"
    )

    def apply(self, model: "annidx.KNNClassifier", classes: Any, **others: Any) -> None:
        if self.eps is not None or self.recall is not None:  # Either replaces both.
            model.eps, model.recall = 0.0, None
        others["reject_label"] = _like_classes(self.reject_label, classes)
        for name, value in (vars(self) | others).items():
            if value is not None:
                setattr(model, name, value)


class _Outcome(NamedTuple):
    rejected: bool
    known: bool
    """Whether the model has the row's true class."""
    right: bool


def train(
    file: options.File,
    path: ModelPath,
    rules: _Rules,
    reading: ReadOptions,
    label_column: str | None = _LABEL_COLUMN,
    k: int | None = flag("How many vote: 5, or 1 with --condense.", "-k", "--k", min=1),
    metric: str | None = options.METRIC,
    kind: str = options.KIND,
    dtype: options.DType | None = options.DTYPE,
    scale: Scale | None = _SCALE,
    edit: Literal["wilson", "repeated", "multiedit"] | None = flag(
        "First drop the rows that their neighbours contradict."
    ),
    edit_k: int = flag("How many vote in editing.", default=3, min=1),
    condense: Literal["fcnn", "hart"] | None = flag(
        "Then keep only the rows that the nearest-neighbour rule needs."
    ),
    max_error: float | None = flag(
        "Choose the reject rules so that at most this share of the answers is wrong.", min=0, max=1
    ),
    max_reject: float | None = flag(
        "Or so that they err least while rejecting at most this share.", min=0, max=1
    ),
    seed: int = flag("For editing and condensing.", default=0),
    overwrite: bool = options.OVERWRITE,
    threads: int | None = options.THREADS,
) -> None:
    """Train a nearest-neighbour classifier on a labelled file.

    \b
    Examples:
      annidx train people.csv people.model --label-column sex -k 3 --scale minmax
      annidx train parts.xlsx parts.model --reject-distance 0.4 --reject-ties
      annidx train digits.npz digits.model -k 10 --max-error 0.01
      annidx train digits.npz digits.model --edit wilson --condense fcnn
    """
    import numpy as np

    common.refuse_taken(path, overwrite)
    if has_target := max_error is not None or max_reject is not None:
        options.exactly_one({"--max-error": max_error, "--max-reject": max_reject})
        _refuse_beside_a_target(rules, edit, condense)
    items = common.read(file, reading, metric=metric, labels="required", label_column=label_column)
    vectors, labels = items.vectors, np.asarray(items.labels)
    space: dict[str, Any] = {"metric": items.metric, "scale": scale, "threads": threads}
    model = annidx.KNNClassifier(
        k or (1 if condense else _DEFAULT_K), kind=kind, dtype=dtype, **space
    )
    rules.apply(model, labels)
    with items.rows_as_lines(), progress("Training"):
        keep = np.arange(len(labels))
        if edit:
            keep = annidx.edit(vectors, labels, k=edit_k, method=edit, seed=seed, **space)
            say(f"Editing kept {counted(len(keep), 'row')}.")
            if not len(keep):
                raise InputError("editing left no rows to learn from")
        if condense:
            keep = annidx.condense(vectors, labels, among=keep, method=condense, seed=seed, **space)
            say(f"Condensing kept {counted(len(keep), 'row')}.")
        model.fit(vectors, labels, among=keep if edit or condense else None)
        if has_target:
            found = annidx.evaluate(vectors, labels, ks=[model.k], **space)
            chosen = found.thresholds(model.k, error=max_error, reject_rate=max_reject)
            vars(model).update(chosen)
            say("Chose --min-confidence {} --reject-distance {}".format(*chosen.values()))
        model.metadata = items.layout.to_metadata()
        model.save(path, overwrite=overwrite)
    classes = counted(len(model.classes_), "class", "classes")
    say(f"Trained {path} on {counted(len(keep), 'row')} of {classes}, with k = {model.k}.")


def predict(
    path: ModelPath,
    rules: _Rules,
    reading: ReadOptions,
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Rows to classify; - is standard input.")
    ] = None,
    vectors: list[str] | None = options.VECTORS,
    label_column: str | None = flag("True classes, to report the accuracy.", metavar="NAME"),
    k: int | None = flag("How many vote.", "-k", "--k", min=1),
    proba: bool = flag("Add each class's share of the vote.", "--proba", default=False),
    as_json: bool = options.JSON,
    output: Path | None = options.OUTPUT,
    form: options.OutputFormat | None = options.FORMAT,
    threads: int | None = options.THREADS,
) -> None:
    """Classify a vector, or each row of a file.

    Columns are matched by name to those of training, and options override the model's own.

    \b
    Examples:
      annidx predict people.model --vector 175,40
      annidx predict people.model visitors.csv --min-confidence 0.8 -o guesses.csv
    """
    options.exactly_one({"--vector": vectors, "a file": file})
    if file:
        file, path = common.file_then_folder(file, path)
    destination = Destination.choose(output, form, as_json, source=file)
    model = annidx.KNNClassifier.load(path)
    rules.apply(model, model.classes_, k=k, threads=threads)
    like = common.matching(model.index, Layout.from_metadata(model.metadata))
    if file:
        items = common.read(
            file, reading, queries=True, labels="optional", label_column=label_column, **like
        )
    else:
        items = common.typed_queries(vectors or [], reading, **like)

    outcomes = Counter[_Outcome]()
    with progress("Classifying") as report:
        rows = _predictions(model, items, proba, outcomes, report)
        _write(destination, rows, batch=bool(file) or len(items.vectors) > 1)
    if file:
        for line in _summary(outcomes, scored=items.labels is not None):
            say(line)


def evaluate(
    file: options.File,
    reading: ReadOptions,
    label_column: str | None = _LABEL_COLUMN,
    ks: str = flag(
        "The k to try, such as 1,3,5 or 1..15.", "-k", "--ks", default="1..15", metavar="LIST"
    ),
    metric: str | None = options.METRIC,
    scale: Scale | None = _SCALE,
    plot: Path | None = options.PLOT,
    as_json: bool = options.JSON,
    threads: int | None = options.THREADS,
) -> None:
    """Find the best k, by classifying each row with all the others.

    \b
    Example:
      annidx evaluate people.csv --label-column sex --scale minmax --plot error.png
    """
    import numpy as np

    picture, sizes = plots.plot_file(plot), parse_numbers(ks, "-k")
    items = common.read(file, reading, metric=metric, labels="required", label_column=label_column)
    possible = [k for k in sizes if k < len(items.vectors)] or sizes
    space: dict[str, Any] = {"metric": items.metric, "scale": scale, "threads": threads}
    with items.rows_as_lines(), progress("Evaluating"):
        found = annidx.evaluate(items.vectors, np.asarray(items.labels), ks=possible, **space)
    if picture:
        plots.plot_evaluation(picture, found)
    quantiles = {
        f"{share:.0%}": float(np.quantile(found.distances, share)) for share in (0.5, 0.95, 0.99)
    }
    rates = {name: getattr(found, name) for name in ("forced_error", "error", "reject_rate")}
    if as_json:
        facts = {"best_k": found.best_k, "bayes_bounds": found.bayes_bounds}
        print(to_json(facts | rates | {"nearest_distance": quantiles}))
        return
    print_table(
        ["k", "error, ties broken", "error, ties rejected", "reject rate"],
        [[k, *(f"{rate[k]:.2%}" for rate in rates.values())] for k in found.error],
    )
    print(f"\nBest k: {found.best_k}")
    print("Lowest possible error: {:.2%} to {:.2%}".format(*found.bayes_bounds))
    print("Nearest distance:", listed(f"{share} within {d:.4g}" for share, d in quantiles.items()))


def _refuse_beside_a_target(rules: _Rules, edit: str | None, condense: str | None) -> None:
    """The thresholds hold only for the model that was evaluated."""
    given = {
        "--min-confidence": rules.min_confidence is not None,
        "--reject-distance": rules.reject_distance is not None,
        "--reject-ties": rules.reject_ties,
        "--weights distance": rules.weights == "distance",
        "--edit": edit,
        "--condense": condense,
    }
    if clashing := [name for name, value in given.items() if value]:
        raise InputError(
            "--max-error and --max-reject choose the reject rules for an equal vote of all the "
            f"rows; leave out {listed(clashing)}"
        )


def _like_classes(label: str | None, classes: Any) -> Any:
    """The reject label, in the type of the classes."""
    if label is None:
        return None
    try:
        typed = int(label) if classes.dtype.kind in "iuf" else label
    except ValueError:
        raise InputError("the classes are whole numbers, so --reject-label must be one") from None
    if _spelling(typed) in map(_spelling, set(classes.tolist())):
        raise InputError(f"--reject-label {label} is one of the classes; choose another")
    return typed


def _spelling(label: object) -> str:
    """One for a class however a file writes it: 1 or 1.0, true or TRUE."""
    text = str(label)
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")


def _predictions(
    model: "annidx.KNNClassifier",
    items: "FileItems",
    proba: bool,
    outcomes: Counter[_Outcome],
    report: Report,
) -> Iterator[Row]:
    """A row for each query. `outcomes` counts how they fared."""
    count = len(items.vectors)
    ids = range(count) if items.ids is None else common.as_list(items.ids)
    share_names = [f"p({label})" for label in model.classes_.tolist()]
    classes = set(map(_spelling, model.classes_.tolist()))
    for step in common.in_steps(count, _ROWS_A_STEP, report):
        with items.rows_as_lines(step.start):
            decision = model.decide(items.vectors[step])
        guesses = zip(decision.labels.tolist(), decision.reasons.tolist(), strict=True)
        for at, (guess, reason) in enumerate(guesses):
            truth = None if items.labels is None else _spelling(items.labels[step.start + at])
            outcomes[_Outcome(bool(reason), truth in classes, truth == _spelling(guess))] += 1
            row = {
                "id": ids[step.start + at],
                "label": model.reject_label if reason else guess,
                "confidence": float(decision.proba[at].max()),
                "distance": float(decision.distances[at, 0]),
                "rejected": bool(reason),
                "reason": reason,
                "guess": guess,
            }
            if proba:
                row.update(zip(share_names, decision.proba[at].tolist(), strict=True))
            yield row


def _write(destination: Destination, rows: Iterable[Row], batch: bool) -> None:
    if destination.form == "npz":
        rows = list(rows)
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        if None in columns["label"]:  # An array has no empty cell; "guess" and "rejected" tell.
            del columns["label"]
        destination.write_arrays(columns)
    elif destination.form in ("json", "jsonl"):
        destination.write_records(rows, batch)
    else:
        destination.write_rows([], rows)


def _summary(outcomes: Counter[_Outcome], scored: bool) -> Iterator[str]:
    rejected = sum(count for outcome, count in outcomes.items() if outcome.rejected)
    opening = f"Classified {counted(outcomes.total(), 'row')}: {rejected:,} rejected"
    if not scored:
        yield f"{opening}."
        return
    answered = outcomes.total() - rejected
    right = outcomes[_Outcome(rejected=False, known=True, right=True)]
    accuracy = f" ({right / answered:.2%})" if answered else ""
    yield f"{opening}, {right:,} right{accuracy} of the {answered:,} answered."
    for known, name in (True, "Known"), (False, "Unknown"):
        some = {outcome: count for outcome, count in outcomes.items() if outcome.known == known}
        if total := sum(some.values()):
            refused = sum(count for outcome, count in some.items() if outcome.rejected)
            yield f"{name} classes: {refused:,} of {total:,} rejected ({refused / total:.2%})."
