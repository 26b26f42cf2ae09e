"""Each public call lists its parameters, its result and an example, and the examples run."""

import doctest
import inspect

import griffe
import numpy as np
import pytest

import annidx
import annidx.langchain
import annidx.llamaindex
import annidx.ray
import annidx.server

OF_PLUG_INS = {"Kind", "register_kind"}  # Their own page documents them, with examples.
MADE_BY_USERS = {"VectorField", "KNNClassifier", "AnnidxVectorStore"}


def own_methods(cls):
    """Less those that implement another library's interface, which that library documents."""
    theirs = [base for base in cls.__mro__ if not base.__module__.startswith("annidx")]
    for name in sorted({name for base in cls.__mro__ if base not in theirs for name in vars(base)}):
        is_public = name[0] != "_" and not any(name in vars(base) for base in theirs)
        is_public &= (cls, name) != (annidx.Items, "of")  # It is for the ways in.
        if is_public and inspect.isroutine(method := getattr(cls, name, None)):
            yield method


def public_calls():
    """Each call, after the class whose example its own example starts from."""
    names = (name for name in dir(annidx) if name[0] != "_" and not name.endswith("Error"))
    for public in (
        *(getattr(annidx, name) for name in names if name not in OF_PLUG_INS),
        *(annidx.server.serve, annidx.server.create_app),
        *(annidx.ray.build, annidx.ray.open, annidx.ray.ShardedIndex.warm),
        *(annidx.langchain.AnnidxVectorStore, annidx.llamaindex.AnnidxVectorStore),
    ):
        if not inspect.isclass(public) or public.__name__ in MADE_BY_USERS:
            yield [public]
        if inspect.isclass(public):
            yield from ([public, method] for method in own_methods(public))


each_call = pytest.mark.parametrize(
    "calls", list(public_calls()), ids=lambda calls: f"{calls[-1].__module__}.{calls[-1].__name__}"
)


@each_call
def test_parameters_and_result_are_listed(calls):
    call = calls[-1]
    parsed = griffe.Docstring(inspect.getdoc(call)).parse("google", warnings=False)
    sections = {section.kind.value: section.value for section in parsed}
    signature = inspect.signature(call.__init__ if inspect.isclass(call) else call)
    listed = [parameter.name.lstrip("*") for parameter in sections.get("parameters", [])]
    assert listed == [name for name in signature.parameters if name != "self"]
    assert ("returns" in sections) == (signature.return_annotation is not None)
    assert "examples" in sections


@each_call
def test_the_example_gives_what_it_shows(calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, report = "\n\n".join(map(inspect.getdoc, calls)), []
    names = {"annidx": annidx, "np": np}
    example = doctest.DocTestParser().get_doctest(text, names, calls[-1].__name__, None, 0)
    outcome = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert not outcome.failed, "".join(report)
