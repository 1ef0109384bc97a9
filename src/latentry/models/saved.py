"""Load a saved VAE, and run the code of a user's components only where that is trusted."""

from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch

from latentry.components.distributions import seeded
from latentry.config.components import named, sampler_of
from latentry.config.imports import importable, project_folder
from latentry.config.schema import Model
from latentry.config.validation import validated
from latentry.errors import UserError
from latentry.models.build import add_sampler, build_vae
from latentry.models.classes import Classes
from latentry.models.folder import CLUSTERS, CODE, CONFIG, REFERENCE, TRAINED_ON, WEIGHTS, read_array, read_config
from latentry.models.migrations import current_names
from latentry.models.saving import check_values, own_components
from latentry.models.vae import VAE

ALIKE: dict[str, Any] = {"rtol": 1e-3, "atol": 1e-2}
REBUILD_SEED = 2**32 - 1  # unlike the seed of any run; the CPU generator reads only 32 bits


def load_vae(folder: Path, trust: bool = False) -> VAE:
    """Open a saved VAE.

    With `trust`, the user's components come from the copy of their code in the folder, if it has one.
    """
    config = read_config(folder)
    if config.get("kind") != "vae":
        raise UserError(f"{folder} holds a {config.get('kind')}, not a VAE.")
    model = validated(Model, config.get("model"), "model.")
    if (own := own_components(model)) and not trust:
        _require_named_by_project(own, config)
    files = {path.relative_to(folder / CODE).as_posix(): path for path in (folder / CODE).rglob("*.py")}
    code = {name: files[name].read_text(encoding="utf-8") for name in config.get("code", ()) if name in files}
    changed = (
        f"The code of {' or '.join(own)} has changed since this model was saved, and no longer gives its results. "
    )
    changed += (
        "Pass trust=True or --trust to run the copy that is saved with it." if code and not trust else "Restore it."
    )
    try:
        # Building initialises weights, which must not move the caller's generator.
        with seeded(0), importable(code) if trust else nullcontext():
            settings, classes = config.get("network_settings"), Classes.of(config)
            vae = build_vae(model, tuple(config["shape"]), config["pixels"], settings, classes=classes)
            if (sampler := sampler_of(model)).cls.fitted:
                add_sampler(vae, sampler, Classes.of(config["sampler"]))
            vae.eval().load_state_dict(current_names(safetensors.torch.load_file(folder / WEIGHTS)))
            if own and not np.allclose(check_values(vae), config["check_values"], **ALIKE):
                raise UserError(changed)
    except FileNotFoundError as error:
        name = Path(error.filename or "").name
        raise UserError(
            f"A component reads {name}, which is not saved with the model. Load it in its project, without trust."
        ) from None
    except (KeyError, TypeError, ValueError, RuntimeError):
        damaged = f"{folder / CONFIG} does not describe the weights beside it. Restore the folder."
        raise UserError(changed if own else damaged) from None
    vae.about, vae.code = config, code
    vae.trained_on, vae.reference = read_array(folder / TRAINED_ON), read_array(folder / REFERENCE)
    vae.clusters = read_array(folder / CLUSTERS)
    return vae


def require_reloadable(vae: VAE) -> None:
    """Refuse, before training, a model that would give other results once it is rebuilt from its code and weights."""
    model = validated(Model, vae.about["model"])
    if own := own_components(model):
        with suppress(FileNotFoundError), seeded(REBUILD_SEED), importable(vae.code):  # a data file is not copied
            again = build_vae(model, vae.shape, vae.pixels, vae.about["network_settings"], classes=vae.known_classes)
            again.load_state_dict(vae.state_dict())
            if not np.allclose(check_values(again), check_values(vae), **ALIKE):
                raise UserError(
                    f"Once saved, {' or '.join(own)} would not give the same results. Keep random tensors in "
                    "parameters or with register_buffer. If you edited the file after importing it, import it again."
                )


def _require_named_by_project(own: list[str], config: dict[str, Any]) -> None:
    from latentry.config.file import read_params

    try:
        trusted = {name for _, name in named(read_params(project_folder() / "params.yaml"))}
    except UserError:  # there is none, or it is some other tool's
        trusted = set()
    if others := [name for name in own if name not in trusted]:
        copy = f" Its {CODE}/ folder has a copy to read first, which `latentry pull` fetches."
        raise UserError(
            f"Loading this model would import and run {', '.join(map(ascii, others))}. If you trust that code, pass "
            f"trust=True, or --trust to a command.{copy if config.get('code') else ''}"
        )
