"""Make a new project's params from a recipe, which is a set of changes to the template of params.yaml."""

import difflib
import re
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from latentry.config.components import components, option_values
from latentry.config.file import dump_with_comments, load_with_comments, load_yaml, parse
from latentry.config.resolve import resolve_rule
from latentry.config.schema import Params, with_changes
from latentry.config.validation import set_dotted
from latentry.errors import UserError

TEMPLATES = files("latentry") / "project" / "templates"
TEMPLATE = (TEMPLATES / "params.yaml").read_text("utf-8")
RECIPES = tuple(sorted(file.name.removesuffix(".yaml") for file in (TEMPLATES / "recipes").iterdir()))
# A new params.yaml has these, the params that its recipe or its user set, and the options of its components.
ALWAYS_WRITTEN = {
    "data": ("source", "pixels", "size", "resize", "channels", "crops"),
    "checks": ("max_unreadable_share",),
    "model": ("network", "latent_size", "width", "likelihood", "posterior", "prior", "sampler", "conditional"),
    "objective": ("beta", "schedule", "warmup", "losses"),
    "train": (
        *("epochs", "max_steps", "batch_size", "optimiser", "learning_rate", "weight_decay", "ema"),
        *("init_from", "device", "precision"),
    ),
    "train_2d": ("steps",),
    "selection": ("rule",),
    "tune": ("trials",),
    "evaluate": ("elbo_samples", "nll_samples", "metrics"),
    "registry": ("name", "promote"),
}
COMMENT_COLUMN = 29


def recipe_params(recipe: str, changes: Mapping[str, Any]) -> Params:
    """Return the params of a new project of this recipe, with `changes` by dotted name."""
    return parse(with_changes(Params().model_dump(), load_yaml(_changes_of(recipe)) | dict(changes)))


def recipe_text(recipe: str, changes: Mapping[str, Any]) -> str:
    """Return the params.yaml of a new project of this recipe, with `changes` by dotted name."""
    changes = {**load_with_comments(_changes_of(recipe)), **changes}
    params = parse(load_yaml(_text(changes, in_use={})))
    text = _text(changes, _options_in_use(params))
    text = re.sub(r"\n+(?=\w+:( +#.*)?$)", "\n\n", text, flags=re.MULTILINE)  # a blank line before each section
    return re.sub(r"(?m)^([^#\n'\"]*\S) +(# .*)$", lambda line: f"{line[1]:<{COMMENT_COLUMN - 1}} {line[2]}", text)


def _changes_of(recipe: str) -> str:
    """Return the text of the recipe's file."""
    if recipe not in RECIPES:
        near = difflib.get_close_matches(recipe, RECIPES, 1, 0)[0]
        raise UserError(f"There is no recipe {recipe!r}. The nearest is {near}; the others: {', '.join(RECIPES)}.")
    return (TEMPLATES / "recipes" / f"{recipe}.yaml").read_text("utf-8")


def _text(changes: Mapping[str, Any], in_use: Mapping[str, Any]) -> str:
    """Return the template with the options `in_use` and then `changes` set, without the params that are not needed."""
    values = load_with_comments(TEMPLATE)
    needed = {tuple(name.split(".")[:2]) for name in (*in_use, *changes)}
    needed |= {(section, key) for section, keys in ALWAYS_WRITTEN.items() for key in keys}
    for section in [name for name in values if name != "seed"]:
        for key in [key for key in values[section] if (section, key) not in needed]:
            del values[section][key]
        if not values[section]:
            del values[section]
    for name, value in {**in_use, **changes}.items():
        set_dotted(values, name, value)
    return dump_with_comments(values).rstrip() + "\n"


def _options_in_use(params: Params) -> dict[str, Any]:
    """Return the values of the built-in components' options, by dotted name."""
    try:
        built_in = [one for one in components(resolve_rule(params)) if ":" not in one.name]
    except UserError:  # the check of the params reports it, unless a user's module has yet to be put in place
        return {}
    read_by_posterior = [name for one in built_in if one.kind == "posterior" for name in one.cls.objective_params]
    values = option_values(built_in) | {
        f"objective.{name}": getattr(params.objective, name) for name in read_by_posterior
    }
    return {name: value for name, value in values.items() if name not in params.space}
