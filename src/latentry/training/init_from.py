"""Go on from a saved model, the parent that `train.init_from` names: its weights, lineage and training images."""

import numpy as np
import safetensors.torch

from latentry import fileio
from latentry.components.distributions import seeded
from latentry.config.resolve import ORIGIN, require_parents_pixels
from latentry.config.schema import Config, Shape
from latentry.data.seen import current_record, training_record
from latentry.data.split import Split
from latentry.errors import UserError
from latentry.models.build import build_vae
from latentry.models.classes import NO_CLASSES, Classes
from latentry.models.folder import WEIGHTS, read_config, read_trained_on
from latentry.models.migrations import current_names
from latentry.models.vae import VAE


def load_parent(params: Config, shape: Shape, classes: Classes = NO_CLASSES) -> VAE:
    """Return a model with the weights, lineage and training images of the parent that `params` were resolved with."""
    if (folder := params.parent_folder) is None:
        raise UserError("train.init_from has not been looked up. Run `latentry check` first.")
    config = read_config(folder)
    require_parents_pixels(params.pixels, config["pixels"])
    channels, height, width = theirs = tuple(config["shape"])
    misfit = UserError(
        f"train.init_from takes images of {' x '.join(map(str, theirs))}, not {' x '.join(map(str, shape))}. "
        + (f"Set data.channels to {channels}." if channels != shape[0] else f"Set data.size to [{height}, {width}].")
    )
    with seeded(params.seed):
        vae = build_vae(
            params.model,
            shape,
            params.pixels,
            config.get("network_settings"),
            classes=classes if Classes.of(config) else NO_CLASSES,
        )
    if theirs != shape and not (vae.network.has("takes_crops") and channels == shape[0]):
        raise misfit
    weights = current_names(safetensors.torch.load_file(folder / WEIGHTS))
    weights = {name: value for name, value in weights.items() if not name.startswith("sampler.")}  # it is fitted anew
    try:
        vae.load_state_dict(vae.conditioning.inherited(weights, Classes.of(config)) if vae.conditioning else weights)
    except RuntimeError:
        changed = "The weights of train.init_from do not fit its components. Restore their code, or its config.json."
        raise misfit if theirs != shape else UserError(changed) from None
    if params.train.freeze_encoder:
        vae.network.freeze_encoder()
    if params.model.pretrained:
        vae.about["encoder_unchanged"] = bool(config.get("encoder_unchanged")) and (
            params.train.freeze_encoder or params.train.epochs == 0
        )
    origin = fileio.read_json(folder / ORIGIN) if (folder / ORIGIN).exists() else {}
    vae.about["lineage"] = [origin | {"weights_sha256": config["weights_sha256"]}, *config.get("lineage", ())]
    vae.trained_on = None if (record := read_trained_on(folder)) is None else current_record(record, config)
    return vae


def all_trained_on(vae: VAE, train: Split) -> np.ndarray | None:
    """Record the training images with those of the model's ancestors. If one of these kept no record, return None."""
    return None if "lineage" in vae.about and vae.trained_on is None else training_record(train, vae.trained_on)
