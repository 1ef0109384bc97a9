"""The diffusion recipe's last stage: register the denoiser, tied to its autoencoder's version."""

from typing import NoReturn

from latentry import project
from latentry.console import say
from latentry.data.prepared import Prepared
from latentry.errors import UserError
from latentry.evaluation.selection import LossRule
from latentry.integrations import store
from latentry.integrations.ownership import own_registry
from latentry.integrations.promotion import update_champion
from latentry.integrations.registry import CHAMPION
from latentry.integrations.tracking import tracker
from latentry.models.folder import read_config
from latentry.params.file import read_params
from latentry.record import Record
from latentry.stages.attempt import discard


def run() -> None:
    params, data, config = read_params(project.PARAMS), Prepared.open(), read_config(project.DENOISER)
    metrics = project.read_json(project.need(project.DIFFUSION / "metrics.json", "diffusion generate"))
    parent = project.read_json(project.need(project.REGISTERED, "register"))
    if parent.get("best_sha256") != config["autoencoder"]:
        raise UserError("The denoiser was trained with an autoencoder that is no longer the best. Run `dvc repro`.")
    name = f"{params.model_name}-denoiser"
    values = {f"frechet_{key}": value for key, value in metrics["frechet"].items()}
    scores = {"loss": metrics["validation_loss"]}
    protocol = project.digest([config["autoencoder"], data.fingerprints["validation"]])
    with tracker(params.experiment) as runs:
        run_id = runs.sync(Record(**project.read_json(project.TRAINING_DENOISER)))
        files = dict.fromkeys(sorted(path for path in project.DIFFUSION.iterdir() if path.is_file()), "")
        runs.attach(run_id, values | {"validation_loss": scores["loss"]}, files)
        with store.lock():
            registry = own_registry(runs.client, name)
            tie = {
                "autoencoder": f"models:/{parent['name']}/{parent['best']}",
                "autoencoder_sha256": config["autoencoder"],
            }
            version, new = registry.add(project.DENOISER, run_id, data.digests("train"), tie)
            registry.set_scores(version, protocol, scores)
            outcome = update_champion(registry, version, protocol, LossRule(), _refuse)
    discard("denoiser")
    fits = outcome.champion and outcome.best and outcome.champion.version == outcome.best.version
    which = f"@{CHAMPION}" if fits else f"/{version.version}"
    if distances := metrics["frechet"]:
        listed = ", ".join(f"{key} {value:.2f}" for key, value in distances.items())
        say(f"\nFréchet distance to {metrics['protocol']['images']:,} test images: {listed}.")
    say(
        f"{'Registered' if new else 'Already registered:'} {name} version {version.version}, for {tie['autoencoder']}. "
        f"{outcome.text}\nSample:  {project.command(f'sample {name}{which}')}\n"
        f"Report:  open {project.DIFFUSION / 'index.html'} in a browser"
    )


def _refuse(champion: object) -> NoReturn:
    raise UserError("its loss was measured on other latents")
