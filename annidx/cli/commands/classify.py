"""The classifier's commands."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument

import annidx
from annidx.cli import class_reports, options, plots
from annidx.cli.class_reports import Outcome, spelling
from annidx.cli.commands import common
from annidx.cli.options import flag
from annidx.cli.output import Destination
from annidx.cli.terminal import print_table, progress, say
from annidx.errors import InputError, NotFittedError, needs_extra
from annidx.files.layout import Layout
from annidx.files.options import ReadOptions, parse_numbers
from annidx.files.wording import Report, counted, listed, to_json
from annidx.files.writing import Row

if TYPE_CHECKING:
    from annidx.cli.table_encoding import Encoding
    from annidx.files.items import FileItems

_DEFAULT_K = 5
_ROWS_A_STEP = 10_000
_FEW_CLASSES = 20

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="The folder of a model.")]
Scale = Literal["minmax", "standard"]
_SCALE = flag("Put the columns on one scale.")
Weights = Literal["uniform", "distance"]
_WEIGHTS = "Votes count alike, or as 1/distance."
_CLASS_WEIGHT = "Multiply each class's votes: balanced, or a JSON object by label."
_GROUP_COLUMN = flag("Rows with one value here are left out together.", metavar="NAME")


@dataclass(frozen=True)
class _Labelled:
    """Where a file's classes are."""

    label_column: str | None = flag(
        "The classes; by default label, class or target.", metavar="NAME"
    )
    many_classes: bool = flag(
        "Take the labels as classes even if they look like measurements or ids.",
        "--many-classes",
        default=False,
    )

    def read(
        self, file: Path, reading: ReadOptions, metric: str | None, group_column: str | None
    ) -> "tuple[FileItems, Encoding, list[Any] | None]":
        with needs_extra("cli"):
            from annidx.cli.model_tables import read_training
            from annidx.files.items import ReadRequest

        request = ReadRequest(
            reading, metric=metric, labels="required", label_column=self.label_column
        )
        items, encoding, groups = read_training(file, request, group_column)
        if not self.many_classes:
            _refuse_what_are_no_classes(items)
        return items, encoding, groups


@dataclass(frozen=True)
class _Rules:
    """How a model searches, votes and rejects. Whatever is None stays as the model has it."""

    weights: Weights | None = flag(_WEIGHTS)
    class_weight: str | None = flag(_CLASS_WEIGHT, metavar="WEIGHTS")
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
        others["class_weight"] = _class_weight(self.class_weight, classes)
        others["reject_label"] = _like_classes(self.reject_label, classes)
        for name, value in (vars(self) | others).items():
            if value is not None:
                setattr(model, name, value)


