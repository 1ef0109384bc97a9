"""Resolve params.yaml's values into the frozen config of a run.

That settles each `auto` that depends on the objective or the images, and takes the `model` section from any parent:
the saved model that `train.init_from` names.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from latentry.config.components import built_ins, find, known_options, losses, model_components, named, sampler_of
from latentry.config.schema import Config, Model, Params
from latentry.config.validation import validated
from latentry.errors import UserError

ORIGIN = "origin.json"  # in the folder that holds a parent's copy: its entry in the lineage
MIN_IMAGES_FOR_KID = 3
SMALL_CROP, LARGE_CROP = 48, 64
FEW_IMAGES = 2000  # below this, even small images are cropped


def resolve(
    params: Params, train_shape: Sequence[int], validation_images: int, parent_folder: Path | None = None
) -> Config:
    """Return the config for training images of `train_shape`, (N, C, H, W).

    `params` have their `data.pixels`, and any parent's `model` section.
    """
    params = resolve_rule(params, can_score_samples=validation_images >= MIN_IMAGES_FOR_KID)
    space = dict(params.space)
    if "auto" in (crops := [params.train.crop, *space.get("train.crop", ())]):
        side = automatic_crop(train_shape[0], train_shape[1:]) if _takes_crops(params) else None
        params = params.replace({"train.crop": side}) if crops[0] == "auto" else params
        if isinstance(space.get("train.crop"), list):
            space["train.crop"] = [side if crop == "auto" else crop for crop in crops[1:]]
    if params.train.epochs == 0:  # nothing is trained, so nothing is built or precomputed for a loss term
        params = params.replace({"objective.losses": {}, "objective.reconstruction_weight": 1})
    return validated(Config, params.model_dump()).model_copy(update={"space": space, "parent_folder": parent_folder})


def resolve_rule(params: Params, can_score_samples: bool = True) -> Params:
    """Replace `selection.rule: auto` with the rule that judges what the objective trains for."""
    if params.selection.rule != "auto":
        return params
    terms = losses(params)
    if can_score_samples and any(term.cls.downloads for term in terms) and sampler_of(params.model).cls.fitted:
        rule = "sample_kid"
    elif also_metrics := [term.name for term in terms if term.name in built_ins("metric")]:
        rule = also_metrics[0]
    elif params.objective.bound == "iwae":
        rule = "nll"
    else:
        rule = "elbo" if params.selection.kl_budget is None else "distortion"
    return params.replace({"selection.rule": rule})


def _takes_crops(params: Params) -> bool:
    """Return whether the model, and every other that a search may try, takes a crop as it is."""
    choices = {
        name: params.space.get(f"model.{name}", ()) if params.tune.trials else () for name in ("network", "prior")
    }
    own = model_components(params.model, binary=False)
    networks = [own["network"].cls, *(find("network", name) for name in choices["network"])]
    priors = [own["prior"].cls, *(find("prior", name) for name in choices["prior"])]
    return all(network.has("takes_crops") for network in networks) and all(prior.any_size for prior in priors)


def automatic_crop(count: int, shape: Sequence[int]) -> int | None:
    """Choose the side of a crop. Crops add variety to a few images, and keep several in a batch when they are large."""
    side = max(shape[1:])
    if side > LARGE_CROP * 3 // 2:
        return LARGE_CROP
    return SMALL_CROP if side > LARGE_CROP or (side > SMALL_CROP and count < FEW_IMAGES) else None


def with_parents_model(params: Params, section: Mapping[str, Any]) -> Params:
    """Put a parent's `model` section in place of the params' own, except for the sampler, which is fitted anew.

    The section is then not searched. No code is imported that `params` do not name.
    """
    model = validated(Model, {**section, "sampler": params.model.sampler}, "model.")
    trusted = {name for _, name in named(params)}
    for kind, name in named(Params(model=model)):
        if name not in trusted:
            raise UserError(
                f"Going on from train.init_from would import and run {name!a}. If you trust that code, put it in the "
                f"working directory and set model.{kind} to that name. A saved model's code/ folder has a copy to read."
            )
    values = model.model_dump()
    if ":" in f"{section.get('sampler')}{model.sampler}":  # only a user's sampler has options
        known = {*Model.model_fields, *(name.removeprefix("model.") for name in known_options(Params(model=model)))}
        values = {key: value for key, value in values.items() if key in known} | sampler_of(params.model).arguments()
    if params.model.conditional and not find("network", model.network).takes_classes:  # it is for the denoiser
        values["conditional"] = True
    space = {name: entry for name, entry in params.space.items() if not name.startswith("model.")}
    return params.model_copy(update={"model": validated(Model, values, "model."), "space": space})


def replaced_by_parent(params: Params, section: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Return the `model` params that a parent's `section` overrides, each with its own value and the parent's."""
    theirs = with_parents_model(params, section).flat("model")
    return {name: (own, theirs[name]) for name, own in params.flat("model").items() if own != theirs.get(name, own)}


def require_parents_pixels(pixels: str, parents: str) -> None:
    """Refuse binary pixels for a parent of 256 levels, and the reverse. The two binary kinds share a likelihood."""
    if pixels != "auto" and (pixels == "levels") != (parents == "levels"):
        raise UserError(
            f"train.init_from was trained on `{parents}` pixels, not `{pixels}`. Set data.pixels to {parents}."
        )
