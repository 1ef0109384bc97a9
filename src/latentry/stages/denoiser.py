"""The diffusion recipe's training stage."""

from latentry import project
from latentry.data.latents import read_latents
from latentry.data.prepared import Prepared
from latentry.models.denoiser import save_denoiser
from latentry.models.folder import read_config
from latentry.params.file import read_params
from latentry.params.schema import Train
from latentry.record import Record
from latentry.stages.attempt import attempt, provenance
from latentry.stages.fitting import run_course, tracked
from latentry.training.course import Course
from latentry.training.denoiser_task import MOST_EPOCHS, DenoiserTask


def run() -> None:
    params, data, config = read_params(project.PARAMS), Prepared.open(), read_config(project.AUTOENCODER)
    latents = [read_latents(project.LATENTS / f"{split}.npy", config) for split in ("train", "validation")]
    own = params.denoiser
    task = DenoiserTask(params, latents[0], latents[1], config["latents"]["mean"], config["latents"]["std"])
    train = Train(
        epochs=MOST_EPOCHS,
        max_steps=own.steps,
        learning_rate=own.learning_rate,
        weight_decay=0.05,
        clip_norm=1.0,
        device=params.train.device,
        precision=params.train.precision,
    )
    values = params.flat("seed", "data", "denoiser") | {"autoencoder_sha256": config["weights_sha256"]}
    with attempt("denoiser", [values, train.device, train.precision, data.fingerprint]) as current:
        name = f"denoiser: width={own.width} steps={own.steps} seed={params.seed}"
        record = Record(current.key, name, values, provenance("denoiser", data.fingerprint))
        with tracked(params.experiment, record, project.TRAINING_DENOISER) as runs:
            checkpoint = current.folder / "state.safetensors"
            run_course(Course([task], train, params.seed, checkpoint=checkpoint), record, runs)
            save_denoiser(task.denoiser, project.AUTOENCODER, project.DENOISER)
