"""Writes docs/api.md from the signatures and docstrings of the public functions and classes."""

import inspect
import re
import sys
from functools import cached_property
from pathlib import Path

import cictm
import cictm_training

PAGE = Path(__file__).resolve().parents[1] / "docs/api.md"
INTRODUCTION = """# Python reference

Made from the docstrings by `Testing/make_api_reference.py`.
[Registering](usage.md#python) and the other commands' pages have examples.
"""


def reference():
    parts = [INTRODUCTION]
    for package in (cictm, cictm_training):
        objects = {name: getattr(package, name) for name in package.__all__}
        functions = {name: each for name, each in objects.items() if not inspect.isclass(each)}
        classes = {name: each for name, each in objects.items() if inspect.isclass(each)}
        for name, function in functions.items():
            parts += [
                f"## {package.__name__}.{name}\n",
                f"```python\n{call(name, function)}\n```\n",
                described(function),
            ]
            result = function.__annotations__.get("return")
            if inspect.isclass(result) and result.__module__.startswith("cictm") and result not in objects.values():
                parts += [f"**Returns** `{result.__name__}`. {described(result)}", members(result)]
        for name, each in classes.items():
            parts += [f"## {package.__name__}.{name}\n", described(each), members(each)]
    return "\n".join(filter(None, parts))


def call(name, function):
    """The signature without its annotations, and without `self`."""
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def described(thing):
    """A docstring as Markdown, with its sections Args and Raises as lists."""
    text = re.sub(r"\n {8}", " ", inspect.getdoc(thing))
    text = re.sub(r"^(Args|Raises|Returns):$", r"**\1**\n", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}(\w+): ", r"- `\1`: ", text, flags=re.MULTILINE) + "\n"


def members(kind):
    """A table of a class's public properties and methods, but for those that are for CICTM's own use."""
    rows = []
    for name, member in vars(kind).items():
        is_property = isinstance(member, property | cached_property)
        if name.startswith("_") or not (is_property or inspect.isfunction(member)):
            continue
        text = " ".join(inspect.getdoc(member).split())
        if "own use" not in text:
            rows.append(f"| `{name if is_property else call(name, member)}` | {text} |\n")
    return "".join(["| Member | Content |\n|---|---|\n", *rows]) if rows else ""


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
    sys.stdout.write(f"Wrote {PAGE.name}\n")
