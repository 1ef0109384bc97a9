"""A recipe is a set of changes to the template of params.yaml."""

import difflib
from collections.abc import Mapping
from functools import cache
from typing import Any

from ruamel.yaml import YAML

from latentry.config.file import load_yaml, parse
from latentry.config.schema import Params, with_changes
from latentry.errors import UserError
from latentry.project.paths import TEMPLATES

RECIPES = tuple(YAML(typ="safe").load(TEMPLATES / "recipes.yaml"))


def require_recipe(recipe: str) -> None:
    if recipe not in RECIPES:
        near = difflib.get_close_matches(recipe, RECIPES, 1, 0)[0]
        raise UserError(f"There is no recipe {recipe!r}. The nearest is {near}; the others: {', '.join(RECIPES)}.")


def recipe_params(recipe: str, changes: Mapping[str, Any]) -> Params:
    """The params of a new project, with `changes`."""
    require_recipe(recipe)
    template, recipes = (load_yaml((TEMPLATES / name).read_bytes()) for name in ("params.yaml", "recipes.yaml"))
    return parse(with_changes(Params().model_dump() | template, (recipes[recipe] or {}) | dict(changes)))


@cache
def template_defaults() -> dict[str, Any]:
    """What each param of the template is in a file that leaves it out, by dotted name."""
    new = recipe_params("quickstart", {}).replace({"tune.space": {}})
    return new.flat() | Params().flat() | {"objective.losses": {}}
