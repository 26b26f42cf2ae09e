"""A program written against a release keeps working: its surface may only grow."""

import json

import pytest

from tests.release.surface import PARTS, RECORDS, parameters


def signature_breaks(old, new):
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in [each[1] for each in new]:
                yield f"{name} is gone"
        elif name not in now:
            yield f"{name} is gone"
        elif now[name][1] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is passed differently"
        elif kind != "KEYWORD_ONLY" and now[name][0] != place:
            yield f"{name} has moved"
        elif default not in (None, now[name][2]):
            yield f"{name} has another default"
    for name, kind, default in new:
        if default is None and not kind.startswith("VAR_") and name not in [p[0] for p in old]:
            yield f"{name} is new and required"


def breaks(old, new, path=""):
    for key, was in old.items():
        here = f"{path}/{key}"
        if key not in new:
            yield f"{here} is gone"
        elif key == "parameters":
            yield from (f"{path}: {fault}" for fault in signature_breaks(was, new[key]))
        elif isinstance(was, dict):
            yield from breaks(was, new[key], here)
        elif was != new[key] and (key, was) != ("required", True):
            yield f"{here} was {was!r}, and is {new[key]!r}"
    for key in new.keys() - old.keys():
        if isinstance(new[key], dict) and new[key].get("required") is True:
            yield f"{path}/{key} is new and required"


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("record", sorted(RECORDS.glob("*.json")), ids=lambda file: file.name)
def test_what_was_released_is_still_there(record, part):
    assert list(breaks(json.loads(record.read_text())[part], PARTS[part]())) == []


@pytest.mark.parametrize(
    ("function", "faults"),
    [
        (lambda a, b=1, d=0, *, e=0, c=2: 0, []),
        (lambda a, b=1: 0, ["c is gone"]),
        (lambda a, d=0, b=1, *, c=2: 0, ["b has moved"]),
        (lambda a, *, b=1, c=2: 0, ["b is passed differently"]),
        (lambda a, b=3, *, c=2: 0, ["b has another default"]),
        (lambda a, b=1, *, c=2, d: 0, ["d is new and required"]),
    ],
)
def test_a_changed_signature_is_noticed(function, faults):
    old = parameters(lambda a, b=1, *, c=2: 0)
    assert list(signature_breaks(old, parameters(function))) == faults


def test_a_changed_flag_is_noticed():
    old = {"-a": {"required": True}, "-b": {"default": "1"}, "-c": {}}
    new = {"-a": {"required": False}, "-b": {"default": "2"}, "-d": {"required": True}, "-e": {}}
    assert list(breaks(old, new)) == [
        "/-b/default was '1', and is '2'",
        "/-c is gone",
        "/-d is new and required",
    ]
