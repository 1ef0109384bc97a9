"""diffusion register: register the denoiser, tied to its autoencoder's version."""

from typing import NoReturn

from latentry import fileio
from latentry.console import say
from latentry.data.seen import training_record
from latentry.errors import UserError
from latentry.evaluation.selection import LossRule
from latentry.models.folder import read_config
from latentry.project import paths
from latentry.project.inputs import read_inputs
from latentry.record import Record
from latentry.reporting.comparison import SAMPLE_SETS, copying_sentence, with_error
from latentry.tracking import store
from latentry.tracking.cards import write_cards
from latentry.tracking.logged_models import link
from latentry.tracking.ownership import own_registry
from latentry.tracking.promotion import update_champion
from latentry.tracking.registry import CHAMPION
from latentry.tracking.runs import tracker


def run() -> None:
    (params, data), config = read_inputs(), read_config(paths.DENOISER)
    metrics = fileio.read_json(paths.need(paths.DIFFUSION / "metrics.json", "diffusion generate"))
    parent = fileio.read_json(paths.need(paths.REGISTERED, "register"))
    if parent.get("best_sha256") != config["autoencoder"]:
        raise UserError("The denoiser was trained with an autoencoder that is no longer the best. Run `dvc repro`.")
    name = f"{params.model_name}-denoiser"
    values: dict[str, float] = {}
    for key, own in metrics.get("dinov2", {}).items():
        values |= {f"{metric}_{key}": value for metric, value in own.items()}
    scores = {"loss": metrics["validation_loss"]}
    given = [data.labels_fingerprint()] if "classes" in config else []
    protocol = fileio.digest([config["autoencoder"], data.fingerprints["validation"], *given])
    with tracker(params.experiment) as runs:
        run_id = runs.sync(Record(**fileio.read_json(paths.TRAINING_DENOISER)))
        files = dict.fromkeys(sorted(path for path in paths.DIFFUSION.iterdir() if path.is_file()), "")
        with store.lock():
            registry = own_registry(runs.client, name)
            tie = {
                "autoencoder": f"models:/{parent['name']}/{parent['best']}",
                "autoencoder_sha256": config["autoencoder"],
            }
            version, new = registry.add(paths.DENOISER, run_id, training_record(data.split("train")), tie)
            by_split = {"validation": {"validation_loss": scores["loss"]}, "test": values}
            runs.attach(run_id, by_split, files, model_id=link(runs.client, version, run_id))
            promotion = update_champion(
                registry, version, protocol, scores, LossRule(), _refuse, params.registry.promote
            )
            write_cards(registry, version, metrics)
    fits = promotion.champion and promotion.best and promotion.champion.version == promotion.best.version
    which = f"@{CHAMPION}" if fits else f"/{version.version}"
    if sets := metrics.get("dinov2"):
        listed = "".join(f"\n  {with_error(own, 'kid')} for {SAMPLE_SETS[key]}" for key, own in sets.items())
        say(f"\nKID to {metrics['protocol']['images']:,} test images:{listed}")
    say(copying_sentence(metrics))
    say(
        f"{'Registered' if new else 'Already registered:'} {name} version {version.version}, for {tie['autoencoder']}. "
        f"{promotion.text}\nSample:  {paths.command(f'sample {name}{which}')}\n"
        f"Report:  open {paths.DIFFUSION / 'index.html'} in a browser"
    )


def _refuse(champion: object) -> NoReturn:
    raise UserError("its loss was measured on other latents or labels")