def train(
    file: options.File,
    path: ModelPath,
    labelled: _Labelled,
    rules: _Rules,
    reading: ReadOptions,
    k: int | None = flag("How many vote: 5, or 1 with --condense.", "-k", "--k", min=1),
    metric: str | None = options.METRIC,
    kind: str = options.KIND,
    dtype: options.DType | None = options.DTYPE,
    scale: Scale | None = _SCALE,
    edit: Literal["wilson", "repeated", "multiedit"] | None = flag(
        "First drop the rows that their neighbours contradict."
    ),
    edit_k: int | None = flag("How many vote in editing; by default 3.", min=1),
    condense: Literal["fcnn", "hart"] | None = flag(
        "Then keep only the rows that the nearest-neighbour rule needs."
    ),
    max_error: float | None = flag(
        "Choose the reject rules so that at most this share of the answers is wrong.", min=0, max=1
    ),
    max_reject: float | None = flag(
        "Or so that they err least while rejecting at most this share.", min=0, max=1
    ),
    hold_out: float | None = flag(
        "Set this share of the rows aside, to calibrate prediction sets.", min=0, max=1
    ),
    group_column: str | None = _GROUP_COLUMN,
    seed: int | None = flag("For editing, condensing and holding out; by default 0.", min=0),
    overwrite: bool = options.OVERWRITE,
    threads: int | None = options.THREADS,
) -> None:
    """Train a nearest-neighbour classifier on a labelled file.

    \b
    Examples:
      annidx train people.csv people.model --label-column sex -k 3 --scale minmax
      annidx train parts.xlsx parts.model --reject-distance 0.4 --reject-ties
      annidx train digits.npz digits.model -k 10 --max-error 0.01
      annidx train claims.csv claims.model -k 25 --class-weight balanced --hold-out 0.25
      annidx train digits.npz digits.model --edit wilson --condense fcnn
    """
    import numpy as np

    common.refuse_taken(path, overwrite)
    if has_target := max_error is not None or max_reject is not None:
        options.exactly_one({"--max-error": max_error, "--max-reject": max_reject})
        _refuse_beside_a_target(rules, edit, condense)
    if group_column and not (has_target or hold_out):
        raise InputError("--group-column goes with --max-error, --max-reject or --hold-out")
    if edit_k is not None and edit not in ("wilson", "repeated"):
        raise InputError("--edit-k goes with --edit wilson or --edit repeated")
    if seed is not None and not (edit or condense or hold_out):
        raise InputError("--seed goes with --edit, --condense or --hold-out")
    edit_k, seed = edit_k or 3, seed or 0
    items, encoding, groups = labelled.read(file, reading, metric, group_column)
    vectors, labels = items.vectors, np.asarray(items.labels)
    space: dict[str, Any] = {"metric": items.metric, "scale": scale, "threads": threads}
    model = annidx.KNNClassifier(
        k or (1 if condense else _DEFAULT_K), kind=kind, dtype=dtype, **space
    )
    rules.apply(model, labels, max_error=max_error, max_reject=max_reject)
    fitted, held = _split(len(labels), hold_out, groups, seed)
    X, y = (vectors[fitted], labels[fitted]) if len(held) else (vectors, labels)
    with items.rows_as_lines(), progress("Training"):
        with _numbered_as(fitted):
            keep = np.arange(len(y))
            if edit:
                keep = annidx.edit(X, y, k=edit_k, method=edit, seed=seed, **space)
                _say_all(class_reports.kept("Editing", y.tolist(), y[keep].tolist()))
                if not len(keep):
                    raise InputError("editing left no rows to learn from")
            if condense:
                before = y[keep].tolist()
                keep = annidx.condense(X, y, among=keep, method=condense, seed=seed, **space)
                _say_all(class_reports.kept("Condensing", before, y[keep].tolist()))
            own_groups = np.array(groups, object)[fitted] if groups and has_target else None
            model.fit(X, y, among=keep if edit or condense else None, groups=own_groups)
        if has_target:
            chosen = model.thresholds_
            say("Chose --min-confidence {} --reject-distance {}".format(*chosen.values()))
            facts = {label: (one.error, str(one)) for label, one in chosen.by_class.items()}
            _say_all(class_reports.by_class(facts))
            _fix_thresholds(model)
        if len(held):
            with _numbered_as(held):
                model.calibrate(vectors[held], labels[held])
            say(f"Calibrated prediction sets on {counted(len(held), 'held-out row')}.")
        model.metadata = items.layout.to_metadata() | encoding.to_metadata()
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
    set_error: float | None = flag(
        "Add a set of classes, which misses the true one at most this often.", min=0, max=1
    ),
    per_class: bool = flag("Keep --set-error within every class.", "--per-class", default=False),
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
    if label_column is not None and not file:
        raise InputError("--label-column can be used only with a file")
    if per_class and set_error is None:
        raise InputError("--per-class goes with --set-error")
    with needs_extra("cli"):
        from annidx.cli.model_tables import read_queries
        from annidx.cli.table_encoding import Encoding
        from annidx.files.items import ReadRequest

    model = annidx.KNNClassifier.load(path)
    _fix_thresholds(model)
    rules.apply(model, model.classes_, k=k, threads=threads)
    like = common.matching(index := model.index, Layout.from_metadata(model.metadata))
    encoding = Encoding.from_metadata(model.metadata)
    if file:
        wishes: dict[str, Any] = {"labels": "optional", "label_column": label_column}
        # A model from a frame may take the longitude first, and the reader gives it second.
        swaps = index.metadata["classifier"]["features"].get("longitude_first")
        if swaps:
            like["like"] = replace(like["like"], vector=like["like"].vector[::-1])
        items = read_queries(file, ReadRequest(reading, queries=True, **wishes, **like), encoding)
        if swaps and items.layout.named and items.layout.vector:
            items.vectors = items.vectors[:, ::-1]
    elif encoding.categories:
        raise InputError(f"the model has categories ({listed(encoding.categories)}): give a file")
    else:
        items = common.typed_queries(vectors or [], reading, **like)

    sets = None if set_error is None else _sets(model, items, set_error, per_class)
    outcomes = Counter[Outcome]()
    with progress("Classifying") as report:
        rows = _predictions(model, items, proba, sets, outcomes, report)
        _write(destination, rows, sets, batch=bool(file) or len(items.vectors) > 1)
    if file:
        _say_all(class_reports.predictions(outcomes, scored=items.labels is not None))


