"""`make reference`: write the manual's params and commands pages from the code."""

import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import typer
from pydantic import TypeAdapter

from latentry.cli import app
from latentry.config.combinations import PROPERTIES
from latentry.config.components import KINDS, REQUIRED, SelectedComponent, built_ins, components
from latentry.config.file import MAX_BYTES, MAX_VALUES
from latentry.config.recipes import TEMPLATE
from latentry.config.schema import Params
from latentry.config.validation import hints

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
GENERATED = "<!-- Written by `make reference`. Edit the code, not this page. -->"
TYPES = {"integer": "whole number", "string": "text", "boolean": "true or false", "array": "list", "object": "mapping"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def comments():
    """Return the comment beside each key of the template, by dotted name."""
    found, section = {}, ""
    for indent, key, rest in re.findall(r"(?m)^(  )?(\w+):(.*)$", TEMPLATE):
        section = section if indent else key
        found[f"{section}.{key}" if indent else key] = rest.partition("# ")[2]
    return found


def allowed(schema):
    if "anyOf" in schema:
        return " or ".join(map(allowed, schema["anyOf"]))
    if "const" in schema:
        return f"`{schema['const']}`"
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    bounds = ", ".join(f"{sign} {schema[key]:,.12g}" for key, sign in BOUNDS.items() if key in schema)
    return TYPES.get(schema["type"], schema["type"]) + (bounds and f" ({bounds})")


def shown(value):
    return "" if value is REQUIRED else f"`{value if isinstance(value, str) else json.dumps(value)}`"


def params_page():
    said, defaults = comments(), Params().flat()

    def cells(name, hint, default):
        return [f"`{name}`", shown(default), allowed(TypeAdapter(hint).json_schema()), said[name]]

    sections = {}
    for name, hint in hints(Params).items():
        sections.setdefault(name.partition(".")[0], []).append(cells(name, hint, defaults.get(name, {})))

    every = [SelectedComponent.of(kind, name, {}) for kind in KINDS for name in built_ins(kind)]
    every += components(Params().replace({"model.hierarchy": 2, "model.pixelcnn": 1}))
    options = {}
    for one in every:
        for name, option in one.options.items():
            if name not in hints(Params):
                options.setdefault(tuple(cells(name, *option)), {})[f"`{one.name}`"] = None

    parts = [
        f"# Params\n\n{GENERATED}",
        "These are the keys of `params.yaml`, with the value that each has in a file that leaves it out. "
        "A new project's file has the common ones, those that its recipe sets, and the options of its components. "
        "Add any other to its section. To set one for a single experiment, write `dvc exp run -S +train.flip=true`: "
        "DVC wants the `+` for a key that the file lacks.",
        f"The file is YAML 1.2, of at most {MAX_BYTES >> 10} kB, and its aliases may expand to {MAX_VALUES:,} values. "
        "DVC reads the file before latentry can refuse it, so if `dvc repro` hangs at its start, run `latentry check`. "
        "It may have [sections of your own](../extend.md#add-a-stage-of-your-own).",
    ]
    for section, rows in sections.items():
        parts += [f"## `{section}`", table(["Param", "Default", "Takes", "Meaning"], rows)]
    named = {key: kind for key, kind in KINDS.items() if key != "source"}  # a source is chosen by its path
    kinds = [[f"`{kind.param}`", ", ".join(f"`{name}`" for name in built_ins(key))] for key, kind in named.items()]
    return [
        *parts,
        "## Built-in components",
        "[Choose components](../models.md#choose-components) is the guide. Each of these params also takes "
        "[`module:Class`](../extend.md).",
        table(["Param", "Names"], kinds),
        "## Options of built-in components",
        "An option of a component that is not in use may stay in the file.",
        table(["Option", "Default", "Takes", "Meaning", "Of"], [[*row, ", ".join(of)] for row, of in options.items()]),
        "## What a component can need",
        "A component [lists these in its `needs`](../extend.md#arguments-and-options).",
        table(["Property", "Means"], [[f"`{name}`", meaning] for name, meaning in PROPERTIES.items()]),
    ]


def commands(group, prefix="latentry"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def argument_row(param, hint):
    is_option = param.param_type_name == "option"
    names = ", ".join(f"`{name}`" for name in param.opts + param.secondary_opts) if is_option else f"`{word(param)}`"
    default = {"None": "", "False": "", "True": param.opts[0]}.get(str(param.default), str(param.default))
    choices = ", ".join(f"`{choice}`" for choice in get_args(hint) if get_origin(hint) is Literal)
    return [names, default and f"`{default}`", " ".join(filter(None, [param.help, choices and f"One of {choices}."]))]


def word(param):
    return (param.metavar or param.name.upper()) + "..." * (param.nargs == -1)


def commands_page():
    parts, plain = [f"# Commands\n\n{GENERATED}"], []
    for name, command in commands(typer.main.get_command(app)):
        if not command.params:
            plain.append([f"`{name}`", command.help])
            continue
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        usage = " ".join([name, *(word(one) if one.required else f"[{word(one)}]" for one in arguments)])
        types = get_type_hints(command.callback)
        rows = [argument_row(param, types[param.name]) for param in command.params]
        parts += [f"## `{usage}`", command.help, table(["Argument", "Default", "Meaning"], rows)]
    note = "`dvc repro` runs those that are [stages](files.md#stages)."
    return [*parts, "## Commands without arguments", note, table(["Command", "Does"], plain)]


def pages():
    written = {"params.md": params_page(), "commands.md": commands_page()}
    return {FOLDER / name: "\n\n".join(parts) + "\n" for name, parts in written.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
