"""register: bring MLflow's runs and registry into line with the project's files. It runs on every `dvc repro`."""

import json
from functools import partial
from typing import Any

from latentry import fileio
from latentry.config.schema import Params
from latentry.console import say
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.selection import Rule
from latentry.models.folder import read_config, read_trained_on
from latentry.project import paths
from latentry.project.inputs import read_inputs
from latentry.project.parent import lineage_tags
from latentry.project.resumable import discard
from latentry.record import Record
from latentry.reporting.terminal import findings
from latentry.search.winner import read_winner, replacements, summary
from latentry.tracking import store
from latentry.tracking.cards import write_cards
from latentry.tracking.logged_models import link
from latentry.tracking.ownership import own_registry
from latentry.tracking.promotion import leave_champion, update_champion
from latentry.tracking.pull_request import in_pull_request
from latentry.tracking.registry import CHAMPION, WEIGHTS_TAG, Registry, Scores, protocol_key
from latentry.tracking.runs import Tracker, tracker
from latentry.tracking.store_address import address
from latentry.tracking.views import runs_page, save_views

TERMS = ("neg_elbo", "reconstruction", "kl")


def run() -> None:
    params, data = read_inputs()
    metrics = fileio.read_json(paths.need(paths.METRICS, "evaluate"))
    if metrics["model"][WEIGHTS_TAG] != read_config(paths.MODEL)[WEIGHTS_TAG]:
        raise UserError(f"{paths.METRICS} describes other weights than {paths.MODEL}. Run `dvc repro`.")
    protocol, name = metrics["protocol"], params.model_name
    with tracker(params.experiment) as runs:
        run_id = _complete_runs(runs)
        with store.lock():
            registry = own_registry(runs.client, name)
            recorded = read_trained_on(paths.MODEL)  # with those of its ancestors
            trained_on = data.digests("train") if recorded is None else recorded
            version, new = registry.add(paths.MODEL, run_id, trained_on, _version_tags(metrics))
            if noise := metrics.get("seed_noise"):  # for the gate
                registry.tag(version, "seed_noise", json.dumps(noise))
            _attach_evaluation(runs, run_id, link(runs.client, version, run_id), metrics, data)
            rule = Rule(**metrics["selection"])
            if in_pull_request():
                outcome = leave_champion(registry, version)
            else:
                scores = {term: metrics["validation"][term] for term in (*TERMS, rule.metric)}
                registry.set_scores(version, protocol_key(protocol), scores)
                rescore = partial(_rescore, registry, params, data, protocol)
                outcome = update_champion(registry, version, protocol_key(protocol), rule, rescore)
            write_cards(registry, version, metrics)
        save_views(runs.client, runs.experiment, rule)
        page = address().uri.rstrip("/") + runs_page(runs.client, params.experiment)
    chosen: dict[str, Any] = {"name": name, "version": int(version.version)}
    for role, holder in {"champion": outcome.champion, "best": outcome.best}.items():
        chosen[role] = int(holder.version) if holder else None
        chosen[f"{role}_sha256"] = holder.tags[WEIGHTS_TAG] if holder else None
    fileio.write_json(paths.REGISTERED, chosen)
    which = f"@{CHAMPION}" if chosen["champion"] and chosen["champion"] == chosen["best"] else f"/{version.version}"
    discard("tune", "train", "train_2d")
    registered = f"Registered {name} version" if new else f"Nothing new to register: these weights are {name} version"
    lines = [
        *findings(metrics),
        summary(),
        replacements(params, read_winner(params)),
        f"{registered} {version.version}. {outcome.text}",
        f'Model:   latentry.load("models:/{name}{which}")',
        f"Report:  open {paths.PAGE} in a browser",
        f"MLflow:  {paths.command('ui') if address().database else page}",
    ]
    say("\n" + "\n".join(filter(None, lines)))


def _version_tags(metrics: dict[str, Any]) -> dict[str, str]:
    """For the UI's list of versions, where a score has the digest of its images beside it."""
    return lineage_tags(read_config(paths.MODEL)) | {
        "pixels": metrics["protocol"]["pixels"],
        "verdict": metrics["verdict"]["state"],
        "validation_neg_elbo": f"{metrics['validation']['neg_elbo']:.2f}",
        "validation_digest": metrics["protocol"]["validation_images"],
    }


def _complete_runs(runs: Tracker) -> str:
    """Any run can be missing: the store was deleted or was down, or the results came from DVC's cache."""
    if paths.TRIALS.exists() and (records := [Record(**r) for r in fileio.read_json(paths.TRIALS)]):
        runs.sync_all(*records)
    if paths.TRAINING_2D.exists():
        run_id = runs.sync(Record(**fileio.read_json(paths.TRAINING_2D)))
        runs.attach(run_id, {}, dict.fromkeys(sorted(paths.FIGURES.glob("plane*.png")), "figures"))
    return runs.sync(Record(**fileio.read_json(paths.need(paths.TRAINING, "train"))))


def _attach_evaluation(
    runs: Tracker, run_id: str, model_id: str | None, metrics: dict[str, Any], data: Prepared
) -> None:
    values = {
        split: {f"{split}_{key}": value for key, value in metrics[split].items() if value is not None}
        for split in ("validation", "test", "train")
    }
    values["train"] |= {"train_images": len(data.labels("train")), "train_images_scored": metrics["train"]["images"]}
    for name, own in metrics.get("baselines", {}).items():
        for key, value in own.items():
            if value is not None:
                values["test" if key.startswith("test_") else "validation"][f"baseline_{name}_{key}"] = value
    figures = dict.fromkeys(sorted(paths.FIGURES.glob("*.png")), "figures")
    files = {path: "" for path in (paths.METRICS, paths.PAGE, paths.SEARCH_TABLE) if path.exists()}
    runs.attach(run_id, values, files | figures, {"verdict": metrics["verdict"]["state"]}, model_id)


def _rescore(
    registry: Registry, params: Params, data: Prepared, protocol: dict[str, Any], champion: Any
) -> tuple[Scores, Scores | None]:
    from latentry.evaluation import paired
    from latentry.models.saved import load_vae
    from latentry.project.device import project_device

    device = project_device(params)
    with registry.fetched(champion) as folder:
        vae = load_vae(folder).to(device)
    paired.require_protocol(vae, protocol)
    chosen = paired.unseen(data, registry.trained_on(champion))
    theirs = paired.score(vae, params, data, chosen).means
    if chosen.all():
        return theirs, None
    ours = paired.score(load_vae(paths.MODEL).to(device), params, data, chosen).means
    return theirs | {"images": int(chosen.sum())}, ours
