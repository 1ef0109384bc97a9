"""The table that an autoencoder's page and summary lead with: its metrics beside those of the references."""

from collections.abc import Mapping
from typing import Any

from latentry.evaluation.standings import LABELS, decimals, reference_label


def with_error(values: Mapping[str, Any], key: str, prefix: str = "") -> str:
    value, error = values[prefix + key], values.get(f"{prefix}{key}_stderr")
    style = f"z,.{decimals(key, value)}f"
    return f"{value:{style}}" + ("" if error is None else f" ± {error:{style}}")


def shown_metrics(metrics: Mapping[str, Any], values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """The label of each metric of reconstructions in `values`, by its key."""
    labels = LABELS | {name: name for name in metrics.get("extra_metrics", {}) if name not in LABELS}
    return {key: label + " (dB)" * (key == "psnr") for key, label in labels.items() if prefix + key in values}


def comparison(metrics: Mapping[str, Any], split: str) -> list[list[str]]:
    """The headings, the model's row, and a row for each reference."""
    prefix, pca = "test_" * (split == "test"), metrics["baselines"]["pca"]
    keys, count = shown_metrics(metrics, pca, prefix), pca[f"{prefix}images"]
    rows = [("This model", metrics["model"]["latent_units"], pca, f"{prefix}model_")]
    for name in metrics["references"]:
        values = metrics["baselines"][name]
        rows.append((reference_label(name, values), values["components"], values, prefix))
    return [
        [f"{count:,} {split} image{'s' * (count != 1)}", "Latent values", *keys.values()],
        *([label, f"{size:,}", *(with_error(own, key, start) for key in keys)] for label, size, own, start in rows),
    ]
