"""train-2d: a small model with a 2-D latent, whose whole latent space can be drawn."""

from latentry import project
from latentry.data.prepared import Prepared
from latentry.integrations.ownership import check_name
from latentry.params.file import read_params
from latentry.params.schema import Data, Model, Params, Train
from latentry.stages.fitting import fit_vae

MOST_EPOCHS = 100
LARGEST_FOR_MLP, VALUES_PER_BATCH = 32 * 32, 200_000


def run() -> None:
    given, images = read_params(project.PARAMS), Prepared.open().images("train")
    check_name(given.model_name)
    small = images[0].size <= LARGEST_FOR_MLP
    params = Params(
        seed=given.seed,
        data=Data(given.data.source, given.data.pixels),
        model=Model("residual-mlp", 2, 128, 2) if small else Model("conv", 2, 16, 1),
        train=Train(
            MOST_EPOCHS,
            given.train_2d.steps,
            128 if small else max(4, min(32, VALUES_PER_BATCH // images[0].size)),
            optimiser="adam",
            learning_rate=4e-3,
            device=given.train.device,
        ),
    )
    fit_vae("train_2d", "2-D picture model", params, project.MODEL_2D, project.TRAINING_2D, {})
