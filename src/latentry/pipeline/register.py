"""register: bring MLflow's runs and registry into line with the project's files. It runs on every `dvc repro`."""

import json
from functools import partial
from typing import Any

from latentry import fileio
from latentry.config.components import rule_metric
from latentry.config.schema import Params
from latentry.console import say
from latentry.data.prepared import Prepared
from latentry.data.seen import seen_in_training, training_record
from latentry.evaluation.selection import Rule
from latentry.models.folder import read_config, read_trained_on
from latentry.project import paths
from latentry.project.fingerprints import stage_fingerprint
from latentry.project.inputs import lineage_tags, read_inputs
from latentry.project.provenance import require_current_metrics
from latentry.record import Record
from latentry.reporting.terminal import findings
from latentry.search.winner import read_records, read_winner, replacements, summary
from latentry.tracking import store
from latentry.tracking.cards import write_cards
from latentry.tracking.logged_models import link
from latentry.tracking.ownership import own_registry
from latentry.tracking.promotion import update_champion
from latentry.tracking.registry import CHAMPION, WEIGHTS_TAG, Registry, Scores, protocol_key
from latentry.tracking.runs import Tracker, tracker
from latentry.tracking.store_address import address
from latentry.tracking.views import KEEP_VIEW, runs_page, save_views

TERMS = ("neg_elbo", "reconstruction", "kl")
# What a run logs of metrics.json, beside the selection rule's metric and those in evaluate.metrics.
LOGGED = {
    "validation": (*TERMS, "bits_per_dim", "active_units", "psnr", "ssim", "probe_accuracy", "sample_kid"),
    "test": ("neg_elbo", "nll"),
}


def run() -> None:
    params, data = read_inputs()
    metrics = fileio.read_json(paths.need(paths.METRICS, "evaluate"))
    require_current_metrics(metrics, params, data)
    name, rule = params.model_name, Rule(**metrics["selection"])
    with tracker(params.experiment) as runs:
        run_id = _complete_runs(runs)
        with store.lock():
            registry = own_registry(runs.client, name)
            recorded = read_trained_on(paths.MODEL)  # with those of its ancestors
            trained_on = training_record(data.split("train")) if recorded is None else recorded
            version, new = registry.add(paths.MODEL, run_id, trained_on, _version_tags(metrics))
            if noise := metrics.get("seed_noise"):  # for the gate
                registry.tag(version, "seed_noise", json.dumps(noise))
            _attach_evaluation(runs, run_id, link(runs.client, version, run_id), metrics)
            scores = _scores(params, metrics)
            rescore = partial(_rescore, registry, params, data, metrics["protocol"])
            promotion = update_champion(
                registry, version, _scores_key(metrics, rule), scores, rule, rescore, params.registry.promote
            )
            write_cards(registry, version, metrics)
        save_views(runs.client, runs.experiment, rule)
        page = address().uri.rstrip("/") + runs_page(runs.client, params.experiment)
    chosen: dict[str, Any] = {"name": name, "version": int(version.version)}
    for role, holder in {"champion": promotion.champion, "best": promotion.best}.items():
        chosen[role] = int(holder.version) if holder else None
        chosen[f"{role}_sha256"] = holder.tags[WEIGHTS_TAG] if holder else None
    fileio.write_json(paths.REGISTERED, chosen)
    which = f"@{CHAMPION}" if chosen["champion"] and chosen["champion"] == chosen["best"] else f"/{version.version}"
    registered = f"Registered {name} version" if new else f"Nothing new to register: these weights are {name} version"
    lines = [
        *findings(metrics),
        summary(),
        replacements(params, read_winner(params)),
        f"{registered} {version.version}. {promotion.text}",
        f'Model:   latentry.load("models:/{name}{which}")',
        f"Report:  open {paths.PAGE} in a browser",
        f"MLflow:  {paths.command('ui')}" if address().database else f"MLflow:  {page}\n         {KEEP_VIEW}",
    ]
    say("\n" + "\n".join(filter(None, lines)))


