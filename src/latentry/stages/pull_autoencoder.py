"""The diffusion recipe's first stage: copy the autoencoder out of the registry."""

import shutil

from latentry import project
from latentry.console import say
from latentry.errors import UserError
from latentry.models.saved import load_vae
from latentry.stages.locate import model_folder


def run() -> None:
    registered = project.read_json(project.need(project.REGISTERED, "register"))
    with model_folder(f"models:/{registered['name']}/{registered['champion']}") as folder:
        if len(load_vae(folder).latent_shape) != 3:
            raise UserError("A denoiser needs spatial latents. Set model.network to autoencoder-kl or conv-grid.")
        shutil.copytree(folder, project.AUTOENCODER, dirs_exist_ok=True)
    say(f"Pulled {registered['name']} version {registered['champion']}, the champion.")