def evaluate(
    file: options.File,
    labelled: _Labelled,
    reading: ReadOptions,
    ks: str = flag(
        "The k to try, such as 1,3,5 or 1..15.", "-k", "--ks", default="1..15", metavar="LIST"
    ),
    metric: str | None = options.METRIC,
    scale: Scale | None = _SCALE,
    weights: Weights = flag(_WEIGHTS, default="uniform"),
    class_weight: str | None = flag(_CLASS_WEIGHT, metavar="WEIGHTS"),
    group_column: str | None = _GROUP_COLUMN,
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
    items, _, groups = labelled.read(file, reading, metric, group_column)
    labels, possible = np.asarray(items.labels), [k for k in sizes if k < len(items.vectors)]
    space: dict[str, Any] = {"metric": items.metric, "scale": scale, "threads": threads}
    space |= {"weights": weights, "class_weight": _class_weight(class_weight, labels)}
    with items.rows_as_lines(), progress("Evaluating"):
        found = annidx.evaluate(items.vectors, labels, ks=possible or sizes, groups=groups, **space)
    if picture:
        plots.plot_evaluation(picture, found)
    quantiles = {
        f"{share:.0%}": float(np.quantile(found.distances, share)) for share in (0.5, 0.95, 0.99)
    }
    rates = {name: getattr(found, name) for name in ("forced_error", "error", "reject_rate")}
    by_class = {f"{name}_by_class": getattr(found, f"{name}_by_class") for name in rates}
    if as_json:
        facts = {"best_k": found.best_k, "bayes_bounds": found.bayes_bounds}
        print(to_json(facts | rates | by_class | {"nearest_distance": quantiles}))
        return
    print_table(
        ["k", "error, ties broken", "error, ties rejected", "reject rate"],
        [[k, *(f"{rate[k]:.2%}" for rate in rates.values())] for k in found.error],
    )
    print(f"\nBest k: {found.best_k}")
    counts, at_best = Counter(labels.tolist()), [each[found.best_k] for each in by_class.values()]
    line = "{}: {:.2%} wrong, or {:.2%} wrong and {:.2%} rejected as ties"
    lines = {
        label: (error, line.format(counted(counts[label], "row"), *(of[label] for of in at_best)))
        for label, error in at_best[0].items()
    }
    print(*class_reports.by_class(lines), sep="\n")
    print("Lowest possible error: {:.2%} to {:.2%}".format(*found.bayes_bounds))
    print("Nearest distance:", listed(f"{share} within {d:.4g}" for share, d in quantiles.items()))


def _refuse_beside_a_target(rules: _Rules, edit: str | None, condense: str | None) -> None:
    """The thresholds hold only for the model that was evaluated."""
    given = {
        "--min-confidence": rules.min_confidence is not None,
        "--reject-distance": rules.reject_distance is not None,
        "--edit": edit,
        "--condense": condense,
    }
    if clashing := [name for name, value in given.items() if value]:
        raise InputError(
            "--max-error and --max-reject choose the reject rules for a vote of all the "
            f"rows; leave out {listed(clashing)}"
        )


def _refuse_what_are_no_classes(items: "FileItems") -> None:
    """Classes repeat. Measurements leave many values that occur once, and ids only such values."""
    counts = Counter(common.as_list(items.labels))
    lone = sum(count == 1 for count in counts.values())
    is_measured = all(re.fullmatch(r"[-+0-9.,eE ]+", str(label)) for label in counts)
    if len(counts) > _FEW_CLASSES and lone >= len(counts) * (0.1 if is_measured else 0.9):
        subject = f"the column {items.layout.label!r}" if items.layout.label else "the labels"
        raise InputError(
            f"{items.name}: there are {len(counts):,} different values in the {counts.total():,} "
            f"rows of {subject}, which look like {'measurements' if is_measured else 'ids'} and "
            "not like classes: name the classes with --label-column, or insist with --many-classes"
        )


def _split(count: int, share: float | None, groups: list[Any] | None, seed: int) -> tuple[Any, Any]:
    """The rows to fit, and the rows to hold out. A group goes to one side whole."""
    import numpy as np

    units = (
        np.unique(list(map(str, groups)), return_inverse=True)[1] if groups else np.arange(count)
    )
    held = np.random.default_rng(seed).permutation(units.max() + 1) < (share or 0) * (
        units.max() + 1
    )
    if share is not None and (held.all() or not held.any()):
        raise InputError(f"--hold-out {share:g} must leave some rows to fit and some to calibrate")
    return np.flatnonzero(~held[units]), np.flatnonzero(held[units])


@contextmanager
def _numbered_as(rows: Any) -> Iterator[None]:
    """Let errors in the block, which works on these rows alone, count the file's rows."""
    try:
        yield
    except InputError as error:
        raise error.renumbered(rows.item) from None


def _fix_thresholds(model: "annidx.KNNClassifier") -> None:
    """Make the rules that `fit` chose plain settings, which options can then override."""
    if model.max_error is not None or model.max_reject is not None:
        model.set_params(**model.thresholds_, max_error=None, max_reject=None)


def _say_all(lines: Iterable[str]) -> None:
    for line in lines:
        say(line)


def _class_weight(text: str | None, classes: Any) -> Any:
    if text is None or text == "balanced":
        return text
    given = options.parse_object(text, "--class-weight", '{"fraud": 20}')
    known = {spelling(label): label for label in set(classes.tolist())}
    if unknown := [name for name in given if spelling(name) not in known]:
        raise InputError(f"--class-weight names {unknown[0]!r}, not one of {listed(sorted(known))}")
    return {known[spelling(name)]: weight for name, weight in given.items()}


def _sets(model: "annidx.KNNClassifier", items: "FileItems", error: float, per_class: bool) -> Any:
    try:
        with items.rows_as_lines():
            return model.predict_set(items.vectors, error, per_class=per_class)
    except NotFittedError:
        raise InputError("--set-error needs a model that was trained with --hold-out") from None


def _like_classes(label: str | None, classes: Any) -> Any:
    """The reject label, in the type of the classes."""
    if label is None:
        return None
    try:
        typed = int(label) if classes.dtype.kind in "iuf" else label
    except ValueError:
        raise InputError("the classes are whole numbers, so --reject-label must be one") from None
    if spelling(typed) in map(spelling, set(classes.tolist())):
        raise InputError(f"--reject-label {label} is one of the classes; choose another")
    return typed


def _predictions(
    model: "annidx.KNNClassifier",
    items: "FileItems",
    proba: bool,
    sets: Any,
    outcomes: Counter[Outcome],
    report: Report,
) -> Iterator[Row]:
    """A row for each query. `outcomes` counts how they fared."""
    count = len(items.vectors)
    ids = range(count) if items.ids is None else common.as_list(items.ids)
    share_names = [f"p({label})" for label in model.classes_.tolist()]
    classes: dict[str | None, int] = {
        spelling(label): at for at, label in enumerate(model.classes_.tolist())
    }
    for step in common.in_steps(count, _ROWS_A_STEP, report):
        with items.rows_as_lines(step.start):
            decision = model.decide(items.vectors[step])
        guesses = zip(decision.labels.tolist(), decision.reasons.tolist(), strict=True)
        for at, (guess, reason) in enumerate(guesses):
            truth = None if items.labels is None else spelling(items.labels[step.start + at])
            chosen, place = None if sets is None else sets[step.start + at], classes.get(truth)
            covered = None if chosen is None else place is not None and bool(chosen[place])
            is_right = truth == spelling(guess)
            outcomes[Outcome(truth, place is not None, bool(reason), is_right, covered)] += 1
            row = {
                "id": ids[step.start + at],
                "label": model.reject_label if reason else guess,
                "confidence": float(decision.proba[at].max()),
                "distance": float(decision.distances[at, 0]),
                "rejected": bool(reason),
                "reason": reason,
                "guess": guess,
            }
            if chosen is not None:
                row["set"] = model.classes_[chosen].tolist()
            if proba:
                row.update(zip(share_names, decision.proba[at].tolist(), strict=True))
            yield row


def _write(destination: Destination, rows: Iterable[Row], sets: Any, batch: bool) -> None:
    if destination.form == "npz":
        rows = list(rows)
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        if None in columns["label"]:  # An array has no empty cell; "guess" and "rejected" tell.
            del columns["label"]
        destination.write_arrays(columns if sets is None else columns | {"set": sets})
    elif destination.form in ("json", "jsonl"):
        destination.write_records(rows, batch)
    else:
        destination.write_rows([], rows)
