"""register: bring MLflow's runs and registry into line with the project's files. It runs on every `dvc repro`."""

from functools import partial
from typing import Any

import numpy as np

from latentry import fileio
from latentry.config.schema import Params
from latentry.console import say
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.protocol import mismatch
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
from latentry.tracking.ownership import own_registry
from latentry.tracking.promotion import update_champion
from latentry.tracking.registry import CHAMPION, WEIGHTS_TAG, Registry, Scores, protocol_key
from latentry.tracking.runs import Tracker, tracker
from latentry.tracking.store_address import address

TERMS = ("neg_elbo", "reconstruction", "kl")
FEWEST_IMAGES = 10  # on fewer, a comparison is noise


def run() -> None:
    params, data = read_inputs()
    metrics = fileio.read_json(paths.need(paths.METRICS, "evaluate"))
    if metrics["model"][WEIGHTS_TAG] != read_config(paths.MODEL)[WEIGHTS_TAG]:
        raise UserError(f"{paths.METRICS} describes other weights than {paths.MODEL}. Run `dvc repro`.")
    protocol, name = metrics["protocol"], params.model_name
    with tracker(params.experiment) as runs:
        run_id = _complete_runs(runs, metrics)
        with store.lock():
            registry = own_registry(runs.client, name)
            tags = {"pixels": protocol["pixels"], "verdict": metrics["verdict"]["state"]}
            tags |= lineage_tags(read_config(paths.MODEL))
            recorded = read_trained_on(paths.MODEL)  # with those of its ancestors
            trained_on = data.digests("train") if recorded is None else recorded
            version, new = registry.add(paths.MODEL, run_id, trained_on, tags)
            rule = Rule(**metrics["selection"])
            scores = {term: metrics["validation"][term] for term in (*TERMS, rule.metric)}
            registry.set_scores(version, protocol_key(protocol), scores)
            rescore = partial(_rescore, registry, params, data, protocol)
            outcome = update_champion(registry, version, protocol_key(protocol), rule, rescore)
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
        f"MLflow:  {paths.command('ui') if address().database else address().uri}",
    ]
    say("\n" + "\n".join(filter(None, lines)))


def _complete_runs(runs: Tracker, metrics: dict[str, Any]) -> str:
    """Any run can be missing: the store was deleted or was down, or the results came from DVC's cache."""
    if paths.TRIALS.exists() and (records := [Record(**r) for r in fileio.read_json(paths.TRIALS)]):
        runs.sync_all(*records)
    figures = dict.fromkeys(sorted(paths.FIGURES.glob("*.png")), "figures")
    if paths.TRAINING_2D.exists():
        run_id = runs.sync(Record(**fileio.read_json(paths.TRAINING_2D)))
        runs.attach(run_id, {}, {path: folder for path, folder in figures.items() if path.name.startswith("plane")})
    run_id = runs.sync(Record(**fileio.read_json(paths.need(paths.TRAINING, "train"))))
    splits = ("train", "validation", "test")
    values = {f"{split}_{key}": value for split in splits for key, value in metrics[split].items() if value is not None}
    for name, own in metrics.get("baselines", {}).items():
        values |= {f"baseline_{name}_{key}": value for key, value in own.items() if value is not None}
    files = {path: "" for path in (paths.METRICS, paths.PAGE, paths.SEARCH_TABLE) if path.exists()}
    runs.attach(run_id, values, files | figures, {"verdict": metrics["verdict"]["state"]})
    return run_id


def _rescore(
    registry: Registry, params: Params, data: Prepared, protocol: dict[str, Any], champion: Any
) -> tuple[Scores, Scores | None]:
    from latentry.evaluation.rule_metric import rule_means
    from latentry.metrics.elbo import elbo
    from latentry.models.saved import load_vae
    from latentry.training.devices import pick_device

    device, samples = pick_device(params.train.device), params.evaluate.elbo_samples
    with registry.fetched(champion) as folder:
        vae = load_vae(folder).to(device)
    if differences := mismatch(vae.about["protocol"], protocol, ignore=("validation_images", "test_images")):
        raise UserError(f"its protocol differs ({differences})")
    images, seen = data.images("validation"), np.isin(data.digests("validation"), registry.trained_on(champion))
    rest, labels = images[~seen], data.labels("validation")[~seen]

    def scores(model: Any) -> Scores:
        return elbo(model, rest, samples).terms() | rule_means(model, params, rest, labels)

    if not seen.any():
        return scores(vae), None
    if len(rest) < FEWEST_IMAGES:
        raise UserError(f"it was trained on {seen.sum():,} of the {len(images):,} validation images")
    return scores(vae) | {"images": len(rest)}, scores(load_vae(paths.MODEL).to(device))
