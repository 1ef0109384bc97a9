"""Fingerprint what DVC cannot see: each stage's results version, the user's code, and files outside the project."""

import sys
from pathlib import Path
from typing import NamedTuple

from latentry import fileio
from latentry.config.components import components, named, rule_metric
from latentry.config.file import read_params
from latentry.config.imports import code_of, import_object
from latentry.config.schema import Params
from latentry.data import location
from latentry.project import paths
from latentry.project.fetched_earlier import fetch_fingerprint, keep_for_fetch
from latentry.project.inputs import as_trained, parent_note


class Stage(NamedTuple):
    results_version: int  # raise it when the same inputs give other outputs, and DVC runs the stage again everywhere
    kinds: tuple[str, ...] = ()  # of the components that it runs


MODEL = ("network", "posterior", "prior", "likelihood")
# Each stage, by the name of its file in .stamps. Release 0.3.0's results are version 1.
STAGES = {
    "fetch": Stage(1),
    "validate": Stage(1),
    "prepare": Stage(1),
    "tune": Stage(1, (*MODEL, "loss")),
    "train": Stage(1, (*MODEL, "loss", "sampler")),
    "train_2d": Stage(1),
    "evaluate": Stage(2, (*MODEL, "sampler", "metric")),
    "report": Stage(2, (*MODEL, "sampler")),
    "latents": Stage(1, (*MODEL, "sampler")),
    "denoiser": Stage(2),
    "generate": Stage(2, (*MODEL, "sampler")),
}
SELECTING = ("tune", "train")  # these run the metric that selection.rule names
RULES_OF_OWN_SECTION = ("nll", "probe_accuracy")  # as rules, these metrics take no options from `evaluate`
READ_PARENT = ("validate", "tune", "train")


def write_fingerprints(params: Params) -> None:
    """Write each stage's file in .stamps: a line for its results version, and then `inputs_fingerprint`."""
    found = {stage: inputs_fingerprint(stage, params) for stage in STAGES}
    keep_for_fetch(params, found["fetch"])
    paths.FINGERPRINTS.mkdir(exist_ok=True)
    for stage, fingerprint in found.items():
        (paths.FINGERPRINTS / stage).write_text(f"{results_version(stage, params)}\n{fingerprint}\n")


def results_version(stage: str, params: Params) -> str:
    """Return the stage's results version, followed by that of each of its components that declares its own."""
    version, kinds = STAGES[stage]
    used = [one for one in components(as_trained(params)) if one.kind in kinds] if kinds else []
    own = [f"{one.name}={one.cls.results_version}" for one in used if hasattr(one.cls, "results_version")]
    return " ".join([str(version), *own])


def inputs_fingerprint(stage: str, params: Params) -> str:
    """Fingerprint the user's code and files that `stage` reads, for the params as params.yaml has them."""
    return fetch_fingerprint(params) if stage == "fetch" else users_fingerprint(stage, as_trained(params))


def stage_fingerprint(stage: str) -> tuple[str, str]:
    """Return the stage's results version and the fingerprint of its inputs, for the params in params.yaml."""
    params = read_params(paths.PARAMS)
    return results_version(stage, params), inputs_fingerprint(stage, params)


def users_fingerprint(stage: str, params: Params, without: tuple[str, ...] = ()) -> str:
    """Fingerprint the user's components that `stage` runs, but for the kinds `without`, and the weights it loads."""
    kinds = [kind for kind in STAGES[stage].kinds if kind not in without]
    own = [name for kind, name in named(params) if kind in kinds]
    rule = rule_metric(params) if stage in SELECTING else None
    if rule and ":" in rule.name:
        own.append(rule.name)

    models = list(params.evaluate.references) if "metric" in kinds else []
    if params.model.pretrained and "loss" in kinds:
        models.append(params.model.pretrained)
    parts: list[object] = [fileio.file_digest(file) for name in models for file in _model_files(location.find(name))]
    if stage in READ_PARENT and (note := parent_note(params)):
        parts.append(note["origin"]["weights_sha256"])
    if own:
        # `code_of` leaves out installed packages, of which the file that defines the class counts.
        files = {Path(sys.modules[import_object(name).__module__].__file__ or "") for name in own}
        parts += [code_of(own), sorted(file.read_text(encoding="utf-8") for file in files if file.suffix == ".py")]
    if rule and rule.name not in RULES_OF_OWN_SECTION:  # these stages do not list the evaluate section in dvc.yaml
        parts.append(rule.values)
    if stage == "denoiser" and params.model.conditional:  # which leaves a plain autoencoder as it was
        parts.append({"model.conditional": True})
    return fileio.digest(parts)


def _model_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path, *path.parent.glob("config.json")]
    folder = path if (path / "config.json").exists() else path / "vae"
    return [*sorted(folder.glob("*.safetensors")), *folder.glob("config.json")]
