"""Recommend the model or a pretrained autoencoder. Validation images decide, as they do everywhere else."""

from collections.abc import Mapping
from typing import Any

from latentry.evaluation.comparisons import TIE_ERRORS
from latentry.metrics.description import describe

DECIDING = ("psnr", "lpips", "kid")
# A small model that leads by this much has found something in these images that the pretrained one could learn too.
# On varied photographs, blur alone gives a lead of 1 dB.
CLEAR_LEAD_DB = 2.0
FINE_TUNE = "The recipe fine-tune-decoder does that, on a GPU, and diffusion models made for theirs keep working."


def recommendations(metrics: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """Return a `choice` and its `reason` for each pretrained reference, by name."""
    return {name: _recommend(metrics, name) for name in metrics.get("references", ()) if name != "pca"}


def _recommend(metrics: Mapping[str, Any], name: str) -> dict[str, str]:
    values, standings = metrics["baselines"][name], dict[str, list[str]]()
    for key in DECIDING:
        if key in values and f"model_{key}" in values:
            one, ours, theirs = describe(metrics, key), values[f"model_{key}"], values[key]
            lead = ours - theirs if one.higher_is_better else theirs - ours
            level = abs(lead) <= TIE_ERRORS * (values[f"{key}_difference_stderr"] or 0)
            shown = f"{one.label} ({f'{one.show(ours, like=theirs)} {one.unit}'.strip()} against {one.show(theirs)})"
            standings.setdefault("level" if level else "better" if lead > 0 else "worse", []).append(shown)
    quality = ", and ".join(f"{standing} in {_listed(each)}" for standing, each in standings.items())
    reason = f"Beside {name} on validation images, this model is {quality}."
    larger = metrics["model"]["latent_units"] / values["components"]
    if larger > 1:
        reason += f" Its latent is {larger:.3g} times as large, which makes that easier and a denoiser slower."
    slower = values["seconds"] / values["model_seconds"]
    reason += f" Theirs has {values['parameters'] / values['model_parameters']:,.1f} times the parameters"
    reason += f", and takes {slower:,.1f} times as long as this one does in latentry."
    if "worse" not in standings:
        return {"choice": "use yours", "reason": reason}
    if larger <= 1 and values.get("model_psnr", 0) - values["psnr"] >= CLEAR_LEAD_DB:
        why = "Such a lead in PSNR shows that theirs has much to learn about these images."
        return {"choice": "fine-tune theirs", "reason": f"{reason} {why} {FINE_TUNE}"}
    return {"choice": "use theirs", "reason": reason}


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