def _version_tags(metrics: dict[str, Any]) -> dict[str, str]:
    """Return the tags for the UI's list of versions, where a score has the digest of its images beside it."""
    return lineage_tags(read_config(paths.MODEL)) | {
        "pixels": metrics["protocol"]["pixels"],
        "verdict": metrics["verdict"]["state"],
        "validation_neg_elbo": f"{metrics['validation']['neg_elbo']:.2f}",
        "validation_digest": metrics["protocol"]["validation_images"],
    }


def _complete_runs(runs: Tracker) -> str:
    """Log the runs that the store lacks, as when it was down or DVC's cache gave the results. Return the final's id."""
    if records := read_records():
        search_id = runs.sync_all(*records)
        runs.attach(search_id, {}, {path: "" for path in [paths.SEARCH_TABLE] if path.exists()})
    if paths.TRAINING_2D.exists() and (record := fileio.read_json(paths.TRAINING_2D)):
        run_id = runs.sync(Record(**record))
        runs.attach(run_id, {}, dict.fromkeys(sorted(paths.FIGURES.glob("plane*.png")), "figures"))
    return runs.sync(Record(**fileio.read_json(paths.need(paths.TRAINING, "train"))))


def _attach_evaluation(runs: Tracker, run_id: str, model_id: str | None, metrics: dict[str, Any]) -> None:
    chosen = [metrics["selection"]["metric"], *metrics.get("extra_metrics", ())]
    values = {
        split: {f"{split}_{key}": metrics[split][key] for key in (*keys, *chosen) if key in metrics[split]}
        for split, keys in LOGGED.items()
    }
    figures = dict.fromkeys(sorted(paths.FIGURES.glob("*.png")), "figures")
    files = {path: "" for path in (paths.METRICS, paths.PAGE) if path.exists()}
    verdict = metrics["verdict"]["state"]
    runs.attach(run_id, values, files | figures, {"verdict": verdict}, model_id)
    score = Rule(**metrics["selection"]).show(metrics["validation"])
    runs.describe(run_id, f"Validation {score}; verdict: {verdict}.", r"Validation .+; verdict: [^.]+\.")


def _scores(params: Params, metrics: dict[str, Any]) -> Scores:
    """Pick the validation metrics that the rule ranks by: the ELBO's terms, and all that the rule's metric gives."""
    keys = [*TERMS, *(metric.cls.descriptions(metric.name) if (metric := rule_metric(params)) else ())]
    return {key: metrics["validation"][key] for key in keys if key in metrics["validation"]}


def _scores_key(metrics: dict[str, Any], rule: Rule) -> str:
    """Key the scores by all that made them, so that a champion whose own are out of date is scored again."""
    if rule.metric in TERMS:  # `selfcheck` holds these the same in every release
        return protocol_key(metrics["protocol"])
    metric = metrics.get("made_by", {}).get("metric", "")
    return protocol_key(metrics["protocol"], metric=metric, evaluation=stage_fingerprint("evaluate")[0])


def _rescore(
    registry: Registry, params: Params, data: Prepared, protocol: dict[str, Any], champion: Any
) -> tuple[Scores, Scores | None]:
    """Score the champion on today's validation images, and the new model too if some had to be left out."""
    from latentry.evaluation import paired
    from latentry.models.saved import load_vae
    from latentry.project.device import project_device

    device = project_device(params)
    with registry.fetched(champion) as folder:
        vae = load_vae(folder).to(device)
    paired.require_protocol(vae, protocol)
    chosen = paired.unseen(seen_in_training(data.split("validation"), registry.trained_on(champion), vae.about))
    theirs = paired.score(vae, params, data, chosen).means
    if chosen.all():
        return theirs, None
    ours = paired.score(load_vae(paths.MODEL).to(device), params, data, chosen).means
    return theirs | {"images": int(chosen.sum())}, ours
