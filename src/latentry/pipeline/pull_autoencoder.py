"""Copy the autoencoder out of the registry, as the diffusion recipe's first stage."""

from latentry import fileio
from latentry.console import say
from latentry.errors import UserError
from latentry.models.folder import copy_model
from latentry.models.saved import load_vae
from latentry.project import paths
from latentry.tracking.locate import model_folder
from latentry.tracking.ownership import check_name


def run() -> None:
    registered = fileio.read_json(paths.need(paths.REGISTERED, "register"))
    name, best = registered["name"], registered["best"]
    if best is None:
        raise UserError(
            f"Every version of {name} that fits these images has collapsed, so its latents would teach a denoiser "
            f"nothing. Follow the verdict's advice in {paths.PAGE}, and run again."
        )
    check_name(f"{name}-denoiser")
    with model_folder(f"models:/{name}/{best}") as folder:
        if len(load_vae(folder).latent_shape) != 3:
            raise UserError("A denoiser needs spatial latents. Set model.network to autoencoder-kl or conv-grid.")
        copy_model(folder, paths.AUTOENCODER)
    role = "the champion" if best == registered["champion"] else "the best for the current protocol and selection rule"
    say(f"Pulled {name} version {best}, {role}.")
