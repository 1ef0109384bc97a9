"""Record what made a result (params, code and data), and refuse a result that the project has moved on from."""

import getpass
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from latentry import fileio
from latentry.config.schema import PROBE, Params
from latentry.config.space import searched
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.models.folder import read_config
from latentry.project import paths
from latentry.project.fetched_earlier import changed_settings, fetch_fingerprint
from latentry.project.fingerprints import stage_fingerprint, users_fingerprint
from latentry.project.graph import output_of
from latentry.record import Record, logged_params, search_params

CHANGES = {
    "params": "the selection or evaluate params have",
    "code": "your code has",
    "data": "the images or their labels have",
}


def dvc_experiment() -> str:
    """Return the name of the `dvc exp run` that started this process, or an empty string."""
    return os.environ.get("DVC_EXP_NAME", "")


def run_tags(stage: str, data_fingerprint: str) -> dict[str, str]:
    """Return the tags that say who ran a stage, from which commit, with which code and on which images."""
    version, own_code = stage_fingerprint(stage)
    commit = output_of("git", "rev-parse", "--verify", "-q", "HEAD").strip()
    edited = output_of("git", "status", "--porcelain", "--ignored", "--", paths.PARAMS)
    tags = {
        "stage": stage,
        "data_fingerprint": data_fingerprint,
        "code_fingerprint": version,
        "own_code_fingerprint": own_code,
        "params_committed": "true" if commit and not edited else "false",
        "dvc_experiment": dvc_experiment(),
        "mlflow.user": _user(),
        "mlflow.source.git.commit": commit,
        "mlflow.source.name": f"latentry {stage.replace('_', '-')}",
    }
    return {name: value for name, value in tags.items() if value}


def _user() -> str:
    """Prefer git's name for the user, since in containers a whole team has one login."""
    if name := output_of("git", "config", "user.name").strip():
        return name
    with suppress(KeyError, OSError):  # the process's user id has no name
        return getpass.getuser()
    return ""


def made_by(params: Params, data: Prepared) -> dict[str, str]:
    """Return the fingerprints that metrics.json keeps of the params, the user's code and the data that made it.

    Values of the selection rule's metric compare only if `metric`, which built-in metrics of images lack, is equal.
    """
    record = {
        "params": fileio.digest(params.model_dump(include={"selection", "evaluate"}, exclude_defaults=True)),
        "code": users_fingerprint("evaluate", params),
        "data": fileio.digest(data.fingerprints_to_resume),
    }
    if params.selection.rule == PROBE:
        record["metric"] = fileio.digest([_labels(data, "train"), _labels(data, "validation")])
    elif ":" in params.selection.rule:
        code = users_fingerprint("evaluate", Params().replace({"selection.rule": params.selection.rule}))
        record["metric"] = fileio.digest([code, _labels(data, "validation")])
    return record


def _labels(data: Prepared, name: str) -> list[tuple[int, str]]:
    """Pair each labelled image's digest with its class, in an order that file names do not decide."""
    split = data.split(name)
    pairs = zip(split["digests"].tolist(), split["labels"].tolist(), strict=True)
    return sorted((digest, data.classes[label]) for digest, label in pairs if label >= 0)


def require_current_metrics(metrics: Mapping[str, Any], params: Params, data: Prepared) -> None:
    """Refuse a metrics.json that `evaluate` would not write for today's model, params, code and images."""
    if metrics.get("model", {}).get("weights_sha256") != read_config(paths.MODEL)["weights_sha256"]:
        raise UserError(f"{paths.METRICS} describes other weights than {paths.MODEL}. Run `dvc repro`.")
    now = made_by(params, data)
    for key, words in CHANGES.items():
        if metrics.get("made_by", now)[key] != now[key]:  # release 0.3.0 recorded the weights alone
            raise UserError(f"{paths.METRICS} is out of date: {words} changed since it was written. Run `dvc repro`.")


def require_current_model(params: Params, data: Prepared) -> None:
    """Refuse a models/vae that was searched for or trained with other params, code or images than today's."""
    training = Record(**fileio.read_json(paths.need(paths.TRAINING, "train")))
    space = searched(params)
    winner = {name: value for name, value in training.choice.items() if name in space}
    now, then = logged_params(params.replace(winner)), training.params
    # The other `data` params act through the images, which are compared below.
    now = {name: value for name, value in now.items() if name == "data.pixels" or not name.startswith("data.")}
    if then.get("train.crop") == "auto":  # release 0.3.0 logged it unresolved
        now.pop("train.crop", None)
    if space:
        records = fileio.read_json(paths.need(paths.TRIALS, "tune"))
        if not records:
            raise UserError(f"{paths.MODEL} was trained with tune.trials 0 or nothing to search. Run `dvc repro`.")
        if "own_code_fingerprint" in records[0]["tags"]:  # release 0.3.0 logged its lists in another form
            now, then = now | search_params(params), dict.fromkeys(search_params(params)) | records[0]["params"] | then
    for name, value in json.loads(json.dumps(now)).items():
        if then.get(name, value) != value:
            raise UserError(
                f"{paths.MODEL} was trained with {name} {json.dumps(then[name])}, and {paths.PARAMS} now has "
                f"{json.dumps(value)}. Run `dvc repro`."
            )
    fetched, source = fileio.read_json(paths.need(paths.FETCHED_FROM, "fetch")), fetch_fingerprint(params)
    if source.partition("\n")[0] not in fetched.values() or changed_settings(params, fetched):
        raise UserError("data.source or the data params have changed since the images were fetched. Run `dvc repro`.")
    if training.tags["data_fingerprint"] != data.fingerprint:
        raise UserError(f"{paths.MODEL} was trained on other images than {paths.PREPARED} has. Run `dvc repro`.")
    version, own_code = stage_fingerprint("train")
    # Another release may fingerprint the same code differently.
    if training.tags["code_fingerprint"] == version and training.tags.get("own_code_fingerprint", own_code) != own_code:
        raise UserError(
            f"Your code or its starting weights have changed since {paths.MODEL} was trained. Run `dvc repro`."
        )
