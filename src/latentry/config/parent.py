"""The params of a run that goes on from a saved model, its parent. Weights fit only the parent's `model` section."""

from collections.abc import Mapping
from typing import Any

from latentry.config.components import find, named
from latentry.config.schema import Model, Params
from latentry.config.validation import validated
from latentry.errors import UserError


def with_parents_model(params: Params, section: Mapping[str, Any]) -> Params:
    """With the parent's `model` section, which is then not searched. No code is imported that params do not name."""
    model = validated(Model, {**section, "sampler": params.model.sampler}, "model.")
    trusted = {name for _, name in named(params)}
    for kind, name in named(Params(model=model)):
        if name not in trusted:
            raise UserError(
                f"Going on from train.init_from would import and run {name!a}. If you trust that code, put it in the "
                f"working directory and set model.{kind} to that name. A saved model's code/ folder has a copy to read."
            )
    if params.model.conditional and not find("network", model.network).takes_classes:  # it is for the denoiser
        model = model.model_copy(update={"conditional": True})
    space = {key: entry for key, entry in params.tune.space.items() if key != "model"}
    return params.model_copy(update={"model": model}).replace({"tune.space": space})


def replaced_by_parent(params: Params, section: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The `model` params that the parent overrides, each with its own value and the parent's."""
    theirs = with_parents_model(params, section).flat("model")
    return {name: (own, theirs[name]) for name, own in params.flat("model").items() if own != theirs.get(name, own)}


def require_parents_pixels(pixels: str, parents: str) -> None:
    """The two kinds of binary pixels share a likelihood, and `auto` has yet to be settled."""
    if pixels != "auto" and (pixels == "levels") != (parents == "levels"):
        raise UserError(
            f"train.init_from was trained on `{parents}` pixels, not `{pixels}`. Set data.pixels to {parents}."
        )
