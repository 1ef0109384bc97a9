"""Gate a model against another, scoring both now on this project's validation images."""

import contextlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from latentry import fileio
from latentry.config.components import rule_metric
from latentry.data.prepared import Prepared
from latentry.data.seen import Seen, seen_in_training
from latentry.errors import UserError
from latentry.evaluation import paired
from latentry.evaluation.gate import Judgement, flaws, judge
from latentry.evaluation.selection import Rule
from latentry.models.saved import load_vae
from latentry.models.vae import VAE
from latentry.project import paths
from latentry.project.device import project_device
from latentry.project.inputs import read_inputs
from latentry.project.provenance import require_current_model
from latentry.tracking.locate import registered, resolved
from latentry.training.devices import memory_advice


class GatedModel(NamedTuple):
    title: str
    vae: VAE
    seen: Seen  # the validation images that it was trained on
    rules: list[Any]  # the tags of those that selected it, if that is known
    seed_noise: dict[str, Any] | None

    @property
    def weights(self) -> str:
        return str(self.vae.about["weights_sha256"])


def gate_models(
    baseline: str, candidate: str | None, tolerance: float | None, trust: bool, allow_identical: bool
) -> Judgement:
    home = paths.pipeline_folder()
    params, data = read_inputs(home)
    old = _open(baseline, home, data, trust)
    if not candidate:
        with contextlib.chdir(home):
            require_current_model(params, data)
    new = _open(candidate or str(paths.need(home / paths.MODEL, "train")), home, data, trust)
    if old.weights == new.weights:
        same = f"The candidate's weights are identical to those of {old.title}, so there is nothing to compare."
        if allow_identical:
            return Judgement(0, f"### latentry gate: identical weights\n\n{same}")
        if not (previous := _previous_holder(baseline)):
            raise UserError(f"{same}\nName another baseline, or add --allow-identical to let that pass.")
        old = _open(previous, home, data, trust)
        old = old._replace(title=f"{old.title}, which was {baseline} before the candidate")
    shape = data.split("validation")["images"].shape[1:]
    protocol, rule = paired.protocol_of(new.vae) | {"shape": list(shape)}, Rule.of(params, shape)
    for one in (new, old):
        try:
            paired.require_protocol(one.vae, protocol)
            if one.rules and rule.tag not in one.rules:
                raise UserError(f"it was selected by the {Rule.from_tag(one.rules[-1])}, and not by the {rule}")
            chosen = paired.unseen(one.seen, new.seen)
        except UserError as reason:
            raise UserError(f"Cannot compare with {one.title}: {reason}.") from None
    device = project_device(params)
    with memory_advice():
        theirs, ours = (paired.score(one.vae.to(device), params, data, chosen) for one in (old, new))
    described = metric.cls.descriptions(metric.name) if (metric := rule_metric(params)) else {}
    accepted, judged = (
        {
            "protocol": protocol,
            "selection": vars(rule),
            "descriptions": {key: asdict(description) for key, description in described.items()},
            "validation": scored.means | {"active_units": scored.active_units},
            "seed_noise": one.seed_noise,
        }
        for one, scored in ((old, theirs), (new, ours))
    )
    if found := flaws(accepted):
        raise UserError(f"{old.title} cannot be a baseline: {found[0]}. Name another.")
    note = f"Baseline: {old.title}. Both were scored on the same {chosen.sum():,} validation images."
    if not chosen.all():
        note += f" Left out: {(~chosen).sum():,} that one of them was trained on."
    if not (old.seen.complete and new.seen.complete):
        note += " Whether they were trained on any of the images scored is unknown."
    return judge(accepted, judged, tolerance, paired.margins(theirs, ours), note)


def _previous_holder(name: str) -> str | None:
    """Name the version that last had the alias in `name`, if that is NAME@ALIAS and it has moved."""
    if "@" not in name or Path(name).expanduser().exists():
        return None
    with registered(name) as (registry, holder):
        earlier = registry.earlier_holders(name.rpartition("@")[2])
    others = [one for one in earlier if one.tags["weights_sha256"] != holder.tags["weights_sha256"]]
    return f"models:/{registry.name}/{others[-1].version}" if others else None


def _open(name: str, home: Path, data: Prepared, trust: bool) -> GatedModel:
    with resolved(name) as (folder, origin):
        vae = load_vae(folder, trust)
    validation, trained_on = data.split("validation"), vae.trained_on
    if origin:
        with registered(f"{origin['name']}/{origin['version']}") as (registry, version):
            trained_on = registry.trained_on(version) if trained_on is None else trained_on
            seen = seen_in_training(validation, trained_on, vae.about)
            noise = json.loads(version.tags.get("seed_noise", "null"))
            return GatedModel(f"{registry.name} version {version.version}", vae, seen, registry.rules(version), noise)
    seen = seen_in_training(validation, trained_on, vae.about)
    if trained_on is None:
        if vae.about.get("protocol", {}).get("validation_images") != data.fingerprints["validation"]:
            raise UserError(
                f"{name} does not record its training images, so they cannot be left out of today's validation "
                "images. Give its registered name, NAME/VERSION: the registry has them."
            )
        seen = seen._replace(complete=True)  # these were its validation images too
    metrics = fileio.read_json(home / paths.METRICS) if (home / paths.METRICS).exists() else {}
    own = metrics.get("model", {}).get("weights_sha256") == vae.about["weights_sha256"]
    return GatedModel(name, vae, seen, [], metrics.get("seed_noise") if own else None)
