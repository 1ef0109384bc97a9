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
from latentry.config.recipes import recipe_params
from latentry.config.schema import MAX_EPOCHS, Params
from latentry.config.validation import hints
from latentry.project.paths import TEMPLATES

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
GENERATED = "<!-- Written by `make reference`. Edit the code, not this page. -->"
TYPES = {"integer": "whole number", "string": "text", "boolean": "true or false", "array": "list", "object": "mapping"}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤"}
# What a param is, where its line in the template of params.yaml has no comment, or one that needs the value beside it.
MEANINGS = {
    "objective.patchgan_width": "the channels of the discriminator's first layer",
    "objective.patchgan_layers": "how often the discriminator halves an image",
    "checks.min_images": "the fewest images that pass",
    "checks.max_blank_share": "the largest share of blank images that passes",
    "checks.max_unreadable_share": "the largest share of unreadable files that passes",
    "model.latent_size": "the values in a latent vector, or the channels of a spatial latent",
    "model.likelihood": "auto is bernoulli for binary pixels; for levels, logistic, or gaussian with autoencoder-kl",
    "model.downsample": "how many times smaller a side spatial latents are",
    "model.flow_steps": "the flow's masked transforms",
    "model.pseudo_inputs": "the VampPrior's learned images",
    "model.width": "of the network's layers",
    "model.pixelcnn_width": "of the PixelCNN's layers",
    "objective.cycles": "of the cyclical schedule",
    "objective.bound": "the ELBO, or the importance-weighted bound over objective.samples",
    "train.batch_size": "images in a step; null takes about 16,000 pixels, so that a step costs the same at any size",
    "train.clip_norm": "the largest norm of a gradient; null for no clipping",
    "train.device": "auto takes CUDA, then Apple's GPU, then the CPU",
    "train.epochs": f"at most {MAX_EPOCHS:,}, unless train.max_steps ends the run; 0 only with model.pretrained",
    "train.learning_rate": "at the peak of its schedule",
    "train.weight_decay": "of every parameter that has two or more axes",
    "train.adam_beta1": "the decay of Adam's first moment",
    "train.adam_beta2": "the decay of Adam's second moment",
    "selection.kl_budget": "the most KL that the rule allows, in nats",
    "selection.budget_per": "what selection.kl_budget is for",
    "tune.space": "lists and ranges to [search](../search.md) instead of those in the params' own places",
    "evaluate.nll_samples": "K, the importance samples per image in the NLL",
    "cluster.cpus_per_trial": "threads for each trial",
    "denoiser.width": "of the U-Net's layers",
    "denoiser.blocks": "at each stage of the U-Net",
    "denoiser.steps": "of training",
    "denoiser.learning_rate": "at the peak of its schedule",
}


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def comments():
    """The comment beside each key of the template, by dotted name."""
    text = "".join((TEMPLATES / name).read_text(encoding="utf-8") for name in ("params.yaml", "params-diffusion.yaml"))
    found, section = {}, ""
    for indent, key, rest in re.findall(r"(?m)^(  )?(\w+):(.*)$", text):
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
    said, new = comments(), recipe_params("quickstart", {}).replace({"tune.space": {}}).flat()

    def cells(name, hint, default):
        meaning = MEANINGS.get(name) or said.get(name, "")
        return [f"`{name}`", shown(default), allowed(TypeAdapter(hint).json_schema()), meaning]

    sections = {}
    for name, hint in hints(Params).items():
        default = REQUIRED if name == "tune.space" else new.get(name, {})
        sections.setdefault(name.partition(".")[0], []).append(cells(name, hint, default))
    absent = [f"`{name}` is {shown(value)}" for name, value in Params().flat().items() if new[name] != value]

    every = [SelectedComponent.of(kind, name, {}) for kind in KINDS if kind != "source" for name in built_ins(kind)]
    every += components(Params().replace({"model.hierarchy": 2, "model.pixelcnn": 1}))
    options = {}
    for one in every:
        for name, option in one.options.items():
            if name not in hints(Params):
                options.setdefault(tuple(cells(name, *option)), {})[f"`{one.name}`"] = None

    parts = [
        f"# Params\n\n{GENERATED}",
        "These are the keys of `params.yaml`, with their values in a new `quickstart` project. "
        "Where that has a list to [search](../search.md), this is its first entry. "
        f"In a file that leaves them out, {', '.join(absent)}, and `tune.space` is empty.",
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
        "[Choose components](../components.md) is the guide. Each of these params also takes "
        "[`module:Class`](../extend.md).",
        table(["Param", "Names"], kinds),
        "## Options of built-in components",
        "An option of a component that is not in use may stay in the file.",
        table(["Option", "Default", "Takes", "Meaning", "Of"], [[*row, ", ".join(of)] for row, of in options.items()]),
        "## What a component can need",
        "A component [lists these in its `needs`](../extend.md#what-any-component-can-declare).",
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
    note = "`dvc repro` runs those that are [stages](stages.md)."
    return [*parts, "## Commands without arguments", note, table(["Command", "Does"], plain)]


def pages():
    written = {"params.md": params_page(), "commands.md": commands_page()}
    return {FOLDER / name: "\n\n".join(parts) + "\n" for name, parts in written.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
