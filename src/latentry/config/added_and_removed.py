"""List the params that were added or removed since release 0.3.0, so that its files and fingerprints stay valid."""

from collections.abc import Mapping
from typing import Any

from latentry.errors import UserError

# The params of release 0.3.0 that are gone. Each has the values at which it did nothing, and what took its place.
REMOVED: dict[str, tuple[tuple[Any, ...], str]] = {
    "objective.perceptual": ((0,), "Give `perceptual` its weight in objective.losses"),
    "generate.frechet": ((False,), "Set generate.kid"),
    "tune.space": (({}, None), "Write each list in its param's own place"),
}
# The params that release 0.3.0 lacked and that decide weights. At its default, each does what that release did.
ADDED = (
    *("data.resize", "data.exclude", "data.good"),
    *("model.sampler", "objective.reconstruction_weight", "train.gpu_scale"),
)


def without_removed(section: str, content: Any) -> Any:
    """Drop a removed param that does nothing, as in every params.yaml that release 0.3.0 wrote. Refuse any other."""
    if not isinstance(content, Mapping):
        return content
    for key, value in content.items():
        inert, fix = REMOVED.get(f"{section}.{key}", ((), ""))
        if fix and value not in inert:
            raise UserError(f"{section}.{key} is no longer a param. {fix}, or in a project run `latentry upgrade`.")
    return {key: value for key, value in content.items() if f"{section}.{key}" not in REMOVED}


def without_added_defaults(values: dict[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the ADDED params that are at their `defaults`, so that a fingerprint stays what it was before them."""
    return {name: value for name, value in values.items() if name not in ADDED or value != defaults[name]}
