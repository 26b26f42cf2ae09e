"""Describes what programs can rely on: names, signatures, commands and routes.

To record a release, install it, and run `python -m tests.release.surface` in a folder that holds
only a link to `tests`. It refuses to replace a record.
"""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import annidx

RECORDS = Path(__file__).with_name("fixtures")
MODULES = ["", ".cli", ".langchain", ".llamaindex", ".plugins", ".ray", ".server", ".sklearn"]
# What the page on plug-ins gives out.
PLUGIN_NAMES = {
    "annidx.kinds.contract": "SEED Option require",
    "annidx.kernels.best": "Best LIMIT FOUND TIGHTENS DISCARDED DISTANCES BYTES new_best limit "
    "relax offer discard spend is_eligible measure finish_one finish",
}
# The package makes these itself, so how it does is private.
_MADE_BY_CALLS = {"Index", "ShardedIndex", "Evaluation"}


def _repr(value):
    return re.sub(r" at 0x\w+", "", repr(value))  # An address differs in every process.


def parameters(function):
    """Each is a name, a kind, and the default's repr or None."""
    signature = inspect.signature(getattr(function, "py_func", function))
    return [
        [each.name, each.kind.name, None if each.default is each.empty else _repr(each.default)]
        for each in signature.parameters.values()
    ]


def _is_ours(value):
    return value.__module__.partition(".")[0] == "annidx"


def _class(cls):
    ours = [base for base in cls.__mro__ if _is_ours(base)]
    members = {}
    for name in {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}:
        value = getattr(cls, name, None)
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        if name == "__init__" and cls.__name__ in _MADE_BY_CALLS:
            continue
        if not name.startswith("_"):
            members[name] = {"parameters": parameters(value)} if is_method else {}
        elif name in ("__init__", "__call__") and is_method:
            members[name] = {"parameters": parameters(value)}
        elif name in ("__len__", "__iter__", "__contains__", "__enter__", "__exit__"):
            members[name] = {}
    bases = {base.__name__ for each in ours for base in each.__bases__ if base is not object}
    return {"members": members, "bases": {name: {} for name in bases if name[0] != "_"}}


def _value(value):
    if inspect.isclass(value):
        return _class(value)
    if inspect.isfunction(getattr(value, "py_func", value)):
        return {"parameters": parameters(value)}
    return {"value": repr(value)} if isinstance(value, int | tuple) else {}


def names():
    modules = {f"annidx{name}": import_module(f"annidx{name}").__all__ for name in MODULES}
    for name in "annidx", "annidx.ray":
        modules[name] = [*modules[name], "open"]
    modules |= {name: given.split() for name, given in PLUGIN_NAMES.items()}
    return {
        module: {name: _value(getattr(import_module(module), name)) for name in listed}
        for module, listed in modules.items()
    }


def info():
    return {key: {} for key in annidx.create().info()}


def _choices(hint):
    if get_origin(hint) is Literal:
        return get_args(hint)
    return [choice for part in get_args(hint) for choice in _choices(part)]


def _command(command):
    hints = get_type_hints(command.callback)

    def meaning(each):
        return {
            "required": each.required,
            "default": repr(each.default),
            "values": each.nargs,
            "repeats": each.multiple,
            "variable": each.envvar,
            "choices": {choice: {} for choice in _choices(hints.get(each.name))},
        }

    arguments = [each for each in command.params if each.param_type_name == "argument"]
    return {str(place): meaning(each) for place, each in enumerate(arguments)} | {
        flag: meaning(each) | {"switch": each.is_flag}
        for each in command.params
        if each not in arguments
        for flag in (*each.opts, *each.secondary_opts)
    }


def commands():
    from typer.main import get_command

    from annidx.cli.app import app

    root = get_command(app)
    return {name: _command(command) for name, command in {"": root, **root.commands}.items()}


def routes():
    from annidx.server import create_app

    document = create_app(annidx.create(), writable=True).openapi()

    def fields(body):
        reference = body.get("content", {}).get("application/json", {}).get("schema", {})
        schema = document["components"]["schemas"].get(reference.get("$ref", "").split("/")[-1], {})
        return {
            name: {"required": name in schema.get("required", ()), "default": field.get("default")}
            for name, field in schema.get("properties", {}).items()
        }

    return {
        f"{method.upper()} {path}": {
            "request": fields(operation.get("requestBody", {})),
            "reply": {name: {} for name in fields(operation["responses"]["200"])},
        }
        for path, methods in document["paths"].items()
        for method, operation in methods.items()
    }


PARTS = {part.__name__: part for part in (names, info, commands, routes)}

if __name__ == "__main__":
    surface = {name: part() for name, part in PARTS.items()}
    with (RECORDS / f"release-{annidx.__version__}-surface.json").open("x") as file:
        print(json.dumps(surface, sort_keys=True), file=file)
