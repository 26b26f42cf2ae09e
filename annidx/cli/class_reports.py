"""What the classifier's commands say about each class."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from annidx.files.wording import counted, printable

_CLASSES_SHOWN = 50


class Outcome(NamedTuple):
    """How one row of `predict` fared."""

    truth: str | None
    known: bool
    """Whether the model has the row's true class."""
    rejected: bool
    right: bool
    covered: bool | None
    """Whether its set holds the true class. None if no sets were asked for."""


def spelling(label: object) -> str:
    """One for a class however a file writes it: 1 or 1.0, true or TRUE."""
    text = str(label)
    return text.lower() if text.lower() in ("true", "false") else text.removesuffix(".0")


def by_class(facts: Mapping[Any, tuple[float, str]]) -> Iterator[str]:
    """A line for each class, from how badly it fares and what to say. Of many, only the worst."""
    worst = set(sorted(facts, key=lambda label: -facts[label][0])[:_CLASSES_SHOWN])
    for label, (_, text) in facts.items():
        if label in worst:
            yield f"  {printable(str(label))}: {text}"
    if hidden := len(facts) - len(worst):
        yield f"  and {counted(hidden, 'class', 'classes')} that fare no worse"


def kept(step: str, before: Iterable[Any], after: Iterable[Any]) -> Iterator[str]:
    """From the labels of the rows that a step was given, and of those that it kept."""
    had, has = Counter(before), Counter(after)
    yield f"{step} kept {counted(has.total(), 'row')}."
    yield from by_class(
        {
            label: (-has[label] / had[label], f"{has[label]:,} of {had[label]:,}")
            for label in sorted(had)
        }
    )


def predictions(outcomes: Counter[Outcome], scored: bool) -> Iterator[str]:
    def count(among: Iterable[Outcome], **wanted: bool) -> int:
        chosen = (one for one in among if wanted.items() <= one._asdict().items())
        return sum(outcomes[one] for one in chosen)

    def describe(among: list[Outcome]) -> tuple[float, str]:
        rows, rejected = count(among), count(among, rejected=True)
        text = f"{counted(rows, 'row')}: {rejected:,} rejected"
        right, answered = count(among, rejected=False, right=True), rows - rejected
        if scored:
            accuracy = f" ({right / answered:.2%})" if answered else ""
            text += f", {right:,} right{accuracy} of the {answered:,} answered"
            if among and among[0].covered is not None:
                text += f", {count(among, covered=True) / rows:.2%} in their sets"
        return 1 - right / max(1, rows), text

    if scored:
        classes: dict[str, list[Outcome]] = {}
        for one in sorted(outcomes, key=lambda one: str(one.truth)):
            classes.setdefault(str(one.truth), []).append(one)
        yield "By true class:"
        yield from by_class({label: describe(among) for label, among in classes.items()})
    yield f"Classified {describe(list(outcomes))[1]}."
    for known, name in (True, "Known"), (False, "Unknown"):
        if scored and (total := count(outcomes, known=known)):
            refused = count(outcomes, known=known, rejected=True)
            yield f"{name} classes: {refused:,} of {total:,} rejected ({refused / total:.2%})."
