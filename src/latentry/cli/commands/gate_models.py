"""The gate against a model: both are scored now, on this project's validation images."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from latentry import fileio
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation import paired
from latentry.evaluation.gate import Judgement, flaws, judge
from latentry.evaluation.selection import Rule
from latentry.models.saved import load_vae
from latentry.models.vae import VAE
from latentry.project import paths
from latentry.project.device import project_device
from latentry.project.inputs import read_inputs
from latentry.tracking.locate import registered, resolved
from latentry.training.devices import memory_advice


class Contestant(NamedTuple):
    title: str
    vae: VAE
    trained_on: np.ndarray
    rules: list[Any]  # the tags of those that selected it, if that is known
    seed_noise: dict[str, Any] | None

    @property
    def weights(self) -> str:
        return str(self.vae.about["weights_sha256"])


def gate_models(
    baseline: str, candidate: str | None, tolerance: float | None, trust: bool, identical: bool
) -> Judgement:
    home = paths.pipeline_folder()
    params, data = read_inputs(home)
    old = _open(baseline, home, data, trust)
    new = _open(candidate or str(paths.need(home / paths.MODEL, "train")), home, data, trust)
    if old.weights == new.weights:
        same = f"The candidate's weights are identical to those of {old.title}, so there is nothing to compare."
        if identical:
            return Judgement(0, f"### latentry gate: identical weights\n\n{same}")
        raise UserError(
            f"{same}\nIf `register` has just promoted them, name the version before, or gate after `dvc repro "
            "evaluate`. If the change was not meant to alter the model, add --allow-identical."
        )
    shape = data.images("validation").shape[1:]
    protocol, rule = paired.protocol_of(new.vae) | {"shape": list(shape)}, Rule.of(params, shape)
    for one in (new, old):
        try:
            paired.require_protocol(one.vae, protocol)
            if one.rules and rule.tag not in one.rules:
                raise UserError(f"it was selected by the {Rule.from_tag(one.rules[-1])}, and not by the {rule}")
            chosen = paired.unseen(data, one.trained_on, new.trained_on)
        except UserError as reason:
            raise UserError(f"{one.title} is not comparable here: {reason}.") from None
    device = project_device(params)
    with memory_advice():
        theirs, ours = (paired.score(one.vae.to(device), params, data, chosen) for one in (old, new))
    accepted, judged = (
        {
            "protocol": protocol,
            "selection": vars(rule),
            "validation": scored.means | {"active_units": scored.active_units},
            "seed_noise": one.seed_noise,
        }
        for one, scored in ((old, theirs), (new, ours))
    )
    if found := flaws(accepted):
        raise UserError(f"{old.title} cannot be a baseline: {found[0]}. Name another.")
    left_out = f" Left out: {(~chosen).sum():,} that one of them was trained on." * (not chosen.all())
    note = f"Baseline: {old.title}. Both were scored on the same {chosen.sum():,} validation images.{left_out}"
    return judge(accepted, judged, tolerance, paired.margins(theirs, ours), note)


def _open(name: str, home: Path, data: Prepared, trust: bool) -> Contestant:
    with resolved(name) as (folder, origin):
        vae = load_vae(folder, trust)
    trained_on = vae.trained_on
    if origin:
        with registered(f"{origin['name']}/{origin['version']}") as (registry, version):
            trained_on = registry.trained_on(version) if trained_on is None else trained_on
            noise = json.loads(version.tags.get("seed_noise", "null"))
            return Contestant(
                f"{registry.name} version {version.version}", vae, trained_on, registry.rules(version), noise
            )
    if trained_on is None:
        if vae.about.get("protocol", {}).get("validation_images") != data.fingerprints["validation"]:
            raise UserError(
                f"{name} does not record its training images, so they cannot be left out of today's validation "
                "images. Give its registered name, NAME/VERSION: the registry has them."
            )
        trained_on = data.digests("validation")[:0]
    metrics = fileio.read_json(home / paths.METRICS) if (home / paths.METRICS).exists() else {}
    own = metrics.get("model", {}).get("weights_sha256") == vae.about["weights_sha256"]
    return Contestant(name, vae, trained_on, [], metrics.get("seed_noise") if own else None)
