"""Lay out the tables of metrics that the terminal, the page and the card share."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from latentry.evaluation.comparisons import PREFIXES, reference_label
from latentry.evaluation.jobs import purpose
from latentry.evaluation.selection import is_copying
from latentry.metrics.description import OF_THE_MODEL, Description, describe, descriptions

# The sets of images that a denoiser's metrics.json scores.
SAMPLE_SETS = {
    "diffusion": "the denoiser's samples",
    "prior": "samples of the autoencoder's prior",
    "reconstruction": "reconstructions of validation images",
    "real": "real validation images",
}


def copying_sentence(metrics: Mapping[str, Any]) -> str:
    """Say whether a denoiser's samples are copies, given its metrics.json."""
    distance = f"{metrics['nearest_ratio']:.2f} times as far from the nearest training image as validation images are"
    if is_copying(metrics):
        return f"Samples are near copies: they are {distance}. Add images, or lower denoiser.steps."
    return f"Samples are not copies: they are {distance}."


def with_error(values: Mapping[str, Any], key: str) -> str:
    """Format any `values[key]` with its standard error, or give nothing if it is missing."""
    return Description(key).show_key(values, key)


def shown_metrics(metrics: Mapping[str, Any]) -> dict[str, Description]:
    """Describe each metric that the test split has. The NLL's label gives its K."""
    test = metrics["test"]
    shown = {key: one for key, one in descriptions(metrics).items() if key in test}
    if "nll" in shown:
        label = "NLL at most" if test.get("nll_is_bound") else "NLL"
        shown["nll"] = replace(shown["nll"], label=f"{label}, test K = {test['nll_samples']:,}")
        # At K = 1 it is only a noisier ELBO, unless a codebook gives each image one latent.
        if test["nll_samples"] == 1 and "codebook_use" not in test:
            del shown["nll"]
    return shown


def leads_with_reconstructions(metrics: Mapping[str, Any]) -> bool:
    return "references" in metrics and purpose(metrics) == "reconstructions"


def reconstruction_metrics(metrics: Mapping[str, Any]) -> dict[str, Description]:
    shown = shown_metrics(metrics).items()
    return {key: one for key, one in shown if one.judges == "reconstructions" and key not in OF_THE_MODEL}


def headline_metrics(metrics: Mapping[str, Any]) -> dict[str, Description]:
    """Describe the metrics that the page shows in large type. Without any, it shows the nats."""
    if leads_with_reconstructions(metrics):
        return reconstruction_metrics(metrics)
    if describe(metrics, metrics["selection"]["metric"]).judges not in (jobs := ("samples", "embeddings")):
        return {}
    shown = shown_metrics(metrics).items()
    return {key: one for key, one in shown if one.judges in jobs and one.higher_is_better is not None}


def reference_table(metrics: Mapping[str, Any], split: str) -> list[list[str]]:
    """Return the headings, the model's row, and a row for each reference."""
    prefix, pca = PREFIXES[split], metrics["baselines"]["pca"]
    columns = {key: one for key, one in reconstruction_metrics(metrics).items() if prefix + key in pca}
    rows = [("This model", metrics["model"]["latent_units"], pca, f"{prefix}model_")]
    for name in metrics["references"]:
        values = metrics["baselines"][name]
        rows.append((reference_label(name, values), values["components"], values, prefix))
    table = [[f"{split.capitalize()} images: {pca[f'{prefix}images']:,}", "Latent values"]]
    table[0] += [one.label_with_unit for one in columns.values()]
    for label, size, values, start in rows:
        table.append([label, f"{size:,}", *(one.show_key(values, start + key) for key, one in columns.items())])
    return table
