"""Read models and checkpoints of formats 1 and 2 as those of today's. Their files are never rewritten."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def current_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return an older config as today's.

    Format 1 lacks the params that choose components, and their defaults describe it.
    """
    if config["format_version"] >= 3 or not isinstance(config.get("model", {}), dict):
        return config
    model, settings = dict(config.get("model", {})), config.get("autoencoder")
    flows = {"iaf", "flow"} & {str(model.get("posterior")), str(model.get("prior"))}
    config = config | {"requirements": ["diffusers"] * bool(settings) + ["zuko"] * bool(flows)}
    if config.get("kind") == "vae" and isinstance(settings, dict):
        model["latent_size"] = settings.get("latent_channels")
        config |= {"model": model, "network_settings": config.pop("autoencoder")}
    return config


def current_names(weights: Mapping[str, T]) -> dict[str, T]:
    renamed = {"posterior_part": "posterior_module", "prior_part": "prior_module"}
    names = (name.partition(".") for name in weights)
    return {renamed.get(head, head) + dot + rest: weights[head + dot + rest] for head, dot, rest in names}
