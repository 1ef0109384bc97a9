"""Do the work of `latentry.fit`, `evaluate` and `score`. Images take the pipeline's path, in a scratch folder."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from latentry.anomaly.sources import Scoring
from latentry.config.combinations import check_combination, check_components
from latentry.config.recipes import recipe_params
from latentry.config.resolve import replaced_by_parent, require_parents_pixels, resolve_rule, with_parents_model
from latentry.config.schema import Params
from latentry.console import progress, say
from latentry.data.checks import require_checks
from latentry.data.dataset import DatasetReader, is_dataset
from latentry.data.fetched import Fetched
from latentry.data.good import defective
from latentry.data.manifest import build_manifest, leave_out, split_members
from latentry.data.opening import fetch, fetch_for_model, open_images, open_source, survey
from latentry.data.prepared import Prepared, write_prepared
from latentry.data.preprocessing import Preprocessing
from latentry.data.seen import seen_in_training
from latentry.data.source import SPLITS, Source
from latentry.data.sources.array import source_from_array
from latentry.errors import UserError
from latentry.evaluation.downloads import download_for_evaluation, download_for_training
from latentry.evaluation.splits import HeldOut, probe_metrics
from latentry.metrics.probe import can_probe
from latentry.models.folder import read_config, read_trained_on
from latentry.models.vae import VAE
from latentry.project.inputs import config_for, require_labels, training_split
from latentry.reporting.terminal import say_if_unconditional, show_training
from latentry.training.devices import memory_advice
from latentry.training.vae_run import VaeRun

Images = ArrayLike | torch.Tensor | str | os.PathLike[str] | torch.utils.data.Dataset


def fit(images: Images, recipe: str, changes: Mapping[str, Any], labels: ArrayLike | None) -> VAE:
    if changes.get("tune.trials"):
        raise UserError("latentry.fit does not search. Leave out tune.trials, or make a project with `latentry init`.")
    source_name = os.fspath(images) if isinstance(images, str | os.PathLike) else "images"
    params = recipe_params(recipe, {**changes, "tune.trials": 0, "data.source": source_name})
    parent = Path(params.train.init_from) if params.train.init_from else None
    if parent:
        params = _suit_parent(params, read_config(parent), changes)
    check_components(resolve_rule(params))
    if params.train.workers > 1:
        raise UserError(
            "train.workers needs Ray, which latentry.fit does not use. Make a project with `latentry init`."
        )
    with _opened(images, labels, params.data.model_dump()) as (source, scratch):
        fetch(source, params.data, scratch / "fetched", quiet=True)
        data = _prepare(Fetched.open(scratch / "fetched"), scratch / "prepared", params, parent)
        config = config_for(params, data, parent)
        counts = ", ".join(f"{len(data.split(split)['images']):,} {split}" for split in SPLITS)
        say(f"Images: {counts}, as {' x '.join(map(str, data.split('train')['images'].shape[1:]))}, {config.pixels}.")
        require_labels(config, data)
        if params.train.epochs != 0:
            download_for_training(resolve_rule(params))
        run = VaeRun.on(config, data, train=training_split(config, data, cache=None))
        say_if_unconditional(config, run.vae.classes)
        show_training(run, at_once=True)
        return run.finished_model(data).cpu()


def evaluate(
    vae: VAE, images: Images, changes: Mapping[str, Any], labels: ArrayLike | None, split: str | None
) -> dict[str, Any]:
    _require_model(vae, "evaluate")
    _require_batch(vae, images)
    if split not in (None, *SPLITS):
        raise UserError(f"`split` must be {', '.join(SPLITS)} or None, not {split!r}.")
    if others := [name for name in changes if not name.startswith("evaluate.")]:
        raise UserError(f"latentry.evaluate takes the params of the evaluate section alone, not {others[0]}.")
    check_components(params := Params().replace({**changes, "data.pixels": vae.pixels}))
    if params.evaluate.references:
        raise UserError("latentry.evaluate scores one model. For evaluate.references, make a project: `latentry init`.")
    download_for_evaluation(params)
    training = vae.training
    with _opened(images, labels) as (source, scratch), memory_advice(), ExitStack() as stack:
        stack.callback(vae.train, training)
        fetched = fetch_for_model(source, Preprocessing.of(vae.shape, vae.about), scratch)
        _say_unreadable(fetched)
        chosen = fetched.rows["split"] == SPLITS.index(split) if split else fetched.rows["status"] == 0
        if not chosen.any():
            raise UserError(f"None of these images is in the {split} split. Leave out `split` to score them all.")
        rows = slice(None) if chosen.all() else chosen
        numbers = vae.known_classes.matched(fetched.rows["label"][rows], fetched.classes)
        columns = fetched.columns(rows) | {"labels": numbers}
        if vae.network.patchwise:
            columns["defective"] = defective(fetched.rows["label"][rows], fetched.classes, vae.about["good_classes"])
        found = HeldOut(vae.eval(), columns, params).metrics() | _probe(vae, fetched, chosen)
    for name in params.evaluate.metrics:
        if name not in found:
            say(f"{name} is left out. It needs more images, their labels, or the training split that a project has.")
    if (seen := found["seen_in_training"]) is None:
        say("This model does not record its training images, so whether it was trained on some of these is unknown.")
    elif seen:
        say(f"The model was trained on {seen:,} of these {found['images']:,} images, so their metrics flatter it.")
        say('To score only those that `fit` held out, pass split="test".')
    return found


def _probe(vae: VAE, fetched: Fetched, chosen: np.ndarray) -> dict[str, Any]:
    """Fit a probe on the training split of the images, and score it on those of the `chosen` that are held out."""
    labels, held = fetched.rows["label"], chosen & (fetched.rows["split"] > 0)
    if vae.classes or not can_probe(labels, labels[held]):
        return {}
    train = np.where(build_manifest(fetched)["split"] == "train", labels, -1)  # without copies of held-out images
    held_out = {"images": fetched.images[held], "labels": labels[held]}
    return probe_metrics(vae, held_out, {"images": fetched.images, "labels": train})


def score(vae: VAE, images: Images, reference: Images | None, maps: bool = False) -> pd.DataFrame:
    def opened(given: Images) -> Source:
        named = isinstance(given, str | os.PathLike)
        _require_batch(vae, given)
        return open_images(str(given), stack) if named else _source(given, None, {}, stack)

    _require_model(vae, "score")
    with ExitStack() as stack, memory_advice():
        scoring = Scoring(vae, opened(images), None if reference is None else opened(reference))
        rows = [one.row._asdict() | ({"map": scoring.map_of(one)} if maps else {}) for one in scoring.files()]
    for line in [*scoring.results(), *scoring.notes()]:
        say(line)
    return pd.DataFrame(rows)


def _require_batch(vae: VAE, images: Images) -> None:
    """Refuse one image with its channels, which would pass for several grey ones."""
    shape, channels = tuple(getattr(images, "shape", ())), vae.shape[0]
    if len(shape) == 3 and (shape[2] == channels or shape[0] == channels > 1):
        raise UserError(f"An array of shape {shape} looks like one image. Give a batch, such as images[None].")


def _require_model(vae: object, function: str) -> None:
    if not isinstance(vae, VAE):
        raise UserError(
            f"latentry.{function} takes a model, not a {type(vae).__name__}. Open it with latentry.load first."
        )


@contextmanager
def _opened(
    images: Images, labels: ArrayLike | None, options: Mapping[str, Any] | None = None
) -> Iterator[tuple[Source, Path]]:
    with tempfile.TemporaryDirectory(prefix="latentry-") as scratch, ExitStack() as stack:
        yield _source(images, labels, options or {}, stack), Path(scratch)


def _source(images: Images, labels: ArrayLike | None, options: Mapping[str, Any], stack: ExitStack) -> Source:
    if not (isinstance(images, str | os.PathLike) or is_dataset(images)):
        return source_from_array(_array(images), None if labels is None else _array(labels))
    if labels is not None:
        raise UserError("`labels` goes with an array. A folder or a data set has its own, so leave it out.")
    if isinstance(images, str | os.PathLike):
        return open_source(os.fspath(images), stack, options)
    return survey(DatasetReader(images, options.get("columns") or {}), stack)


def _suit_parent(params: Params, parent: Mapping[str, Any], changes: Mapping[str, Any]) -> Params:
    """Replace the recipe's model, sampler, pixels and shape with the parent's, but keep what the caller gave."""
    for name, (own, theirs) in replaced_by_parent(params, parent["model"]).items():
        if name in changes:
            raise UserError(
                f"train.init_from has {name} {theirs}, so its weights do not fit {own}. Leave that param out."
            )
    inherited = {"data.pixels": parent["pixels"], "data.channels": parent["shape"][0], "data.size": parent["shape"][1:]}
    inherited["data.resize"] = parent.get("resize", "crop")
    if ":" not in (sampler := parent["model"].get("sampler", "prior")):  # a user's runs only if the caller names it
        inherited["model.sampler"] = sampler
    params = with_parents_model(params, parent["model"])
    params = params.replace({name: value for name, value in inherited.items() if name not in changes})
    require_parents_pixels(params.data.pixels, parent["pixels"])
    if params.objective.losses and not any(name.startswith("objective.losses") for name in changes):
        try:
            check_combination(params)
        except UserError:
            check_combination(params := params.replace({"objective.losses": {}}))
            say("The recipe's objective.losses do not suit the model of train.init_from, so it trains without them.")
    return params


def _array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    try:
        return np.asarray(values)
    except ValueError:
        raise UserError(
            "The images differ in size. Give them one size, or save them to a folder and give that."
        ) from None


def _prepare(fetched: Fetched, folder: Path, params: Params, parent: Path | None) -> Prepared:
    """Check and split the images, with the functions of the `validate` and `prepare` stages."""
    _say_unreadable(fetched)
    with progress("Looking for copies", total=1) as bar:
        manifest = build_manifest(fetched, bar.update)
    if parent:
        leave_out(manifest, seen_in_training(fetched.columns(), read_trained_on(parent), read_config(parent)))
    require_checks(manifest, fetched, params)
    write_prepared(folder, fetched, split_members(manifest))
    return Prepared.open(folder)


def _say_unreadable(fetched: Fetched) -> None:
    for path, status in zip(fetched.paths(), fetched.rows["status"], strict=True):
        if status and path not in fetched.masks:
            say(f"Left out {path}: {fetched.statuses[status]}")
