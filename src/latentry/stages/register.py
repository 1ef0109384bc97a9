"""register: bring MLflow's runs and registry into line with the project's files. It runs on every `dvc repro`."""

from functools import partial
from typing import Any

import numpy as np

from latentry import project
from latentry.console import say
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.protocol import mismatch
from latentry.evaluation.selection import Rule
from latentry.integrations import store
from latentry.integrations.promotion import challenge
from latentry.integrations.registry import CHAMPION, WEIGHTS_TAG, Registry, Scores, protocol_key
from latentry.integrations.tracking import Tracker, tracker
from latentry.models.folder import read_config
from latentry.params.file import read_params
from latentry.params.schema import Params
from latentry.record import Record
from latentry.reporting.words import findings
from latentry.stages.attempt import discard
from latentry.stages.winner import read_winner, replacements

TERMS = ("neg_elbo", "reconstruction", "kl")


def run() -> None:
    params, data = read_params(project.PARAMS), Prepared.open()
    metrics = project.read_json(project.need(project.METRICS, "evaluate"))
    if metrics["model"][WEIGHTS_TAG] != read_config(project.MODEL)[WEIGHTS_TAG]:
        raise UserError(f"{project.METRICS} describes other weights than {project.MODEL}. Run `dvc repro`.")
    protocol, name = metrics["protocol"], params.model_name
    with tracker(params.experiment) as runs:
        run_id = _complete_runs(runs, metrics)
        with store.lock():
            registry = Registry(runs.client, name, create=True)
            tags = {"pixels": protocol["pixels"], "verdict": metrics["verdict"]["state"]}
            version, new = registry.add(project.MODEL, run_id, data.digests("train"), tags)
            registry.set_scores(version, protocol_key(protocol), {term: metrics["validation"][term] for term in TERMS})
            rescore = partial(_rescore, registry, params, data, protocol)
            outcome = challenge(registry, version, protocol_key(protocol), Rule(**metrics["selection"]), rescore)
            champion = registry.resolve(CHAMPION)
    project.write_json(
        project.REGISTERED,
        {
            "name": name,
            "version": int(version.version),
            "champion": int(champion.version),
            "champion_sha256": champion.tags[WEIGHTS_TAG],
        },
    )
    discard("tune", "train", "train_2d")
    registered = f"Registered {name} version" if new else f"Nothing new to register: these weights are {name} version"
    lines = [
        *findings(metrics),
        replacements(params, read_winner(params)),
        f"{registered} {version.version}. {outcome}",
        f'Model:   latentry.load("models:/{name}@{CHAMPION}")',
        f"Report:  open {project.PAGE} in a browser",
        f"MLflow:  {store.scrub(store.shared_uri()) or project.command('ui')}",
    ]
    say("\n" + "\n".join(filter(None, lines)))


def _complete_runs(runs: Tracker, metrics: dict[str, Any]) -> str:
    """Any run can be missing: the store was deleted or was down, or the results came from DVC's cache."""
    if project.TRIALS.exists() and (records := [Record(**r) for r in project.read_json(project.TRIALS)]):
        runs.sync_all(*records)
    pictures = dict.fromkeys(sorted(project.FIGURES.glob("*.png")), "figures")
    if project.TRAINING_2D.exists():
        run_id = runs.sync(Record(**project.read_json(project.TRAINING_2D)))
        runs.attach(run_id, {}, {path: folder for path, folder in pictures.items() if path.name.startswith("plane")})
    run_id = runs.sync(Record(**project.read_json(project.need(project.TRAINING, "train"))))
    splits = ("train", "validation", "test")
    figures = {
        f"{split}_{key}": value for split in splits for key, value in metrics[split].items() if value is not None
    }
    files = {path: "" for path in (project.METRICS, project.PAGE, project.SEARCH_TABLE) if path.exists()}
    runs.attach(run_id, figures, files | pictures, {"verdict": metrics["verdict"]["state"]})
    return run_id


def _rescore(registry: Registry, params: Params, data: Prepared, protocol: dict[str, Any], champion: Any) -> Scores:
    from latentry.evaluation.bounds import elbo
    from latentry.models.saved import load_vae
    from latentry.training.hardware import pick_device

    with registry.fetched(champion) as folder:
        vae = load_vae(folder).to(pick_device(params.train.device))
    if differences := mismatch(vae.about["protocol"], protocol, ignore=("validation_images", "test_images")):
        raise UserError(f"its protocol differs ({differences})")
    if seen := int(np.isin(data.digests("validation"), registry.trained_on(champion)).sum()):
        raise UserError(f"it was trained on {seen:,} of these images")
    return elbo(vae, data.images("validation"), params.evaluate.elbo_samples).terms()
